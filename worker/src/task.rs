//! One attempt at one split, on a thread of its own: read, encode or stage, and report.

use std::time::{Duration, Instant};

use deltasplit_common::encode::Encoder;
use deltasplit_common::error::catch_panic;
use deltasplit_common::split::ScanState;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::{Chunk, Task};
use tokio::sync::mpsc::Sender;

use crate::Worker;
use crate::read::SplitReader;
use crate::write::SplitWriter;

const DEFAULT_MEMORY_BYTES: u64 = 256 << 20;
/// Small batches travel together up to this size, so that small files do not cost a message each.
const CHUNK_BYTES: usize = 256 << 10;
/// The longest that rows, or news of progress, are held back.
const CHUNK_DELAY: Duration = Duration::from_millis(50);

enum Sink {
    Count,
    Stream(Encoder),
    Folder(Box<SplitWriter>),
}

pub(crate) fn run(worker: &Worker, task: Task, sender: &Sender<Result<Chunk>>) -> Result<()> {
    catch_panic(|| run_to_end(worker, task, sender))
}

fn run_to_end(worker: &Worker, task: Task, sender: &Sender<Result<Chunk>>) -> Result<()> {
    let (split, output) = (task.split.unwrap_or_default(), task.output.unwrap_or_default());
    let state = ScanState::new(&split.state.ok_or_else(|| Error::request("the split has no state"))?)?;
    let schema = state.output_schema();
    let memory_bytes = if task.memory_bytes == 0 { DEFAULT_MEMORY_BYTES } else { task.memory_bytes };
    // Half of the slot's share is for reading ahead, and half for writing.
    let budget_bytes = memory_bytes / u64::from(worker.slots) / 2;
    let mut sink = if !task.staging_prefix.is_empty() {
        let storage = &worker.stores.output;
        Sink::Folder(Box::new(SplitWriter::new(storage, &task.staging_prefix, &output, &schema, budget_bytes)?))
    } else if schema.fields().is_empty() {
        Sink::Count
    } else {
        Sink::Stream(Encoder::new(output.format(), output.compression(), &schema)?)
    };
    let cursor = task.cursor.unwrap_or_default();
    let mut reader = SplitReader::new(worker.stores.tables.clone(), state, split.files, cursor, budget_bytes);

    let gone = || Error::new(FailureKind::Cancelled, "the task was stopped");
    let send = |mut chunk: Chunk, reader: &SplitReader| {
        worker.metrics.rows.inc_by(chunk.rows);
        (chunk.cursor, chunk.bytes_done) = (Some(reader.cursor()), reader.bytes_done());
        sender.blocking_send(Ok(chunk)).map_err(|_| gone())
    };
    let mut remaining = task.limit.unwrap_or(u64::MAX);
    let (mut chunk, mut chunk_bytes, mut sent_at) = (Chunk::default(), 0, Instant::now());
    while remaining > 0 {
        if sender.is_closed() {
            return Err(gone());
        }
        let Some(mut batch) = reader.next_batch()? else { break };
        if batch.num_rows() as u64 > remaining {
            batch = batch.slice(0, remaining as usize);
        }
        remaining -= batch.num_rows() as u64;
        chunk.rows += batch.num_rows() as u64;
        match &mut sink {
            _ if batch.num_rows() == 0 => {}
            Sink::Count => {}
            Sink::Stream(encoder) => {
                let known = chunk.data.len();
                encoder.encode(&batch, &mut chunk.data)?;
                chunk_bytes += chunk.data[known..].iter().map(|piece| piece.len()).sum::<usize>();
            }
            Sink::Folder(writer) => writer.write(&batch)?,
        }
        // The cursor is past the rows that a limit cut off, so that chunk must be the last.
        if remaining > 0 && (chunk_bytes >= CHUNK_BYTES || sent_at.elapsed() >= CHUNK_DELAY) {
            send(std::mem::take(&mut chunk), &reader)?;
            (chunk_bytes, sent_at) = (0, Instant::now());
        }
    }
    chunk.last = true;
    if let Sink::Folder(writer) = &mut sink {
        chunk.staged = writer.finish()?;
    }
    send(chunk, &reader)?;
    if let Sink::Folder(writer) = sink {
        writer.hand_over();
    }
    worker.metrics.splits.inc();
    Ok(())
}
