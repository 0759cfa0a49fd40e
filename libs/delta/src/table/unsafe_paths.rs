//! The warning about files that the first release named so that other engines can lose track of them.

use std::ops::ControlFlow;

use deltasplit_common::Result;
use deltasplit_common::terms::{REPAIR, word};
use deltasplit_storage::Object;

use super::{Detail, LoggedFile, Table, paths};

#[derive(Default)]
pub struct UnsafePaths {
    live: u64,
    /// The files that another writer removed under a different spelling, so that other engines still read them.
    missed: u64,
}

impl UnsafePaths {
    pub fn count(&mut self, file: &dyn LoggedFile, was_missed: bool) {
        *(if was_missed { &mut self.missed } else { &mut self.live }) += u64::from(paths::is_unsafe(file.path()));
    }

    pub fn warning(&self, root: &Object) -> Option<String> {
        let files = |count: u64| format!("{count} file{}", if count == 1 { "" } else { "s" });
        let live = (self.live > 0).then(|| {
            format!("{} under names that Spark's VACUUM may delete and delta-rs cannot remove", files(self.live))
        });
        let missed = (self.missed > 0)
            .then(|| format!("{} that another writer removed, and that other engines still read", files(self.missed)));
        let found: Vec<_> = live.into_iter().chain(missed).collect();
        (!found.is_empty()).then(|| {
            word(format_args!(
                "an earlier deltasplit left {root} with {}; run {REPAIR} on the table",
                found.join(", and ")
            ))
        })
    }
}

impl Table {
    pub fn unsafe_paths_warning(&self) -> Result<Option<String>> {
        let mut found = UnsafePaths::default();
        // Only a partition's folder can be unsafe.
        if self.is_partitioned() {
            self.for_each_add(Detail::Brief, None, |file, missed_by| {
                found.count(&file, missed_by.is_some());
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(found.warning(&self.root))
    }
}
