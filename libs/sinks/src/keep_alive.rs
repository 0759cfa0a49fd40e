//! Keeping hold of an output while something slow is done.

use std::time::Duration;

use deltasplit_common::{Error, Result};

const INTERVAL: Duration = Duration::from_millis(500);

#[async_trait::async_trait]
pub trait KeepAlive: Send {
    /// Renews a lease or saves progress, if that is due. It is called often, and is never cut short.
    async fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Runs `work`, and fails it early if `holder` loses its output meanwhile.
pub async fn while_kept_alive<T>(
    holder: &mut (impl KeepAlive + ?Sized),
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (ended, mut has_ended) = tokio::sync::oneshot::channel::<()>();
    let work = async move {
        let _ended = ended;
        Ok(work.await)
    };
    // A renewal is left to end even when the work has, since a journal must know whether its entry landed.
    let renew = async {
        while tokio::time::timeout(INTERVAL, &mut has_ended).await.is_err() {
            holder.keep_alive().await?;
        }
        Ok::<_, Error>(())
    };
    futures::try_join!(work, renew)?.0
}
