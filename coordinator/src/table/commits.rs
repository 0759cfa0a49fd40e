//! What each commit in a range did. The kernel has no such list for the change data feed's files.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use deltasplit_common::storage::Object;
use deltasplit_common::{Error, FailureKind, Result, names};
use deltasplit_proto::DeletionVector;
use futures::{StreamExt, stream};
use object_store::ObjectStoreExt;
use serde::Deserialize;
use serde_json::Value as Json;

use super::definition::Definition;
use super::{AsOf, LoggedFile, Table, block_on, diagnose};

pub(super) const EMPTY_COMMIT: &str = "it is empty; restore it, or wait if it is still being copied";
pub(super) const COMMITS_IN_FLIGHT: usize = 16;

/// Holds only the actions that change data, so a compaction is empty.
#[derive(Default)]
pub struct Commit {
    pub version: u64,
    pub timestamp_ms: i64,
    pub definition: Option<Definition>,
    pub added: Vec<FileAction>,
    pub removed: Vec<FileAction>,
    /// The change data feed's files.
    pub feed: Vec<FileAction>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileAction {
    path: String,
    size: Option<u64>,
    modification_time: Option<i64>,
    partition_values: Option<HashMap<String, Option<String>>>,
    pub stats: Option<String>,
    data_change: Option<bool>,
    pub deletion_vector: Option<Vector>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vector {
    storage_type: String,
    path_or_inline_dv: String,
    offset: Option<u64>,
    size_in_bytes: u64,
    cardinality: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<FileAction>,
    remove: Option<FileAction>,
    cdc: Option<FileAction>,
    meta_data: Option<Json>,
    commit_info: Option<Json>,
}

pub(super) fn commit_file(root: &Object, version: u64) -> Result<Object> {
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
                Err(error) => Err(file.failure(&error, FailureKind::Table).context(format_args!("cannot read {file}"))),
            }
        };
        let mut fetched = Box::pin(stream::iter(versions).map(fetch).buffered(COMMITS_IN_FLIGHT));
        std::iter::from_fn(move || block_on(fetched.next())).map(|fetched| match fetched? {
            (version, None) => Err(self.expired(version)),
            (version, Some((modified_ms, bytes))) => parse(version, modified_ms, &bytes)
                .map_err(|error| error.context(format_args!("commit {version} of {} is damaged", self.root))),
        })
    }

    /// For a commit that is needed and gone.
    pub fn expired(&self, version: u64) -> Error {
        let oldest = diagnose::oldest(&self.root).ok().and_then(|(_, commit)| commit);
        let range = oldest.map(|oldest| format!(", whose commits now start at {oldest}")).unwrap_or_default();
        Error::table(format_args!(
            "commit {version} has left the log of {}{range}, so what it changed is unknown; copy the table afresh \
             (with --state, after `deltasplit state reset`), and raise its delta.logRetentionDuration",
            self.root
        ))
    }

    /// Old writers' removes name only a path. The version before has the rest.
    pub fn complete_removes(&self, commit: &mut Commit) -> Result<()> {
        let before = commit.version.checked_sub(1).ok_or_else(|| Error::table("commit 0 removes files"));
        let keys: Vec<_> = self.definition()?.partition_keys;
        let has_values = |file: &FileAction| {
            keys.is_empty() || file.partition_values.as_ref().is_some_and(|values| !values.is_empty())
        };
        let bare = commit.removed.iter_mut().filter(|file| file.size.is_none() || !has_values(file));
        let mut bare: HashMap<_, _> = bare.map(|file| (file.path.clone(), file)).collect();
        if bare.is_empty() {
            return Ok(());
        }
        Self::open(self.root.clone(), AsOf::Version(before?))?.for_each_file(false, None, |live| {
            if let Some(file) = bare.remove(live.path()) {
                file.size = Some(live.size_bytes());
                file.partition_values =
                    Some(keys.iter().map(|key| (key.clone(), Some(live.partition_value(key).to_owned()))).collect());
            }
            Ok(std::ops::ControlFlow::Continue(()))
        })?;
        // Those that were not live took no rows away.
        let unknown: std::collections::HashSet<_> = bare.into_keys().collect();
        commit.removed.retain(|file| !unknown.contains(&file.path));
        Ok(())
    }
}

fn parse(version: u64, modified_ms: i64, bytes: &[u8]) -> Result<Commit> {
    if bytes.trim_ascii().is_empty() {
        return Err(Error::table(EMPTY_COMMIT));
    }
    let mut commit = Commit { version, timestamp_ms: modified_ms, ..Commit::default() };
    let changes_data = |file: &FileAction| file.data_change != Some(false);
    for action in serde_json::Deserializer::from_slice(bytes).into_iter::<Action>() {
        let action = action.map_err(Error::table)?;
        commit.added.extend(action.add.filter(changes_data));
        commit.removed.extend(action.remove.filter(changes_data));
        commit.feed.extend(action.cdc);
        if let Some(metadata) = action.meta_data {
            commit.definition = Some(Definition::parse(&metadata)?);
        }
        if let Some(millis) = action.commit_info.and_then(|info| info["inCommitTimestamp"].as_i64()) {
            commit.timestamp_ms = millis;
        }
    }
    Ok(commit)
}

impl Vector {
    pub fn to_proto(&self) -> DeletionVector {
        let Self { storage_type, path_or_inline_dv: path_or_inline, offset, size_in_bytes: size_bytes, cardinality } =
            self.clone();
        DeletionVector { storage_type, path_or_inline, offset, size_bytes, cardinality }
    }
}

impl LoggedFile for FileAction {
    fn path(&self) -> &str {
        &self.path
    }

    fn size_bytes(&self) -> u64 {
        self.size.unwrap_or(0)
    }

    fn modified_ms(&self) -> i64 {
        self.modification_time.unwrap_or(0)
    }

    fn statistics(&self) -> Option<&str> {
        self.stats.as_deref()
    }

    fn partition_value(&self, physical_name: &str) -> &str {
        let value = |values: &'_ HashMap<String, Option<String>>| {
            names::position(physical_name, values.keys().map(String::as_str))
        };
        self.partition_values.as_ref().and_then(|values| values.values().nth(value(values)?)?.as_deref()).unwrap_or("")
    }

    fn deletion_vector(&self) -> Option<DeletionVector> {
        self.deletion_vector.as_ref().map(Vector::to_proto)
    }
}
