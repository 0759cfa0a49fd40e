//! A coordinator as its clients see it, whether in this process or across gRPC.

use deltasplit_common::Result;
use deltasplit_proto::{
    Documents, InspectRequest, Job, JobStatus, RepairRequest, StreamEvent, StreamRequest, SyncStatus, SyncsRequest,
    Timeline, WorkerStatus,
};
use futures::TryStreamExt;

use crate::Replies;

/// The calls of `coordinator.proto`, which describes them.
#[async_trait::async_trait]
pub trait CoordinatorApi: Send + Sync {
    async fn stream_rows(&self, request: StreamRequest) -> Result<Replies<StreamEvent>>;
    async fn submit(&self, job: Job) -> Result<JobStatus>;
    async fn watch_job(&self, id: String) -> Result<Replies<JobStatus>>;
    async fn get_job(&self, id: String) -> Result<Job>;
    async fn cancel_job(&self, id: String) -> Result<JobStatus>;
    async fn retry_job(&self, id: String) -> Result<JobStatus>;
    async fn list_jobs(&self) -> Result<Vec<JobStatus>>;
    async fn list_workers(&self) -> Result<Vec<WorkerStatus>>;
    async fn get_timeline(&self, id: String) -> Result<Timeline>;
    async fn inspect(&self, request: InspectRequest) -> Result<Replies<Documents>>;
    async fn repair(&self, request: RepairRequest) -> Result<Replies<Documents>>;

    async fn syncs(&self, request: SyncsRequest) -> Result<Vec<SyncStatus>>;

    /// Collects all of a report's documents, or fails, so that part of a report is never taken for the whole.
    async fn whole_report(&self, request: InspectRequest) -> Result<Vec<String>> {
        self.inspect(request).await?.map_ok(|page| page.json).try_concat().await
    }
}
