//! The bytes of one file: read in place when it is local, and in coalesced, prefetched blocks when not.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_storage::Object;
use object_store::{GetOptions, ObjectStoreExt};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

/// A file up to this size is read whole, in the one request that its footer costs anyway.
const SMALL_FILE_BYTES: u64 = 256 << 10;
const REMOTE_TAIL_BYTES: u64 = 64 << 10;
const LOCAL_TAIL_BYTES: u64 = 16 << 10;
/// The most that one request fetches. A column holds at most two blocks, however large its row group is.
const BLOCK_BYTES: u64 = 4 << 20;
const LOCAL_READ_BYTES: u64 = 4 << 10;
const PAGE_HEADER_BYTES: u64 = 512;

pub struct Source {
    object: Object,
    local: Option<File>,
    len: u64,
    /// The last bytes of the file.
    tail: Bytes,
    /// The first storage fault. It is kept since the parquet crate flattens errors to text, and a transient one must
    /// still be retried.
    failure: OnceLock<Error>,
}

/// Converts a store's error about a file that the log names. If the file is missing, it says why that may be.
pub fn storage_error(object: &Object, error: object_store::Error) -> Error {
    match error {
        object_store::Error::NotFound { .. } => missing(),
        other => object.failure(other, FailureKind::Table),
    }
}

fn missing() -> Error {
    Error::table(
        "it does not exist (VACUUM may have removed it; on a cluster, every worker must see the table's files)",
    )
}

fn local_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => missing(),
        io::ErrorKind::PermissionDenied => Error::new(FailureKind::StorageDenied, error),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::IsADirectory | io::ErrorKind::NotADirectory => {
            Error::table(error)
        }
        _ => Error::new(FailureKind::Transient, error),
    }
}

/// Reads `range` of `file`. Unlike the standard library, it does not zero its buffer first.
fn read_at(file: &File, range: &Range<u64>) -> io::Result<Bytes> {
    let len = (range.end - range.start) as usize;
    let mut buffer = Vec::with_capacity(len);
    while buffer.len() < len {
        let offset = range.start + buffer.len() as u64;
        if rustix::io::retry_on_intr(|| rustix::io::pread(file, rustix::buffer::spare_capacity(&mut buffer), offset))?
            == 0
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    buffer.truncate(len);
    Ok(buffer.into())
}

impl Source {
    pub async fn open(object: Object, logged_len: u64) -> Result<Self> {
        let tail_start = |len: u64, tail_bytes| if len <= SMALL_FILE_BYTES { 0 } else { len - tail_bytes };
        let mut source = Self { object, local: None, len: logged_len, tail: Bytes::new(), failure: OnceLock::new() };
        if let Some(path) = source.object.local_path() {
            let file = File::open(path).map_err(local_error)?;
            source.len = file.metadata().map_err(local_error)?.len();
            source.local = Some(file);
            source.tail = source.read(tail_start(source.len, LOCAL_TAIL_BYTES)..source.len).await?;
            return Ok(source);
        }
        let first_try = source.get(tail_start(logged_len, REMOTE_TAIL_BYTES)..logged_len).await;
        source.len = match &first_try {
            Ok((_, len)) => *len,
            // The log's size may be wrong, and a range past the end looks like any other failure.
            Err(error) if error.kind == FailureKind::Transient => {
                source.object.store.head(&source.object.path).await.map_or(logged_len, |meta| meta.size)
            }
            Err(_) => logged_len,
        };
        source.tail = if source.len == logged_len {
            first_try?.0
        } else {
            source.read(tail_start(source.len, REMOTE_TAIL_BYTES)..source.len).await?
        };
        Ok(source)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Gives the storage fault behind a decoding error, if there was one.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if let Some(ready) = self.read_nearby(&range) {
            return ready;
        }
        let (bytes, len) = self.get(range.clone()).await?;
        if len != self.len || bytes.len() as u64 != range.end - range.start {
            return Err(Error::table("it changed size while it was being read"));
        }
        Ok(bytes)
    }

    /// Reads several ranges at once.
    pub async fn read_all(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let gap = if self.local.is_some() { 4 << 10 } else { 256 << 10 };
        object_store::coalesce_ranges(ranges, |range| self.read(range), gap).await
    }

    /// Reads `range` from the cached tail or from a local file. Returns `None` if it needs a request.
    fn read_nearby(&self, range: &Range<u64>) -> Option<Result<Bytes>> {
        if range.start > range.end || range.end > self.len {
            return Some(Err(Error::table(format_args!("it is cut short or damaged: it has no bytes {range:?}"))));
        }
        let tail_start = self.tail_start();
        if range.start >= tail_start {
            return Some(Ok(self.tail.slice((range.start - tail_start) as usize..(range.end - tail_start) as usize)));
        }
        let file = self.local.as_ref()?;
        Some(read_at(file, range).map_err(local_error))
    }

    fn tail_start(&self) -> u64 {
        self.len - self.tail.len() as u64
    }

    async fn get(&self, range: Range<u64>) -> Result<(Bytes, u64)> {
        let fetch = async {
            let reply =
                self.object.store.get_opts(&self.object.path, GetOptions::new().with_range(Some(range))).await?;
            let len = reply.meta.size;
            Ok((reply.bytes().await?, len))
        };
        fetch.await.map_err(|error| storage_error(&self.object, error))
    }

    /// Gives each column chunk of a row group access to the ranges, in order, that it will read.
    pub fn plan(self: &Arc<Self>, wanted: &[Vec<Range<u64>>]) -> Vec<ChunkBytes> {
        let blocks: Vec<_> = match self.local.is_some() || self.tail_start() == 0 {
            true => Vec::new(),
            false => {
                let in_file = wanted.iter().flatten().map(|range| range.start..range.end.min(self.tail_start()));
                let block = |range| Arc::new(Block { range, fetch: Mutex::new(Fetch::Idle) });
                coalesce(in_file.filter(|range| range.start < self.tail_start()).collect())
                    .into_iter()
                    .map(block)
                    .collect()
            }
        };
        let chunk = |ranges: &Vec<Range<u64>>| {
            let mut own = VecDeque::<Arc<Block>>::new();
            for range in ranges {
                let first = blocks.partition_point(|block| block.range.end <= range.start);
                for block in blocks[first..].iter().take_while(|block| block.range.start < range.end) {
                    if own.back().is_none_or(|last| last.range.end <= block.range.start) {
                        own.push_back(block.clone());
                    }
                }
            }
            ChunkBytes { source: self.clone(), blocks: (!own.is_empty()).then(|| Arc::new(Mutex::new(own))) }
        };
        wanted.iter().map(chunk).collect()
    }
}

/// Joins ranges whose gap is cheaper to fetch than a second request would be, and cuts long ones into blocks.
fn coalesce(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut blocks: Vec<Range<u64>> = Vec::new();
    for mut range in ranges {
        if let Some(last) = blocks.last_mut() {
            range.start = range.start.max(last.end);
            let span = range.end.max(last.end) - last.start;
            if span <= BLOCK_BYTES && range.start - last.end <= (span / 16).max(4 << 10) {
                last.end = last.end.max(range.end);
                continue;
            }
        }
        while !range.is_empty() {
            let end = range.end.min(range.start + BLOCK_BYTES);
            blocks.push(range.start..end);
            range.start = end;
        }
    }
    blocks
}

struct Block {
    range: Range<u64>,
    fetch: Mutex<Fetch>,
}

enum Fetch {
    Idle,
    Running(AbortOnDropHandle<Result<Bytes>>),
    Done(Result<Bytes>),
}

impl Block {
    /// Starts fetching the block. Returns its size, or 0 if it had been started already.
    fn start(&self, source: &Arc<Source>) -> u64 {
        let mut fetch = self.fetch.lock().expect("not poisoned");
        if !matches!(*fetch, Fetch::Idle) {
            return 0;
        }
        let (source, range) = (source.clone(), self.range.clone());
        *fetch = Fetch::Running(AbortOnDropHandle::new(tokio::spawn(async move { source.read(range).await })));
        self.range.end - self.range.start
    }

    fn wait(&self) -> Result<Bytes> {
        let mut fetch = self.fetch.lock().expect("not poisoned");
        let result = match &mut *fetch {
            Fetch::Idle => return Err(Error::internal("a block was awaited before it was started")),
            Fetch::Running(request) => Handle::current().block_on(request).unwrap_or_else(|error| Err(error.into())),
            Fetch::Done(result) => return result.clone(),
        };
        *fetch = Fetch::Done(result.clone());
        result
    }
}

/// One column chunk's access to the file. It drops each block once it has moved past it.
#[derive(Clone)]
pub struct ChunkBytes {
    source: Arc<Source>,
    /// The blocks that are still to be read. It is `None` if the chunk needs no request.
    blocks: Option<Arc<Mutex<VecDeque<Arc<Block>>>>>,
}

impl ChunkBytes {
    /// Starts fetching the chunk's first block, and returns the bytes newly asked for.
    pub fn prefetch(&self) -> u64 {
        let blocks = self.blocks.as_ref().map(|blocks| blocks.lock().expect("not poisoned"));
        blocks.and_then(|blocks| blocks.front().map(|block| block.start(&self.source))).unwrap_or(0)
    }

    /// At least one byte from the start of `range`, and as much of it as is in one piece.
    fn piece(&self, range: Range<u64>) -> Result<Bytes> {
        let fetch = || {
            if let Some(ready) = self.source.read_nearby(&range) {
                return ready;
            }
            let unplanned = || Handle::current().block_on(self.source.read(range.clone()));
            let Some(blocks) = &self.blocks else { return unplanned() };
            let mut blocks = blocks.lock().expect("not poisoned");
            while blocks.pop_front_if(|block| block.range.end <= range.start).is_some() {}
            let Some(block) = blocks.front().filter(|block| block.range.start <= range.start) else {
                return unplanned();
            };
            blocks.iter().take(2).for_each(|block| _ = block.start(&self.source));
            let offset = |position: u64| (position.min(block.range.end) - block.range.start) as usize;
            Ok(block.wait()?.slice(offset(range.start)..offset(range.end)))
        };
        fetch().inspect_err(|error| _ = self.source.failure.set(error.clone()))
    }
}

impl crate::decode::pages::ChunkBytes for ChunkBytes {
    fn free_bytes(&self, range: &Range<u64>) -> u64 {
        match &self.source.local {
            _ if range.start >= self.source.tail_start() => range.end - range.start,
            Some(_) => LOCAL_READ_BYTES,
            None => 0,
        }
    }
}

impl Length for ChunkBytes {
    fn len(&self) -> u64 {
        self.source.len
    }
}

impl ChunkReader for ChunkBytes {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> Result<HeaderReader, ParquetError> {
        Ok(HeaderReader { chunk: self.clone(), next: start, buffer: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let end = start.saturating_add(length as u64);
        let piece = |from: u64| self.piece(from..end).map_err(|error| ParquetError::External(error.into()));
        let first = piece(start)?;
        if first.len() == length {
            return Ok(first);
        }
        // A damaged length must not be allocated.
        if end > self.len() {
            return Err(ParquetError::EOF("a page runs past the end of the file".to_owned()));
        }
        let mut whole = Vec::with_capacity(length);
        whole.extend_from_slice(&first);
        while whole.len() < length {
            whole.extend_from_slice(&piece(start + whole.len() as u64)?);
        }
        Ok(whole.into())
    }
}

/// Reads a page header, whose length is not known beforehand.
pub struct HeaderReader {
    chunk: ChunkBytes,
    next: u64,
    buffer: Bytes,
}

impl Read for HeaderReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.buffer.is_empty() && self.next < self.chunk.len() {
            let end = self.chunk.len().min(self.next + PAGE_HEADER_BYTES.max(out.len() as u64));
            self.buffer = self.chunk.piece(self.next..end).map_err(io::Error::other)?;
            self.next += self.buffer.len() as u64;
        }
        let count = out.len().min(self.buffer.len());
        bytes::Buf::copy_to_slice(&mut self.buffer, &mut out[..count]);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_ranges_join_and_long_ones_are_cut() {
        const MB: u64 = 1 << 20;
        let blocks = coalesce(vec![3 * MB..12 * MB, 200..MB, 0..100, 2 * MB..2 * MB + 5]);
        assert_eq!(blocks, [0..MB, 2 * MB..2 * MB + 5, 3 * MB..7 * MB, 7 * MB..11 * MB, 11 * MB..12 * MB]);
    }
}
