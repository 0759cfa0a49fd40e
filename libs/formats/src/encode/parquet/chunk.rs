//! A column chunk that is ready to be put into a file.

use bytes::Bytes;
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::file::metadata::ColumnChunkMetaData;

pub enum EncodedChunk {
    /// An encoded chunk as bytes. The offsets in `metadata` count from the start of `data`.
    Raw {
        data: Bytes,
        metadata: Box<ColumnChunkMetaData>,
    },
    General(Box<ArrowColumnChunk>),
}
