//! Files' partition values, and remembering what has been worked out for a partition, since many files share one.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use deltasplit_common::names;
use foldhash::HashMap;

const MAX_REMEMBERED: usize = 100_000;

pub struct PerPartition<T> {
    remembered: HashMap<Vec<u8>, T>,
    key: Vec<u8>,
}

impl<T> Default for PerPartition<T> {
    fn default() -> Self {
        Self { remembered: HashMap::default(), key: Vec::new() }
    }
}

impl<T: Clone> PerPartition<T> {
    pub fn get<'a>(&mut self, values: impl Iterator<Item = &'a str>, work_out: impl FnOnce() -> T) -> T {
        self.key.clear();
        for value in values {
            self.key.extend_from_slice(value.as_bytes());
            // Separate the values with a byte that no UTF-8 text holds.
            self.key.push(0xff);
        }
        if let Some(known) = self.remembered.get(&self.key) {
            return known.clone();
        }
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.entry(self.key.clone()).or_insert(work_out()).clone()
    }
}

/// A column of maps from text to text, such as `partitionValues`.
pub(super) struct PartitionValues<'a> {
    offsets: &'a [i32],
    keys: &'a StringArray,
    values: &'a StringArray,
}

impl<'a> PartitionValues<'a> {
    pub fn of(column: &'a ArrayRef) -> Option<Self> {
        let map = column.as_map_opt()?;
        Some(Self {
            offsets: map.value_offsets(),
            keys: map.keys().as_string_opt()?,
            values: map.values().as_string_opt()?,
        })
    }

    /// The value under `physical_name` in a row's map. Returns the empty string if it is null or absent.
    #[inline]
    pub fn get(&self, row: usize, physical_name: &str) -> &'a str {
        let entries = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        let found = names::position(physical_name, entries.clone().map(|entry| self.keys.value(entry)));
        let entry = found.map(|offset| entries.start + offset).filter(|entry| self.values.is_valid(*entry));
        entry.map_or("", |entry| self.values.value(entry))
    }

    pub fn entries(&self, row: usize) -> impl Iterator<Item = (String, Option<String>)> {
        let entry =
            |at| (self.keys.value(at).to_owned(), self.values.is_valid(at).then(|| self.values.value(at).to_owned()));
        (self.offsets[row] as usize..self.offsets[row + 1] as usize).map(entry)
    }
}
