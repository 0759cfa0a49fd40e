//! Receives a job's rows and writes them out, continuing from its cursors when the coordinator changes.

use std::io::Write;

use deltasplit_common::{Error, random_id};
use deltasplit_proto::stream_event::Event;
use deltasplit_proto::{Compression, Format, Job, JobState, JobStatus, Output, Position, Started, StreamRequest};
use futures::StreamExt;

use crate::args::RowFormat;
use crate::backend::Backend;
use crate::exit::{Interrupts, Outcome, say};
use crate::output::{DEFAULT_TABLE_ROWS, MAX_TABLE_ROWS, RowWriter, Target};
use crate::progress::Progress;

pub struct Receiver {
    job: Job,
    format: RowFormat,
    compression: Compression,
    target: Target,
    table_rows: u64,
    /// For a count: the limit on it, and the rows that the log vouched for.
    count: Option<(u64, u64)>,
    writer: Option<RowWriter>,
    position: Position,
}

impl Receiver {
    pub fn new(mut job: Job, format: RowFormat, compression: Compression, target: Target) -> Self {
        let read = job.read.get_or_insert_default();
        let table_rows = read.limit.unwrap_or(DEFAULT_TABLE_ROWS).min(MAX_TABLE_ROWS);
        if format == RowFormat::Table && read.limit != Some(table_rows) {
            // One more than is shown, to know whether there are more.
            read.limit = Some(table_rows + 1);
        }
        let count = read.count.then_some((read.limit.unwrap_or(u64::MAX), 0));
        let (sent_as, codec) = match format {
            RowFormat::Arrow => (Format::Arrow, compression),
            RowFormat::Parquet => (Format::Arrow, Compression::None),
            other => (other.stored_as(), Compression::None),
        };
        job.output = Some(Output { format: sent_as.into(), compression: codec.into(), ..Output::default() });
        Self { job, format, compression, target, table_rows, count, writer: None, position: Position::default() }
    }

    /// Returns the job's last status. The output is completed only if that is a success.
    pub async fn run(
        mut self,
        backend: &Backend,
        interrupts: &Interrupts,
        progress: &mut Progress,
    ) -> Outcome<JobStatus> {
        let outcome = interrupts.guard(self.receive(backend, progress)).await;
        progress.clear();
        let mut last = match outcome {
            Ok(last) if last.state() == JobState::Succeeded => last,
            unsuccessful => {
                self.writer.map(RowWriter::abandon);
                return unsuccessful;
            }
        };
        match (self.writer, self.count) {
            (Some(writer), _) => writer.finish()?,
            (None, None) => {
                let notice = format!(
                    "job {} has run already, and its {} rows are not sent again; use a new --job-id for that",
                    last.id, last.rows
                );
                if self.target.is_still_missing() {
                    return Err(Error::output(format_args!("the output file is not there, but {notice}")).into());
                }
                say(notice);
                return Ok(last);
            }
            (None, count) => {
                let (limit, from_log) = count.unwrap_or_default();
                last.rows =
                    if self.position.plan.is_some() { from_log + self.position.rows } else { last.rows }.min(limit);
                writeln!(self.target.file()?, "{}", last.rows)?;
            }
        }
        if self.format == RowFormat::Table {
            last.rows = last.rows.min(self.table_rows);
        }
        self.target.commit()?;
        Ok(last)
    }

    async fn receive(&mut self, backend: &Backend, progress: &mut Progress) -> Outcome<JobStatus> {
        let client_id = random_id();
        loop {
            let resume = self.position.plan.is_some().then(|| self.position.clone());
            let request = &StreamRequest { job: Some(self.job.clone()), client_id: client_id.clone(), resume };
            let mut events = backend.call(|api| async move { api.stream_rows(request.clone()).await }).await?;
            let mut ours = false;
            let error = loop {
                match events.next().await.map(|event| event.map(|event| event.event)) {
                    Some(Ok(Some(Event::Started(started)))) => {
                        self.start(started)?;
                        ours = true;
                    }
                    Some(Ok(Some(Event::Rows(rows)))) => {
                        self.position.advance(&rows);
                        self.writer.as_mut().map_or(Ok(()), |writer| writer.write(rows.data))?;
                    }
                    // Success on a connection that brought no rows says nothing about those we lack.
                    Some(Ok(Some(Event::Status(status))))
                        if status.state() == JobState::Succeeded && !ours && request.resume.is_some() =>
                    {
                        break Error::output(
                            "the stream broke off, and another client has taken over its job id; run it again",
                        );
                    }
                    Some(Ok(Some(Event::Status(status)))) => {
                        progress.show(&status);
                        if status.state().has_ended() {
                            return Ok(*status);
                        }
                    }
                    Some(Ok(None)) => {}
                    Some(Err(error)) => break error,
                    None => break Error::unreachable("the stream ended early"),
                }
            };
            backend.ride_out(error).await?;
        }
    }

    fn start(&mut self, started: Started) -> Outcome {
        if self.position.plan.is_some() {
            return Ok(());
        }
        self.position.plan = started.plan;
        match &mut self.count {
            Some((_, from_log)) => *from_log = started.rows_counted,
            None => {
                let out = self.target.file()?;
                self.writer =
                    Some(RowWriter::new(self.format, self.compression, started.schema, out, self.table_rows as usize)?);
            }
        }
        Ok(())
    }
}
