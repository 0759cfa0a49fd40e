//! A worker as the coordinator sees it, whether in this process or across gRPC.

use deltasplit_common::Result;
use deltasplit_proto::{Chunk, Task};

use crate::Replies;

#[async_trait::async_trait]
pub trait WorkerApi: Send + Sync {
    /// Starts a task. Dropping the stream stops it.
    async fn run(&self, task: Task) -> Result<Replies<Chunk>>;
}
