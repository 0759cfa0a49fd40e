//! A rollup's first stage, whose results become the tasks of its second.
//!
//! A split's runs count only once it has won. They are not recorded: a new leader redoes this
//! stage and gets the same buckets, so finished buckets and cursors stay good.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use deltasplit_common::digest::Digest;
use deltasplit_common::{Error, FailureKind, Result, random_id};
use deltasplit_proto::task::Rollup;
use deltasplit_proto::{Aggregate, ByteRange, Merge, Segment, SortedRun, Task};
use deltasplit_storage::Object;
use deltasplit_storage::retry::while_transient;
use futures::{StreamExt, TryStreamExt};

use super::progress::{Progress, Splits, Stage};
use crate::dispatch::TaskMaker;
use crate::plan::Plan;
use crate::scheduler::Delivery;

/// For all of a job's splits together, so that one task can still carry them.
const MAX_INLINE_BYTES: u64 = 128 << 20;

/// Where one run of a job spills.
pub struct Scratch {
    folder: Option<Object>,
    /// Starts the names of the files of every run of this job, and of this run.
    job_prefix: String,
    run_prefix: String,
    used: bool,
}

impl Scratch {
    pub fn new(folder: Option<Object>, job_id: &str) -> Self {
        let job_prefix = format!("_rollup-{}-", &Digest::default().add(&job_id.to_owned()).finish()[..16]);
        Self { folder, run_prefix: format!("{job_prefix}{}-", random_id()), job_prefix, used: false }
    }

    /// If this fails, the files stay until the job is run again.
    pub async fn clear(&self) {
        if self.used
            && let Err(error) = self.remove(&self.run_prefix).await
        {
            tracing::warn!(%error, "scratch files were left behind");
        }
    }

    /// Also clears away what a leader that died has left. Without a cluster, runs elsewhere may share the id.
    async fn prepare(&mut self, may_have_predecessor: bool) -> Result<()> {
        if let Some(path) = self.folder.as_ref().and_then(Object::local_path) {
            std::fs::create_dir_all(&path)
                .map_err(|error| Error::output(format_args!("cannot use {} for scratch: {error}", path.display())))?;
        }
        self.used = true;
        self.remove(if may_have_predecessor { &self.job_prefix } else { &self.run_prefix }).await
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

/// The tasks that give a job's rows: its direct splits, and after a rollup's first stage its buckets.
pub async fn row_tasks(plan: &Arc<Plan>, progress: &mut Progress, scratch: &mut Scratch) -> Result<TaskMaker> {
    let planned = plan.clone();
    let Some(buckets) = plan.buckets else { return Ok(Box::new(move |split| planned.task(Some(split)))) };
    scratch.prepare(progress.is_durable()).await?;
    let scratch_folder =
        scratch.folder.as_ref().map(|folder| format!("{}/", folder.url.as_str().trim_end_matches('/')));
    let share = if scratch_folder.is_some() { plan.memory_bytes / 4 } else { plan.memory_bytes };
    let (direct, aggregating) = (plan.direct, plan.len() - plan.direct);
    let inline_bytes = share.min(MAX_INLINE_BYTES) / u64::from(aggregating.max(1));
    let prefix = scratch_folder.as_ref().map(|folder| format!("{folder}{}", scratch.run_prefix));
    let aggregate = move |split| {
        let scratch_prefix = prefix.as_ref().map(|prefix| format!("{prefix}{}-", random_id())).unwrap_or_default();
        Task {
            rollup: Some(Rollup::Aggregate(Aggregate { buckets, inline_bytes, scratch_prefix })),
            ..planned.task(Some(direct + split))
        }
    };
    let mut runs = vec![Vec::new(); aggregating as usize];
    let shape = plan.shape(Delivery::Staged, vec![false; runs.len()]);
    let mut stage = Stage::start(progress, shape, None, Box::new(aggregate), Splits::Aggregating);
    while let Some(step) = stage.next().await? {
        if let Some((split, chunk)) = step.filter(|(_, chunk)| chunk.last) {
            runs[split as usize] = chunk.runs;
        }
    }
    let runs: Vec<SortedRun> = runs.concat();
    let sound = |run: &SortedRun| {
        run.ends.len() == buckets as usize
            && run.ends.is_sorted()
            && (!run.file.is_empty() || run.ends.last() == Some(&(run.data.len() as u64)))
    };
    if !runs.iter().all(sound) {
        return Err(Error::internal(
            "a worker sent partial results that do not fit the job; check that the releases match",
        ));
    }
    let (planned, releases) = (plan.clone(), runs.iter().map(|run| run.release.clone()).collect::<BTreeSet<_>>());
    Ok(Box::new(move |split| {
        let Some(bucket) = split.checked_sub(direct) else { return planned.task(Some(split)) };
        let segments = runs.iter().filter_map(|run| segment(run, bucket as usize)).collect();
        let merge = Merge {
            segments,
            scratch_folder: scratch_folder.clone().unwrap_or_default(),
            releases: releases.iter().cloned().collect(),
        };
        Task { rollup: Some(Rollup::Merge(merge)), ..planned.task(None) }
    }))
}

fn segment(run: &SortedRun, bucket: usize) -> Option<Segment> {
    let (start, end) = (bucket.checked_sub(1).map_or(0, |before| run.ends[before]), run.ends[bucket]);
    (start < end).then(|| match run.file.is_empty() {
        true => Segment { data: run.data.slice(start as usize..end as usize), ..Segment::default() },
        false => Segment { file: run.file.clone(), range: Some(ByteRange { start, end }), ..Segment::default() },
    })
}
