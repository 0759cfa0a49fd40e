//! Whether a log's owner is still alive: by a file lock locally, and by a lease in an object store.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use chrono::Utc;
use deltasplit_common::{Error, Result};
use tokio::time::{Instant, sleep};

use super::numbered_log::busy;
use crate::durable;
use crate::folder::{Folder, PRIVATE};
use crate::numbered_log::{Holder, NumberedLog};

const LEASE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);

pub fn needs_renewal(log: &NumberedLog) -> bool {
    !log.store.is_local() && log.renewed.elapsed() >= RENEWAL
}

/// Each claim has a lock file of its own, because a frozen owner keeps its lock.
fn lock_path(store: &Folder, holder: &Holder) -> Result<Option<PathBuf>> {
    store.local_path(&format!("{PRIVATE}/_lock-{}", holder.token))
}

pub async fn wait_until_free(log: &NumberedLog, next: &Holder) -> Result<()> {
    let (store, Some(holder)) = (&log.store, &log.holder) else { return Ok(()) };
    if holder.job_id == next.job_id && holder.term.is_some() && holder.term < next.term {
        return Ok(());
    }
    if let Some(path) = lock_path(store, holder)? {
        if let Ok(Err(TryLockError::WouldBlock)) = File::open(&path).map(|file| file.try_lock_shared()) {
            return Err(busy(store, Some(holder)));
        }
        _ = fs::remove_file(path);
        return Ok(());
    }
    // Our clock may be far ahead of the store's, so a living owner always gets time to show itself.
    let age = log.top_written.and_then(|written| (Utc::now() - written).to_std().ok()).unwrap_or_default();
    let deadline = Instant::now() + LEASE.saturating_sub(age).max(RENEWAL * 2);
    while Instant::now() < deadline {
        sleep(RENEWAL / 4).await;
        if log.has_moved().await? {
            return Err(busy(store, Some(holder)));
        }
    }
    Ok(())
}

/// Held while this process lives.
pub struct Lock(Option<(File, PathBuf)>);

impl Lock {
    /// Also makes `subfolder`, one of our private ones, and makes the folders that lead to it last.
    pub async fn take(store: &Folder, holder: &Holder, subfolder: &str) -> Result<Self> {
        let (Some(path), Some(subfolder)) = (lock_path(store, holder)?, store.local_path(subfolder)?) else {
            return Ok(Self(None));
        };
        let take = move || {
            durable::create_folder(&subfolder, subfolder.ancestors().nth(2).unwrap_or(&subfolder))?;
            let lock = Self(Some((File::create_new(&path)?, path)));
            lock.0.iter().try_for_each(|(file, _)| file.lock()).map(|()| lock)
        };
        let taken = tokio::task::spawn_blocking(take).await?;
        taken.map_err(|error| Error::output(format_args!("cannot write to {store}: {error}")))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((_, path)) = &self.0 {
            _ = fs::remove_file(path);
        }
    }
}
