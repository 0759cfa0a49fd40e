//! Working on the active rows alone.

use arrow::buffer::BooleanBuffer;
use deltasplit_common::Result;

use crate::value::Value;
use crate::vector::Vector;

/// Those of `rows` that pass `test`.
pub fn among(rows: &BooleanBuffer, mut test: impl FnMut(usize) -> bool) -> BooleanBuffer {
    BooleanBuffer::collect_bool(rows.len(), |row| rows.value(row) && test(row))
}

/// Computes `value` for the active rows.
pub(super) fn by_row(active: &BooleanBuffer, mut value: impl FnMut(usize) -> Result<Value>) -> Result<Vector> {
    Vector::try_from_fn(active.len(), |row| if active.value(row) { value(row) } else { Ok(Value::Null) })
}
