//! `repair`: safe names for the files that the first release named unsafely, in one commit that changes no row. Blocks.

use std::ops::ControlFlow;

use deltasplit_common::{Error, Result, random_id};
use deltasplit_delta::table::actions::FileAction;
use deltasplit_delta::table::transaction::Transaction;
use deltasplit_delta::table::{AsOf, Detail, LoggedFile, Table, block_on, paths};
use deltasplit_storage::folder::Store;
use deltasplit_storage::{self as storage, Object};
use serde_json::{Value as Json, json};

use super::committing::{after_commit, until_committed};

#[derive(Default)]
struct Findings {
    /// Each live file, and its new place in the table.
    renamed: Vec<(FileAction, String)>,
    /// Each file that another writer meant to remove, and the spelling with which it missed.
    missed: Vec<(FileAction, String)>,
}

pub fn repair(root: Object, is_dry_run: bool) -> Result<Json> {
    let table = Table::open(root, AsOf::Latest)?;
    table.check_readable()?;
    let findings = find(&table)?;
    let (mut committed, mut warnings) = (None, Vec::new());
    if !is_dry_run && findings.renamed.len() + findings.missed.len() > 0 {
        table.check_renamable()?;
        let version = commit(&table, &findings)?;
        (committed, warnings) = (Some(version), after_commit(&table.root, version, None));
    }
    let renamed = findings.renamed.iter().map(|(file, new)| json!({"path": file.path, "new_path": paths::as_uri(new)}));
    let removed = findings.missed.iter().map(|(file, spelling)| json!({"path": file.path, "removed_as": spelling}));
    Ok(json!({
        "table": table.root.to_string(),
        "version": table.version(),
        "committed_version": committed,
        "dry_run": is_dry_run,
        "renamed": renamed.collect::<Json>(),
        "removed": removed.collect::<Json>(),
        "warnings": warnings,
    }))
}

fn find(table: &Table) -> Result<Findings> {
    let (mut findings, run) = (Findings::default(), random_id());
    let keys: Vec<_> = table.partition_columns().map(|field| field.physical_name(table.mapping)).collect();
    table.for_each_add(Detail::Whole, None, |file, missed_by| {
        match missed_by {
            Some(spelling) => findings.missed.push((file.to_action(), spelling)),
            None if paths::is_unsafe(file.path()) => {
                let partition = keys.iter().map(|key| (*key, file.partition_value(key)));
                let place = paths::data_file(partition, &format!("{}-{run}", findings.renamed.len()));
                findings.renamed.push((file.to_action(), place));
            }
            None => {}
        }
        Ok(ControlFlow::Continue(()))
    })?;
    [&mut findings.renamed, &mut findings.missed]
        .into_iter()
        .for_each(|files| files.sort_by(|a, b| a.0.path.cmp(&b.0.path)));
    Ok(findings)
}

fn commit(table: &Table, Findings { renamed, missed }: &Findings) -> Result<u64> {
    let (root, store) = (&table.root, Store::new(table.root.clone()));
    let copy = |(file, place): &(FileAction, String)| {
        Ok((root.sibling(&storage::resolve(&root.url, &file.path)?)?, place.clone()))
    };
    let discard = |_: &Error| _ = block_on(store.delete_all(renamed.iter().map(|(_, place)| place.clone())));
    block_on(store.copy_all(renamed.iter().map(copy).collect::<Result<_>>()?)).inspect_err(discard)?;
    let transaction = Transaction {
        id: uuid::Uuid::new_v4().to_string(),
        operation: "REPAIR",
        metrics: vec![
            ("numAddedFiles", renamed.len() as u64),
            ("numRemovedFiles", (renamed.len() + missed.len()) as u64),
        ],
        adds: renamed.iter().map(|(file, place)| FileAction { path: paths::as_uri(place), ..file.clone() }).collect(),
        removes: renamed.iter().chain(missed).map(|(file, _)| file.clone()).collect(),
        changes_data: false,
        ..Transaction::default()
    };
    let mut checked = table.version();
    until_committed(root, || {
        let latest = Table::open(root.clone(), AsOf::Latest)?;
        for commit in latest.commits(checked + 1..=latest.version()) {
            let commit = commit?;
            let is_ours =
                |path: &String| paths::is_unsafe(path) && transaction.removes.iter().any(|ours| ours.path == *path);
            let what = match commit.files.iter().find(|change| !change.is_add || is_ours(&change.file.path)) {
                _ if commit.info["txnId"] == transaction.id => return Ok(Some(commit.version)),
                _ if commit.definition.is_some() || commit.changes_protocol => "changed the metadata of",
                Some(change) if change.is_add => "changed files of",
                Some(_) => "removed files from",
                None => continue,
            };
            let conflict = Error::table(format_args!(
                "while the repair ran, another writer {what} {root} in version {}; nothing was committed, so run it again",
                commit.version
            ));
            return Err(conflict).inspect_err(discard);
        }
        checked = latest.version();
        transaction.commit(root, Some(&latest))
    })
}
