//! ClickHouse's `RowBinary`: numbers as Arrow stores them, strings after their lengths, and a flag before what may be null.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use prost::encoding::{decode_varint, encode_varint};

use crate::sync::builder::BatchBuilder;

/// Appends the value in a row.
pub type Cell<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Nothing for strings.
fn width(kind: &DataType) -> Option<usize> {
    match kind {
        DataType::Boolean => Some(1),
        DataType::Decimal128(..=9, _) => Some(4),
        DataType::Decimal128(..=18, _) => Some(8),
        _ => kind.primitive_width(),
    }
}

fn put(bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

pub fn cell(values: &ArrayRef, nullable: bool) -> Cell<'_> {
    let value: Cell = match (values.data_type(), values.data_type().primitive_width().zip(width(values.data_type()))) {
        (_, Some((stride, width))) => {
            let data = values.to_data();
            let bytes = data.buffers()[0].slice(data.offset() * stride);
            Box::new(move |row, out| out.extend_from_slice(&bytes[row * stride..][..width]))
        }
        (DataType::Boolean, _) => Box::new(|row, out| out.push(values.as_boolean().value(row).into())),
        (DataType::BinaryView, _) => Box::new(|row, out| put(values.as_binary_view().value(row), out)),
        _ => Box::new(|row, out| put(values.as_string_view().value(row).as_bytes(), out)),
    };
    if !nullable {
        return value;
    }
    Box::new(move |row, out| {
        out.push(values.is_null(row).into());
        if values.is_valid(row) {
            value(row, out);
        }
    })
}

/// Takes one row, all of whose columns may be null, off the front of `bytes`. Nothing if only part of it is there.
pub fn take_row(bytes: &mut &[u8], builder: &mut BatchBuilder) -> Option<()> {
    let (mut rest, mut values) = (*bytes, Vec::with_capacity(builder.schema.fields().len()));
    for field in builder.schema.fields() {
        values.push(match (rest.split_off_first()?, width(field.data_type())) {
            (1.., _) => None,
            (_, Some(width)) => Some(rest.split_off(..width)?),
            (_, None) => Some(decode_varint(&mut rest).ok().and_then(|len| rest.split_off(..len as usize))?),
        });
    }
    let signed = |bytes: &[u8], _: &DataType| {
        let sign = if bytes.last().is_some_and(|last| *last >= 0x80) { -1 } else { 0 };
        bytes.iter().rfold(sign, |number, byte| number << 8 | i128::from(*byte))
    };
    values.into_iter().enumerate().for_each(|(column, value)| builder.push(column, value, signed));
    *bytes = rest;
    Some(())
}
