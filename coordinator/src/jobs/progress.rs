//! Counts a running job's chunks, and turns the counts into its status now and then.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use deltasplit_proto::{Chunk, JobState, JobStatus, StagedFile};

use super::Metrics;
use crate::plan::Plan;

pub const REPORT_INTERVAL: Duration = Duration::from_millis(100);

pub struct Progress {
    plan: Arc<Plan>,
    metrics: Metrics,
    /// Holds the counters. The job's own status has the rest.
    counts: JobStatus,
    /// The bytes done in each unfinished split.
    partial: HashMap<u32, u64>,
    by_worker: BTreeMap<Arc<str>, u64>,
    started: bool,
}

impl Progress {
    pub fn new(plan: &Arc<Plan>, metrics: &Metrics, done: &[bool]) -> Self {
        let resumed = || (0..plan.len()).filter(|split| done[*split as usize]);
        let counts = JobStatus {
            splits_resumed: resumed().count() as u64,
            bytes_total: plan.bytes(),
            bytes_done: resumed().map(|split| plan.split_bytes(split)).sum(),
            ..JobStatus::default()
        };
        let started = counts.splits_resumed > 0;
        Self {
            plan: plan.clone(),
            metrics: metrics.clone(),
            counts,
            partial: HashMap::new(),
            by_worker: BTreeMap::new(),
            started,
        }
    }

    /// For rows that no chunk of this run brought.
    pub fn add_rows(&mut self, rows: u64) {
        self.counts.rows += rows;
    }

    pub fn add_files(&mut self, files: &[StagedFile]) {
        self.counts.parts += files.len() as u64;
        self.counts.rows += files.iter().map(|file| file.rows).sum::<u64>();
        self.counts.bytes_written += files.iter().map(|file| file.size_bytes).sum::<u64>();
    }

    pub fn streamed(&mut self, chunk: &Chunk) {
        let bytes = chunk.data.iter().map(|piece| piece.len() as u64).sum();
        self.counts.rows += chunk.rows;
        self.counts.bytes_written += bytes;
        self.metrics.rows.inc_by(chunk.rows);
        self.metrics.streamed_bytes.inc_by(bytes);
    }

    pub fn advance(&mut self, split: u32, worker: Arc<str>, chunk: &Chunk) {
        self.started = true;
        if !chunk.last {
            self.partial.insert(split, chunk.bytes_done);
            return;
        }
        self.partial.remove(&split);
        self.counts.bytes_done += self.plan.split_bytes(split);
        self.counts.splits_done += 1;
        *self.by_worker.entry(worker).or_default() += 1;
        self.add_files(&chunk.staged);
        self.metrics.splits.inc();
        self.metrics.rows.inc_by(chunk.staged.iter().map(|file| file.rows).sum());
    }

    pub fn retried(&mut self) {
        self.counts.retries += 1;
        self.metrics.retries.inc();
    }

    pub fn write_to(&self, status: &mut JobStatus) {
        let counts = &self.counts;
        if self.started {
            status.set_state(JobState::Running);
        }
        status.version = Some(self.plan.id.version);
        status.splits_total = self.plan.len().into();
        status.splits_done = counts.splits_resumed + counts.splits_done;
        status.splits_resumed = counts.splits_resumed;
        status.files = self.plan.tally.kept.files;
        status.bytes_total = counts.bytes_total;
        status.bytes_done = counts.bytes_done + self.partial.values().sum::<u64>();
        (status.rows, status.parts, status.bytes_written) = (counts.rows, counts.parts, counts.bytes_written);
        status.retries = counts.retries;
        status.splits_by_worker = self.by_worker.iter().map(|(worker, splits)| (worker.to_string(), *splits)).collect();
    }
}
