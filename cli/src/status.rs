//! A job's status for people.

use bytesize::ByteSize;
use deltasplit_proto::JobStatus;
use indicatif::HumanCount;

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// In place of the summary, for a job whose id had run before.
pub fn repeat_notice(status: &JobStatus) -> String {
    let outcome = match status.folder.is_empty() {
        true => format!("its {} rows are not sent again", status.rows),
        false => format!("nothing was written to {}/ now", status.folder),
    };
    format!("job {} has run already, and {outcome}; use a new --job-id for that", status.id)
}

pub fn summary(status: &JobStatus) -> String {
    let seconds = (status.finished_ms.unwrap_or(status.submitted_ms) - status.submitted_ms) as f64 / 1000.0;
    let (rows, version) = (counted(status.rows, "row"), status.version.unwrap_or_default());
    let mut line = match status.since_version {
        Some(since) => format!("{rows} after version {since}, up to {version}"),
        None => format!("{rows} from version {version}"),
    };
    // A direct read is no job, and does not know its files.
    if !status.id.is_empty() {
        line += &format!(" ({}, {})", counted(status.files, "file"), ByteSize(status.bytes_total));
    }
    line += &format!(" in {seconds:.2} s");
    if !status.folder.is_empty() {
        line += &format!(
            ", written to {}/ as {} ({})",
            status.folder,
            counted(status.parts, "part"),
            ByteSize(status.bytes_written)
        );
    }
    if let Some(committed) = status.committed_version {
        line += &format!(", its version {committed}");
    }
    if let Some(counters) = status.counters.filter(|counters| counters.thrown_away > 0) {
        line += &format!("; {} thrown away", counted(counters.thrown_away, "row"));
    }
    if status.splits_resumed > 0 {
        line += &format!("; resumed after {}", counted(status.splits_resumed, "split"));
    }
    if status.retries > 0 {
        line += &format!("; {} retried", counted(status.retries, "split"));
    }
    line
}
