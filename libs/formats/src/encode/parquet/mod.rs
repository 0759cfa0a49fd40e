//! Parquet output, a row group at a time, so that row groups can be encoded apart from their file.

mod chunk;
mod decimals;
mod flat;
mod floats;
mod hybrid;
mod leaf;
mod numbers;
#[cfg(test)]
mod tests;
mod texts;

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
pub use chunk::EncodedChunk;
use deltasplit_proto::Compression;
use flat::FlatEncoder;
use floats::FooterWriter;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression as Codec;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

pub const MAX_GROUP_ROWS: usize = 1 << 18;
/// About what a leaf takes in memory until its file is closed: once in the schema, and once for each row group.
const FOOTER_ENTRY_BYTES: usize = 768;

/// Writes a Parquet file. It embeds no Arrow schema, which would make readers use string views that older ones lack.
pub struct ParquetWriter<W: Write + Send> {
    file: SerializedFileWriter<FooterWriter<W>>,
    /// Makes the parquet crate's writers, for just the fields that have no flat encoder, since they are costly to make.
    general: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    codec: Codec,
}

pub struct GroupEncoder {
    /// One for each field.
    fields: Vec<FieldEncoder>,
    rows: usize,
}

enum FieldEncoder {
    Flat(Box<dyn FlatEncoder>),
    /// The parquet crate's writers, one for each leaf of the field.
    General(Vec<ArrowColumnWriter>),
}

pub fn codec(compression: Compression) -> Codec {
    match compression {
        Compression::Default | Compression::Snappy => Codec::SNAPPY,
        Compression::None => Codec::UNCOMPRESSED,
        Compression::Gzip => Codec::GZIP(Default::default()),
        Compression::Zstd => Codec::ZSTD(Default::default()),
        Compression::Lz4 => Codec::LZ4_RAW,
    }
}

pub fn stored_schema(schema: &SchemaRef) -> Result<SchemaDescriptor> {
    ArrowSchemaConverter::new().convert(schema)
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(out: W, schema: &SchemaRef, compression: Compression) -> Result<Self> {
        let properties = WriterProperties::builder().set_compression(codec(compression)).build();
        let out = FooterWriter { out, footer: None };
        let (stored, properties, codec) = (stored_schema(schema)?, Arc::new(properties), codec(compression));
        let is_general = |leaf: &usize| {
            let field = schema.field(stored.get_column_root_idx(*leaf));
            flat::encoder(field.data_type(), stored.column(*leaf), codec).is_none()
        };
        let mut others: Vec<_> =
            (0..stored.num_columns()).filter(is_general).map(|leaf| stored.get_column_root_idx(leaf)).collect();
        others.dedup();
        let others = Arc::new(schema.project(&others)?);
        let pattern =
            SerializedFileWriter::new(std::io::sink(), stored_schema(&others)?.root_schema_ptr(), properties.clone())?;
        Ok(Self {
            general: ArrowRowGroupWriterFactory::try_new(&pattern, others)?,
            file: SerializedFileWriter::new(out, stored.root_schema_ptr(), properties)?,
            schema: schema.clone(),
            codec,
        })
    }

    pub fn start_group(&self) -> Result<GroupEncoder> {
        let (stored, mut fields) = (self.file.schema_descr(), Vec::new());
        let mut writers = self.general.create_column_writers(0)?.into_iter();
        for leaf in 0..stored.num_columns() {
            let field = stored.get_column_root_idx(leaf);
            match fields.get_mut(field) {
                Some(FieldEncoder::General(earlier)) => earlier.extend(writers.next()),
                _ => {
                    let flat = flat::encoder(self.schema.field(field).data_type(), stored.column(leaf), self.codec);
                    fields.push(
                        flat.map_or_else(|| FieldEncoder::General(Vec::from_iter(writers.next())), FieldEncoder::Flat),
                    );
                }
            }
        }
        Ok(GroupEncoder { fields, rows: 0 })
    }

    /// Appends a row group. `chunks` must have one chunk for each leaf, in order.
    pub fn append(&mut self, chunks: impl IntoIterator<Item = Result<EncodedChunk>>) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for chunk in chunks {
            match chunk? {
                EncodedChunk::General(mut chunk) => {
                    floats::conform_bounds(chunk.close_mut())?;
                    chunk.append_to_row_group(&mut group)?;
                }
                EncodedChunk::Raw { data, metadata } => {
                    let (bytes_written, rows_written) = (data.len() as u64, metadata.num_values() as u64);
                    let (bloom_filter, column_index, offset_index) = (None, None, None);
                    let mut close = ColumnCloseResult {
                        bytes_written,
                        rows_written,
                        metadata: *metadata,
                        bloom_filter,
                        column_index,
                        offset_index,
                    };
                    floats::conform_bounds(&mut close)?;
                    group.append_column(&data, close)?;
                }
            }
        }
        group.close().map(drop)
    }

    pub fn size_bytes(&self) -> u64 {
        self.file.bytes_written() as u64
    }

    /// The estimated memory held for the footer: that for the schema, and that for the row groups so far.
    pub fn footer_bytes(&self) -> (usize, usize) {
        let each = self.file.schema_descr().num_columns() * FOOTER_ENTRY_BYTES;
        (each, each * self.file.flushed_row_groups().len())
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.file.inner_mut().out
    }

    pub fn finish(mut self) -> Result<W> {
        let leaves = self.file.schema_descr().num_columns();
        self.file.inner_mut().footer = Some(Vec::new());
        self.file.into_inner()?.finish(leaves)
    }
}

impl GroupEncoder {
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        for ((encoder, field), column) in self.fields.iter_mut().zip(batch.schema_ref().fields()).zip(batch.columns()) {
            match encoder {
                FieldEncoder::Flat(encoder) => encoder.write(column)?,
                FieldEncoder::General(writers) => {
                    compute_leaves(field, column)?
                        .iter()
                        .zip(writers)
                        .try_for_each(|(leaf, writer)| writer.write(leaf))?;
                }
            }
        }
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The row group's size in memory, and its estimated size in the file.
    pub fn size_bytes(&self) -> (usize, usize) {
        let sizes = self.fields.iter().map(|encoder| match encoder {
            FieldEncoder::Flat(encoder) => encoder.size_bytes(),
            FieldEncoder::General(writers) => (
                writers.iter().map(ArrowColumnWriter::memory_size).sum(),
                writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum(),
            ),
        });
        sizes.fold((0, 0), |total, size| (total.0 + size.0, total.1 + size.1))
    }

    pub fn finish(self) -> impl Iterator<Item = Result<EncodedChunk>> {
        self.fields.into_iter().flat_map(|encoder| match encoder {
            FieldEncoder::Flat(encoder) => vec![encoder.finish()],
            FieldEncoder::General(writers) => {
                writers.into_iter().map(|writer| writer.close().map(Box::new).map(EncodedChunk::General)).collect()
            }
        })
    }
}
