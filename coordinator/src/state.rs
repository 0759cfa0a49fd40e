//! `--state`: how far a table has been read, kept in a ledger that one run owns at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deltasplit_common::encode::text;
use deltasplit_common::storage::Object;
use deltasplit_common::{Error, FailureKind, Result, random_id};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::Offset;
use crate::folder::ledger::{Holder, Ledger};
use crate::folder::ownership::{self, Lock};
use crate::folder::store::Store;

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
    ledger: Arc<Mutex<(Ledger, State)>>,
    _renewing: AbortOnDropHandle<()>,
    _lock: Lock,
}

async fn open(location: Object) -> Result<(Ledger, Option<State>)> {
    if location.local_path().is_some_and(|path| path.components().as_path().is_file()) {
        return Err(Error::request(format_args!(
            "{location} is a file, and a state is a folder; choose another location"
        )));
    }
    let mut ledger = Ledger::open(Store::new(location), FOLDER).await?;
    let state = if ledger.top > 0 { Some(ledger.read(ledger.top).await?) } else { None };
    Ok((ledger, state))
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
            let (mut ledger, state) = open(location).await?;
            let state = state.unwrap_or_default();
            let holder = Holder { token: random_id(), job_id: format!("state {}", state.id), term: None };
            ownership::wait_until_free(&ledger, &holder).await?;
            let lock = Lock::take(&ledger.store, &holder, FOLDER).await?;
            ledger.holder = Some(holder);
            ledger.append(&state, true).await?;
            let ledger = Arc::new(Mutex::new((ledger, state.clone())));
            let renewing = AbortOnDropHandle::new(tokio::spawn(renew(ledger.clone())));
            Ok::<_, Error>(Self { state, stored: Some(Stored { ledger, _renewing: renewing, _lock: lock }) })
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
        let (ledger, written) = &mut *stored.ledger.lock().await;
        written.clone_from(&self.state);
        ledger.append(written, true).await
    }

    /// Lets the next run in at once. If this fails, the lock or the lease runs out by itself.
    pub async fn release(self) {
        if let Some(stored) = self.stored {
            let (ledger, written) = &mut *stored.ledger.lock().await;
            ledger.holder = None;
            _ = ledger.append(written, true).await;
        }
    }
}

/// A renewal that fails is left for the next change to report.
async fn renew(shared: Arc<Mutex<(Ledger, State)>>) {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let (ledger, written) = &mut *shared.lock().await;
        if ledger.holder.is_some() && ownership::needs_renewal(ledger) {
            _ = ledger.append(written, true).await;
        }
    }
}
