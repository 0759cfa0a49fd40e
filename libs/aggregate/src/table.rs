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
const GROUP_BYTES: usize = 20 + 8 + 32;

pub struct GroupTable {
    key_count: usize,
    converter: RowConverter,
    hasher: RandomState,
    keys: Keys,
    /// Each group with its key's tag, so that neither a probe nor growing has to fetch other keys.
    index: HashTable<(Tag, u32)>,
    key_cache: Option<KeyCache>,
    /// If only the first keys choose the bucket: how many, their converter, and each group's hash of them.
    bucketing: Option<(usize, RowConverter, Vec<u64>)>,
    accumulators: Vec<Accumulator>,
}

/// 32 bits of a key's hash.
#[derive(Clone, Copy, PartialEq)]
struct Tag(u32);

impl Tag {
    /// The table needs well-mixed bits at both ends.
    fn hash(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// A group as it is sorted: its bucket, 16 bytes of its key, and its number.
type Place = (u32, u128, u32);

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

    /// Sorts groups by bucket and key, 16 bytes of the keys at a time. Their places must hold the first 16.
    ///
    /// Comparing whole keys would miss the cache at each comparison. This fetches a key once for each 16 bytes that it
    /// shares with another.
    fn sort(&self, places: &mut [Place]) {
        let mut unsorted = vec![(places, 0)];
        while let Some((places, offset)) = unsorted.pop() {
            places.sort_unstable_by_key(|(bucket, head, _)| (*bucket, *head));
            // In Arrow's row format no key starts with another, so groups that tie have bytes left to tell them apart.
            for tied in places.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)).filter(|tied| tied.len() > 1) {
                tied.iter_mut().for_each(|(_, next, group)| *next = head(&self.get(*group)[offset + 16..]));
                unsorted.push((tied, offset + 16));
            }
        }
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
        let rows = converter.convert_columns(columns)?;
        // Each step is a short loop of its own, so that the cache misses of many rows overlap.
        let tags: Vec<_> = rows.iter().map(|row| Tag(hasher.hash_one(row.data()) as u32)).collect();
        let guess = |tag: &Tag| index.find(tag.hash(), |(other, _)| other == tag).map(|(_, group)| *group);
        let mut guesses: Vec<_> = tags.iter().map(guess).collect();
        let guessed_keys: Vec<_> = guesses.iter().map(|group| group.map(|group| keys.get(group))).collect();
        for ((guess, key), row) in guesses.iter_mut().zip(guessed_keys).zip(&rows) {
            *guess = guess.filter(|_| key == Some(row.data()));
        }
        let mut find_or_add = |tag: Tag, key: &[u8]| {
            let is_same = |(other, group): &(Tag, u32)| *other == tag && keys.get(*group) == key;
            let entry = index.entry(tag.hash(), is_same, |(tag, _)| tag.hash());
            let (_, group) = *entry.or_insert((tag, keys.ends.len() as u32)).get();
            if group as usize == keys.ends.len() {
                keys.bytes.extend_from_slice(key);
                keys.ends.push(keys.bytes.len());
            }
            group
        };
        let all = guesses.into_iter().zip(tags).zip(&rows);
        Ok(all.map(|((guess, tag), row)| guess.unwrap_or_else(|| find_or_add(tag, row.data()))).collect())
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
        self.keys.sort(&mut order);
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringViewArray};
    use arrow::datatypes::Int64Type;
    use rand::prelude::*;

    use super::*;
    use crate::grouping::Aggregation;
    use crate::merge::Merger;

    /// There are enough keys for some to share a tag, and they share starts of many lengths, NUL bytes included.
    #[test]
    fn runs_merge_to_the_sums_of_a_sorted_map() {
        let random = &mut StdRng::seed_from_u64(0);
        let mut key = |_| {
            let start = ["\0", "a"].choose(random).unwrap().repeat(random.random_range(0..70));
            let end = if random.random_bool(0.95) { random.random_range(0..9000).to_string() } else { String::new() };
            random.random_bool(0.99).then(|| start + &end)
        };
        let keys: Vec<_> = (0..400_000).map(&mut key).collect();
        let mut expected = BTreeMap::<_, i64>::new();
        keys.iter().zip(0..).for_each(|(key, row)| *expected.entry(key.as_deref()).or_default() += row);
        let columns: [(_, ArrayRef); 2] = [
            ("key", Arc::new(StringViewArray::from_iter(keys.iter().map(Option::as_deref)))),
            ("row", Arc::new(Int64Array::from_iter_values(0..keys.len() as i64))),
        ];
        let rows = RecordBatch::try_from_iter(columns).unwrap();
        let grouping = Grouping::new(rows.schema(), vec![Aggregation::Sum]);

        let (mut table, mut runs) = (GroupTable::new(&grouping).unwrap(), Vec::new());
        for of_run in [0..360_000, 360_000..400_000] {
            of_run.step_by(8000).for_each(|start| _ = table.add(&rows.slice(start, 8000)).unwrap());
            let mut run = Vec::new();
            table
                .drain(1, |piece| {
                    run.extend_from_slice(piece);
                    Ok(())
                })
                .unwrap();
            runs.push(Box::new(std::iter::once(Ok(run.into()))) as _);
        }
        let (mut merger, mut expected) = (Merger::new(&grouping, runs).unwrap(), expected.into_iter());
        while let Some(batch) = merger.next_batch().unwrap() {
            let sums = batch.column(1).as_primitive::<Int64Type>().values();
            for (key, sum) in batch.column(0).as_string_view().iter().zip(sums) {
                assert_eq!(Some((key, *sum)), expected.next());
            }
        }
        assert_eq!(expected.next(), None);
    }
}
