//! `--state` and `--follow`: gives the client's loop of batches its output, and reports on it.

use std::io::IsTerminal;

use deltasplit_catalog::Naming;
use deltasplit_client::state::Held;
use deltasplit_client::{BatchOutput, Client, Series, Trigger, batch_job_id};
use deltasplit_common::{Error, Result};
use deltasplit_coordinator::fronts::views;
use deltasplit_proto::{Batch, Job, JobState, JobStatus, Output, Read};

use super::rows::Receiver;
use super::scan::{self, Launch};
use super::{exec, state};
use crate::args::{Destination, ScanArgs, TriggerArgs};
use crate::exit::{Interrupts, Outcome, Stop, say};
use crate::output::{Encoding, RowFormat, Target};
use crate::progress::Progress;

enum Sink {
    Folder(Box<Output>, Option<Box<Naming>>),
    Exec {
        command: String,
        encoding: Encoding,
    },
    /// Standard output, which all batches share.
    Stream(Box<Receiver>),
    /// What is whole only once it has ended, and so takes one batch.
    Single(Option<Box<Receiver>>),
}

struct Batches<'a> {
    client: &'a Client,
    interrupts: Interrupts,
    sink: Sink,
    quiet: bool,
    /// Whether the position is stored.
    has_state: bool,
}

pub async fn run(
    read: Read,
    ScanArgs { read: reading, trigger, output, job: args, .. }: ScanArgs,
    launch: Launch,
) -> Outcome {
    if launch == (Launch::Submit { detach: true }) {
        return Err(Error::request("this command moves the state after each batch, so it cannot --detach").into());
    }
    let destination = output.to_destination(false, trigger.exec.is_some())?;
    let client = scan::connect_for(&read, reading.tuning, &args, &destination, launch).await?;
    let (read, interrupts) = (client.locate(read).await?, Interrupts::listen()?);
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
    let output = Batches { client: &client, interrupts, sink, quiet: args.quiet, has_state: trigger.state.is_some() };
    let trigger = Trigger {
        follow: trigger.follow.then_some(trigger.poll_interval),
        max_files: trigger.max_files_per_trigger,
        max_bytes: trigger.max_bytes_per_trigger,
        timeout_ms: args.timeout.map(|timeout| timeout.as_millis() as u64),
    };
    let mut series = Series::new(&client, read, trigger, held, output);
    let outcome = series.run().await;

    let Series { held, output: Batches { sink, .. }, mut total, batches, .. } = series;
    if outcome.is_ok() && batches == 0 && !args.quiet && std::io::stderr().is_terminal() {
        say("nothing new");
    }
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
        let (file, overwrite, encoding) = match destination {
            Destination::Folder(output, naming) => return Ok(Self::Folder(output, naming)),
            Destination::Client { file, overwrite, encoding } => (file, overwrite, encoding),
        };
        if encoding.format == RowFormat::Table {
            return Err(Error::request(
                "a table shows only the first rows, and the position would pass the rest; give --format or --output",
            )
            .into());
        } else if let Some(command) = trigger.exec.clone() {
            return Ok(Self::Exec { command, encoding });
        } else if file.is_none() && encoding.format != RowFormat::Parquet {
            return Ok(Self::Stream(Box::new(Receiver::new(encoding, Target::stdout()?))));
        } else if trigger.follow || trigger.max_files_per_trigger.or(trigger.max_bytes_per_trigger).is_some() {
            return Err(Error::request("--follow, --max-files-per-trigger and --max-bytes-per-trigger make several batches, and a file, or Parquet on standard output, takes one; give --output FOLDER/ or --exec").into());
        }
        let target = scan::client_target(read, file.as_deref(), overwrite)?;
        Ok(Self::Single(Some(Box::new(Receiver::new(encoding, target)))))
    }
}

impl BatchOutput for Batches<'_> {
    type Stop = Stop;

    fn failure(stop: &Stop) -> Option<&Error> {
        if let Stop::Failed(error) = stop { Some(error) } else { None }
    }

    fn is_repeatable(&self) -> bool {
        matches!(self.sink, Sink::Folder(..) | Sink::Exec { .. })
    }

    /// Output with a schema is due even for no rows: a first snapshot's, and a client's every time.
    fn needs_empty_batch(&self, is_first: bool) -> bool {
        match &self.sink {
            Sink::Folder(..) => is_first,
            Sink::Exec { .. } => false,
            Sink::Stream(receiver) => !receiver.has_started(),
            Sink::Single(_) => true,
        }
    }

    fn is_full(&self) -> bool {
        matches!(self.sink, Sink::Single(None))
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Outcome<T> {
        self.interrupts.guard(async { Ok(work.await?) }).await
    }

    fn warn(&self, warning: &str) {
        say(format_args!("warning: {warning}"));
    }

    async fn deliver(&mut self, mut job: Job, batch: Batch) -> Outcome<JobStatus> {
        let (client, interrupts) = (self.client, &self.interrupts);
        let mut progress = Progress::new(self.quiet, matches!(self.sink, Sink::Stream(_)));
        let last = match &mut self.sink {
            Sink::Folder(output, naming) => {
                job.output = Some(Output { batch: Some(batch.clone()), ..*output.clone() });
                job.id = batch_job_id(&job, &batch);
                let last = scan::export(client, &job, Launch::Batch, interrupts, &mut progress).await?;
                if let Some(naming) = naming.take_if(|_| last.state() == JobState::Succeeded) {
                    naming.register().await?;
                }
                last
            }
            Sink::Stream(receiver) => receiver.receive(job, client, interrupts, &mut progress).await?,
            Sink::Single(receiver) => {
                let receiver = receiver.take().ok_or_else(|| Error::internal("one file was given two batches"))?;
                receiver.run(job, client, interrupts, &mut progress).await?
            }
            Sink::Exec { command, encoding } => {
                let spool = exec::spool()?;
                let receiver = Receiver::new(encoding.clone(), Target::direct(spool.try_clone()?));
                let last = receiver.run(job, client, interrupts, &mut progress).await?;
                if last.state() == JobState::Succeeded && last.rows > 0 {
                    interrupts.guard(async { Ok(exec::run(command, spool, &batch, &last).await?) }).await?;
                }
                last
            }
        };
        deltasplit_client::outcome(&last)?;
        if self.has_state && matches!(self.sink, Sink::Stream(_) | Sink::Single(_)) {
            // The position must not outlast rows that the shell has sent to a file.
            Target::stdout()?.flush()?;
        }
        progress.succeeded(&last);
        Ok(last)
    }
}
