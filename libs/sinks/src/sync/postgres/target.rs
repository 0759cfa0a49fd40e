//! The coordinator's half: the target's columns and position, and the transaction that ends a batch.

use deltasplit_common::terms::{INTO, SELECT};
use deltasplit_common::{Error, FailureKind, Result, names, random_id};
use deltasplit_proto::{DatabaseRows, DatabaseSink, DatabaseTable, Differences, TargetKind};
use deltasplit_storage::Connection;
use serde::{Deserialize, Serialize};

use super::alter::alter;
use super::apply::Applying;
use super::session::{Name, Session, listed, quoted};
use super::staging::{Load, Staging};
use super::types;
use crate::sync::database::{Batch, Database, Found, Staged, overtaken};

use crate::sync::position::{Pending, Position, Work, restored, stored};

/// In the target's schema. It knows a table by its `regclass`, which follows a rename and not a namesake.
const POSITIONS: &str = "_deltasplit_sync";
/// PostgreSQL would cut a longer one in silence.
const MAX_NAME_BYTES: usize = 63;
/// About 32 MiB.
const PAGES_PER_READER: u64 = 4096;

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    position: Position,
    /// New with each batch, also with one that stays at its version.
    stamp: String,
}

pub struct Target {
    connection: String,
    session: Session,
    name: Name,
    is_frozen: bool,
    /// The rest is as `inspect` found it.
    exists: bool,
    record: Option<String>,
    /// The columns of each unique index, and whether it is the primary key.
    unique_keys: Vec<(Vec<String>, bool)>,
    orphans: Vec<(Staging, Option<Load>)>,
    /// With the number of its tasks.
    staging: Option<(Staging, u32)>,
    is_loading: bool,
}

fn check_name(name: &str, remedy: impl std::fmt::Display) -> Result<()> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0') {
        return Ok(());
    }
    Err(Error::request(format_args!(
        "PostgreSQL cannot have the name \"{}\": it takes 1 to {MAX_NAME_BYTES} bytes, and no NUL; choose another with {remedy}",
        names::excerpt(name)
    )))
}

impl Target {
    pub fn open(table: &DatabaseTable, connection: &Connection) -> Result<Self> {
        table.schema.iter().chain([&table.table]).try_for_each(|name| check_name(name, INTO))?;
        let session = Session::open(connection)?;
        // While an ALTER waits for its lock, every reader waits behind it.
        session.run("SET lock_timeout = '30s'")?;
        let by_search_path =
            "SELECT coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE c.oid = to_regclass($1)), current_schema(), 'public')::text";
        let schema = match &table.schema {
            Some(schema) => schema.clone(),
            None => session.text(by_search_path, &[&quoted(&table.table)])?.unwrap_or_default(),
        };
        let (is_frozen, exists, record, unique_keys, orphans, staging, is_loading) = Default::default();
        let (connection, name) = (table.connection.clone(), Name(schema, table.table.clone()));
        Ok(Self { connection, session, name, is_frozen, exists, record, unique_keys, orphans, staging, is_loading })
    }

    fn read_record(&self) -> Result<Option<String>> {
        let positions = self.name.beside(POSITIONS);
        let query = format!("SELECT position FROM {positions} WHERE target = to_regclass($1)");
        if self.session.has(&positions)? { self.session.text(&query, &[&self.name.to_string()]) } else { Ok(None) }
    }

    /// Starts a transaction, and waits for any other under the same `lock`. A runner that freezes in it loses it.
    fn begin_alone(&mut self, lock: &str) -> Result<()> {
        let thaw = if std::mem::take(&mut self.is_frozen) { "COMMIT;" } else { "" };
        self.session.run(&format!(
            "{thaw} BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '30s';
             SET LOCAL jit = off"
        ))?;
        self.session.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", &[&lock]).map(drop)
    }

    fn has_key(&self, batch: &Batch) -> bool {
        let key = Vec::from_iter(batch.layout.key.iter().map(|at| batch.fit.held_as[*at].as_ref()));
        let is_it =
            |columns: &Vec<String>| columns.len() == key.len() && columns.iter().all(|name| key.contains(&Some(name)));
        key.is_empty() || self.unique_keys.iter().any(|(columns, _)| is_it(columns))
    }

    fn apply(&self, batch: &Batch, counted: &Differences) -> Result<()> {
        let (session, target, layout) = (&self.session, &self.name, &batch.layout);
        let staging = self.staging.as_ref().map_or(target, |(staging, _)| &staging.0);
        let (applying, key) = (Applying { session, target, staging, layout }, listed(layout.key_names()));
        let referring = "SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid = to_regclass($1)";
        if !self.exists {
            session.run(&format!("ALTER TABLE {staging} RENAME TO {}", quoted(&target.1)))?;
        } else if batch.work == Work::Load {
            // TRUNCATE would show an empty table to a reader whose snapshot is older.
            let deleted = session.execute(&format!("DELETE FROM {target}"), &[])?;
            if let Some(other) = session.text(referring, &[&target.to_string()])?.filter(|_| deleted > 0) {
                return Err(Error::output(format_args!(
                    "all rows of {target} must be replaced, and {other} refers to them; drop that foreign key first"
                )));
            }
        }
        batch.fit.alterations.iter().try_for_each(|alteration| alter(session, target, alteration))?;
        if batch.work != Work::Load && self.staging.is_some() {
            applying.changes(counted, self.has_key(batch))?;
        }
        if batch.work == Work::Changes {
            return Ok(());
        }
        let constraint =
            if self.unique_keys.iter().any(|(_, is_primary)| *is_primary) { "UNIQUE" } else { "PRIMARY KEY" };
        let insertion = (self.exists && batch.work == Work::Load).then(|| applying.insertion());
        let keying = (!self.has_key(batch)).then(|| format!("ALTER TABLE {target} ADD {constraint} ({key})"));
        let staging = if insertion.is_some() { staging } else { target };
        Applying { staging, ..applying }.unless_repeated(&Vec::from_iter(insertion.into_iter().chain(keying)).join(";"))
    }
}

impl Database for Target {
    fn kind(&self) -> TargetKind {
        TargetKind::Postgres
    }

    fn freeze(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_frozen, true) {
            self.session.run(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0",
            )?;
        }
        Ok(())
    }

    fn inspect(&mut self) -> Result<Found> {
        let (session, name) = (&self.session, self.name.to_string());
        let kind = session.text("SELECT relkind::text FROM pg_class WHERE oid = to_regclass($1)", &[&name])?;
        if kind.as_ref().is_some_and(|kind| kind != "r" && kind != "p") {
            return Err(Error::request(format_args!("{name} is no table; choose another name with {INTO}")));
        }
        self.exists = kind.is_some();
        self.record = self.exists.then(|| self.read_record()).transpose()?.flatten();
        let position = self.record.as_deref().map(restored::<Record>).transpose()?.flatten();
        let mut found =
            Found { position: position.map(|record| record.position), stamp: self.stamp(), ..Found::default() };
        if !self.is_frozen {
            self.orphans = Staging::adopt_all(session, &self.name)?;
        }
        let mut loads = self.orphans.iter().filter_map(|(_, load)| load.as_ref());
        found.pending = loads.find(|load| load.stamp == found.stamp).map(|load| load.pending.clone());
        if !self.exists {
            return Ok(found);
        }
        let columns = "SELECT attname::text, format_type(atttypid, atttypmod), NOT attnotnull FROM pg_attribute
            WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
        let columns = session.query(columns, &[&name])?;
        found.columns = Some(columns.iter().map(|row| types::column(row.get(0), row.get(1), row.get(2))).collect());
        let keys = "SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid
                AND attnum = ANY(indkey[0:indnkeyatts - 1])), indisprimary
            FROM pg_index WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL";
        self.unique_keys = session.query(keys, &[&name])?.iter().map(|row| (row.get(0), row.get(1))).collect();
        found.has_rows =
            found.position.is_none() && !session.query(&format!("SELECT FROM {name} LIMIT 1"), &[])?.is_empty();
        Ok(found)
    }

    fn stamp(&self) -> String {
        format!("{} {}", self.exists, self.record.as_deref().unwrap_or_default())
    }

    fn shows_pending(&self) -> bool {
        false
    }

    fn accepts(&self, batch: &Batch) -> Result<bool> {
        batch.layout.names().try_for_each(|name| check_name(name, SELECT))?;
        Ok(batch.layout.key.iter().all(|at| batch.fit.held_as[*at].is_some()))
    }

    fn readers(&mut self, batch: &Batch) -> Result<Vec<DatabaseRows>> {
        self.freeze()?;
        // The lock keeps VACUUM FULL from moving rows between the readers' pages.
        self.session.run(&format!("LOCK TABLE {} IN ACCESS SHARE MODE", self.name))?;
        let query = "SELECT pg_export_snapshot(), max(pg_relation_size(part)) / current_setting('block_size')::bigint
            FROM (SELECT to_regclass($1) UNION SELECT relid FROM pg_partition_tree(to_regclass($1))) parts (part)";
        let found = self.session.query(query, &[&self.name.to_string()])?;
        let (snapshot, pages) =
            found.first().map(|row| (row.get::<_, String>(0), row.get::<_, i64>(1) as u64)).ok_or_else(overtaken)?;
        let reader = |start: u64| DatabaseRows {
            connection: self.connection.clone(),
            schema: self.name.0.clone(),
            table: self.name.1.clone(),
            layout: batch.layout.to_message(),
            columns: batch.fit.held_as.iter().map(|name| name.clone().unwrap_or_default()).collect(),
            start,
            end: Some(start + PAGES_PER_READER).filter(|end| *end < pages),
            snapshot: snapshot.clone(),
        };
        Ok((0..pages.max(1)).step_by(PAGES_PER_READER as usize).map(reader).collect())
    }

    fn checker(&self, _: &Batch) -> Option<DatabaseSink> {
        None
    }

    fn begin(&mut self, batch: &Batch, plan: &str, tasks: u32) -> Result<Staged> {
        let (stamp, pending) = (self.stamp(), Pending { work: batch.work, to: batch.to.clone() });
        let is_ours = |load: &Load| load.pending == pending && load.plan == plan && load.stamp == stamp;
        let at = self.orphans.iter().position(|(_, load)| load.as_ref().is_some_and(is_ours));
        let resumed = at.map(|at| self.orphans.remove(at).0);
        let positions = self.name.beside(POSITIONS);
        self.begin_alone(&positions.to_string())?;
        self.orphans.drain(..).try_for_each(|(orphan, _)| orphan.drop(&self.session))?;
        // Even with IF NOT EXISTS, these would need the right to create.
        if self.record.is_none() && !self.session.has(&positions)? {
            if self.session.text("SELECT to_regnamespace($1)::text", &[&quoted(&self.name.0)])?.is_none() {
                self.session.run(&format!("CREATE SCHEMA {}", quoted(&self.name.0)))?;
            }
            self.session.run(&format!(
                "CREATE TABLE {positions} (target regclass PRIMARY KEY, version bigint NOT NULL, position text NOT NULL)"
            ))?;
        }
        self.is_loading = batch.work == Work::Load;
        let load = self.is_loading.then(|| Load { pending, plan: plan.to_owned(), stamp });
        let staging = match resumed {
            None if tasks == 0 && !self.is_loading => None,
            None => Some(Staging::create(&self.session, &self.name, batch, load, !self.exists)?),
            resumed => resumed,
        };
        let finished =
            staging.as_ref().map(|staging| staging.finished(&self.session)).transpose()?.unwrap_or_default().0;
        let Name(schema, table) = staging.as_ref().map_or(&self.name, |staging| &staging.0).clone();
        self.staging = staging.map(|staging| (staging, tasks));
        self.session.run("COMMIT")?;
        let (connection, layout) = (self.connection.clone(), batch.layout.to_message());
        Ok(Staged { sink: DatabaseSink { connection, schema, table, layout, ..DatabaseSink::default() }, finished })
    }

    fn commit(&mut self, batch: &Batch, mut counted: Differences) -> Result<Differences> {
        self.begin_alone(&self.name.to_string())?;
        let (session, positions) = (&self.session, self.name.beside(POSITIONS));
        if self.read_record()? != self.record || session.has(&self.name)? != self.exists {
            return Err(overtaken());
        }
        if let Some((staging, tasks)) = &self.staging {
            staging.close(session)?;
            let (finished, rows) = staging.finished(session)?;
            counted.inserts = if self.is_loading { rows } else { counted.inserts };
            // A crash empties an unlogged table.
            if finished.len() != *tasks as usize || rows != counted.inserts + counted.updates + counted.deletes {
                return Err(Error::new(FailureKind::Transient, "PostgreSQL has lost some of the staged rows"));
            }
        }
        self.apply(batch, &counted)?;
        if self.record.is_none() {
            session
                .run(&format!("DELETE FROM {positions} WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = target)"))?;
        }
        let record = stored(&Record { position: batch.to.clone(), stamp: random_id() });
        let setting = format!(
            "INSERT INTO {positions} VALUES (to_regclass($1), $2, $3) ON CONFLICT (target) DO UPDATE SET version = $2, position = $3"
        );
        session.execute(&setting, &[&self.name.to_string(), &(batch.to.version as i64), &record])?;
        self.staging.iter().try_for_each(|(staging, _)| staging.drop(session))?;
        session.run("COMMIT")?;
        self.staging = None;
        Ok(counted)
    }

    fn tidy(&mut self) -> Result<()> {
        Staging::adopt_all(&self.session, &self.name)?.iter().try_for_each(|(orphan, _)| orphan.drop(&self.session))
    }

    fn abandon(&mut self, may_resume: bool) {
        self.is_frozen = false;
        let staging = self.staging.take().filter(|_| !(may_resume && self.is_loading));
        // If the connection has gone, so has the lock, and the next run does this.
        _ = self
            .session
            .run("ROLLBACK")
            .and_then(|()| staging.map_or(Ok(()), |(staging, _)| staging.drop(&self.session)));
        _ = self.session.run("SELECT pg_advisory_unlock_all()");
    }
}
