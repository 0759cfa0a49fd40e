//! Sorts rows into Hive-style partitions, holding them back so that each gets a run worth writing.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::row::{RowConverter, SortField};
use deltasplit_common::names::{self, MAX_FOLDER_NAME_BYTES};
use deltasplit_common::text::json::plain_text;
use deltasplit_common::{Error, FailAs, FailureKind, Result};
use deltasplit_formats::encode::compact;
use foldhash::HashMap;

use super::options::{Layout, PartOptions};

const MAX_BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    /// Empty, or ending in a slash.
    pub folder: String,
    /// For a Delta table, as its log spells them.
    pub values: Vec<String>,
}

pub struct Partitioner {
    for_delta: bool,
    emptied_column: Option<String>,
    keys: Vec<usize>,
    stored: Vec<usize>,
    stored_schema: SchemaRef,
    converter: RowConverter,
    pub held: Held,
    /// From a key's bytes to its place in `held.partitions`.
    index: HashMap<Box<[u8]>, usize>,
}

#[derive(Default)]
pub struct Held {
    pub batches: Vec<RecordBatch>,
    pub size_bytes: usize,
    /// Each partition, and its rows as (batch, row).
    pub partitions: Vec<(Partition, Vec<(usize, usize)>)>,
}

impl Held {
    fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    pub fn rows_per_partition(&self) -> usize {
        self.rows() / self.partitions.len().max(1)
    }

    pub fn by_partition(self) -> impl Iterator<Item = (Partition, impl Iterator<Item = Result<RecordBatch>>)> {
        let batch_rows = (BATCH_BYTES / (self.size_bytes / self.rows().max(1)).max(1)).clamp(1, MAX_BATCH_ROWS);
        let held = Arc::new(self.batches);
        self.partitions.into_iter().map(move |(partition, rows)| {
            let held = held.clone();
            let batches = (0..rows.len()).step_by(batch_rows).map(move |start| {
                let rows = &rows[start..rows.len().min(start + batch_rows)];
                compact(&interleave_record_batch(&held.iter().collect::<Vec<_>>(), rows)?)
            });
            (partition, batches)
        })
    }
}

impl Partitioner {
    pub fn new(options: &PartOptions, schema: &SchemaRef) -> Result<Self> {
        let keys = options.partition_by.iter().map(|name| schema.index_of(name).fail_as(FailureKind::Request));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let stored: Vec<_> = (0..schema.fields().len())
            .filter(|index| options.keeps_partition_columns() || !keys.contains(index))
            .collect();
        let key_types = keys.iter().map(|key| SortField::new(schema.field(*key).data_type().clone())).collect();
        Ok(Self {
            for_delta: options.layout == Layout::Table,
            emptied_column: None,
            stored_schema: Arc::new(schema.project(&stored)?),
            converter: RowConverter::new(key_types)?,
            keys,
            stored,
            held: Held::default(),
            index: HashMap::default(),
        })
    }

    pub fn stored_schema(&self) -> &SchemaRef {
        &self.stored_schema
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys = batch.project(&self.keys)?;
        for (row, key) in self.converter.convert_columns(keys.columns())?.iter().enumerate() {
            let partition = match self.index.get(key.data()) {
                Some(known) => *known,
                None => {
                    let partition = self.partition_of(&keys, row)?;
                    self.held.partitions.push((partition, Vec::new()));
                    *self.index.entry(key.data().into()).or_insert(self.held.partitions.len() - 1)
                }
            };
            self.held.partitions[partition].1.push((self.held.batches.len(), row));
        }
        let stored = compact(&batch.project(&self.stored)?)?;
        self.held.size_bytes += stored.get_array_memory_size() + batch.num_rows() * size_of::<(usize, usize)>();
        self.held.batches.push(stored);
        Ok(())
    }

    /// Gives up the rows held.
    pub fn take(&mut self) -> Held {
        self.index.clear();
        std::mem::take(&mut self.held)
    }

    /// A Delta partition column in which an empty string was met.
    pub fn emptied_column(&self) -> Option<&str> {
        self.emptied_column.as_deref()
    }

    fn partition_of(&mut self, keys: &RecordBatch, row: usize) -> Result<Partition> {
        let mut partition = Partition::default();
        for (field, array) in keys.schema_ref().fields().iter().zip(keys.columns()) {
            let mut text = Vec::new();
            if array.logical_nulls().is_none_or(|nulls| nulls.is_valid(row)) {
                plain_text(field, array)?(row, &mut text);
                if text.is_empty() && self.for_delta {
                    self.emptied_column = Some(field.name().clone());
                }
            }
            let mut text = String::from_utf8_lossy(&text).into_owned();
            if self.for_delta {
                if let DataType::Timestamp(_, None) = field.data_type() {
                    text = text.replace('T', " ");
                }
                partition.values.push(text);
                continue;
            }
            let name = names::partition_folder(field.name(), &text);
            if name.len() > MAX_FOLDER_NAME_BYTES {
                return Err(Error::output(format_args!(
                    "the folder name \"{}\" is longer than {MAX_FOLDER_NAME_BYTES} bytes; partition by a column with shorter values",
                    names::excerpt(&name)
                )));
            }
            partition.folder += &format!("{name}/");
        }
        if self.for_delta {
            let columns = keys.schema_ref().fields().iter().map(|field| field.name().as_str());
            partition.folder = names::delta_partition_path(columns.zip(partition.values.iter().map(String::as_str)));
        }
        Ok(partition)
    }
}
