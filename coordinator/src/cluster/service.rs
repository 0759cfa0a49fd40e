//! The coordinator's gRPC front. A standby passes each call on to the leader.

use std::sync::Arc;
use std::time::Duration;

use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::coordinator_server::{Coordinator, CoordinatorServer};
use deltasplit_proto::{
    Documents, InspectRequest, Job, JobList, JobRef, JobStatus, ListRequest, RepairRequest, StreamEvent, StreamRequest,
    Timeline, WorkerList,
};
use deltasplit_rpc::{CoordinatorApi, FORWARDED, MAX_REQUEST_BYTES, Replies, rows};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tonic::{Request, Response, Status};

use super::Role;

/// A call that comes during an election waits this long for its result.
const ELECTION_WAIT: Duration = Duration::from_secs(15);

type Reply<T> = Result<Response<T>, Status>;
type Outgoing<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub struct Front {
    role: watch::Receiver<Role>,
}

pub fn grpc_service(front: Front) -> CoordinatorServer<Front> {
    CoordinatorServer::new(front).max_decoding_message_size(MAX_REQUEST_BYTES)
}

fn leader_changed() -> Error {
    Error::unreachable("the leader changed")
}

impl Front {
    pub fn new(role: watch::Receiver<Role>) -> Self {
        Self { role }
    }

    /// For callers in this process.
    pub(crate) async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn(Arc<dyn CoordinatorApi>) -> F,
    ) -> Result<T> {
        Ok(self.on_leader(Request::new(()), |leader, ()| call(leader)).await?.0)
    }

    pub(crate) async fn status(&self, id: &str) -> Result<JobStatus> {
        self.call(|leader| async move {
            leader.watch_job(id.to_owned()).await?.try_next().await?.ok_or_else(leader_changed)
        })
        .await
    }

    /// Makes a call on whoever leads. Every call can be repeated, so a lost leader's goes to the next.
    /// Also returns a receiver that changes when that leader no longer leads.
    async fn on_leader<M: Clone, T, F>(
        &self,
        request: Request<M>,
        call: impl Fn(Arc<dyn CoordinatorApi>, M) -> F,
    ) -> Result<(T, watch::Receiver<Role>)>
    where
        F: Future<Output = Result<T>>,
    {
        let forwarded = request.metadata().contains_key(FORWARDED);
        let (message, mut role, deadline) = (request.into_inner(), self.role.clone(), Instant::now() + ELECTION_WAIT);
        loop {
            let leader: Option<Arc<dyn CoordinatorApi>> = match role.borrow_and_update().clone() {
                Role::Leading(leader) => Some(Arc::new(leader)),
                Role::Standby(leader) if !forwarded => Some(leader),
                Role::Standby(_) | Role::Waiting => None,
            };
            let outcome = match leader {
                None => Err(Error::unreachable("no coordinator leads; check that they can reach etcd")),
                Some(leader) => tokio::select! {
                    outcome = call(leader, message.clone()) => outcome,
                    _ = role.changed() => Err(leader_changed()),
                },
            };
            match outcome {
                Err(error) if error.kind == FailureKind::Unreachable && !forwarded && Instant::now() < deadline => {
                    if let Ok(Err(_shutting_down)) = timeout(Duration::from_millis(250), role.changed()).await {
                        return Err(error);
                    }
                }
                outcome => return outcome.map(|reply| (reply, role)),
            }
        }
    }
}

/// Ends a stream with an error as soon as its leader is replaced, since a frozen one would say nothing.
fn outgoing<T: Send + 'static>((replies, role): (Replies<T>, watch::Receiver<Role>)) -> Response<Outgoing<T>> {
    let guarded = futures::stream::unfold(Some((replies, role)), |state| async move {
        let (mut replies, mut role) = state?;
        tokio::select! {
            biased;
            reply = replies.next() => Some((reply?, Some((replies, role)))),
            _ = role.changed() => Some((Err(leader_changed()), None)),
        }
    });
    Response::new(guarded.map_err(Status::from).boxed())
}

#[tonic::async_trait]
impl Coordinator for Front {
    type StreamRowsStream = Outgoing<StreamEvent>;
    type WatchJobStream = Outgoing<JobStatus>;
    type InspectStream = Outgoing<Documents>;
    type RepairStream = Outgoing<Documents>;

    async fn stream_rows(&self, request: Request<StreamRequest>) -> Reply<Self::StreamRowsStream> {
        let events =
            self.on_leader(request, |leader, request| async move { leader.stream_rows(request).await }).await?;
        Ok(rows::send(outgoing(events).into_inner()))
    }

    async fn submit(&self, request: Request<Job>) -> Reply<JobStatus> {
        Ok(Response::new(self.on_leader(request, |leader, job| async move { leader.submit(job).await }).await?.0))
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

    async fn repair(&self, request: Request<RepairRequest>) -> Reply<Self::RepairStream> {
        Ok(outgoing(self.on_leader(request, |leader, request| async move { leader.repair(request).await }).await?))
    }

    async fn inspect(&self, request: Request<InspectRequest>) -> Reply<Self::InspectStream> {
        Ok(outgoing(self.on_leader(request, |leader, request| async move { leader.inspect(request).await }).await?))
    }
}
