//! A snapshot's live files, as views into the log's batches, so that a pruned file costs no allocation.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use delta_kernel::SnapshotRef;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::StructType;
use deltasplit_common::panics::catch_damage;
use deltasplit_common::schema::{Field, Schema, Type};
use deltasplit_common::{Error, FailAs, FailureKind, Result};
use deltasplit_proto::DeletionVector;
use deltasplit_storage::Object;

use super::Table;
use super::actions::{FileAction, LoggedFile, Vector};
use super::engine::{self, CheckpointPruner, LogEngine};
use super::per_partition::PartitionValues;
use super::replay::{Actions, Replay, Verdict};

/// How much of each `add` is read. Statistics are most of a checkpoint.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    Brief,
    Statistics,
    /// All that `to_action` gives.
    Whole,
}

pub struct LiveFile<'a> {
    columns: &'a Columns<'a>,
    row: usize,
}

struct Columns<'a> {
    adds: Actions<'a>,
    size: &'a Int64Array,
    modified: &'a Int64Array,
    statistics: Option<&'a StringArray>,
    partitions: PartitionValues<'a>,
    vector_size: &'a Int32Array,
    vector_cardinality: &'a Int64Array,
}

/// The schema for reading `add` and `remove` actions, or only `remove` if `add` is `None`.
fn action_schema(add: Option<Detail>) -> Result<Arc<StructType>> {
    let required = |name: &str, kind| Field { nullable: false, ..Field::new(name, kind) };
    let texts = || Type::Map(Box::new(Type::String), Box::new(Type::String));
    let vector = vec![
        required("storageType", Type::String),
        required("pathOrInlineDv", Type::String),
        Field::new("offset", Type::Integer),
        required("sizeInBytes", Type::Integer),
        required("cardinality", Type::Long),
    ];
    let identity = [required("path", Type::String), Field::new("deletionVector", Type::Struct(vector))];
    let more = [
        (Detail::Brief, required("partitionValues", texts())),
        (Detail::Brief, required("size", Type::Long)),
        (Detail::Brief, required("modificationTime", Type::Long)),
        (Detail::Statistics, Field::new("stats", Type::String)),
        (Detail::Whole, Field::new("tags", texts())),
        (Detail::Whole, Field::new("baseRowId", Type::Long)),
        (Detail::Whole, Field::new("defaultRowCommitVersion", Type::Long)),
        (Detail::Whole, Field::new("clusteringProvider", Type::String)),
    ];
    let add = add.map(|detail| {
        let wanted = more.into_iter().filter(|(least, _)| *least <= detail).map(|(_, field)| field);
        Field::new("add", Type::Struct(identity.iter().cloned().chain(wanted).collect()))
    });
    let removal_time = add.is_none().then(|| Field::new("deletionTimestamp", Type::Long));
    let remove = Field::new("remove", Type::Struct(identity.into_iter().chain(removal_time).collect()));
    let fields = add.into_iter().chain([remove]).collect();
    serde_json::from_value(Schema { fields }.to_json()).map(Arc::new).fail_as(FailureKind::Internal)
}

/// The commits' batches from the newest action back, and then the checkpoint's. The flag is true for a commit's.
fn batches<'a>(
    root: &'a Object,
    snapshot: &'a SnapshotRef,
    engine: &'a LogEngine,
    add: Option<Detail>,
) -> Result<impl Iterator<Item = Result<(RecordBatch, bool)>> + 'a> {
    let (failure, schema) = (|error| engine::failure(root, error), action_schema(add)?);
    let batches = catch_damage(|| snapshot.log_segment().read_actions(engine, schema))?.map_err(failure)?;
    Ok(batches.map(move |batch| {
        let batch = batch.map_err(failure)?;
        Ok((ArrowEngineData::try_from_engine_data(batch.actions).map_err(failure)?.into(), batch.is_log_batch))
    }))
}

pub(super) fn misshapen() -> Error {
    Error::internal("the log's actions have changed shape")
}

impl Table {
    pub fn for_each_file(
        &self,
        detail: Detail,
        pruner: Option<Arc<CheckpointPruner>>,
        mut visit: impl FnMut(LiveFile) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.for_each_add(detail, pruner, |file, missed_by| match missed_by {
            None => visit(file),
            Some(_) => Ok(ControlFlow::Continue(())),
        })
    }

    /// Visits the live files, and also our removed files that other engines still take for live because the `remove`
    /// spelt the path differently. For those, `visit` is given that spelling.
    pub fn for_each_add(
        &self,
        detail: Detail,
        pruner: Option<Arc<CheckpointPruner>>,
        mut visit: impl FnMut(LiveFile, Option<String>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (engine, mut replay) = (self.engine.for_live_files(pruner.clone()), self.replay());
        for batch in batches(&self.root, &self.snapshot, &engine, Some(detail))? {
            let (batch, is_commit) = batch?;
            pruner.iter().filter(|_| is_commit).for_each(|pruner| pruner.see_commit(&batch));
            let (columns, removes) = Columns::of(&batch).zip(Actions::of(&batch, "remove")).ok_or_else(misshapen)?;
            for row in 0..batch.num_rows() {
                if columns.adds.all.is_valid(row) {
                    let missed_by = match replay.judge(&columns.adds, row, true, is_commit)? {
                        Verdict::Counts => None,
                        Verdict::Missed(spelling) => Some(spelling),
                        Verdict::Replaced => continue,
                    };
                    if visit(LiveFile { columns: &columns, row }, missed_by)?.is_break() {
                        return Ok(());
                    }
                } else if is_commit && removes.all.is_valid(row) {
                    replay.judge(&removes, row, false, true)?;
                }
            }
        }
        Ok(())
    }

    /// The live files that `keep` passes, as the log has them.
    pub fn files(&self, mut keep: impl FnMut(&LiveFile) -> Result<bool>) -> Result<Vec<FileAction>> {
        let mut files = Vec::new();
        self.for_each_file(Detail::Whole, None, |file| {
            files.extend(keep(&file)?.then(|| file.to_action()));
            Ok(ControlFlow::Continue(()))
        })?;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// The files that were removed at `since_ms` or later. Their vectors say only where they are.
    pub fn tombstones(&self, since_ms: i64) -> Result<Vec<FileAction>> {
        let mut found = Vec::new();
        for batch in batches(&self.root, &self.snapshot, &self.engine, None)? {
            let (batch, _) = batch?;
            let removes = Actions::of(&batch, "remove").ok_or_else(misshapen)?;
            let times =
                removes.all.column_by_name("deletionTimestamp").and_then(|times| times.as_primitive_opt::<Int64Type>());
            let times = times.ok_or_else(misshapen)?;
            let is_recent =
                |row: &usize| removes.all.is_valid(*row) && (times.is_null(*row) || times.value(*row) >= since_ms);
            found.extend((0..batch.num_rows()).filter(is_recent).map(|row| {
                let deletion_vector = removes.vector.is_valid(row).then(|| Vector {
                    storage_type: removes.vector_type.value(row).to_owned(),
                    path_or_inline_dv: removes.vector_path.value(row).to_owned(),
                    offset: None,
                    size_in_bytes: 0,
                    cardinality: 0,
                });
                FileAction { path: removes.path.value(row).to_owned(), deletion_vector, ..FileAction::default() }
            }));
        }
        Ok(found)
    }

    pub(super) fn replay(&self) -> Replay {
        let (root, snapshot, engine) = (self.root.clone(), self.snapshot.clone(), self.engine.clone());
        let tombstones = move || {
            let mut found = foldhash::HashMap::default();
            for batch in batches(&root, &snapshot, &engine, None)? {
                let (batch, is_commit) = batch?;
                let removes = Actions::of(&batch, "remove").ok_or_else(misshapen)?;
                let rows = (0..batch.num_rows()).filter(|row| !is_commit && removes.all.is_valid(*row));
                found.extend(rows.map(|row| (removes.key(&root.url, row), removes.path.value(row).to_owned())));
            }
            Ok(found)
        };
        Replay::new(self.root.url.clone(), Arc::new(tombstones))
    }
}

impl<'a> Columns<'a> {
    fn of(batch: &'a RecordBatch) -> Option<Self> {
        let adds = Actions::of(batch, "add")?;
        Some(Self {
            size: adds.all.column_by_name("size")?.as_primitive_opt()?,
            modified: adds.all.column_by_name("modificationTime")?.as_primitive_opt()?,
            statistics: adds.all.column_by_name("stats").and_then(|texts| texts.as_string_opt()),
            partitions: PartitionValues::of(adds.all.column_by_name("partitionValues")?)?,
            vector_size: adds.vector.column_by_name("sizeInBytes")?.as_primitive_opt()?,
            vector_cardinality: adds.vector.column_by_name("cardinality")?.as_primitive_opt()?,
            adds,
        })
    }
}

impl LiveFile<'_> {
    /// The file's `add` action, with as many fields as the listing's `Detail` read.
    pub fn to_action(&self) -> FileAction {
        let (add, row) = (self.columns.adds.all, self.row);
        let field = |name| add.column_by_name(name).filter(|column| column.is_valid(row));
        let long = |name| Some(field(name)?.as_primitive_opt::<Int64Type>()?.value(row));
        let tags = field("tags").and_then(PartitionValues::of);
        FileAction {
            path: self.path().to_owned(),
            partition_values: Some(self.columns.partitions.entries(row).collect()),
            size: Some(self.size_bytes()),
            modification_time: Some(self.modified_ms()),
            data_change: None,
            stats: self.statistics().map(str::to_owned),
            tags: tags.map(|tags| tags.entries(row).collect()),
            deletion_vector: self.vector(),
            base_row_id: long("baseRowId"),
            default_row_commit_version: long("defaultRowCommitVersion"),
            clustering_provider: field("clusteringProvider")
                .and_then(|texts| Some(texts.as_string_opt::<i32>()?.value(row).to_owned())),
        }
    }

    fn vector(&self) -> Option<Vector> {
        let (Columns { adds, vector_size, vector_cardinality, .. }, row) = (self.columns, self.row);
        adds.vector.is_valid(row).then(|| Vector {
            storage_type: adds.vector_type.value(row).to_owned(),
            path_or_inline_dv: adds.vector_path.value(row).to_owned(),
            offset: adds.offset(row),
            size_in_bytes: vector_size.value(row) as u64,
            cardinality: vector_cardinality.value(row) as u64,
        })
    }
}

impl LoggedFile for LiveFile<'_> {
    fn path(&self) -> &str {
        self.columns.adds.path.value(self.row)
    }

    fn size_bytes(&self) -> u64 {
        self.columns.size.value(self.row).max(0) as u64
    }

    fn modified_ms(&self) -> i64 {
        self.columns.modified.value(self.row)
    }

    fn statistics(&self) -> Option<&str> {
        self.columns.statistics.filter(|texts| texts.is_valid(self.row)).map(|texts| texts.value(self.row))
    }

    fn partition_value(&self, physical_name: &str) -> &str {
        self.columns.partitions.get(self.row, physical_name)
    }

    fn deletion_vector(&self) -> Option<DeletionVector> {
        self.vector().as_ref().map(Vector::to_proto)
    }
}
