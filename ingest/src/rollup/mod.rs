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

use std::sync::Arc;

use accumulator::Accumulator;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use deltasplit_common::Result;
pub use merge::{Blocks, Merger};
pub use table::Table;

use crate::Ingestion;
use crate::metric::Operation;

/// What a rollup's rows consist of: the keys, and then one metric for each operation.
pub struct Grouping {
    schema: SchemaRef,
    operations: Vec<Operation>,
}

impl Grouping {
    pub fn of(ingestion: &Ingestion) -> Self {
        let operations = ingestion.data.metrics.iter().map(|metric| metric.operation).collect();
        Self { schema: ingestion.schema().clone(), operations }
    }

    /// The one metric is the sum of the rows' weights.
    pub fn weighted(mut keys: Vec<FieldRef>) -> Self {
        keys.push(Arc::new(Field::new("weight", DataType::Int64, true)));
        Self { schema: Arc::new(Schema::new(keys)), operations: vec![Operation::Sum] }
    }

    fn keys_and_metrics(&self) -> (&[FieldRef], &[FieldRef]) {
        self.schema.fields().split_at(self.schema.fields().len() - self.operations.len())
    }

    fn key_converter(&self) -> Result<RowConverter> {
        let keys = self.keys_and_metrics().0.iter();
        Ok(RowConverter::new(keys.map(|field| SortField::new(field.data_type().clone())).collect())?)
    }

    fn accumulators(&self) -> Vec<Accumulator> {
        let metrics = self.keys_and_metrics().1.iter().zip(&self.operations);
        metrics.map(|(field, operation)| Accumulator::new(field, *operation)).collect()
    }
}

/// A key's first bytes, as a number in the same order.
#[inline]
fn head(key: &[u8]) -> u128 {
    let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded))
}
