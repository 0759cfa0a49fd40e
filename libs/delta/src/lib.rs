//! Delta Lake: a table's log and snapshots, the splits that read them, and the one path that commits to them.
//!
//! - [`table`] opens a snapshot, lists its files and its commits, and writes checkpoints.
//! - [`plan`] prunes those files and packs them into splits, which a [`SplitReader`] reads.
//! - [`declaration`] is a table's schema, properties and protocol, as statements make and alter them.
//! - [`commit`] writes any actions as the next version, unless they conflict with another writer's.
//!
//! All of it blocks. A server runs it through a [`LogPool`], away from the async threads.
//!
//! ```no_run
//! use deltasplit_common::predicate::Predicate;
//! use deltasplit_delta::plan::{Packing, ScanBuilder, SplitPlan};
//! use deltasplit_proto::Read;
//!
//! # fn example(root: deltasplit_storage::Object) -> deltasplit_common::Result<()> {
//! let read = Read { columns: vec!["id".to_owned()], ..Read::default() };
//! let scan = ScanBuilder::open(root, &read)?.build(Predicate::TRUE, None)?;
//! let plan = SplitPlan::new(&scan, &read, Packing::default())?;
//! println!("version {} has {} splits", plan.id.version, plan.split_count());
//! # Ok(())
//! # }
//! ```

pub mod commit;
pub mod declaration;
pub mod deletion_vector;
mod log_pool;
pub mod plan;
pub mod repair;
mod split_reader;
pub mod sql_filter;
pub mod symlinks;
pub mod table;
pub mod vacuum;

pub use log_pool::LogPool;
pub use split_reader::SplitReader;
