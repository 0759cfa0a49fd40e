//! Opens snapshots, plans them into splits, schedules those on workers, and keeps the jobs.

mod api;
pub mod catalog;
pub mod cluster;
mod console;
mod delta;
mod digest;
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
mod table;
mod tasks;
pub mod text_file;
mod timeline;
pub mod views;

pub use api::CoordinatorApi;
pub use jobs::{Leader, Metrics, Settings, fingerprint};
pub use plan::batches::{Batches, Extent, Offset};
