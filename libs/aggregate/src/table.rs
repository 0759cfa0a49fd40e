//! The first stage: a hash table of groups, drained into sorted runs.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::row::RowConverter;
use deltasplit_common::Result;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use twox_hash::XxHash3_64;

use crate::accumulator::Accumulator;
use crate::grouping::{Grouping, head};
use crate::key_cache::KeyCache;

/// A run leaves in pieces of this size, so that draining does not double the memory.
const PIECE_BYTES: usize = 1 << 20;
/// The overhead of a group, in bytes: its slot in the index, the end of its key, and its entry when sorted.
const GROUP_BYTES: usize = 12 + 8 + 32;

pub struct GroupTable {
    key_count: usize,
    converter: RowConverter,
    hasher: RandomState,
    keys: Keys,
    index: HashTable<u32>,
    key_cache: Option<KeyCache>,
    /// If only the first keys choose the bucket: how many, their converter, and each group's hash of them.
    bucketing: Option<(usize, RowConverter, Vec<u64>)>,
    accumulators: Vec<Accumulator>,
}

/// Byte strings end to end.
#[derive(Default)]
struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    #[inline]
    fn get(&self, group: u32) -> &[u8] {
        let group = group as usize;
        &self.bytes[if group == 0 { 0 } else { self.ends[group - 1] }..self.ends[group]]
    }
}

impl GroupTable {
    pub fn new(grouping: &Grouping) -> Result<Self> {
        let bucketing = |count| grouping.converter_of_first(count).map(|converter| (count, converter, Vec::new()));
        Ok(Self {
            bucketing: grouping.bucket_keys.map(bucketing).transpose()?,
            key_count: grouping.keys_and_metrics().0.len(),
            converter: grouping.key_converter()?,
            hasher: RandomState::default(),
            keys: Keys::default(),
            index: HashTable::new(),
            key_cache: grouping.repeats_keys.then(KeyCache::default),
            accumulators: Accumulator::all_of(grouping),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.keys.ends.is_empty()
    }

    /// The table's memory, including what draining it will need.
    pub fn size_bytes(&self) -> usize {
        let states: usize = self.accumulators.iter().map(Accumulator::size_bytes).sum();
        self.keys.bytes.len()
            + self.keys.ends.len() * GROUP_BYTES
            + states
            + self.key_cache.as_ref().map_or(0, KeyCache::size_bytes)
    }

    /// Takes rows of the grouping's input schema, and returns each one's group.
    ///
    /// Groups are numbered in order of their first rows.
    pub fn add(&mut self, rows: &RecordBatch) -> Result<Vec<u32>> {
        let (keys, rest) = rows.columns().split_at(self.key_count);
        let (metrics, times) = rest.split_at(self.accumulators.len());
        let groups = match self.key_cache.take() {
            None => self.find(keys)?,
            Some(mut key_cache) => {
                let groups = key_cache.find(keys, |keys| self.find(keys))?;
                self.key_cache = key_cache.is_worthwhile().then_some(key_cache);
                groups
            }
        };
        if let Some((count, converter, hashes)) = &mut self.bucketing {
            hashes.resize(self.keys.ends.len(), 0);
            for (first_keys, group) in converter.convert_columns(&keys[..*count])?.iter().zip(&groups) {
                hashes[*group as usize] = XxHash3_64::oneshot(first_keys.data());
            }
        }
        let mut times = times.iter().map(AsArray::as_primitive);
        for (accumulator, values) in self.accumulators.iter_mut().zip(metrics) {
            let times = if accumulator.needs_times() { times.next() } else { None };
            accumulator.add(values, times, &groups, self.keys.ends.len());
        }
        Ok(groups)
    }

    fn find(&mut self, columns: &[ArrayRef]) -> Result<Vec<u32>> {
        let Self { converter, hasher, keys, index, .. } = self;
        let find = |key: &[u8]| {
            let entry = index.entry(
                hasher.hash_one(key),
                |group| keys.get(*group) == key,
                |group| hasher.hash_one(keys.get(*group)),
            );
            let group = *entry.or_insert(keys.ends.len() as u32).get();
            if group as usize == keys.ends.len() {
                keys.bytes.extend_from_slice(key);
                keys.ends.push(keys.bytes.len());
            }
            group
        };
        Ok(converter.convert_columns(columns)?.iter().map(|row| row.data()).map(find).collect())
    }

    /// Writes the groups out as one run, and forgets them. Returns where each bucket ends in it.
    pub fn drain(&mut self, buckets: u32, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<Vec<u64>> {
        let place = |group: u32| {
            let key = self.keys.get(group);
            // This hash must be the same on every worker.
            let hash =
                self.bucketing.as_ref().map_or_else(|| XxHash3_64::oneshot(key), |(.., all)| all[group as usize]);
            ((hash % u64::from(buckets)) as u32, head(key), group)
        };
        let mut order: Vec<_> = (0..self.keys.ends.len() as u32).map(place).collect();
        // Most of the order is settled by the keys' first bytes, without a jump into `keys`.
        order.sort_unstable_by_key(|(bucket, head, _)| (*bucket, *head));
        for tied in order.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)) {
            tied.sort_unstable_by_key(|(.., group)| self.keys.get(*group));
        }
        let (mut piece, mut written, mut ends) = (Vec::new(), 0, Vec::new());
        for (bucket, _, group) in order {
            ends.resize(bucket as usize, written + piece.len() as u64);
            let (key, start) = (self.keys.get(group), piece.len());
            piece.extend([(key.len() as u32).to_le_bytes(), [0; 4]].as_flattened());
            piece.extend_from_slice(key);
            self.accumulators.iter().for_each(|accumulator| accumulator.write(group as usize, &mut piece));
            let state_len = (piece.len() - start - 8 - key.len()) as u32;
            piece[start + 4..start + 8].copy_from_slice(&state_len.to_le_bytes());
            if piece.len() >= PIECE_BYTES {
                write(&piece)?;
                written += piece.len() as u64;
                piece.clear();
            }
        }
        write(&piece)?;
        ends.resize(buckets as usize, written + piece.len() as u64);
        self.keys.bytes.clear();
        self.keys.ends.clear();
        self.index.clear();
        self.key_cache = self.key_cache.as_ref().map(|_| KeyCache::default());
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.resize(0));
        Ok(ends)
    }

    /// Returns each group's final metrics, without a merge. The table must have seen every row.
    pub fn into_metrics(mut self) -> Result<Vec<ArrayRef>> {
        self.accumulators.iter_mut().map(Accumulator::finish).collect()
    }
}
