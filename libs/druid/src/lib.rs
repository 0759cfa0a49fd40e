//! Druid's ingestion specs: reading them, and turning a table's rows into the rows that Druid would
//! ingest. Arrow in, Arrow out, and no I/O.

mod dimension;
mod expr;
mod filter;
mod json;
mod load_spec;
mod metric;
mod pattern;
mod pruning;
mod sample;
mod shape;
mod spec;
mod time;
mod timestamp;
mod value;
mod vector;

pub use json::{MAX_SPEC_BYTES, parse as parse_json, strict as strict_json};
pub use load_spec::line_break_warning;
pub use sample::sample;
pub use shape::{Ingestion, Shaped};
pub use spec::{DataSchema, InputSource, Spec, Tuning};
pub use time::parse_interval;

/// The name of the parsed timestamp, in specs and in the output.
pub const TIME: &str = "__time";
