//! A run's staging table, and the list of its finished tasks beside it.
//!
//! A run holds an advisory lock on its table's name. That only tells others that it is alive: they neither resume nor
//! drop what is locked. The position does the fencing.

use std::collections::BTreeSet;

use deltasplit_common::digest::Digest;
use deltasplit_common::{Result, random_id};
use serde::{Deserialize, Serialize};

use super::session::{Name, Session};
use super::types::declaration;
use crate::sync::database::Batch;
use crate::sync::layout::CHANGE;
use crate::sync::position::{Pending, Work, restored, stored};

const TASKS: &str = "_tasks";

/// In the comment of a load's list of tasks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Load {
    pub pending: Pending,
    pub plan: String,
    /// That of the target when the load began.
    pub stamp: String,
}

pub struct Staging(pub Name);

pub fn tasks_of(staging: &Name) -> Name {
    staging.beside(format!("{}{TASKS}", staging.1))
}

fn prefix(target: &Name) -> String {
    format!("_deltasplit_{}_", &Digest::default().add(&target.1).finish()[..12])
}

impl Staging {
    /// Those whose runs have died, each with what it was loading. They are ours until they are dropped or the session ends.
    pub fn adopt_all(session: &Session, target: &Name) -> Result<Vec<(Self, Option<Load>)>> {
        let query = "WITH found AS MATERIALIZED (
                SELECT left(relname, -length($3)) AS name, obj_description(c.oid, 'pg_class') AS comment
                FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                WHERE nspname = $1 AND starts_with(relname, $2) AND right(relname, length($3)) = $3
                    AND relkind = 'r' AND pg_has_role(relowner, 'USAGE'))
            SELECT name, comment FROM found WHERE pg_try_advisory_lock(hashtextextended(name, 0))";
        let adopt = |row: &tokio_postgres::Row| {
            Ok((
                Self(target.beside(row.get::<_, String>(0))),
                row.get::<_, Option<&str>>(1).map(restored).transpose()?.flatten(),
            ))
        };
        session.query(query, &[&target.0, &prefix(target), &TASKS])?.iter().map(adopt).collect()
    }

    /// Call it within a transaction. A table that `becomes_target` must outlive a crash, and others need not.
    pub fn create(
        session: &Session,
        target: &Name,
        batch: &Batch,
        load: Option<Load>,
        becomes_target: bool,
    ) -> Result<Self> {
        let name = target.beside(prefix(target) + &random_id());
        session.execute("SELECT pg_advisory_lock(hashtextextended($1, 0))", &[&name.1])?;
        let change = (batch.work != Work::Load).then(|| format!("{CHANGE} smallint"));
        let columns = Vec::from_iter(batch.layout.fields.iter().map(declaration).chain(change)).join(", ");
        let (table, tasks) = (if becomes_target { "TABLE" } else { "UNLOGGED TABLE" }, tasks_of(&name));
        // With room in its own page, an updated row needs no new entry in any index.
        let room = if becomes_target && !batch.layout.key.is_empty() { "WITH (fillfactor = 95)" } else { "" };
        session.run(&format!(
            "CREATE {table} {name} ({columns}) {room}; CREATE {table} {tasks} (task bigint PRIMARY KEY, rows bigint NOT NULL)"
        ))?;
        if let Some(load) = load {
            let comment = "SELECT format('COMMENT ON TABLE %s IS %L', $1::text, $2::text)";
            session.run(&session.text(comment, &[&tasks.to_string(), &stored(&load)])?.unwrap_or_default())?;
        }
        Ok(Self(name))
    }

    /// The finished tasks, and all of their rows.
    pub fn finished(&self, session: &Session) -> Result<(BTreeSet<u32>, u64)> {
        let entries = session.query(&format!("SELECT task, rows FROM {}", tasks_of(&self.0)), &[])?;
        let column = |at| entries.iter().map(move |entry| entry.get::<_, i64>(at));
        Ok((column(0).map(|task| task as u32).collect(), column(1).sum::<i64>() as u64))
    }

    /// Ends the attempts that are still writing. One whose worker is frozen would hold its lock for ever.
    pub fn close(&self, session: &Session) -> Result<()> {
        let query = "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE relation = to_regclass($1) AND mode = 'RowExclusiveLock' AND pid <> pg_backend_pid()
                AND datname = current_database() AND usename = session_user";
        session.execute(query, &[&self.0.to_string()]).map(drop)
    }

    pub fn drop(&self, session: &Session) -> Result<()> {
        self.close(session)?;
        session.run(&format!("DROP TABLE IF EXISTS {}, {}", self.0, tasks_of(&self.0)))
    }
}
