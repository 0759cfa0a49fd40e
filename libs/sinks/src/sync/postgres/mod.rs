//! PostgreSQL as a sync's target.
//!
//! Workers `COPY` into a staging table of the run's own. Each attempt is one transaction that also enters its task in a
//! list, so a task counts once however often it is run. One last transaction moves the position, if it is still where
//! it was, alters the target, and applies the staged rows. A new target is its staging table, renamed.

mod alter;
mod apply;
mod binary;
mod connect;
mod session;
mod staging;
mod target;
mod tls;
mod transfer;
mod types;

pub use target::Target;
pub use transfer::{Writer, read_rows};
