//! Works out why a snapshot could not be opened, from the names in the folder and its log.

use std::collections::{BTreeMap, BTreeSet};

use deltasplit_common::terms::VERSION;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_storage::Object;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;

use super::engine::files::{block_on, list_log};

/// The version and the rest of a log file's name, such as `json` or `checkpoint.parquet`.
pub(super) fn split_name(name: &str) -> Option<(u64, &str)> {
    let (version, rest) = name.split_once('.').filter(|(version, _)| version.len() == 20)?;
    Some((version.parse().ok()?, rest))
}

/// Why an undamaged log has no snapshot to give. Callers act on these, for example by creating the table.
#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    /// The location holds no Delta table. The text says what is there instead.
    #[error("{0}")]
    NotATable(String),
    #[error("version {requested} of {table} has left the log; choose a version from {earliest} to {latest}")]
    VersionExpired { table: String, requested: u64, earliest: u64, latest: u64 },
    #[error("version {requested} of {table} does not exist yet; choose a version from {earliest} to {latest}")]
    VersionInFuture { table: String, requested: u64, earliest: u64, latest: u64 },
    /// The version lies so far past the end of the log that the log was not listed, so its range is unknown.
    #[error("{table} has no version {requested}")]
    NoSuchVersion { table: String, requested: u64 },
}

impl From<SnapshotError> for Error {
    fn from(error: SnapshotError) -> Self {
        Self::of(FailureKind::Request, error)
    }
}

pub(super) fn hinted_version(root: &Object) -> Option<u64> {
    let hint = root.child("_delta_log/_last_checkpoint").ok()?;
    let text = block_on(async { hint.store.get(&hint.path).await?.bytes().await }).ok()?;
    serde_json::from_slice::<serde_json::Value>(&text).ok()?.get("version")?.as_u64()
}

/// The oldest version that can be opened, and the oldest commit from which all later ones are there.
pub(super) fn oldest(root: &Object) -> Result<(Option<u64>, Option<u64>)> {
    let Versions { commits, checkpoints } = Versions::list(root)?;
    let unbroken =
        commits.iter().rev().find(|commit| commit.checked_sub(1).is_none_or(|before| !commits.contains(&before)));
    Ok((commits.get(&0).or(checkpoints.first()).copied(), unbroken.copied()))
}

/// Returns a clearer error than the kernel's `error` if listing the log shows the cause, and otherwise `error`.
pub(super) fn explain(root: &Object, version: Option<u64>, error: Error) -> Error {
    if error.kind != FailureKind::Table {
        return error;
    }
    match Versions::list(root) {
        Ok(versions) => versions.objection(root, version).unwrap_or(error),
        Err(_) if root.local_path().is_some_and(|path| !path.is_dir()) => not_a_table(root),
        Err(_) => error,
    }
}

struct Versions {
    commits: BTreeSet<u64>,
    /// The versions whose checkpoints have all of their parts.
    checkpoints: BTreeSet<u64>,
}

impl Versions {
    fn list(root: &Object) -> Result<Self> {
        let (mut commits, mut parts_found) = (BTreeSet::new(), BTreeMap::<(u64, u64), u64>::new());
        for file in list_log(root, "0")? {
            let Some((version, rest)) = split_name(&file.name) else { continue };
            let parts = match rest.split('.').collect::<Vec<_>>()[..] {
                ["json"] => {
                    commits.insert(version);
                    continue;
                }
                ["checkpoint", "parquet"] | ["checkpoint", _, "parquet" | "json"] => 1,
                ["checkpoint", _, parts, "parquet"] => parts.parse().unwrap_or(u64::MAX),
                _ => continue,
            };
            *parts_found.entry((version, parts)).or_default() += 1;
        }
        let complete = parts_found.into_iter().filter(|((_, parts), found)| found >= parts);
        Ok(Self { commits, checkpoints: complete.map(|((version, _), _)| version).collect() })
    }

    fn objection(&self, root: &Object, requested: Option<u64>) -> Option<Error> {
        let Some(&latest) = self.commits.last().max(self.checkpoints.last()) else { return Some(not_a_table(root)) };
        let version = requested.unwrap_or(latest);
        let earliest = self.commits.get(&0).or(self.checkpoints.first());
        if let Some(earliest) = earliest.filter(|earliest| !(**earliest..=latest).contains(&version)) {
            let (table, requested, earliest) = (root.to_string(), version, *earliest);
            return Some(Error::from(match version > latest {
                true => SnapshotError::VersionInFuture { table, requested, earliest, latest },
                false => SnapshotError::VersionExpired { table, requested, earliest, latest },
            }));
        }
        let first_needed = self.checkpoints.range(..=version).next_back().map_or(0, |checkpoint| checkpoint + 1);
        let missing = (first_needed..=version).find(|needed| !self.commits.contains(needed))?;
        let remedy = match missing.checked_sub(1) {
            Some(before) => format!("restore it, or read {VERSION} {before}"),
            None => "restore it or a checkpoint".to_owned(),
        };
        Some(Error::table(format_args!(
            "the log of {root} lacks commit {missing}, and no complete checkpoint covers it; {remedy}"
        )))
    }
}

pub(super) fn not_a_table(root: &Object) -> Error {
    let sample: Vec<_> = block_on(root.store.list(Some(&root.path)).take(200).try_collect()).unwrap_or_default();
    let named = |suffix: &str| sample.iter().any(|meta| meta.location.as_ref().ends_with(suffix));
    let below = sample.iter().find_map(|meta| meta.location.as_ref().split_once("/_delta_log/"));
    let is_file = root.local_path().is_some_and(|path| path.components().as_path().is_file());
    let why = match below {
        _ if is_file => format!("{root} is a file, not a Delta table; give the folder that holds _delta_log"),
        _ if root.path.filename() == Some("_delta_log") => format!("{root} is a table's log; give the folder above it"),
        Some((folder, _)) if folder != root.path.as_ref() => {
            let rest = folder.strip_prefix(root.path.as_ref()).unwrap_or(folder).trim_start_matches('/');
            format!("{root} is not a Delta table; did you mean {root}/{rest}?")
        }
        _ if named(".parquet") => format!(
            "{root} is not a Delta table: it holds Parquet files but no _delta_log with commits; \
             convert it to Delta, or read it with a Parquet tool"
        ),
        _ if sample.is_empty() => format!(
            "there is no Delta table at {root}: it does not exist or is empty; check the location, \
             which on a cluster the servers must see"
        ),
        _ => format!("{root} is not a Delta table: it has no _delta_log with commits; check the location"),
    };
    SnapshotError::NotATable(why).into()
}

pub(super) const EMPTY_COMMIT: &str = "it is empty; restore it, or wait if it is still being copied";
