//! Parquet checkpoints, decoded only in the rows that are needed.
//!
//! A search for the protocol and the metadata needs only two rows, and a scan of one partition needs few. So a few leaf
//! columns are decoded first, to choose the rows in which the others are decoded.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringBuilder, StructArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, SchemaRef};
use arrow::json::writer::{EncoderOptions, make_encoder};
use deltasplit_common::{Error, Result};
use deltasplit_storage::Object;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::batches::{Batches, FilesBatches, in_turn};
use super::conform::conform;
use super::pruner::CheckpointPruner;
use super::remote::{self, Part};
use super::row_group::RowGroup;

/// These two fields are typed copies of `stats` and `partitionValues`, in the schema that the table had then. The
/// schema may have changed since, so they are never passed on.
const PARSED_STATISTICS: &str = "stats_parsed";
const PARSED_PARTITIONS: &str = "partitionValues_parsed";

/// Which rows are needed.
#[derive(Clone)]
pub enum Rows {
    All,
    /// The rows that hold any of the requested actions, such as `protocol` or `metaData`.
    OfRareActions,
    /// No tombstones, and with a pruner only some of the live files.
    OfLiveFiles(Option<Arc<CheckpointPruner>>),
}

/// Reads the needed `rows` of a checkpoint's `files`, each of which is given with its size in bytes.
pub fn read(files: Vec<(Object, u64)>, schema: SchemaRef, rows: Rows) -> FilesBatches {
    let mut parts = remote::open_all(files.clone());
    in_turn(files, move || {
        let part = parts.next().ok_or_else(|| Error::internal("a checkpoint's part was not opened"))??;
        let (metadata, schema, rows) = (Arc::new(part.metadata()?), schema.clone(), rows.clone());
        let groups = (0..metadata.num_row_groups()).map(move |index| RowGroup::new(metadata.clone(), index));
        let read = move |group| read_group(&part, group, &schema, &rows);
        Ok(Box::new(
            groups.map(read).flat_map(|batches| batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))),
        ))
    })
}

fn read_group(part: &Part, mut group: RowGroup, schema: &SchemaRef, rows: &Rows) -> Result<Batches> {
    let leaves = wanted_leaves(group.stored(), schema, rows);
    if leaves.iter().all(|leaf| is_all_null(group.stored().column(*leaf))) {
        return Ok(Box::new(std::iter::empty()));
    }
    let (mut masks, mut expected) = (Vec::new(), group.stored().num_rows() as usize);
    let telling = rows.selector_leaves(group.stored(), &leaves);
    let too_short = || Error::table("it is damaged: a column's length differs from its row group's");
    let mut selection = None;
    if !telling.is_empty() {
        for batch in group.decode(part, &telling, None)? {
            masks.push(BooleanArray::from(rows.choose(&batch?)));
        }
        if masks.iter().map(Array::len).sum::<usize>() != expected {
            return Err(too_short());
        }
        expected = masks.iter().map(BooleanArray::true_count).sum();
        selection = Some(RowSelection::from_filters(&masks));
    }
    if expected == 0 {
        return Ok(Box::new(std::iter::empty()));
    }
    let (mut batches, schema) = (group.decode(part, &leaves, selection)?, schema.clone());
    Ok(Box::new(std::iter::from_fn(move || match batches.next() {
        // Too few rows are an error, since each missing row could be a live file.
        None => (std::mem::take(&mut expected) > 0).then(|| Err(too_short())),
        Some(batch) => Some(batch.and_then(|batch| {
            expected = expected.checked_sub(batch.num_rows()).ok_or_else(too_short)?;
            Ok(conform(&with_statistics_as_json(batch)?, &schema)?)
        })),
    })))
}

fn is_all_null(chunk: &ColumnChunkMetaData) -> bool {
    chunk.statistics().and_then(|statistics| statistics.null_count_opt()) == Some(chunk.num_values() as u64)
}

fn wanted_leaves(group: &RowGroupMetaData, schema: &SchemaRef, rows: &Rows) -> Vec<usize> {
    let is_asked = |action: &str, field: &str| match schema.field_with_name(action).map(Field::data_type) {
        _ if action == "remove" && matches!(rows, Rows::OfLiveFiles(_)) => false,
        Ok(DataType::Struct(fields)) => fields.find(field).is_some(),
        _ => false,
    };
    let has_json =
        group.columns().iter().any(|chunk| chunk.column_path().parts() == ["add", "stats"] && !is_all_null(chunk));
    let is_wanted = |leaf: &usize| match group.column(*leaf).column_path().parts() {
        [action, field, ..] if field == PARSED_STATISTICS => action == "add" && !has_json && is_asked(action, "stats"),
        [action, field, ..] => field != PARSED_PARTITIONS && is_asked(action, field),
        _ => false,
    };
    (0..group.num_columns()).filter(is_wanted).collect()
}

/// Turns `stats_parsed` into the JSON of `stats`, since a checkpoint may hold statistics only as structs.
fn with_statistics_as_json(batch: RecordBatch) -> Result<RecordBatch> {
    let add = batch.column_by_name("add").and_then(|add| add.as_struct_opt());
    let Some((add, (at, field))) = add.and_then(|add| Some((add, add.fields().find(PARSED_STATISTICS)?))) else {
        return Ok(batch);
    };
    let (parsed, options) = (add.column(at), EncoderOptions::default());
    let (mut encoder, mut texts, mut json) = (make_encoder(field, parsed, &options)?, StringBuilder::new(), Vec::new());
    for row in 0..parsed.len() {
        json.clear();
        if parsed.is_valid(row) {
            encoder.encode(row, &mut json);
        }
        texts.append_option(str::from_utf8(&json).ok().filter(|json| !json.is_empty()));
    }
    let others = add.fields().iter().cloned().zip(add.columns().iter().cloned());
    let others = others.filter(|(field, _)| ![PARSED_STATISTICS, "stats"].contains(&field.name().as_str()));
    let statistics = (Arc::new(Field::new("stats", DataType::Utf8, true)), Arc::new(texts.finish()) as ArrayRef);
    let (fields, columns): (Vec<_>, _) = others.chain([statistics]).unzip();
    let add: ArrayRef = Arc::new(StructArray::try_new(fields.into(), columns, add.nulls().cloned())?);
    let actions = batch.schema_ref().fields().iter().map(|field| field.name()).zip(batch.columns());
    Ok(RecordBatch::try_from_iter(actions.map(|(name, old)| (name, if name == "add" { &add } else { old }.clone())))?)
}

impl Rows {
    /// Those of the `wanted` leaves that `choose` needs. The list is empty if every row is to be decoded.
    fn selector_leaves(&self, group: &RowGroupMetaData, wanted: &[usize]) -> Vec<usize> {
        let (stored, mut leaves) = (group.schema_descr(), wanted.to_vec());
        match self {
            Self::All | Self::OfLiveFiles(None) => leaves.clear(),
            Self::OfRareActions => {
                // Any one leaf tells where its action is null, and one outside a list does so soonest.
                leaves.sort_by_key(|leaf| (stored.get_column_root_idx(*leaf), stored.column(*leaf).max_rep_level()));
                leaves.dedup_by_key(|leaf| stored.get_column_root_idx(*leaf));
                if leaves.iter().any(|leaf| stored.column(*leaf).max_rep_level() > 0) {
                    leaves.clear();
                }
            }
            Self::OfLiveFiles(Some(pruner)) => {
                let fields = pruner.fields();
                leaves.retain(|leaf| matches!(stored.column(*leaf).path().parts(), [action, field, ..] if action == "add" && fields.contains(&field.as_str())));
            }
        }
        leaves
    }

    fn choose(&self, batch: &RecordBatch) -> BooleanBuffer {
        let all = || BooleanBuffer::new_set(batch.num_rows());
        if let Self::OfLiveFiles(Some(pruner)) = self {
            return pruner.rows_to_keep(batch).unwrap_or_else(all);
        }
        let present = |action: &ArrayRef| action.nulls().map_or_else(all, |nulls| nulls.inner().clone());
        batch.columns().iter().map(present).reduce(|a, b| &a | &b).unwrap_or_else(all)
    }
}
