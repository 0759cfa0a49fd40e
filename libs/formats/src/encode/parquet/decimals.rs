//! Decimals of more than 18 digits, for the fast encoder. Parquet stores them as big-endian bytes of a fixed length.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Decimal128Type;
use foldhash::fast::RandomState;
use hashbrown::HashMap;
use parquet::data_type::FixedLenByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::leaf::Leaf;

pub struct WideDecimals {
    /// The stored length in bytes, from 1 to 16.
    width: usize,
    codes: HashMap<i128, u32, RandomState>,
    distinct: usize,
    /// The least and the greatest value.
    bounds: (i128, i128),
}

impl WideDecimals {
    pub fn new(width: usize) -> Self {
        Self { width, codes: HashMap::default(), distinct: 0, bounds: (i128::MAX, i128::MIN) }
    }

    /// The array's values, once the bounds cover them.
    fn load<'a>(&mut self, array: &'a ArrayRef) -> &'a [i128] {
        let values = array.as_primitive::<Decimal128Type>().values();
        self.bounds = values.iter().fold(self.bounds, |(least, most), value| (least.min(*value), most.max(*value)));
        values
    }
}

#[inline]
fn append(value: i128, width: usize, out: &mut Vec<u8>) {
    // A copy of a constant length is a single store.
    out.extend_from_slice(&(value << (128 - 8 * width)).to_be_bytes());
    out.truncate(out.len() - (16 - width));
}

impl Leaf for WideDecimals {
    fn intern(&mut self, array: &ArrayRef, codes: &mut Vec<u32>, dictionary: &mut Vec<u8>) {
        if self.codes.is_empty() {
            self.codes.reserve(array.len());
        }
        for value in self.load(array) {
            codes.push(*self.codes.entry(*value).or_insert_with(|| {
                append(*value, self.width, dictionary);
                self.distinct += 1;
                self.distinct as u32 - 1
            }));
        }
    }

    fn plain(&mut self, array: &ArrayRef, out: &mut Vec<u8>) {
        self.codes = HashMap::default();
        self.load(array).iter().for_each(|value| append(*value, self.width, out));
    }

    fn distinct(&self) -> usize {
        self.distinct
    }

    fn size_bytes(&self) -> usize {
        self.codes.allocation_size()
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let stored = |value: i128| FixedLenByteArray::from(value.to_be_bytes()[16 - self.width..].to_vec());
        let (least, most) = self.bounds;
        let (min, max) = (least <= most).then(|| (stored(least), stored(most))).unzip();
        ValueStatistics::new(min, max, None, Some(nulls), false).into()
    }
}
