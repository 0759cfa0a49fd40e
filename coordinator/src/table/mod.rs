//! A table's snapshot, as `delta_kernel` reads it from the log.
//!
//! Everything here blocks, and belongs on a blocking thread.

pub mod commits;
pub mod definition;
mod diagnose;
mod engine;
mod features;
pub mod history;
mod listing;
mod per_partition;
pub mod statistics;
mod summary;
pub mod transaction;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;

use delta_kernel::history_manager::error::{LogHistoryError, NearestTimestamp};
use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{KernelError, Snapshot, SnapshotRef};
use deltasplit_common::encode::text;
use deltasplit_common::schema::{ColumnMapping, Field, Schema, Type};
use deltasplit_common::split::{CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION};
use deltasplit_common::storage::Object;
use deltasplit_common::{Error, FailureKind, Result, names};
use engine::LogEngine;
pub use engine::{Sieve, block_on};
pub use listing::LoggedFile;
pub use per_partition::PerPartition;

pub struct Table {
    pub root: Object,
    pub schema: Schema,
    pub mapping: ColumnMapping,
    /// Positions in `schema`.
    pub partition_fields: Vec<usize>,
    snapshot: SnapshotRef,
    engine: Arc<LogEngine>,
}

#[derive(Clone, Copy)]
pub enum AsOf {
    Latest,
    Version(u64),
    TimestampMicros(i64),
}

impl Table {
    pub fn open(root: Object, as_of: AsOf) -> Result<Self> {
        let (snapshot, engine) = match as_of {
            AsOf::Latest => load(&root, None)?,
            AsOf::Version(version) => load(&root, Some(version))?,
            AsOf::TimestampMicros(micros) => load(&root, Some(version_at(&root, micros.div_euclid(1000))?))?,
        };
        // The kernel takes such a file for a commit that changed nothing.
        if let Some(empty) =
            snapshot.log_segment().listed.ascending_commit_files.iter().find(|commit| commit.location.size == 0)
        {
            return Err(Error::table(format_args!(
                "commit {} of {root} is damaged: {}",
                empty.version,
                commits::EMPTY_COMMIT
            )));
        }
        let configuration = snapshot.table_configuration();
        let schema = Schema::parse(configuration.metadata().schema_string())?;
        let partition_field = |name: &String| {
            names::position(name, schema.fields.iter().map(|field| field.name.as_str())).ok_or_else(|| {
                Error::table(format_args!("{root} is partitioned by \"{name}\", which is not in its schema"))
            })
        };
        let partition_fields =
            configuration.metadata().partition_columns().iter().map(partition_field).collect::<Result<_>>()?;
        let mapping = match configuration.column_mapping_mode() {
            ColumnMappingMode::None => ColumnMapping::None,
            ColumnMappingMode::Name => ColumnMapping::Name,
            ColumnMappingMode::Id => ColumnMapping::Id,
        };
        Ok(Self { root, schema, mapping, partition_fields, snapshot, engine })
    }

    pub fn id(&self) -> &str {
        self.snapshot.table_configuration().metadata().id()
    }

    pub fn version(&self) -> u64 {
        self.snapshot.version()
    }

    pub fn timestamp_ms(&self) -> Result<i64> {
        self.snapshot.get_timestamp(&*self.engine).map_err(|error| engine::failure(&self.root, error))
    }

    pub fn properties(&self) -> &HashMap<String, String> {
        self.snapshot.table_configuration().metadata().configuration()
    }

    pub fn is_enabled(&self, property: &str) -> bool {
        self.properties().get(property).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn partition_columns(&self) -> impl Iterator<Item = &Field> + Clone {
        self.partition_fields.iter().map(|index| &self.schema.fields[*index])
    }

    /// Adds the columns of `--changes`. The commit's two are the same for a whole file, as partition values are.
    pub fn add_change_columns(&mut self) -> Result<()> {
        for (name, kind) in
            [(CHANGE_TYPE, Type::String), (COMMIT_VERSION, Type::Long), (COMMIT_TIMESTAMP, Type::Timestamp)]
        {
            if self.schema.column(&[name]).is_ok() {
                return Err(Error::request(format_args!(
                    "{} has a column \"{name}\" of its own, which --changes would add; read it with --since-version alone",
                    self.root
                )));
            }
            self.partition_fields.extend((name != CHANGE_TYPE).then_some(self.schema.fields.len()));
            self.schema.fields.push(Field::new(name, kind));
        }
        Ok(())
    }

    /// The last commit at or before a time, or -1 if the table is younger.
    pub fn last_commit_by(&self, micros: i64) -> Result<i64> {
        let millis = micros.div_euclid(1000);
        match latest_version_as_of(&self.snapshot, &*self.engine, millis, HistoryCommitType::Published)
            .map_err(engine::unwrapped)
        {
            Ok(commit) => Ok(commit.version as i64),
            // If commit 0 has left the log, reading it will say so.
            Err(KernelError::LogHistory(error)) if matches!(*error, LogHistoryError::TimestampOutOfRange { .. }) => {
                Ok(-1)
            }
            Err(other) => Err(engine::failure(&self.root, other)),
        }
    }
}

fn load(root: &Object, version: Option<u64>) -> Result<(SnapshotRef, Arc<LogEngine>)> {
    // The kernel searches back from a version a thousand at a time, however far past the end it lies.
    if let Some(version) = version.filter(|version| *version > 10_000) {
        let later = engine::list_log(root, &format!("{version:020}"))?;
        if !later.iter().any(|(file, _)| file.path.filename().and_then(diagnose::split_name).is_some()) {
            return Err(diagnose::explain(
                root,
                Some(version),
                Error::request(format_args!("{root} has no version {version}")),
            ));
        }
    }
    let build = |use_hint: bool| {
        let engine = LogEngine::new(root, use_hint);
        let builder = Snapshot::builder_for(&root.url);
        let builder = if let Some(version) = version { builder.at_version(version) } else { builder };
        builder.build(&*engine).map(|snapshot| (snapshot, engine)).map_err(|error| engine::failure(root, error))
    };
    let first_error = match build(true) {
        Ok(loaded) => return Ok(loaded),
        Err(error) if error.kind == FailureKind::Table => error,
        Err(error) => return Err(error),
    };
    // `_last_checkpoint` is only a hint, and may name a checkpoint that is gone.
    match build(false) {
        Ok((snapshot, engine)) if version.is_some() || diagnose::hinted_version(root) <= Some(snapshot.version()) => {
            Ok((snapshot, engine))
        }
        Ok(_) => Err(first_error.context("the log ends before the version that its _last_checkpoint names")),
        Err(error) => Err(diagnose::explain(root, version, error)),
    }
}

fn version_at(root: &Object, millis: i64) -> Result<u64> {
    let (latest, engine) = load(root, None)?;
    let found = latest_version_as_of(&latest, &*engine, millis, HistoryCommitType::Recreatable);
    found.map(|commit| commit.version).map_err(|error| match engine::unwrapped(error) {
        KernelError::LogHistory(error) => match *error {
            LogHistoryError::TimestampOutOfRange {
                nearest_timestamp: NearestTimestamp::Earliest(earliest), ..
            } => Error::request(format_args!(
                "{root} has no version as old as {}; choose a --timestamp of {} or later",
                text::of_millis(millis),
                text::of_millis(earliest)
            )),
            other => Error::request(format_args!("{root} has no version at {}: {other}", text::of_millis(millis))),
        },
        other => engine::failure(root, other),
    })
}
