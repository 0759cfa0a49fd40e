//! A job's status in Druid's words.

use std::fmt::Write;

use chrono::{DateTime, SecondsFormat};
use deltasplit_proto::{JobState, JobStatus, ParseError};
use serde_json::{Value as Json, json};

pub const TYPE: &str = "index_parallel";

pub fn time(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Clients such as Airflow know only these three, so a queued task is running.
fn code(job: &JobStatus) -> &'static str {
    match job.state() {
        JobState::Queued | JobState::Running => "RUNNING",
        JobState::Succeeded => "SUCCESS",
        JobState::Failed | JobState::Cancelled => "FAILED",
    }
}

pub fn list_state(job: &JobStatus) -> &'static str {
    match job.state() {
        JobState::Queued => "pending",
        JobState::Running => "running",
        _ => "complete",
    }
}

fn error(job: &JobStatus) -> Option<String> {
    job.error.clone().map(|failure| deltasplit_common::Error::from(failure).worded(crate::fronts::wording::in_spec))
}

pub fn brief_status(job: &JobStatus) -> Json {
    json!({
        "id": job.id,
        "status": code(job),
        "duration": job.finished_ms.map_or(-1, |finished_ms| finished_ms - job.submitted_ms),
        "errorMsg": error(job),
        // A task runs on every worker, and this is how Druid says that it does not know where.
        "location": {"host": null, "port": -1, "tlsPort": -1},
    })
}

pub fn status(job: &JobStatus) -> Json {
    let mut status = brief_status(job);
    let runner = if job.state().has_ended() { "NONE".to_owned() } else { list_state(job).to_ascii_uppercase() };
    let more = [
        ("groupId", job.id.clone()),
        ("type", TYPE.to_owned()),
        ("dataSource", job.data_source.clone()),
        ("createdTime", time(job.submitted_ms)),
        ("queueInsertionTime", time(job.submitted_ms)),
        ("statusCode", code(job).to_owned()),
        ("runnerStatusCode", runner),
    ];
    more.into_iter().for_each(|(key, value)| status[key] = value.into());
    status
}

pub fn report(job: &JobStatus) -> Json {
    let counters = job.counters.unwrap_or_default();
    let rows = json!({
        "processed": counters.processed,
        "processedBytes": job.bytes_done,
        "processedWithError": counters.processed_with_error,
        "thrownAway": counters.thrown_away,
        "unparseable": counters.unparseable,
    });
    let event = |error: &ParseError| {
        let kind = if error.unparseable { "unparseable" } else { "processedWithError" };
        json!({"input": error.input, "errorType": kind, "details": [error.message], "timeOfExceptionMillis": error.at_ms})
    };
    let events: Vec<_> = job.parse_errors.iter().map(event).collect();
    let payload = json!({
        "ingestionState": match job.state() {
            JobState::Queued => "NOT_STARTED",
            JobState::Succeeded => "COMPLETED",
            _ => "BUILD_SEGMENTS",
        },
        "errorMsg": error(job),
        "unparseableEvents": if events.is_empty() { json!({}) } else { json!({"buildSegments": events}) },
        // Druid has them in one place or the other, by how the task ran; here both always work.
        "rowStats": {"buildSegments": rows, "totals": {"buildSegments": rows}},
    });
    json!({"ingestionStatsAndErrors": {"type": "ingestionStatsAndErrors", "taskId": job.id, "payload": payload}})
}

/// What there is to say of the job. The servers' own logs have the rest.
pub fn log(job: &JobStatus) -> String {
    let mut log = format!("{} task {} reads {} into {}/\n", time(job.submitted_ms), job.id, job.table, job.folder);
    for line in job.warnings.iter().chain(job.parse_errors.iter().map(|error| &error.message)) {
        _ = writeln!(log, "warning: {}", line.replace(char::is_control, " "));
    }
    let JobStatus { splits_done, splits_total, rows, parts, retries, note, .. } = job;
    let progress = format!("{splits_done} of {splits_total} splits, {rows} rows in {parts} parts, {retries} retries");
    _ = match job.finished_ms {
        Some(finished_ms) => writeln!(log, "{} {}: {progress}", time(finished_ms), code(job)),
        None => writeln!(log, "{}: {progress}{}{note}", code(job), if note.is_empty() { "" } else { "; " }),
    };
    error(job).into_iter().for_each(|error| _ = writeln!(log, "error: {}", error.replace(char::is_control, " ")));
    log
}
