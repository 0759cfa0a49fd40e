//! Druid's ingestion specs: reading them, and turning a table's rows into the rows that Druid would
//! ingest. Arrow goes in and comes out, and nothing here performs I/O.
//!
//! A [`Spec`] is parsed once in the coordinator and once in each task. Bound to a table's schema it is an
//! [`Ingestion`], which says what to read and what comes out. [`Shaping`] is the step that applies it.
//!
//! ```
//! use deltasplit_common::schema::{Field, Schema, Type};
//! use deltasplit_druid::{Ingestion, Spec};
//!
//! let spec = Spec::parse(
//!     r#"{"ioConfig": {"inputSource": {"type": "delta", "tablePath": "/lake/sales"}},
//!         "dataSchema": {"dataSource": "sales", "timestampSpec": {"column": "at"},
//!                        "dimensionsSpec": {"dimensions": ["shop"]}}}"#,
//! )?;
//! let table = Schema { fields: vec![Field::new("at", Type::Timestamp), Field::new("shop", Type::String)] };
//! let ingestion = Ingestion::new(spec, &table, 0)?;
//! assert!(ingestion.schema().fields().iter().map(|field| field.name()).eq(["__time", "shop"]));
//! # Ok::<(), deltasplit_common::Error>(())
//! ```

mod dimension;
mod expr;
mod filter;
mod input_filter;
mod json;
mod load_spec;
mod metric;
mod pattern;
mod pruning;
mod sample;
mod shape;
mod spec;
mod steps;
mod time;
mod timestamp;
mod value;
mod vector;

pub use input_filter::bind as bind_input_filter;
pub use json::{MAX_SPEC_BYTES, parse as parse_json, strict as strict_json};
pub use sample::sample;
pub use shape::Ingestion;
pub use spec::{DataSchema, InputSource, Spec, Tuning};
pub use steps::{LineBreakWarning, Shaping};
pub use time::parse_interval;

/// The name of the parsed timestamp, in specs and in the output.
pub const TIME: &str = "__time";
