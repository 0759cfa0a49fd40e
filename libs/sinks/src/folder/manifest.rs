//! `_SUCCESS`: the authority on which parts a folder's output consists of.

use std::collections::BTreeSet;

use deltasplit_common::Result;
use deltasplit_proto::{Counters, CsvOptions};
use deltasplit_storage::folder::Folder;
use deltasplit_storage::numbered_log;
use serde::{Deserialize, Serialize};

use super::output::FolderOutput;

pub const NAME: &str = "_SUCCESS";

/// The first release would append plain CSV to parts that have options, so it must not understand their manifest.
pub fn format_version(has_csv_options: bool) -> u32 {
    if has_csv_options { 2 } else { 1 }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub format: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub csv: Option<CsvOptions>,
    pub partition_by: Vec<String>,
    /// The last run's.
    pub columns: Vec<String>,
    pub rows: u64,
    /// The one that made the folder, and each that appended to it or replaced some of its partitions.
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
        bytes.map(|bytes| Self::parse(&bytes, &format!("{folder}/{NAME}"), remedy)).transpose()
    }

    /// `remedy` is for one that is damaged.
    pub fn parse(bytes: &[u8], name: &str, remedy: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Options {
            csv: Option<serde::de::IgnoredAny>,
        }
        let has_csv_options = serde_json::from_slice(bytes).is_ok_and(|Options { csv }| csv.is_some());
        numbered_log::parse(bytes, format_version(has_csv_options), name, remedy)
    }

    pub fn run_of(&self, job_id: &str) -> Option<&RunRecord> {
        self.runs.iter().find(|run| run.job_ids.iter().any(|id| id == job_id))
    }

    /// What its CSV is like, as a message says it.
    pub fn csv_in_words(&self) -> String {
        self.csv.as_ref().map_or("commas, a header and empty nulls".to_owned(), |csv| {
            let header = if csv.has_header { "a header" } else { "no header" };
            format!("the delimiter {:?}, {header} and {:?} for null", csv.delimiter, csv.null_text)
        })
    }

    /// Whether `output` can be appended without confusing the folder's readers, leaving CSV's options aside.
    pub fn suits(&self, output: &FolderOutput) -> bool {
        // The request's columns may not have been given the schema's spelling yet.
        let lower = |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect::<Vec<_>>();
        self.format == output.format.name() && lower(&self.partition_by) == lower(&output.files.partition_by)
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
