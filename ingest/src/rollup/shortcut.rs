//! Finds the groups of rows whose keys have been seen before, without building the keys.
//!
//! Building a key in row format costs several times as much as looking it up. Here each key column
//! gives a row 8 bytes: a number itself, or a short code for a string. Only rows that miss go the long way.

use std::hash::{BuildHasher, Hasher};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::DataType;
use deltasplit_common::Result;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

#[derive(Default)]
pub struct Shortcut {
    hasher: RandomState,
    /// Each known row's words, then its group.
    known: Vec<u64>,
    index: HashTable<u32>,
    /// Strings too long to be their own code.
    codes: hashbrown::HashMap<Box<str>, u64, RandomState>,
    code_bytes: usize,
    rows: usize,
    misses: usize,
}

impl Shortcut {
    pub fn size_bytes(&self) -> usize {
        self.known.len() * 8 + self.index.len() * 12 + self.code_bytes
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
        // The last word says which columns are null.
        let (len, width) = (columns[0].len(), columns.len() + 1);
        let mut words = vec![0; len * width];
        self.rows += len;
        if width > 65 || !columns.iter().enumerate().all(|(at, column)| self.encode(column, at, width, &mut words)) {
            self.misses += len;
            return long_way(columns);
        }
        let Self { hasher, known, index, .. } = self;
        let words_of = |entry: u32| entry as usize * (width + 1)..entry as usize * (width + 1) + width;
        let hash = |row: &[u64]| {
            let mut state = hasher.build_hasher();
            row.iter().for_each(|word| state.write_u64(*word));
            state.finish()
        };
        let (first_new, mut missed, mut entries) = (index.len(), Vec::new(), Vec::with_capacity(len));
        for (at, row) in words.chunks_exact(width).enumerate() {
            let same =
                |entry: &u32| known[words_of(*entry)].iter().zip(row).fold(0, |differ, (a, b)| differ | (a ^ b)) == 0;
            entries.push(match index.find(hash(row), same) {
                Some(entry) => *entry,
                None => {
                    let entry = index.len() as u32;
                    known.extend(row.iter().chain(&[0]));
                    missed.push(at as u32);
                    *index.insert_unique(hash(row), entry, |entry| hash(&known[words_of(*entry)])).get()
                }
            });
        }
        if !missed.is_empty() {
            self.misses += missed.len();
            let groups = long_way(&arrow::compute::take_arrays(columns, &UInt32Array::from(missed), None)?)?;
            (first_new..).zip(groups).for_each(|(entry, group)| known[entry * (width + 1) + width] = group.into());
        }
        Ok(entries.into_iter().map(|entry| known[entry as usize * (width + 1) + width] as u32).collect())
    }

    /// Returns false for a type that has no short form.
    fn encode(&mut self, column: &ArrayRef, at: usize, width: usize, words: &mut [u64]) -> bool {
        let slots = words.iter_mut().skip(at).step_by(width);
        match column.data_type() {
            DataType::Int64 | DataType::Float64 | DataType::Timestamp(..) => {
                let data = column.to_data();
                slots.zip(data.buffer::<u64>(0)).for_each(|(slot, bits)| *slot = *bits);
            }
            DataType::Utf8View => {
                let texts = column.as_string_view();
                for (row, (slot, view)) in slots.zip(texts.views()).enumerate() {
                    // A view starts with the length, and holds a short string padded with zeros.
                    *slot = if (*view as u32) < 8 {
                        (*view >> 24) as u64 | *view as u8 as u64
                    } else if texts.is_null(row) {
                        0
                    } else {
                        self.code(texts.value(row))
                    };
                }
            }
            _ => return false,
        }
        for row in column.nulls().map(|nulls| !nulls.inner()).iter().flat_map(|nulls| nulls.set_indices()) {
            words[row * width + at] = 0;
            words[row * width + width - 1] |= 1 << at;
        }
        true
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
