//! A job whose rows go back to its client, encoded as the workers encoded them.

use std::sync::Arc;

use deltasplit_common::{Error, Result};
use deltasplit_formats::encode::{Encoder, encode_schema};
use deltasplit_proto::stream_event::Event as Reply;
use deltasplit_proto::{Job, JobStatus, Output, Position, Rows, Started, StreamEvent, Task};
use deltasplit_rpc::Replies;
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::lifecycle::{Handle, client_left};
use super::progress::{Progress, REPORT_INTERVAL, Splits, Stage};
use super::rollup::{Scratch, row_tasks};
use super::{Leader, stepped_down};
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
        let (timeout_ms, mut scratch) = (job.timeout_ms, Scratch::new(runner.0.settings.scratch.clone(), &job.id));
        let send_statuses = async {
            loop {
                tokio::time::sleep(REPORT_INTERVAL).await;
                let Ok(permit) = client.reserve().await else { break };
                permit.send(Ok(status_event(handle.status())));
            }
        };
        let outcome = tokio::select! {
            outcome = run(&runner, &handle, job, resume.unwrap_or_default(), &client, &mut scratch) => outcome,
            why = runner.interruption(&handle, timeout_ms) => Err(why),
            () = send_statuses => Err(client_left()),
            () = client.closed() => Err(client_left()),
        };
        scratch.clear().await;
        runner.conclude(&handle, outcome);
    });
    // The last word is added by the reader's side, so that a stalled client holds up no task.
    let last = async move {
        Some(ended.status()).filter(|status| status.state().has_ended()).map(status_event).ok_or_else(stepped_down)
    };
    ReceiverStream::new(replies).chain(futures::stream::once(last)).boxed()
}

async fn run(
    leader: &Leader,
    handle: &Arc<Handle>,
    job: Job,
    resume: Position,
    client: &Client,
    scratch: &mut Scratch,
) -> Result<()> {
    let mut read = job.read.unwrap_or_default();
    if let Some(plan) = &resume.plan {
        (read.version, read.timestamp_micros) = (Some(plan.version), None);
    }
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

    let mut progress = Progress::new(leader, handle, &plan, Vec::new());
    progress.add(plan.rows_counted + resume.rows, &[], resume.counters)?;
    let task = row_tasks(&plan, &mut progress, scratch).await?;
    let done = (0..plan.row_splits()).map(|split| split < resume.splits_seen).collect();
    let mut shape = JobShape { cursors: resume.open, ..plan.shape(Delivery::Stream, done) };
    if plan.is_glance() {
        shape.max_running = Some(1);
    }
    let rows_wanted = plan.limit.map(|limit| limit.saturating_sub(resume.rows));
    let make_task = move |split| Task { output: Some(output.clone()), ..task(split) };
    let mut stage = Stage::start(&mut progress, shape, rows_wanted, Box::new(make_task), Splits::Rows);
    // A client that blocks on its first rows should have its progress bar by then.
    stage.meanwhile(send(Reply::Status(Box::new(handle.status())))).await?;
    while let Some(step) = stage.next().await? {
        let Some((split, chunk)) = step else { continue };
        stage.streamed(&chunk);
        let cursor = chunk.cursor.filter(|_| !chunk.last);
        stage
            .meanwhile(send(Reply::Rows(Rows {
                split,
                cursor,
                rows: chunk.rows,
                data: chunk.data,
                counters: chunk.counters,
            })))
            .await?;
    }
    Ok(())
}
