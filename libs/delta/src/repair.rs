//! Gives safe names to the files that the first release named unsafely, in one commit that changes no row. Blocks.

use std::ops::ControlFlow;

use deltasplit_common::{Error, Result, random_id};
use deltasplit_storage::folder::Folder;
use deltasplit_storage::{self as storage, Object};
use serde_json::{Value as Json, json};

use crate::commit::{self, Committed, Conflict, FileSet, Reads, Transaction};
use crate::table::actions::FileAction;
use crate::table::{AsOf, Detail, LoggedFile, Table, block_on, paths};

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
        table.check_writable()?;
        if let Some(made) = rename(&table, &findings)? {
            (committed, warnings) = (Some(made.version), made.warnings);
        }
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

fn rename(table: &Table, Findings { renamed, missed }: &Findings) -> Result<Option<Committed>> {
    let (root, store) = (&table.root, Folder::new(table.root.clone()));
    let copy = |(file, place): &(FileAction, String)| {
        Ok((root.sibling(&storage::resolve(&root.url, &file.path)?)?, place.clone()))
    };
    let discard = |_: &Error| _ = block_on(store.delete_all(renamed.iter().map(|(_, place)| place.clone())));
    block_on(store.copy_all(renamed.iter().map(copy).collect::<Result<_>>()?)).inspect_err(discard)?;
    let id = uuid::Uuid::new_v4().to_string();
    let transaction = || Transaction {
        id: id.clone(),
        read_version: Some(table.version()),
        // Any `remove` may have been meant for one of ours, under a spelling that misses it.
        reads: Reads::Files(FileSet::All),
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
    let gone = || Error::table(format_args!("{root} was deleted while it was being repaired"));
    let outcome = commit::commit(root, |latest| latest.map(|_| Some(transaction())).ok_or_else(gone));
    // After any other fault the commit may have landed, and then it needs the copies.
    outcome.inspect_err(|error| error.cause::<Conflict>().into_iter().for_each(|_| discard(error)))
}
