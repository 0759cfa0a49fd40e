//! A job whose rows go back to its client, encoded as the workers encoded them.

use std::sync::Arc;

use deltasplit_common::encode::{Encoder, encode_schema};
use deltasplit_common::{Error, Replies, Result};
use deltasplit_proto::stream_event::Event as Reply;
use deltasplit_proto::{Job, JobStatus, Output, Position, Rows, Started, StreamEvent, Task};
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_stream::wrappers::ReceiverStream;

use super::lifecycle::{Handle, client_left};
use super::progress::{Progress, REPORT_INTERVAL};
use super::{Leader, stepped_down};
use crate::dispatch::Event;
use crate::plan::LimitBy;
use crate::scheduler::{Delivery, JobShape};

type Client = mpsc::Sender<Result<StreamEvent>>;

pub fn status_event(status: JobStatus) -> StreamEvent {
    StreamEvent { event: Some(Reply::Status(Box::new(status))) }
}

pub fn start(leader: &Leader, handle: Arc<Handle>, job: Job, resume: Option<Position>) -> Replies<StreamEvent> {
    let (client, replies) = mpsc::channel(1);
    let (runner, ended) = (leader.clone(), handle.clone());
    leader.0.tasks.spawn(async move {
        let timeout_ms = job.timeout_ms;
        let outcome = tokio::select! {
            outcome = run(&runner, &handle, job, resume.unwrap_or_default(), &client) => outcome,
            why = runner.interruption(&handle, timeout_ms) => Err(why),
            () = client.closed() => Err(client_left()),
        };
        runner.conclude(&handle, outcome);
    });
    // The last word is added by the reader's side, so that a stalled client holds up no task.
    let last = async move {
        Some(ended.status()).filter(|status| status.state().has_ended()).map(status_event).ok_or_else(stepped_down)
    };
    ReceiverStream::new(replies).chain(futures::stream::once(last)).boxed()
}

async fn run(leader: &Leader, handle: &Arc<Handle>, job: Job, resume: Position, client: &Client) -> Result<()> {
    let mut read = job.read.unwrap_or_default();
    if let Some(plan) = &resume.plan {
        (read.version, read.timestamp_micros) = (Some(plan.version), None);
    }
    let memory_bytes = read.memory_bytes.unwrap_or(0);
    let plan = leader.0.planner.plan(&Arc::new(read), None, LimitBy::Coordinator).await?;
    if resume.plan.as_ref().is_some_and(|earlier| *earlier != plan.id) {
        return Err(Error::table(
            "the stream cannot continue, because the table no longer gives the same plan; run it again",
        ));
    }
    let Output { format, compression, .. } = job.output.unwrap_or_default();
    let output = Output { format, compression, ..Output::default() };
    Encoder::new(output.format(), output.compression(), &plan.output_schema)?;
    let send = |reply| async { client.send(Ok(StreamEvent { event: Some(reply) })).await.map_err(|_| client_left()) };
    let schema = encode_schema(&plan.output_schema)?;
    send(Reply::Started(Started { plan: Some(plan.id.clone()), schema, rows_counted: plan.rows_counted })).await?;

    let done: Vec<_> =
        (0..plan.len()).map(|split| split < resume.splits_seen && !resume.open.contains_key(&split)).collect();
    let mut progress = Progress::new(&plan, &leader.0.settings.metrics, &done);
    progress.add_rows(plan.rows_counted + resume.rows);
    let shape = JobShape { delivery: Delivery::Stream, done, cursors: resume.open, max_running: None };
    let rows_wanted = plan.limit.map(|limit| limit.saturating_sub(resume.rows));
    let make_task = move |split| Task {
        split: Some(plan.split(split)),
        output: Some(output.clone()),
        memory_bytes,
        ..Task::default()
    };
    let mut work = leader.0.dispatcher.run(&handle.id, shape, rows_wanted, Box::new(make_task));

    let mut out_of_workers = std::pin::pin!(leader.out_of_workers(handle));
    let mut reports = interval(REPORT_INTERVAL);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // The client is waited for between events, so the status stays true while it stalls.
    let (mut permit, mut status_due) = (None, false);
    let outcome = loop {
        if let Some(permit) = permit.take_if(|_| std::mem::take(&mut status_due)) {
            mpsc::Permit::send(permit, Ok(status_event(handle.status())));
        }
        tokio::select! {
            reserved = client.reserve(), if permit.is_none() => permit = Some(reserved.map_err(|_| client_left())?),
            event = work.next(), if permit.is_some() => match event {
                Ok(Some(Event::Chunk { split, worker, chunk, .. })) => {
                    progress.streamed(&chunk);
                    progress.advance(split, worker, &chunk);
                    let rows = Rows { split, cursor: chunk.cursor.filter(|_| !chunk.last), rows: chunk.rows, data: chunk.data };
                    permit.take().expect("checked above").send(Ok(StreamEvent { event: Some(Reply::Rows(rows)) }));
                }
                Ok(Some(Event::Retrying)) => progress.retried(),
                Ok(None) => break Ok(()),
                Err(error) => break Err(error),
            },
            _ = reports.tick() => {
                leader.report(handle, |status| progress.write_to(status));
                status_due = true;
            }
            why = &mut out_of_workers => break Err(why),
        }
    };
    leader.report(handle, |status| progress.write_to(status));
    outcome
}
