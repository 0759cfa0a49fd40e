//! A summary of each column in place of the rows: nulls, bounds, distinct values, quantiles and the commonest values.
//!
//! Each task gives a sketch of every column, and the committer merges them and sends its client one JSON document.
//! Merging gives the same in any order, so the document does not depend on the workers or on retries.

mod distinct;
mod fields;
mod key;
mod sink;
mod sketch;
mod summary;

pub use distinct::DistinctWriter;
pub use sink::{ProfileSink, ProfileWriter};
