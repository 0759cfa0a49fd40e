//! Reads a split's rows in a fixed order, from any cursor.
//!
//! The reader blocks, and runs on its task's thread. Local files are read there, a page at a time.
//! Remote ones are opened and fetched ahead on the async runtime, within a budget of bytes.

mod bloom;
mod calendar;
mod column;
mod convert;
mod copy;
mod deletion;
mod file;
mod filter;
mod flat;
mod footer;
mod group;
mod layout;
mod prune;
mod selection;
mod slot;
mod source;
mod window;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
pub use copy::{Chunks, CopyTarget};
use deltasplit_common::panics;
use deltasplit_common::split::ScanState;
use deltasplit_common::storage::{self, Storage};
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::{Cursor, ScanFile, TextLength};
use file::OpenFile;
pub use filter::filter_and_project;
use layout::Layout;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

/// Enough to hide a store's latency even when every file is tiny.
const MAX_FILES_AHEAD: usize = 48;

/// What all the files of a split share.
struct Scan {
    storage: Arc<Storage>,
    state: ScanState,
    files: Vec<ScanFile>,
    output_schema: SchemaRef,
    /// For each field of the schema, the CHARs in it.
    chars: Vec<Vec<TextLength>>,
    prefetch_bytes: u64,
    window_bytes: u64,
    /// What any row takes once it is decoded.
    fixed_row_bytes: u64,
    copy_to: Option<CopyTarget>,
    /// Neighbouring files nearly always have the same schema.
    last_layout: Mutex<Option<Arc<Layout>>>,
}

pub(crate) struct SplitReader {
    scan: Arc<Scan>,
    cursor: Cursor,
    current: Option<OpenFile>,
    /// The files after the current one that are being opened.
    ahead: VecDeque<AbortOnDropHandle<Result<OpenFile>>>,
    bytes_before_current: u64,
}

impl SplitReader {
    pub fn new(
        storage: Arc<Storage>,
        state: ScanState,
        files: Vec<ScanFile>,
        cursor: Cursor,
        prefetch_bytes: u64,
        copy_to: Option<CopyTarget>,
    ) -> Self {
        let bytes_before_current = files.iter().take(cursor.file as usize).map(ScanFile::range_bytes).sum();
        let output_schema = state.output_schema();
        let fields = &state.schema.fields;
        let chars: Vec<Vec<_>> = fields
            .iter()
            .map(|field| field.text_lengths().into_iter().filter(|text| text.is_padded).collect())
            .collect();
        let padding_bytes: u64 = chars.iter().flatten().map(|text| u64::from(text.length)).sum();
        let scan = Scan {
            fixed_row_bytes: padding_bytes
                + fields.iter().map(|field| window::fixed_bytes(&field.kind.arrow_type())).sum::<u64>(),
            window_bytes: window::target_bytes(prefetch_bytes),
            last_layout: Mutex::default(),
            storage,
            state,
            files,
            output_schema,
            chars,
            prefetch_bytes,
            copy_to,
        };
        Self { scan: Arc::new(scan), cursor, current: None, ahead: VecDeque::new(), bytes_before_current }
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub fn bytes_done(&self) -> u64 {
        self.bytes_before_current + self.current.as_ref().map_or(0, OpenFile::bytes_done)
    }

    /// Does a bounded amount of work, so a batch may be empty without being the last.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let scan = self.scan.clone();
        let Some(file) = scan.files.get(self.cursor.file as usize) else { return Ok(None) };
        panics::planted("read");
        let batch = self.step().map_err(|error| name_file(&scan, file, error))?;
        self.leave_finished_file();
        Ok(Some(batch.unwrap_or_else(|| RecordBatch::new_empty(scan.output_schema.clone()))))
    }

    /// Gives the next row group to `write` without decoding it, if it can go that way, and returns its rows.
    pub fn copy_group(&mut self, write: impl FnOnce(Chunks, u64) -> Result<()>) -> Result<Option<u64>> {
        let scan = self.scan.clone();
        let Some(file) = scan.files.get(self.cursor.file as usize).filter(|_| scan.copy_to.is_some()) else {
            return Ok(None);
        };
        let named = |error| name_file(&scan, file, error);
        let current = self.current().map_err(named)?;
        let copied = current.copy_group(|chunks, rows| write(&mut chunks.map(|chunk| chunk.map_err(named)), rows))?;
        let Some(rows) = copied else { return Ok(None) };
        self.cursor.row = rows.end;
        self.leave_finished_file();
        Ok(Some(rows.end - rows.start))
    }

    fn step(&mut self) -> Result<Option<RecordBatch>> {
        let Some((batch, next_row)) = self.current()?.next_batch()? else { return Ok(None) };
        self.cursor.row = next_row;
        Ok(Some(batch))
    }

    fn current(&mut self) -> Result<&mut OpenFile> {
        let current = match self.current.take() {
            Some(current) => current,
            None => self.open_next()?,
        };
        Ok(self.current.insert(current))
    }

    fn leave_finished_file(&mut self) {
        if self.current.take_if(|current| current.is_finished()).is_some() {
            self.bytes_before_current += self.scan.files[self.cursor.file as usize].range_bytes();
            self.cursor = Cursor { file: self.cursor.file + 1, row: 0 };
        }
    }

    fn open_next(&mut self) -> Result<OpenFile> {
        let (index, runtime) = (self.cursor.file as usize, Handle::current());
        if self.scan.state.table_root.scheme() == "file" {
            return runtime.block_on(OpenFile::open(self.scan.clone(), index, self.cursor.row));
        }
        let mut bytes_ahead = 0;
        for (offset, file) in self.scan.files[index..].iter().enumerate().take(MAX_FILES_AHEAD) {
            if offset >= self.ahead.len() {
                let from_row = if offset == 0 { self.cursor.row } else { 0 };
                let opening = runtime.spawn(OpenFile::open(self.scan.clone(), index + offset, from_row));
                self.ahead.push_back(AbortOnDropHandle::new(opening));
            }
            bytes_ahead += file.range_bytes();
            if offset > 0 && bytes_ahead >= self.scan.prefetch_bytes {
                break;
            }
        }
        let opening = self.ahead.pop_front().ok_or_else(|| Error::internal("no file is being opened"))?;
        runtime.block_on(opening)?
    }
}

fn name_file(scan: &Scan, file: &ScanFile, error: Error) -> Error {
    let name =
        storage::resolve(&scan.state.table_root, &file.path).map_or(file.path.clone(), |url| storage::display(&url));
    let mut error = error.context(format_args!("cannot read data file {name}"));
    if error.kind == FailureKind::Table {
        error.message.push_str(". Restore the file, or choose a --version that does not use it");
    }
    error
}
