//! The options of `sql`.

use std::path::PathBuf;

use clap::Args;

use super::output::OutputArgs;
use super::read::{Splitting, Tuning};

#[derive(Args)]
pub struct SqlArgs {
    /// Statements with ; between them; `-` is standard input [default: on a terminal, a shell]
    #[arg(value_name = "SQL", allow_hyphen_values = true)]
    pub text: Option<String>,
    /// Read the statements from this file
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    pub file: Option<PathBuf>,
    /// The value of :NAME, as a string that is cast where it is used
    #[arg(long, value_name = "NAME=VALUE", value_parser = parameter)]
    pub param: Vec<(String, String)>,
    /// Change nothing, and show the rows and files that each statement would touch
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub splitting: Splitting,
    #[command(flatten)]
    pub tuning: Tuning,
    #[command(flatten)]
    pub output: OutputArgs,
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let pair =
        text.split_once('=').map(|(name, value)| (name.trim().trim_start_matches(':').to_owned(), value.to_owned()));
    pair.filter(|(name, _)| !name.is_empty()).ok_or("give NAME=VALUE")
}
