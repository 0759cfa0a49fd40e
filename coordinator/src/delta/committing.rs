//! What every kind of commit shares: trying until a version is free, and the upkeep afterwards. Blocks.

use std::collections::BTreeSet;
use std::time::Duration;

use deltasplit_common::{Error, Result};
use deltasplit_delta::table::properties::SYMLINK_MANIFESTS;
use deltasplit_delta::table::{AsOf, Table};
use deltasplit_storage::{Object, durable};

use super::symlinks;

const MAX_COMMIT_ATTEMPTS: u32 = 200;

/// `attempt` gives nothing when another writer took its version.
pub fn until_committed<T>(root: &Object, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    for failures in 0..MAX_COMMIT_ATTEMPTS {
        if let Some(outcome) = attempt()? {
            return Ok(outcome);
        }
        std::thread::sleep(Duration::from_millis(rand::random_range(0..10 << failures.min(6))));
    }
    Err(Error::busy(format_args!(
        "other writers took {MAX_COMMIT_ATTEMPTS} versions of {root} in a row; try again later"
    )))
}

/// For a commit that an earlier process made, which may have died before it was flushed.
pub fn flush_log(root: &Object) -> Result<()> {
    let folders = root.local_path().into_iter().flat_map(|table| [table.join("_delta_log"), table]);
    durable::flush_folders(folders).map_err(|error| Error::output(format_args!("cannot flush {root}: {error}")))
}

/// The commit stands whatever happens here. `touched` has the values of the partitions that it changed. Returns warnings.
pub fn after_commit(root: &Object, version: u64, touched: Option<&BTreeSet<Vec<String>>>) -> Vec<String> {
    let open = |as_of| Table::open(root.clone(), as_of);
    let table = match open(AsOf::Version(version)) {
        Ok(table) => table,
        Err(error) => return vec![format!("the commit was made, but cannot be read back: {error}")],
    };
    let checkpoint = table.checkpoint_if_due().err().map(|error| format!("no checkpoint was written: {error}"));
    let manifests =
        table.properties.is_enabled(SYMLINK_MANIFESTS).then(|| symlinks::write(&open(AsOf::Latest)?, touched));
    let stale = manifests.and_then(Result::err).map(|error| format!("the symlink manifests are out of date: {error}"));
    checkpoint.into_iter().chain(stale).chain(table.unsafe_paths_warning().ok().flatten()).collect()
}
