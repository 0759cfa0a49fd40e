//! One run of a statement, as its own thread sees it.

use std::sync::{Arc, Mutex, mpsc};

use deltasplit_aggregate::Scratch;
use deltasplit_common::split::DEFAULT_MEMORY_BYTES;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_delta::table::block_on;
use deltasplit_proto::{Chunk, Read, StagedFile, Statement, StatementResult};
use deltasplit_sinks::delta::{Application, Decision, Handover};
use deltasplit_sql::Place;
use deltasplit_storage::{Object, Storage};
use serde_json::Value as Json;
use tokio::sync::mpsc::UnboundedSender;

use super::settings::Settings;
use crate::operations::operation::Stage;
use crate::operations::query::OpenTables;
use crate::operations::tables::Tables;

/// What all runs of a statement share.
pub struct Request {
    pub tables: Tables,
    /// With the credentials for writing.
    pub output: Arc<Storage>,
    pub read: Read,
    pub settings: Settings,
    pub statement: Statement,
    pub application: Application,
    pub handover: Handover,
}

pub enum Message {
    Run(Stage),
    Done(Result<Box<Decision>>),
}

/// What the thread is told of the stage that it has asked for.
pub enum Reply {
    TaskDone(u32, Vec<StagedFile>),
    StageDone(Result<Vec<Chunk>>),
}

pub struct Run {
    pub request: Arc<Request>,
    /// The job's own, for a run that may not write to the table.
    pub scratch: Scratch,
    pub messages: UnboundedSender<Message>,
    pub replies: Mutex<mpsc::Receiver<Reply>>,
}

fn stopped() -> Error {
    Error::new(FailureKind::Cancelled, "the job was cancelled")
}

/// `columns` are in SQL.
pub fn result(columns: &str, rows: impl IntoIterator<Item = Json>) -> Option<StatementResult> {
    Some(StatementResult { columns: columns.to_owned(), rows: Json::from_iter(rows).to_string() })
}

/// One row of numbers.
pub fn counts(counts: &[(&str, u64)]) -> Option<StatementResult> {
    let columns = Vec::from_iter(counts.iter().map(|(name, _)| format!("{name} BIGINT"))).join(", ");
    result(&columns, [Json::from_iter(counts.iter().copied())])
}

impl Request {
    pub fn memory_bytes(&self) -> u64 {
        self.read.memory_bytes.unwrap_or(DEFAULT_MEMORY_BYTES)
    }

    pub fn for_reading(&self, place: &Place) -> Result<Object> {
        Ok(OpenTables::new(&self.tables, &self.read, None).locate(place)?.0)
    }

    pub fn for_writing(&self, place: &Place) -> Result<Object> {
        block_on(self.output.open(&self.for_reading(place)?.url))
    }
}

impl Run {
    /// Gives each task's last chunk, in order.
    pub fn stage(&self, stage: Stage) -> Result<Vec<Chunk>> {
        self.stage_with(stage, |_, _| Ok(()))
    }

    /// `on_done` is given each task's number and files, while the others still run.
    pub fn stage_with(
        &self,
        stage: Stage,
        mut on_done: impl FnMut(u32, Vec<StagedFile>) -> Result<()>,
    ) -> Result<Vec<Chunk>> {
        if stage.tasks == 0 {
            return Ok(Vec::new());
        }
        self.messages.send(Message::Run(stage)).map_err(|_| stopped())?;
        // Even after a fault the stage is waited for, so that no later one is given its replies.
        let mut noted = Ok(());
        loop {
            match self.replies.lock().map_err(|_| stopped())?.recv().map_err(|_| stopped())? {
                Reply::TaskDone(task, staged) => {
                    noted = noted.and_then(|()| self.check_wanted()).and_then(|()| on_done(task, staged))
                }
                Reply::StageDone(results) => return noted.and(results),
            }
        }
    }

    /// For long work between stages.
    pub fn check_wanted(&self) -> Result<()> {
        if self.messages.is_closed() { Err(stopped()) } else { Ok(()) }
    }
}
