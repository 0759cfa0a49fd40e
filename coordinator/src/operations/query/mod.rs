//! The operation that answers a statement in SQL.

mod catalog;
mod files;
mod operation;
mod reports;
mod stages;

pub use catalog::{OpenTables, Scanned, StatementTables};
pub use operation::{QueryOperation, describe};
pub use stages::{PlannedQuery, Spills};
