//! A data file's footer.

use deltasplit_common::Result;
use parquet::file::metadata::ParquetMetaData;

use super::source::Source;
use crate::decode::footer;

pub async fn read(source: &Source, with_statistics: bool) -> Result<ParquetMetaData> {
    let start = source.len().checked_sub(footer::TAIL_BYTES).ok_or_else(footer::not_parquet)?;
    let range = footer::locate(&source.read(start..source.len()).await?, source.len())?;
    footer::decode(&source.read(range).await?, with_statistics)
}
