//! What the coordinator and the workers both speak.

pub mod encode;
pub mod error;
pub mod etcd;
pub mod names;
pub mod net;
pub mod predicate;
pub mod schema;
pub mod split;
pub mod storage;
pub mod text_file;
pub mod value;

pub use error::{Error, FailureKind, Result};

/// The version of this build, as servers report it to each other.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A stream of replies, from a server or from its embedded twin.
pub type Replies<T> = futures::stream::BoxStream<'static, Result<T>>;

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
