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

/// Whether the owner should write an entry now to keep its lease. A local log has a lock instead.
pub fn needs_renewal(log: &NumberedLog) -> bool {
    !log.folder.is_local() && log.renewed.elapsed() >= RENEWAL
}

/// The path of `holder`'s lock file. Each claim has its own, because a frozen owner keeps its lock.
fn lock_path(folder: &Folder, holder: &Holder) -> Result<Option<PathBuf>> {
    folder.local_path(&format!("{PRIVATE}/_lock-{}", holder.token))
}

/// Waits until `next` may take over the log. Fails as busy if its owner is alive.
pub async fn wait_until_free(log: &NumberedLog, next: &Holder) -> Result<()> {
    let (folder, Some(holder)) = (&log.folder, &log.holder) else { return Ok(()) };
    if holder.job_id == next.job_id && holder.term.is_some() && holder.term < next.term {
        return Ok(());
    }
    if let Some(path) = lock_path(folder, holder)? {
        if let Ok(Err(TryLockError::WouldBlock)) = File::open(&path).map(|file| file.try_lock_shared()) {
            return Err(busy(folder, Some(holder)));
        }
        _ = fs::remove_file(path);
        return Ok(());
    }
    // Our clock may be far ahead of the store's, so a living owner always gets time to show itself.
    let age = log.top_written.and_then(|written| (Utc::now() - written).to_std().ok()).unwrap_or_default();
    let deadline = Instant::now() + LEASE.saturating_sub(age).max(RENEWAL * 2);
    while Instant::now() < deadline {
        sleep(RENEWAL / 4).await;
        if log.has_new_entries().await? {
            return Err(busy(folder, Some(holder)));
        }
    }
    Ok(())
}

/// The file lock that shows a local log's owner to be alive. It is released on drop, or when the process dies.
pub struct Lock(Option<(File, PathBuf)>);

impl Lock {
    /// Takes `holder`'s lock, and durably creates the private `subfolder`. Does nothing in an object store.
    pub async fn take(folder: &Folder, holder: &Holder, subfolder: &str) -> Result<Self> {
        let (Some(path), Some(subfolder)) = (lock_path(folder, holder)?, folder.local_path(subfolder)?) else {
            return Ok(Self(None));
        };
        let take = move || {
            durable::create_folder(&subfolder, subfolder.ancestors().nth(2).unwrap_or(&subfolder))?;
            let lock = Self(Some((File::create_new(&path)?, path)));
            lock.0.iter().try_for_each(|(file, _)| file.lock()).map(|()| lock)
        };
        let taken = tokio::task::spawn_blocking(take).await?;
        taken.map_err(|error| Error::output(format_args!("cannot write to {folder}: {error}")).caused_by(error))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((_, path)) = &self.0 {
            _ = fs::remove_file(path);
        }
    }
}
