//! The formats that rows can be written in.

use clap::ValueEnum;
use deltasplit_proto::{Compression, CsvOptions, Format, Output, Read};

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

/// How the client is to write rows.
#[derive(Clone)]
pub struct Encoding {
    pub format: RowFormat,
    pub compression: Compression,
    pub csv: Option<CsvOptions>,
}

impl Encoding {
    /// How workers are to encode those rows.
    pub fn sent_as(&self) -> Output {
        let (format, codec) = match self.format {
            RowFormat::Arrow => (Format::Arrow, self.compression),
            RowFormat::Parquet => (Format::Arrow, Compression::None),
            other => (other.stored_as(), Compression::None),
        };
        Output { format: format.into(), compression: codec.into(), csv: self.csv.clone(), ..Output::default() }
    }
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
