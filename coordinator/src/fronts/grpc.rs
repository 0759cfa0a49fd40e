//! The coordinator's gRPC front. A standby passes each call on to the leader.

use deltasplit_common::{RELEASE, Result};
use deltasplit_proto::coordinator_server::{Coordinator, CoordinatorServer};
use deltasplit_proto::{
    CoordinatorInfo, DescribeCoordinatorRequest, Documents, InspectRequest, Job, JobList, JobRef, JobStatus,
    ListRequest, RepairRequest, StreamEvent, StreamRequest, SyncList, SyncsRequest, Timeline, WorkerList, capabilities,
};
use deltasplit_rpc::{MAX_REQUEST_BYTES, Replies, rows};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::cluster::{LeaderRoute, Role, while_leading};

type Reply<T> = Result<Response<T>, Status>;
type Outgoing<T> = BoxStream<'static, Result<T, Status>>;

pub fn grpc_service(route: LeaderRoute) -> CoordinatorServer<LeaderRoute> {
    CoordinatorServer::new(route).max_decoding_message_size(MAX_REQUEST_BYTES)
}

fn outgoing<T: Send + 'static>(replies: (Replies<T>, watch::Receiver<Role>)) -> Response<Outgoing<T>> {
    Response::new(while_leading(replies).map_err(Status::from).boxed())
}

#[tonic::async_trait]
impl Coordinator for LeaderRoute {
    type StreamRowsStream = Outgoing<StreamEvent>;
    type WatchJobStream = Outgoing<JobStatus>;
    type InspectStream = Outgoing<Documents>;
    type RepairStream = Outgoing<Documents>;

    async fn describe(&self, _: Request<DescribeCoordinatorRequest>) -> Reply<CoordinatorInfo> {
        let capabilities = capabilities::OF_COORDINATOR.iter().map(ToString::to_string).collect();
        Ok(Response::new(CoordinatorInfo { release: RELEASE.to_owned(), capabilities }))
    }

    async fn stream_rows(&self, request: Request<StreamRequest>) -> Reply<Self::StreamRowsStream> {
        let events =
            self.on_leader(request, |leader, request| async move { leader.stream_rows(request).await }).await?;
        Ok(rows::send(outgoing(events).into_inner()))
    }

    async fn submit(&self, request: Request<Job>) -> Reply<JobStatus> {
        Ok(Response::new(self.on_one_leader(request, |leader, job| async move { leader.submit(job).await }).await?.0))
    }

    async fn watch_job(&self, request: Request<JobRef>) -> Reply<Self::WatchJobStream> {
        Ok(outgoing(self.on_leader(request, |leader, job| async move { leader.watch_job(job.id).await }).await?))
    }

    async fn get_job(&self, request: Request<JobRef>) -> Reply<Job> {
        Ok(Response::new(self.on_leader(request, |leader, job| async move { leader.get_job(job.id).await }).await?.0))
    }

    async fn cancel_job(&self, request: Request<JobRef>) -> Reply<JobStatus> {
        Ok(Response::new(
            self.on_leader(request, |leader, job| async move { leader.cancel_job(job.id).await }).await?.0,
        ))
    }

    async fn retry_job(&self, request: Request<JobRef>) -> Reply<JobStatus> {
        Ok(Response::new(self.on_leader(request, |leader, job| async move { leader.retry_job(job.id).await }).await?.0))
    }

    async fn list_jobs(&self, request: Request<ListRequest>) -> Reply<JobList> {
        let (jobs, _) = self.on_leader(request, |leader, _| async move { leader.list_jobs().await }).await?;
        Ok(Response::new(JobList { jobs }))
    }

    async fn list_workers(&self, request: Request<ListRequest>) -> Reply<WorkerList> {
        let (workers, _) = self.on_leader(request, |leader, _| async move { leader.list_workers().await }).await?;
        Ok(Response::new(WorkerList { workers }))
    }

    async fn get_timeline(&self, request: Request<JobRef>) -> Reply<Timeline> {
        Ok(Response::new(
            self.on_leader(request, |leader, job| async move { leader.get_timeline(job.id).await }).await?.0,
        ))
    }

    async fn syncs(&self, request: Request<SyncsRequest>) -> Reply<SyncList> {
        let (syncs, _) = self.on_leader(request, |leader, request| async move { leader.syncs(request).await }).await?;
        Ok(Response::new(SyncList { syncs }))
    }

    async fn repair(&self, request: Request<RepairRequest>) -> Reply<Self::RepairStream> {
        Ok(outgoing(self.on_one_leader(request, |leader, request| async move { leader.repair(request).await }).await?))
    }

    async fn inspect(&self, request: Request<InspectRequest>) -> Reply<Self::InspectStream> {
        Ok(outgoing(self.on_one_leader(request, |leader, request| async move { leader.inspect(request).await }).await?))
    }
}
