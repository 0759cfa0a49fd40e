//! A data file's footer.

use deltasplit_common::{Error, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy,
};

use super::source::Source;

pub async fn read(source: &Source, with_statistics: bool) -> Result<ParquetMetaData> {
    let not_parquet = || Error::table("it is cut short, damaged or not Parquet: it does not end in a Parquet footer");
    let end = source.len().checked_sub(8).ok_or_else(not_parquet)?;
    let tail = FooterTail::try_from(&source.read(end..source.len()).await?[..]).map_err(|_| not_parquet())?;
    if tail.is_encrypted_footer() {
        return Err(Error::table("it uses Parquet encryption, which deltasplit cannot read"));
    }
    let start = end.checked_sub(tail.metadata_length() as u64).ok_or_else(not_parquet)?;
    let statistics = if with_statistics { ParquetStatisticsPolicy::KeepAll } else { ParquetStatisticsPolicy::SkipAll };
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(statistics)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    mend(ParquetMetaDataReader::decode_metadata_with_options(&source.read(start..end).await?, Some(&options))?)
}

/// Some writers give an offset of 0, or one past the first data page, for a dictionary that is not there.
fn has_false_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    chunk.dictionary_page_offset().is_some_and(|offset| offset == 0 || (1..offset).contains(&chunk.data_page_offset()))
}

fn mend(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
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
