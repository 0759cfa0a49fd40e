//! One attempt at one task, on a thread of its own: get rows, encode or stage them, and report.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use deltasplit_aggregate::GroupTable;
use deltasplit_common::panics::catch_bug;
use deltasplit_common::schema::views;
use deltasplit_common::split::ScanState;
use deltasplit_common::{Error, Result};
use deltasplit_delta::SplitReader;
use deltasplit_druid::{Ingestion, Spec};
use deltasplit_formats::encode::Encoder;
use deltasplit_proto::task::Rollup;
use deltasplit_proto::{Chunk, Cursor, Format, Task};
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use crate::Worker;
use crate::changes::{NetChanges, Weighing};
use crate::outbox::Outbox;
use crate::rollup::{self, BucketReader};
use crate::write::{self, SplitWriter};

enum Source {
    Split(Box<SplitReader>, Option<Box<Ingestion>>),
    Bucket(BucketReader),
}

enum Sink {
    Count,
    Stream(Encoder),
    Folder(Box<SplitWriter>),
}

pub(crate) fn run(worker: &Worker, task: Task, sender: &Sender<Result<Chunk>>) -> Result<()> {
    catch_bug(|| run_to_end(worker, task, sender))?;
    worker.metrics.splits.inc();
    Ok(())
}

fn run_to_end(worker: &Worker, task: Task, sender: &Sender<Result<Chunk>>) -> Result<()> {
    let (split, output, cursor) =
        (task.split.unwrap_or_default(), task.output.unwrap_or_default(), task.cursor.unwrap_or_default());
    let planned = split.state.ok_or_else(|| Error::request("the split has no state"))?;
    let state = ScanState::new(&planned)?;
    Handle::current().block_on(
        worker
            .stores
            .tables
            .use_vended_credentials(&planned.table_name, &deltasplit_storage::parse_folder_url(&state.table_root)?),
    )?;
    let ingestion = task
        .spec_json
        .map(|spec| Ingestion::new(Spec::parse(&spec)?, &state.schema, task.now_micros).map(Box::new))
        .transpose()?;
    let schema: SchemaRef =
        ingestion.as_ref().map_or_else(|| state.output_schema(), |ingestion| Arc::clone(ingestion.schema()));
    // Half of the slot's share is for reading ahead, and half for aggregating or writing.
    let budget_bytes = task.memory_bytes / u64::from(worker.slots) / 2;
    let is_staged = !task.staging_prefix.is_empty();
    let mut outbox =
        Outbox::new(sender, &worker.metrics.rows, is_staged || matches!(task.rollup, Some(Rollup::Aggregate(_))));
    let (tables, outputs) = (worker.stores.tables.clone(), &worker.stores.output);
    let may_copy = is_staged && ingestion.is_none() && task.limit.is_none();
    let mut watches_line_breaks = is_staged && ingestion.is_some() && output.format() == Format::Csv;
    let copy_to = write::copy_target(&output, &schema).filter(|_| may_copy);
    let reader = |state| SplitReader::new(tables, state, split.files, cursor, budget_bytes, copy_to);

    let mut source = match (task.rollup, ingestion) {
        (None, ingestion) => Source::Split(Box::new(reader(state)?), ingestion),
        (Some(Rollup::Aggregate(stage)), Some(ingestion)) => {
            let add = |table: &mut GroupTable, batch: &RecordBatch, outbox: &mut Outbox| {
                table
                    .add(&outbox.shape(&ingestion, batch)?.to_rollup_input(ingestion.grouping().input_schema())?)
                    .map(drop)
            };
            return rollup::aggregate(
                reader(state)?,
                &ingestion.grouping(),
                add,
                &stage,
                outputs,
                budget_bytes,
                outbox,
            );
        }
        (Some(Rollup::Merge(stage)), Some(ingestion)) => {
            let mut merger = rollup::merge(&ingestion.grouping(), stage, outputs, budget_bytes, outbox.pulse())?;
            Source::Bucket(BucketReader::new(cursor, move || merger.next_batch()))
        }
        (Some(Rollup::Aggregate(stage)), None) => {
            let weighing = Weighing::new(&state)?;
            let (grouping, reader) = (weighing.grouping(&state), reader(weighing.whole_rows(state))?);
            let add = |table: &mut GroupTable, batch: &RecordBatch, _: &mut Outbox| weighing.add(table, batch);
            return rollup::aggregate(reader, &grouping, add, &stage, outputs, budget_bytes, outbox);
        }
        (Some(Rollup::Merge(stage)), None) => {
            let weighing = Weighing::new(&state)?;
            let merger = rollup::merge(&weighing.grouping(&state), stage, outputs, budget_bytes, outbox.pulse())?;
            let mut changes = NetChanges::new(merger, state, weighing);
            Source::Bucket(BucketReader::new(cursor, move || changes.next_batch()))
        }
    };
    let plain = task.without_views.then(|| views::plain_schema(&schema));
    let mut sink = if is_staged {
        Sink::Folder(Box::new(SplitWriter::new(
            outputs,
            &task.staging_prefix,
            &output,
            &schema,
            budget_bytes,
            outbox.pulse(),
        )?))
    } else if task.count {
        Sink::Count
    } else {
        Sink::Stream(Encoder::new(output.format(), output.compression(), plain.as_ref().unwrap_or(&schema))?)
    };
    let mut remaining = task.limit.unwrap_or(u64::MAX);
    while remaining > 0 {
        if let (Source::Split(reader, _), Sink::Folder(writer)) = (&mut source, &mut sink)
            && let Some(rows) = reader.copy_group(|chunks, rows| writer.copy(chunks, rows))?
        {
            outbox.chunk.rows += rows;
            outbox.send_if_due(source.position())?;
            continue;
        }
        let Some(mut batch) = source.next_batch(&mut outbox)? else { break };
        if batch.num_rows() as u64 > remaining {
            batch = batch.slice(0, remaining as usize);
        }
        remaining -= batch.num_rows() as u64;
        outbox.chunk.rows += batch.num_rows() as u64;
        match &mut sink {
            _ if batch.num_rows() == 0 => {}
            Sink::Count => {}
            Sink::Stream(encoder) => {
                if let Some(plain) = &plain {
                    batch = views::to_plain(&batch, plain)?;
                }
                outbox.add_data(|pieces| encoder.encode(&batch, pieces))?;
            }
            Sink::Folder(writer) => {
                write::check_required(&batch, &task.required)?;
                if watches_line_breaks && let Some(warning) = deltasplit_druid::line_break_warning(&batch) {
                    outbox.chunk.warnings.push(warning);
                    watches_line_breaks = false;
                }
                writer.write(&write::fit_lengths(batch.clone(), &task.text_lengths)?)?;
            }
        }
        // The cursor is past the rows that a limit cut off, so that chunk must be the last.
        if remaining > 0 && task.single_batches && batch.num_rows() > 0 {
            outbox.send(source.position())?;
        } else if remaining > 0 {
            outbox.send_if_due(source.position())?;
        }
    }
    if let Sink::Folder(writer) = &mut sink {
        outbox.chunk.staged = writer.finish()?;
        outbox.chunk.warnings.extend(writer.warnings());
    }
    outbox.send_last(source.position())?;
    if let Sink::Folder(writer) = sink {
        writer.hand_over();
    }
    Ok(())
}

impl Source {
    fn next_batch(&mut self, outbox: &mut Outbox) -> Result<Option<RecordBatch>> {
        match self {
            Self::Bucket(reader) => reader.next_batch(),
            Self::Split(reader, None) => reader.next_batch(),
            Self::Split(reader, Some(ingestion)) => {
                reader.next_batch()?.map(|batch| ingestion.rows(outbox.shape(ingestion, &batch)?)).transpose()
            }
        }
    }

    fn position(&self) -> (Cursor, u64) {
        match self {
            Self::Split(reader, _) => (reader.cursor(), reader.bytes_done()),
            Self::Bucket(reader) => (reader.cursor(), 0),
        }
    }
}
