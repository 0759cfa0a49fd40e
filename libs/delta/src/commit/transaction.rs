//! A commit as a value: what its writer read, and the actions that it wants to write.

use std::collections::HashSet;

use deltasplit_common::Result;
use deltasplit_common::predicate::{Known, Predicate};
use deltasplit_common::schema::Type;
use deltasplit_common::value::Value;
use serde_json::Value as Json;

use crate::table::Table;
use crate::table::actions::{FileAction, LoggedFile};
use crate::table::paths::FileKey;

#[derive(Clone, Default)]
pub struct Transaction {
    /// Tells this commit from every other, so that a put whose reply was lost is not taken for a rival's.
    pub id: String,

    /// The version that the actions were worked out from. Nothing if there was no table.
    pub read_version: Option<u64>,
    pub reads: Reads,

    /// Both for a new table, and otherwise what changes.
    pub protocol: Option<Json>,
    pub metadata: Option<Json>,
    pub adds: Vec<FileAction>,
    /// The `add`s of the files to remove, as the table has them.
    pub removes: Vec<FileAction>,
    /// The files of the change data feed.
    pub change_files: Vec<FileAction>,
    /// False if the adds and removes only move rows between files.
    pub changes_data: bool,
    /// Whether every removed row counts as deleted and every added one as new, so that the feed needs no files.
    pub is_replacement: bool,
    /// Whether the files that a folder without a log holds become the new table's.
    pub adopts_folder: bool,
    /// The `txn` actions: each application's id, and the version to record for it.
    pub applications: Vec<(String, i64)>,
    /// Whether those must outlast `delta.setTransactionRetentionDuration`.
    pub keeps_applications: bool,
    pub domains: Vec<Domain>,

    /// These four go into `commitInfo`, for the table's history.
    pub operation: &'static str,
    pub parameters: Vec<(&'static str, String)>,
    pub metrics: Vec<(&'static str, u64)>,
    pub user_metadata: Option<String>,
}

/// A `domainMetadata` action.
#[derive(Clone, serde::Serialize)]
pub struct Domain {
    pub domain: String,
    pub configuration: String,
    pub removed: bool,
}

/// What of the table's contents a transaction's actions depend on.
#[derive(Clone, Default)]
pub enum Reads {
    /// No row and no file, as for an append.
    #[default]
    Nothing,
    /// These files, whatever else the table holds, as for a compaction.
    Files(FileSet),
    /// The rows that match a condition, as for `DELETE`. They can only be in `partitions`, and were found in `files`.
    Rows { partitions: PartitionFilter, files: FileSet },
    /// These partitions as a whole, as for an overwrite.
    ///
    /// Such a writer must work out its removes anew from the snapshot that each try is made on. In return it
    /// does not conflict with a compaction, which moves those rows to other files but changes none.
    Partitions(PartitionFilter),
}

#[derive(Clone)]
pub enum FileSet {
    /// Every file of the table.
    All,
    /// By `FileKey::of_path`, since a file is the same one under any deletion vector.
    Only(HashSet<FileKey>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    /// The outcome is that of running the writers one after another, in the order of their commits.
    Serializable,
    /// The same, except that a writer may count as having run before a blind append that committed first.
    WriteSerializable,
}

/// A condition on a table's partition columns alone.
#[derive(Clone)]
pub struct PartitionFilter {
    /// Bound to a schema of just `columns`.
    predicate: Predicate,
    /// Their physical names and their types.
    columns: Vec<(String, Type)>,
}

impl PartitionFilter {
    pub const ALL: Self = Self { predicate: Predicate::TRUE, columns: Vec::new() };

    pub fn new(predicate: Predicate, columns: Vec<(String, Type)>) -> Self {
        Self { predicate, columns }
    }

    /// `values` are a partition's, as the log spells them, in the order of the columns.
    pub fn covers<'a>(&self, values: impl IntoIterator<Item = &'a str>) -> Result<bool> {
        let known = |((_, kind), text): (&(String, Type), _)| Value::from_partition(text, kind).map(Known::Constant);
        let known = self.columns.iter().zip(values).map(known).collect::<Result<Vec<_>>>()?;
        Ok(self.predicate.simplify(&mut |column| known.get(column.indexes[0]).unwrap_or(&Known::NOTHING)).is_true())
    }

    pub fn covers_file(&self, file: &dyn LoggedFile) -> Result<bool> {
        self.covers(self.columns.iter().map(|(name, _)| file.partition_value(name)))
    }

    /// True also when it is not known, as for a `remove` that leaves its partition values out.
    pub(super) fn may_cover(&self, file: &FileAction) -> bool {
        file.partition_values.is_none() || self.covers_file(file).unwrap_or(true)
    }
}

impl Reads {
    pub const EVERYTHING: Self = Self::Rows { partitions: PartitionFilter::ALL, files: FileSet::All };
}

impl Transaction {
    /// Whether the table will have this writer feature after the commit.
    pub(super) fn has_feature(&self, table: Option<&Table>, name: &str) -> bool {
        match &self.protocol {
            Some(protocol) => {
                protocol["writerFeatures"].as_array().is_some_and(|features| features.contains(&name.into()))
            }
            None => table.is_some_and(|table| table.has_writer_feature(name)),
        }
    }
    /// Whether it adds rows and depends on nothing that the table holds.
    pub fn is_blind_append(&self) -> bool {
        matches!(self.reads, Reads::Nothing)
            && self.removes.is_empty()
            && self.metadata.is_none()
            && !self.adds.is_empty()
    }
}
