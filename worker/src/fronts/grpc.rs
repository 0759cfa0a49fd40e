//! The worker's gRPC front.

use deltasplit_proto::worker_server::{self, WorkerServer};
use deltasplit_proto::{Chunk, DescribeWorkerRequest, Task, TaskV1, WorkerInfo};
use deltasplit_rpc::{MAX_REQUEST_BYTES, WorkerApi, rows};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use crate::Worker;

pub fn grpc_service(worker: Worker) -> WorkerServer<Worker> {
    WorkerServer::new(worker).max_decoding_message_size(MAX_REQUEST_BYTES)
}

#[tonic::async_trait]
impl worker_server::Worker for Worker {
    type RunV2Stream = BoxStream<'static, Result<Chunk, Status>>;
    type RunStream = Self::RunV2Stream;

    async fn describe(&self, _: Request<DescribeWorkerRequest>) -> Result<Response<WorkerInfo>, Status> {
        Ok(Response::new(self.info("")))
    }

    async fn run(&self, request: Request<TaskV1>) -> Result<Response<Self::RunStream>, Status> {
        self.run_v2(request.map(Task::from)).await
    }

    async fn run_v2(&self, request: Request<Task>) -> Result<Response<Self::RunV2Stream>, Status> {
        let chunks = WorkerApi::run(self, request.into_inner()).await?;
        Ok(rows::send(chunks.map_err(Status::from).boxed()))
    }
}
