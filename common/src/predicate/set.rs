//! The values of an `IN` list.

use std::hash::BuildHasher;
use std::ops::Deref;
use std::sync::OnceLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::value::Value;

/// Distinct values. As a slice they are in order, which pruning needs; rows are looked up by hash.
#[derive(Debug)]
pub struct ValueSet {
    sorted: Vec<Value>,
    hasher: RandomState,
    /// Positions in `sorted`. It is made at the first lookup, since most sets only ever prune.
    index: OnceLock<HashTable<usize>>,
}

impl ValueSet {
    pub fn new(mut values: Vec<Value>) -> Self {
        values.sort_unstable();
        values.dedup();
        Self { sorted: values, hasher: RandomState::default(), index: OnceLock::new() }
    }

    #[inline]
    pub fn has_int(&self, wanted: i128) -> bool {
        self.has(self.hasher.hash_one(wanted), |value| matches!(value, Value::Int(int) if *int == wanted))
    }

    #[inline]
    pub fn has_bytes(&self, wanted: &[u8]) -> bool {
        self.has(self.hasher.hash_one(wanted), |value| matches!(value, Value::Bytes(bytes) if bytes == wanted))
    }

    #[inline]
    fn has(&self, hash: u64, is_wanted: impl Fn(&Value) -> bool) -> bool {
        self.index.get_or_init(|| self.make_index()).find(hash, |at| is_wanted(&self.sorted[*at])).is_some()
    }

    fn make_index(&self) -> HashTable<usize> {
        let hash = |at: &usize| match &self.sorted[*at] {
            Value::Int(int) => self.hasher.hash_one(int),
            Value::Float(float) => self.hasher.hash_one(float.to_bits()),
            Value::Bytes(bytes) => self.hasher.hash_one(bytes.as_slice()),
        };
        // Most rows are not in the list, and a half-empty table tells that at its first probe.
        let mut index = HashTable::with_capacity(2 * self.sorted.len());
        for at in 0..self.sorted.len() {
            index.insert_unique(hash(&at), at, hash);
        }
        index
    }
}

impl Deref for ValueSet {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.sorted
    }
}

impl PartialEq for ValueSet {
    fn eq(&self, other: &Self) -> bool {
        self.sorted == other.sorted
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn lookups_agree_with_a_search_of_the_list() {
        let random = &mut StdRng::seed_from_u64(0);
        let spread = |number: i128| number * 0x1_0000_0000_0000_0001;
        let text = |number: i128| number.to_string().repeat(number.rem_euclid(9) as usize).into_bytes();
        for len in [0, 1, 2, 30, 700] {
            let listed: Vec<i128> = (0..len).map(|_| random.random_range(-500..500)).collect();
            let ints = ValueSet::new(listed.iter().map(|number| Value::Int(spread(*number))).collect());
            let texts = ValueSet::new(listed.iter().map(|number| Value::Bytes(text(*number))).collect());
            for number in -510..510 {
                assert_eq!(ints.has_int(spread(number)), listed.contains(&number));
                assert_eq!(texts.has_bytes(&text(number)), listed.iter().any(|other| text(*other) == text(number)));
            }
        }
    }
}
