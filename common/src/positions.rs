//! How a statement tells rows apart: by the number that it gives their file, and their physical place in that.

use bytes::Bytes;
use roaring::RoaringTreemap;

use crate::{Error, Result};

/// Columns that a statement's tables have beside their own.
pub const POSITION: &str = "_deltasplit_position";
/// The row id and the commit version that a row has unless its file stores others.
pub const FRESH_ROW_ID: &str = "_deltasplit_row_id";
pub const FRESH_VERSION: &str = "_deltasplit_version";
/// In the metadata of the columns that store those others: the name of the column that they override.
pub const OVERRIDES: &str = "deltasplit.overrides";

/// In the metadata of the target's partition columns.
pub const IS_PARTITION: &str = "deltasplit.partition";

/// What a statement does to a row that it has hit.
pub const KEEP: i32 = 0;
pub const DELETE: i32 = 1;
pub const UPDATE: i32 = 2;

pub fn first_in(file: usize) -> u64 {
    (file as u64) << 32
}

pub fn encode(positions: &RoaringTreemap) -> Bytes {
    let mut bytes = Vec::with_capacity(positions.serialized_size());
    positions.serialize_into(&mut bytes).expect("memory can be written to");
    bytes.into()
}

pub fn decode(bytes: &[u8]) -> Result<RoaringTreemap> {
    if bytes.is_empty() {
        return Ok(RoaringTreemap::new());
    }
    RoaringTreemap::deserialize_from(bytes).map_err(|error| Error::internal(format_args!("damaged positions: {error}")))
}
