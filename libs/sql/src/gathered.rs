//! The small results that one query of a statement hands to the next.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use deltasplit_common::Result;
use deltasplit_proto::StatementPart;

pub fn batches(part: &StatementPart) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for stream in &part.gathered {
        batches.extend(StreamReader::try_new(&stream[..], None)?.collect::<Result<Vec<_>, _>>()?);
    }
    Ok(batches)
}
