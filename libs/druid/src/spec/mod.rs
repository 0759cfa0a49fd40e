//! An ingestion spec's envelope: where the rows come from, and how the job is to run.

mod data_schema;

use std::collections::HashMap;

pub use data_schema::DataSchema;
pub(crate) use data_schema::Discovery;
use deltasplit_common::terms::{COLUMNS, FILTER, SPLIT_FILES, SPLIT_SIZE, TIMESTAMP, VERSION};
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::{ParseError, Read};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::json::{self, Node, Notes};

const SEGMENT_TUNING: [&str; 26] = [
    "partitionsSpec",
    "maxRowsPerSegment",
    "targetPartitionSize",
    "partitionDimensions",
    "maxTotalRows",
    "numShards",
    "maxRowsInMemory",
    "maxBytesInMemory",
    "skipBytesInMemoryOverheadCheck",
    "appendableIndexSpec",
    "indexSpec",
    "indexSpecForIntermediatePersists",
    "maxPendingPersists",
    "numPersistThreads",
    "maxColumnsToMerge",
    "maxNumSegmentsToMerge",
    "totalNumMergeTasks",
    "pushTimeout",
    "segmentWriteOutMediumFactory",
    "chatHandlerTimeout",
    "chatHandlerNumRetries",
    "awaitSegmentAvailabilityTimeoutMillis",
    "maxAllowedLockCount",
    "taskStatusCheckPeriodMs",
    "forceExtendableShardSpecs",
    "buildV9Directly",
];
/// The most parse errors that are saved, since a job's record has room for no more.
const MAX_SAVED_PARSE_ERRORS: u64 = 100;

pub struct Spec {
    /// The spec's text, without comments or trailing commas.
    pub json: String,
    pub id: Option<String>,
    pub input: InputSource,
    /// The `dataSchema`. It is `None` for a bare input source, which is a plain scan.
    pub data: Option<DataSchema>,
    pub tuning: Tuning,
    pub warnings: Vec<String>,
}

pub struct InputSource {
    /// The `tablePath`, as it was written.
    pub table: String,
    pub filter_json: Option<String>,
    pub version: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Tuning {
    pub max_running: Option<u32>,
    pub max_attempts: Option<u32>,
    /// `splitHintSpec`: the most bytes and files in a split.
    pub split_limits: Option<(u64, u64)>,
    pub max_parse_errors: Option<u64>,
    pub saved_parse_errors: usize,
    pub log_parse_errors: bool,
    pub appends: bool,
}

impl Spec {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_for(text, false)
    }

    /// Like `parse`, but with `sampling` set the spec needs no `dataSchema`.
    pub fn parse_for(text: &str, sampling: bool) -> Result<Self> {
        let strict = json::strict(text)?;
        let (document, notes): (Json, _) = (json::parse_strict(&strict)?, Notes::default());
        let root = Node::root(&document, &notes);
        if !document.is_object() {
            return Err(root.error("a spec must be a JSON object"));
        }
        let kind = root.optional("type", Node::text)?;
        let (mut id, mut data, mut tuning, mut source) = (None, None, Tuning::default(), root.clone());
        if kind.as_deref() != Some("delta") && root.get("tablePath").is_none() {
            if let Some(other) = kind.filter(|kind| kind != "index_parallel" && kind != "index") {
                return Err(root.unsupported("task type", &other, ["index_parallel", "index", "delta"]));
            }
            // Druid's console saves the inner object alone.
            let inner = if root.get("ioConfig").is_some() { root.clone() } else { root.require("spec")? };
            let (outer_keys, inner_keys) = (
                ["type", "id", "spec", "dataSource", "samplerConfig"],
                ["type", "dataSchema", "ioConfig", "tuningConfig"],
            );
            if inner.path() != root.path() {
                root.keys(&outer_keys, &["context", "groupId", "resource"])?;
            }
            inner.keys(&inner_keys, &["context"])?;
            let io = inner.require("ioConfig")?;
            io.keys(&["type", "inputSource", "inputFormat"], &["appendToExisting", "dropExisting"])?;
            id = root.optional("id", Node::text)?;
            source = io.require("inputSource")?;
            data = if sampling {
                inner.optional("dataSchema", DataSchema::read)?
            } else {
                Some(DataSchema::read(&inner.require("dataSchema")?)?)
            };
            tuning = Tuning {
                appends: io.flag("appendToExisting")?,
                ..inner.optional("tuningConfig", Tuning::read)?.unwrap_or_default()
            };
        }
        let input = InputSource::read(&source, &strict)?;
        Ok(Self { json: strict.clone(), id, input, data, tuning, warnings: notes.into_warnings() })
    }

    /// Adds this spec to the read options, which must not contradict it. `read.table` is left alone.
    pub fn apply_to(&self, mut read: Read) -> Result<Read> {
        let contradicts = |option: String, key: &str| {
            Err(Error::request(format_args!("{option} contradicts the spec's {key}; leave one of them out")))
        };
        let differs = |given: Option<u64>, ours: Option<u64>| given.is_some() && ours.is_some() && given != ours;
        let (split_bytes, split_files) = self.tuning.split_limits.unzip();
        if differs(read.version, self.input.version)
            || (self.input.version.is_some() && read.timestamp_micros.is_some())
        {
            return contradicts(format!("{VERSION} or {TIMESTAMP}"), "snapshotVersion");
        } else if differs(read.split_size_bytes, split_bytes) || differs(read.split_files, split_files) {
            return contradicts(format!("{SPLIT_SIZE} or {SPLIT_FILES}"), "splitHintSpec");
        } else if self.data.is_some() && !read.columns.is_empty() {
            return contradicts(COLUMNS.to_string(), "dataSchema, which says what is read");
        }
        read.version = read.version.or(self.input.version);
        read.filter_json = match (read.filter_json, self.input.filter_json.clone()) {
            (Some(given), Some(ours)) => {
                // Parse the given filter on its own first, so that it cannot close our list and add to it.
                json::parse_strict::<&RawValue>(&given)
                    .map_err(|_| Error::request(format_args!("{FILTER} is not valid JSON")))?;
                Some(format!(r#"{{"type":"and","filters":[{ours},{given}]}}"#))
            }
            (given, ours) => given.or(ours),
        };
        read.spec_json = self.data.is_some().then(|| self.json.clone());
        Ok(read)
    }
}

impl InputSource {
    fn read(node: &Node, document: &str) -> Result<Self> {
        let kind = node.text_at("type")?;
        if kind != "delta" {
            return Err(node
                .error(format_args!("the input source \"{kind}\" is not supported; deltasplit reads \"delta\" only")));
        }
        node.keys(&["type", "tablePath", "filter", "snapshotVersion", "deltaSplit"], &[])?;
        if let Some(split) = node.get("deltaSplit") {
            return Err(split.error("this is one of Druid's own subtasks; give the spec of its parent task"));
        }
        // The filter is taken as written, since parsing would round the numbers in it.
        let written = |filter: &Node| {
            let mut keys = filter.path().split('.').skip(1);
            keys.try_fold(document, |object, key| {
                Ok(json::parse_strict::<HashMap<String, &RawValue>>(object)?.get(key).map_or("", |raw| raw.get()))
            })
            .map(str::to_owned)
        };
        Ok(Self {
            table: node.text_at("tablePath")?.trim().to_owned(),
            filter_json: node.optional("filter", written)?,
            version: node.optional("snapshotVersion", |version| version.at_least(0))?,
        })
    }
}

impl Tuning {
    pub fn check_parse_errors(&self, count: u64, example: Option<&ParseError>) -> Result<()> {
        let Some(max) = self.max_parse_errors.filter(|max| count > *max) else { return Ok(()) };
        let example = example.map(|error| format!(" (for example, {})", error.message)).unwrap_or_default();
        Err(Error::new(
            FailureKind::Rows,
            format_args!("Max parse exceptions[{max}] exceeded{example}; fix the spec, or raise maxParseExceptions"),
        ))
    }

    fn read(node: &Node) -> Result<Self> {
        let known = [
            "type",
            "maxNumConcurrentSubTasks",
            "maxNumSubTasks",
            "maxRetry",
            "splitHintSpec",
            "maxParseExceptions",
            "maxSavedParseExceptions",
            "logParseExceptions",
            "reportParseExceptions",
            "forceGuaranteedRollup",
        ];
        node.keys(&known, &SEGMENT_TUNING)?;
        let count = |key: &str, least| node.optional(key, |count| count.at_least(least));
        let small = |count: u64| count.clamp(1, 1_000_000) as u32;
        let (strict, log_parse_errors) = (node.flag("reportParseExceptions")?, node.flag("logParseExceptions")?);
        let saved =
            count("maxSavedParseExceptions", 0)?.unwrap_or(0).min(if strict { 1 } else { MAX_SAVED_PARSE_ERRORS });
        Ok(Self {
            max_running: count("maxNumConcurrentSubTasks", 1)?.or(count("maxNumSubTasks", 1)?).map(small),
            max_attempts: count("maxRetry", 0)?.map(small),
            split_limits: node.optional("splitHintSpec", read_split_hint)?,
            max_parse_errors: if strict { Some(0) } else { count("maxParseExceptions", 0)? },
            saved_parse_errors: saved as usize,
            log_parse_errors,
            appends: false,
        })
    }
}

fn read_split_hint(node: &Node) -> Result<(u64, u64)> {
    if let Some(kind) = node.optional("type", Node::text)?.filter(|kind| kind != "maxSize") {
        return Err(node.unsupported("split hint", &kind, ["maxSize"]));
    }
    node.keys(&["type", "maxSplitSize", "maxNumFiles"], &[])?;
    let bytes = node.optional("maxSplitSize", |size| {
        let bytes = size.text()?.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
        bytes.filter(|bytes| *bytes > 0).ok_or_else(|| size.error("must be a size above 0, such as 1GiB"))
    })?;
    Ok((bytes.unwrap_or(1 << 30), node.optional("maxNumFiles", |files| files.at_least(1))?.unwrap_or(1000)))
}
