//! The two kinds of value that the fast encoder takes: their dictionaries, plain form and bounds.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{DataType, Decimal128Type};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parquet::file::statistics::Statistics;

/// Longer bounds would swell the footer for little gain.
const MAX_BOUND_BYTES: usize = 256;
const RECENT_INTEGERS: Range<usize> = 1024..16_384;
const RECENT_TEXTS: usize = 512;

/// The codes of recent values. A hit spares the hash table, and values that lie close together never collide.
struct Recent<K>(Vec<(K, u32)>);

impl<K: Copy + PartialEq> Recent<K> {
    /// `size` is a power of two. `known` is any value with its code, which fills the unused places.
    fn new(size: usize, known: (K, u32)) -> Self {
        Self(vec![known; size])
    }

    #[inline(always)]
    fn code(&mut self, key: K, place: usize, look_up: impl FnOnce() -> u32) -> u32 {
        let mask = self.0.len() - 1;
        let entry = &mut self.0[place & mask];
        if entry.0 != key {
            *entry = (key, look_up());
        }
        entry.1
    }
}

/// Arrays given to it have no nulls.
pub trait Leaf: Send + 'static {
    /// Adds each value's code to `codes`, and new values in plain form to `dictionary`.
    fn intern(&mut self, array: &ArrayRef, codes: &mut Vec<u32>, dictionary: &mut Vec<u8>);
    fn plain(&mut self, array: &ArrayRef, out: &mut Vec<u8>);
    fn distinct(&self) -> usize;
    fn statistics(&self, nulls: u64) -> Statistics;
}

/// Integers, dates, timestamps and short decimals, stored in `BYTES` bytes.
pub struct Integers<const BYTES: usize> {
    hasher: RandomState,
    codes: HashTable<(i64, u32)>,
    recent: Recent<i64>,
    bounds: (i64, i64),
    widened: Vec<i64>,
}

impl<const BYTES: usize> Integers<BYTES> {
    pub fn new() -> Self {
        Self {
            hasher: RandomState::default(),
            codes: HashTable::new(),
            recent: Recent(Vec::new()),
            bounds: (i64::MAX, i64::MIN),
            widened: Vec::new(),
        }
    }

    fn load(&mut self, array: &ArrayRef) {
        self.widened.clear();
        match array.data_type() {
            DataType::Decimal128(..) => {
                self.widened.extend(array.as_primitive::<Decimal128Type>().values().iter().map(|digits| *digits as i64))
            }
            _ if BYTES == 4 => self
                .widened
                .extend(array.to_data().buffer::<i32>(0)[..array.len()].iter().map(|value| i64::from(*value))),
            _ => self.widened.extend_from_slice(&array.to_data().buffer::<i64>(0)[..array.len()]),
        }
    }
}

impl<const BYTES: usize> Leaf for Integers<BYTES> {
    fn intern(&mut self, array: &ArrayRef, codes: &mut Vec<u32>, dictionary: &mut Vec<u8>) {
        self.load(array);
        let Self { hasher, codes: known, recent, bounds, widened } = self;
        let places = (4 * known.len()).next_power_of_two().clamp(RECENT_INTEGERS.start, RECENT_INTEGERS.end);
        let mut look_up = |value: i64| {
            let hash = hasher.hash_one(value);
            known.find(hash, |entry| entry.0 == value).map(|entry| entry.1).unwrap_or_else(|| {
                *bounds = (bounds.0.min(value), bounds.1.max(value));
                dictionary.extend_from_slice(&value.to_le_bytes()[..BYTES]);
                known.insert_unique(hash, (value, known.len() as u32), |entry| hasher.hash_one(entry.0)).get().1
            })
        };
        if let Some(first) = widened.first().filter(|_| recent.0.len() < places) {
            *recent = Recent::new(places, (*first, look_up(*first)));
        }
        codes.extend(widened.iter().map(|value| recent.code(*value, *value as usize, || look_up(*value))));
    }

    fn plain(&mut self, array: &ArrayRef, out: &mut Vec<u8>) {
        self.load(array);
        self.bounds =
            self.widened.iter().fold(self.bounds, |(least, most), value| (least.min(*value), most.max(*value)));
        let start = out.len();
        out.resize(start + self.widened.len() * BYTES, 0);
        let slots = out[start..].as_chunks_mut::<BYTES>().0;
        slots
            .iter_mut()
            .zip(&self.widened)
            .for_each(|(slot, value)| slot.copy_from_slice(&value.to_le_bytes()[..BYTES]));
    }

    fn distinct(&self) -> usize {
        self.codes.len()
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let (min, max) = Some(self.bounds).filter(|(least, most)| least <= most).unzip();
        match BYTES {
            4 => Statistics::int32(min.map(|min| min as i32), max.map(|max| max as i32), None, Some(nulls), false),
            _ => Statistics::int64(min, max, None, Some(nulls), false),
        }
    }
}

/// Strings and binary.
#[derive(Default)]
pub struct Texts {
    hasher: RandomState,
    /// Values of up to 12 bytes, by their views, which hold them whole.
    short: HashTable<(u128, u32)>,
    /// Longer ones, by their place in the dictionary.
    long: HashTable<(Range<usize>, u32)>,
    bounds: Option<(Vec<u8>, Vec<u8>)>,
}

fn as_bytes(array: &ArrayRef) -> BinaryViewArray {
    array.as_binary_view_opt().cloned().unwrap_or_else(|| array.as_string_view().clone().to_binary_view())
}

#[inline]
fn put(value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(value.len() as u32).to_le_bytes());
    out.extend_from_slice(value);
}

#[inline]
fn widen(bounds: &mut Option<(Vec<u8>, Vec<u8>)>, value: &[u8]) {
    match bounds {
        // The first byte settles most values.
        Some((least, most)) if least.first() < value.first() && value.first() < most.first() => {}
        Some((least, _)) if value < &least[..] => value.clone_into(least),
        Some((_, most)) if value > &most[..] => value.clone_into(most),
        Some(_) => {}
        None => *bounds = Some((value.to_vec(), value.to_vec())),
    }
}

impl Leaf for Texts {
    fn intern(&mut self, array: &ArrayRef, codes: &mut Vec<u32>, dictionary: &mut Vec<u8>) {
        let (Self { hasher, short, long, bounds }, array) = (self, as_bytes(array));
        let mut look_up = |row: usize, view: &u128| {
            let is_short = *view as u32 <= 12;
            let hash = if is_short { hasher.hash_one(view) } else { hasher.hash_one(array.value(row)) };
            let known = match is_short {
                true => short.find(hash, |entry| entry.0 == *view).map(|entry| entry.1),
                false => long.find(hash, |entry| dictionary[entry.0.clone()] == *array.value(row)).map(|entry| entry.1),
            };
            known.unwrap_or_else(|| {
                let (value, code) = (array.value(row), (short.len() + long.len()) as u32);
                widen(bounds, value);
                put(value, dictionary);
                if is_short {
                    short.insert_unique(hash, (*view, code), |entry| hasher.hash_one(entry.0));
                } else {
                    let place = dictionary.len() - value.len()..dictionary.len();
                    long.insert_unique(hash, (place, code), |entry| hasher.hash_one(&dictionary[entry.0.clone()]));
                }
                code
            })
        };
        // Within one array, equal views are equal values, however long.
        let Some(first) = array.views().first() else { return };
        let mut recent = Recent::new(RECENT_TEXTS.min(array.len().next_power_of_two()), (*first, look_up(0, first)));
        codes.extend(array.views().iter().enumerate().map(|(row, view)| {
            let place = (*view as u64 ^ (*view >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
            recent.code(*view, place as usize, || look_up(row, view))
        }));
    }

    fn plain(&mut self, array: &ArrayRef, out: &mut Vec<u8>) {
        for value in as_bytes(array).bytes_iter() {
            widen(&mut self.bounds, value);
            put(value, out);
        }
    }

    fn distinct(&self) -> usize {
        self.short.len() + self.long.len()
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let bounds = self.bounds.clone().filter(|(least, most)| least.len().max(most.len()) <= MAX_BOUND_BYTES);
        let (min, max) = bounds.map(|(least, most)| (least.into(), most.into())).unzip();
        Statistics::byte_array(min, max, None, Some(nulls), false)
    }
}
