//! What is kept of one column, in bounded memory.
//!
//! A sketch has two sets, each of the entries with the lowest hashes. One hashes values, so it holds all of them with
//! their exact counts while they are few, and otherwise shows how many there are by how low its hashes are. The other
//! draws a random number for each row, so it is a uniform sample of the rows.

use std::collections::hash_map::Entry;

use arrow::array::{Array, ArrayRef};
use bytes::Bytes;
use deltasplit_common::sample::random_at;
use deltasplit_proto::{ColumnSketch, SketchEntry};
use foldhash::HashMap;
use twox_hash::XxHash3_64;

use super::key;

/// The entries with the lowest hashes.
pub struct Lowest {
    /// One more than this is kept, and shows that others were dropped.
    capacity: usize,
    /// No entry with a higher hash can be among the lowest.
    ceiling: u64,
    /// Each hash's key, and the number of its rows.
    entries: HashMap<u64, (Bytes, u64)>,
}

impl Lowest {
    fn new(capacity: usize) -> Self {
        Self { capacity, ceiling: u64::MAX, entries: HashMap::default() }
    }

    #[inline]
    fn add(&mut self, hash: u64, key: &[u8], rows: u64) {
        if hash > self.ceiling {
            return;
        }
        match self.entries.entry(hash) {
            Entry::Occupied(known) => known.into_mut().1 += rows,
            Entry::Vacant(new) => {
                new.insert((Bytes::copy_from_slice(key::kept(key)), rows));
                if self.entries.len() > self.capacity + self.capacity / 2 {
                    self.trim();
                }
            }
        }
    }

    fn trim(&mut self) {
        if self.entries.len() > self.capacity {
            let mut hashes: Vec<_> = self.entries.keys().copied().collect();
            self.ceiling = *hashes.select_nth_unstable(self.capacity).1;
            self.entries.retain(|hash, _| *hash <= self.ceiling);
        }
    }

    /// In the order of their hashes.
    fn into_entries(mut self) -> Vec<SketchEntry> {
        self.trim();
        let entry = |(hash, (value, rows))| SketchEntry { hash, value, rows };
        let mut entries: Vec<_> = self.entries.into_iter().map(entry).collect();
        entries.sort_unstable_by_key(|entry| entry.hash);
        entries
    }
}

pub struct Sketch {
    nulls: u64,
    values: u64,
    bounds: Option<[Vec<u8>; 2]>,
    by_value: Lowest,
    by_row: Lowest,
}

impl Sketch {
    /// A column with at most `capacity` distinct values is known exactly.
    pub fn new(capacity: usize) -> Self {
        Self { nulls: 0, values: 0, bounds: None, by_value: Lowest::new(capacity), by_row: Lowest::new(capacity) }
    }

    /// The task's rows draw their numbers from the sequence of `seed`, in their order.
    pub fn add(&mut self, array: &ArrayRef, seed: u64) {
        let (rows_before, nulls) = (self.nulls + self.values, array.logical_null_count());
        key::for_each(array, |row, key| {
            self.widen(key::kept(key));
            self.by_value.add(XxHash3_64::oneshot(key), key, 1);
            self.by_row.add(random_at(seed, rows_before + row as u64), key, 1);
        });
        self.nulls += nulls as u64;
        self.values += (array.len() - nulls) as u64;
    }

    pub fn merge(&mut self, other: ColumnSketch) {
        self.nulls += other.nulls;
        self.values += other.values;
        other.bounds.iter().for_each(|key| self.widen(key));
        for (ours, theirs) in [(&mut self.by_value, other.by_value), (&mut self.by_row, other.by_row)] {
            theirs.iter().for_each(|entry| ours.add(entry.hash, &entry.value, entry.rows));
        }
    }

    #[inline]
    fn widen(&mut self, key: &[u8]) {
        let [least, greatest] = self.bounds.get_or_insert_with(|| [key.to_vec(), key.to_vec()]);
        if key < least.as_slice() {
            key.clone_into(least);
        } else if key > greatest.as_slice() {
            key.clone_into(greatest);
        }
    }

    pub fn finish(self) -> ColumnSketch {
        let Self { nulls, values, bounds, by_value, by_row } = self;
        let bounds = bounds.into_iter().flatten().map(Bytes::from).collect();
        ColumnSketch { nulls, values, bounds, by_value: by_value.into_entries(), by_row: by_row.into_entries() }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn neither_batches_nor_the_order_of_merging_change_a_sketch() {
        let of_task = |task: u64, batch_rows: usize| {
            let values = (0..1000).map(|row| (row % 7 > 0).then_some((row * task as i64) % 300));
            let (array, mut sketch): (ArrayRef, _) = (Arc::new(Int64Array::from_iter(values)), Sketch::new(16));
            (0..1000).step_by(batch_rows).for_each(|start| sketch.add(&array.slice(start, batch_rows), task << 32));
            sketch.finish()
        };
        let merged = |tasks: [u64; 3], batch_rows| {
            let mut all = Sketch::new(16);
            tasks.into_iter().for_each(|task| all.merge(of_task(task, batch_rows)));
            all.finish()
        };
        let whole = merged([1, 2, 3], 1000);
        assert_eq!(merged([3, 1, 2], 8), whole);
        assert_eq!((whole.nulls, whole.values, whole.by_value.len(), whole.by_row.len()), (429, 2571, 17, 17));
        // A value that is kept at all has been counted in every task, although each dropped most of its own.
        for entry in whole.by_value {
            let value = i128::from_be_bytes(entry.value[..].try_into().unwrap()) ^ i128::MIN;
            let is_it = |task: i128| (0..1000).filter(move |row| row % 7 > 0 && (row * task) % 300 == value).count();
            assert_eq!(entry.rows, (1..=3).map(is_it).sum::<usize>() as u64);
        }
    }
}
