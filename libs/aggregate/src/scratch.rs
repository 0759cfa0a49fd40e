//! The place where a job's runs wait when they outgrow memory.

use std::time::Duration;

use deltasplit_common::digest::Digest;
use deltasplit_common::{Error, FailureKind, Result, random_id};
use deltasplit_storage::Object;
use deltasplit_storage::retry::while_transient;
use futures::{StreamExt, TryStreamExt};

/// Where one run of a job spills.
pub struct Scratch {
    folder: Option<Object>,
    /// Starts the names of the files of every run of this job, and of this run.
    job_prefix: String,
    run_prefix: String,
    /// Without a cluster, runs elsewhere may share the job's id, and their files must be left alone.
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

    /// If this fails, the files stay until the job is run again.
    pub async fn clear(&self) {
        if self.used
            && let Err(error) = self.remove(&self.run_prefix).await
        {
            tracing::warn!(%error, "scratch files were left behind");
        }
    }

    /// The folder's URL, with its slash. Nothing if there is nowhere to spill.
    pub fn folder_url(&self) -> Option<String> {
        self.folder.as_ref().map(|folder| format!("{}/", folder.url.as_str().trim_end_matches('/')))
    }

    /// The start of the URLs of this run's files.
    pub fn url_prefix(&self) -> Option<String> {
        self.folder_url().map(|folder| folder + &self.run_prefix)
    }

    /// Call before anything spills. It also clears away what a leader that died has left.
    pub async fn prepare(&mut self) -> Result<()> {
        if let Some(path) = self.folder.as_ref().and_then(Object::local_path) {
            std::fs::create_dir_all(&path)
                .map_err(|error| Error::output(format_args!("cannot use {} for scratch: {error}", path.display())))?;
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
        // A stopped attempt removes its own files at the same time.
        let faults =
            deleted.filter(|deleted| std::future::ready(!matches!(deleted, Err(object_store::Error::NotFound { .. }))));
        faults.try_for_each(|_| std::future::ready(Ok(()))).await.map_err(failure)
    }
}
