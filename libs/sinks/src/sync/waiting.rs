//! How a task waits for a database, so that one which hangs cannot keep the worker's slot.

use std::time::Duration;

use deltasplit_common::{Error, FailureKind, Result};
use tokio::runtime::Handle;

use crate::outbox::Pulse;

const PATIENCE: Duration = Duration::from_secs(600);
const PULSE_INTERVAL: Duration = Duration::from_millis(200);

/// Ends early if the task is stopped.
pub fn wait<T>(pulse: &Pulse, work: impl Future<Output = Result<T>>) -> Result<T> {
    let until_stopped = async {
        loop {
            tokio::time::sleep(PULSE_INTERVAL).await;
            pulse()?;
        }
    };
    let silent = || Error::new(FailureKind::Transient, "the database has not answered for 10 minutes");
    Handle::current().block_on(async {
        tokio::select! {
            outcome = tokio::time::timeout(PATIENCE, work) => outcome.map_err(|_| silent())?,
            stopped = until_stopped => stopped,
        }
    })
}
