//! Deletes the log's files that `delta.logRetentionDuration` no longer needs.

use std::collections::BTreeMap;

use deltasplit_common::Result;
use deltasplit_storage::folder::Folder;

use super::Table;
use super::diagnose::split_name;
use super::engine::files::{block_on, list_log};
use super::properties::{LOG_CLEANUP, LOG_RETENTION};

const DEFAULT_RETENTION_DAYS: i64 = 30;

impl Table {
    /// How long a commit stays in the log, and the files that it has removed in storage.
    pub fn history_retention_ms(&self) -> i64 {
        let log_ms = self.properties.retention_ms(LOG_RETENTION, DEFAULT_RETENTION_DAYS);
        log_ms.min(self.properties.retention_ms(super::properties::FILE_RETENTION, 7))
    }

    /// Does nothing unless this version has a checkpoint.
    pub fn clean_log(&self) -> Result<()> {
        let has_checkpoint = self.snapshot.log_segment().checkpoint_version == Some(self.version());
        if !has_checkpoint || self.properties.flag(LOG_CLEANUP) == Some(false) {
            return Ok(());
        }
        let cutoff_ms =
            chrono::Utc::now().timestamp_millis() - self.properties.retention_ms(LOG_RETENTION, DEFAULT_RETENTION_DAYS);
        let files = list_log(&self.root, "0")?;
        let parsed: Vec<_> = files
            .iter()
            .filter_map(|file| split_name(&file.name).map(|(version, rest)| (version, rest, file.modified_ms)))
            .collect();
        let first_kept = first_kept(&parsed, cutoff_ms);
        let log = Folder::new(self.root.child("_delta_log/")?);
        // From the oldest on, so that a run which is cut short leaves no gap.
        let expired =
            files.iter().filter(|file| split_name(&file.name).is_some_and(|(version, _)| version < first_kept));
        expired.into_iter().try_for_each(|file| block_on(log.delete(&file.name)))
    }
}

/// The newest whole checkpoint from which the table can still be read as it was at the cutoff, or else 0.
///
/// Each file comes with its version, the rest of its name, and its time. They are in the order of their names.
fn first_kept(files: &[(u64, &str, i64)], cutoff_ms: i64) -> u64 {
    let commits = files.iter().filter(|(_, rest, _)| *rest == "json");
    let Some((current, ..)) = commits.take_while(|(.., modified_ms)| *modified_ms <= cutoff_ms).last() else {
        return 0;
    };
    let mut parts = BTreeMap::<_, u64>::new();
    for (version, rest, _) in files.iter().filter(|(version, ..)| version <= current) {
        match Vec::from_iter(rest.split('.'))[..] {
            ["checkpoint", _, count, "parquet"] => {
                *parts.entry((*version, count.parse().unwrap_or(u64::MAX))).or_default() += 1
            }
            ["checkpoint", "parquet"] | ["checkpoint", _, "parquet" | "json"] => _ = parts.insert((*version, 1), 1),
            _ => {}
        }
    }
    parts.into_iter().rev().find(|((_, count), found)| count == found).map_or(0, |((version, _), _)| version)
}

#[cfg(test)]
mod tests {
    use super::first_kept;

    #[test]
    fn the_version_of_the_cutoff_stays_readable() {
        let files = [
            (1, "checkpoint.parquet", 10),
            (1, "json", 10),
            (2, "checkpoint.0000000001.0000000002.parquet", 20),
            (2, "json", 20),
            (3, "json", 50),
            (4, "checkpoint.parquet", 30),
            (4, "json", 30),
        ];
        assert_eq!([5, 25, 40, 50].map(|cutoff| first_kept(&files, cutoff)), [0, 1, 1, 4]);
    }
}
