//! Lets a run of a statement take over the files that a killed run had finished.
//!
//! A task is known by a key, which its caller makes of all that decides its rows. The earlier run may still be alive, so
//! its files are copied under new names, and no two commits can ever name the same one.

use std::collections::HashMap;

use deltasplit_common::{Result, random_id};
use deltasplit_proto::{Chunk, StagedFile};
use deltasplit_storage::folder::{Folder, PRIVATE, staged_path};
use prost::Message;

use super::staging_folder::StagingFolder;

const MARK: &str = "_finished-";

impl StagingFolder {
    pub async fn mark_finished(&self, key: &str, staged: Vec<StagedFile>) -> Result<()> {
        // With its length first, a mark that a power cut has shortened cannot pass for one with fewer files.
        let mark = Chunk { staged, ..Chunk::default() }.encode_length_delimited_to_vec();
        Folder::new(self.location()?).create(&format!("{MARK}{key}"), mark.into()).await.map(drop)
    }

    /// For each key, the task's result with its files in this folder, if another run of the job has left them all.
    pub async fn take_over(&self, keys: &[String]) -> Result<Vec<Option<Chunk>>> {
        let listed = Folder::new(self.table.clone()).list_below(PRIVATE).await?;
        let marks = listed.iter().filter_map(|(path, _)| path.split_once(&format!("/{MARK}")));
        let runs: HashMap<_, _> =
            marks.filter(|(run, _)| run.starts_with(self.job_name())).map(|(run, key)| (key, run)).collect();
        let mut results = Vec::new();
        for key in keys {
            results.push(match runs.get(key.as_str()) {
                // The task can as well be run again, whatever went wrong.
                Some(run) => self.copy_from(run, key).await.ok().flatten(),
                None => None,
            });
        }
        Ok(results)
    }

    async fn copy_from(&self, run: &str, key: &str) -> Result<Option<Chunk>> {
        let theirs = self.table.child(&format!("{PRIVATE}/{run}/"))?;
        let mark = Folder::new(theirs.clone()).get(&format!("{MARK}{key}")).await?;
        let result = mark.and_then(|mark| Chunk::decode_length_delimited(mark).ok());
        let Some(mut result) = result.filter(|result| !result.staged.is_empty()) else { return Ok(None) };
        let (attempt, mut copies) = (random_id(), Vec::new());
        for file in &mut result.staged {
            let original = theirs.child(&staged_path(&file.name))?;
            file.name = format!("_{attempt}-{}", file.name.trim_start_matches('_'));
            copies.push((original, staged_path(&file.name)));
        }
        Folder::new(self.location()?).copy_all(copies).await.map(|()| Some(result))
    }
}
