//! The options of reads that remember where they stopped, and of `state`.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, value_parser};

use super::connection::ReportArgs;
use super::values::{duration, size};

#[derive(Args, Default)]
#[command(group = ArgGroup::new("batched").args(["state", "follow"]).multiple(true).conflicts_with_all(["limit", "count", "shard", "job_id", "replace_where"]))]
pub struct TriggerArgs {
    /// Remember the position in this folder: the first run reads the snapshot, and later ones what is new
    #[arg(long, value_name = "LOCATION", help_heading = "Incremental")]
    pub state: Option<String>,
    /// Keep reading new commits until interrupted
    #[arg(long, conflicts_with_all = ["version", "timestamp"], help_heading = "Incremental")]
    pub follow: bool,
    /// How often --follow looks for commits
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5s", requires = "follow", help_heading = "Incremental")]
    pub poll_interval: Duration,
    /// The most files in one batch
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), requires = "batched", help_heading = "Incremental")]
    pub max_files_per_trigger: Option<u64>,
    /// End a batch once its files reach this size
    #[arg(long, value_name = "BYTES", value_parser = size, requires = "batched", help_heading = "Incremental")]
    pub max_bytes_per_trigger: Option<u64>,
    /// Pipe each batch into this shell command, and advance only if it succeeds
    #[arg(long, value_name = "COMMAND", requires = "state", conflicts_with = "output", help_heading = "Incremental")]
    pub exec: Option<String>,
    /// A setting for the state's object store [default: the output's settings]
    #[arg(long, value_name = "KEY=VALUE", requires = "state", help_heading = "Storage")]
    pub state_option: Vec<String>,
}

#[derive(Subcommand)]
pub enum StateCommand {
    /// Show the position, and how far it lags behind the table
    Show(StateRef),
    /// Count everything up to a version as read
    Set {
        /// The next run reads the commits after this one
        #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(i64).range(-1..))]
        version: i64,
        /// The table to follow: needed for a new state, or to accept a table that was replaced
        #[arg(long)]
        table: Option<String>,
        #[command(flatten)]
        state: StateRef,
    },
    /// Forget the position, so that the next run reads the whole snapshot
    Reset(StateRef),
}

#[derive(Args)]
pub struct StateRef {
    /// What was given to --state
    pub location: String,
    /// A setting for the state's object store [default: the output's settings]
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Storage")]
    pub state_option: Vec<String>,
    #[command(flatten)]
    pub report: ReportArgs,
}
