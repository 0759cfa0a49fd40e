//! What the parts of a task have in common, whichever crate provides them.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use deltasplit_proto::Chunk;

use crate::Result;

/// When a task's work counts. The sink decides this, and the scheduler and the worker both go by it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// Rows are passed on as they come, so a second attempt continues from the first one's cursor.
    Stream,
    /// A task counts only as a whole, so a second attempt starts over and may race the first.
    Staged,
}

/// Changes or checks the batches on their way from a source to a sink.
///
/// A step works row by row, so that the source's cursor still says which rows have been passed on.
pub trait Step {
    /// The schema of the batches that `apply` returns.
    fn schema(&self) -> SchemaRef;

    /// Whether each row comes out again in its place. If so, it need not be shown the rows past a task's limit.
    fn keeps_every_row(&self) -> bool;

    /// Warnings and counters go into `notes`, the next chunk for the coordinator. They are sent even if this fails on a row.
    fn apply(&mut self, batch: RecordBatch, notes: &mut Chunk) -> Result<RecordBatch>;

    /// Adds what it has gathered from all the rows to the last chunk.
    fn finish(&mut self, _notes: &mut Chunk) {}
}
