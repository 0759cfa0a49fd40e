//! What a sync or a comparison has come to, as its job's result.

use deltasplit_common::{FailAs, FailureKind, Result};
use deltasplit_proto::{Differences, JobStatus, RowChange, StatementResult};
use deltasplit_sinks::sync::Work;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::operations::statement::result;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SyncReport {
    pub source_id: String,
    /// The source's version that the target now has, and the one that it had.
    pub version: u64,
    pub since_version: Option<u64>,
    /// Nothing if the target was up to date.
    pub work: Option<Work>,
    /// For a comparison that writes nothing, these are the missing, the different and the extra rows.
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    /// The first keys of each of those, for such a comparison.
    pub first_keys: [Vec<Json>; 3],
}

impl SyncReport {
    pub fn of(status: &JobStatus) -> Result<Self> {
        let rows = status.result.as_ref().map_or("", |result| &result.rows);
        serde_json::from_str(rows).map(|[report]: [Self; 1]| report).fail_as(FailureKind::Internal)
    }

    pub fn differences(&self) -> u64 {
        self.inserted + self.updated + self.deleted
    }

    pub(super) fn count(&mut self, found: &Differences) {
        self.inserted += found.inserts;
        self.updated += found.updates;
        self.deleted += found.deletes;
    }

    pub(super) fn keep_keys(&mut self, found: &Differences) {
        self.first_keys = [RowChange::Insert, RowChange::Update, RowChange::Delete].map(|change| {
            let keys = found.first_keys.iter().filter(|key| key.change() == change);
            // One that was cut short stays text.
            keys.map(|key| serde_json::from_str(&key.json).unwrap_or(json!(key.json))).collect()
        });
    }

    pub(super) fn to_result(&self) -> Option<StatementResult> {
        let columns = "source_id STRING, version BIGINT, since_version BIGINT, work STRING, inserted BIGINT, \
            updated BIGINT, deleted BIGINT, first_keys ARRAY<ARRAY<VARIANT>>";
        result(columns, [json!(self)])
    }
}
