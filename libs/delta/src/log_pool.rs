//! Runs the blocking work on tables' logs, a few at a time, away from the async threads.

use std::sync::Arc;
use std::time::Duration;

use deltasplit_common::panics::{self, catch_bug};
use deltasplit_common::{FailAs, FailureKind, Result};
use deltasplit_storage::retry::while_transient;
use tokio::sync::Semaphore;

/// Each may hold a checkpoint in memory.
const CONCURRENT_READS: usize = 8;

#[derive(Clone)]
pub struct LogPool {
    turns: Arc<Semaphore>,
}

impl Default for LogPool {
    fn default() -> Self {
        Self { turns: Arc::new(Semaphore::new(CONCURRENT_READS)) }
    }
}

impl LogPool {
    /// `work` is run again after a fault of storage that may pass, so it must be safe to repeat.
    pub async fn run<T: Send + 'static>(&self, work: impl Fn() -> Result<T> + Send + Sync + 'static) -> Result<T> {
        let work = Arc::new(work);
        while_transient(Duration::from_millis(500), || async {
            let (turn, work) = (self.turns.clone().acquire_owned().await.fail_as(FailureKind::Internal)?, work.clone());
            let work = move || {
                let _turn = turn;
                catch_bug(|| {
                    panics::planted("plan");
                    work()
                })
            };
            tokio::task::spawn_blocking(work).await?
        })
        .await
    }
}
