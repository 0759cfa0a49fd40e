//! Decodes some leaves of one row group of a checkpoint, through pages that are checked first.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use deltasplit_common::Result;
use deltasplit_common::panics::catch_damage;
use deltasplit_formats::decode::pages::{self, Chunk, OneChunk};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema};
use parquet::basic::Type as Physical;
use parquet::column::page::PageIterator;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::SchemaDescriptor;

use super::batches::BATCH_ROWS;
use super::remote::{Part, Piece};

pub struct RowGroup {
    metadata: Arc<ParquetMetaData>,
    index: usize,
    /// The column chunks fetched so far, by leaf, so that a leaf that is decoded twice is fetched once.
    fetched: HashMap<usize, Piece>,
}

impl RowGroup {
    pub fn new(metadata: Arc<ParquetMetaData>, index: usize) -> Self {
        Self { metadata, index, fetched: HashMap::new() }
    }

    pub fn stored(&self) -> &RowGroupMetaData {
        self.metadata.row_group(self.index)
    }

    pub fn decode(
        &mut self,
        part: &Part,
        leaves: &[usize],
        rows: Option<RowSelection>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let missing: Vec<_> = leaves.iter().copied().filter(|leaf| !self.fetched.contains_key(leaf)).collect();
        let ranges: Vec<_> = missing.iter().map(|leaf| self.stored().column(*leaf).byte_range()).collect();
        let pieces = part.fetch(&ranges.into_iter().map(|(start, len)| start..start + len).collect::<Vec<_>>())?;
        self.fetched.extend(missing.into_iter().zip(pieces));
        let schema = self.stored().schema_descr();
        let mut reader = catch_damage(|| {
            let mask = ProjectionMask::leaves(schema, leaves.iter().copied());
            let levels = parquet_to_arrow_field_levels(schema, mask, int96_hints(schema, leaves)?.as_ref())?;
            ParquetRecordBatchReader::try_new_with_row_groups(&levels, self, BATCH_ROWS, rows)
        })??;
        Ok(std::iter::from_fn(move || catch_damage(|| reader.next()).transpose().map(|batch| Ok(batch??))))
    }
}

/// Asks for INT96 columns in microseconds. Spark stores the bounds of timestamps as INT96, and far dates would wrap
/// around in nanoseconds.
fn int96_hints(schema: &SchemaDescriptor, leaves: &[usize]) -> Result<Option<Fields>, ParquetError> {
    fn in_micros(field: &FieldRef) -> FieldRef {
        let kind = match field.data_type() {
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(in_micros).collect()),
            DataType::Timestamp(TimeUnit::Nanosecond, None) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            _ => return field.clone(),
        };
        Arc::new(field.as_ref().clone().with_data_type(kind))
    }
    let has_int96 = leaves.iter().any(|leaf| schema.column(*leaf).physical_type() == Physical::INT96);
    has_int96.then(|| Ok(parquet_to_arrow_schema(schema, None)?.fields().iter().map(in_micros).collect())).transpose()
}

impl RowGroups for RowGroup {
    fn num_rows(&self) -> usize {
        self.stored().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let bytes =
            self.fetched.get(&leaf).ok_or_else(|| ParquetError::General(format!("leaf {leaf} was not fetched")))?;
        let chunk = Chunk { bytes: bytes.clone(), locations: None, is_whole: true };
        Ok(Box::new(OneChunk(Some(pages::open(&chunk, self.stored().column(leaf), self.num_rows(), None)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.stored()))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}
