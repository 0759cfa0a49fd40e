//! Writes the rows that a job sends back: to standard output, or to one file.

use std::io::Write;

use bytes::Bytes;
use deltasplit_client::{Client, Received};
use deltasplit_common::Error;
use deltasplit_proto::{Job, JobState, JobStatus, Position, Started};

use crate::exit::{Interrupts, Outcome};
use crate::output::{Encoding, RowFormat, RowWriter, Target};
use crate::progress::Progress;
use crate::status::repeat_notice;

pub struct Receiver {
    encoding: Encoding,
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
    pub fn new(encoding: Encoding, target: Target) -> Self {
        let (table_rows, count, writer, position, is_mid_job) = Default::default();
        Self { encoding, target, table_rows, count, writer, position, is_mid_job }
    }

    pub fn has_started(&self) -> bool {
        self.writer.is_some()
    }

    /// Runs the output's only job, and returns its last status. The output is completed only if that is a success.
    pub async fn run(
        mut self,
        job: Job,
        client: &Client,
        interrupts: &Interrupts,
        progress: &mut Progress,
    ) -> Outcome<JobStatus> {
        let mut last = match self.receive(job, client, interrupts, progress).await {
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
        if self.encoding.format == RowFormat::Table {
            last.rows = last.rows.min(self.table_rows);
        }
        self.finish()?;
        Ok(last)
    }

    /// Adds a job's rows to the output, and leaves it open for more. Returns the job's last status.
    pub async fn receive(
        &mut self,
        mut job: Job,
        client: &Client,
        interrupts: &Interrupts,
        progress: &mut Progress,
    ) -> Outcome<JobStatus> {
        let read = job.read.get_or_insert_default();
        self.table_rows = self.encoding.format.limit_rows(read);
        self.count = read.count.then_some((read.limit.unwrap_or(u64::MAX), 0));
        job.output = Some(self.encoding.sent_as());
        self.is_mid_job = true;
        let mut position = Position::default();
        let take = |received| match received {
            Received::Started(started) => self.start(started),
            Received::Rows(pieces) => self.writer.as_mut().map_or(Ok(()), |(writer, _)| writer.write(pieces)),
            Received::Status(status) => {
                progress.show(&status);
                Ok(())
            }
        };
        let outcome = interrupts.guard(client.receive(&job, &mut position, take)).await;
        self.position = position;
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

    fn start(&mut self, started: Started) -> Outcome {
        match (&mut self.count, &self.writer) {
            (Some((_, from_log)), _) => *from_log = started.rows_counted,
            (None, None) => {
                let (out, rows) = (self.target.file()?, self.table_rows as usize);
                self.writer =
                    Some((RowWriter::new(&self.encoding, started.schema.clone(), out, rows)?, started.schema));
            }
            // Lines of JSON need not agree with each other.
            (None, Some((_, schema))) if *schema == started.schema || self.encoding.format == RowFormat::Ndjson => {}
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
