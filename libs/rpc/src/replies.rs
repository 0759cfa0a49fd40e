//! Streams of replies, which end in an error unless they are whole.

use deltasplit_common::Result;
use futures::StreamExt;
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;

/// A stream of replies, from a remote server or from one in this process.
pub type Replies<T> = futures::stream::BoxStream<'static, Result<T>>;

/// Streams what a spawned task sends, and then its error if it has one, so that even a panic is not taken for the end.
pub fn replies_of<T: Send + 'static>(sent: Receiver<Result<T>>, task: JoinHandle<Result<()>>) -> Replies<T> {
    let end = async move { task.await.unwrap_or_else(|panic| Err(panic.into())).err().map(Err) };
    ReceiverStream::new(sent).chain(futures::stream::once(end).filter_map(std::future::ready)).boxed()
}
