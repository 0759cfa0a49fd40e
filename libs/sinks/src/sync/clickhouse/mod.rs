//! ClickHouse as a sync's target.
//!
//! Workers insert straight into a `ReplacingMergeTree`, whose readers say `FINAL`. A row's version is an epoch and the
//! source's commit, so writing it again changes nothing. There are no transactions: a batch is checked, then recorded as
//! pending, then written, and whoever finds it pending finishes that same batch before any other.

mod http;
mod row_binary;
mod state;
mod target;
mod transfer;
mod types;

pub use target::Target;
pub use transfer::{Writer, read_rows};
