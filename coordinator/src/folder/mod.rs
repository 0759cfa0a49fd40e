//! Folder output: who owns a folder, which attempts have won, and making their files visible.
//!
//! Workers stage files under `_deltasplit/_staged`. The owner journals the winners as they come, so
//! that the same job resumes, and publishes them all once the last has come. Until then the
//! folder's earlier output is untouched.

pub mod batch;
mod commit;
mod journal;
mod manifest;
pub mod workshop;

use std::collections::{BTreeMap, HashMap};

use deltasplit_common::terms::{FORMAT, FORMAT_DELTA, MODE_APPEND, MODE_OVERWRITE, PARTITION_BY};
use deltasplit_common::{Error, FailureKind, Result, random_id};
use deltasplit_proto::{Job, Mode, PlanId, StagedFile};
use deltasplit_storage::folder::{self as store, Store};
use deltasplit_storage::numbered_log::Holder;
use deltasplit_storage::{Object, lease};
pub use journal::Winner;
use journal::{Journal, Run};
use manifest::Manifest;
pub use manifest::RunRecord;

const MAX_REREADS: u32 = 20;

pub struct Folder {
    store: Store,
    journal: Journal,
    /// What an earlier run finished here.
    earlier: Option<Manifest>,
    /// Things that the user should know.
    pub warnings: Vec<String>,
    _lock: lease::Lock,
}

pub enum Opened {
    Owned(Box<Folder>),
    /// This very job has finished here before.
    Finished(Box<RunRecord>),
}

impl Folder {
    /// Takes the folder for `job`. `term` is the leader's, and lets it take over from a deposed one.
    pub async fn open(root: Object, job: &Job, fingerprint: &str, term: Option<i64>) -> Result<Opened> {
        let store = Store::new(root);
        let holder = Holder { token: random_id(), job_id: job.id.clone(), term };
        let is_batch = job.output.as_ref().is_some_and(|output| output.batch.is_some());
        // A deposed leader may still be writing. Whether it is that or a rival, the next reading shows.
        let mut rereads = 0..MAX_REREADS;
        let mut was_overtaken = |error: &Error| error.kind == FailureKind::Busy && rereads.next().is_some();
        loop {
            let mut journal = match Journal::read(&store).await {
                Err(error) if was_overtaken(&error) => continue,
                read => read?,
            };
            let earlier = Manifest::read(&store).await?;
            let own = earlier.as_ref().and_then(|manifest| manifest.run_of(&job.id));
            if own.is_some_and(|record| record.fingerprint != fingerprint) {
                return Err(Error::request(format_args!(
                    "another job with the id {} wrote {store}; choose a new id",
                    job.id
                )));
            }
            let finished = earlier
                .as_ref()
                .and_then(|manifest| manifest.run_of(&job.id).or(manifest.runs.last().filter(|_| is_batch)));
            if let Some(record) = finished {
                // That run may have died before its `_SUCCESS` was flushed.
                store.flush_folders_of([manifest::NAME].into_iter()).await?;
                return Ok(Opened::Finished(Box::new(record.clone())));
            }
            lease::wait_until_free(&journal.log, &holder).await?;
            let same_job = journal.run.as_ref().is_some_and(|run| run.fingerprint == fingerprint);
            let half_published = journal.run.as_ref().is_some_and(|run| run.commit.is_some());
            let warnings =
                if half_published { Vec::new() } else { check_mode(&store, job, &journal, same_job, &earlier).await? };
            // Workers make no folders.
            let lock = lease::Lock::take(&store, &holder, store::STAGED).await?;
            match journal.claim(holder.clone()).await {
                Err(error) if was_overtaken(&error) => continue,
                claimed => claimed?,
            }
            let mut folder = Self { store: store.clone(), journal, earlier, warnings, _lock: lock };
            if !half_published {
                return Ok(Opened::Owned(Box::new(folder)));
            }
            // Whoever comes next finishes a commit that was decided, whatever job they came for.
            let published = folder.publish().await;
            folder.release(false).await;
            let record = published?;
            if same_job {
                return Ok(Opened::Finished(Box::new(record)));
            }
        }
    }

    /// The version and the `now()` of this job's unfinished run, if it is to keep them.
    pub fn pinned(&self, fingerprint: &str) -> Option<(u64, i64)> {
        let run = self
            .journal
            .run
            .as_ref()
            .filter(|run| run.fingerprint == fingerprint && run.pinned && !run.winners.is_empty())?;
        Some((run.plan.version, run.now_micros))
    }

    /// Resumes the unfinished run if it has this plan, and otherwise starts over.
    pub async fn begin(&mut self, job: &Job, fingerprint: &str, plan: &PlanId, now_micros: i64) -> Result<()> {
        let staged = self.store.staged().await?;
        let mut run = match self.journal.run.clone() {
            Some(run) if run.fingerprint == fingerprint && run.plan == *plan => Run { pinned: true, ..run },
            _ => Run {
                id: random_id(),
                job_ids: Vec::new(),
                fingerprint: fingerprint.to_owned(),
                plan: plan.clone(),
                now_micros,
                pinned: true,
                winners: BTreeMap::new(),
                commit: None,
            },
        };
        if !run.job_ids.contains(&job.id) {
            run.job_ids.push(job.id.clone());
        }
        // A crash of the machine can lose files that the journal already names.
        run.winners.retain(|_, winner| winner.files.iter().all(|file| is_intact(file, &staged)));
        // This write proves that the listing was made while we owned the folder.
        self.journal.set(Some(run)).await?;
        self.remove_losers(staged).await
    }

    pub fn winners(&self) -> impl Iterator<Item = (u32, &Winner)> {
        self.journal.run.iter().flat_map(|run| &run.winners).map(|(split, winner)| (*split, winner))
    }

    pub fn staging(&self) -> Result<Object> {
        self.store.staging()
    }

    /// The columns of what the folder already holds.
    pub fn earlier_columns(&self) -> Option<&[String]> {
        self.earlier.as_ref().map(|manifest| manifest.columns.as_slice())
    }

    /// Journals winners. With none it renews the lease, when that is due.
    pub async fn record(&mut self, winners: Vec<(u32, Winner)>) -> Result<()> {
        if winners.is_empty() && !lease::needs_renewal(&self.journal.log) {
            return Ok(());
        }
        self.journal.add_winners(winners).await
    }

    /// Lets the next run in at once. With `unpin`, that run takes the latest version again, since
    /// this one's has proved unreadable. If this fails, the lock or the lease runs out by itself.
    pub async fn release(mut self, unpin: bool) {
        if let Err(error) = self.journal.release(unpin).await {
            tracing::debug!(%error, "the folder was not released");
        }
    }

    async fn remove_losers(&self, mut staged: HashMap<String, u64>) -> Result<()> {
        self.winners().flat_map(|(_, winner)| &winner.files).for_each(|file| _ = staged.remove(&file.name));
        self.store.delete_all(staged.keys().map(|name| store::staged_path(name))).await
    }
}

fn is_intact(file: &StagedFile, staged: &HashMap<String, u64>) -> bool {
    staged.get(&file.name) == Some(&file.size_bytes)
}

/// Refuses what `--mode` does not allow, before anything is written. Returns warnings.
async fn check_mode(
    store: &Store,
    job: &Job,
    journal: &Journal,
    same_job: bool,
    earlier: &Option<Manifest>,
) -> Result<Vec<String>> {
    let output = job.output.clone().unwrap_or_default();
    let names = store.top_level().await?;
    if names.iter().any(|name| name == "_delta_log") {
        return Err(Error::request(format_args!(
            "{store} is a Delta table; add {FORMAT_DELTA} to commit to it, or write to another folder"
        )));
    }
    let ours: std::collections::HashSet<_> =
        earlier.iter().flat_map(|manifest| &manifest.parts).filter_map(|part| part.path.split('/').next()).collect();
    let lost = if earlier.is_none() && journal.log.top > 0 && output.mode() == Mode::Overwrite {
        manifest::own_parts(&store).await?
    } else {
        Vec::new()
    };
    let ours: std::collections::HashSet<_> =
        ours.into_iter().chain(lost.iter().filter_map(|path| path.split('/').next())).collect();
    let foreign = names.iter().find(|name| !name.starts_with(['_', '.']) && !ours.contains(name.as_str()));
    let unfinished = !same_job && journal.run.as_ref().is_some_and(|run| !run.winners.is_empty());
    let refuse = |what: &str| {
        Err(Error::request(format_args!("{store} {what}; use {MODE_OVERWRITE} or {MODE_APPEND}, or another folder")))
    };
    match (output.mode(), earlier, foreign) {
        (Mode::Error, Some(_), _) => refuse("already holds output"),
        (Mode::Error, _, Some(name)) => refuse(&format!("is not empty (it holds {name})")),
        (Mode::Error, ..) if unfinished => refuse("holds the unfinished run of a different job"),
        (Mode::Append, Some(earlier), _) if !earlier.suits(&output) => Err(Error::request(format_args!(
            "{store} holds {} partitioned by [{}]; append with the same {FORMAT} and {PARTITION_BY}, or use another folder",
            earlier.format,
            earlier.partition_by.join(", ")
        ))),
        (_, _, Some(name)) => {
            Ok(vec![format!("{store} also holds files that deltasplit did not write, such as {name}; they stay")])
        }
        _ => Ok(Vec::new()),
    }
}
