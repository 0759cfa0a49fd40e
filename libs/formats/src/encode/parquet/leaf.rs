//! What the fast encoder needs from a kind of value: its dictionary, plain form and bounds.

use arrow::array::ArrayRef;
use parquet::file::statistics::Statistics;

/// Encodes the values of one column. The arrays that it is given have no nulls.
pub trait Leaf: Send + 'static {
    /// Adds each value's code to `codes`, and new values in plain form to `dictionary`.
    fn intern(&mut self, array: &ArrayRef, codes: &mut Vec<u32>, dictionary: &mut Vec<u8>);
    fn plain(&mut self, array: &ArrayRef, out: &mut Vec<u8>);
    fn distinct(&self) -> usize;
    /// The encoder's memory, not counting the dictionary.
    fn size_bytes(&self) -> usize;
    fn statistics(&self, nulls: u64) -> Statistics;
}
