//! `repair`: asks the coordinator for it, and says what was renamed and removed.

use deltasplit_common::{FailAs, FailureKind};
use deltasplit_proto::{Read, RepairRequest};
use serde::Deserialize;

use crate::args::ReportArgs;
use crate::connect::{self, Embedded};
use crate::exit::{Outcome, say};
use crate::output::print;
use crate::status::counted;
use crate::terminal::printable;

#[derive(Deserialize)]
struct Report {
    table: String,
    committed_version: Option<u64>,
    renamed: Vec<Renamed>,
    removed: Vec<Removed>,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Renamed {
    path: String,
    new_path: String,
}

#[derive(Deserialize)]
struct Removed {
    path: String,
    removed_as: String,
}

pub async fn run(read: Read, dry_run: bool, args: ReportArgs) -> Outcome {
    let client = connect::client(&args.connection, Embedded::default()).await?;
    let json = client.repair(&RepairRequest { read: Some(client.locate(read).await?), dry_run }).await?;
    let Report { table, committed_version, renamed, removed, warnings } =
        Report::deserialize(&json).fail_as(FailureKind::Internal)?;
    warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    if args.json {
        return print(format!("{json:#}\n"));
    }
    let work = format!("{} renamed and {} removed", counted(renamed.len() as u64, "file"), removed.len());
    let summary = match committed_version {
        Some(version) => format!("{table}: {work}, in version {version}"),
        None if renamed.is_empty() && removed.is_empty() => format!("{table} needs no repair"),
        None => format!("{table} would have {work}; nothing was changed"),
    };
    let renames = renamed.iter().map(|file| format!("rename {} to {}", file.path, file.new_path));
    let removals =
        removed.iter().map(|file| format!("remove {}, which another writer removed as {}", file.path, file.removed_as));
    print(renames.chain(removals).chain([summary]).map(|line| printable(&line) + "\n").collect::<String>())
}
