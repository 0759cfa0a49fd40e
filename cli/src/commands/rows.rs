//! Receives a job's rows and writes them out, continuing from its cursors when the coordinator changes.

use std::io::Write;

use bytes::Bytes;
use deltasplit_common::{Error, random_id};
use deltasplit_proto::stream_event::Event;
use deltasplit_proto::{Compression, Job, JobState, JobStatus, Position, Started, StreamRequest};
use futures::StreamExt;

use crate::args::RowFormat;
use crate::backend::{Backend, LostLeaders};
use crate::exit::{Interrupts, Outcome};
use crate::output::{RowWriter, Target};
use crate::progress::Progress;
use crate::status::repeat_notice;

pub struct Receiver {
    format: RowFormat,
    compression: Compression,
    target: Target,
    table_rows: u64,
    /// For a count: the limit on it, and the rows that the log vouched for.
    count: Option<(u64, u64)>,
    /// With the schema that it was made for.
    writer: Option<(RowWriter, Bytes)>,
    /// In the current job, which may have delivered only part of its rows.
    position: Position,
    is_mid_job: bool,
}

impl Receiver {
    pub fn new(format: RowFormat, compression: Compression, target: Target) -> Self {
        let (table_rows, count, writer, position, is_mid_job) = Default::default();
        Self { format, compression, target, table_rows, count, writer, position, is_mid_job }
    }

    pub fn has_started(&self) -> bool {
        self.writer.is_some()
    }

    /// Runs the output's only job, and returns its last status. The output is completed only if that is a success.
    pub async fn run(
        mut self,
        job: Job,
        backend: &Backend,
        interrupts: &Interrupts,
        progress: &mut Progress,
    ) -> Outcome<JobStatus> {
        let mut last = match self.receive(job, backend, interrupts, progress).await {
            Ok(last) if last.state() == JobState::Succeeded => last,
            unsuccessful => {
                self.stop(false);
                return unsuccessful;
            }
        };
        match (&self.writer, self.count) {
            (Some(_), _) => {}
            (None, None) => {
                if self.target.is_still_missing() {
                    return Err(Error::output(format_args!(
                        "the output file is not there, but {}",
                        repeat_notice(&last)
                    ))
                    .into());
                }
                return Ok(JobStatus { is_repeat: true, ..last });
            }
            (None, Some((limit, from_log))) => {
                last.rows =
                    if self.position.plan.is_some() { from_log + self.position.rows } else { last.rows }.min(limit);
                writeln!(self.target.file()?, "{}", last.rows)?;
            }
        }
        if self.format == RowFormat::Table {
            last.rows = last.rows.min(self.table_rows);
        }
        self.finish()?;
        Ok(last)
    }

    /// Adds a job's rows to the output, and leaves it open for more. Returns the job's last status.
    pub async fn receive(
        &mut self,
        mut job: Job,
        backend: &Backend,
        interrupts: &Interrupts,
        progress: &mut Progress,
    ) -> Outcome<JobStatus> {
        let read = job.read.get_or_insert_default();
        self.table_rows = self.format.limit_rows(read);
        self.count = read.count.then_some((read.limit.unwrap_or(u64::MAX), 0));
        job.output = Some(self.format.sent_as(self.compression));
        (self.position, self.is_mid_job) = (Position::default(), true);
        let outcome = interrupts.guard(self.follow(&job, backend, progress)).await;
        progress.clear();
        if outcome.as_ref().is_ok_and(|last| last.state() == JobState::Succeeded) {
            self.writer.as_mut().map_or(Ok(()), |(writer, _)| writer.flush())?;
            self.is_mid_job = false;
        }
        outcome
    }

    pub fn finish(self) -> Outcome {
        self.writer.map_or(Ok(()), |(writer, _)| writer.finish())?;
        self.target.commit()
    }

    /// Ends the output so that its reader fails too, unless we were asked to stop and are between jobs.
    pub fn stop(self, on_request: bool) {
        match self.writer {
            Some((writer, _)) if on_request && !self.is_mid_job => _ = writer.finish(),
            writer => writer.into_iter().for_each(|(writer, _)| writer.abandon()),
        }
    }

    async fn follow(&mut self, job: &Job, backend: &Backend, progress: &mut Progress) -> Outcome<JobStatus> {
        let (client_id, lost) = (random_id(), &LostLeaders::default());
        loop {
            let resume = self.position.plan.is_some().then(|| self.position.clone());
            let request = &StreamRequest { job: Some(job.clone()), client_id: client_id.clone(), resume };
            let mut events =
                backend.call(|api| async move { lost.count(api.stream_rows(request.clone()).await) }).await?;
            let mut ours = false;
            let error = loop {
                match events.next().await.map(|event| event.map(|event| event.event)) {
                    Some(Ok(Some(Event::Started(started)))) => {
                        self.start(started)?;
                        lost.forget();
                        ours = true;
                    }
                    Some(Ok(Some(Event::Rows(rows)))) => {
                        self.position.advance(&rows);
                        self.writer.as_mut().map_or(Ok(()), |(writer, _)| writer.write(rows.data))?;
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
                    Some(Err(error)) if ours => break error,
                    Some(Err(error)) => break lost.judge(error),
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
        match (&mut self.count, &self.writer) {
            (Some((_, from_log)), _) => *from_log = started.rows_counted,
            (None, None) => {
                let (out, rows) = (self.target.file()?, self.table_rows as usize);
                self.writer = Some((
                    RowWriter::new(self.format, self.compression, started.schema.clone(), out, rows)?,
                    started.schema,
                ));
            }
            // Lines of JSON need not agree with each other.
            (None, Some((_, schema))) if *schema == started.schema || self.format == RowFormat::Ndjson => {}
            _ => {
                return Err(Error::output(
                    "the table's columns have changed, which one stream cannot express; run the command again to go on",
                )
                .into());
            }
        }
        Ok(())
    }
}
