//! A job's record from admission to expiry, and what may cut its work short.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use chrono::Utc;
use deltasplit_common::digest::Digest;
use deltasplit_common::terms::{JOB_ID, LIST_JOBS, MAX_JOBS, TIMEOUT};
use deltasplit_common::{Error, FailureKind, Result, names};
use deltasplit_druid::Spec;
use deltasplit_proto::{Job, JobRecord, JobState, JobStatus, Read};
use deltasplit_storage as storage;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::records::{self, FORMAT_VERSION, Stored};
use super::{Leader, export, resumed, stepped_down};

/// How long a new leader keeps a stream for its client to come back to.
const CLIENT_GRACE: Duration = Duration::from_secs(60);
/// Beyond this many, the oldest ended jobs expire early, so that etcd's size has a bound.
const MAX_ENDED_JOBS: usize = 10_000;

/// One run of a job. A retry or a resumed stream gets a new one under the same id.
pub struct Handle {
    pub id: String,
    pub record: watch::Sender<JobRecord>,
    /// Whether an earlier leader admitted it.
    pub is_resumed: bool,
    /// A folder job's request, as it is stored.
    packed_job: Option<Bytes>,
    interruption: watch::Sender<Option<Error>>,
}

pub enum Admission {
    Run(Arc<Handle>),
    /// The id is taken by this same job, which is not to be run again.
    Known,
}

#[derive(Default)]
pub struct Registry {
    jobs: Mutex<HashMap<String, Arc<Handle>>>,
    /// Their jobs may have run, so these ids must not pass for new.
    unreadable: Mutex<HashMap<String, Error>>,
}

/// The same for requests that give the same rows in the same way.
pub fn fingerprint(job: &Job) -> String {
    let read = Read { now_micros: 0, memory_bytes: None, ..job.read.clone().unwrap_or_default() };
    Digest::default().add(&read).add(&job.output.clone().unwrap_or_default()).finish()
}

pub fn client_left() -> Error {
    Error::new(FailureKind::Cancelled, "the job was cancelled because the client left")
}

fn state_after(outcome: &Result<()>) -> JobState {
    match outcome {
        Ok(()) => JobState::Succeeded,
        Err(error) if error.kind == FailureKind::Cancelled => JobState::Cancelled,
        Err(_) => JobState::Failed,
    }
}

fn end(status: &mut JobStatus, outcome: &Result<()>) {
    status.set_state(state_after(outcome));
    status.note.clear();
    status.finished_ms = Some(Utc::now().timestamp_millis());
    // To a client, `Unreachable` would say that the coordinator is.
    let of_the_job = |error: Error| {
        if error.kind == FailureKind::Unreachable { error.with_kind(FailureKind::Transient) } else { error }
    };
    status.error = outcome.clone().err().map(|error| of_the_job(error).into());
}

impl Handle {
    fn new(record: JobRecord, packed_job: Option<Bytes>, is_resumed: bool) -> Arc<Self> {
        let id = record.status.as_ref().map(|status| status.id.clone()).unwrap_or_default();
        Arc::new(Self {
            id,
            record: watch::Sender::new(record),
            is_resumed,
            packed_job,
            interruption: watch::Sender::new(None),
        })
    }

    pub fn status(&self) -> JobStatus {
        self.record.borrow().status.clone().unwrap_or_default()
    }

    fn finished_ms(&self) -> Option<i64> {
        self.record.borrow().status.as_ref()?.finished_ms
    }

    pub fn stored_job(&self) -> Result<Option<Job>> {
        self.packed_job.as_deref().map(records::unpack).transpose()
    }

    pub fn interrupt(&self, why: Error) {
        self.interruption.send_if_modified(|slot| slot.is_none() && slot.replace(why).is_none());
    }
}

impl Registry {
    fn check_readable(&self, id: &str) -> Result<()> {
        self.unreadable.lock().expect("not poisoned").get(id).cloned().map_or(Ok(()), Err)
    }

    pub fn find(&self, id: &str) -> Result<Arc<Handle>> {
        self.check_readable(id)?;
        self.jobs.lock().expect("not poisoned").get(id).cloned().ok_or_else(|| {
            let id = names::excerpt(id);
            Error::request(format_args!("there is no job {id}, or its record has expired; {LIST_JOBS} shows the jobs"))
        })
    }

    pub fn all(&self) -> Vec<Arc<Handle>> {
        self.jobs.lock().expect("not poisoned").values().cloned().collect()
    }
}

impl Leader {
    /// `client_id` is empty for a job that writes a folder.
    pub(super) fn admit(&self, job: &Job, client_id: &str) -> Result<Admission> {
        self.0.registry.check_readable(&job.id)?;
        let fingerprint = fingerprint(job);
        let packed_job = if client_id.is_empty() { Some(self.0.records.pack(job)?) } else { None };
        let spec = job.read.as_ref().and_then(|read| read.spec_json.as_deref()).map(Spec::parse).transpose()?;
        let mut jobs = self.0.registry.jobs.lock().expect("not poisoned");
        let mut submitted_ms = Utc::now().timestamp_millis();
        if let Some(known) = jobs.get(&job.id) {
            let record = known.record.borrow().clone();
            if record.fingerprint != fingerprint {
                return Err(Error::request(format_args!(
                    "the id {} belongs to a different job; choose another {JOB_ID}",
                    job.id
                )));
            }
            if client_id.is_empty() || record.client_id != client_id {
                return Ok(Admission::Known);
            }
            // Its own client has come back, perhaps before we noticed that it had gone.
            known.interrupt(client_left());
            submitted_ms = known.status().submitted_ms;
        } else {
            self.check_room(&jobs)?;
        }
        let shown = |url: &str| storage::parse_folder_url(url).map_or(String::new(), |url| storage::display(&url));
        let status = JobStatus {
            id: job.id.clone(),
            table: job.read.as_ref().map(|read| shown(&read.table)).unwrap_or_default(),
            folder: job.output.as_ref().map(|output| shown(&output.folder)).unwrap_or_default(),
            data_source: spec.and_then(|spec| spec.data).map(|data| data.data_source).unwrap_or_default(),
            submitted_ms,
            ..JobStatus::default()
        };
        let record = JobRecord {
            format_version: FORMAT_VERSION,
            status: Some(status),
            fingerprint,
            client_id: client_id.to_owned(),
            leaders_lost: 0,
        };
        self.0.records.save(&job.id, &record, packed_job.clone());
        let handle = Handle::new(record, packed_job, false);
        jobs.insert(job.id.clone(), handle.clone());
        Ok(Admission::Run(handle))
    }

    /// Queues an ended job again. Nothing if someone else just has.
    pub(super) fn readmit(&self, ended: &Arc<Handle>) -> Result<Option<Arc<Handle>>> {
        let mut jobs = self.0.registry.jobs.lock().expect("not poisoned");
        if jobs.get(&ended.id).is_none_or(|current| !Arc::ptr_eq(current, ended)) {
            return Ok(None);
        }
        self.check_room(&jobs)?;
        let JobStatus { id, table, folder, data_source, .. } = ended.status();
        let status = JobStatus {
            id,
            table,
            folder,
            data_source,
            submitted_ms: Utc::now().timestamp_millis(),
            ..JobStatus::default()
        };
        let record = JobRecord { status: Some(status), leaders_lost: 0, ..ended.record.borrow().clone() };
        self.0.records.save(&ended.id, &record, None);
        let handle = Handle::new(record, ended.packed_job.clone(), false);
        jobs.insert(ended.id.clone(), handle.clone());
        Ok(Some(handle))
    }

    fn check_room(&self, jobs: &HashMap<String, Arc<Handle>>) -> Result<()> {
        let limit = self.0.settings.max_jobs;
        if self.0.stepping_down.is_cancelled() {
            Err(stepped_down())
        } else if jobs.len() >= limit && jobs.values().filter(|handle| handle.finished_ms().is_none()).count() >= limit
        {
            Err(Error::busy(format_args!(
                "the queue is full at {limit} jobs; try again later, or raise the coordinator's {MAX_JOBS}"
            )))
        } else {
            Ok(())
        }
    }

    /// Takes up what earlier leaders recorded.
    pub(crate) fn recover(&self, stored: Vec<Stored>) {
        for stored in stored {
            let handle = match stored {
                Stored::Job(record, packed_job) => Handle::new(*record, packed_job, true),
                Stored::Unreadable { id, why } => {
                    self.0.registry.unreadable.lock().expect("not poisoned").insert(id, why);
                    continue;
                }
            };
            self.0.registry.jobs.lock().expect("not poisoned").insert(handle.id.clone(), handle.clone());
            match handle.stored_job() {
                _ if handle.finished_ms().is_some() => {}
                _ if let Some(error) = resumed::verdict(&handle) => self.conclude(&handle, Err(error)),
                Ok(Some(job)) => export::start(self, handle, job, None),
                Ok(None) => {
                    self.report(&handle, |status| status.note = "waiting for its client to reconnect".to_owned());
                    let leader = self.clone();
                    self.0.tasks.spawn(async move {
                        let wait = tokio::time::timeout(CLIENT_GRACE, leader.interruption(&handle, None)).await;
                        leader.conclude(&handle, Err(wait.unwrap_or_else(|_| client_left())));
                    });
                }
                Err(error) => self.conclude(&handle, Err(error)),
            }
        }
    }

    /// Changes a job's status, for those who watch it and, a little later, in etcd.
    pub(super) fn report(&self, handle: &Arc<Handle>, change: impl FnOnce(&mut JobStatus)) {
        let mut status = handle.status();
        change(&mut status);
        let jobs = self.0.registry.jobs.lock().expect("not poisoned");
        handle.record.send_if_modified(|record| {
            if record.status.as_ref() == Some(&status) {
                return false;
            }
            record.status = Some(status);
            if jobs.get(&handle.id).is_some_and(|current| Arc::ptr_eq(current, handle)) {
                self.0.records.save(&handle.id, record, None);
            }
            true
        });
    }

    /// Queues a job's end for etcd, without showing it to anyone yet.
    pub(super) fn record_end(&self, handle: &Handle, outcome: &Result<()>) {
        if !self.is_only_our_end(outcome) {
            let mut record = handle.record.borrow().clone();
            end(record.status.get_or_insert_default(), outcome);
            self.0.records.save(&handle.id, &record, None);
        }
    }

    fn is_only_our_end(&self, outcome: &Result<()>) -> bool {
        outcome.is_err() && self.0.stepping_down.is_cancelled()
    }

    /// Ends a job, unless it is only this leader that ends.
    pub(super) fn conclude(&self, handle: &Arc<Handle>, outcome: Result<()>) {
        if self.is_only_our_end(&outcome) {
            return;
        }
        // A client may have missed the end of a stream, or lost its connection, and can come back for the rest.
        if outcome.as_ref().is_err_and(|error| *error != client_left()) {
            handle.record.send_modify(|record| record.client_id.clear());
        }
        let state = state_after(&outcome);
        // A stream whose client has reconnected goes on under another handle.
        if self.0.registry.find(&handle.id).is_ok_and(|current| Arc::ptr_eq(&current, handle)) {
            tracing::info!(
                job = handle.id,
                state = state.name(),
                error = outcome.as_ref().err().map(ToString::to_string),
                "job ended"
            );
            self.0.settings.metrics.job_ended(state);
        }
        self.report(handle, |status| end(status, &outcome));
    }

    /// Returns when a job's work must stop, with the reason.
    pub(super) async fn interruption(&self, handle: &Handle, timeout_ms: Option<u64>) -> Error {
        let timed_out = async {
            let Some(timeout) = timeout_ms.map(Duration::from_millis) else { return std::future::pending().await };
            let age_ms = Utc::now().timestamp_millis() - handle.status().submitted_ms;
            sleep(timeout.saturating_sub(Duration::from_millis(age_ms.max(0) as u64))).await;
            let note = Some(handle.status().note).filter(|note| !note.is_empty()).map(|note| format!(", {note}"));
            Error::new(
                FailureKind::TimedOut,
                format_args!("the job timed out after {timeout:?}{}; raise {TIMEOUT}", note.unwrap_or_default()),
            )
        };
        let mut interruption = handle.interruption.subscribe();
        tokio::select! {
            Ok(why) = interruption.wait_for(Option::is_some) => why.clone().unwrap_or_else(client_left),
            why = timed_out => why,
            () = self.0.stepping_down.cancelled() => stepped_down(),
        }
    }

    /// Returns once there have been no workers for longer than a job waits.
    pub(super) async fn out_of_workers(&self, handle: &Arc<Handle>) -> Error {
        let (limit, mut last_seen) = (self.0.settings.worker_wait, Instant::now());
        while last_seen.elapsed() <= limit.max(Duration::from_secs(1)) {
            sleep(Duration::from_millis(250)).await;
            let present = self.0.dispatcher.has_workers();
            self.report(handle, |status| status.note = if present { "" } else { "waiting for workers" }.to_owned());
            if present {
                last_seen = Instant::now();
            }
        }
        Error::new(
            FailureKind::TimedOut,
            format_args!("the job timed out after waiting {limit:?} for workers; start one, and try again"),
        )
    }

    /// Expires old records, and counts the rest.
    pub(super) fn keep_house(&self) {
        let mut jobs = self.0.registry.jobs.lock().expect("not poisoned");
        let mut ended: Vec<_> =
            jobs.values().filter_map(|handle| Some((handle.finished_ms()?, handle.id.clone()))).collect();
        self.0.settings.metrics.active_jobs.set((jobs.len() - ended.len()) as i64);
        ended.sort_unstable();
        let retention_ms = i64::try_from(self.0.settings.job_retention.as_millis()).unwrap_or(i64::MAX);
        let too_old =
            ended.partition_point(|(finished_ms, _)| Utc::now().timestamp_millis() - finished_ms > retention_ms);
        for (_, id) in &ended[..too_old.max(ended.len().saturating_sub(MAX_ENDED_JOBS))] {
            jobs.remove(id);
            self.0.records.delete(id);
        }
    }
}
