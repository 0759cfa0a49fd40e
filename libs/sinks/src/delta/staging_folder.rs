//! The private folder in which a job stages files for a Delta table.
//!
//! Each job has its own, so that many can append at once. It has a journal as any output folder
//! does, and goes when the job has committed.

use std::collections::HashMap;

use chrono::{TimeDelta, Utc};
use deltasplit_common::Result;
use deltasplit_common::digest::Digest;
use deltasplit_delta::table::paths;
use deltasplit_proto::StagedFile;
use deltasplit_storage::Object;
use deltasplit_storage::folder::{Folder, Move, PRIVATE};

use crate::folder::OwnedFolder;
use crate::keep_alive::while_kept_alive;

/// VACUUM passes over names that start with an underscore, so we clear what killed jobs leave.
const ABANDONED_AFTER: TimeDelta = TimeDelta::days(7);

/// It sorts first, and so is the first file to go when the folder is cleared.
const CLAIM: &str = "_claim";

#[derive(Clone)]
pub struct StagingFolder {
    pub(super) table: Object,
    name: String,
}

impl StagingFolder {
    pub fn new(table: Object, key: String) -> Self {
        Self { table, name: format!("_job-{}", Digest::default().add(&key).finish()) }
    }

    /// For a job without a journal. No other run of it shares the folder, so none has to wait for this one's lease.
    pub fn for_run(table: Object, key: String) -> Self {
        let of_job = Self::new(table, key);
        Self { name: format!("{}.{}", of_job.name, deltasplit_common::random_id()), ..of_job }
    }

    /// The start of the folders' names of all runs of the job.
    pub(super) fn job_name(&self) -> &str {
        self.name.split('.').next().unwrap_or(&self.name)
    }

    pub fn location(&self) -> Result<Object> {
        self.table.child(&format!("{PRIVATE}/{}/", self.name))
    }

    /// Marks the folder, so that `was_cleared` can tell.
    pub async fn claim(&self) -> Result<()> {
        Folder::new(self.location()?).create(CLAIM, Default::default()).await.map(drop)
    }

    /// Whether another run has cleared the folder since `claim`, as one does when it ends.
    pub async fn was_cleared(&self) -> Result<bool> {
        Ok(Folder::new(self.location()?).size(CLAIM).await?.is_none())
    }

    /// Each staged file, after the path that it is to have in the table.
    pub(super) fn places<'a>(
        &self,
        files: impl Iterator<Item = &'a StagedFile>,
        partition_by: &[String],
    ) -> Vec<(String, StagedFile)> {
        // The folders that a worker of an earlier release proposes are unsafe, so they are made from the values.
        let with_path = |file: &StagedFile| {
            let partition =
                partition_by.iter().zip(&file.partition_values).map(|(column, value)| (&column[..], &value[..]));
            // A staged name is new for every attempt, as a data file's must be.
            (paths::data_file(partition, file.name.trim_start_matches('_')), file.clone())
        };
        files.map(with_path).collect()
    }

    /// Moves the winners' files to their places, where no reader looks until a commit names them.
    pub(super) async fn move_into_table(&self, folder: &mut OwnedFolder, files: &[(String, StagedFile)]) -> Result<()> {
        folder.check_winners().await?;
        let to_move = |(path, file): &(String, StagedFile)| Move {
            staged_name: file.name.clone(),
            path: path.clone(),
            size_bytes: file.size_bytes,
        };
        let (moves, staged_in) = (files.iter().map(to_move).collect::<Vec<_>>(), folder.folder().clone());
        while_kept_alive(folder, Folder::new(self.table.clone()).publish(&staged_in, &moves)).await
    }

    /// Removes this folder, and any that has been abandoned.
    pub async fn clear(&self) {
        self.clear_all(&self.name).await;
    }

    /// Once the job `is_done`, the folders of its other runs go too.
    pub(super) async fn clear_run(&self, is_done: bool) {
        self.clear_all(if is_done { self.job_name() } else { &self.name }).await;
        // A table that was never made leaves no folder. Each of these fails unless it is empty.
        if let Some(table) = self.table.local_path().filter(|table| !table.join("_delta_log").exists()) {
            _ = [table.join(PRIVATE), table].iter().try_for_each(std::fs::remove_dir);
        }
    }

    async fn clear_all(&self, prefix: &str) {
        let store = Folder::new(self.table.clone());
        let clear = async {
            let mut folders = HashMap::<_, Vec<_>>::new();
            for (path, meta) in store.list_below(PRIVATE).await? {
                let folder = path
                    .split_once('/')
                    .map(|(folder, _)| folder.to_owned())
                    .filter(|folder| folder.starts_with("_job-"));
                folder
                    .into_iter()
                    .for_each(|folder| folders.entry(folder).or_default().push((path.clone(), meta.last_modified)));
            }
            folders.retain(|name, files| {
                name.starts_with(prefix) || files.iter().all(|(_, written)| Utc::now() - *written > ABANDONED_AFTER)
            });
            // A listing has no folder that is empty.
            let local = store.local_path(PRIVATE)?.and_then(|private| std::fs::read_dir(private).ok());
            for name in local.into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok()) {
                name.starts_with(prefix).then(|| folders.entry(name).or_default());
            }
            for (name, files) in folders {
                match store.local_path(&format!("{PRIVATE}/{name}"))? {
                    Some(path) => _ = (std::fs::remove_file(path.join(CLAIM)), std::fs::remove_dir_all(path)),
                    None => store.delete_all(files.into_iter().map(|(path, _)| format!("{PRIVATE}/{path}"))).await?,
                }
            }
            Ok::<_, deltasplit_common::Error>(())
        };
        if let Err(error) = clear.await {
            tracing::warn!(%error, "staged files were left behind");
        }
    }
}
