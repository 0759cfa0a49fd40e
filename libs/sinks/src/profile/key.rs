//! A column's values as keys: bytes that sort as the values do, so that a sketch need not know any type.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;
use deltasplit_common::schema::Type;
use deltasplit_common::value::{Value, float_rank};

/// Longer strings and binary values are shown by their start. They are still told apart by all their bytes.
pub const MAX_KEY_BYTES: usize = 128;

/// Calls `take` with the position and the key of each value that is not null. Other types than primitives have none.
pub fn for_each(array: &ArrayRef, mut take: impl FnMut(usize, &[u8])) {
    fn numbers<T: ArrowPrimitiveType>(
        array: &ArrayRef,
        rank: impl Fn(T::Native) -> i128,
        mut take: impl FnMut(usize, &[u8]),
    ) {
        let values = array.as_primitive::<T>().iter().enumerate();
        values.for_each(|(row, value)| value.into_iter().for_each(|value| take(row, &of_rank(rank(value)))));
    }
    match array.data_type() {
        DataType::Boolean => (array.as_boolean().iter().enumerate())
            .for_each(|(row, value)| value.into_iter().for_each(|value| take(row, &of_rank(value.into())))),
        DataType::Int8 => numbers::<Int8Type>(array, i128::from, take),
        DataType::Int16 => numbers::<Int16Type>(array, i128::from, take),
        DataType::Int32 => numbers::<Int32Type>(array, i128::from, take),
        DataType::Int64 => numbers::<Int64Type>(array, i128::from, take),
        DataType::Decimal128(..) => numbers::<Decimal128Type>(array, i128::from, take),
        DataType::Date32 => numbers::<Date32Type>(array, i128::from, take),
        DataType::Timestamp(..) => numbers::<TimestampMicrosecondType>(array, i128::from, take),
        DataType::Float32 => numbers::<Float32Type>(array, |value| float_rank(value.into()).into(), take),
        DataType::Float64 => numbers::<Float64Type>(array, |value| float_rank(value).into(), take),
        DataType::Utf8View => (array.as_string_view().iter().enumerate())
            .for_each(|(row, value)| value.into_iter().for_each(|value| take(row, value.as_bytes()))),
        DataType::BinaryView => (array.as_binary_view().iter().enumerate())
            .for_each(|(row, value)| value.into_iter().for_each(|value| take(row, value))),
        _ => {}
    }
}

/// With the sign flipped, negative numbers come first.
#[inline]
fn of_rank(rank: i128) -> [u8; 16] {
    (rank ^ i128::MIN).to_be_bytes()
}

/// What is kept of a key. One byte more than is shown tells that there was more.
#[inline]
pub fn kept(key: &[u8]) -> &[u8] {
    &key[..key.len().min(MAX_KEY_BYTES + 1)]
}

pub fn to_value(key: &[u8], kind: &Type) -> Value {
    let rank = || key.try_into().map_or(0, |key| i128::from_be_bytes(key) ^ i128::MIN);
    match kind {
        Type::String | Type::Binary => Value::Bytes(key.to_vec()),
        // A float's rank is its own inverse, and the rank of NaN is the bits of a NaN.
        Type::Float | Type::Double => {
            let rank = rank() as i64;
            Value::Float(f64::from_bits((rank ^ (((rank >> 63) as u64) >> 1) as i64) as u64))
        }
        _ => Value::Int(rank()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, Int32Array};

    use super::*;

    fn keys(array: impl Array + 'static) -> Vec<Vec<u8>> {
        let mut keys = Vec::new();
        for_each(&(Arc::new(array) as _), |_, key| keys.push(key.to_vec()));
        keys
    }

    #[test]
    fn keys_sort_as_their_values_and_give_them_back() {
        let floats = [f64::NEG_INFINITY, -2.5, -1e-300, 0.0, 7.0, f64::INFINITY, f64::NAN];
        let of_floats = keys(Float64Array::from(floats.to_vec()));
        assert!(of_floats.is_sorted());
        assert!(of_floats.iter().map(|key| to_value(key, &Type::Double)).eq(floats.map(Value::Float)));
        assert_eq!(keys(Float64Array::from(vec![-0.0, -f64::NAN])), [of_floats[3].clone(), of_floats[6].clone()]);

        let of_integers = keys(Int32Array::from(vec![Some(i32::MIN), None, Some(-1), Some(256)]));
        assert!(of_integers.is_sorted());
        assert!(
            of_integers.iter().map(|key| to_value(key, &Type::Integer)).eq([i32::MIN.into(), -1, 256].map(Value::Int))
        );
    }
}
