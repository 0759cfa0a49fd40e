//! Starts a statement's thread, and passes stages and results between it and the job's life cycle.

use std::sync::{Arc, mpsc};

use arrow::datatypes::Schema;
use deltasplit_aggregate::Scratch;
use deltasplit_common::panics::catch_bug;
use deltasplit_common::{Error, Result};
use deltasplit_proto::{Chunk, JobStatus, PlanId, Read, Statement};
use deltasplit_sinks::delta::{Application, Handover};
use deltasplit_sinks::{JobInfo, Pin, Planned, Preview};
use deltasplit_sql::Command;
use deltasplit_storage::Storage;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::dispatch::dispatch;
use super::run::{Message, Reply, Request, Run};
use super::settings::Settings;
use crate::operations::operation::{Observer, Operation, Plan, Stage};
use crate::operations::query::Spills;
use crate::operations::tables::Tables;

const STACK_BYTES: usize = 16 << 20;

pub struct StatementOperation(Arc<Request>);

impl StatementOperation {
    pub fn new(
        read: Read,
        statement: Statement,
        job: &JobInfo,
        tables: Tables,
        output: Arc<Storage>,
        handover: Handover,
    ) -> Result<Self> {
        let mut settings = Settings::default();
        statement.settings.iter().try_for_each(|(key, value)| settings.set(key, value))?;
        Ok(Self(Arc::new(Request {
            tables,
            output,
            read,
            settings,
            statement,
            application: Application::of(job),
            handover,
        })))
    }
}

fn command(Request { read, .. }: &Request) -> Result<Command> {
    let command = deltasplit_sql::command_of(&read.query.clone().unwrap_or_default(), read.now_micros)?;
    command.ok_or_else(|| Error::request("this is a query, which changes nothing; give it an output"))
}

#[async_trait::async_trait]
impl Operation for StatementOperation {
    fn label(&self, status: &mut JobStatus) {
        status.table = "(statement)".to_owned();
    }

    async fn preview(&mut self) -> Result<Preview> {
        let request = self.0.clone();
        tokio::task::spawn_blocking(move || command(&request)).await??;
        Ok(Preview { schema: Arc::new(Schema::empty()), table_roots: Vec::new() })
    }

    fn latest_version(&self) -> Option<u64> {
        None
    }

    async fn plan(&self, _: Option<Pin>) -> Result<Box<dyn Plan>> {
        Ok(Box::new(StatementPlan { request: self.0.clone(), thread: None }))
    }
}

/// Dropping it ends the thread, at its next stage.
struct StatementPlan {
    request: Arc<Request>,
    thread: Option<(UnboundedReceiver<Message>, mpsc::Sender<Reply>)>,
}

fn start(request: Arc<Request>, scratch: Scratch) -> Result<(UnboundedReceiver<Message>, mpsc::Sender<Reply>)> {
    let ((messages, received), (sender, replies), runtime) =
        (unbounded_channel(), mpsc::channel(), tokio::runtime::Handle::current());
    let run = Run { request, scratch, messages, replies: replies.into() };
    let started = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _entered = runtime.enter();
        let decision = catch_bug(|| dispatch(&run, command(&run.request)?));
        _ = run.messages.send(Message::Done(decision.map(Box::new)));
    });
    started.map_err(|error| Error::internal(format_args!("cannot start a thread for the statement: {error}")))?;
    Ok((received, sender))
}

#[async_trait::async_trait]
impl Plan for StatementPlan {
    fn planned(&self) -> Planned {
        Planned {
            id: PlanId::default(),
            now_micros: self.request.read.now_micros,
            schema: Arc::new(Schema::empty()),
            table_root: String::new(),
            is_increment: false,
            tasks: 0,
            limit: None,
            rows_counted: 0,
            loader: None,
        }
    }

    fn first_counts(&self) -> JobStatus {
        JobStatus::default()
    }

    fn observer(&self) -> Box<dyn Observer> {
        Box::new(Spills)
    }

    fn task_done(&mut self, task: u32, result: &Chunk) {
        self.thread.iter().for_each(|(_, replies)| _ = replies.send(Reply::TaskDone(task, result.staged.clone())));
    }

    async fn next_stage(&mut self, results: Vec<Chunk>, scratch: &mut Scratch) -> Result<Option<Stage>> {
        let (messages, _) = match self.thread.take() {
            Some(thread) => (_ = thread.1.send(Reply::StageDone(results)), self.thread.insert(thread)).1,
            None => {
                if self.request.statement.is_dry_run {
                    scratch.prepare().await?;
                }
                self.thread.insert(start(self.request.clone(), scratch.clone())?)
            }
        };
        match messages.recv().await.ok_or_else(|| Error::internal("the statement's thread has gone"))? {
            Message::Run(stage) => Ok(Some(stage)),
            Message::Done(decision) => {
                self.request.handover.lock().decision = Some(*decision?);
                Ok(None)
            }
        }
    }
}
