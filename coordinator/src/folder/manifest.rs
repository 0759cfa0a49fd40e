//! `_SUCCESS`: the authority on which parts a folder's output consists of.

use deltasplit_common::Result;
use deltasplit_proto::{Counters, Output};
use serde::{Deserialize, Serialize};

use super::ledger;
use super::store::Store;

pub const NAME: &str = "_SUCCESS";
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub format: String,
    pub partition_by: Vec<String>,
    /// The last run's.
    pub columns: Vec<String>,
    pub rows: u64,
    /// The one that made the folder, and each that appended to it.
    pub runs: Vec<RunRecord>,
    pub parts: Vec<Part>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: String,
    pub job_ids: Vec<String>,
    pub fingerprint: String,
    pub table: String,
    pub table_id: String,
    pub version: u64,
    /// For a batch of an incremental read: a hash of where it starts and ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_range_hash: Option<i64>,
    pub splits: u64,
    pub rows: u64,
    pub parts: u64,
    pub size_bytes: u64,
    pub counters: Option<Counters>,
    pub finished: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// Relative to the folder, and not a URI.
    pub path: String,
    pub rows: u64,
    pub size_bytes: u64,
}

impl Manifest {
    /// Spark's empty `_SUCCESS` lists nothing, so it is no manifest.
    pub async fn read(store: &Store) -> Result<Option<Self>> {
        let bytes = store.get(NAME).await?.filter(|bytes| !bytes.is_empty());
        let remedy = "it may be another tool's; remove the earlier output yourself, or use another folder";
        bytes.map(|bytes| ledger::parse(&bytes, FORMAT_VERSION, &format!("{store}/{NAME}"), remedy)).transpose()
    }

    pub fn run_of(&self, job_id: &str) -> Option<&RunRecord> {
        self.runs.iter().find(|run| run.job_ids.iter().any(|id| id == job_id))
    }

    /// Whether `output` can be appended without confusing the folder's readers.
    pub fn suits(&self, output: &Output) -> bool {
        self.format == output.format().name() && self.partition_by == output.partition_by
    }
}
