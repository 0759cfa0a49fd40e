//! The log's actions as batches, from one file or from several in turn.

use arrow::array::RecordBatch;
use deltasplit_common::{Error, Result};
use deltasplit_storage::Object;
use url::Url;

pub(super) const BATCH_ROWS: usize = 8192;
pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Batches of actions, each with the URL of its file.
pub(super) type FilesBatches = Box<dyn Iterator<Item = Result<(RecordBatch, Url)>> + Send>;

/// Chains the batches of `files`, opening each file when the one before has ended. An error names its file, and ends
/// the iteration.
pub(super) fn in_turn(
    files: Vec<(Object, u64)>,
    mut open_next: impl FnMut() -> Result<Batches> + Send + 'static,
) -> FilesBatches {
    let all = files.into_iter().flat_map(move |(file, _)| {
        let batches = open_next().unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        batches.map(move |batch| Ok((batch.map_err(|error| unreadable(&file, error))?, file.url.clone())))
    });
    Box::new(
        all.scan(false, |has_failed, batch: Result<_>| {
            (!std::mem::replace(has_failed, batch.is_err())).then_some(batch)
        })
        .fuse(),
    )
}

pub(super) fn unreadable(file: &Object, error: Error) -> Error {
    error.context(format_args!("cannot read the log file {file}"))
}
