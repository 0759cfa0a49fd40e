//! The output formats.
//!
//! Arrow, NDJSON and CSV are a header, then batches that were each encoded on their own, then a
//! trailer. Workers encode, and whoever writes the output only has to put the pieces end to end.

mod compression;
mod csv;
mod ipc;
pub mod parquet;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
pub use compression::{Compressor, extension, validate};
use deltasplit_common::text::json;
use deltasplit_common::{Error, Result};
use deltasplit_proto::{Compression, CsvOptions, Format};
pub use ipc::{IpcDecoder, compact, decode_schema, encode_schema, frame, unframe};

/// Encodes batches for one of the formats that can be concatenated.
pub enum Encoder {
    Arrow(Box<ipc::IpcEncoder>),
    Ndjson,
    Csv(SchemaRef, Box<csv::CsvEncoder>),
}

impl Encoder {
    /// `compression` matters only to Arrow, which compresses inside its messages.
    pub fn new(format: Format, compression: Compression, csv: Option<&CsvOptions>, schema: &SchemaRef) -> Result<Self> {
        match format {
            Format::Arrow => Ok(Self::Arrow(Box::new(ipc::IpcEncoder::new(schema, compression)?))),
            Format::Ndjson => Ok(Self::Ndjson),
            Format::Csv | Format::CsvExcel => {
                Ok(Self::Csv(schema.clone(), Box::new(csv::CsvEncoder::new(csv, format == Format::CsvExcel)?)))
            }
            Format::Parquet | Format::Delta => {
                Err(Error::request("Parquet cannot be streamed in pieces; ask for Arrow, or a folder"))
            }
        }
    }

    pub fn header(&self) -> Bytes {
        match self {
            Self::Arrow(encoder) => encoder.header(),
            Self::Ndjson => Bytes::new(),
            Self::Csv(schema, encoder) => encoder.header(schema).into(),
        }
    }

    pub fn encode(&mut self, batch: &RecordBatch, out: &mut Vec<Bytes>) -> Result<()> {
        match self {
            Self::Arrow(encoder) => encoder.encode(batch, out)?,
            Self::Ndjson => out.push(json::lines(batch)?.into()),
            Self::Csv(_, encoder) => out.push(encoder.lines(batch)?.into()),
        }
        Ok(())
    }

    /// The bytes that end a complete output.
    pub fn trailer(&self) -> &'static [u8] {
        if matches!(self, Self::Arrow(_)) { ipc::END } else { b"" }
    }

    /// The bytes that end a failed output so that its reader fails too, where the format allows that.
    pub fn broken_trailer(&self) -> &'static [u8] {
        if matches!(self, Self::Arrow(_)) { ipc::TRUNCATED_MESSAGE } else { b"" }
    }
}
