//! Tries a transaction on the latest snapshot, until a version is free or a conflict shows.

use std::time::Duration;

use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_storage::{Object, display, durable};
use futures::{StreamExt, TryStreamExt};

use super::conflict::{Conflict, ConflictChecker};
use super::transaction::{Isolation, Reads, Transaction};
use super::{hooks, log_file};
use crate::table::commits::Commit;
use crate::table::paths::FILE_SUFFIX;
use crate::table::properties::{APPEND_ONLY, CHANGE_DATA_FEED, ISOLATION_LEVEL};
use crate::table::{AsOf, SnapshotError, Table, block_on};

const MAX_ATTEMPTS: u32 = 200;

pub struct Committed {
    pub version: u64,
    /// About what follows a commit, such as its checkpoint. The commit stands regardless.
    pub warnings: Vec<String>,
}

/// Commits what `draft` gives, to the table at `root` or as a new one there.
///
/// `draft` is called before each try with the latest snapshot. A writer that can fit its actions to that
/// snapshot, as an append can, says so by its `read_version`. It gives nothing if it finds that its work has
/// been committed already, and then so does this.
pub fn commit(
    root: &Object,
    draft: impl FnMut(Option<&Table>) -> Result<Option<Transaction>>,
) -> Result<Option<Committed>> {
    commit_on(root, open_for_writing, draft)
}

/// Like [`commit`], except that the files in a folder without a log are no obstacle, since they become the table's.
pub fn adopt(
    root: &Object,
    draft: impl FnMut(Option<&Table>) -> Result<Option<Transaction>>,
) -> Result<Option<Committed>> {
    commit_on(root, |root| Table::has_log(root)?.then(|| Table::open(root.clone(), AsOf::Latest)).transpose(), draft)
}

fn commit_on(
    root: &Object,
    open: fn(&Object) -> Result<Option<Table>>,
    mut draft: impl FnMut(Option<&Table>) -> Result<Option<Transaction>>,
) -> Result<Option<Committed>> {
    // The version of our last try, and the last commit that has been found harmless.
    let (mut tried, mut checked) = (None, None);
    for failures in 0..MAX_ATTEMPTS {
        let table = open(root)?;
        let Some(transaction) = draft(table.as_ref())? else { return flush_log(root).map(|()| None) };
        let finish =
            |version| Ok(Some(Committed { version, warnings: hooks::after_commit(root, version, &transaction) }));
        if transaction.read_version > table.as_ref().map(Table::version) && transaction.protocol.is_none() {
            return Err(Error::table(format_args!(
                "{root} was deleted or replaced while the job ran; nothing was committed, so run it again"
            )));
        }
        if let Some(table) = &table {
            // A put that was retried can collide with itself. A store may also refuse a put for a rival's that has
            // yet to land, and then there is nothing to read.
            let landed = tried.filter(|version| *version <= table.version());
            let at_tried =
                landed.map(|version| table.commits(version..=version).next()).unwrap_or_default().transpose()?;
            if let Some(Commit { version, .. }) = at_tried.filter(|commit| commit.info["txnId"] == transaction.id) {
                return finish(version);
            }
            check_after(table, &transaction, checked.max(transaction.read_version))?;
            checked = Some(table.version());
        }
        let version = table.as_ref().map_or(0, |table| table.version() + 1);
        if log_file::create(root, table.as_ref(), version, &transaction)? {
            return finish(version);
        }
        tried = Some(version);
        std::thread::sleep(Duration::from_millis(rand::random_range(0..10 << failures.min(6))));
    }
    Err(Error::busy(format_args!("other writers took {MAX_ATTEMPTS} versions of {root} in a row; try again later")))
}

/// Refuses what `commit` would refuse on this snapshot, and writes nothing.
pub fn check(table: &Table, transaction: &Transaction) -> Result<()> {
    check_after(table, transaction, transaction.read_version)
}

/// Only the commits after `known` are examined for conflicts.
fn check_after(table: &Table, transaction: &Transaction, known: Option<u64>) -> Result<()> {
    let unseen = known.map_or(0, |version| version + 1)..=table.version();
    if !unseen.is_empty() {
        let checker = ConflictChecker::new(&table.root.url, transaction, isolation_of(table));
        for theirs in table.commits(unseen) {
            let theirs = theirs?;
            if let Some(kind) = checker.conflict_with(&theirs) {
                let conflict = Conflict { table: display(&table.root.url), version: theirs.version, kind };
                return Err(Error::of(FailureKind::Table, conflict));
            }
        }
    }
    check_protocol(table, transaction)
}

fn isolation_of(table: &Table) -> Isolation {
    match table.properties.get(ISOLATION_LEVEL) {
        Some(level) if level.eq_ignore_ascii_case("serializable") => Isolation::Serializable,
        _ => Isolation::WriteSerializable,
    }
}

fn check_protocol(table: &Table, transaction: &Transaction) -> Result<()> {
    let refuse = |why: &str| Err(Error::table(format_args!("{} {why}; write to another table", table.root)));
    if !transaction.domains.is_empty() && !transaction.has_feature(Some(table), "domainMetadata") {
        refuse("lacks the feature domainMetadata, which this commit needs")
    } else if !transaction.changes_data {
        table.check_writable()
    } else if !transaction.removes.is_empty() && table.properties.is_enabled(APPEND_ONLY) {
        refuse("is append-only, so no row can be removed from it")
    } else if table.properties.is_enabled(CHANGE_DATA_FEED) && needs_change_files(transaction) {
        refuse("has a change data feed, and this commit would put rows into it that did not change")
    } else {
        table.check_writable()
    }
}

/// Without change files, readers of the feed take each added file as inserts and each removed one as deletes. That is
/// only true of a commit that does not copy rows from the one into the other.
fn needs_change_files(transaction: &Transaction) -> bool {
    let rewrites = !transaction.adds.is_empty() && !transaction.removes.is_empty();
    let is_replacement = transaction.is_replacement || matches!(transaction.reads, Reads::Partitions(_));
    rewrites && transaction.change_files.is_empty() && !is_replacement
}

/// The latest snapshot. Nothing if there is no table yet, and nothing in the way of one.
pub fn open_for_writing(root: &Object) -> Result<Option<Table>> {
    match Table::open(root.clone(), AsOf::Latest) {
        Err(error) if matches!(error.cause(), Some(SnapshotError::NotATable(_))) => {}
        opened => return opened.map(Some),
    }
    // It may have been created just now.
    if Table::has_log(root)? {
        return Table::open(root.clone(), AsOf::Latest).map(Some);
    }
    let sample: Vec<_> = block_on(root.store.list(Some(&root.path)).take(1000).try_collect())
        .map_err(|error| root.failure(error, FailureKind::Output).context(format_args!("cannot list {root}")))?;
    let is_foreign = |path: &&object_store::path::Path| {
        let first = path.prefix_match(&root.path).and_then(|mut parts| parts.next());
        first.is_some_and(|first| !first.as_ref().starts_with(['_', '.'])) && !path.as_ref().ends_with(FILE_SUFFIX)
    };
    match sample.iter().map(|meta| &meta.location).find(is_foreign) {
        Some(path) => Err(Error::request(format_args!(
            "{root} is not a Delta table, and holds files such as {}, which VACUUM would delete; use an empty folder",
            path.filename().unwrap_or_default()
        ))),
        None => Ok(None),
    }
}

/// For a commit that an earlier process made, which may have died before it was flushed.
pub fn flush_log(root: &Object) -> Result<()> {
    let folders = root.local_path().into_iter().flat_map(|table| [table.join("_delta_log"), table]);
    durable::flush_folders(folders)
        .map_err(|error| Error::of(FailureKind::Output, error).context(format_args!("cannot flush {root}")))
}

#[cfg(test)]
mod tests {
    use deltasplit_storage::Storage;
    use serde_json::json;

    use super::*;
    use crate::table::actions::FileAction;

    /// Runs `test` on a new local table that has the change data feed, and is at version 0.
    fn with_table(test: impl FnOnce(&Object)) {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let (folder, _entered) = (std::env::temp_dir().join(deltasplit_common::random_id()), runtime.enter());
        let root = block_on(Storage::default().open(&url::Url::from_directory_path(&folder).unwrap())).unwrap();
        let schema =
            json!({"type": "struct", "fields": [{"name": "n", "type": "long", "nullable": true, "metadata": {}}]});
        let metadata = json!({"id": "t", "format": {"provider": "parquet", "options": {}}, "partitionColumns": [],
                              "schemaString": schema.to_string(), "configuration": {CHANGE_DATA_FEED: "true"}});
        let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["changeDataFeed"]});
        let create =
            || Transaction { protocol: Some(protocol.clone()), metadata: Some(metadata.clone()), ..adding("a", None) };
        commit(&root, |_| Ok(Some(create()))).unwrap();
        test(&root);
        std::fs::remove_dir_all(folder).unwrap();
    }

    fn file(path: &str) -> FileAction {
        FileAction { path: path.to_owned(), partition_values: Some(Default::default()), ..FileAction::default() }
    }

    fn adding(path: &str, read_version: Option<u64>) -> Transaction {
        Transaction {
            id: path.to_owned(),
            read_version,
            adds: vec![file(path)],
            changes_data: true,
            ..Transaction::default()
        }
    }

    #[test]
    fn a_version_that_was_refused_but_never_landed_is_tried_again() {
        with_table(|root| {
            let (obstacle, mut tries) = (root.local_path().unwrap().join(format!("_delta_log/{:020}.json", 1)), 0);
            let draft = |_: Option<&Table>| {
                tries += 1;
                if tries == 1 { std::fs::create_dir(&obstacle) } else { std::fs::remove_dir(&obstacle) }.unwrap();
                Ok(Some(adding("b", Some(0))))
            };
            assert_eq!(commit(root, draft).unwrap().unwrap().version, 1);
            assert_eq!(tries, 2);
        });
    }

    #[test]
    fn a_rival_that_takes_the_version_is_checked_and_followed() {
        with_table(|root| {
            let mut rival = Some(adding("rival", Some(0)));
            let draft = |_: Option<&Table>| {
                commit(root, |_| Ok(rival.take()))?;
                Ok(Some(adding("b", Some(0))))
            };
            assert_eq!(commit(root, draft).unwrap().unwrap().version, 2);
        });
    }

    #[test]
    fn what_does_not_fit_the_table_is_refused() {
        with_table(|root| {
            let refusal = |transaction: Transaction| {
                let mut transaction = Some(transaction);
                commit(root, |_| Ok(transaction.take())).err().unwrap().to_string()
            };
            assert!(refusal(adding("b", Some(5))).contains("deleted or replaced"));
            assert!(
                refusal(Transaction { removes: vec![file("a")], ..adding("b", Some(0)) }).contains("change data feed")
            );
        });
    }
}
