//! What the coordinator and the workers both speak.

pub mod cpu;
pub mod decode;
pub mod encode;
pub mod error;
pub mod etcd;
pub mod flight;
pub mod names;
pub mod net;
pub mod panics;
pub mod predicate;
pub mod retry;
pub mod schema;
pub mod split;
pub mod storage;
pub mod unity;
pub mod value;

pub use error::{Error, FailureKind, Result};
use futures::StreamExt;
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;

/// The version of this build, as servers report it to each other.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A stream of replies, from a server or from its embedded twin.
pub type Replies<T> = futures::stream::BoxStream<'static, Result<T>>;

/// What a task sends, and then its error if it has one, so that not even a panic passes for the end.
pub fn replies_of<T: Send + 'static>(sent: Receiver<Result<T>>, task: JoinHandle<Result<()>>) -> Replies<T> {
    let end = async move { task.await.unwrap_or_else(|panic| Err(panic.into())).err().map(Err) };
    ReceiverStream::new(sent).chain(futures::stream::once(end).filter_map(std::future::ready)).boxed()
}

/// A worker as the coordinator sees it, whether in this process or across gRPC.
#[async_trait::async_trait]
pub trait WorkerApi: Send + Sync {
    /// Starts a task. Dropping the stream stops it.
    async fn run(&self, task: deltasplit_proto::Task) -> Result<Replies<deltasplit_proto::Chunk>>;
}

/// Sixteen random hexadecimal digits.
pub fn random_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

/// For a job that its user did not name.
pub fn new_job_id() -> String {
    format!("{}-{}", chrono::Utc::now().format("%Y%m%d-%H%M%S"), &random_id()[..8])
}
