//! Opens snapshots, plans them into splits, schedules those on workers, and keeps the jobs.

mod api;
pub mod cluster;
mod dispatch;
mod filter;
mod folder;
mod jobs;
mod plan;
mod reports;
mod retry;
pub mod scheduler;
mod table;
pub mod tasks;

pub use api::CoordinatorApi;
pub use jobs::{Leader, Metrics, Settings};
