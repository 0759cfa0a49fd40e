//! Reads back the rows that an earlier stage has spooled.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use deltasplit_common::positions;
use deltasplit_common::{Error, RELEASE, Result};
use deltasplit_formats::encode::{IpcDecoder, decode_schema};
use deltasplit_proto::{Merge, Segment, Spool, SpooledRows};
use deltasplit_sql::{Batches, Input};
use deltasplit_storage::{self as storage, Storage};
use tokio::runtime::Handle;

use super::bucket::{BucketSource, fetch_block};
use super::source::SourceContext;

const BLOCK_BYTES: u64 = 4 << 20;

pub fn open(spool: Spool, context: &SourceContext) -> Result<BucketSource> {
    let inputs = inputs(spool.segments.unwrap_or_default(), &context.stores.output)?;
    let mut batches = inputs.iter().map(|open| open()).collect::<Result<Vec<_>>>()?.into_iter().flatten();
    Ok(BucketSource::new(decode_schema(&spool.schema)?, context.cursor, move || batches.next().transpose()))
}

/// One for each task that spooled any rows.
pub fn inputs(spool: Merge, storage: &Arc<Storage>) -> Result<Vec<Input>> {
    if let Some(other) = spool.releases.iter().find(|release| *release != RELEASE) {
        return Err(Error::output(format_args!(
            "a query cannot mix workers of releases {other} and {RELEASE}; run it again when all have the same"
        )));
    }
    let input = |segment: Segment| {
        let (storage, folder) = (storage.clone(), spool.scratch_folder.clone());
        Arc::new(move || read(segment.clone(), &folder, &storage)) as Input
    };
    Ok(spool.segments.iter().cloned().map(input).collect())
}

/// The `wanted` columns, of which the last possible one is the rows' positions.
pub fn numbered(rows: SpooledRows, wanted: Vec<usize>, storage: &Arc<Storage>) -> Result<Batches> {
    let (skipped, mut next) = (positions::decode(&rows.skipped)?, rows.first_position);
    let batches =
        inputs(rows.spool.unwrap_or_default(), storage)?.iter().map(|open| open()).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(batches.into_iter().flatten().map(move |batch| {
        let batch = batch?;
        let own = next..next + batch.num_rows() as u64;
        next = own.end;
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(own.clone().map(|position| position as i64)));
        let all =
            RecordBatch::try_from_iter(batch.columns().iter().chain([&numbers]).map(|column| ("", column.clone())))?
                .project(&wanted)?;
        if skipped.is_empty() {
            return Ok(all);
        }
        Ok(filter_record_batch(&all, &BooleanArray::from_iter(own.map(|position| Some(!skipped.contains(position)))))?)
    })))
}

fn read(segment: Segment, folder: &str, storage: &Storage) -> Result<Batches> {
    let blocks: Box<dyn Iterator<Item = Result<bytes::Bytes>> + Send> = match segment.range {
        None => Box::new(std::iter::once(Ok(segment.data))),
        Some(range) => {
            let object =
                Handle::current().block_on(storage.open(&storage::parse_folder_url(folder)?))?.child(&segment.file)?;
            Box::new((range.start..range.end).step_by(BLOCK_BYTES as usize).map(move |start| {
                Handle::current().block_on(fetch_block(&object, start..range.end.min(start + BLOCK_BYTES)))
            }))
        }
    };
    let mut decoder = IpcDecoder::default();
    Ok(Box::new(blocks.flat_map(move |block| match block.and_then(|block| decoder.decode([block])) {
        Ok(batches) => batches.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    })))
}
