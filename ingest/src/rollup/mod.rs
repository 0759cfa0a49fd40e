//! Complete rollup in two stages, in bounded memory.
//!
//! A `Table` aggregates rows until it is full, and is drained into a run: its groups in order of
//! bucket and key. A `Merger` joins one bucket's part of every run, and gives the final rows in key
//! order. Runs are merged in the order of the rows that made them, which is what breaks the ties
//! of first and last.
//!
//! A run is a series of records: two little-endian u32 lengths, the key, and each metric's state.
//! Keys are in Arrow's row format, so only the release that wrote a run can read it.

mod accumulator;
mod merge;
mod shortcut;
mod table;

use arrow::row::{RowConverter, SortField};
use deltasplit_common::Result;
pub use merge::{Blocks, Merger};
pub use table::Table;

use crate::Ingestion;

fn key_converter(ingestion: &Ingestion) -> Result<RowConverter> {
    let keys = &ingestion.schema().fields()[..ingestion.key_count()];
    Ok(RowConverter::new(keys.iter().map(|field| SortField::new(field.data_type().clone())).collect())?)
}
