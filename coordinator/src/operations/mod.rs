//! What jobs do. An operation gives stages from a request and a snapshot, and knows no workers, retries or etcd.

mod assemble;
mod binding;
mod ingest;
mod operation;
mod planner;
pub(crate) mod reports;
mod rollup;
mod scan;

pub use assemble::{Assemble, Assembly, Resources, assemble, fingerprint};
pub use operation::{Observer, Operation, Plan, Role, Stage};
pub use planner::Planner;
pub use scan::ScanOperation;
