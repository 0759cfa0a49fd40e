//! The one path by which anything is written to a table's log.
//!
//! A writer describes its commit as a [`Transaction`]: what it read, and the actions to write. [`commit`]
//! holds it to the table's protocol, asks the pure [`ConflictChecker`] about each commit that has landed since
//! it read, and writes the next log file if that is still absent. Everything but the checker blocks.

mod attempts;
mod conflict;
mod hooks;
mod log_file;
#[cfg(test)]
mod tests;
mod transaction;

pub use attempts::{Committed, adopt, check, commit, flush_log, open_for_writing};
pub use conflict::{Conflict, ConflictChecker, ConflictKind};
pub use transaction::{Domain, FileSet, Isolation, PartitionFilter, Reads, Transaction};
