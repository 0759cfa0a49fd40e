//! The positions of the rows that a statement hits: the step that notes them, and their sum over all tasks.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int32Type, Int64Type, SchemaRef};
use deltasplit_common::positions::{self, DELETE, UPDATE};
use deltasplit_common::task::Step;
use deltasplit_common::{Error, Result};
use deltasplit_proto::{self as proto, Chunk};
use roaring::RoaringTreemap;

#[derive(Default)]
pub struct Hits {
    pub deleted: RoaringTreemap,
    pub updated: RoaringTreemap,
    /// The rows that are matched, and that no clause applies to.
    pub kept: RoaringTreemap,
    /// The source's rows that match any.
    pub sources: RoaringTreemap,
    /// A row that was hit more than once.
    pub repeated: Option<u64>,
}

impl Hits {
    pub fn of(results: &[Chunk]) -> Result<Self> {
        let (mut all, mut seen) = (Self::default(), RoaringTreemap::new());
        for chunk in results {
            let hits = chunk.hits.as_ref().ok_or_else(|| Error::internal("a task has not told its hits"))?;
            all.repeated = all.repeated.or(hits.repeated);
            all.sources |= positions::decode(&hits.sources)?;
            for (sum, part) in
                [(&mut all.deleted, &hits.deleted), (&mut all.updated, &hits.updated), (&mut all.kept, &hits.kept)]
            {
                let part = positions::decode(part)?;
                all.repeated = all.repeated.or((&part & &seen).min());
                seen |= &part;
                *sum |= part;
            }
        }
        Ok(all)
    }
}

/// Its input ends with three columns: what is done to the row, its position, and that of the source's row.
pub struct NoteHits {
    schema: SchemaRef,
    hits: Hits,
}

impl NoteHits {
    pub fn new(input: &SchemaRef) -> Result<Self> {
        let values = input.fields().len().checked_sub(3).ok_or_else(|| Error::request("the rows are no hits"))?;
        Ok(Self { schema: Arc::new(input.project(&Vec::from_iter(0..values))?), hits: Hits::default() })
    }
}

impl Step for NoteHits {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn keeps_every_row(&self) -> bool {
        false
    }

    fn apply(&mut self, batch: RecordBatch, _: &mut Chunk) -> Result<RecordBatch> {
        let (values, hits) = (self.schema.fields().len(), &mut self.hits);
        let actions = batch.column(values).as_primitive::<Int32Type>().values();
        for (action, position) in actions.iter().zip(batch.column(values + 1).as_primitive::<Int64Type>().values()) {
            let noted = match *action {
                DELETE => &mut hits.deleted,
                UPDATE => &mut hits.updated,
                _ => &mut hits.kept,
            };
            if !noted.insert(*position as u64) {
                hits.repeated = Some(*position as u64);
            }
        }
        hits.sources.extend(
            batch.column(values + 2).as_primitive::<Int64Type>().iter().flatten().map(|position| position as u64),
        );
        let is_updated = BooleanArray::from_iter(actions.iter().map(|action| Some(*action == UPDATE)));
        Ok(filter_record_batch(&batch.project(&Vec::from_iter(0..values))?, &is_updated)?)
    }

    fn finish(&mut self, notes: &mut Chunk) {
        let Hits { deleted, updated, kept, sources, repeated } = &self.hits;
        let [deleted, updated, kept, sources] = [deleted, updated, kept, sources].map(positions::encode);
        notes.hits = Some(Box::new(proto::Hits { deleted, updated, kept, sources, repeated: *repeated }));
    }
}
