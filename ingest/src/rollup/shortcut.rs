//! Finds the groups of rows whose keys have been seen before, without building the keys.
//!
//! Building a key in row format costs several times as much as looking it up. Here each key column
//! gives a row 8 bytes: a number itself, or a short code for a string. Only rows that miss go the long way.
//! All else is done a column at a time, in loops without branches, so that their cache misses overlap.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, UInt32Array};
use arrow::datatypes::DataType;
use deltasplit_common::Result;
use foldhash::fast::RandomState;

/// No string has this code: see `code`.
const NULL_TEXT: u64 = 0xfe;
/// Few enough are taken that most rows find their key in the first that they try.
const SLOTS_PER_KEY: usize = 4;

#[derive(Default)]
pub struct Shortcut {
    hasher: RandomState,
    /// The words of each known key, by column. Key 0 stands for none.
    known: Vec<Vec<u64>>,
    groups: Vec<u32>,
    /// Keys' numbers, each at or after the place that its hash gives.
    slots: Vec<u32>,
    /// Strings too long to be their own code.
    codes: hashbrown::HashMap<Box<str>, u64, RandomState>,
    code_bytes: usize,
    rows: usize,
    misses: usize,
}

impl Shortcut {
    pub fn size_bytes(&self) -> usize {
        self.groups.len() * (self.known.len() * 8 + 4) + self.slots.len() * 4 + self.code_bytes
    }

    /// With mostly new keys it only adds work and memory.
    pub fn pays(&self) -> bool {
        self.rows < 65_536 || self.misses < self.rows * 3 / 4
    }

    pub fn find(
        &mut self,
        columns: &[ArrayRef],
        mut long_way: impl FnMut(&[ArrayRef]) -> Result<Vec<u32>>,
    ) -> Result<Vec<u32>> {
        let len = columns[0].len();
        self.rows += len;
        let Some(words) = self.encode(columns) else {
            self.misses += len;
            return long_way(columns);
        };
        self.make_room(words.len(), len);
        let (hashes, mask) = (self.hashes(&words), self.slots.len() - 1);
        let mut keys: Vec<u32> = hashes.iter().map(|hash| self.slots[*hash as usize & mask]).collect();
        let mut differences: Vec<u64> = keys.iter().map(|key| u64::from(*key == 0)).collect();
        for (known, words) in self.known.iter().zip(&words) {
            let rows = differences.iter_mut().zip(&keys).zip(words);
            rows.for_each(|((difference, key), word)| *difference |= known[*key as usize] ^ word);
        }

        let mut missed = Vec::new();
        for row in (0..len).filter(|row| differences[*row] != 0) {
            let mut place = hashes[row] as usize & mask;
            let is_other = |key: u32| {
                key != 0 && self.known.iter().zip(&words).any(|(known, words)| known[key as usize] != words[row])
            };
            while is_other(self.slots[place]) {
                place = (place + 1) & mask;
            }
            if self.slots[place] == 0 {
                self.slots[place] = self.known[0].len() as u32;
                self.known.iter_mut().zip(&words).for_each(|(known, words)| known.push(words[row]));
                missed.push(row as u32);
            }
            keys[row] = self.slots[place];
        }
        if !missed.is_empty() {
            self.misses += missed.len();
            self.groups.extend(long_way(&arrow::compute::take_arrays(columns, &UInt32Array::from(missed), None)?)?);
        }
        keys.iter_mut().for_each(|key| *key = self.groups[*key as usize]);
        Ok(keys)
    }

    /// So that `more` keys cannot fill the slots.
    fn make_room(&mut self, width: usize, more: usize) {
        if self.groups.is_empty() {
            (self.known, self.groups) = (vec![vec![0]; width], vec![0]);
        }
        let wanted = (self.groups.len() * SLOTS_PER_KEY + 2 * more).next_power_of_two();
        if self.slots.len() < wanted {
            self.slots = vec![0; wanted];
            for (key, hash) in self.hashes(&self.known).into_iter().enumerate().skip(1) {
                let mut place = hash as usize & (wanted - 1);
                while self.slots[place] != 0 {
                    place = (place + 1) & (wanted - 1);
                }
                self.slots[place] = key as u32;
            }
        }
    }

    fn hashes(&self, words: &[Vec<u64>]) -> Vec<u64> {
        let mut hashes = vec![self.hasher.hash_one(0); words[0].len()];
        for column in words {
            for (hash, word) in hashes.iter_mut().zip(column) {
                let product = u128::from(*hash ^ word) * 0x9e37_79b9_7f4a_7c15;
                *hash = product as u64 ^ (product >> 64) as u64;
            }
        }
        hashes
    }

    /// Nothing if a type has no short form. The first column is the time, which is never null.
    fn encode(&mut self, columns: &[ArrayRef]) -> Option<Vec<Vec<u64>>> {
        let is_number = |column: &ArrayRef| {
            matches!(column.data_type(), DataType::Int64 | DataType::Float64 | DataType::Timestamp(..))
        };
        if columns.len() > 64 || columns[0].null_count() > 0 {
            return None;
        }
        // Numbers use all their bits, so one more word says which of them are null.
        let mut null_numbers = columns[1..].iter().any(is_number).then(|| vec![0; columns[0].len()]);
        let mut all = Vec::new();
        for (at, column) in columns.iter().enumerate() {
            let mut words = match column.as_string_view_opt() {
                Some(texts) => self.encode_texts(texts),
                None if is_number(column) => column.to_data().buffer::<u64>(0)[..column.len()].to_vec(),
                None => return None,
            };
            for row in column.nulls().map(|nulls| !nulls.inner()).iter().flat_map(|nulls| nulls.set_indices()) {
                words[row] = NULL_TEXT;
                null_numbers.iter_mut().for_each(|nulls| nulls[row] |= 1 << at);
            }
            all.push(words);
        }
        all.extend(null_numbers);
        Some(all)
    }

    fn encode_texts(&mut self, texts: &StringViewArray) -> Vec<u64> {
        // A view starts with the length, and holds a short string padded with zeros.
        let short = |view: &u128| (*view >> 24) as u64 | *view as u8 as u64;
        if texts.views().iter().fold(0, |lengths, view| lengths | *view as u32) < 8 {
            return texts.views().iter().map(short).collect();
        }
        // Within one array, equal views are equal strings.
        let mut recent = [(0, 0); 256];
        let word = |(row, view): (usize, &u128)| {
            let place = (*view as u64 ^ (*view >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
            let entry = &mut recent[place as usize];
            if entry.0 != *view {
                *entry = (*view, if (*view as u32) < 8 { short(view) } else { self.code(texts.value(row)) });
            }
            entry.1
        };
        texts.views().iter().enumerate().map(word).collect()
    }

    /// The low byte tells these from short strings, where it is the length.
    fn code(&mut self, text: &str) -> u64 {
        let next = (self.codes.len() as u64) << 8 | 0xff;
        self.codes.get(text).copied().unwrap_or_else(|| {
            self.code_bytes += text.len() + 48;
            *self.codes.entry(text.into()).or_insert(next)
        })
    }
}
