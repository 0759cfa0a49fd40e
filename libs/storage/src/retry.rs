//! Retries for single calls to storage or a catalog. Splits are retried by the scheduler.

use std::time::Duration;

use deltasplit_common::{FailureKind, Result};

const RETRIES: u32 = 3;

/// Runs `attempt`, and retries it a few times after transient errors. It waits `delay`, then twice as long each time.
pub async fn while_transient<T, F: Future<Output = Result<T>>>(delay: Duration, attempt: impl Fn() -> F) -> Result<T> {
    for retry in 0..RETRIES {
        match attempt().await {
            Err(error) if error.kind == FailureKind::Transient => tracing::warn!(%error, "retrying"),
            settled => return settled,
        }
        tokio::time::sleep(delay * (1 << retry)).await;
    }
    attempt().await
}
