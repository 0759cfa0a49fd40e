//! What each commit in a range did. The kernel has no such list for the change data feed's files.

use std::ops::RangeInclusive;

use deltasplit_common::terms::{RESET_STATE, STATE};
use deltasplit_common::{Error, FailAs, FailureKind, Result};
use deltasplit_storage::Object;
use futures::{StreamExt, stream};
use object_store::ObjectStoreExt;
use serde::Deserialize;
use serde_json::Value as Json;

use super::actions::FileAction;
use super::definition::Definition;
use super::diagnose::{self, EMPTY_COMMIT};
use super::engine::BYTE_ORDER_MARK;
use super::{Table, block_on};

pub(super) const COMMITS_IN_FLIGHT: usize = 16;

#[derive(Default)]
pub struct Commit {
    pub version: u64,
    pub timestamp_ms: i64,
    pub info: Json,
    pub definition: Option<Definition>,
    pub changes_protocol: bool,
    /// The `add`s and `remove`s, in the commit's order.
    pub files: Vec<FileChange>,
    /// The change data feed's files.
    pub feed: Vec<FileAction>,
    /// The ids in its `txn` actions.
    pub applications: Vec<String>,
    /// The names of the metadata domains that it writes.
    pub domains: Vec<String>,
}

pub struct FileChange {
    pub file: FileAction,
    /// True for an `add`, and false for a `remove`.
    pub is_add: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<FileAction>,
    remove: Option<FileAction>,
    cdc: Option<FileAction>,
    meta_data: Option<Json>,
    protocol: Option<Json>,
    commit_info: Option<Json>,
    txn: Option<Json>,
    domain_metadata: Option<Json>,
}

pub(crate) fn commit_file(root: &Object, version: u64) -> Result<Object> {
    root.child(&format!("_delta_log/{version:020}.json"))
}

impl Table {
    pub fn commits(&self, versions: RangeInclusive<u64>) -> impl Iterator<Item = Result<Commit>> {
        let fetch = move |version: u64| async move {
            let file = commit_file(&self.root, version)?;
            let read = async {
                let reply = file.store.get(&file.path).await?;
                Ok((reply.meta.last_modified.timestamp_millis(), reply.bytes().await?))
            };
            match read.await {
                Ok(found) => Ok((version, Some(found))),
                Err(object_store::Error::NotFound { .. }) => Ok((version, None)),
                Err(error) => Err(file.failure(error, FailureKind::Table).context(format_args!("cannot read {file}"))),
            }
        };
        let mut fetched = Box::pin(stream::iter(versions).map(fetch).buffered(COMMITS_IN_FLIGHT));
        std::iter::from_fn(move || block_on(fetched.next())).map(|fetched| match fetched? {
            (version, None) => Err(self.expired(version)),
            (version, Some((modified_ms, bytes))) => parse(version, modified_ms, &bytes)
                .map_err(|error| error.context(format_args!("commit {version} of {} is damaged", self.root))),
        })
    }

    /// The error for a commit that is needed but has left the log.
    pub fn expired(&self, version: u64) -> Error {
        let oldest = diagnose::oldest(&self.root).ok().and_then(|(_, commit)| commit);
        let range = oldest.map(|oldest| format!(", whose commits now start at {oldest}")).unwrap_or_default();
        Error::table(format_args!(
            "commit {version} has left the log of {}{range}, so what it changed is unknown; copy the table afresh \
             (with {STATE}, after {RESET_STATE}), and raise its delta.logRetentionDuration",
            self.root
        ))
    }
}

impl FileChange {
    /// Whether the action changes the table's rows. A compaction's does not, since it only moves them between files.
    pub fn changes_data(&self) -> bool {
        self.file.data_change != Some(false)
    }
}

impl Commit {
    /// Whether the commit is marked as a blind append, whose writer read nothing, and really only adds files.
    pub fn is_blind_append(&self) -> bool {
        self.info["isBlindAppend"] == true && self.files.iter().all(|change| change.is_add)
    }

    /// Whether this is a MERGE that changed no row. Spark rewrites the files that a MERGE matched even if no clause
    /// applied, and then writes no change data feed.
    pub fn is_no_op_merge(&self) -> bool {
        let is_zero = |what| matches!(&self.info["operationMetrics"][format!("numTargetRows{what}")], count if count == "0" || count == 0);
        self.info["operation"] == "MERGE" && ["Inserted", "Updated", "Deleted"].into_iter().all(is_zero)
    }
}

pub(crate) fn parse(version: u64, modified_ms: i64, bytes: &[u8]) -> Result<Commit> {
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    if bytes.trim_ascii().is_empty() {
        return Err(Error::table(EMPTY_COMMIT));
    }
    let mut commit = Commit { version, ..Commit::default() };
    for action in serde_json::Deserializer::from_slice(bytes).into_iter::<Action>() {
        let action = action.fail_as(FailureKind::Table)?;
        commit.files.extend(action.add.map(|file| FileChange { file, is_add: true }));
        commit.files.extend(action.remove.map(|file| FileChange { file, is_add: false }));
        commit.feed.extend(action.cdc);
        commit.applications.extend(action.txn.and_then(|txn| txn["appId"].as_str().map(str::to_owned)));
        commit.domains.extend(action.domain_metadata.and_then(|action| action["domain"].as_str().map(str::to_owned)));
        commit.changes_protocol |= action.protocol.is_some();
        if let Some(metadata) = action.meta_data {
            commit.definition = Some(Definition::parse(&metadata)?);
        }
        if let Some(info) = action.commit_info {
            commit.info = info;
        }
    }
    commit.timestamp_ms = commit.info["inCommitTimestamp"].as_i64().unwrap_or(modified_ms);
    Ok(commit)
}
