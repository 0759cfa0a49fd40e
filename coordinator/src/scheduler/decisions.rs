//! Decides which worker reads which split, and when. Performs no I/O and reads no clock.
//!
//! The shell reports what happened, then takes what to do from `poll_effect`. Two promises keep
//! rows exact. A stream's split has at most one live attempt, which starts at the last cursor that
//! `advance` accepted. A staged split may have several, and exactly one of them wins.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use deltasplit_common::task::Delivery;
use deltasplit_common::terms::STALL_TIMEOUT;
use deltasplit_common::{Error, FailureKind};
use deltasplit_proto::Cursor;

use super::ids::{AttemptId, JobKey, Time};
use super::job::{Job, JobShape};
use super::pool::{Load, Pool, WorkerId};

#[derive(Debug, PartialEq)]
pub enum Effect {
    Start {
        attempt: AttemptId,
        worker: WorkerId,
        job: JobKey,
        split: u32,
        cursor: Cursor,
    },
    /// Whatever the attempt still sends will be refused.
    Stop(AttemptId),
    /// The job gets no slots until `unblock` says that its client reads again.
    Paused(JobKey),
    /// An attempt failed or was taken over, and its split will be tried again.
    Retrying {
        job: JobKey,
        split: u32,
        worker: WorkerId,
        reason: Error,
    },
    JobDone(JobKey),
    JobFailed(JobKey, Error),
    /// The job has failed, since this many workers died under it, the last while it ran there alone.
    JobLethal {
        job: JobKey,
        split: u32,
        deaths: usize,
    },
}

#[derive(Clone, Copy)]
pub struct Policy {
    /// Failures in a row, without progress between them, that fail a split.
    pub max_attempts: u32,
    /// How long an attempt may send nothing.
    pub stall_timeout: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self { max_attempts: 5, stall_timeout: Duration::from_secs(120) }
    }
}

/// Not reaching a worker is rarely the split's fault, but must not go on for ever.
const LOSSES_PER_ATTEMPT: u32 = 4;
const MAX_DEATHS: usize = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// A stream that has not been read for this long gives its buffers back, even if nobody wants its slots.
const PARK_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Attempt {
    job: JobKey,
    split: u32,
    worker: WorkerId,
    started: Time,
    heard: Time,
    /// Time spent waiting for the client, which is not the worker's slowness.
    blocked: Duration,
    /// Whether the worker took it. One that was dead before did not die of it.
    is_accepted: bool,
}

/// The split that is being tried on a worker of its own. There is one at a time, so that the other workers go on.
#[derive(Clone, Copy)]
pub(super) struct Quarantine {
    pub job: JobKey,
    pub split: u32,
    pub worker: WorkerId,
    pub attempt: Option<AttemptId>,
}

pub struct Scheduler {
    policy: Policy,
    pub(super) pool: Pool,
    pub(super) jobs: BTreeMap<JobKey, Job>,
    pub(super) attempts: BTreeMap<AttemptId, Attempt>,
    backing_off: BTreeSet<(Time, JobKey, u32)>,
    pub(super) quarantine: Option<Quarantine>,
    attempts_started: u64,
    effects: VecDeque<Effect>,
}

impl Scheduler {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            pool: Pool::default(),
            jobs: BTreeMap::new(),
            attempts: BTreeMap::new(),
            backing_off: BTreeSet::new(),
            quarantine: None,
            attempts_started: 0,
            effects: VecDeque::new(),
        }
    }

    /// Call until it gives nothing, after every other call.
    pub fn poll_effect(&mut self, now: Time) -> Option<Effect> {
        if self.effects.is_empty() {
            self.advance_quarantine(now);
        }
        if self.effects.is_empty() {
            self.assign_one(now);
        }
        self.effects.pop_front()
    }

    pub fn load(&self, worker: WorkerId) -> Option<Load> {
        self.pool.load(worker)
    }

    pub fn add_worker(&mut self, worker: WorkerId, slots: u32) {
        self.pool.add(worker, slots);
    }

    /// It finishes what it has, and gets nothing new.
    pub fn drain_worker(&mut self, worker: WorkerId) {
        self.pool.drain(worker);
    }

    pub fn remove_worker(&mut self, worker: WorkerId, now: Time) {
        let lost: Vec<_> =
            self.attempts.iter().filter(|(_, attempt)| attempt.worker == worker).map(|(id, _)| *id).collect();
        for attempt in lost {
            self.fail(attempt, Error::unreachable("it left the cluster"), now);
        }
        self.pool.remove(worker);
    }

    pub fn add_job(&mut self, key: JobKey, shape: JobShape) {
        let job = Job::new(shape);
        if job.is_done() {
            self.effects.push_back(Effect::JobDone(key));
        } else {
            self.jobs.insert(key, job);
        }
    }

    pub fn remove_job(&mut self, key: JobKey) {
        for attempt in self.jobs.get(&key).map(Job::attempts).unwrap_or_default() {
            self.end(attempt);
        }
        self.jobs.remove(&key);
    }

    pub fn is_live(&self, attempt: AttemptId) -> bool {
        self.attempts.contains_key(&attempt)
    }

    /// The attempt's worker has taken it.
    pub fn accepted(&mut self, id: AttemptId) {
        self.attempts.get_mut(&id).into_iter().for_each(|attempt| attempt.is_accepted = true);
    }

    /// Returns whether the rows before `cursor` are to be passed on. Without a cursor it is a sign of life.
    #[must_use]
    pub fn advance(&mut self, id: AttemptId, cursor: Option<Cursor>, now: Time) -> bool {
        let Some(attempt) = self.attempts.get_mut(&id) else { return false };
        attempt.heard = now;
        if let (Some(job), Some(cursor)) = (self.jobs.get_mut(&attempt.job), cursor) {
            job.advance(attempt.split, cursor);
        }
        true
    }

    /// Returns whether this attempt's last rows, or its files, are the ones that count.
    #[must_use]
    pub fn finish(&mut self, id: AttemptId, now: Time) -> bool {
        let Some(attempt) = self.end(id) else { return false };
        self.pool.succeeded(attempt.worker);
        for rival in self.job(attempt.job).rivals(attempt.split) {
            self.end(rival);
        }
        let job = self.job(attempt.job);
        job.complete(attempt.split, (now - attempt.started).saturating_sub(attempt.blocked));
        if job.is_done() {
            self.jobs.remove(&attempt.job);
            self.effects.push_back(Effect::JobDone(attempt.job));
        }
        true
    }

    pub fn fail(&mut self, id: AttemptId, error: Error, now: Time) {
        let Some(Attempt { job: key, split, worker, is_accepted, .. }) = self.end(id) else { return };
        let cost = match error.kind {
            FailureKind::Busy => 0,
            FailureKind::Unreachable => 1,
            FailureKind::Transient => LOSSES_PER_ATTEMPT,
            _ => return self.fail_job(key, error),
        };
        self.pool.failed(worker, error.kind != FailureKind::Transient, now);
        if error.kind == FailureKind::Unreachable && is_accepted {
            self.job(key).note_death(split, worker);
            let deaths = self.job(key).deaths_of(split);
            if deaths >= MAX_DEATHS && self.quarantine.is_some_and(|quarantine| quarantine.attempt == Some(id)) {
                self.remove_job(key);
                return self.effects.push_back(Effect::JobLethal { job: key, split, deaths });
            }
        }
        let strikes = self.job(key).strike(split, worker, cost);
        if strikes >= self.job(key).max_attempts.unwrap_or(self.policy.max_attempts) * LOSSES_PER_ATTEMPT {
            return self.fail_job(key, error.context(format_args!("split {split} kept failing; the last time")));
        }
        if self.job(key).rivals(split).is_empty() {
            let doublings = (strikes / LOSSES_PER_ATTEMPT).checked_sub(1);
            match doublings.map(|doublings| (FIRST_BACKOFF * (1 << doublings.min(10))).min(MAX_BACKOFF)) {
                Some(delay) => _ = self.backing_off.insert((now + delay, key, split)),
                None => self.job(key).make_ready(split),
            }
        }
        self.effects.push_back(Effect::Retrying { job: key, split, worker, reason: error });
    }

    /// Stops an attempt that did nothing wrong. Its split goes on from its cursor.
    pub fn requeue(&mut self, id: AttemptId) {
        if let Some(attempt) = self.end(id) {
            self.job(attempt.job).make_ready(attempt.split);
        }
    }

    /// An attempt has waited `lately` more for its client, and `in_a_row` since the client last took rows from it.
    pub fn blocked(&mut self, id: AttemptId, lately: Duration, in_a_row: Duration, now: Time) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        (attempt.heard, attempt.blocked) = (now, attempt.blocked + lately);
        let key = attempt.job;
        let held = self.job(key).running;
        let starved = |(other, job): (&JobKey, &Job)| *other != key && job.wants_slot() && job.running < held;
        if in_a_row >= PARK_AFTER || (!self.pool.has_free_slot() && self.jobs.iter().any(starved)) {
            self.requeue(id);
            if !std::mem::replace(&mut self.job(key).paused, true) {
                self.effects.push_back(Effect::Paused(key));
            }
        }
    }

    pub fn unblock(&mut self, key: JobKey) {
        if let Some(job) = self.jobs.get_mut(&key) {
            job.paused = false;
        }
    }

    /// Call a few times a second.
    pub fn tick(&mut self, now: Time) {
        self.pool.readmit(now);
        while let Some((_, key, split)) = self.backing_off.first().copied().filter(|(due, ..)| *due <= now) {
            self.backing_off.pop_first();
            if let Some(job) = self.jobs.get_mut(&key) {
                job.make_ready(split);
            }
        }
        let overdue = |attempt: &Attempt| {
            let patience = self.jobs[&attempt.job].patience(attempt.split);
            now - attempt.heard >= self.policy.stall_timeout
                || patience.is_some_and(|patience| now - attempt.started >= patience + attempt.blocked)
        };
        let overdue: Vec<_> = self.attempts.iter().filter(|(_, attempt)| overdue(attempt)).map(|(id, _)| *id).collect();
        for id in overdue {
            match self.attempts.get(&id).map(|attempt| now - attempt.heard) {
                Some(silence) if silence >= self.policy.stall_timeout => {
                    let error = format_args!("it made no progress for {} s ({STALL_TIMEOUT})", silence.as_secs());
                    self.fail(id, Error::new(FailureKind::Transient, error), now);
                }
                Some(_) => self.take_over(id, now),
                None => {}
            }
        }
    }

    /// Gives a slow attempt's split to an idle worker. Staged work is not thrown away: the two race.
    fn take_over(&mut self, id: AttemptId, now: Time) {
        let Attempt { job: key, split, worker: slow, .. } = self.attempts[&id];
        let mut avoided = self.job(key).avoided(split).to_vec();
        avoided.push(slow);
        let Some(idle) = self.pool.free_worker(&avoided) else { return };
        self.job(key).note_takeover(split, slow);
        if self.job(key).delivery == Delivery::Stream {
            self.end(id);
        }
        self.pool.failed(slow, false, now);
        let reason = Error::new(FailureKind::Transient, "it was slow, so another worker takes over");
        self.effects.push_back(Effect::Retrying { job: key, split, worker: slow, reason });
        self.start(key, split, idle, now);
    }

    /// The job that holds the fewest slots gets the next one; among equals, the one that has waited
    /// longest; and among those that have had none yet, the smallest.
    fn assign_one(&mut self, now: Time) {
        if !self.pool.has_free_slot() {
            return self.assign_spare_slot(now);
        }
        let wanting = self.jobs.iter().filter(|(_, job)| job.wants_slot());
        let mut order: Vec<_> = wanting.map(|(key, job)| (job.running, job.last_served, job.size(), *key)).collect();
        order.sort_unstable();
        for (.., key) in order {
            if let Some((split, worker)) = self.jobs.get_mut(&key).and_then(|job| job.take_split(&self.pool)) {
                self.start(key, split, worker, now);
                return;
            }
        }
    }

    /// A large job's splits can take many seconds each, so a worker that is full of them takes one small job besides.
    fn assign_spare_slot(&mut self, now: Time) {
        let waiting = self.jobs.iter().filter(|(_, job)| job.is_small && job.running == 0 && job.wants_slot());
        let Some((_, key)) = waiting.map(|(key, job)| (job.last_served, *key)).min() else { return };
        let small = self.attempts.values().filter(|attempt| self.jobs[&attempt.job].is_small);
        let taken: BTreeSet<_> = small.map(|attempt| attempt.worker).collect();
        let spare = self.pool.usable().find(|(worker, load)| load.running == load.slots && !taken.contains(worker));
        if let Some((worker, _)) = spare
            && let Some(split) = self.job(key).take_any_split()
        {
            self.start(key, split, worker, now);
        }
    }

    pub(super) fn start(&mut self, key: JobKey, split: u32, worker: WorkerId, now: Time) -> AttemptId {
        self.attempts_started += 1;
        let id = AttemptId(self.attempts_started);
        let cursor = self.job(key).begin(split, id);
        self.pool.occupy(worker);
        self.attempts.insert(
            id,
            Attempt { job: key, split, worker, started: now, heard: now, blocked: Duration::ZERO, is_accepted: false },
        );
        self.effects.push_back(Effect::Start { attempt: id, worker, job: key, split, cursor });
        id
    }

    fn end(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.attempts.remove(&id)?;
        self.pool.release(attempt.worker);
        self.job(attempt.job).end(attempt.split, id);
        self.effects.push_back(Effect::Stop(id));
        Some(attempt)
    }

    fn fail_job(&mut self, key: JobKey, error: Error) {
        self.remove_job(key);
        self.effects.push_back(Effect::JobFailed(key, error));
    }

    fn job(&mut self, key: JobKey) -> &mut Job {
        self.jobs.get_mut(&key).expect("a job outlives its attempts")
    }
}
