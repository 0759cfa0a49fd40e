//! From a request and a snapshot to splits.
//!
//! A plan is a pure function of the table's version and the job, so a new leader or a resumed
//! export can rebuild it, and its digest tells whether they did.

mod pack;
mod scan;
pub mod select;

use std::ops::Range;

use arrow::datatypes::SchemaRef;
use deltasplit_common::split::ScanState;
use deltasplit_common::{Error, Result};
use deltasplit_proto::{self as proto, DeltaSplit, PlanId, Read, ScanFile};
use prost::Message;
pub use scan::{Scan, as_of};
use select::Tally;
use twox_hash::XxHash3_128;

pub struct Plan {
    pub id: PlanId,
    pub output_schema: SchemaRef,
    pub limit: Option<u64>,
    /// For a count: the rows of the files that the log settles, which are in no split.
    pub rows_counted: u64,
    pub tally: Tally,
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
        let (mut files, mut rows_counted) = (Vec::new(), 0u64);
        for selected in selected {
            match selected.rows.filter(|_| read.count && selected.file.all_rows_match && selected.file.range.is_none())
            {
                Some(rows) => rows_counted = rows_counted.saturating_add(rows),
                None => files.push(selected.file),
            }
        }
        let (mut state, limit) = (scan.state.clone(), read.limit.filter(|_| !read.count));
        let splits = if limit.is_some() && limit_by == LimitBy::OneSplit {
            state.limit = limit;
            std::iter::once(0..files.len()).collect()
        } else {
            pack::pack(&mut files, read.split_size_bytes, read.split_files)?
        };
        Ok(Self::assemble(vec![(0, state)], files, splits, scan.output_schema.clone(), limit, rows_counted, tally))
    }

    /// The plan that consists of the request's own splits.
    pub fn of_splits(read: &Read, limit_by: LimitBy) -> Result<Self> {
        let (mut states, mut files, mut splits) = (Vec::new(), Vec::new(), Vec::new());
        for split in &read.splits {
            states.extend(split.state.clone().map(|state| (splits.len(), state)));
            splits.push(files.len()..files.len() + split.files.len());
            files.extend_from_slice(&split.files);
        }
        if states.first().is_none_or(|(first_split, _)| *first_split > 0) {
            return Err(Error::request("the first split has no state; give the lines that `deltasplit plan` printed"));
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
            return Err(Error::request("a split that was planned with --limit must be read alone"));
        }
        let limit = states[0].1.limit.into_iter().chain(read.limit).min();
        if limit.is_some() && limit_by == LimitBy::OneSplit {
            if states.len() > 1 {
                return Err(Error::request("--limit into a folder needs splits from one plan"));
            }
            splits = std::iter::once(0..files.len()).collect();
        }
        let tally = Tally::of_kept(&files);
        Ok(Self::assemble(states, files, splits, output_schema, limit, 0, tally))
    }

    fn assemble(
        states: Vec<(usize, proto::ScanState)>,
        files: Vec<ScanFile>,
        splits: Vec<Range<usize>>,
        output_schema: SchemaRef,
        limit: Option<u64>,
        rows_counted: u64,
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
        let id = PlanId {
            table_id: first.table_id.clone(),
            version: first.version,
            digest: digest.add(&rows_counted).finish(),
        };
        Self { id, output_schema, limit, rows_counted, tally, states, files, splits }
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

/// A hash of messages that is the same on every machine.
#[derive(Default)]
pub struct Digest {
    hasher: XxHash3_128,
    buffer: Vec<u8>,
}

impl Digest {
    pub fn add(&mut self, message: &impl Message) -> &mut Self {
        self.buffer.clear();
        message.encode_length_delimited(&mut self.buffer).expect("a Vec has room");
        self.hasher.write(&self.buffer);
        self
    }

    pub fn finish(&self) -> String {
        format!("{:032x}", self.hasher.finish_128())
    }
}
