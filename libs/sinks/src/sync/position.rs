//! What a target records of its own rows: which version of which table they are, under which definition.

use deltasplit_common::schema::Type;
use deltasplit_common::{Error, RELEASE, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u64 = 1;

/// What the user asked to be copied, as it was spelt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub columns: Vec<String>,
    pub select: Option<String>,
    #[serde(rename = "where")]
    pub condition: Option<String>,
    pub key: Vec<String>,
    pub strips_null_bytes: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopiedColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
    /// The physical name of the source's column of that name, if there is one. It outlasts a rename.
    pub origin: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub source_id: String,
    pub version: u64,
    /// A digest of that version's commit, which shows if the source has since been given another history.
    pub commit_digest: Option<i64>,
    pub definition: Definition,
    /// A digest of the source's names, types and partition columns.
    pub source_shape: String,
    pub columns: Vec<CopiedColumn>,
    /// The key's columns under their present names.
    pub key: Vec<String>,
}

/// How a batch finds out what to write.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// The snapshot takes the place of whatever the target holds.
    Load,
    /// The net changes of the commits since the position.
    Changes,
    /// The differences between the snapshot and the target.
    Compare,
}

/// A batch that was begun, and has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub work: Work,
    pub to: Position,
}

/// As JSON, with its format version.
pub fn stored(record: &impl Serialize) -> String {
    let mut json = serde_json::json!(record);
    json["format_version"] = FORMAT_VERSION.into();
    json.to_string()
}

/// Nothing if it is damaged, which leaves the target as one that no sync has written.
pub fn restored<T: DeserializeOwned>(text: &str) -> Result<Option<T>> {
    let json: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    match json["format_version"].as_u64() {
        Some(version) if version > FORMAT_VERSION => Err(Error::request(format_args!(
            "the target's position has format version {version}, which {RELEASE} does not know; upgrade deltasplit"
        ))),
        _ => Ok(T::deserialize(json).ok()),
    }
}

impl Position {
    pub fn to_text(&self) -> String {
        stored(self)
    }

    pub fn parse(text: &str) -> Result<Option<Self>> {
        restored(text)
    }
}
