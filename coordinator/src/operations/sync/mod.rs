//! The operation that brings a copy up to a table's latest version, or compares the two.
//!
//! It runs as a statement does, as blocking code that hands out stages. It reads the position from the target, so a run
//! that is repeated, or that loses to another, simply starts from wherever the target then is.

mod database;
mod delta;
mod netting;
mod operation;
mod planning;
mod report;
mod retrying;
mod source;
mod verify;

pub use operation::{SyncOperation, check_sync, target_of};
pub use report::SyncReport;
