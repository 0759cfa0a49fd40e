//! A target's position, as numbered states in a table beside it.
//!
//! Each state is inserted under a token made of its number. ClickHouse drops a second insert with that token, so of two
//! runners exactly one finds its own state when it reads again.

use std::collections::BTreeSet;

use deltasplit_common::{Error, Result, random_id};
use serde::{Deserialize, Serialize};

use super::http::{Server, literal, quoted};
use crate::sync::database::overtaken;
use crate::sync::position::{Pending, Position, restored, stored};

const STATES: &str = "_deltasplit_sync";
const REMEMBERED_TOKENS: &str = "non_replicated_deduplication_window = 10000";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub position: Option<Position>,
    pub pending: Option<Pending>,
    /// The high bits of the versions of new rows. It rises with each load and each comparison.
    pub epoch: u64,
    /// Tells two runners' equal states apart.
    runner: String,
}

#[derive(Default)]
pub struct StateLog {
    database: String,
    /// The table's UUID, which follows a rename and not a namesake.
    target: String,
    /// Of the last state. It is 0 if there is none.
    pub number: u64,
    pub last: State,
}

impl StateLog {
    fn table(&self) -> String {
        format!("{}.{STATES}", quoted(&self.database))
    }

    pub fn read(server: &Server, database: &str, target: String) -> Result<Self> {
        let mut log = Self { database: database.to_owned(), target, ..Self::default() };
        let query = format!(
            "SELECT engine_full FROM system.tables WHERE database = {} AND name = '{STATES}'",
            literal(database)
        );
        let Some((engine,)) = server.query::<(String,)>(&query)?.pop() else { return Ok(log) };
        if engine.starts_with("Replacing") && !engine.contains(REMEMBERED_TOKENS) {
            let table = log.table();
            return Err(Error::output(format_args!(
                "{table} could not tell two runners apart; run ALTER TABLE {table} MODIFY SETTING {REMEMBERED_TOKENS}"
            )));
        }
        log.refresh(server).map(|()| log)
    }

    fn refresh(&mut self, server: &Server) -> Result<()> {
        let query = format!(
            "SELECT number, state FROM {} WHERE target = {} ORDER BY number DESC LIMIT 1 SETTINGS select_sequential_consistency = 1",
            self.table(),
            literal(&self.target)
        );
        if let Some((number, state)) = server.query::<(u64, String)>(&query)?.pop() {
            (self.number, self.last) = (number, restored(&state)?.unwrap_or_default());
        }
        Ok(())
    }

    /// A load's finished tasks are rows beside the states, under this name.
    fn tasks_name(&self, plan: &str) -> String {
        format!("{}/{}/{plan}/", self.target, self.last.epoch)
    }

    pub fn finished_tasks(&self, server: &Server, plan: &str) -> Result<BTreeSet<u32>> {
        let query = format!(
            "SELECT number FROM {} WHERE startsWith(target, {})",
            self.table(),
            literal(&self.tasks_name(plan))
        );
        Ok(server.query::<(u32,)>(&query)?.into_iter().map(|(task,)| task).collect())
    }

    pub fn note_task(&self, server: &Server, plan: &str, task: u32) -> Result<()> {
        let row = serde_json::json!([format!("{}{task}", self.tasks_name(plan)), task, null, ""]);
        let statement = format!("INSERT INTO {} FORMAT JSONCompactEachRow", self.table());
        // These must not crowd the states' tokens out.
        server.run(&[("query", &statement), ("insert_deduplicate", "0")], &row.to_string()).map(drop)
    }

    /// Fails if another runner has appended since this log was read.
    pub fn append(&mut self, server: &Server, change: impl FnOnce(&mut State)) -> Result<()> {
        let (table, number, mut state) =
            (self.table(), self.number + 1, State { runner: random_id(), ..self.last.clone() });
        change(&mut state);
        if number == 1 {
            let columns = "target String, number UInt64, version Nullable(UInt64), state String";
            let engine = format!("ReplacingMergeTree(number) ORDER BY target SETTINGS {REMEMBERED_TOKENS}");
            server.run(&[], &format!("CREATE TABLE IF NOT EXISTS {table} ({columns}) ENGINE = {engine}"))?;
        }
        let row =
            serde_json::json!([self.target, number, state.position.as_ref().map(|done| done.version), stored(&state)]);
        let (token, statement) =
            (format!("{}-{number}", self.target), format!("INSERT INTO {table} FORMAT JSONCompactEachRow"));
        let settings = [("query", &statement[..]), ("insert_deduplicate", "1"), ("insert_deduplication_token", &token)];
        server.run(&settings, &row.to_string())?;
        self.refresh(server)?;
        if self.last.runner == state.runner { Ok(()) } else { Err(overtaken()) }
    }
}
