//! Keeps a task's rows as they are, for the next stage to read.
//!
//! A join or an aggregate may give its rows in another order each time. Once they are spooled, a cursor means something.

use arrow::array::RecordBatch;
use deltasplit_common::Result;
use deltasplit_common::task::Delivery;
use deltasplit_formats::encode::Encoder;
use deltasplit_proto::{Aggregate, Compression, Format};

use crate::outbox::Outbox;
use crate::runs::RunStore;
use crate::writer::{SinkWriter, WriterContext};

pub struct SpoolWriter {
    encoder: Encoder,
    store: RunStore,
    size_bytes: u64,
}

impl SpoolWriter {
    pub fn new(sink: &Aggregate, context: WriterContext) -> Result<Self> {
        let encoder = Encoder::new(Format::Arrow, Compression::None, None, &context.schema)?;
        Ok(Self { encoder, store: RunStore::new(sink, context.storage, "the query's result")?, size_bytes: 0 })
    }
}

impl SinkWriter for SpoolWriter {
    fn delivery(&self) -> Delivery {
        Delivery::Staged
    }

    fn write(&mut self, batch: &RecordBatch, _: &mut Outbox) -> Result<()> {
        let mut pieces = Vec::from_iter((self.size_bytes == 0).then(|| self.encoder.header()));
        self.encoder.encode(batch, &mut pieces)?;
        self.size_bytes += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
        pieces.iter().try_for_each(|piece| self.store.write(piece))
    }

    fn finish(&mut self, outbox: &mut Outbox) -> Result<()> {
        outbox.chunk.runs.push(self.store.end_run(vec![self.size_bytes])?);
        Ok(())
    }

    fn hand_over(&mut self) {
        self.store.hand_over();
    }
}
