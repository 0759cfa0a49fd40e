//! The writer with which `ANALYZE TABLE` counts each column's distinct values.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use deltasplit_common::Result;
use deltasplit_common::task::Delivery;
use deltasplit_delta::table::distinct_counts::HyperLogLog;
use twox_hash::XxHash3_64;

use super::fields::NestedField;
use super::key;
use crate::outbox::Outbox;
use crate::writer::SinkWriter;

pub struct DistinctWriter(Vec<(NestedField, HyperLogLog)>);

impl DistinctWriter {
    pub fn new(schema: &Schema) -> Self {
        let primitives = NestedField::all_of(schema).into_iter().filter(|field| field.kind.is_primitive());
        Self(primitives.map(|field| (field, HyperLogLog::default())).collect())
    }
}

impl SinkWriter for DistinctWriter {
    fn delivery(&self) -> Delivery {
        Delivery::Staged
    }

    fn write(&mut self, batch: &RecordBatch, _: &mut Outbox) -> Result<()> {
        for (field, sketch) in &mut self.0 {
            // Stored sketches are merged with new ones, so neither the keys nor their hash may ever change.
            key::for_each(&field.values_in(batch), |_, key| sketch.add(XxHash3_64::oneshot(key)));
        }
        Ok(())
    }

    fn finish(&mut self, outbox: &mut Outbox) -> Result<()> {
        outbox.chunk.data.push(self.0.iter().flat_map(|(_, sketch)| sketch.registers()).copied().collect());
        Ok(())
    }
}
