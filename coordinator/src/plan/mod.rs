//! From a request and a snapshot to splits.
//!
//! A plan is a pure function of the table's version and the job, so a new leader or a resumed
//! export can rebuild it, and its digest tells whether they did.

pub mod batches;
mod listing;
mod pack;
mod partitions;
mod scan;
pub mod select;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use deltasplit_common::digest::Digest;
use deltasplit_common::split::{DEFAULT_MEMORY_BYTES, ScanState};
use deltasplit_common::terms::{LIMIT, PLAN, VERSION};
use deltasplit_common::{Error, Result};
use deltasplit_druid::Ingestion;
use deltasplit_proto::{self as proto, DeltaSplit, PlanId, Read, ScanFile, Task};
use listing::Route;
pub use scan::{Scan, as_of};
use select::Tally;

use crate::scheduler::{Delivery, JobShape};

const MAX_GLANCE_ROWS: u64 = 1000;
/// A job that reads no more than this is over in a moment, and need not wait for a larger one's splits.
const SMALL_JOB_BYTES: u64 = 8 << 20;
const SPLITS_PER_BUCKET: u32 = 4;
const MAX_BUCKETS: u32 = 256;

pub struct Plan {
    pub id: PlanId,
    pub output_schema: SchemaRef,
    pub limit: Option<u64>,
    /// For a count: the rows of the files that the log settles, which are in no split.
    pub rows_counted: u64,
    pub tally: Tally,
    pub ingestion: Option<Arc<Ingestion>>,
    pub since: Option<i64>,
    /// The splits below this number give rows. The others are a rollup's first stage.
    pub direct: u32,
    /// For a rollup: the number of splits in its second stage.
    pub buckets: Option<u32>,
    pub memory_bytes: u64,
    pub warnings: Vec<String>,
    /// What all its tasks have in common.
    template: Task,
    /// Each state, after the number of the first split that has it.
    states: Vec<(usize, proto::ScanState)>,
    files: Vec<ScanFile>,
    splits: Vec<Range<usize>>,
}

/// Who will keep a job to its limit.
#[derive(Clone, Copy, PartialEq)]
pub enum LimitBy {
    /// The coordinator, which sees every row go by.
    Coordinator,
    /// The reader of the plan's only split.
    OneSplit,
}

impl Plan {
    pub fn new(scan: &Scan, read: &Read, limit_by: LimitBy) -> Result<Self> {
        let (selected, tally) = select::select(scan, read, false)?;
        let (mut by_route, mut rows_counted) = (<[Vec<ScanFile>; 3]>::default(), 0u64);
        for selected in selected {
            match selected.rows.filter(|_| read.count && selected.all_match && selected.file.range.is_none()) {
                Some(rows) => rows_counted = rows_counted.saturating_add(rows),
                None => by_route[selected.route as usize].push(selected.file),
            }
        }
        let (mut state, limit) = (scan.state.clone(), read.limit.filter(|_| !read.count));
        let is_rollup = scan.ingestion.as_ref().is_some_and(|ingestion| ingestion.data.rollup);
        let one_writer = limit.is_some() && limit_by == LimitBy::OneSplit;
        if one_writer && scan.since.is_some() {
            return Err(Error::request(format_args!(
                "{LIMIT} cannot be used with an incremental read; use {VERSION} to end it earlier"
            )));
        }
        by_route[Route::Feed as usize].iter_mut().for_each(|file| _ = file.partition_values.pop());
        let (mut files, mut splits) = (Vec::new(), Vec::new());
        let mut ends = [0; 3];
        if one_writer && !is_rollup {
            state.limit = limit;
        }
        let (hinted_bytes, hinted_files) =
            scan.ingestion.as_ref().and_then(|ingestion| ingestion.tuning.split_limits).unzip();
        let limits = pack::Limits {
            split_bytes: read.split_size_bytes.or(hinted_bytes),
            split_files: read.split_files.or(hinted_files),
            cut: hinted_bytes.is_none(),
            is_rollup,
        };
        for (route, mut own) in by_route.into_iter().enumerate() {
            let packed = match state.limit {
                Some(_) if route == Route::Direct as usize => std::iter::once(0..own.len()).collect(),
                _ => pack::pack(&mut own, limits)?,
            };
            splits.extend(
                packed.into_iter().map(|split: Range<usize>| files.len() + split.start..files.len() + split.end),
            );
            files = if files.is_empty() { own } else { [files, own].concat() };
            ends[route] = splits.len();
        }
        let [feed, direct, all] = ends;
        let direct = if is_rollup { 0 } else { direct };
        let buckets =
            if one_writer { 1 } else { ((all - direct) as u32).div_ceil(SPLITS_PER_BUCKET).clamp(1, MAX_BUCKETS) };
        let mut states = vec![(feed, state)];
        if feed > 0 {
            let mut stores_change_type = states[0].1.clone();
            stores_change_type.partition_columns.pop();
            states.insert(0, (0, stores_change_type));
        }
        let mut plan = Self::assemble(read, states, files, splits, scan.output_schema.clone(), tally);
        (plan.limit, plan.rows_counted, plan.since) = (limit, rows_counted, scan.since);
        (plan.direct, plan.buckets) = (direct as u32, (is_rollup || direct < all).then_some(buckets));
        (plan.ingestion, plan.warnings) = (scan.ingestion.clone(), scan.warnings.clone());
        plan.id.digest =
            Digest::default().add(&plan.id.digest).add(&rows_counted).add(&plan.buckets.unwrap_or(0)).finish();
        Ok(plan)
    }

    /// The plan that consists of the request's own splits.
    pub fn of_splits(read: &Read, limit_by: LimitBy) -> Result<Self> {
        if read.spec_json.is_some() {
            return Err(Error::request("a spec plans its own splits; give its table instead"));
        }
        let (mut states, mut files, mut splits) = (Vec::new(), Vec::new(), Vec::new());
        for split in &read.splits {
            states.extend(split.state.clone().map(|state| (splits.len(), state)));
            splits.push(files.len()..files.len() + split.files.len());
            files.extend_from_slice(&split.files);
        }
        if states.first().is_none_or(|(first_split, _)| *first_split > 0) {
            return Err(Error::request(format_args!(
                "the first split has no state; give the lines that {PLAN} printed"
            )));
        }
        if read.count {
            states.iter_mut().for_each(|(_, state)| state.projection.clear());
        }
        let output_schema = ScanState::new(&states[0].1)?.output_schema();
        for (split, state) in &states[1..] {
            if ScanState::new(state)?.output_schema() != output_schema {
                let number = split + 1;
                return Err(Error::request(format_args!(
                    "split {number} has other columns than the first; read it separately"
                )));
            }
        }
        if splits.len() > 1 && states.iter().any(|(_, state)| state.limit.is_some()) {
            return Err(Error::request(format_args!("a split that was planned with {LIMIT} must be read alone")));
        }
        let limit = states[0].1.limit.into_iter().chain(read.limit).min();
        if limit.is_some() && limit_by == LimitBy::OneSplit {
            if states.len() > 1 {
                return Err(Error::request(format_args!("{LIMIT} into a folder needs splits from one plan")));
            }
            splits = std::iter::once(0..files.len()).collect();
        }
        let tally = Tally::of_kept(&files);
        Ok(Self { limit, ..Self::assemble(read, states, files, splits, output_schema, tally) })
    }

    fn assemble(
        read: &Read,
        states: Vec<(usize, proto::ScanState)>,
        files: Vec<ScanFile>,
        splits: Vec<Range<usize>>,
        output_schema: SchemaRef,
        tally: Tally,
    ) -> Self {
        let mut digest = Digest::default();
        for (first_split, state) in &states {
            digest.add(&(*first_split as u64)).add(state);
        }
        for split in &splits {
            digest.add(&(split.len() as u64));
            files[split.clone()].iter().for_each(|file| _ = digest.add(file));
        }
        let first = &states[0].1;
        let id = PlanId { table_id: first.table_id.clone(), version: first.version, digest: digest.finish() };
        let memory_bytes = read.memory_bytes.unwrap_or(DEFAULT_MEMORY_BYTES);
        let template = Task {
            memory_bytes,
            count: read.count,
            spec_json: read.spec_json.clone(),
            now_micros: read.now_micros,
            ..Task::default()
        };
        let (limit, rows_counted, ingestion, since, buckets, warnings) = Default::default();
        Self {
            id,
            output_schema,
            limit,
            rows_counted,
            tally,
            ingestion,
            since,
            direct: splits.len() as u32,
            buckets,
            memory_bytes,
            warnings,
            template,
            states,
            files,
            splits,
        }
    }

    /// How many splits give rows: the direct ones, and then a rollup's buckets.
    pub fn row_splits(&self) -> u32 {
        self.direct + self.buckets.unwrap_or(0)
    }

    /// For one of the plan's splits, or with just the state for a rollup's bucket.
    pub fn task(&self, split: Option<u32>) -> Task {
        Task { split: Some(self.split(split.unwrap_or(u32::MAX))), ..self.template.clone() }
    }

    pub fn shape(&self, delivery: Delivery, done: Vec<bool>) -> JobShape {
        let tuning = self.ingestion.as_ref().map(|ingestion| ingestion.tuning.clone()).unwrap_or_default();
        JobShape {
            delivery,
            done,
            cursors: Default::default(),
            max_running: tuning.max_running,
            max_attempts: tuning.max_attempts,
            is_small: self.is_glance() || self.bytes() <= SMALL_JOB_BYTES,
        }
    }

    /// Whether it wants a few rows and any will do, so that more splits at once would only be in the way.
    pub fn is_glance(&self) -> bool {
        let keeps_all = self.ingestion.is_none() && self.states.iter().all(|(_, state)| state.residual.is_empty());
        keeps_all && self.limit.is_some_and(|limit| limit <= MAX_GLANCE_ROWS)
    }

    pub fn len(&self) -> u32 {
        self.splits.len() as u32
    }

    pub fn split(&self, number: u32) -> DeltaSplit {
        let state = self.states.partition_point(|(first_split, _)| *first_split <= number as usize) - 1;
        let files = self.splits.get(number as usize).map_or(&[][..], |split| &self.files[split.clone()]);
        DeltaSplit { state: Some(self.states[state].1.clone()), files: files.to_vec() }
    }

    pub fn split_bytes(&self, number: u32) -> u64 {
        self.files[self.splits[number as usize].clone()].iter().map(ScanFile::range_bytes).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(ScanFile::range_bytes).sum()
    }

    pub fn table_roots(&self) -> impl Iterator<Item = &str> {
        self.states.iter().map(|(_, state)| state.table_root.as_str())
    }
}
