//! Cancels the rows that a commit both deletes and inserts, because a rewrite merely copied them.
//!
//! It is a rollup of whole rows, with the weight +1 for an insert and -1 for a delete. The scan's
//! own columns, and its conditions on the change type, apply to what is left.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::Int64Type;
use deltasplit_aggregate::{GroupTable, Grouping, Merger};
use deltasplit_common::Result;
use deltasplit_common::predicate::Predicate;
use deltasplit_common::split::{CHANGE_TYPE, DELETE, INSERT, ScanState};
use deltasplit_formats::read::filter_and_project;

const BATCH_ROWS: usize = 8192;

/// Knows which of a scan's fields is the change type. All the others are the key.
#[derive(Clone, Copy)]
pub struct Weighing(usize);

impl Weighing {
    pub fn new(state: &ScanState) -> Result<Self> {
        Ok(Self(state.schema.column(&[CHANGE_TYPE])?.indexes[0]))
    }

    pub fn grouping(self, state: &ScanState) -> Grouping {
        let keys = state.schema.fields.iter().enumerate().filter(|(index, _)| *index != self.0);
        let weight = arrow::datatypes::Field::new("weight", arrow::datatypes::DataType::Int64, true);
        let fields: Vec<_> =
            keys.map(|(_, field)| Arc::new(field.kind.arrow_field(&field.name))).chain([Arc::new(weight)]).collect();
        Grouping::new(Arc::new(arrow::datatypes::Schema::new(fields)), vec![deltasplit_aggregate::Aggregation::Sum])
    }

    /// What the first stage reads.
    pub fn whole_rows(self, state: ScanState) -> ScanState {
        let treats_copies_alike = |part: &&Predicate| part.columns().iter().all(|column| column.indexes[0] != self.0);
        ScanState {
            residual: Predicate::and(state.residual.conjuncts().iter().filter(treats_copies_alike).cloned()),
            projection: (0..state.schema.fields.len()).map(|index| state.schema.column_at(index)).collect(),
            ..state
        }
    }

    pub fn add(self, table: &mut GroupTable, whole_rows: &RecordBatch) -> Result<()> {
        let mut keys = whole_rows.columns().to_vec();
        let kinds = keys.remove(self.0);
        let weights = kinds.as_string_view().iter().map(|kind| if kind == Some(DELETE) { -1 } else { 1 });
        keys.push(Arc::new(Int64Array::from_iter_values(weights)));
        table.add(&RecordBatch::try_from_iter(keys.into_iter().map(|column| ("", column)))?).map(drop)
    }
}

/// The second stage: each row as often as its weight says.
pub struct NetChanges {
    merger: Merger,
    state: ScanState,
    weighing: Weighing,
    keys: Vec<ArrayRef>,
    /// What is left of the weights of `keys`, and the first that may not be spent.
    weights: Vec<i64>,
    next: usize,
}

impl NetChanges {
    pub fn new(merger: Merger, state: ScanState, weighing: Weighing) -> Self {
        Self { merger, state, weighing, keys: Vec::new(), weights: Vec::new(), next: 0 }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.next == self.weights.len() {
            let Some(groups) = self.merger.next_batch()? else { return Ok(None) };
            let (keys, weights) = groups.columns().split_at(groups.num_columns() - 1);
            (self.keys, self.weights, self.next) =
                (keys.to_vec(), weights[0].as_primitive::<Int64Type>().values().to_vec(), 0);
        }
        let (mut places, mut kinds) = (Vec::new(), Vec::new());
        while let Some(weight) = self.weights.get_mut(self.next).filter(|_| places.len() < BATCH_ROWS) {
            if *weight == 0 {
                self.next += 1;
                continue;
            }
            places.push(self.next as u32);
            kinds.push(if *weight > 0 { INSERT } else { DELETE });
            *weight -= weight.signum();
        }
        let mut fields = take_arrays(&self.keys, &UInt32Array::from(places), None)?;
        fields.insert(self.weighing.0, Arc::new(StringViewArray::from(kinds)));
        filter_and_project(&self.state, &fields).map(Some)
    }
}
