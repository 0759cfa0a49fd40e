//! A job's status for people and for programs.

use bytesize::ByteSize;
use deltasplit_common::encode::text;
use deltasplit_common::{Error, Result};
use deltasplit_proto::{JobState, JobStatus};
use indicatif::HumanCount;
use serde_json::{Value as Json, json};

pub fn to_json(status: &JobStatus) -> Json {
    let unless_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    json!({
        "id": status.id,
        "state": status.state().name(),
        "table": unless_empty(&status.table),
        "output": unless_empty(&status.folder),
        "version": status.version,
        "splits_total": status.splits_total,
        "splits_done": status.splits_done,
        "splits_resumed": status.splits_resumed,
        "rows": status.rows,
        "files": status.files,
        "bytes_total": status.bytes_total,
        "bytes_done": status.bytes_done,
        "bytes_written": status.bytes_written,
        "parts": status.parts,
        "retries": status.retries,
        "error": status.error.as_ref().map(|error| &error.message),
        "note": unless_empty(&status.note),
        "warnings": status.warnings,
        "submitted": text::of_millis(status.submitted_ms),
        "finished": status.finished_ms.map(text::of_millis),
        "splits_by_worker": status.splits_by_worker,
        "data_source": unless_empty(&status.data_source),
        "counters": status.counters.map(|counters| json!({
            "processed": counters.processed,
            "processedWithError": counters.processed_with_error,
            "thrownAway": counters.thrown_away,
            "unparseable": counters.unparseable,
        })),
        "parse_errors": status.parse_errors.iter().map(|error| json!({"input": error.input, "message": error.message})).collect::<Json>(),
        "spilled_bytes": status.spilled_bytes,
    })
}

/// How an ended job ended.
pub fn outcome(status: &JobStatus) -> Result<()> {
    match (status.state(), &status.error) {
        (JobState::Succeeded, _) => Ok(()),
        (_, Some(failure)) => Err(failure.clone().into()),
        (state, None) => Err(Error::internal(format_args!("job {} is {}", status.id, state.name()))),
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn summary(status: &JobStatus) -> String {
    let seconds = (status.finished_ms.unwrap_or(status.submitted_ms) - status.submitted_ms) as f64 / 1000.0;
    let mut line = format!("{} from version {}", counted(status.rows, "row"), status.version.unwrap_or_default());
    line += &format!(" ({}, {}) in {seconds:.2} s", counted(status.files, "file"), ByteSize(status.bytes_total));
    if !status.folder.is_empty() {
        line += &format!(
            ", written to {}/ as {} ({})",
            status.folder,
            counted(status.parts, "part"),
            ByteSize(status.bytes_written)
        );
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
