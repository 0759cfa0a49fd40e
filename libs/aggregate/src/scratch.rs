//! The place where a job's sorted runs wait when they outgrow memory.

use std::time::Duration;

use deltasplit_common::digest::Digest;
use deltasplit_common::{Error, FailureKind, Result, random_id};
use deltasplit_storage::Object;
use deltasplit_storage::retry::while_transient;
use futures::{StreamExt, TryStreamExt};

/// The folder and the file names that one run of a job spills to.
#[derive(Clone)]
pub struct Scratch {
    folder: Option<Object>,
    /// Starts the file names of every run of this job. `run_prefix` starts only those of this run.
    job_prefix: String,
    run_prefix: String,
    /// Whether the job's other files are an earlier leader's, and may be removed. Without a cluster they must be left
    /// alone, since a run elsewhere may have the same job id.
    may_have_predecessor: bool,
    used: bool,
}

impl Scratch {
    pub fn new(folder: Option<Object>, job_id: &str, may_have_predecessor: bool) -> Self {
        let job_prefix = format!("_rollup-{}-", &Digest::default().add(&job_id.to_owned()).finish()[..16]);
        Self {
            folder,
            run_prefix: format!("{job_prefix}{}-", random_id()),
            job_prefix,
            may_have_predecessor,
            used: false,
        }
    }

    /// Removes this run's files. A failure is only logged, and leaves the files behind.
    pub async fn clear(&self) {
        if self.used
            && let Err(error) = self.remove(&self.run_prefix).await
        {
            tracing::warn!(%error, "scratch files were left behind");
        }
    }

    /// The folder's URL, ending in a slash. Returns `None` if there is nowhere to spill.
    pub fn folder_url(&self) -> Option<String> {
        self.folder.as_ref().map(|folder| format!("{}/", folder.url.as_str().trim_end_matches('/')))
    }

    /// The start of the URLs of this run's files.
    pub fn url_prefix(&self) -> Option<String> {
        self.folder_url().map(|folder| folder + &self.run_prefix)
    }

    /// Creates the folder, and removes the files that a dead leader has left. Call it before anything spills.
    pub async fn prepare(&mut self) -> Result<()> {
        if let Some(path) = self.folder.as_ref().and_then(Object::local_path) {
            std::fs::create_dir_all(&path).map_err(|error| {
                Error::output(format_args!("cannot use {} for scratch: {error}", path.display())).caused_by(error)
            })?;
        }
        self.used = true;
        self.remove(if self.may_have_predecessor { &self.job_prefix } else { &self.run_prefix }).await
    }

    async fn remove(&self, prefix: &str) -> Result<()> {
        while_transient(Duration::from_millis(200), || self.try_removing(prefix)).await
    }

    async fn try_removing(&self, prefix: &str) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let failure = |error| folder.failure(error, FailureKind::Output).context(format_args!("cannot clear {folder}"));
        let listed = folder.store.list_with_delimiter(Some(&folder.path)).await.map_err(failure)?;
        let mut paths: Vec<_> = listed.objects.into_iter().map(|meta| meta.location).collect();
        paths.retain(|path| path.filename().is_some_and(|name| name.starts_with(prefix)));
        let deleted = folder.store.delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        // Ignore files that are already gone, since a stopped attempt may be removing its own at the same time.
        let faults =
            deleted.filter(|deleted| std::future::ready(!matches!(deleted, Err(object_store::Error::NotFound { .. }))));
        faults.try_for_each(|_| std::future::ready(Ok(()))).await.map_err(failure)
    }
}
