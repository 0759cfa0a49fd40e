//! `_SUCCESS`: the authority on which parts a folder's output consists of.

use std::collections::BTreeSet;

use deltasplit_common::Result;
use deltasplit_proto::Counters;
use deltasplit_storage::folder::Folder;
use deltasplit_storage::numbered_log;
use serde::{Deserialize, Serialize};

use super::output::FolderOutput;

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
    pub async fn read(folder: &Folder) -> Result<Option<Self>> {
        let bytes = folder.get(NAME).await?.filter(|bytes| !bytes.is_empty());
        let remedy = "it may be another tool's; remove the earlier output yourself, or use another folder";
        bytes.map(|bytes| numbered_log::parse(&bytes, FORMAT_VERSION, &format!("{folder}/{NAME}"), remedy)).transpose()
    }

    pub fn run_of(&self, job_id: &str) -> Option<&RunRecord> {
        self.runs.iter().find(|run| run.job_ids.iter().any(|id| id == job_id))
    }

    /// Whether `output` can be appended without confusing the folder's readers.
    pub fn suits(&self, output: &FolderOutput) -> bool {
        self.format == output.format.name() && self.partition_by == output.files.partition_by
    }
}

/// The paths that are named as we name parts, for when `_SUCCESS` is not there to list them.
pub async fn own_parts(folder: &Folder) -> Result<Vec<String>> {
    let is_part = |name: &str| match name.split(['-', '.']).collect::<Vec<_>>()[..] {
        ["part", split, index, run, _, ..] => {
            split.parse::<u32>().is_ok()
                && index.parse::<u32>().is_ok()
                && run.len() == 16
                && u64::from_str_radix(run, 16).is_ok()
        }
        _ => false,
    };
    // Any other subfolder may be the output of another job.
    let is_ours = |path: &String| {
        let mut segments = path.rsplit('/');
        segments.next().is_some_and(is_part) && segments.all(|segment| segment.contains('='))
    };
    let mut paths: Vec<_> = folder.list_below("").await?.into_iter().map(|(path, _)| path).filter(is_ours).collect();
    let mut others = Vec::new();
    for subfolder in
        paths.iter().flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..=at])).collect::<BTreeSet<_>>()
    {
        if folder.size(&format!("{subfolder}{}", NAME)).await?.is_some() {
            others.push(subfolder.to_owned());
        }
    }
    paths.retain(|path| !others.iter().any(|other| path.starts_with(other)));
    Ok(paths)
}
