//! A Parquet footer, read as leniently as other engines read it.

use std::ops::Range;

use deltasplit_common::panics::catch_damage;
use deltasplit_common::{Error, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy,
};

use super::thrift::{Expected, Reader};

/// The bytes after the footer: its length and the magic number.
pub const TAIL_BYTES: u64 = 8;

/// The field types of those structs in `parquet.thrift` into which some writers have put fields of their own.
mod layout {
    use super::Expected::{self, Binary, Bool, I16, I32, I64, List, Struct};

    const OTHER: Expected = Struct(&[]);
    const STATISTICS: Expected = Struct(&[Binary, Binary, I64, I64, Binary, Binary, Bool, Bool, I64]);
    #[rustfmt::skip]
    const COLUMN: Expected = Struct(&[
        I32, List(&I32), List(&Binary), I32, I64, I64, I64, List(&OTHER), I64, I64, I64, STATISTICS, List(&OTHER),
        I64, I32, OTHER, OTHER,
    ]);
    const CHUNK: Expected = Struct(&[Binary, I64, COLUMN, I64, I32, I64, I32, OTHER, Binary]);
    const ROW_GROUP: Expected = Struct(&[List(&CHUNK), I64, I64, List(&OTHER), I64, I64, I16]);
    const SCHEMA_ELEMENT: Expected = Struct(&[I32, I32, I32, Binary, I32, I32, I32, I32, I32, OTHER]);
    pub const FILE: Expected =
        Struct(&[I32, List(&SCHEMA_ELEMENT), I64, List(&ROW_GROUP), List(&OTHER), Binary, List(&OTHER), OTHER, Binary]);
}

pub fn not_parquet() -> Error {
    Error::table("it is cut short, damaged or not Parquet: it does not end in a Parquet footer")
}

/// Where the footer lies in a file of `len` bytes that ends in `tail`.
pub fn locate(tail: &[u8], len: u64) -> Result<Range<u64>> {
    let tail = FooterTail::try_from(tail).map_err(|_| not_parquet())?;
    if tail.is_encrypted_footer() {
        return Err(Error::table("it uses Parquet encryption, which deltasplit cannot read"));
    }
    let end = len.checked_sub(TAIL_BYTES).ok_or_else(not_parquet)?;
    Ok(end.checked_sub(tail.metadata_length() as u64).ok_or_else(not_parquet)?..end)
}

pub fn decode(footer: &[u8], with_statistics: bool) -> Result<ParquetMetaData> {
    let statistics = if with_statistics { ParquetStatisticsPolicy::KeepAll } else { ParquetStatisticsPolicy::SkipAll };
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(statistics)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let decode = |footer: &[u8]| -> Result<_> {
        Ok(catch_damage(|| ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options)))??)
    };
    // Thrift's own readers skip a field of an unexpected type, but the parquet crate fails. So retry without those.
    let metadata = decode(footer).or_else(|error| {
        let mut known = Vec::new();
        Reader(footer).copy_expected(&layout::FILE, &mut known).and_then(|()| decode(&known).ok()).ok_or(error)
    })?;
    check(&metadata)?;
    without_false_dictionaries(metadata)
}

fn check(metadata: &ParquetMetaData) -> Result<()> {
    let is_sound = |chunk: &ColumnChunkMetaData| {
        let dictionary = chunk.dictionary_page_offset().unwrap_or(0);
        [dictionary, chunk.data_page_offset(), chunk.compressed_size()].iter().all(|number| *number >= 0)
    };
    let mut groups = metadata.row_groups().iter();
    match groups.all(|group| group.num_rows() >= 0 && group.columns().iter().all(is_sound)) {
        true => Ok(()),
        false => Err(Error::table("its footer is damaged: a row group has a negative row count, offset or size")),
    }
}

/// Some writers give an offset of 0, or one past the first data page, for a dictionary that is not there.
fn has_false_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    chunk.dictionary_page_offset().is_some_and(|offset| offset == 0 || (1..offset).contains(&chunk.data_page_offset()))
}

fn without_false_dictionaries(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    if !metadata.row_groups().iter().flat_map(|group| group.columns()).any(has_false_dictionary) {
        return Ok(metadata);
    }
    let mut builder = metadata.into_builder();
    let mut groups = builder.take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).filter(|chunk| has_false_dictionary(chunk)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok(builder.set_row_groups(groups).build())
}
