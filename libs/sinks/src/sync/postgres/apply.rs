//! Applies a batch's staged rows to the target, within its transaction.

use deltasplit_common::terms::RESYNC;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::{Differences, RowChange};
use tokio_postgres::error::{DbError, SqlState};

use super::session::{Name, Session, listed, quoted};
use crate::sync::keyed::{edited, repeated};
use crate::sync::layout::{CHANGE, Layout};

pub struct Applying<'a> {
    pub session: &'a Session,
    pub target: &'a Name,
    pub staging: &'a Name,
    pub layout: &'a Layout,
}

impl Applying<'_> {
    fn same_key(&self) -> String {
        Vec::from_iter(self.layout.key_names().map(quoted).map(|name| format!("t.{name} = s.{name}"))).join(" AND ")
    }

    /// The key of the first staged row that `rest` of the query gives, as JSON.
    fn first_key(&self, rest: &str) -> Result<Option<String>> {
        let (key, staging) = (listed(self.layout.key_names()), self.staging);
        self.session.text(
            &format!("SELECT left(to_json(k.*)::text, 500) FROM (SELECT {key} FROM {staging} s {rest} LIMIT 1) k"),
            &[],
        )
    }

    /// Names the key if `statement` fails because the staged rows repeat one.
    pub fn unless_repeated(&self, statement: &str) -> Result<()> {
        let outcome = self.session.run(&format!("SAVEPOINT keys; {statement}"));
        let code = outcome.as_ref().err().and_then(|error| error.cause::<DbError>()).map(DbError::code);
        if code != Some(&SqlState::UNIQUE_VIOLATION) || self.layout.key.is_empty() {
            return outcome;
        }
        self.session.run("ROLLBACK TO keys")?;
        let found = self.first_key(&format!("GROUP BY {} HAVING count(*) > 1", listed(self.layout.key_names())))?;
        found.map_or(outcome, |key| Err(repeated(&key)))
    }

    pub fn insertion(&self) -> String {
        let (Self { target, staging, .. }, columns) = (self, listed(self.layout.names()));
        format!("INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {staging} s")
    }

    /// Refuses a change that finds its key where it should not be, or not where it should.
    fn check_keys(&self, change: RowChange) -> Result<()> {
        let (not, number) = (if change == RowChange::Insert { "" } else { "NOT" }, change as i32);
        let test = format!(
            "WHERE s.{CHANGE} = {number} AND {not} EXISTS (SELECT FROM {} t WHERE {})",
            self.target,
            self.same_key()
        );
        self.first_key(&test)?.map_or(Ok(()), |key| Err(edited(&key, change)))
    }

    /// Unless the target `is_unique` by the key, a missing row and a repeated one could hide each other in a count.
    pub fn changes(&self, counted: &Differences, is_unique: bool) -> Result<()> {
        let (Self { session, target, staging, layout }, same_key) = (self, self.same_key());
        let others = layout.names().filter(|name| !layout.key_names().any(|key| key == *name)).map(quoted);
        let assignments = Vec::from_iter(others.map(|name| format!("{name} = s.{name}"))).join(", ");
        session.run(&format!("ANALYZE {staging} ({CHANGE}); SET LOCAL work_mem = '64MB'"))?;
        // In the key's order, each page of the index is visited once.
        let staging = format!("(SELECT * FROM {staging} ORDER BY {})", listed(layout.key_names()));
        for (change, expected, statement) in [
            (
                RowChange::Delete,
                counted.deletes,
                format!("DELETE FROM {target} t USING {staging} s WHERE {same_key} AND"),
            ),
            (
                RowChange::Update,
                counted.updates,
                format!("UPDATE {target} t SET {assignments} FROM {staging} s WHERE {same_key} AND"),
            ),
            (RowChange::Insert, counted.inserts, format!("{} WHERE", self.insertion())),
        ] {
            if expected == 0 {
                continue;
            } else if (change == RowChange::Insert || !is_unique) && !layout.key.is_empty() {
                self.check_keys(change)?;
            }
            session.run("SAVEPOINT changes")?;
            let changed = session.execute(&format!("{statement} s.{CHANGE} = {}", change as i32), &[])?;
            if changed != expected {
                session.run("ROLLBACK TO changes")?;
                (!layout.key.is_empty()).then(|| self.check_keys(change)).transpose()?;
                return Err(Error::new(
                    FailureKind::Rows,
                    format_args!(
                        "{expected} changes met {changed} rows, so the target has a key twice, or a trigger or a policy \
                         that hides rows; remove those, or give {RESYNC}"
                    ),
                ));
            }
        }
        Ok(())
    }
}
