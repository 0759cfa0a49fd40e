//! The commits that are still in the log, newest first.

use deltasplit_common::{FailAs, FailureKind, Result, text};
use deltasplit_storage::Object;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::commits::{COMMITS_IN_FLIGHT, commit_file};
use super::diagnose::{not_a_table, split_name};
use super::engine::files::{LogFile, block_on, list_log};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    commit_info: Option<Map<String, Json>>,
}

pub fn commits(root: &Object, up_to: Option<u64>, limit: Option<u64>) -> Result<Vec<Json>> {
    let commit = |file: LogFile| match split_name(&file.name)? {
        (version, "json") => Some((version, file.modified_ms)),
        _ => None,
    };
    let all: Vec<_> = list_log(root, "0")?.into_iter().filter_map(commit).collect();
    if all.is_empty() {
        return Err(not_a_table(root));
    }
    let wanted = all.into_iter().rev().filter(|(version, ..)| up_to.is_none_or(|up_to| *version <= up_to));
    let reads = wanted.take(limit.unwrap_or(u64::MAX) as usize).map(|(version, modified_ms)| async move {
        let file = commit_file(root, version)?;
        describe(version, &file, modified_ms).await.map_err(|error| error.context(format_args!("cannot read {file}")))
    });
    block_on(stream::iter(reads).buffered(COMMITS_IN_FLIGHT).try_collect())
}

async fn describe(version: u64, file: &Object, modified_ms: i64) -> Result<Json> {
    let read = async { file.store.get(&file.path).await?.bytes().await };
    let bytes = read.await.map_err(|error| file.failure(error, FailureKind::Table))?;
    let mut info = Map::new();
    for line in String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .split(['\n', '\r'])
        .filter(|line| line.contains("\"commitInfo\""))
    {
        if let Some(found) = serde_json::from_str::<Action>(line).fail_as(FailureKind::Table)?.commit_info {
            info = found;
            break;
        }
    }
    // Report the time that time travel goes by, which is not the writer's own `timestamp`.
    let millis = info.get("inCommitTimestamp").and_then(Json::as_i64).unwrap_or(modified_ms);
    let mut entry = json!({
        "version": version,
        "timestamp": text::of_millis(millis),
        "writerTimestamp": info.get("timestamp").and_then(Json::as_i64).map(text::of_millis),
        "operation": null,
        "operationParameters": null,
        "operationMetrics": null,
        "userMetadata": null,
    });
    for (key, value) in info.into_iter().filter(|(key, _)| key != "version" && key != "timestamp") {
        entry[key] = value;
    }
    Ok(entry)
}
