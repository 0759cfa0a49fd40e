//! A sync's source at one version, bound to its definition. All of it blocks.

use deltasplit_common::clock::NO_CLOCK;
use deltasplit_common::digest::Digest;
use deltasplit_common::schema::Schema;
use deltasplit_common::split::{CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION};
use deltasplit_common::terms::RESYNC;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_delta::plan::{LimitBy, Scan};
use deltasplit_delta::table::{AsOf, Table, block_on};
use deltasplit_proto::Read;
use deltasplit_sinks::sync::{CopiedColumn, Definition, Position};
use deltasplit_storage::parse_folder_url;

use super::netting::Rows;
use crate::operations::binding::BoundRead;
use crate::operations::statement::Run;

pub struct Source {
    read: Read,
    bound: BoundRead,
    pub columns: Vec<CopiedColumn>,
}

pub fn open_table(run: &Run, as_of: AsOf) -> Result<Table> {
    let (read, storage) = (&run.request.read, &run.request.tables.storage);
    let url = parse_folder_url(&read.table)?;
    block_on(storage.use_vended_credentials(&read.table_name, &url))?;
    Table::open(block_on(storage.open(&url))?, as_of)
}

/// Nothing if that commit has left the log. Targets store it.
pub fn commit_digest(table: &Table, version: u64) -> Result<Option<i64>> {
    let commit = match table.commits(version..=version).next().transpose() {
        Err(_) if table.oldest_commit()?.is_none_or(|oldest| oldest > version) => None,
        commit => commit?,
    };
    Ok(commit.and_then(|commit| {
        let mut digest = Digest::default();
        for text in ["timestamp", "txnId"]
            .map(|key| commit.info[key].to_string())
            .iter()
            .chain(commit.files.iter().map(|change| &change.file.path))
        {
            digest.add(text);
        }
        i64::from_str_radix(&digest.finish()[..12], 16).ok()
    }))
}

/// For a fault in reading the commits since the position.
pub fn needs_resync(error: Error) -> Error {
    match error.kind {
        FailureKind::Table => error.with_remedy(format_args!("If the source's history has expired, give {RESYNC}")),
        _ => error,
    }
}

impl Source {
    pub fn bind(run: &Run, table: Table, definition: &Definition) -> Result<Self> {
        let Definition { columns, select, condition, .. } = definition.clone();
        let read = Read { columns, select, where_sql: condition, now_micros: NO_CLOCK, ..run.request.read.clone() };
        let bound = BoundRead::of(table, &read)?;
        Ok(Self { read, columns: Self::columns_of(&bound.scan), bound })
    }

    pub fn columns_of(scan: &Scan) -> Vec<CopiedColumn> {
        let table = &scan.table;
        let column = |field: deltasplit_common::schema::Field| {
            let own = table.schema.fields.iter().find(|own| own.name == field.name);
            // The table's own type has the physical names of its fields too.
            let kind = own.map(|own| own.kind.clone()).filter(|kind| kind.to_string() == field.kind.to_string());
            let origin = own.map(|own| own.physical_name(table.mapping).to_owned());
            CopiedColumn { name: field.name, kind: kind.unwrap_or(field.kind), origin }
        };
        Schema::of_arrow(&scan.schema).fields.into_iter().map(column).collect()
    }

    pub fn table(&self) -> &Table {
        &self.bound.scan.table
    }

    fn rows(&self, bound: &BoundRead, read: &Read, columns: Vec<String>, weight: i32) -> Result<Rows> {
        Ok(Rows::of_splits(bound.splits(read, LimitBy::Coordinator, true)?, columns, weight))
    }

    fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub fn snapshot(&self) -> Result<Rows> {
        self.rows(&self.bound, &self.read, self.names(), 1)
    }

    /// The snapshot's rows, of which only these columns need to be read.
    pub fn only(&self, columns: Vec<String>) -> Result<Rows> {
        let read = if self.read.select.is_none() {
            Read { columns: columns.clone(), ..self.read.clone() }
        } else {
            self.read.clone()
        };
        self.rows(&BoundRead::of(self.table().clone(), &read)?, &read, columns, 1)
    }

    /// Every row that the commits after this version have added or removed.
    pub fn changes(&self, since_version: u64) -> Result<Rows> {
        let read = Read { changes: true, since_version: Some(since_version as i64), ..self.read.clone() };
        self.rows(&BoundRead::of(self.table().clone(), &read)?, &read, self.names(), 0).map_err(needs_resync)
    }

    /// Whether the commits since `position` tell all that has changed. They do not once the columns have, since rows
    /// that no commit has touched may then give other values.
    pub fn tells_changes(&self, position: &Position) -> Result<bool> {
        let table = self.table();
        let names =
            table.schema.fields.iter().map(|field| &field.name).chain(self.columns.iter().map(|column| &column.name));
        let is_reserved = |name: &String| {
            [CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP].iter().any(|own| own.eq_ignore_ascii_case(name))
        };
        let mut tells = !names.into_iter().any(is_reserved) && table.definition()?.shape() == position.source_shape;
        for commit in table.commits(position.version + 1..=table.version()) {
            match commit {
                Ok(commit) => tells &= commit.definition.is_none_or(|then| then.shape() == position.source_shape),
                Err(_) if table.oldest_commit()?.is_none_or(|oldest| oldest > position.version + 1) => {
                    return Err(Error::table(format_args!(
                        "the target is at version {}, and the commits after that have left the log of {}; give {RESYNC}, \
                         and sync more often than its delta.logRetentionDuration",
                        position.version, table.root
                    )));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(tells)
    }
}
