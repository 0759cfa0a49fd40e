//! Rows that the client writes, to standard output or to one file.

mod format;
pub mod grid;
mod parquet;
mod table;
mod target;

use std::fs::File;
use std::io::Write;

use bytes::Bytes;
use deltasplit_formats::encode::{Compressor, Encoder, IpcDecoder, decode_schema};
pub use format::{Encoding, RowFormat};
pub use target::{Target, is_written_directly};

use crate::exit::Outcome;

/// Takes the pieces that workers encoded.
pub enum RowWriter {
    Pieces(Encoder, Compressor<File>),
    Parquet(Box<(IpcDecoder, parquet::ParquetFile)>),
    Table(Box<(IpcDecoder, table::Table)>, File),
}

impl RowWriter {
    /// `schema` is an Arrow IPC message. A table shows at most `table_rows`.
    pub fn new(encoding: &Encoding, schema: Bytes, out: File, table_rows: usize) -> Outcome<Self> {
        let (format, compression, mut decoder) = (encoding.format, encoding.compression, IpcDecoder::default());
        decoder.decode([schema.clone()])?;
        let schema = decode_schema(&schema)?;
        Ok(match format {
            RowFormat::Table => Self::Table(Box::new((decoder, table::Table::new(schema, table_rows))), out),
            RowFormat::Parquet => {
                Self::Parquet(Box::new((decoder, parquet::ParquetFile::new(out, schema, compression)?)))
            }
            _ => {
                let encoder = Encoder::new(format.stored_as(), compression, encoding.csv.as_ref(), &schema)?;
                let mut out = Compressor::new(format.stored_as(), compression, out)?;
                out.write_pieces(&[encoder.header()])?;
                Self::Pieces(encoder, out)
            }
        })
    }

    pub fn write(&mut self, pieces: Vec<Bytes>) -> Outcome {
        match self {
            Self::Pieces(_, out) => Ok(out.write_pieces(&pieces)?),
            Self::Parquet(state) => state.0.decode(pieces)?.into_iter().try_for_each(|batch| state.1.write(batch)),
            Self::Table(state, _) => Ok(state.0.decode(pieces)?.iter().try_for_each(|batch| state.1.add(batch))?),
        }
    }

    /// Passes on what a compressor holds back.
    pub fn flush(&mut self) -> Outcome {
        if let Self::Pieces(_, out) = self { Ok(out.flush()?) } else { Ok(()) }
    }

    pub fn finish(self) -> Outcome {
        match self {
            Self::Pieces(encoder, mut out) => {
                out.write_pieces(&[encoder.trailer()])?;
                out.finish()?;
            }
            Self::Parquet(state) => state.1.finish()?,
            Self::Table(state, mut out) => out.write_all(state.1.render(grid::width_of(&out)).as_bytes())?,
        }
        Ok(())
    }

    /// Leaves the output so that its reader cannot take it for whole, where the format allows.
    pub fn abandon(self) {
        if let Self::Pieces(encoder, mut out) = self {
            _ = out.write_pieces(&[encoder.broken_trailer()]);
            // Dropping a compressor would give the stream a proper end.
            std::mem::forget(out);
        }
    }
}

/// Writes to standard output.
pub fn print(text: impl AsRef<[u8]>) -> Outcome {
    let mut out = std::io::stdout().lock();
    out.write_all(text.as_ref())?;
    Ok(out.flush()?)
}
