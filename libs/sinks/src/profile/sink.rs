//! The profile sink's two halves.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use deltasplit_common::sample::random_at;

use deltasplit_common::task::Delivery;
use deltasplit_common::{Error, FailAs, FailureKind, Result};
use deltasplit_formats::encode::encode_schema;
use deltasplit_proto::stream_event::Event;
use deltasplit_proto::{self as proto, Chunk, ColumnSketch, Rows, Started, sink};
use deltasplit_storage::Object;
use prost::Message;
use serde::Serialize;

use super::fields::NestedField;
use super::sketch::Sketch;
use super::summary::Summary;
use crate::committer::{Begun, Committer, Host, Opened, Outcome, Planned, Sink, Totals, Writing};
use crate::keep_alive::KeepAlive;
use crate::outbox::Outbox;

use crate::stream::ClientChannel;
use crate::writer::SinkWriter;

/// The most entries in each set of a sketch, and in those of all columns together.
const MAX_CAPACITY: usize = 4096;
const TOTAL_CAPACITY: usize = 32 * MAX_CAPACITY;
const MIN_CAPACITY: usize = 64;

struct Column {
    field: NestedField,
    sketch: Sketch,
}

/// Also returns the capacity of their sketches.
fn columns_of(schema: &Schema) -> (Vec<Column>, usize) {
    let found = NestedField::all_of(schema);
    let capacity = (TOTAL_CAPACITY / found.len().max(1)).clamp(MIN_CAPACITY, MAX_CAPACITY);
    let column = |field| Column { field, sketch: Sketch::new(capacity) };
    (found.into_iter().map(column).collect(), capacity)
}

pub struct ProfileWriter {
    columns: Vec<Column>,
    seed: u64,
}

impl ProfileWriter {
    pub fn new(sink: proto::ProfileSink, schema: &Schema) -> Self {
        Self { columns: columns_of(schema).0, seed: random_at(0, sink.seed.into()) }
    }
}

impl SinkWriter for ProfileWriter {
    fn delivery(&self) -> Delivery {
        Delivery::Staged
    }

    fn write(&mut self, batch: &RecordBatch, outbox: &mut Outbox) -> Result<()> {
        for Column { field, sketch } in &mut self.columns {
            sketch.add(&field.values_in(batch), self.seed);
        }
        outbox.count_rows(batch.num_rows() as u64);
        Ok(())
    }

    fn finish(&mut self, outbox: &mut Outbox) -> Result<()> {
        let mut encoded = Vec::new();
        for column in self.columns.drain(..) {
            column.sketch.finish().encode_length_delimited(&mut encoded).fail_as(FailureKind::Internal)?;
        }
        outbox.chunk.data.push(encoded.into());
        Ok(())
    }
}

#[derive(Clone)]
pub struct ProfileSink {
    client: ClientChannel,
    scratch: Option<Object>,
}

impl ProfileSink {
    pub fn new(client: ClientChannel, scratch: Option<Object>) -> Self {
        Self { client, scratch }
    }
}

#[async_trait::async_trait]
impl Sink for ProfileSink {
    fn delivery(&self) -> Delivery {
        Delivery::Staged
    }

    async fn open(&self, _: &dyn Host) -> Result<Opened> {
        Ok(Opened::Held(Box::new(ProfileCommitter { sink: self.clone(), columns: Vec::new(), capacity: 0 })))
    }
}

/// It keeps nothing for the next leader, which starts the profile over.
struct ProfileCommitter {
    sink: ProfileSink,
    columns: Vec<Column>,
    capacity: usize,
}

#[derive(Serialize)]
struct Profile {
    version: u64,
    rows: u64,
    columns: Vec<Summary>,
}

impl KeepAlive for ProfileCommitter {}

#[async_trait::async_trait]
impl Committer for ProfileCommitter {
    fn scratch(&self) -> Option<Object> {
        self.sink.scratch.clone()
    }

    async fn begin(&mut self, planned: &Planned, _: &dyn Host) -> Result<Begun> {
        (self.columns, self.capacity) = columns_of(&planned.schema);
        let started =
            Started { plan: Some(planned.id.clone()), schema: encode_schema(&planned.schema)?, rows_counted: 0 };
        self.sink.client.send(Event::Started(started)).await?;
        Ok(Begun::Writing(Writing::new(|seed, task| task.with_sink(sink::Kind::Profile(proto::ProfileSink { seed })))))
    }

    async fn accept(&mut self, _: u32, chunk: Chunk, _: &dyn Host) -> Result<()> {
        let mut encoded = bytes::Bytes::from(chunk.data.concat());
        for column in &mut self.columns {
            column.sketch.merge(ColumnSketch::decode_length_delimited(&mut encoded).fail_as(FailureKind::Internal)?);
        }
        if encoded.is_empty() {
            Ok(())
        } else {
            Err(Error::internal("a worker sketched other columns than the job has"))
        }
    }

    async fn commit(&mut self, planned: &Planned, _: &dyn Host) -> Result<Outcome> {
        let (version, mut rows, mut columns) = (planned.id.version, 0, Vec::new());
        for Column { field, sketch } in self.columns.drain(..) {
            let sketch = sketch.finish();
            rows = sketch.nulls + sketch.values;
            columns.push(Summary::of(field.name, &field.kind, sketch, self.capacity));
        }
        let document = serde_json::to_vec_pretty(&Profile { version, rows, columns }).fail_as(FailureKind::Internal)?;
        self.sink.client.send(Event::Rows(Rows { data: vec![document.into()], ..Rows::default() })).await?;
        Ok(Outcome { totals: Some(Totals { version, rows, ..Totals::default() }), ..Outcome::default() })
    }
}
