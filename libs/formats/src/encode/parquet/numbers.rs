//! Integers, dates, timestamps, short decimals and floats, for the fast encoder.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Int8Type, Int16Type};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::leaf::Leaf;
use crate::cpu;

/// A dense table has a place for every number between the bounds. It may have at most `MAX_PLACES`, and at most
/// `PLACES_PER_VALUE` for each value seen.
const MAX_PLACES: u64 = 1 << 19;
const PLACES_PER_VALUE: u64 = 16;
const UNSEEN: u32 = u32::MAX;

/// Encodes numbers that are stored in `BYTES` bytes. A float is handled as the integer of its bits.
pub struct Numbers<const BYTES: usize> {
    is_float: bool,
    codes: Codes,
    distinct: usize,
    seen: u64,
    /// The least and the greatest value. For floats, NaN is left out and the bounds are in `in_order`'s form.
    bounds: (i64, i64),
    nans: u64,
    widened: Vec<i64>,
}

enum Codes {
    /// A first number, and a table with the code of each number from that one on.
    Dense(i64, Vec<u32>),
    Hashed(RandomState, HashTable<(i64, u32)>),
}

impl<const BYTES: usize> Numbers<BYTES> {
    /// All of a float's bits but the sign.
    const MAGNITUDE: i64 = i64::MAX >> (64 - 8 * BYTES);
    const INFINITY: i64 = if BYTES == 4 { f32::INFINITY.to_bits() as i64 } else { f64::INFINITY.to_bits() as i64 };

    pub fn new(is_float: bool) -> Self {
        let (codes, bounds) = (Codes::Dense(0, Vec::new()), (i64::MAX, i64::MIN));
        Self { is_float, codes, distinct: 0, seen: 0, bounds, nans: 0, widened: Vec::new() }
    }

    /// Turns a float's bits into an integer in IEEE 754's total order, and back.
    fn in_order(bits: i64) -> i64 {
        bits ^ (bits >> 63 & Self::MAGNITUDE)
    }

    fn load(&mut self, array: &ArrayRef) {
        fn small<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef) -> impl Iterator<Item = i64> {
            array.as_primitive::<T>().values().iter().map(|value| (*value).into())
        }
        self.widened.clear();
        match array.data_type() {
            DataType::Int8 => self.widened.extend(small::<Int8Type>(array)),
            DataType::Int16 => self.widened.extend(small::<Int16Type>(array)),
            DataType::Decimal128(..) => {
                self.widened.extend(array.as_primitive::<Decimal128Type>().values().iter().map(|digits| *digits as i64))
            }
            _ if BYTES == 4 => self
                .widened
                .extend(array.to_data().buffer::<i32>(0)[..array.len()].iter().map(|value| i64::from(*value))),
            _ => self.widened.extend_from_slice(&array.to_data().buffer::<i64>(0)[..array.len()]),
        }
        self.seen += array.len() as u64;
        let (is_float, values, (mut least, mut most), mut nans) =
            (self.is_float, &self.widened, self.bounds, self.nans);
        (self.bounds, self.nans) = cpu::fastest(
            #[inline(always)]
            move |_| {
                for value in values {
                    let is_nan = is_float & (value & Self::MAGNITUDE > Self::INFINITY);
                    let rank = if is_float { Self::in_order(*value) } else { *value };
                    least = least.min(if is_nan { i64::MAX } else { rank });
                    most = most.max(if is_nan { i64::MIN } else { rank });
                    nans += u64::from(is_nan);
                }
                ((least, most), nans)
            },
        );
    }

    /// Grows a dense table to cover the bounds, or replaces it with a hash table if it would be too large.
    fn make_room(&mut self) {
        let (Codes::Dense(first, places), (least, most)) = (&mut self.codes, self.bounds) else { return };
        if self.is_float || most.abs_diff(least) >= MAX_PLACES.min(PLACES_PER_VALUE * self.seen.max(1024)) {
            let (hasher, mut table) = (RandomState::default(), HashTable::with_capacity(self.widened.len()));
            for (place, code) in places.iter().enumerate().filter(|(_, code)| **code != UNSEEN) {
                let value = *first + place as i64;
                table.insert_unique(hasher.hash_one(value), (value, *code), |entry| hasher.hash_one(entry.0));
            }
            self.codes = Codes::Hashed(hasher, table);
            return;
        }
        let lower = if places.is_empty() { 0 } else { first.abs_diff(least) as usize };
        places.splice(..0, std::iter::repeat_n(UNSEEN, lower));
        places.resize(most.abs_diff(least) as usize + 1, UNSEEN);
        *first = least;
    }
}

impl<const BYTES: usize> Leaf for Numbers<BYTES> {
    fn intern(&mut self, array: &ArrayRef, codes: &mut Vec<u32>, dictionary: &mut Vec<u8>) {
        if array.is_empty() {
            return;
        }
        self.load(array);
        self.make_room();
        let (start, mut distinct) = (codes.len(), self.distinct);
        codes.resize(start + array.len(), 0);
        let rows = codes[start..].iter_mut().zip(&self.widened);
        match &mut self.codes {
            Codes::Dense(first, places) => {
                // Write every value as the next entry, and keep it only if it is new. A branch would often mispredict.
                dictionary.resize((distinct + array.len()) * BYTES, 0);
                let (entries, places, first) = (dictionary.as_chunks_mut::<BYTES>().0, &mut places[..], *first);
                for (code, value) in rows {
                    let place = &mut places[value.wrapping_sub(first) as usize];
                    entries[distinct].copy_from_slice(&value.to_le_bytes()[..BYTES]);
                    *code = (*place).min(distinct as u32);
                    distinct += usize::from(*place == UNSEEN);
                    *place = *code;
                }
                dictionary.truncate(distinct * BYTES);
            }
            Codes::Hashed(hasher, table) => {
                for (code, value) in rows {
                    let entry = table.entry(
                        hasher.hash_one(value),
                        |entry| entry.0 == *value,
                        |entry| hasher.hash_one(entry.0),
                    );
                    let new = || {
                        dictionary.extend_from_slice(&value.to_le_bytes()[..BYTES]);
                        distinct += 1;
                        (*value, distinct as u32 - 1)
                    };
                    *code = entry.or_insert_with(new).get().1;
                }
            }
        }
        self.distinct = distinct;
    }

    fn plain(&mut self, array: &ArrayRef, out: &mut Vec<u8>) {
        self.codes = Codes::Dense(0, Vec::new());
        self.load(array);
        let start = out.len();
        out.resize(start + self.widened.len() * BYTES, 0);
        let slots = out[start..].as_chunks_mut::<BYTES>().0;
        slots
            .iter_mut()
            .zip(&self.widened)
            .for_each(|(slot, value)| slot.copy_from_slice(&value.to_le_bytes()[..BYTES]));
    }

    fn distinct(&self) -> usize {
        self.distinct
    }

    fn size_bytes(&self) -> usize {
        self.widened.capacity() * 8
            + match &self.codes {
                Codes::Dense(_, places) => places.capacity() * 4,
                Codes::Hashed(_, table) => table.allocation_size(),
            }
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        fn of<T>(bounds: (i64, i64), nulls: u64, convert: impl Fn(i64) -> T) -> ValueStatistics<T> {
            let (min, max) = (bounds.0 <= bounds.1).then(|| (convert(bounds.0), convert(bounds.1))).unzip();
            ValueStatistics::new(min, max, None, Some(nulls), false)
        }
        let (bounds, nans) = (self.bounds, Some(self.nans));
        match (BYTES, self.is_float) {
            (4, false) => of(bounds, nulls, |value| value as i32).into(),
            (_, false) => of(bounds, nulls, |value| value).into(),
            (4, true) => {
                of(bounds, nulls, |rank| f32::from_bits(Self::in_order(rank) as u32)).with_nan_count(nans).into()
            }
            (_, true) => {
                of(bounds, nulls, |rank| f64::from_bits(Self::in_order(rank) as u64)).with_nan_count(nans).into()
            }
        }
    }
}
