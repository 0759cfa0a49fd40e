//! `--state` and `--follow`: a series of jobs, one for each batch, and the position between them.
//!
//! A batch's range is recorded before any of its output is written, and the position moves only
//! after all of it has been. Folders and tables take a batch once however often it is tried.

use std::io::IsTerminal;

use deltasplit_common::{Error, FailureKind};
use deltasplit_coordinator::state::{Held, Pending, State};
use deltasplit_coordinator::views;
use deltasplit_coordinator::{Batches, Extent, Offset, fingerprint};
use deltasplit_proto::{Batch, Compression, Counters, InspectRequest, Job, JobState, JobStatus, Output, Read, Report};

use futures::FutureExt;

use super::rows::Receiver;
use super::scan::{self, Manner};
use super::{definition, exec, state};
use crate::args::{Destination, RowFormat, ScanArgs, TriggerArgs};
use crate::backend::Backend;
use crate::exit::{Interrupts, Outcome, Stop, say};
use crate::output::Target;
use crate::progress::Progress;
use crate::status;

enum Sink {
    Folder(Box<Output>),
    Exec {
        command: String,
        format: RowFormat,
        compression: Compression,
    },
    /// Standard output, which all batches share.
    Stream(Box<Receiver>),
    /// What is whole only once it has ended, and so takes one batch.
    Single(Option<Box<Receiver>>),
}

struct Series {
    backend: Backend,
    interrupts: Interrupts,
    read: Read,
    trigger: TriggerArgs,
    timeout_ms: Option<u64>,
    quiet: bool,
    sink: Sink,
    held: Held,
    /// The last batch's status, with the counts of all.
    total: JobStatus,
    batches: u64,
}

pub async fn run(read: Read, ScanArgs { read: reading, trigger, job: args, .. }: ScanArgs, manner: Manner) -> Outcome {
    if manner == (Manner::Submit { detach: true }) {
        return Err(Error::request("this command moves the state after each batch, so it cannot --detach").into());
    }
    let destination = args.output.to_destination(false, trigger.exec.is_some())?;
    let backend = scan::backend(&read, reading.tuning, &args, &destination, manner).await?;
    let (read, interrupts) = (backend.locate(read).await?, Interrupts::listen()?);
    let report = args.report.as_deref().map(|path| Target::create(path, true)).transpose()?;
    let sink = Sink::new(destination, &read, &trigger)?;
    let held = match &trigger.state {
        Some(location) => {
            let take =
                async { Ok(Held::take(state::open(location, &trigger.state_option, &args.connection).await?).await?) };
            interrupts.guard(take).await?
        }
        None => Held::default(),
    };
    let (timeout_ms, total) = (args.timeout.map(|timeout| timeout.as_millis() as u64), JobStatus::default());
    let mut series =
        Series { backend, interrupts, read, trigger, timeout_ms, quiet: args.quiet, sink, held, total, batches: 0 };
    let outcome = series.run().await;

    let Series { held, sink, mut total, batches, .. } = series;
    total.version = held.get().done.as_ref().and_then(|done| done.version.try_into().ok());
    held.release().await;
    let outcome = match (outcome, sink) {
        (Ok(()), Sink::Stream(receiver)) => receiver.finish(),
        (outcome, Sink::Stream(receiver)) => {
            outcome.inspect_err(|stop| receiver.stop(matches!(stop, Stop::Interrupted(_))))
        }
        (outcome, _) => outcome,
    };
    let outcome = outcome.map_err(|stop| match stop {
        Stop::PipeClosed => {
            Error::output("the reader closed the pipe; the next run repeats the batch that it did not take").into()
        }
        other => other,
    });
    total.error = if let Err(Stop::Failed(error)) = &outcome { Some(error.clone().into()) } else { None };
    total.set_state(match outcome {
        Ok(()) => JobState::Succeeded,
        Err(Stop::Failed(_)) => JobState::Failed,
        Err(_) => JobState::Cancelled,
    });
    if let Some(report) = report {
        let mut json = views::job(&total);
        json["batches"] = batches.into();
        scan::write_report(report, &json)?;
    }
    outcome
}

impl Sink {
    fn new(destination: Destination, read: &Read, trigger: &TriggerArgs) -> Outcome<Self> {
        let (file, overwrite, format, compression) = match destination {
            Destination::Folder(output) => return Ok(Self::Folder(output)),
            Destination::Client { file, overwrite, format, compression } => (file, overwrite, format, compression),
        };
        if format == RowFormat::Table {
            return Err(Error::request(
                "a table shows only the first rows, and the position would pass the rest; give --format or --output",
            )
            .into());
        } else if let Some(command) = trigger.exec.clone() {
            return Ok(Self::Exec { command, format, compression });
        } else if file.is_none() && format != RowFormat::Parquet {
            return Ok(Self::Stream(Box::new(Receiver::new(format, compression, Target::stdout()?))));
        } else if trigger.follow || trigger.max_files_per_trigger.or(trigger.max_bytes_per_trigger).is_some() {
            return Err(Error::request("--follow, --max-files-per-trigger and --max-bytes-per-trigger make several batches, and a file, or Parquet on standard output, takes one; give --output FOLDER/ or --exec").into());
        }
        let target = scan::client_target(read, file.as_deref(), overwrite)?;
        Ok(Self::Single(Some(Box::new(Receiver::new(format, compression, target)))))
    }
}

fn may_pass(stop: &Stop) -> bool {
    matches!(stop, Stop::Failed(error) if matches!(error.kind, FailureKind::Transient | FailureKind::Unreachable | FailureKind::Busy))
}

impl Series {
    async fn run(&mut self) -> Outcome {
        let state = self.held.get();
        let earlier = state.definition.as_ref().filter(|_| state.batches > 0 || state.pending.is_some());
        if let Some(warning) = earlier.and_then(|earlier| definition::difference(earlier, &definition::of(&self.read)))
        {
            say(format_args!("warning: {warning}"));
        }
        self.total.since_version = state.done.as_ref().map(|done| done.version);
        loop {
            let fault = self.catch_up().await?.err();
            match fault {
                Some(stop) if !self.trigger.follow || !may_pass(&stop) => return Err(stop),
                None if !self.trigger.follow => break,
                Some(Stop::Failed(error)) => say(format_args!("warning: {error}; trying again")),
                _ => {}
            }
            self.interrupts.guard(tokio::time::sleep(self.trigger.poll_interval).map(Ok)).await?;
        }
        if self.batches == 0 && !self.quiet && std::io::stderr().is_terminal() {
            say("nothing new");
        }
        Ok(())
    }

    /// Reads all that the table has now. The inner error is one after which the same can be tried again.
    async fn catch_up(&mut self) -> Outcome<Outcome> {
        if let Some(Pending { to, now_micros }) = self.held.get().pending.clone()
            && let Err(stop) = self.batch(to, now_micros).await?
        {
            return Ok(Err(stop));
        }
        // The rest of a snapshot comes before any commit, and is divided by itself.
        let mut has_more = true;
        while has_more && !matches!(self.sink, Sink::Single(None)) {
            let State { table_id, done, .. } = self.held.get();
            has_more = done.as_ref().is_some_and(Offset::is_in_snapshot);
            let now_micros = chrono::Utc::now().timestamp_micros();
            let request = InspectRequest {
                report: Report::Batches.into(),
                read: Some(Offset::confine(Read { now_micros, ..self.read.clone() }, table_id, done.as_ref(), None)),
                max_batch_files: self.trigger.max_files_per_trigger,
                max_batch_bytes: self.trigger.max_bytes_per_trigger,
            };
            let divided: Batches = match self.interrupts.guard(async { Ok(self.backend.ask(request).await?) }).await {
                Ok(divided) => divided,
                Err(stop) => return Ok(Err(stop)),
            };
            self.adopt_table(&divided).await?;
            self.adopt_definition().await?;
            for Extent { end: to, files } in divided.batches {
                if files > 0 || self.needs_empty_batch() {
                    if let Err(stop) = self.batch(to, now_micros).await? {
                        return Ok(Err(stop));
                    }
                } else if self.held.get().done.as_ref() != Some(&to) {
                    self.held.change(|state| state.done = Some(to)).await?;
                }
            }
        }
        Ok(Ok(()))
    }

    async fn adopt_table(&mut self, divided: &Batches) -> Outcome {
        let (state, read) = (self.held.get(), &self.read);
        let table = match (read.table.as_str(), state.table.as_str()) {
            ("", "") => state::latest(&self.backend, read).await?.table,
            ("", known) | (known, _) => known.to_owned(),
        };
        let start = divided.since.filter(|_| state.done.is_none()).map(|version| Offset { version, partial: None });
        if table == state.table && divided.table_id == state.table_id && start.is_none() {
            return Ok(());
        }
        self.total.since_version = self.total.since_version.or(divided.since);
        let adopt = |state: &mut State| {
            (state.table, state.table_name, state.table_id) =
                (table, read.table_name.clone(), divided.table_id.clone());
            state.done = state.done.take().or(start);
        };
        Ok(self.held.change(adopt).await?)
    }

    /// Only once the read has proved to fit the table, so that a typing slip is not recorded.
    async fn adopt_definition(&mut self) -> Outcome {
        let definition = Some(definition::of(&self.read));
        if self.held.get().definition != definition {
            self.held.change(|state| state.definition = definition).await?;
        }
        Ok(())
    }

    /// Output with a schema is due even for no rows: a first snapshot's, and a client's every time.
    fn needs_empty_batch(&self) -> bool {
        match &self.sink {
            Sink::Folder(_) => self.held.get().done.is_none(),
            Sink::Exec { .. } => false,
            Sink::Stream(receiver) => !receiver.has_started(),
            Sink::Single(_) => true,
        }
    }

    async fn batch(&mut self, to: Offset, now_micros: i64) -> Outcome<Outcome> {
        let is_repeatable = matches!(self.sink, Sink::Folder(_) | Sink::Exec { .. });
        if is_repeatable && self.held.get().pending.is_none() {
            self.held.change(|state| state.pending = Some(Pending { to: to.clone(), now_micros })).await?;
        }
        let State { id, table_id, done, batches, .. } = self.held.get();
        let read = Offset::confine(Read { now_micros, ..self.read.clone() }, table_id, done.as_ref(), Some(&to));
        let batch =
            Batch { state_id: id.clone(), number: batches + 1, range_hash: Offset::range_hash(done.as_ref(), &to) };
        let is_idle = done.as_ref() == Some(&to);
        let status = match self.deliver(read, batch).await {
            Ok(status) => status,
            Err(stop) if is_repeatable => return Ok(Err(stop)),
            Err(stop) => return Err(stop),
        };
        if !is_idle {
            self.held
                .change(|state| (state.done, state.pending, state.batches) = (Some(to), None, state.batches + 1))
                .await?;
            self.batches += 1;
        }
        let total = &self.total;
        let mut counters = total.counters;
        Counters::add(&mut counters, status.counters);
        self.total = JobStatus {
            since_version: total.since_version,
            rows: total.rows + status.rows,
            files: total.files + status.files,
            parts: total.parts + status.parts,
            bytes_total: total.bytes_total + status.bytes_total,
            bytes_done: total.bytes_done + status.bytes_done,
            bytes_written: total.bytes_written + status.bytes_written,
            counters,
            ..status
        };
        Ok(Ok(()))
    }

    /// Succeeds only if the batch has reached its output.
    async fn deliver(&mut self, read: Read, batch: Batch) -> Outcome<JobStatus> {
        let (backend, interrupts) = (&self.backend, &self.interrupts);
        let mut progress = Progress::new(self.quiet, matches!(self.sink, Sink::Stream(_)));
        let name = format!("{}-{}", batch.state_id, batch.number);
        let mut job = Job {
            id: format!("{name}-{}", deltasplit_common::random_id()),
            read: Some(read),
            output: None,
            timeout_ms: self.timeout_ms,
        };
        let last = match &mut self.sink {
            Sink::Folder(output) => {
                job.output = Some(Output { batch: Some(batch), ..*output.clone() });
                // A run that was killed may have left this very job running on the cluster.
                job.id = format!("{name}-{}", &fingerprint(&job)[..8]);
                scan::export(backend, &job, Manner::Batch, interrupts, &mut progress).await?
            }
            Sink::Stream(receiver) => receiver.receive(job, backend, interrupts, &mut progress).await?,
            Sink::Single(receiver) => {
                let receiver = receiver.take().ok_or_else(|| Error::internal("one file was given two batches"))?;
                receiver.run(job, backend, interrupts, &mut progress).await?
            }
            Sink::Exec { command, format, compression } => {
                let spool = exec::spool()?;
                let receiver = Receiver::new(*format, *compression, Target::direct(spool.try_clone()?));
                let last = receiver.run(job, backend, interrupts, &mut progress).await?;
                if last.state() == JobState::Succeeded && last.rows > 0 {
                    interrupts.guard(async { Ok(exec::run(command, spool, &batch, &last).await?) }).await?;
                }
                last
            }
        };
        status::outcome(&last)?;
        if self.trigger.state.is_some() && matches!(self.sink, Sink::Stream(_) | Sink::Single(_)) {
            // The position must not outlast rows that the shell has sent to a file.
            Target::stdout()?.flush()?;
        }
        progress.succeeded(&last);
        Ok(last)
    }
}
