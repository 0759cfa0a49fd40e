//! The coordinator that leads: it admits jobs, runs them, and answers for them.
//!
//! Embedded mode is one of these with one local worker and no etcd.

mod export;
mod lifecycle;
mod metrics;
mod planning;
mod progress;
mod records;
mod resumed;
mod rollup;
mod stream;
mod to_table;

use std::sync::Arc;
use std::time::Duration;

use deltasplit_catalog::Catalog;
use deltasplit_common::terms::JOB_ID;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::{
    Documents, InspectRequest, Job, JobState, JobStatus, Read, RepairRequest, Report, StreamEvent, StreamRequest,
    Timeline, WorkerInfo, WorkerStatus,
};
use deltasplit_rpc::{CoordinatorApi, Replies, WorkerApi};
use deltasplit_storage::{self as storage, Object, Stores};
use futures::StreamExt;
pub use lifecycle::fingerprint;
use lifecycle::{Admission, Registry};
pub use metrics::Metrics;
use planning::Planner;
pub(crate) use records::{Fence, Records};
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::delta::repair;
use crate::dispatch::Dispatcher;
use crate::reports;
use crate::scheduler::Policy;

const DOCUMENTS_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Settings {
    pub stores: Stores,
    pub catalog: Option<Catalog>,
    pub policy: Policy,
    /// Queued and running together.
    pub max_jobs: usize,
    pub job_retention: Duration,
    /// How long a job waits when there are no workers.
    pub worker_wait: Duration,
    /// Where the rollups of streams spill. Those of folders use their staging area.
    pub scratch: Option<Object>,
    pub metrics: Metrics,
}

#[derive(Clone)]
pub struct Leader(Arc<Shared>);

struct Shared {
    settings: Settings,
    dispatcher: Dispatcher,
    planner: Planner,
    registry: Registry,
    records: Records,
    /// Held by the jobs of earlier leaders while they plan or commit, and by a suspect one alone.
    resumed_turns: tokio::sync::RwLock<()>,
    /// Ends every job's work without ending the job, which the next leader takes up.
    stepping_down: CancellationToken,
    tasks: TaskTracker,
}

impl Leader {
    /// A leader that keeps its records in memory.
    pub fn alone(settings: Settings) -> Self {
        Self::new(settings, Records::in_memory())
    }

    pub(crate) fn new(settings: Settings, records: Records) -> Self {
        let leader = Self(Arc::new(Shared {
            dispatcher: Dispatcher::new(settings.policy),
            planner: Planner::new(settings.stores.tables.clone(), settings.catalog.clone()),
            registry: Registry::default(),
            records,
            resumed_turns: Default::default(),
            settings,
            stepping_down: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        let housekeeper = leader.clone();
        tokio::spawn(leader.0.stepping_down.clone().run_until_cancelled_owned(async move {
            loop {
                housekeeper.keep_house();
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }));
        leader
    }

    pub fn set_workers(&self, workers: Vec<WorkerInfo>, connect: impl Fn(&WorkerInfo) -> Result<Arc<dyn WorkerApi>>) {
        self.0.settings.metrics.workers.set(workers.len() as i64);
        self.0.dispatcher.set_workers(workers, connect);
    }

    /// Stops all work, and returns when the jobs have let go of their folders.
    pub async fn step_down(&self) {
        self.0.stepping_down.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// Ends with the status that ends the job.
    fn statuses(&self, id: &str) -> Result<Replies<JobStatus>> {
        let changes = WatchStream::new(self.0.registry.find(id)?.record.subscribe());
        let changes = changes.take_until(self.0.stepping_down.clone().cancelled_owned()).boxed();
        Ok(futures::stream::unfold(Some(changes), |changes| async move {
            let mut changes = changes?;
            let Some(record) = changes.next().await else { return Some((Err(stepped_down()), None)) };
            let status = record.status.unwrap_or_default();
            let more = (!status.state().has_ended()).then_some(changes);
            Some((Ok(status), more))
        })
        .boxed())
    }
}

fn stepped_down() -> Error {
    Error::unreachable("the coordinator is no longer the leader")
}

#[async_trait::async_trait]
impl CoordinatorApi for Leader {
    async fn stream_rows(&self, request: StreamRequest) -> Result<Replies<StreamEvent>> {
        let mut job = request.job.unwrap_or_default();
        deltasplit_common::check_job_id(&job.id)?;
        self.0.planner.locate(job.read.get_or_insert_default()).await?;
        if request.client_id.is_empty() {
            return Err(Error::request("a stream needs a client id"));
        }
        match self.admit(&job, &request.client_id)? {
            Admission::Run(handle) => Ok(stream::start(self, handle, job, request.resume)),
            Admission::Known => Ok(self.statuses(&job.id)?.map(|status| status.map(stream::status_event)).boxed()),
        }
    }

    async fn submit(&self, mut job: Job) -> Result<JobStatus> {
        deltasplit_common::check_job_id(&job.id)?;
        self.0.planner.locate(job.read.get_or_insert_default()).await?;
        // A wrong request is refused here, so that even a client that detaches hears of it.
        let checked = if self.0.registry.find(&job.id).is_ok() { None } else { export::check(self, &job).await? };
        let id = job.id.clone();
        let admitted = match self.admit(&job, "")? {
            Admission::Run(handle) => Some(handle),
            Admission::Known => {
                // "Try again later" must work under the same id.
                let known = self.0.registry.find(&id)?;
                let was_busy = known.status().error.is_some_and(|error| error.kind() == FailureKind::Busy);
                if was_busy { self.readmit(&known)? } else { None }
            }
        };
        if let Some(handle) = admitted {
            export::start(self, handle, job, checked);
        }
        self.0.records.saved().await?;
        Ok(self.0.registry.find(&id)?.status())
    }

    async fn watch_job(&self, id: String) -> Result<Replies<JobStatus>> {
        self.statuses(&id)
    }

    async fn get_job(&self, id: String) -> Result<Job> {
        self.0
            .registry
            .find(&id)?
            .stored_job()?
            .ok_or_else(|| Error::request(format_args!("job {id} is a stream, whose request is not kept")))
    }

    async fn cancel_job(&self, id: String) -> Result<JobStatus> {
        let handle = self.0.registry.find(&id)?;
        handle.interrupt(Error::new(FailureKind::Cancelled, "the job was cancelled"));
        // A job that has committed waits for etcd, however long that takes.
        self.0.records.saved().await?;
        let last = self.statuses(&id)?.fold(Err(stepped_down()), |_, status| async { status }).await?;
        self.0.records.saved().await?;
        Ok(last)
    }

    async fn retry_job(&self, id: String) -> Result<JobStatus> {
        let handle = self.0.registry.find(&id)?;
        if matches!(handle.status().state(), JobState::Failed | JobState::Cancelled) {
            let job = handle.stored_job()?.ok_or_else(|| {
                Error::request(format_args!(
                    "job {id} sent its rows to a client; run that command again, with a new {JOB_ID}"
                ))
            })?;
            if let Some(handle) = self.readmit(&handle)? {
                export::start(self, handle, job, None);
            }
        }
        self.0.records.saved().await?;
        Ok(self.0.registry.find(&id)?.status())
    }

    async fn list_jobs(&self) -> Result<Vec<JobStatus>> {
        let mut jobs: Vec<_> = self.0.registry.all().iter().map(|handle| handle.status()).collect();
        jobs.sort_by_key(|status| std::cmp::Reverse(status.submitted_ms));
        Ok(jobs)
    }

    async fn list_workers(&self) -> Result<Vec<WorkerStatus>> {
        Ok(self.0.dispatcher.workers())
    }

    async fn get_timeline(&self, id: String) -> Result<Timeline> {
        self.0.registry.find(&id)?;
        Ok(self.0.dispatcher.timeline(&id))
    }

    async fn repair(&self, request: RepairRequest) -> Result<Replies<Documents>> {
        let mut read = request.read.unwrap_or_default();
        self.0.planner.locate(&mut read).await?;
        let root = self.0.settings.stores.output.open(&storage::parse_folder_url(&read.table)?).await?;
        let report = self.0.planner.blocking(move || repair::repair(root.clone(), request.dry_run)).await?;
        // The pages together are one document, which can list a great many files.
        let text = report.to_string();
        let starts: Vec<_> = (0..text.len()).step_by(DOCUMENTS_BYTES).map(|at| text.floor_char_boundary(at)).collect();
        let ends = starts.iter().skip(1).copied().chain([text.len()]);
        let pages =
            starts.iter().zip(ends).map(|(start, end)| Ok(Documents { json: vec![text[*start..end].to_owned()] }));
        Ok(futures::stream::iter(pages.collect::<Vec<_>>()).boxed())
    }

    async fn inspect(&self, mut request: InspectRequest) -> Result<Replies<Documents>> {
        let mut documents = if request.report() == Report::Catalog {
            reports::catalog(self.0.settings.catalog.as_ref()).await?
        } else {
            let mut read = request.read.take().unwrap_or_default();
            self.0.planner.locate(&mut read).await?;
            // What a catalog vends is only for reading.
            let writable = match request.report() {
                Report::Manifest => {
                    Some(self.0.settings.stores.output.open(&storage::parse_folder_url(&read.table)?).await?)
                }
                _ => None,
            };
            let produce = move |root, read: &Read| reports::produce(&request, writable.clone().unwrap_or(root), read);
            self.0.planner.on_table(&Arc::new(read), produce).await?
        };
        let pages = std::iter::from_fn(move || {
            let (mut json, mut bytes) = (Vec::new(), 0);
            while let Some(document) = (bytes < DOCUMENTS_BYTES).then(|| documents.next()).flatten() {
                bytes += document.len();
                json.push(document);
            }
            (!json.is_empty()).then_some(Ok(Documents { json }))
        });
        Ok(futures::stream::iter(pages).boxed())
    }
}
