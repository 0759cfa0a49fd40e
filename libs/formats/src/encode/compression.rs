//! What goes with a format when it is stored: its codec and its file extension.

use std::io::{self, Write};

use deltasplit_common::terms::{COMPRESSION, FORMAT_CSV};
use deltasplit_common::{Error, Result};
use deltasplit_proto::{Compression, CsvOptions, Format};

use super::csv::CsvEncoder;

/// Refuses a codec or options that the format has no place for.
pub fn validate(format: Format, compression: Compression, csv: Option<&CsvOptions>) -> Result<()> {
    use Compression::{Gzip, Lz4, Snappy};
    if matches!(format, Format::Csv | Format::CsvExcel) {
        CsvEncoder::new(csv, format == Format::CsvExcel)?;
    } else if csv.is_some() {
        return Err(Error::request(format_args!(
            "a delimiter, a header and a text for null are for CSV; add {FORMAT_CSV}"
        )));
    }
    match (format, compression) {
        (Format::Arrow, Snappy | Gzip) => {
            Err(Error::request(format_args!("{COMPRESSION} for arrow is none, zstd or lz4")))
        }
        (Format::Ndjson | Format::Csv | Format::CsvExcel, Snappy | Lz4) => {
            Err(Error::request(format_args!("{COMPRESSION} for ndjson and csv is none, gzip or zstd")))
        }
        _ => Ok(()),
    }
}

pub fn extension(format: Format, compression: Compression, csv: Option<&CsvOptions>) -> String {
    let name = match format {
        Format::Parquet | Format::Delta => return "parquet".to_owned(),
        Format::Arrow => return "arrow".to_owned(),
        Format::Ndjson => "ndjson",
        Format::Csv | Format::CsvExcel if csv.is_some_and(|csv| csv.delimiter == "\t") => "tsv",
        Format::Csv | Format::CsvExcel => "csv",
    };
    match compression {
        Compression::Gzip => format!("{name}.gz"),
        Compression::Zstd => format!("{name}.zst"),
        _ => name.to_owned(),
    }
}

/// Compresses a whole text file. Parquet and Arrow compress inside, so they pass through.
pub enum Compressor<W: Write> {
    Plain(W),
    Gzip(Box<flate2::write::GzEncoder<W>>),
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Compressor<W> {
    pub fn new(format: Format, compression: Compression, out: W) -> io::Result<Self> {
        Ok(match compression {
            _ if matches!(format, Format::Arrow | Format::Parquet) => Self::Plain(out),
            Compression::Gzip => Self::Gzip(Box::new(flate2::write::GzEncoder::new(out, Default::default()))),
            Compression::Zstd => Self::Zstd(zstd::Encoder::new(out, 0)?),
            _ => Self::Plain(out),
        })
    }

    pub fn get_mut(&mut self) -> &mut W {
        match self {
            Self::Plain(out) => out,
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Zstd(encoder) => encoder.get_mut(),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(out) => out,
            Self::Gzip(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }

    /// Writes the pieces in order, with as few system calls as it can.
    pub fn write_pieces(&mut self, pieces: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let out = self.writer();
        let filled = pieces.iter().map(AsRef::as_ref).filter(|piece| !piece.is_empty());
        let mut slices: Vec<_> = filled.map(io::IoSlice::new).collect();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            match out.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => io::IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(out) => Ok(out),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
