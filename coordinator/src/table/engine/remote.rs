//! A checkpoint in an object store, as the parquet crate's reader wants it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::{KernelError, KernelResult};
use deltasplit_common::storage::Object;
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use object_store::ObjectStoreExt;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use tokio_util::task::AbortOnDropHandle;

use super::{FILES_IN_FLIGHT, RUNTIME, block_on};

const FOOTER_BYTES: u64 = 64 << 10;
/// A part up to this size comes in one request.
const SMALL_FILE_BYTES: u64 = 1 << 20;

pub struct RemoteFile {
    object: Object,
    /// Where `tail` starts.
    tail_offset: u64,
    tail: Bytes,
}

/// The files in order. Their ends are fetched ahead, since a checkpoint can have many parts.
pub fn open_all(files: Vec<(Object, u64)>) -> impl Iterator<Item = KernelResult<RemoteFile>> + Send {
    let open = |(object, size_bytes): (Object, u64)| async move {
        let tail_offset = if size_bytes <= SMALL_FILE_BYTES { 0 } else { size_bytes - FOOTER_BYTES };
        let tail =
            object.store.get_range(&object.path, tail_offset..size_bytes).await.map_err(KernelError::ObjectStore)?;
        Ok(RemoteFile { object, tail_offset, tail })
    };
    let tasks = stream::iter(files).map(move |file| AbortOnDropHandle::new(RUNTIME.spawn(open(file))));
    let mut opened = tasks.buffered(FILES_IN_FLIGHT.get()).boxed();
    std::iter::from_fn(move || {
        Some(block_on(opened.next())?.unwrap_or_else(|error| Err(KernelError::generic_err(error))))
    })
}

impl RemoteFile {
    fn held(&self, range: &Range<u64>) -> Option<Bytes> {
        let [start, end] = [range.start, range.end].map(|at| Some(at.checked_sub(self.tail_offset)? as usize));
        Some(self.tail.slice_ref(self.tail.get(start?..end?)?))
    }
}

fn external(error: object_store::Error) -> ParquetError {
    ParquetError::External(error.into())
}

/// Brings storage's error back out, so that a passing fault stays one.
pub fn cause(error: ParquetError) -> KernelError {
    match error {
        ParquetError::External(source) => source
            .downcast()
            .map_or_else(|other| ParquetError::External(other).into(), |error| KernelError::ObjectStore(*error)),
        other => other.into(),
    }
}

impl AsyncFileReader for RemoteFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        match self.held(&range) {
            Some(bytes) => ready(Ok(bytes)).boxed(),
            None => self.object.store.get_range(&self.object.path, range).map_err(external).boxed(),
        }
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        match ranges.iter().map(|range| self.held(range)).collect() {
            Some(all) => ready(Ok(all)).boxed(),
            None => {
                async move { self.object.store.get_ranges(&self.object.path, &ranges).await.map_err(external) }.boxed()
            }
        }
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let reader = ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_BYTES as usize));
        let size_bytes = self.tail_offset + self.tail.len() as u64;
        reader.load_and_finish(self, size_bytes).map_ok(Arc::new).boxed()
    }
}
