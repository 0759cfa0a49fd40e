//! A table's snapshot, as `delta_kernel` reads it from the log.
//!
//! Everything here blocks, and belongs on a blocking thread.

mod diagnose;
mod engine;
mod features;
pub mod history;
mod listing;
pub mod statistics;

use std::sync::Arc;

use delta_kernel::history_manager::error::{LogHistoryError, NearestTimestamp};
use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{KernelError, Snapshot, SnapshotRef};
use deltasplit_common::encode::text;
use deltasplit_common::schema::{ColumnMapping, Schema};
use deltasplit_common::storage::Object;
use deltasplit_common::{Error, FailureKind, Result, names};
use engine::LogEngine;
pub use listing::LiveFile;
use serde_json::{Value as Json, json};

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

    pub fn describe(&self) -> Json {
        let configuration = self.snapshot.table_configuration();
        let (metadata, protocol) = (configuration.metadata(), configuration.protocol());
        let column = |field: &deltasplit_common::schema::Field| json!({"name": field.name, "type": field.kind.to_string(), "nullable": field.nullable, "comment": field.metadata.get("comment")});
        json!({
            "table": self.root.to_string(),
            "id": metadata.id(),
            "name": metadata.name(),
            "description": metadata.description(),
            "version": self.version(),
            "timestamp": self.snapshot.get_timestamp(&*self.engine).ok().map(text::of_millis),
            "created": metadata.created_time().map(text::of_millis),
            "columns": self.schema.fields.iter().map(column).collect::<Vec<_>>(),
            "partition_columns": metadata.partition_columns(),
            "protocol": {
                "min_reader_version": protocol.min_reader_version(),
                "min_writer_version": protocol.min_writer_version(),
                "reader_features": features::names(protocol.reader_features()),
                "writer_features": features::names(protocol.writer_features()),
            },
            "properties": metadata.configuration().iter().collect::<std::collections::BTreeMap<_, _>>(),
            "schema": serde_json::from_str::<Json>(metadata.schema_string()).ok(),
        })
    }
}

fn load(root: &Object, version: Option<u64>) -> Result<(SnapshotRef, Arc<LogEngine>)> {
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
