//! The log's actions on files, as a commit spells them.

use std::collections::BTreeMap;

use deltasplit_common::names;
use deltasplit_proto::DeletionVector;
use serde::{Deserialize, Serialize};

/// A data file, as a snapshot or a commit has it.
pub trait LoggedFile {
    fn path(&self) -> &str;
    fn size_bytes(&self) -> u64;
    fn modified_ms(&self) -> i64;
    fn statistics(&self) -> Option<&str>;
    /// The file's value for a partition column. The empty string stands for null.
    fn partition_value(&self, physical_name: &str) -> &str;
    fn deletion_vector(&self) -> Option<DeletionVector>;
}

pub type TextMap = BTreeMap<String, Option<String>>;

/// An `add`, a `remove` or a `cdc`. Writers differ in what they leave out.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileAction {
    pub path: String,
    pub partition_values: Option<TextMap>,
    pub size: Option<u64>,
    pub modification_time: Option<i64>,
    pub data_change: Option<bool>,
    pub stats: Option<String>,
    pub tags: Option<serde_json::Value>,
    pub deletion_vector: Option<Vector>,
    pub base_row_id: Option<i64>,
    pub default_row_commit_version: Option<i64>,
    pub clustering_provider: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    pub size_in_bytes: u64,
    pub cardinality: u64,
}

impl Vector {
    pub fn to_proto(&self) -> DeletionVector {
        let Self { storage_type, path_or_inline_dv: path_or_inline, offset, size_in_bytes: size_bytes, cardinality } =
            self.clone();
        DeletionVector { storage_type, path_or_inline, offset, size_bytes, cardinality }
    }
}

impl FileAction {
    /// With those that its vector deletes.
    pub fn stored_rows(&self) -> Option<u64> {
        super::statistics::Statistics::parse(self.stats.as_deref()).num_records
    }

    pub fn deleted_rows(&self) -> u64 {
        self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)
    }

    pub fn live_rows(&self) -> Option<u64> {
        self.stored_rows()?.checked_sub(self.deleted_rows())
    }

    /// The same file under another vector. Its bounds may then lie beyond its live rows, and say so.
    pub fn with_vector(&self, vector: Vector) -> Self {
        let loose = |stats: &String| {
            // Numbers stay text, because a JSON parser would round them.
            let mut members: BTreeMap<String, Box<serde_json::value::RawValue>> = serde_json::from_str(stats).ok()?;
            members.insert("tightBounds".to_owned(), serde_json::value::to_raw_value(&false).ok()?);
            serde_json::to_string(&members).ok()
        };
        Self { stats: self.stats.as_ref().and_then(loose), deletion_vector: Some(vector), ..self.clone() }
    }
}

impl LoggedFile for FileAction {
    fn path(&self) -> &str {
        &self.path
    }

    fn size_bytes(&self) -> u64 {
        self.size.unwrap_or(0)
    }

    fn modified_ms(&self) -> i64 {
        self.modification_time.unwrap_or(0)
    }

    fn statistics(&self) -> Option<&str> {
        self.stats.as_deref()
    }

    fn partition_value(&self, physical_name: &str) -> &str {
        let at = |values: &TextMap| names::position(physical_name, values.keys().map(String::as_str));
        self.partition_values.as_ref().and_then(|values| values.values().nth(at(values)?)?.as_deref()).unwrap_or("")
    }

    fn deletion_vector(&self) -> Option<DeletionVector> {
        self.deletion_vector.as_ref().map(Vector::to_proto)
    }
}
