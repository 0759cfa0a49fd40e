//! Limits on the size and depth of a filter, in SQL or JSON, and a stack that is deep enough to parse one.

use super::{MAX_DEPTH, Predicate};
use crate::{Error, Result};

pub const MAX_FILTER_BYTES: usize = 4 << 20;
/// The SQL parser makes a chain of conditions into a tree as deep as the chain is long, and drops
/// it recursively. Only the pages that are touched take memory.
const STACK_BYTES: usize = 256 << 20;

/// Checks the size of the filter `text`, and runs `bind` on it on a thread with a large stack.
pub fn within_limits(text: &str, bind: impl FnOnce(&str) -> Result<Predicate> + Send) -> Result<Predicate> {
    if text.len() > MAX_FILTER_BYTES {
        return Err(too_large());
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || bind(text));
        let thread =
            thread.map_err(|error| Error::internal(format_args!("cannot start a thread for the filter: {error}")))?;
        thread.join().map_err(|payload| Error::bug(&*payload))?
    })
}

pub fn too_large() -> Error {
    Error::request(format_args!(
        "the filter is larger than the limit of {} MiB; divide it among several jobs",
        MAX_FILTER_BYTES >> 20
    ))
}

pub fn too_deep() -> Error {
    Error::request(format_args!(
        "the filter is nested deeper than the limit of {MAX_DEPTH} levels; put the operands of and, or or IN side by side"
    ))
}
