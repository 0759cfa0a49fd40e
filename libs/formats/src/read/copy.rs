//! Row groups that Parquet output can take as they are, without decoding them.
//!
//! That needs every row to pass, and every column to be stored just as the output would store it.
//! The pages' headers are checked against the footer; their contents are passed on unread.

use std::sync::Arc;

use deltasplit_common::panics::catch_damage;
use deltasplit_common::{Error, Result};
use parquet::basic::ColumnOrder;
use parquet::column::page::PageReader;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::group::GroupPlan;
use super::layout::Shape;
use super::scan::{CopyTarget, FileContext};
use crate::encode::parquet::EncodedChunk;

/// Smaller row groups are better merged with their neighbours.
const MIN_BYTES: u64 = 512 << 10;
/// The largest chunk that is copied, since it is held whole in memory meanwhile.
const MAX_CHUNK_BYTES: i64 = 64 << 20;

/// The output's columns in order, each read when it is asked for.
pub type ColumnChunks<'a> = &'a mut dyn Iterator<Item = Result<EncodedChunk>>;

impl CopyTarget {
    /// The file's leaf for each of the output's columns, if the row group can be copied.
    pub(super) fn leaves(&self, plan: &GroupPlan, context: &FileContext) -> Option<Vec<usize>> {
        let (group, projection) = (context.metadata.row_group(plan.index), &context.scan.state.projection);
        let in_file = plan.rows_in_file();
        let is_whole = plan.residual.is_true() && plan.row_count() as i64 == group.num_rows();
        if !is_whole || context.hybrid.applies(false) || projection.len() != self.schema.num_columns() {
            return None;
        }
        let leaf = |(column, ours): (&deltasplit_common::schema::Column, &ColumnDescPtr)| {
            let Shape::Leaf(leaf) = context.layout.shape(column).filter(|_| column.indexes.len() == 1)? else {
                return None;
            };
            let (chunk, theirs) = (group.column(leaf.index), group.column(leaf.index).column_descr());
            let form = |column: &parquet::schema::types::ColumnDescriptor| {
                (
                    column.physical_type(),
                    column.converted_type(),
                    column.type_length().max(0),
                    column.max_def_level(),
                    column.max_rep_level(),
                )
            };
            let same = leaf.decoded == column.kind.arrow_type()
                && column.char_length.is_none()
                && form(theirs) == form(ours)
                && chunk.compression_codec() == self.codec;
            (same && chunk.compressed_size() <= MAX_CHUNK_BYTES).then_some(leaf.index)
        };
        let leaves = projection.iter().zip(self.schema.columns()).map(leaf).collect::<Option<Vec<_>>>()?;
        let bytes: u64 = leaves.iter().map(|leaf| group.column(*leaf).compressed_size() as u64).sum();
        let is_whole = || context.sample.is_none() && context.candidates(in_file).is_none();
        ((MIN_BYTES..=self.max_bytes).contains(&bytes) && is_whole()).then_some(leaves)
    }

    pub(super) fn chunk(
        &self,
        column: usize,
        leaf: usize,
        plan: &GroupPlan,
        context: &FileContext,
    ) -> Result<EncodedChunk> {
        let group = context.metadata.row_group(plan.index);
        let (theirs, ours, rows) = (group.column(leaf), self.schema.column(column), group.num_rows());
        let (start, length) = theirs.byte_range();
        let data = plan
            .bytes_of(leaf)
            .ok_or_else(|| Error::internal("a leaf was not planned"))?
            .get_bytes(start, length as usize)?;
        let mut metadata = ColumnChunkMetaData::builder(ours.clone())
            .set_compression_codec(self.codec)
            .set_encodings_mask(*theirs.encodings_mask())
            .set_num_values(rows)
            .set_total_compressed_size(theirs.compressed_size())
            .set_total_uncompressed_size(theirs.uncompressed_size())
            .set_dictionary_page_offset(theirs.dictionary_page_offset().map(|_| 0))
            .set_data_page_offset(theirs.data_page_offset() - start as i64);
        // Bounds carry over only if our footer will say that they are in the order that theirs did.
        let is_ordered = matches!(
            context.metadata.file_metadata().column_order(leaf),
            ColumnOrder::TYPE_DEFINED_ORDER(_) | ColumnOrder::IEEE_754_TOTAL_ORDER
        );
        if let Some(statistics) =
            theirs.statistics().filter(|statistics| is_ordered && !statistics.is_min_max_deprecated())
        {
            metadata = metadata.set_statistics(statistics.clone());
        }
        let metadata = metadata.build()?;
        let count_rows = || {
            let (mut pages, mut found) =
                (SerializedPageReader::new(Arc::new(data.clone()), &metadata, rows as usize, None)?, 0);
            while let Some(page) = pages.peek_next_page()? {
                found += page.num_levels.filter(|_| !page.is_dict).unwrap_or(0) as i64;
                pages.skip_next_page()?;
            }
            Ok::<_, Error>(found)
        };
        if catch_damage(count_rows)?? != rows {
            return Err(Error::table("it is damaged: a column's length differs from its row group's"));
        }
        Ok(EncodedChunk::Raw { data, metadata: Box::new(metadata) })
    }
}
