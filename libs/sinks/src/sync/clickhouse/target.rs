//! The coordinator's half: the target's columns, its epoch, and the states before and after a batch.

use deltasplit_common::terms::{INTO, KEY};
use deltasplit_common::{Error, Result};
use deltasplit_proto::{DatabaseRows, DatabaseSink, DatabaseTable, Differences, TargetKind};
use deltasplit_storage::Connection;

use super::http::{Server, listed, literal, quoted};
use super::state::StateLog;
use super::types::{self, is_nullable, name_of};
use crate::sync::database::{Batch, Database, Found, Staged, overtaken};
use crate::sync::fitting::Alteration;
use crate::sync::position::{Pending, Work};

/// A new table's version and deleted flag.
const VERSION_COLUMNS: [&str; 2] = ["_deltasplit_version", "_deltasplit_deleted"];
/// The low bits of a row's version hold the source's commit.
const COMMIT_BITS: u32 = 40;
const ROWS_PER_READER: u64 = 2_000_000;
/// Each reads the whole table, and keeps its share.
const MAX_READERS: u64 = 16;

pub struct Target {
    connection: String,
    server: Server,
    database: String,
    table: String,
    /// The rest is as `inspect` found it.
    existing: Option<Existing>,
    log: StateLog,
}

struct Existing {
    version_columns: Vec<String>,
    sorting_key: String,
    /// The columns that the sorting key uses.
    key: Vec<String>,
    rows: u64,
}

impl Target {
    pub fn open(table: &DatabaseTable, connection: &Connection) -> Result<Self> {
        let server = Server::new(connection)?;
        let database = table.schema.clone().unwrap_or_else(|| server.database.clone());
        let (connection, table) = (table.connection.clone(), table.table.clone());
        Ok(Self { connection, server, database, table, existing: None, log: StateLog::default() })
    }

    fn name(&self) -> String {
        format!("{}.{}", quoted(&self.database), quoted(&self.table))
    }

    fn misfit(&self, why: impl std::fmt::Display) -> Error {
        Error::request(format_args!("{} {why}; drop it, or choose another name with {INTO}", self.name()))
    }

    fn sink(&self, batch: &Batch) -> DatabaseSink {
        DatabaseSink {
            connection: self.connection.clone(),
            schema: self.database.clone(),
            table: self.table.clone(),
            layout: batch.layout.to_message(),
            version_columns: self.existing.iter().flat_map(|existing| existing.version_columns.clone()).collect(),
            row_version: self.log.last.epoch << COMMIT_BITS | batch.to.version,
            ..DatabaseSink::default()
        }
    }

    fn create(&mut self, batch: &Batch) -> Result<()> {
        let (layout, [version, deleted]) = (&batch.layout, VERSION_COLUMNS);
        let declared = |at: usize| {
            format!(
                "{} {}, ",
                quoted(&layout.fields[at].name),
                name_of(&layout.fields[at].kind, is_nullable(layout, at))
            )
        };
        let (columns, key) = (String::from_iter((0..layout.fields.len()).map(declared)), listed(layout.key_names()));
        let statement = format!(
            "CREATE TABLE IF NOT EXISTS {} ({columns}{version} UInt64, {deleted} UInt8)
             ENGINE = ReplacingMergeTree({version}, {deleted}) ORDER BY ({key})",
            self.name()
        );
        self.server.run(&[], &statement)?;
        let found = self.inspect()?;
        let (is_new, names) = (
            found.position.is_none() && found.pending.is_none(),
            found.columns.into_iter().flatten().map(|column| column.field.name),
        );
        // Another runner may have made it first.
        if is_new && names.eq(layout.names()) { Ok(()) } else { Err(overtaken()) }
    }

    fn alter(&self, alteration: &Alteration) -> Result<()> {
        let typed = |field: &deltasplit_common::schema::Field| {
            format!("{} {}", quoted(&field.name), name_of(&field.kind, field.nullable))
        };
        let actions = match alteration {
            Alteration::Drop(name) => vec![format!("DROP COLUMN IF EXISTS {}", quoted(name))],
            Alteration::Rename { from, to } => {
                vec![format!("RENAME COLUMN IF EXISTS {} TO {}", quoted(from), quoted(to))]
            }
            Alteration::Widen(field) => vec![format!("MODIFY COLUMN {}", typed(field))],
            Alteration::Add(field) => vec![format!("ADD COLUMN IF NOT EXISTS {}", typed(field))],
            Alteration::Retype(field) => {
                vec![
                    format!("DROP COLUMN IF EXISTS {}", quoted(&field.name)),
                    format!("ADD COLUMN IF NOT EXISTS {}", typed(field)),
                ]
            }
        };
        let run = |action| {
            self.server
                .run(&[("alter_sync", "2"), ("mutations_sync", "2")], &format!("ALTER TABLE {} {action}", self.name()))
        };
        actions.into_iter().try_for_each(|action| run(action).map(drop))
    }
}

impl Database for Target {
    fn kind(&self) -> TargetKind {
        TargetKind::Clickhouse
    }

    fn freeze(&mut self) -> Result<()> {
        Ok(())
    }

    fn inspect(&mut self) -> Result<Found> {
        let (database, table) = (literal(&self.database), literal(&self.table));
        let query = format!(
            "SELECT toString(uuid), engine_full, sorting_key, ifNull(total_rows, 0) FROM system.tables WHERE database = {database} AND name = {table}"
        );
        let Some((id, engine, sorting_key, rows)) = self.server.query::<(String, String, String, u64)>(&query)?.pop()
        else {
            (self.existing, self.log) = Default::default();
            return Ok(Found { stamp: self.stamp(), ..Found::default() });
        };
        let has_id = id.contains(|c| c != '0' && c != '-');
        self.log = StateLog::read(&self.server, &self.database, if has_id { id } else { self.table.clone() })?;
        // Without the UUID that an Atomic database gives it, an empty table may be new under an old one's name.
        if !has_id && rows == 0 {
            (self.log.last.position, self.log.last.pending) = (None, None);
        }
        let query = format!(
            "SELECT name, type, is_in_sorting_key FROM system.columns WHERE database = {database} AND table = {table} ORDER BY position"
        );
        let mut columns = self.server.query::<(String, String, u8)>(&query)?;
        // A replicated table has its path and its replica's name before these two.
        let arguments = engine.split_once("ReplacingMergeTree(").and_then(|(_, rest)| rest.split(')').next());
        let mut arguments = arguments.unwrap_or_default().rsplit(", ").map(|name| name.trim_matches('`'));
        let mut take = |kind: &str| {
            let name = arguments.next()?;
            Some(columns.remove(columns.iter().position(|(own, declared, _)| own == name && declared == kind)?).0)
        };
        let (deleted, version) = take("UInt8")
            .zip(take("UInt64"))
            .ok_or_else(|| self.misfit("is no ReplacingMergeTree(VERSION, DELETED) whose version is a UInt64"))?;
        let key = columns.iter().filter(|(.., is_key)| *is_key > 0).map(|(name, ..)| name.clone()).collect();
        self.existing = Some(Existing { version_columns: vec![version, deleted], sorting_key, key, rows });
        Ok(Found {
            columns: Some(columns.into_iter().map(|(name, declared, _)| types::column(name, declared)).collect()),
            has_rows: rows > 0,
            position: self.log.last.position.clone(),
            pending: self.log.last.pending.clone(),
            stamp: self.stamp(),
        })
    }

    fn stamp(&self) -> String {
        self.log.number.to_string()
    }

    fn shows_pending(&self) -> bool {
        true
    }

    fn accepts(&self, batch: &Batch) -> Result<bool> {
        if batch.layout.key.is_empty() {
            return Err(Error::request(format_args!("ClickHouse tells rows apart only by a key; give {KEY}")));
        }
        let Some(Existing { key, sorting_key, .. }) = &self.existing else { return Ok(true) };
        let unquoted = key.iter().fold(sorting_key.clone(), |rest, name| rest.replace(&quoted(name), ""));
        let mut parts = unquoted.split(',').map(|part| part.trim_matches(['(', ')', ' ']));
        let is_plain = parts.all(|part| part.is_empty() || key.iter().any(|name| name == part));
        if !is_plain
            || key.len() != batch.layout.key.len()
            || !batch.layout.key_names().all(|name| key.iter().any(|own| own == name))
        {
            let wanted = Vec::from_iter(batch.layout.key_names()).join(", ");
            return Err(self.misfit(format_args!(
                "is ordered by {sorting_key}, which ClickHouse cannot change to the key ({wanted})"
            )));
        }
        let is_of_key = |alteration: &Alteration| matches!(alteration, Alteration::Widen(field) | Alteration::Retype(field) if key.contains(&field.name));
        if batch.fit.alterations.iter().any(is_of_key) {
            return Err(self.misfit("needs another type for its key, which ClickHouse cannot change"));
        } else if batch.layout.key.iter().any(|at| batch.layout.fields[*at].nullable) {
            return Err(self.misfit("has a Nullable key"));
        }
        Ok(true)
    }

    fn readers(&mut self, batch: &Batch) -> Result<Vec<DatabaseRows>> {
        let count =
            self.existing.as_ref().map_or(0, |existing| existing.rows).div_ceil(ROWS_PER_READER).clamp(1, MAX_READERS);
        let reader = |start| DatabaseRows {
            connection: self.connection.clone(),
            schema: self.database.clone(),
            table: self.table.clone(),
            layout: batch.layout.to_message(),
            columns: batch.fit.held_as.iter().map(|name| name.clone().unwrap_or_default()).collect(),
            start,
            end: Some(count),
            snapshot: String::new(),
        };
        Ok((0..count).map(reader).collect())
    }

    fn checker(&self, batch: &Batch) -> Option<DatabaseSink> {
        // A pending batch has passed this, and would now find its own rows.
        Some(DatabaseSink { only_checks: true, ..self.sink(batch) }).filter(|_| !batch.is_resumed)
    }

    fn begin(&mut self, batch: &Batch, plan: &str, _: u32) -> Result<Staged> {
        if self.existing.is_none() {
            self.create(batch)?;
        }
        let mut epoch = self.log.last.epoch;
        if let Some(existing) = self.existing.as_ref().filter(|_| batch.work != Work::Changes && !batch.is_resumed) {
            // Rows that someone else has inserted must lose too.
            let query = format!("SELECT max({}) FROM {}", quoted(&existing.version_columns[0]), self.name());
            epoch = 1 + self
                .server
                .query::<(u64,)>(&query)?
                .iter()
                .map(|(highest,)| highest >> COMMIT_BITS)
                .fold(epoch, u64::max);
        }
        if epoch >> (u64::BITS - COMMIT_BITS) > 0 {
            return Err(self.misfit("has a row whose version no other can exceed"));
        } else if !batch.is_resumed {
            let pending = Some(Pending { work: batch.work, to: batch.to.clone() });
            self.log.append(&self.server, |state| (state.epoch, state.pending) = (epoch, pending))?;
        }
        batch.fit.alterations.iter().try_for_each(|alteration| self.alter(alteration))?;
        let finished =
            if batch.work == Work::Load { self.log.finished_tasks(&self.server, plan)? } else { Default::default() };
        Ok(Staged { sink: self.sink(batch), finished })
    }

    fn task_done(&mut self, batch: &Batch, plan: &str, task: u32) -> Result<()> {
        if batch.work == Work::Load { self.log.note_task(&self.server, plan, task) } else { Ok(()) }
    }

    fn commit(&mut self, batch: &Batch, counted: Differences) -> Result<Differences> {
        let position = Some(batch.to.clone());
        self.log.append(&self.server, |state| (state.position, state.pending) = (position, None)).map(|()| counted)
    }

    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }

    fn abandon(&mut self, _: bool) {}
}
