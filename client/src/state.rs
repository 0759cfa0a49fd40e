//! A state: how far a table has been read, kept in a numbered log that one run owns at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deltasplit_common::{Error, FailureKind, Result, random_id, text};
use deltasplit_delta::plan::batches::Offset;
use deltasplit_storage::Object;
use deltasplit_storage::folder::Folder;
use deltasplit_storage::lease::{self, Lock};
use deltasplit_storage::numbered_log::{Holder, NumberedLog};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

const FOLDER: &str = "_deltasplit/_state";

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    /// In the names and `txn` ids of its batches.
    pub id: String,
    /// A URL, and the table's name in a catalog if it was read by that. Empty until the table has been opened.
    pub table: String,
    pub table_name: String,
    pub table_id: String,
    /// Nothing until the first batch is done.
    pub done: Option<Offset>,
    /// How many batch numbers have been used up.
    pub batches: u64,
    /// A batch whose output may or may not exist. It is finished as it is before anything else.
    pub pending: Option<Pending>,
    pub updated: Option<String>,
    /// Which rows and columns its last run asked for, by option. The first release did not record it.
    #[serde(default)]
    pub definition: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    pub to: Offset,
    /// What `now()` means for it.
    pub now_micros: i64,
}

impl Default for State {
    fn default() -> Self {
        let (table, table_name, table_id, done, batches, pending, updated, definition) = Default::default();
        Self { id: random_id(), table, table_name, table_id, done, batches, pending, updated, definition }
    }
}

/// A state that this process owns. Without a location it lasts only as long as the process.
#[derive(Default)]
pub struct Held {
    state: State,
    stored: Option<Stored>,
}

struct Stored {
    /// With what was last written to it.
    log: Arc<Mutex<(NumberedLog, State)>>,
    _renewing: AbortOnDropHandle<()>,
    _lock: Lock,
}

async fn open(location: Object) -> Result<(NumberedLog, Option<State>)> {
    if location.local_path().is_some_and(|path| path.components().as_path().is_file()) {
        return Err(Error::request(format_args!(
            "{location} is a file, and a state is a folder; choose another location"
        )));
    }
    let mut log = NumberedLog::open(Folder::new(location), FOLDER).await?;
    let state = if log.top > 0 { Some(log.read(log.top).await?) } else { None };
    Ok((log, state))
}

/// Looks without owning. Nothing if there is no state.
pub async fn read(location: &Object) -> Result<Option<State>> {
    loop {
        match open(location.clone()).await {
            // Its owner has just replaced the entry that we were about to read.
            Err(error) if error.kind == FailureKind::Busy => tokio::time::sleep(Duration::from_millis(20)).await,
            opened => return Ok(opened?.1),
        }
    }
}

impl Held {
    pub async fn take(location: Object) -> Result<Self> {
        let held_elsewhere = Error::busy(format_args!("another run holds the state {location}; wait for it to end"));
        let take = async {
            let (mut log, state) = open(location).await?;
            let state = state.unwrap_or_default();
            let holder = Holder { token: random_id(), job_id: format!("state {}", state.id), term: None };
            lease::wait_until_free(&log, &holder).await?;
            let lock = Lock::take(&log.folder, &holder, FOLDER).await?;
            log.holder = Some(holder);
            log.append(&state, true).await?;
            let log = Arc::new(Mutex::new((log, state.clone())));
            let renewing = AbortOnDropHandle::new(tokio::spawn(renew(log.clone())));
            Ok::<_, Error>(Self { state, stored: Some(Stored { log, _renewing: renewing, _lock: lock }) })
        };
        take.await.map_err(|error| if error.kind == FailureKind::Busy { held_elsewhere } else { error })
    }

    pub fn get(&self) -> &State {
        &self.state
    }

    /// Fails if another run has taken the state over.
    pub async fn change(&mut self, change: impl FnOnce(&mut State)) -> Result<()> {
        change(&mut self.state);
        self.state.updated = Some(text::of_millis(chrono::Utc::now().timestamp_millis()));
        let Some(stored) = &self.stored else { return Ok(()) };
        let (log, written) = &mut *stored.log.lock().await;
        written.clone_from(&self.state);
        log.append(written, true).await
    }

    /// Lets the next run in at once. If this fails, the lock or the lease runs out by itself.
    pub async fn release(self) {
        if let Some(stored) = self.stored {
            let (log, written) = &mut *stored.log.lock().await;
            log.holder = None;
            _ = log.append(written, true).await;
        }
    }
}

/// A renewal that fails is left for the next change to report.
async fn renew(shared: Arc<Mutex<(NumberedLog, State)>>) {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let (log, written) = &mut *shared.lock().await;
        if log.holder.is_some() && lease::needs_renewal(log) {
            _ = log.append(written, true).await;
        }
    }
}
