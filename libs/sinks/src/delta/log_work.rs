//! Runs work on a table's log, which can take more memory than the leader has.

use deltasplit_common::{Error, Result};
use deltasplit_delta::LogPool;

use crate::committer::Host;

pub async fn on_log<T: Send + 'static>(
    logs: LogPool,
    host: &dyn Host,
    work: impl Fn() -> Result<T> + Send + Sync + 'static,
) -> Result<T> {
    let mut outcome = None;
    host.counting_leader_deaths(Box::pin(async { outcome = Some(logs.run(work).await) })).await;
    outcome.unwrap_or_else(|| Err(Error::internal("the work on the log was not run")))
}
