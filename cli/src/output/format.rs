//! The formats that rows can be written in.

use clap::ValueEnum;
use deltasplit_proto::{Compression, Format, Output, Read};

use super::table::{DEFAULT_TABLE_ROWS, MAX_TABLE_ROWS};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum RowFormat {
    Table,
    Ndjson,
    Csv,
    CsvExcel,
    Arrow,
    Parquet,
    Delta,
}

impl RowFormat {
    /// A table is drawn from Arrow.
    pub fn stored_as(self) -> Format {
        match self {
            Self::Ndjson => Format::Ndjson,
            Self::Csv => Format::Csv,
            Self::CsvExcel => Format::CsvExcel,
            Self::Arrow | Self::Table => Format::Arrow,
            Self::Parquet => Format::Parquet,
            Self::Delta => Format::Delta,
        }
    }

    /// How workers are to encode rows that the client writes.
    pub fn sent_as(self, compression: Compression) -> Output {
        let (format, codec) = match self {
            Self::Arrow => (Format::Arrow, compression),
            Self::Parquet => (Format::Arrow, Compression::None),
            other => (other.stored_as(), Compression::None),
        };
        Output { format: format.into(), compression: codec.into(), ..Output::default() }
    }

    /// Keeps a table from reading more than it shows, and returns how many rows that is.
    pub fn limit_rows(self, read: &mut Read) -> u64 {
        let shown = read.limit.unwrap_or(DEFAULT_TABLE_ROWS).min(MAX_TABLE_ROWS);
        if self == Self::Table && read.limit != Some(shown) {
            // One more, to know whether there are more.
            read.limit = Some(shown + 1);
        }
        shown
    }
}
