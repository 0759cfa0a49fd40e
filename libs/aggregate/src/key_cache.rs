//! Finds the groups of rows whose keys have been seen before, without building the keys.
//!
//! Building a key in row format costs several times as much as looking it up. Here each key column gives a row one word
//! of 8 bytes: a number itself, or a short code for a string. Only rows with a new key have it built. The lookups run
//! in loops without branches, so that their cache misses overlap.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::DataType;
use deltasplit_common::Result;
use foldhash::fast::RandomState;

/// The word that stands for null. No string has this code: see `code`.
const NULL_TEXT: u64 = 0xfe;
/// Keeps the slots sparse enough that most rows find their key in the first slot that they try.
const SLOTS_PER_KEY: usize = 4;
/// Rows are looked up in blocks of this size, so that what one loop fetches is still in the L1 cache for the next.
const BLOCK_ROWS: usize = 256;

#[derive(Default)]
pub struct KeyCache {
    hasher: RandomState,
    /// For each known key, its words and then its group. Key 0 stands for none.
    known: Vec<u64>,
    /// An open-addressed hash table of the keys' numbers in `known`.
    slots: Vec<u32>,
    /// The codes of the strings that are too long to be their own code.
    codes: hashbrown::HashMap<Box<str>, u64, RandomState>,
    code_bytes: usize,
    rows: usize,
    misses: usize,
}

#[inline(always)]
fn hash(seed: u64, words: impl Iterator<Item = u64>) -> usize {
    words.fold(seed, |hash, word| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    }) as usize
}

impl KeyCache {
    pub fn size_bytes(&self) -> usize {
        self.known.len() * 8 + self.slots.len() * 4 + self.code_bytes
    }

    /// Whether the cache is worth keeping. When most keys are new, it only adds work and memory.
    pub fn is_worthwhile(&self) -> bool {
        self.rows < 65_536 || self.misses < self.rows * 3 / 4
    }

    /// Returns each row's group. Calls `build_keys` for the rows whose keys are not known here.
    pub fn find(
        &mut self,
        columns: &[ArrayRef],
        mut build_keys: impl FnMut(&[ArrayRef]) -> Result<Vec<u32>>,
    ) -> Result<Vec<u32>> {
        let len = columns[0].len();
        self.rows += len;
        let Some(words) = self.encode(columns) else {
            self.misses += len;
            return build_keys(columns);
        };
        let (width, stride) = (words.len(), words.len() + 1);
        self.make_room(width, len);
        let (seed, mask) = (self.hasher.hash_one(0), self.slots.len() - 1);
        macro_rules! by_width {
            ($($width:literal)*) => {
                match width {
                    $($width => self.first_try::<$width>(&words, seed),)*
                    _ => (vec![0; len], (0..len as u32).collect()),
                }
            };
        }
        let (mut groups, again) = by_width!(1 2 3 4 5 6 7 8 9 10 11 12);

        let (first_new, mut new_rows, mut waiting) = (self.known.len() / stride, Vec::new(), Vec::new());
        for row in again.into_iter().map(|row| row as usize) {
            let key = || words.iter().map(|column| column[row]);
            let mut place = hash(seed, key()) & mask;
            let is_other = |other: usize| other != 0 && key().zip(&self.known[other * stride..]).any(|(a, b)| a != *b);
            while is_other(self.slots[place] as usize) {
                place = (place + 1) & mask;
            }
            if self.slots[place] == 0 {
                self.slots[place] = (first_new + new_rows.len()) as u32;
                self.known.extend(key().chain([0]));
                new_rows.push(row as u32);
            }
            waiting.push((row, self.slots[place] as usize));
        }
        if !new_rows.is_empty() {
            self.misses += new_rows.len();
            let found = build_keys(&arrow::compute::take_arrays(columns, &UInt32Array::from(new_rows), None)?)?;
            (first_new..).zip(found).for_each(|(key, group)| self.known[key * stride + width] = group.into());
        }
        waiting.into_iter().for_each(|(row, key)| groups[row] = self.known[key * stride + width] as u32);
        Ok(groups)
    }

    /// Each row's group if its key is in the first slot that it tries, and the rows for which it is not.
    fn first_try<const WIDTH: usize>(&self, words: &[ScalarBuffer<u64>], seed: u64) -> (Vec<u32>, Vec<u32>) {
        let (len, mask) = (words[0].len(), self.slots.len() - 1);
        let columns: [&[u64]; WIDTH] = std::array::from_fn(|at| &words[at][..len]);
        let (mut groups, mut again, mut count) = (vec![0; len], vec![0; len + 1], 0);
        for (block, groups) in groups.chunks_mut(BLOCK_ROWS).enumerate() {
            let (rows, mut keys) = (block * BLOCK_ROWS..block * BLOCK_ROWS + groups.len(), [0; BLOCK_ROWS]);
            let keys = &mut keys[..groups.len()];
            for (key, row) in keys.iter_mut().zip(rows.clone()) {
                *key = hash(seed, columns.iter().map(|column| column[row])) & mask;
            }
            keys.iter_mut().for_each(|key| *key = self.slots[*key] as usize * (WIDTH + 1));
            groups.iter_mut().zip(&*keys).for_each(|(group, key)| *group = self.known[key + WIDTH] as u32);
            for (key, row) in keys.iter().zip(rows) {
                let known = &self.known[*key..*key + WIDTH];
                let difference = (0..WIDTH).fold(0, |difference, at| difference | (known[at] ^ columns[at][row]));
                again[count] = row as u32;
                count += usize::from((difference != 0) | (*key == 0));
            }
        }
        again.truncate(count);
        (groups, again)
    }

    /// Grows the slots, if needed, so that `more` new keys cannot fill them.
    fn make_room(&mut self, width: usize, more: usize) {
        if self.known.is_empty() {
            self.known = vec![0; width + 1];
        }
        let wanted = (self.known.len() / (width + 1) * SLOTS_PER_KEY + 2 * more).next_power_of_two();
        if self.slots.len() < wanted {
            self.slots = vec![0; wanted];
            let seed = self.hasher.hash_one(0);
            for (key, known) in self.known.chunks_exact(width + 1).enumerate().skip(1) {
                let mut place = hash(seed, known[..width].iter().copied()) & (wanted - 1);
                while self.slots[place] != 0 {
                    place = (place + 1) & (wanted - 1);
                }
                self.slots[place] = key as u32;
            }
        }
    }

    /// Encodes each key column as one word a row. Returns `None` if the columns have no such form, or if the first one,
    /// which is normally the time, has nulls.
    fn encode(&mut self, columns: &[ArrayRef]) -> Option<Vec<ScalarBuffer<u64>>> {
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
            let words = match column.as_string_view_opt() {
                Some(texts) => self.encode_texts(texts).into(),
                None if is_number(column) => {
                    let data = column.to_data();
                    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
                }
                None => return None,
            };
            let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) else {
                all.push(words);
                continue;
            };
            let mut words = Vec::from(words);
            for row in (!nulls.inner()).set_indices() {
                words[row] = NULL_TEXT;
                null_numbers.iter_mut().for_each(|nulls| nulls[row] |= 1 << at);
            }
            all.push(words.into());
        }
        all.extend(null_numbers.map(ScalarBuffer::from));
        Some(all)
    }

    fn encode_texts(&mut self, texts: &StringViewArray) -> Vec<u64> {
        // A view starts with the length, and holds a short string padded with zeros.
        let short = |view: &u128| (*view >> 24) as u64 | *view as u8 as u64;
        let mut lengths = 0;
        let noted = |view: &u128| {
            lengths |= *view as u32;
            short(view)
        };
        let words = texts.views().iter().map(noted).collect();
        if lengths < 8 {
            return words;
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

    /// The code of a long string. Its low byte is 0xff, whereas that of a short string's word is its length.
    fn code(&mut self, text: &str) -> u64 {
        let next = (self.codes.len() as u64) << 8 | 0xff;
        self.codes.get(text).copied().unwrap_or_else(|| {
            self.code_bytes += text.len() + 48;
            *self.codes.entry(text.into()).or_insert(next)
        })
    }
}
