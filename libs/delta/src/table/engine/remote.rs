//! The bytes of a checkpoint's parts, local or in an object store.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use deltasplit_common::{Error, Result};
use deltasplit_formats::decode::footer;
use deltasplit_formats::decode::pages::ChunkBytes;
use deltasplit_storage::Object;
use futures::{StreamExt, stream};
use object_store::ObjectStoreExt;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};
use tokio_util::task::AbortOnDropHandle;

use super::files::{block_on, local_error, store_error};

const FILES_IN_FLIGHT: usize = 32;
const FOOTER_BYTES: u64 = 64 << 10;
/// A part up to this size comes in one request.
const SMALL_FILE_BYTES: u64 = 1 << 20;

pub struct Part {
    object: Object,
    /// The bytes that need no request: all of a local file, or the end of a remote one.
    cached: Piece,
}

/// A stretch of a part that can be read without a request.
#[derive(Clone)]
pub enum Piece {
    Local { file: Arc<File>, len: u64 },
    Fetched { start: u64, bytes: Bytes },
}

/// Opens a checkpoint's parts in order. The ends of remote ones are fetched ahead, since there can be many.
pub fn open_all(files: Vec<(Object, u64)>) -> Box<dyn Iterator<Item = Result<Part>> + Send> {
    if files.iter().all(|(object, _)| object.local_path().is_some()) {
        return Box::new(files.into_iter().map(|(object, _)| {
            let file = File::open(object.local_path().unwrap_or_default()).map_err(local_error)?;
            let len = file.metadata().map_err(local_error)?.len();
            Ok(Part { object, cached: Piece::Local { file: Arc::new(file), len } })
        }));
    }
    let open = |(object, size_bytes): (Object, u64)| async move {
        let start = if size_bytes <= SMALL_FILE_BYTES { 0 } else { size_bytes - FOOTER_BYTES };
        (size_bytes > 0).then_some(()).ok_or_else(footer::not_parquet)?;
        let bytes = object.store.get_range(&object.path, start..size_bytes).await;
        let cached = Piece::Fetched { start, bytes: bytes.map_err(|error| store_error(&object, error))? };
        Ok(Part { object, cached })
    };
    let tasks = stream::iter(files).map(move |file| AbortOnDropHandle::new(tokio::spawn(open(file))));
    let mut opened = tasks.buffered(FILES_IN_FLIGHT).boxed();
    Box::new(std::iter::from_fn(move || Some(block_on(opened.next())?.unwrap_or_else(|error| Err(error.into())))))
}

impl Part {
    pub fn metadata(&self) -> Result<ParquetMetaData> {
        let read = |range: Range<u64>| -> Result<Bytes> {
            let pieces = self.fetch(std::slice::from_ref(&range))?;
            Ok(pieces[0].get_bytes(range.start, (range.end - range.start) as usize)?)
        };
        let len = self.cached.len();
        let tail = read(len.checked_sub(footer::TAIL_BYTES).ok_or_else(footer::not_parquet)?..len)?;
        footer::decode(&read(footer::locate(&tail, len)?)?, true)
    }

    /// Returns a piece for each range, and makes requests only if some range is not at hand.
    pub fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Piece>> {
        if ranges.iter().any(|range| range.end > self.cached.len()) {
            return Err(Error::table("it is cut short or damaged: a column runs past its end"));
        }
        match self.cached {
            Piece::Fetched { start, .. } if ranges.iter().any(|range| range.start < start) => {
                let fetched = block_on(self.object.store.get_ranges(&self.object.path, ranges));
                let fetched = fetched.map_err(|error| store_error(&self.object, error))?;
                Ok(ranges
                    .iter()
                    .zip(fetched)
                    .map(|(range, bytes)| Piece::Fetched { start: range.start, bytes })
                    .collect())
            }
            _ => Ok(vec![self.cached.clone(); ranges.len()]),
        }
    }
}

impl Length for Piece {
    /// The offset in the file at which this piece ends.
    fn len(&self) -> u64 {
        match self {
            Self::Local { len, .. } => *len,
            Self::Fetched { start, bytes } => start + bytes.len() as u64,
        }
    }
}

impl ChunkReader for Piece {
    type T = Reader<Bytes>;

    /// This is called only to read a page's header, so a short stretch is enough.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start).min(FOOTER_BYTES) as usize)?.reader())
    }

    fn get_bytes(&self, from: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self {
            _ if from.saturating_add(length as u64) > self.len() => None,
            Self::Local { file, .. } => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, from)?;
                Some(bytes.into())
            }
            Self::Fetched { start, bytes } => {
                from.checked_sub(*start).map(|at| bytes.slice(at as usize..at as usize + length))
            }
        }
        .ok_or_else(|| ParquetError::EOF("a page lies outside its column".to_owned()))
    }
}

impl ChunkBytes for Piece {
    fn free_bytes(&self, range: &Range<u64>) -> u64 {
        if let Self::Local { .. } = self { 4 << 10 } else { range.end - range.start }
    }
}
