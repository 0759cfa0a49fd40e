//! What each commit of a range does to the table's rows, where its own actions do not tell.
//!
//! Old writers' `remove`s name only a path, and some commits name one file twice. The files that were
//! live before settle both. They are listed at most once, and carried forward through the range.

use std::ops::ControlFlow;

use deltasplit_common::{FailureKind, Result};
use foldhash::{HashMap, HashMapExt, HashSet};

use super::actions::FileAction;
use super::commits::{Commit, FileChange};
use super::paths::FileKey;
use super::{AsOf, Detail, Table};

#[derive(Default)]
pub struct NetChanges {
    pub added: Vec<FileAction>,
    pub removed: Vec<FileAction>,
}

/// Works out the net changes of each commit. It must be given every commit of its range, in order.
pub struct NetChangeTracker<'a> {
    table: &'a Table,
    /// Whether the removed files are going to be read.
    reads_removed: bool,
    /// The live files before the next commit, without statistics, once they have been needed.
    live: Option<HashMap<FileKey, FileAction>>,
    /// The live files that the range itself added, which are known without a listing.
    added: HashSet<FileKey>,
}

impl<'a> NetChangeTracker<'a> {
    pub fn new(table: &'a Table, reads_removed: bool) -> Self {
        Self { table, reads_removed, live: None, added: HashSet::default() }
    }

    /// Takes the file actions out of the next commit, and returns the files that it really adds and removes.
    pub fn pass(&mut self, commit: &mut Commit) -> Result<NetChanges> {
        // For each file: the places of its first and its last action, and whether the first was an `add`.
        let mut last = HashMap::with_capacity(commit.files.len());
        let keys: Vec<_> = commit.files.iter().map(|change| self.key(&change.file)).collect();
        for (at, (key, change)) in keys.iter().zip(&commit.files).enumerate() {
            last.entry(*key).or_insert((at, at, change.is_add)).1 = at;
        }
        let is_partitioned = self.table.is_partitioned();
        let may_read = self.reads_removed && commit.feed.is_empty();
        let is_bare = |FileChange { file, is_add }: &FileChange| {
            let lacks_values = is_partitioned && file.partition_values.as_ref().is_none_or(|values| values.is_empty());
            may_read && !is_add && file.data_change != Some(false) && (file.size.is_none() || lacks_values)
        };
        let has_bare = commit.files.iter().any(is_bare);
        if self.live.is_none() && (has_bare || last.len() < keys.len()) {
            self.live = match self.list_before(commit.version) {
                Err(error) if error.kind == FailureKind::Request && !has_bare => None,
                listed => Some(listed?),
            };
        }
        let mut net = NetChanges::default();
        for (at, (key, change)) in keys.into_iter().zip(std::mem::take(&mut commit.files)).enumerate() {
            let (first_at, last_at, starts_with_add) = last[&key];
            if at != last_at {
                continue;
            }
            let before = self.live.as_mut().map(|live| match change.is_add {
                true => live.insert(key, FileAction { stats: None, ..change.file.clone() }),
                false => live.remove(&key),
            });
            let was_added = if change.is_add { !self.added.insert(key) } else { self.added.remove(&key) };
            let was_live = before.as_ref().map_or(was_added || !starts_with_add, Option::is_some);
            match (change.is_add, before.flatten()) {
                _ if !change.changes_data() => {}
                (true, _) if was_live => {}
                (false, _) if !was_live && first_at != last_at => {}
                (true, _) => net.added.push(change.file),
                // Use the earlier `add` for what the `remove` lacks. A file that was not live takes no rows away.
                (false, before) if is_bare(&change) => net.removed.extend(before),
                (false, _) => net.removed.push(change.file),
            }
        }
        Ok(net)
    }

    fn key(&self, file: &FileAction) -> FileKey {
        let vector = file.deletion_vector.as_ref();
        let vector = vector.map(|vector| (&vector.storage_type[..], &vector.path_or_inline_dv[..], vector.offset));
        FileKey::new(&self.table.root.url, &file.path, vector)
    }

    fn list_before(&self, version: u64) -> Result<HashMap<FileKey, FileAction>> {
        let mut live = HashMap::new();
        let Some(before) = version.checked_sub(1) else { return Ok(live) };
        Table::open(self.table.root.clone(), AsOf::Version(before))?.for_each_file(Detail::Brief, None, |file| {
            let file = file.to_action();
            live.insert(self.key(&file), file);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(live)
    }
}
