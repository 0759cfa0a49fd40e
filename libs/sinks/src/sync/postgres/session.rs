//! The coordinator's blocking connection, and the quoting of names.

use deltasplit_common::Result;
use deltasplit_delta::table::block_on;
use deltasplit_storage::Connection;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use super::connect::{connect, failure};

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Session(Client);

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names.map(quoted)).join(", ")
}

/// A table's schema and its own name.
#[derive(Clone)]
pub struct Name(pub String, pub String);

impl Name {
    pub fn beside(&self, name: impl Into<String>) -> Self {
        Self(self.0.clone(), name.into())
    }
}

/// As SQL.
impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", quoted(&self.0), quoted(&self.1))
    }
}

impl Session {
    pub fn open(connection: &Connection) -> Result<Self> {
        block_on(connect(connection)).map(Self)
    }

    /// For any number of statements.
    pub fn run(&self, script: &str) -> Result<()> {
        block_on(self.0.batch_execute(script)).map_err(failure)
    }

    /// Gives the number of rows that it changed.
    pub fn execute(&self, statement: &str, parameters: Parameters) -> Result<u64> {
        block_on(self.0.execute(statement, parameters)).map_err(failure)
    }

    pub fn query(&self, query: &str, parameters: Parameters) -> Result<Vec<Row>> {
        block_on(self.0.query(query, parameters)).map_err(failure)
    }

    /// The first column of the first row, as text.
    pub fn text(&self, query: &str, parameters: Parameters) -> Result<Option<String>> {
        Ok(self.query(query, parameters)?.first().and_then(|row| row.get(0)))
    }

    pub fn has(&self, table: &Name) -> Result<bool> {
        Ok(self.text("SELECT to_regclass($1)::text", &[&table.to_string()])?.is_some())
    }
}
