//! Runs tasks. A task is a source, a list of steps and a sink, and it is all that a worker is told.
//!
//! A worker keeps nothing between tasks, and never opens `_delta_log`. It publishes nothing either: what it
//! stages counts only if the coordinator's committer takes it.
//!
//! ```no_run
//! use deltasplit_proto::{CountSink, DeltaSplit, Task, sink, source};
//! use deltasplit_rpc::WorkerApi;
//! use deltasplit_worker::Worker;
//! use futures::TryStreamExt;
//!
//! # async fn example(split: DeltaSplit) -> deltasplit_common::Result<()> {
//! let task = Task::new(source::Kind::Split(split)).with_sink(sink::Kind::Count(CountSink {}));
//! let worker = Worker::new(Default::default(), 1);
//! let chunks: Vec<_> = worker.run(Task { memory_bytes: 64 << 20, ..task }).await?.try_collect().await?;
//! println!("{} rows", chunks.iter().map(|chunk| chunk.rows).sum::<u64>());
//! # Ok(())
//! # }
//! ```

mod fronts;
mod registration;
mod sources;
mod steps;
mod task;
mod worker;

pub use fronts::{Flights, grpc_service};
pub use registration::stay_registered;
pub use worker::Worker;
