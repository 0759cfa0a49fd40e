//! A column's scalars as bare text: what CSV quotes, JSON wraps, and tables and folder names show.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;

use crate::text;

const MANY_ROWS: usize = 1024;

/// Appends the text of the value in a row, which must not be null.
pub type Cell<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// The `Cell` that writes the values of `array` as bare text. Returns `None` for a nested type.
pub fn scalar(array: &ArrayRef) -> Option<Cell<'_>> {
    fn each<'a, T: ArrowPrimitiveType>(array: &'a ArrayRef, write: impl Fn(T::Native, &mut Vec<u8>) + 'a) -> Cell<'a> {
        let values: &[T::Native] = array.as_primitive::<T>().values();
        Box::new(move |row, out| write(values[row], out))
    }
    Some(match array.data_type() {
        DataType::Boolean => {
            let values = array.as_boolean();
            Box::new(|row, out| out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }))
        }
        DataType::Int8 => each::<Int8Type>(array, text::integer),
        DataType::Int16 => each::<Int16Type>(array, text::integer),
        DataType::Int32 => each::<Int32Type>(array, text::integer),
        DataType::Int64 => each::<Int64Type>(array, text::integer),
        DataType::Float32 => each::<Float32Type>(array, text::float),
        DataType::Float64 => each::<Float64Type>(array, text::float),
        DataType::Decimal128(_, scale) => {
            each::<Decimal128Type>(array, |value, out| text::decimal(value, *scale as u8, out))
        }
        DataType::Date32 if array.len() >= MANY_ROWS => each::<Date32Type>(array, text::dates_by_table()),
        DataType::Date32 => each::<Date32Type>(array, |days, out| text::date(days.into(), out)),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            each::<TimestampMicrosecondType>(array, |micros, out| text::timestamp(micros, zone.is_some(), out))
        }
        DataType::Utf8View => {
            let values = array.as_string_view();
            Box::new(|row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
        DataType::BinaryView => {
            let values = array.as_binary_view();
            Box::new(|row, out| text::binary(values.value(row), out))
        }
        _ => return None,
    })
}
