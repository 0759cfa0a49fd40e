//! Opens snapshots, plans them into splits, schedules those on workers, and keeps the jobs.

pub mod cluster;
mod console;
mod delta;
mod dispatch;
mod filter;
pub mod flight;
mod folder;
pub mod http;
mod jobs;
mod plan;
mod reports;
pub mod scheduler;
pub mod state;
mod tasks;
mod timeline;
pub mod views;

pub use jobs::{Leader, Metrics, Settings, fingerprint};
pub use plan::batches::{Batches, Extent, Offset};
