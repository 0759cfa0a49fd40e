//! A snapshot's live files, as views into the kernel's batches, so that a pruned file costs no allocation.
//!
//! The kernel gets no predicate: its skipping trusts statistics that writers have cut and rounded.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray, StructArray};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine_data::FilteredEngineData;
use delta_kernel::scan::StatsOptions;
use deltasplit_common::{Error, Result, names};
use deltasplit_proto::DeletionVector;

use super::{Sieve, Table, engine};

/// A data file, as a snapshot or a commit has it.
pub trait LoggedFile {
    fn path(&self) -> &str;
    fn size_bytes(&self) -> u64;
    fn modified_ms(&self) -> i64;
    fn statistics(&self) -> Option<&str>;
    /// Empty for null.
    fn partition_value(&self, physical_name: &str) -> &str;
    fn deletion_vector(&self) -> Option<DeletionVector>;
}

pub struct LiveFile<'a> {
    columns: &'a Columns<'a>,
    row: usize,
}

struct Columns<'a> {
    path: &'a StringArray,
    size: &'a Int64Array,
    modified: &'a Int64Array,
    statistics: &'a StringArray,
    partitions: PartitionValues<'a>,
    vector: &'a StructArray,
    vector_type: &'a StringArray,
    vector_path: &'a StringArray,
    vector_offset: &'a Int32Array,
    vector_size: &'a Int32Array,
    vector_cardinality: &'a Int64Array,
}

pub(super) struct PartitionValues<'a> {
    offsets: &'a [i32],
    keys: &'a StringArray,
    values: &'a StringArray,
}

impl<'a> PartitionValues<'a> {
    pub fn of(column: &'a ArrayRef) -> Option<Self> {
        let map = column.as_map_opt()?;
        Some(Self {
            offsets: map.value_offsets(),
            keys: map.keys().as_string_opt()?,
            values: map.values().as_string_opt()?,
        })
    }

    /// Empty for null.
    #[inline]
    pub fn get(&self, row: usize, physical_name: &str) -> &'a str {
        let entries = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        let found = names::position(physical_name, entries.clone().map(|entry| self.keys.value(entry)));
        let entry = found.map(|offset| entries.start + offset).filter(|entry| self.values.is_valid(*entry));
        entry.map_or("", |entry| self.values.value(entry))
    }
}

impl Table {
    pub fn for_each_file(
        &self,
        with_statistics: bool,
        sieve: Option<Arc<Sieve>>,
        mut visit: impl FnMut(LiveFile) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        for listed in self.file_batches(with_statistics, sieve)? {
            let (data, selected) = listed?;
            let columns = Columns::new(data.record_batch())?;
            for row in (0..selected.len()).filter(|row| selected[*row]) {
                if visit(LiveFile { columns: &columns, row })?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The files that are `wanted`, in the form that the kernel takes to remove them.
    pub(super) fn pick_files(
        &self,
        mut wanted: impl FnMut(&LiveFile) -> Result<bool>,
    ) -> Result<Vec<FilteredEngineData>> {
        let pick = |listed: Result<(Box<ArrowEngineData>, Vec<bool>)>| {
            let (data, mut selected) = listed?;
            let columns = Columns::new(data.record_batch())?;
            for (row, selected) in selected.iter_mut().enumerate() {
                *selected = *selected && wanted(&LiveFile { columns: &columns, row })?;
            }
            let picked = selected.contains(&true).then(|| FilteredEngineData::try_new(data, selected));
            picked.transpose().map_err(|error| engine::failure(&self.root, error))
        };
        self.file_batches(true, None)?.map(pick).filter_map(Result::transpose).collect()
    }

    /// Batches, and which of their rows are live files. Statistics are most of a checkpoint, so they are read only on request.
    fn file_batches(
        &self,
        with_statistics: bool,
        sieve: Option<Arc<Sieve>>,
    ) -> Result<impl Iterator<Item = Result<(Box<ArrowEngineData>, Vec<bool>)>>> {
        let failure = |error| engine::failure(&self.root, error);
        let statistics = match self.snapshot.table_properties().checkpoint_write_stats_as_json {
            _ if !with_statistics => StatsOptions::none(),
            // Only when asked for the structs does the kernel turn them back into JSON.
            Some(false) => StatsOptions::all(),
            _ => StatsOptions::json_only(),
        };
        let scan = self.snapshot.clone().scan_builder().with_stats(statistics).without_row_transforms();
        Ok(scan.build().map_err(failure)?.scan_metadata(&self.engine.with_sieve(sieve)).map_err(failure)?.map(
            move |listed| {
                let (data, mut selected) = listed.map_err(failure)?.scan_files.into_parts();
                // Rows past the end of a selection vector are selected.
                selected.resize(data.len(), true);
                Ok((ArrowEngineData::try_from_engine_data(data).map_err(failure)?, selected))
            },
        ))
    }
}

impl<'a> Columns<'a> {
    fn new(batch: &'a RecordBatch) -> Result<Self> {
        Self::of(batch).ok_or_else(|| Error::internal("the kernel's file list has changed shape"))
    }

    fn of(batch: &'a RecordBatch) -> Option<Self> {
        let constants = batch.column_by_name("fileConstantValues")?.as_struct_opt()?;
        let partitions = PartitionValues::of(constants.column_by_name("partitionValues")?)?;
        let vector = batch.column_by_name("deletionVector")?.as_struct_opt()?;
        Some(Self {
            path: batch.column_by_name("path")?.as_string_opt()?,
            size: batch.column_by_name("size")?.as_primitive_opt()?,
            modified: batch.column_by_name("modificationTime")?.as_primitive_opt()?,
            statistics: batch.column_by_name("stats")?.as_string_opt()?,
            partitions,
            vector,
            vector_type: vector.column_by_name("storageType")?.as_string_opt()?,
            vector_path: vector.column_by_name("pathOrInlineDv")?.as_string_opt()?,
            vector_offset: vector.column_by_name("offset")?.as_primitive_opt()?,
            vector_size: vector.column_by_name("sizeInBytes")?.as_primitive_opt()?,
            vector_cardinality: vector.column_by_name("cardinality")?.as_primitive_opt()?,
        })
    }
}

impl LoggedFile for LiveFile<'_> {
    fn path(&self) -> &str {
        self.columns.path.value(self.row)
    }

    fn size_bytes(&self) -> u64 {
        self.columns.size.value(self.row).max(0) as u64
    }

    fn modified_ms(&self) -> i64 {
        self.columns.modified.value(self.row)
    }

    fn statistics(&self) -> Option<&str> {
        self.columns.statistics.is_valid(self.row).then(|| self.columns.statistics.value(self.row))
    }

    fn partition_value(&self, physical_name: &str) -> &str {
        self.columns.partitions.get(self.row, physical_name)
    }

    fn deletion_vector(&self) -> Option<DeletionVector> {
        let (columns, row) = (self.columns, self.row);
        (columns.vector.is_valid(row) && columns.vector_type.is_valid(row)).then(|| DeletionVector {
            storage_type: columns.vector_type.value(row).to_owned(),
            path_or_inline: columns.vector_path.value(row).to_owned(),
            offset: columns.vector_offset.is_valid(row).then(|| columns.vector_offset.value(row) as u64),
            size_bytes: columns.vector_size.value(row) as u64,
            cardinality: columns.vector_cardinality.value(row) as u64,
        })
    }
}
