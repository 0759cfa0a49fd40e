//! What follows a commit: a checkpoint if one is due, and symlink manifests if the table keeps them.

use deltasplit_storage::Object;

use super::transaction::Transaction;
use crate::symlinks;
use crate::table::actions::FileAction;
use crate::table::properties::SYMLINK_MANIFESTS;
use crate::table::{AsOf, LoggedFile, Table};

/// The commit stands whatever happens here, so faults come back as warnings.
pub fn after_commit(root: &Object, version: u64, transaction: &Transaction) -> Vec<String> {
    let open = |as_of| Table::open(root.clone(), as_of);
    let table = match open(AsOf::Version(version)) {
        Ok(table) => table,
        Err(error) => return vec![format!("the commit was made, but cannot be read back: {error}")],
    };
    let checkpoint = table.checkpoint_if_due().err().map(|error| format!("no checkpoint was written: {error}"));
    let update_manifests = || {
        if transaction.metadata.is_some() {
            return symlinks::write(&open(AsOf::Latest)?, None);
        }
        let partition_of = |file: &FileAction| {
            table.partition_columns().map(|column| file.partition_value(&column.name).to_owned()).collect()
        };
        let touched = transaction.adds.iter().chain(&transaction.removes).map(partition_of).collect();
        symlinks::write(&open(AsOf::Latest)?, Some(&touched))
    };
    let manifests = table.properties.is_enabled(SYMLINK_MANIFESTS).then(update_manifests);
    let stale = manifests.and_then(Result::err).map(|error| format!("the symlink manifests are out of date: {error}"));
    checkpoint.into_iter().chain(stale).chain(table.unsafe_paths_warning().ok().flatten()).collect()
}
