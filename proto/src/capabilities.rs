//! What a server must be able to do before it may be sent a request.
//!
//! The patterns here name every field of every request. So a new field does not compile until someone has
//! decided whether an older server may ignore it. If it may not, the field needs a capability of its own.

use crate::messages::{
    Aggregate, Batch, Bucket, Compression, Constraints, Continuation, CountSink, DeltaSink, FolderSink, Format,
    IngestionSpec, InspectRequest, Job, Mode, Output, Read, Report, RollupBucket, StagedFiles, StreamSink, TaskV2,
    WarnOfLineBreaks, sink, source, step,
};

pub const REPAIR: &str = "repair";

/// What this release's coordinators announce.
pub const OF_COORDINATOR: &[&str] = &[REPAIR];

/// What this release's workers announce.
pub const OF_WORKER: &[&str] = &[
    "source.split",
    "source.weighted_changes",
    "source.net_changes",
    "source.rollup",
    "step.shape",
    "step.shape_for_rollup",
    "step.warn_of_line_breaks",
    "step.constraints",
    "sink.stream",
    "sink.count",
    "sink.folder",
    "sink.delta",
    "sink.runs",
];

/// The first of `needed` that is not among `offered`.
pub fn first_missing(needed: &[&'static str], offered: &[String]) -> Option<&'static str> {
    needed.iter().copied().find(|needed| !offered.iter().any(|offered| offered == needed))
}

impl TaskV2 {
    /// The capabilities of a worker that can run this task.
    pub fn needs(&self) -> Vec<&'static str> {
        let Self { source, steps, sink, cursor: _, limit: _, memory_bytes: _ } = self;
        let source = source.iter().filter_map(|source| source.kind.as_ref()).map(of_source);
        let steps = steps.iter().filter_map(|step| step.kind.as_ref()).map(of_step);
        source.chain(steps).chain(sink.iter().filter_map(|sink| sink.kind.as_ref()).map(of_sink)).collect()
    }
}

fn of_source(source: &source::Kind) -> &'static str {
    match source {
        // A split has a format version of its own, which a worker checks.
        source::Kind::Split(_) => "source.split",
        source::Kind::WeightedChanges(_) => "source.weighted_changes",
        source::Kind::NetChanges(Bucket { state: _, merge: _ }) => "source.net_changes",
        source::Kind::Rollup(RollupBucket { bucket: _, spec: _ }) => "source.rollup",
    }
}

fn of_step(step: &step::Kind) -> &'static str {
    match step {
        step::Kind::Shape(IngestionSpec { json: _, now_micros: _ }) => "step.shape",
        step::Kind::ShapeForRollup(_) => "step.shape_for_rollup",
        step::Kind::WarnOfLineBreaks(WarnOfLineBreaks {}) => "step.warn_of_line_breaks",
        step::Kind::Constraints(Constraints { required: _, text_lengths: _ }) => "step.constraints",
    }
}

fn of_sink(sink: &sink::Kind) -> &'static str {
    match sink {
        sink::Kind::Stream(StreamSink { format: _, compression: _, single_batches: _, without_views: _ }) => {
            "sink.stream"
        }
        sink::Kind::Count(CountSink {}) => "sink.count",
        sink::Kind::Folder(FolderSink { files: _, format: _, keep_partition_columns: _ }) => "sink.folder",
        sink::Kind::Delta(DeltaSink {
            files: None | Some(StagedFiles { prefix: _, compression: _, partition_by: _, file_size_bytes: _ }),
        }) => "sink.delta",
        sink::Kind::Runs(Aggregate { buckets: _, inline_bytes: _, scratch_prefix: _ }) => "sink.runs",
    }
}

impl Job {
    /// The capabilities of a coordinator that understands all of this job.
    pub fn needs(&self) -> Vec<&'static str> {
        let Self { id: _, read, output, timeout_ms: _ } = self;
        read.iter().flat_map(of_read).chain(output.iter().flat_map(of_output)).collect()
    }
}

impl InspectRequest {
    /// The capabilities of a coordinator that understands all of this request.
    pub fn needs(&self) -> Vec<&'static str> {
        let Self { report: _, read, max_batch_files: _, max_batch_bytes: _ } = self;
        let (Report::Describe
        | Report::Explain
        | Report::Plan
        | Report::Files
        | Report::History
        | Report::Batches
        | Report::Manifest
        | Report::Catalog
        | Report::Version
        | Report::Schema) = self.report();
        read.iter().flat_map(of_read).collect()
    }
}

/// The first release knows every field that there is so far.
#[rustfmt::skip]
fn of_read(read: &Read) -> Vec<&'static str> {
    let Read {
        table: _, table_name: _, version: _, timestamp_micros: _, columns: _, where_sql: _, filter_json: _,
        now_micros: _, limit: _, count: _, shard: _, split_size_bytes: _, split_files: _, memory_bytes: _, splits: _,
        spec_json: _, since_version: _, since_timestamp_micros: _, changes: _, ignore_deletes: _,
        skip_change_commits: _,
        continuation: None | Some(Continuation { table_id: _, after_path: _, through_path: _ }),
    } = read;
    Vec::new()
}

/// The first release knows every field that there is so far.
#[rustfmt::skip]
fn of_output(output: &Output) -> Vec<&'static str> {
    // A server reads a value that it does not know as the enum's first, so a new value is like a new field.
    let (Format::Arrow | Format::Ndjson | Format::Csv | Format::CsvExcel | Format::Parquet | Format::Delta) =
        output.format();
    let (Mode::Error | Mode::Overwrite | Mode::Append) = output.mode();
    let (Compression::Default | Compression::None | Compression::Snappy | Compression::Gzip | Compression::Zstd
        | Compression::Lz4) = output.compression();
    let Output {
        format: _, folder: _, mode: _, compression: _, partition_by: _, keep_partition_columns: _, file_size_bytes: _,
        replace_where: _, merge_schema: _, user_metadata: _, properties: _,
        batch: None | Some(Batch { state_id: _, number: _, range_hash: _ }),
    } = output;
    Vec::new()
}
