//! A folder's journal: numbered entries, each created only if it is absent.
//!
//! Whoever wrote the highest entry owns the folder. An owner that was frozen, and has been
//! replaced, finds its next number taken and stops; so locks and leases only decide when taking
//! over is polite, and are never what keeps the output right.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use deltasplit_common::{Error, Result};
use deltasplit_proto::{Counters, PlanId, StagedFile};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::store::{PRIVATE, Store};

pub const FORMAT_VERSION: u32 = 1;
const FOLDER: &str = "_deltasplit/_journal";
/// After this many entries of winners, one entry restates them all.
const ENTRIES_PER_RESTATEMENT: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Holder {
    /// New for every claim.
    pub token: String,
    pub job_id: String,
    pub term: Option<i64>,
}

/// An unfinished run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// In the names of its parts.
    pub id: String,
    /// The jobs that have worked on it.
    pub job_ids: Vec<String>,
    pub fingerprint: String,
    pub plan: PlanId,
    pub now_micros: i64,
    /// Whether the same job goes back to `plan.version`, or may take a later one.
    pub pinned: bool,
    pub winners: BTreeMap<u32, Winner>,
    /// Once this is set the run is decided, and is only ever completed.
    pub commit: Option<Commit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Winner {
    pub files: Vec<StagedFile>,
    pub counters: Option<Counters>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Commit {
    /// The staged name of the new `_SUCCESS`.
    pub manifest: String,
    pub extension: String,
    /// The staged name and the size of the spec with which Druid loads the output.
    pub load_spec: Option<(String, u64)>,
    /// The earlier parts that are overwritten.
    pub remove: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    format_version: u32,
    /// Makes the entry unlike any other writer's.
    token: String,
    holder: Option<Holder>,
    change: Change,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    /// Makes every earlier entry needless.
    State(Option<Box<Run>>),
    Winners(Vec<(u32, Winner)>),
}

pub struct Journal {
    pub holder: Option<Holder>,
    pub run: Option<Run>,
    /// The highest entry's number, or 0.
    pub top: u64,
    /// When the highest entry was written, by the store's clock.
    pub top_written: Option<DateTime<Utc>>,
    /// When we last wrote one.
    pub renewed: Instant,
    since_restatement: usize,
}

fn path(number: u64) -> String {
    format!("{FOLDER}/_{number:020}")
}

/// Reads one of our JSON files, and refuses one from a later release.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], name: &str, remedy: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    let damaged = |error| Error::output(format_args!("{name} is damaged ({error}); {remedy}"));
    match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.format_version {
        ..=FORMAT_VERSION => serde_json::from_slice(bytes).map_err(damaged),
        newer => Err(Error::output(format_args!(
            "{name} has format version {newer}, and this release reads up to {FORMAT_VERSION}; upgrade deltasplit"
        ))),
    }
}

/// The entries' numbers and times, in order.
pub async fn list(store: &Store) -> Result<Vec<(u64, DateTime<Utc>)>> {
    let listed = store.list(FOLDER).await?;
    let mut entries: Vec<_> = listed
        .iter()
        .filter_map(|(name, meta)| Some((name.strip_prefix('_')?.parse().ok()?, meta.last_modified)))
        .collect();
    entries.sort_unstable();
    Ok(entries)
}

impl Journal {
    pub async fn read(store: &Store) -> Result<Self> {
        let (top, top_written) = list(store).await?.last().map_or((0, None), |(top, written)| (*top, Some(*written)));
        let mut journal =
            Self { holder: None, run: None, top, top_written, renewed: Instant::now(), since_restatement: 0 };
        let mut winners = Vec::new();
        let remedy = format!("delete {store}/{PRIVATE} to start over");
        for number in (1..=top).rev() {
            let Some(bytes) = store.get(&path(number)).await? else {
                // Only a running owner removes entries, and only after it has written a higher one.
                if list(store).await?.last().is_some_and(|(now_top, _)| *now_top > top) {
                    return Err(super::ownership::busy(store, journal.holder.as_ref()));
                }
                return Err(Error::output(format_args!("{store}/{} is missing; {remedy}", path(number))));
            };
            let entry: Entry = parse(&bytes, &format!("{store}/{}", path(number)), &remedy)?;
            if number == top {
                journal.holder = entry.holder;
            }
            match entry.change {
                Change::Winners(more) => winners.extend(more),
                Change::State(run) => {
                    journal.run = run.map(|run| *run);
                    break;
                }
            }
        }
        if let Some(run) = &mut journal.run {
            run.winners.extend(winners);
        }
        Ok(journal)
    }

    /// Returns false if someone has written since the journal was read.
    pub async fn claim(&mut self, store: &Store, holder: Holder) -> Result<bool> {
        self.holder = Some(holder);
        self.append(store, Change::State(self.run.clone().map(Box::new))).await
    }

    pub async fn set(&mut self, store: &Store, run: Option<Run>) -> Result<()> {
        // If the write fails it may still have landed, so memory must never fall behind it.
        self.run = run;
        self.write(store, Change::State(self.run.clone().map(Box::new))).await
    }

    pub async fn add_winners(&mut self, store: &Store, winners: Vec<(u32, Winner)>) -> Result<()> {
        if let Some(run) = &mut self.run {
            run.winners.extend(winners.iter().cloned());
        }
        self.since_restatement += 1;
        if self.since_restatement >= ENTRIES_PER_RESTATEMENT {
            return self.write(store, Change::State(self.run.clone().map(Box::new))).await;
        }
        self.write(store, Change::Winners(winners)).await
    }

    pub async fn release(&mut self, store: &Store, unpin: bool) -> Result<()> {
        self.holder = None;
        let run = self.run.take().map(|run| Run { pinned: run.pinned && !unpin, ..run });
        self.set(store, run).await
    }

    async fn write(&mut self, store: &Store, change: Change) -> Result<()> {
        match self.append(store, change).await? {
            true => Ok(()),
            false => {
                Err(Error::busy(format_args!("another run has taken over {store}; wait for it, or use another folder")))
            }
        }
    }

    async fn append(&mut self, store: &Store, change: Change) -> Result<bool> {
        let (number, restates) = (self.top + 1, matches!(change, Change::State(_)));
        let entry = Entry {
            format_version: FORMAT_VERSION,
            token: deltasplit_common::random_id(),
            holder: self.holder.clone(),
            change,
        };
        if !store.create(&path(number), serde_json::to_vec(&entry).map_err(Error::internal)?.into()).await? {
            return Ok(false);
        }
        // The number may have been free only because a later owner had cleared it away.
        let entries = list(store).await?;
        if entries.last().is_some_and(|(top, _)| *top > number) {
            return Ok(false);
        }
        (self.top, self.renewed) = (number, Instant::now());
        if restates {
            self.since_restatement = 0;
            store
                .delete_all(entries.iter().filter(|(older, _)| *older < number).map(|(older, _)| path(*older)))
                .await?;
        }
        Ok(true)
    }
}
