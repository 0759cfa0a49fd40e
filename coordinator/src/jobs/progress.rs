//! Runs a stage of a job, counts its chunks, and turns the counts into the job's status now and then.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use deltasplit_common::Result;
use deltasplit_proto::{Chunk, Counters, JobState, JobStatus, StagedFile};
use futures::future::BoxFuture;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::Leader;
use super::lifecycle::Handle;
use crate::dispatch::{Event, TaskMaker, Work};
use crate::plan::Plan;
use crate::scheduler::JobShape;

pub const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_WARNINGS: usize = 60;

/// Dropping it reports the counts one last time.
pub struct Progress {
    leader: Leader,
    handle: Arc<Handle>,
    plan: Arc<Plan>,
    /// Holds the counts. The job's own status has the rest.
    counts: JobStatus,
    /// The bytes done in each unfinished split.
    partial: HashMap<u32, u64>,
    /// Shown with the counters, whether or not the spec asks to save any.
    first_parse_error: Option<deltasplit_proto::ParseError>,
}

/// Which of a plan's splits a stage runs.
#[derive(Clone, Copy)]
pub enum Splits {
    /// A rollup's first stage.
    Aggregating,
    /// The direct splits, and then a rollup's buckets.
    Rows,
}

/// The splits of one stage, running.
pub struct Stage<'a> {
    progress: &'a mut Progress,
    work: Work,
    splits: Splits,
    reports: Interval,
    out_of_workers: BoxFuture<'static, deltasplit_common::Error>,
}

impl<'a> Stage<'a> {
    pub fn start(
        progress: &'a mut Progress,
        shape: JobShape,
        rows_wanted: Option<u64>,
        make_task: TaskMaker,
        splits: Splits,
    ) -> Self {
        let (leader, handle) = (progress.leader.clone(), progress.handle.clone());
        let is_done = |split: &u32| shape.done[*split as usize] && !shape.cursors.contains_key(split);
        for split in (0..shape.done.len() as u32).filter(is_done) {
            progress.counts.splits_resumed += 1;
            progress.complete(split, splits);
        }
        let work = leader.0.dispatcher.run(&handle.id, shape, rows_wanted, make_task);
        if leader.0.dispatcher.has_workers() {
            progress.counts.set_state(JobState::Running);
        }
        progress.report();
        let mut reports = interval(REPORT_INTERVAL);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            progress,
            work,
            splits,
            reports,
            out_of_workers: Box::pin(async move { leader.out_of_workers(&handle).await }),
        }
    }

    /// Nothing at the end; otherwise a split's chunk, or no chunk when only time has passed. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Option<(u32, Chunk)>>> {
        tokio::select! {
            event = self.work.next() => match event? {
                None => Ok(None),
                Some(Event::Chunk { split, worker, chunk, .. }) => {
                    self.progress.advance(split, &worker, &chunk, self.splits)?;
                    Ok(Some(Some((split, *chunk))))
                }
                Some(Event::Retrying) => {
                    self.progress.counts.retries += 1;
                    self.progress.leader.0.settings.metrics.retries.inc();
                    Ok(Some(None))
                }
            },
            _ = self.reports.tick() => {
                self.progress.report();
                Ok(Some(None))
            }
            why = &mut self.out_of_workers => Err(why),
        }
    }

    /// Waits for something else, such as a client, and keeps the status true meanwhile.
    pub async fn meanwhile<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = std::pin::pin!(other);
        loop {
            tokio::select! {
                biased;
                result = &mut other => return result,
                _ = self.reports.tick() => self.progress.report(),
            }
        }
    }

    pub fn streamed(&mut self, chunk: &Chunk) {
        let (counts, metrics) = (&mut self.progress.counts, &self.progress.leader.0.settings.metrics);
        let bytes = chunk.data.iter().map(|piece| piece.len() as u64).sum();
        counts.rows += chunk.rows;
        counts.bytes_written += bytes;
        metrics.rows.inc_by(chunk.rows);
        metrics.streamed_bytes.inc_by(bytes);
    }
}

impl Progress {
    pub fn new(leader: &Leader, handle: &Arc<Handle>, plan: &Arc<Plan>, warnings: Vec<String>) -> Self {
        let counts = JobStatus {
            version: Some(plan.id.version),
            splits_total: u64::from(plan.len()) + u64::from(plan.buckets.unwrap_or(0)),
            since_version: plan.since,
            files_pruned: plan.tally.pruned_by_partition.files + plan.tally.pruned_by_statistics.files,
            bytes_pruned: plan.tally.pruned_by_partition.bytes.saturating_add(plan.tally.pruned_by_statistics.bytes),
            files: plan.tally.kept.files,
            bytes_total: plan.bytes(),
            counters: plan.ingestion.as_ref().map(|_| Counters::default()),
            warnings: [plan.warnings.clone(), warnings].concat(),
            ..JobStatus::default()
        };
        Self {
            leader: leader.clone(),
            handle: handle.clone(),
            plan: plan.clone(),
            counts,
            partial: HashMap::new(),
            first_parse_error: None,
        }
    }

    /// Whether another leader could have run this job before.
    pub fn is_durable(&self) -> bool {
        self.leader.0.records.term().is_some()
    }

    pub fn counters(&self) -> Option<Counters> {
        self.counts.counters
    }

    /// For what no chunk of this run brought.
    pub fn add(&mut self, rows: u64, files: &[StagedFile], counters: Option<Counters>) -> Result<()> {
        self.counts.parts += files.len() as u64;
        self.counts.rows += rows + files.iter().map(|file| file.rows).sum::<u64>();
        self.counts.bytes_written += files.iter().map(|file| file.size_bytes).sum::<u64>();
        Counters::add(&mut self.counts.counters, counters);
        match self.plan.ingestion.as_ref().zip(self.counts.counters) {
            Some((ingestion, total)) => {
                ingestion.tuning.check_parse_errors(total.parse_errors(), self.first_parse_error.as_ref())
            }
            None => Ok(()),
        }
    }

    /// Each is shown once, however many splits give it.
    pub fn warn(&mut self, warnings: &[String]) {
        for warning in warnings {
            if self.counts.warnings.len() < MAX_WARNINGS && !self.counts.warnings.contains(warning) {
                self.counts.warnings.push(warning.clone());
            }
        }
    }

    fn advance(&mut self, split: u32, worker: &str, chunk: &Chunk, splits: Splits) -> Result<()> {
        self.warn(&chunk.warnings);
        let counts = &mut self.counts;
        counts.set_state(JobState::Running);
        let saved = self.plan.ingestion.as_ref().map_or(0, |ingestion| ingestion.tuning.saved_parse_errors);
        counts
            .parse_errors
            .extend(chunk.parse_errors.iter().take(saved.saturating_sub(counts.parse_errors.len())).cloned());
        self.first_parse_error = self.first_parse_error.take().or_else(|| chunk.parse_errors.first().cloned());
        if chunk.last {
            *counts.splits_by_worker.entry(worker.to_owned()).or_default() += 1;
            counts.spilled_bytes +=
                chunk.runs.iter().filter(|run| !run.file.is_empty()).filter_map(|run| run.ends.last()).sum::<u64>();
            self.complete(split, splits);
            let metrics = &self.leader.0.settings.metrics;
            metrics.splits.inc();
            metrics.rows.inc_by(chunk.staged.iter().map(|file| file.rows).sum());
        } else {
            self.partial.insert(split, chunk.bytes_done);
        }
        self.add(0, &chunk.staged, chunk.counters)
    }

    fn complete(&mut self, split: u32, splits: Splits) {
        self.partial.remove(&split);
        self.counts.splits_done += 1;
        self.counts.bytes_done += match splits {
            Splits::Aggregating => self.plan.split_bytes(self.plan.direct + split),
            Splits::Rows if split < self.plan.direct => self.plan.split_bytes(split),
            Splits::Rows => 0,
        };
    }

    fn report(&self) {
        self.leader.report(&self.handle, |status| {
            let JobStatus { id, table, folder, data_source, note, submitted_ms, .. } = std::mem::take(status);
            let bytes_done = self.counts.bytes_done + self.partial.values().sum::<u64>();
            *status =
                JobStatus { id, table, folder, data_source, note, submitted_ms, bytes_done, ..self.counts.clone() };
        });
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(Counters { unparseable, processed_with_error, .. }) =
            self.counts.counters.filter(|counters| counters.parse_errors() > 0)
        {
            let example = self
                .first_parse_error
                .as_ref()
                .map(|error| format!("; for example, {}", error.message))
                .unwrap_or_default();
            self.counts.warnings.push(format!("rows dropped as unparseable: {unparseable}; rows kept with a parse error: {processed_with_error}{example}"));
        }
        self.report();
    }
}
