//! Binds SQL conditions and Druid's filters to a schema, giving one typed predicate.

mod druid;
mod sql;

use deltasplit_common::predicate::{MAX_DEPTH, Predicate};
use deltasplit_common::schema::Schema;
use deltasplit_common::terms::{FILTER, WHERE};
use deltasplit_common::{Error, Result};
use deltasplit_proto::Read;
pub use sql::tokenize;

pub const MAX_FILTER_BYTES: usize = 4 << 20;
/// The SQL parser makes a chain of conditions into a tree as deep as the chain is long, and drops
/// it recursively. Only the pages that are touched take memory.
const STACK_BYTES: usize = 256 << 20;

pub fn bind(read: &Read, schema: &Schema) -> Result<Predicate> {
    if read.where_sql.is_none() && read.filter_json.is_none() {
        return Ok(Predicate::TRUE);
    }
    let one = |option: deltasplit_common::terms::Term,
               text: &Option<String>,
               bind: &dyn Fn(&str) -> Result<Predicate>| match text {
        None => Ok(Predicate::TRUE),
        Some(text) if text.len() > MAX_FILTER_BYTES => Err(too_large().context(option)),
        Some(text) => bind(text).map_err(|error| error.context(option)),
    };
    let both = || {
        let from_sql = one(WHERE, &read.where_sql, &|text| sql::bind(text, schema, read.now_micros))?;
        Ok(Predicate::and([from_sql, one(FILTER, &read.filter_json, &|text| druid::bind(text, schema))?]))
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, both);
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

fn too_deep() -> Error {
    Error::request(format_args!(
        "the filter is nested deeper than the limit of {MAX_DEPTH} levels; put the operands of and, or or IN side by side"
    ))
}
