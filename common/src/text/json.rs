//! Rows as JSON objects, one to a line.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields};
use parquet::variant::{Variant, VariantArray};

use super::cells::{self, Cell};
use crate::schema::{is_json, is_variant};
use crate::{Error, Result, text};

const PADDED_KEY_BYTES: usize = 32;

pub fn lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let object = object(batch.schema_ref().fields(), batch.columns())?;
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        object(row, &mut out);
        out.push(b'\n');
        if row == 15 {
            out.reserve(out.len() * batch.num_rows() / 15);
        }
    }
    Ok(out)
}

/// The `Cell` that writes the values of `array` as JSON. Unlike other cells, it accepts null rows too.
pub(super) fn cell<'a>(field: &Field, array: &'a ArrayRef) -> Result<Cell<'a>> {
    let value = value(field, array)?;
    Ok(match array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        None => value,
        Some(nulls) => {
            Box::new(move |row, out| if nulls.is_null(row) { out.extend_from_slice(b"null") } else { value(row, out) })
        }
    })
}

fn value<'a>(field: &Field, array: &'a ArrayRef) -> Result<Cell<'a>> {
    let unsupported = || Error::internal(format_args!("{} cannot be written as JSON", array.data_type()));
    Ok(match array.data_type() {
        DataType::Null => Box::new(|_, _| ()),
        DataType::Utf8View if !is_json(field) => {
            let values = array.as_string_view();
            Box::new(|row, out| {
                // An Arrow view holds a string of up to 12 bytes inline, after its length.
                let view = values.views()[row];
                let (len, short) = (view as u32 as usize, (view >> 32 << 8 | u128::from(b'"')).to_le_bytes());
                if len <= 12 && specials(&short) == 16 - len {
                    text::put(&short, 1 + len, out);
                    return out.push(b'"');
                }
                string(values.value(row).as_bytes(), out)
            })
        }
        DataType::Struct(_) if is_variant(field) => variants(array)?,
        DataType::Struct(fields) => object(fields, array.as_struct().columns())?,
        DataType::List(element) => {
            let list = array.as_list::<i32>();
            sequence(*b"[]", list.value_offsets(), cell(element, list.values())?)
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let fields = map.entries().fields();
            let (key, value) = (plain_text(&fields[0], map.keys())?, cell(&fields[1], map.values())?);
            let entry = move |entry: usize, out: &mut Vec<u8>| {
                let start = out.len();
                key(entry, out);
                let key = out.split_off(start);
                string(&key, out);
                out.push(b':');
                value(entry, out);
            };
            sequence(*b"{}", map.value_offsets(), Box::new(entry))
        }
        DataType::Float32 | DataType::Float64 => {
            let number = cells::scalar(array).ok_or_else(unsupported)?;
            Box::new(move |row, out| quote_unless_finite(out, |out| number(row, out)))
        }
        DataType::Date32 | DataType::Timestamp(..) | DataType::BinaryView => {
            let text = cells::scalar(array).ok_or_else(unsupported)?;
            Box::new(move |row, out| quoted(out, |out| text(row, out)))
        }
        _ => cells::scalar(array).ok_or_else(unsupported)?,
    })
}

fn object<'a>(fields: &Fields, columns: &'a [ArrayRef]) -> Result<Cell<'a>> {
    let mut members = Vec::new();
    for (field, column) in fields.iter().zip(columns) {
        let mut key = if members.is_empty() { Vec::new() } else { vec![b','] };
        string(field.name().as_bytes(), &mut key);
        key.push(b':');
        let len = key.len();
        key.resize(len.max(PADDED_KEY_BYTES), 0);
        members.push((key, len, cell(field, column)?));
    }
    Ok(Box::new(move |row, out| {
        out.push(b'{');
        for (key, len, value) in &members {
            match key.as_array::<PADDED_KEY_BYTES>() {
                Some(padded) => text::put(padded, *len, out),
                None => out.extend_from_slice(key),
            }
            value(row, out);
        }
        out.push(b'}');
    }))
}

fn sequence<'a>(brackets: [u8; 2], offsets: &'a [i32], item: Cell<'a>) -> Cell<'a> {
    Box::new(move |row, out| joined(brackets, offsets[row]..offsets[row + 1], out, |at, out| item(at as usize, out)))
}

fn joined<T>(brackets: [u8; 2], items: impl Iterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    out.push(brackets[0]);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(brackets[1]);
}

fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

/// Quotes NaN and the infinities, which JSON lacks. They are the only floats whose text does not end in a digit.
fn quote_unless_finite(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    if !out.last().is_some_and(u8::is_ascii_digit) {
        out.insert(start, b'"');
        out.push(b'"');
    }
}

#[inline(always)]
fn is_special(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// Counts the bytes that JSON must escape. The loop has no early exit, so that it is vectorized.
#[inline(always)]
fn specials(bytes: &[u8; 16]) -> usize {
    bytes.iter().map(|byte| u8::from(is_special(*byte))).sum::<u8>().into()
}

#[inline]
fn string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let is_plain = match text.last_chunk() {
        Some(last) => text.as_chunks().0.iter().fold(specials(last), |found, chunk| found + specials(chunk)) == 0,
        None => !text.iter().copied().any(is_special),
    };
    if is_plain {
        out.extend_from_slice(text);
    } else {
        let mut rest = text;
        while !rest.is_empty() {
            let clean = 16 * rest.as_chunks().0.iter().take_while(|chunk| specials(chunk) == 0).count();
            let clean = clean + rest[clean..].iter().take_while(|byte| !is_special(**byte)).count();
            out.extend_from_slice(&rest[..clean]);
            match rest.get(clean) {
                None => break,
                Some(byte @ (b'"' | b'\\')) => out.extend_from_slice(&[b'\\', *byte]),
                Some(b'\n') => out.extend_from_slice(b"\\n"),
                Some(b'\r') => out.extend_from_slice(b"\\r"),
                Some(b'\t') => out.extend_from_slice(b"\\t"),
                Some(byte) => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
            }
            rest = &rest[clean + 1..];
        }
    }
    out.push(b'"');
}

/// Renders every row at once, because a damaged variant is an error and a cell cannot fail.
fn variants(array: &ArrayRef) -> Result<Cell<'static>> {
    let variants = VariantArray::try_new(array)?;
    let (mut rendered, mut ends) = (Vec::new(), vec![0]);
    for row in 0..variants.len() {
        if variants.is_valid(row) {
            variant(&variants.try_value(row)?.with_full_validation()?, &mut rendered);
        }
        ends.push(rendered.len());
    }
    Ok(Box::new(move |row, out| out.extend_from_slice(&rendered[ends[row]..ends[row + 1]])))
}

fn variant(value: &Variant, out: &mut Vec<u8>) {
    match value {
        Variant::Null => out.extend_from_slice(b"null"),
        Variant::BooleanTrue => out.extend_from_slice(b"true"),
        Variant::BooleanFalse => out.extend_from_slice(b"false"),
        Variant::Int8(value) => text::integer(*value, out),
        Variant::Int16(value) => text::integer(*value, out),
        Variant::Int32(value) => text::integer(*value, out),
        Variant::Int64(value) => text::integer(*value, out),
        Variant::Float(value) => quote_unless_finite(out, |out| text::float(*value, out)),
        Variant::Double(value) => quote_unless_finite(out, |out| text::float(*value, out)),
        Variant::Decimal4(value) => text::decimal(value.integer().into(), value.scale(), out),
        Variant::Decimal8(value) => text::decimal(value.integer().into(), value.scale(), out),
        Variant::Decimal16(value) => text::decimal(value.integer(), value.scale(), out),
        Variant::Date(value) => string(value.to_string().as_bytes(), out),
        Variant::Time(value) => string(value.to_string().as_bytes(), out),
        Variant::Uuid(value) => string(value.to_string().as_bytes(), out),
        Variant::TimestampMicros(value) | Variant::TimestampNanos(value) => {
            string(format!("{value:?}").as_bytes(), out)
        }
        Variant::TimestampNtzMicros(value) | Variant::TimestampNtzNanos(value) => {
            string(format!("{value:?}").as_bytes(), out);
        }
        Variant::Binary(bytes) => quoted(out, |out| text::binary(bytes, out)),
        Variant::String(value) => string(value.as_bytes(), out),
        Variant::ShortString(value) => string(value.as_str().as_bytes(), out),
        Variant::List(list) => joined(*b"[]", list.iter(), out, |item, out| variant(&item, out)),
        Variant::Object(object) => joined(*b"{}", object.iter(), out, |(key, item), out| {
            string(key.as_bytes(), out);
            out.push(b':');
            variant(&item, out);
        }),
    }
}

/// Values as bare text, for CSV, tables and the names of folders. Nested values come out as JSON.
pub fn plain_text<'a>(field: &Field, array: &'a ArrayRef) -> Result<Cell<'a>> {
    cells::scalar(array).map_or_else(|| cell(field, array), Ok)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    #[test]
    fn a_parser_reads_strings_back() {
        let random = &mut StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let (len, share) = (random.random_range(0..70), *[0.0, 0.02, 0.5].choose(random).unwrap());
            let odd = ['"', '\\', '\n', '\r', '\t', '\0', '\x1f', '\x7f', 'é', '😀'];
            let text: String =
                (0..len).map(|_| if random.random_bool(share) { *odd.choose(random).unwrap() } else { 'a' }).collect();
            let mut out = Vec::new();
            super::string(text.as_bytes(), &mut out);
            assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
        }
    }
}
