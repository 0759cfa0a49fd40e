//! The files that a scan considers: a snapshot's, or those of a range of commits.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use deltasplit_common::split::{CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION, DELETE, INSERT};
use deltasplit_common::terms::{CHANGES, IGNORE_DELETES, RESET_STATE, SINCE_VERSION, SKIP_CHANGE_COMMITS, VERSION};
use deltasplit_common::{Error, Result, text};
use deltasplit_proto::{Continuation, DeletionVector, Read};
use deltasplit_storage::canonical_path;

use super::Scan;
use crate::table::actions::{FileAction, Vector};
use crate::table::commits::Commit;
use crate::table::definition::Definition;
use crate::table::net_changes::{NetChangeTracker, NetChanges};
use crate::table::{AsOf, CheckpointPruner, Detail, LoggedFile, Table};

/// How a file's rows reach the output, in the order that a plan has them. A plain scan has only `Direct` files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// The file stores each row's change type.
    Feed,
    Direct,
    /// Through the rollup that cancels copied rows.
    Cancelling,
}

pub struct Listed<'a> {
    pub file: &'a dyn LoggedFile,
    pub version: u64,
    pub route: Route,
    pub only_rows: Option<DeletionVector>,
    change_type: &'static str,
    /// For a read of changes: the version and the time, as partition values.
    commit: Option<&'a [String; 2]>,
}

impl Listed<'_> {
    pub fn partition_value(&self, key: &str) -> &str {
        match (self.commit, key) {
            (Some(_), CHANGE_TYPE) => self.change_type,
            (Some([version, _]), COMMIT_VERSION) => version,
            (Some([_, time]), COMMIT_TIMESTAMP) => time,
            _ => self.file.partition_value(key),
        }
    }

    /// Whether its rows make sense apart from the rest of their commit.
    pub fn stands_alone(&self) -> bool {
        self.route == Route::Direct && self.change_type == INSERT && self.only_rows.is_none()
    }
}

/// One file's part in a commit.
struct Change {
    file: FileAction,
    change_type: &'static str,
    only_rows: Option<Vector>,
}

pub fn for_each_file(
    scan: &Scan,
    read: &Read,
    with_statistics: bool,
    pruner: Option<Arc<CheckpointPruner>>,
    mut visit: impl FnMut(Listed) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let (table, end) = (&scan.table, scan.table.version());
    let first = scan.since.map_or(end, |since| (since + 1) as u64);
    let Continuation { after_path, through_path, .. } = read.continuation.clone().unwrap_or_default();
    let mut visit = |listed: Listed| {
        let is_done = listed.version == first && after_path.as_deref().is_some_and(|after| listed.file.path() <= after);
        let is_later = listed.version == end && through_path.as_deref().is_some_and(|last| listed.file.path() > last);
        if is_done || is_later { Ok(ControlFlow::Continue(())) } else { visit(listed) }
    };
    let columns_of = |version: u64, millis| [version.to_string(), text::of_millis(millis)];
    if scan.since.is_none() {
        let commit = read.changes.then(|| table.timestamp_ms().map(|millis| columns_of(end, millis))).transpose()?;
        let detail = if with_statistics { Detail::Statistics } else { Detail::Brief };
        return table.for_each_file(detail, pruner, |file| {
            visit(Listed {
                file: &file,
                version: end,
                route: Route::Direct,
                only_rows: None,
                change_type: INSERT,
                commit: commit.as_ref(),
            })
        });
    }
    let mut definitions = Definitions { scan, first, current: None };
    let mut follower = NetChangeTracker::new(table, read.changes);
    for commit in table.commits(first..=end) {
        let mut commit = commit?;
        definitions.pass(&mut commit, read)?;
        let (version, columns) =
            (commit.version, read.changes.then(|| columns_of(commit.version, commit.timestamp_ms)));
        let net = follower.pass(&mut commit)?;
        let (route, changes) = if read.changes {
            changes(commit, net, &mut definitions)?
        } else {
            (Route::Direct, additions(version, net, read, scan)?)
        };
        for Change { file, change_type, only_rows } in changes {
            let only_rows = only_rows.as_ref().map(Vector::to_proto);
            if visit(Listed { file: &file, version, route, only_rows, change_type, commit: columns.as_ref() })?
                .is_break()
            {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn whole(files: Vec<FileAction>, change_type: &'static str) -> impl Iterator<Item = Change> {
    files.into_iter().map(move |file| Change { file, change_type, only_rows: None })
}

fn additions(version: u64, net: NetChanges, read: &Read, scan: &Scan) -> Result<Vec<Change>> {
    let (what, passing_over) = match (net.removed.is_empty(), net.added.is_empty()) {
        (true, _) => return Ok(whole(net.added, INSERT).collect()),
        _ if read.skip_change_commits => return Ok(Vec::new()),
        (false, true) if read.ignore_deletes => return Ok(Vec::new()),
        (false, true) => ("deletes", format!("{IGNORE_DELETES} or {SKIP_CHANGE_COMMITS} to pass over such commits")),
        (false, false) => (
            "updates or deletes",
            format!(
                "{SKIP_CHANGE_COMMITS} to pass over such commits ({IGNORE_DELETES} passes only over those that add no file)"
            ),
        ),
    };
    let exactly = if read.spec_json.is_some() {
        "ingest the whole table again".to_owned()
    } else {
        format!("use {CHANGES} to read what changed")
    };
    let verb = if read.spec_json.is_some() { "use " } else { "" };
    Err(Error::table(format_args!(
        "version {version} of {} {what} rows, which added rows cannot express; {exactly}, or {verb}{passing_over}",
        scan.table.root
    )))
}

fn changes(commit: Commit, net: NetChanges, definitions: &mut Definitions) -> Result<(Route, Vec<Change>)> {
    if !commit.feed.is_empty() {
        return Ok((Route::Feed, whole(commit.feed, "").collect()));
    }
    if commit.is_no_op_merge() && definitions.has_feed(commit.version)? {
        return Ok((Route::Direct, Vec::new()));
    }
    let root = &definitions.scan.table.root.url;
    let place = |file: &FileAction| canonical_path(root, &file.path).into_owned();
    let mut removed: HashMap<_, _> = net.removed.into_iter().map(|file| (place(&file), file)).collect();
    let (mut changes, mut has_new_files) = (Vec::new(), false);
    for file in net.added {
        let Some(before) = removed.remove(&place(&file)).map(|earlier| earlier.deletion_vector) else {
            has_new_files = true;
            changes.push(Change { file, change_type: INSERT, only_rows: None });
            continue;
        };
        // The same file under another vector: rows newly hidden are deletes, and rows shown again are inserts.
        let after = file.deletion_vector.clone();
        for (change_type, only_rows, hidden) in [(DELETE, &after, &before), (INSERT, &before, &after)] {
            if only_rows.is_some() && before != after {
                let mut file = file.clone();
                // The statistics may leave out the very rows that are hidden.
                (file.deletion_vector, file.stats) = (hidden.clone(), None);
                changes.push(Change { file, change_type, only_rows: only_rows.clone() });
            }
        }
    }
    changes.extend(whole(removed.into_values().collect(), DELETE));
    let may_hold_copies = has_new_files && changes.iter().any(|change| change.change_type == DELETE);
    // With the feed, a commit that has no files of its own there means every row, as other readers have it.
    let cancels = may_hold_copies && !definitions.has_feed(commit.version)?;
    Ok((if cancels { Route::Cancelling } else { Route::Direct }, changes))
}

/// Follows the table's definition through a range. Most ranges never need the one that they start with.
struct Definitions<'a> {
    scan: &'a Scan,
    first: u64,
    current: Option<Definition>,
}

impl Definitions<'_> {
    /// The latest that is known, or else that of the version before. Nothing if that has left the log.
    fn before(&mut self, version: u64) -> Result<Option<&Definition>> {
        if self.current.is_none() && version > 0 {
            match Table::open(self.scan.table.root.clone(), AsOf::Version(version - 1)) {
                Err(error) if error.cause::<crate::table::SnapshotError>().is_some() => {}
                opened => self.current = Some(opened?.definition()?),
            }
        }
        Ok(self.current.as_ref())
    }

    fn has_feed(&mut self, version: u64) -> Result<bool> {
        Ok(self.before(version)?.is_some_and(|definition| definition.has_feed))
    }

    /// Refuses a commit whose definition the rows before it do not fit.
    fn pass(&mut self, commit: &mut Commit, read: &Read) -> Result<()> {
        let Some(next) = commit.definition.take() else { return Ok(()) };
        let (Scan { table, projection, predicate, has_steps, .. }, version, first) =
            (self.scan, commit.version, self.first);
        let is_read = |name: &str, key: &str| {
            let mut fields =
                projection.iter().chain(predicate.columns()).map(|column| &table.schema.fields[column.indexes[0]]);
            (read.columns.is_empty() && !has_steps && !read.count)
                || fields.any(|field| field.name == name || field.physical_name(table.mapping) == key)
        };
        let obstacle = match self.before(version)? {
            Some(current) => current.obstacle(&next, is_read),
            None if version == first => None,
            None => return Err(table.expired(first.saturating_sub(1))),
        };
        if let Some(what) = obstacle {
            let (afresh, past) = match read.continuation {
                Some(_) => (format!(" after {RESET_STATE}"), deltasplit_common::terms::SET_STATE.with(version)),
                None => (String::new(), SINCE_VERSION.with(version)),
            };
            let adds_rows = commit.files.iter().any(|change| change.is_add && change.changes_data());
            let own_rows = if adds_rows { ", which leaves out that commit's own rows" } else { "" };
            return Err(Error::table(format_args!(
                "version {version} of {} {what}, so the rows before and after it do not share a schema; copy the table \
                 afresh{afresh}, or read up to {VERSION} {} and go on with {past}{own_rows}",
                table.root,
                version.saturating_sub(1)
            )));
        }
        self.current = Some(next);
        Ok(())
    }
}
