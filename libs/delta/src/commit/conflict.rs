//! Decides whether a transaction may commit after another writer's commit that it has not seen. Performs no I/O.
//!
//! The rules are Delta's. A transaction conflicts with:
//!
//! 1. a change of the metadata or of the protocol;
//! 2. a `txn` of one of its own applications, or a metadata domain that it writes too;
//! 3. any action on a file that it read or removes. A compaction counts: it moves the file's rows to another
//!    file, where they would outlive our `remove`;
//! 4. rows that were added where it read. Under `WriteSerializable` a blind append is exempt, unless the
//!    transaction is an overwrite, or changes the metadata as a new constraint does.

use std::collections::HashSet;

use url::Url;

use super::transaction::{FileSet, Isolation, PartitionFilter, Reads, Transaction};
use crate::table::commits::{Commit, FileChange};
use crate::table::paths::FileKey;

/// Each try at a version assigns row ids anew, so writers of this domain need not exclude each other.
const ROW_TRACKING_DOMAIN: &str = "delta.rowTracking";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConflictKind {
    Metadata,
    Protocol,
    /// Another run of the same application has committed, so the work may be done already.
    Application,
    Domain,
    /// A file that the transaction read or removes was removed.
    FileRemoved,
    /// Such a file was added again.
    FileReplaced,
    /// Rows were added or deleted where the transaction read.
    Rows,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "while the job ran, another writer {} {table} in version {version}; nothing was committed, so run it again",
    kind.what_was_done()
)]
pub struct Conflict {
    pub table: String,
    pub version: u64,
    pub kind: ConflictKind,
}

impl ConflictKind {
    fn what_was_done(self) -> &'static str {
        match self {
            Self::Metadata => "changed the metadata of",
            Self::Protocol => "changed the protocol of",
            Self::Application => "committed under the same transaction id to",
            Self::Domain => "changed a metadata domain that this job also writes in",
            Self::FileRemoved => "removed files from",
            Self::FileReplaced => "changed files of",
            Self::Rows => "changed rows that this job read or would overwrite in",
        }
    }
}

pub struct ConflictChecker<'a> {
    root: &'a Url,
    ours: &'a Transaction,
    /// The paths that it removes, unless it works those out anew at each try.
    removed: HashSet<FileKey>,
    exempts_blind_appends: bool,
}

impl<'a> ConflictChecker<'a> {
    /// `root` is the table's, and only serves to tell when two spellings are one path.
    pub fn new(root: &'a Url, ours: &'a Transaction, isolation: Isolation) -> Self {
        // An overwrite takes its removes from the latest snapshot, so it would erase a blind append that it let by.
        let is_overwrite = matches!(ours.reads, Reads::Partitions(_));
        let removes = if is_overwrite { &[][..] } else { &ours.removes };
        Self {
            root,
            ours,
            removed: removes.iter().map(|file| FileKey::of_path(root, &file.path)).collect(),
            exempts_blind_appends: isolation == Isolation::WriteSerializable
                && ours.metadata.is_none()
                && !is_overwrite,
        }
    }

    /// Nothing if our transaction may follow `theirs`.
    pub fn conflict_with(&self, theirs: &Commit) -> Option<ConflictKind> {
        let is_our_application = |id: &String| self.ours.applications.iter().any(|(ours, _)| ours == id);
        let is_our_domain =
            |name: &String| name != ROW_TRACKING_DOMAIN && self.ours.domains.iter().any(|ours| ours.domain == *name);
        if theirs.definition.is_some() {
            return Some(ConflictKind::Metadata);
        } else if theirs.changes_protocol {
            return Some(ConflictKind::Protocol);
        } else if theirs.applications.iter().any(is_our_application) {
            return Some(ConflictKind::Application);
        } else if theirs.domains.iter().any(is_our_domain) {
            return Some(ConflictKind::Domain);
        }
        let (adds, removes): (Vec<_>, Vec<_>) = theirs.files.iter().partition(|change| change.is_add);
        let is_exempt = self.exempts_blind_appends && theirs.is_blind_append();
        if removes.iter().any(|change| self.depends_on(change)) {
            Some(ConflictKind::FileRemoved)
        } else if adds.iter().any(|change| self.depends_on(change)) {
            Some(ConflictKind::FileReplaced)
        } else if !is_exempt && theirs.files.iter().any(|change| self.would_have_seen(change)) {
            Some(ConflictKind::Rows)
        } else {
            None
        }
    }

    /// Rule 3.
    fn depends_on(&self, change: &FileChange) -> bool {
        let path = FileKey::of_path(self.root, &change.file.path);
        let was_read = match &self.ours.reads {
            Reads::Files(files) | Reads::Rows { files, .. } => match files {
                // A file that is being added was not yet among them.
                FileSet::All => !change.is_add,
                FileSet::Only(paths) => paths.contains(&path),
            },
            Reads::Nothing | Reads::Partitions(_) => false,
        };
        was_read || self.removed.contains(&path)
    }

    /// Rule 4. A reader of whole partitions names no files, so for it a delete there counts as well.
    fn would_have_seen(&self, change: &FileChange) -> bool {
        let within = |partitions: &PartitionFilter| change.changes_data() && partitions.may_cover(&change.file);
        match &self.ours.reads {
            Reads::Rows { partitions, .. } => change.is_add && within(partitions),
            Reads::Partitions(partitions) => within(partitions),
            Reads::Nothing | Reads::Files(_) => false,
        }
    }
}
