//! Numbered entries in storage, each created only if it is absent.
//!
//! Whoever wrote the highest entry is the owner. An owner that was frozen, and has been replaced,
//! finds its next number taken and stops; so locks and leases only decide when taking over is
//! polite, and are never what keeps the output right.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use deltasplit_common::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::folder::{Folder, PRIVATE};

/// Of the entries, in journals and in states.
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Holder {
    /// New for every claim.
    pub token: String,
    pub job_id: String,
    pub term: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Entry<C> {
    format_version: u32,
    /// Makes the entry unlike any other writer's.
    token: String,
    holder: Option<Holder>,
    change: C,
}

pub struct NumberedLog {
    pub store: Folder,
    folder: &'static str,
    pub holder: Option<Holder>,
    /// The highest entry's number, or 0.
    pub top: u64,
    /// When the highest entry was written, by the store's clock.
    pub top_written: Option<DateTime<Utc>>,
    /// When we last wrote one.
    pub renewed: Instant,
    /// An entry whose write failed or was dropped, and so may or may not be there.
    unconfirmed: Option<Bytes>,
}

/// Reads one of our JSON files, and refuses one from a later release.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], newest: u32, name: &str, remedy: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    let damaged = |error| Error::output(format_args!("{name} is damaged ({error}); {remedy}"));
    match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.format_version {
        version if version <= newest => serde_json::from_slice(bytes).map_err(damaged),
        newer => Err(Error::output(format_args!(
            "{name} has format version {newer}, and this release reads up to {newest}; upgrade deltasplit"
        ))),
    }
}

impl NumberedLog {
    /// `holder` is known once the top entry has been read.
    pub async fn open(store: Folder, folder: &'static str) -> Result<Self> {
        let mut log =
            Self { store, folder, holder: None, top: 0, top_written: None, renewed: Instant::now(), unconfirmed: None };
        if let Some((top, written)) = log.list().await?.pop() {
            (log.top, log.top_written) = (top, Some(written));
        }
        Ok(log)
    }

    fn path(&self, number: u64) -> String {
        format!("{}/_{number:020}", self.folder)
    }

    /// The entries' numbers and times, in order.
    async fn list(&self) -> Result<Vec<(u64, DateTime<Utc>)>> {
        let listed = self.store.list(self.folder).await?;
        let mut entries: Vec<_> = listed
            .iter()
            .filter_map(|(name, meta)| Some((name.strip_prefix('_')?.parse().ok()?, meta.last_modified)))
            .collect();
        entries.sort_unstable();
        Ok(entries)
    }

    /// Whether someone has written since we did, or since the log was opened.
    pub async fn has_moved(&self) -> Result<bool> {
        Ok(self.list().await?.last().is_some_and(|(top, _)| *top != self.top))
    }

    pub async fn read<C: DeserializeOwned>(&mut self, number: u64) -> Result<C> {
        let (store, path) = (&self.store, self.path(number));
        let remedy = format!("delete {store}/{PRIVATE} to start over");
        let Some(bytes) = store.get(&path).await? else {
            // Only a running owner removes entries, and only after it has written a higher one.
            if self.has_moved().await? {
                return Err(busy(store, self.holder.as_ref()));
            }
            return Err(Error::output(format_args!("{store}/{path} is missing; {remedy}")));
        };
        let entry: Entry<C> = parse(&bytes, FORMAT_VERSION, &format!("{store}/{path}"), &remedy)?;
        if number == self.top {
            self.holder = entry.holder;
        }
        Ok(entry.change)
    }

    /// Fails as busy if someone else has written. An entry that `restates` makes all earlier ones needless.
    pub async fn append(&mut self, change: &impl Serialize, restates: bool) -> Result<()> {
        // Otherwise we would take our own entry for a rival's.
        if let Some(earlier) = self.unconfirmed.clone()
            && self.store.create(&self.path(self.top + 1), earlier).await?
        {
            self.top += 1;
        }
        let (number, token) = (self.top + 1, deltasplit_common::random_id());
        let entry = Entry { format_version: FORMAT_VERSION, token, holder: self.holder.clone(), change };
        let bytes = self.unconfirmed.insert(serde_json::to_vec(&entry).map_err(Error::internal)?.into()).clone();
        let created = self.store.create(&self.path(number), bytes).await?;
        // The number may have been free only because a later owner had cleared it away.
        let entries = self.list().await?;
        self.unconfirmed = None;
        if !created || entries.last().is_some_and(|(top, _)| *top > number) {
            return Err(Error::busy(format_args!(
                "another run has taken over {}; wait for it, or use another folder",
                self.store
            )));
        }
        (self.top, self.renewed) = (number, Instant::now());
        let needless: Vec<_> = entries
            .iter()
            .filter(|(older, _)| restates && *older < number)
            .map(|(older, _)| self.path(*older))
            .collect();
        if let Err(error) = self.store.delete_all(needless.into_iter()).await {
            tracing::warn!(%error, "old entries are left for the next one to remove");
        }
        Ok(())
    }
}

pub fn busy(store: &Folder, holder: Option<&Holder>) -> Error {
    let job = holder.map(|holder| format!(" (job {})", holder.job_id)).unwrap_or_default();
    Error::busy(format_args!("another run{job} is writing to {store}; wait for it, or use another folder"))
}
