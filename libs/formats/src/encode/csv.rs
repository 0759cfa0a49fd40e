//! Rows as RFC 4180 CSV, in which null is an empty field and the empty string is `""`.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use deltasplit_common::Result;
use deltasplit_common::text::json::plain_text;

const LINE_END: &[u8] = b"\r\n";

pub(super) fn header(schema: &Schema, for_excel: bool) -> Vec<u8> {
    let mut out = if for_excel { "\u{feff}".into() } else { Vec::new() };
    for (index, field) in schema.fields().iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let start = out.len();
        out.extend_from_slice(field.name().as_bytes());
        protect(&mut out, start, for_excel);
    }
    out.extend_from_slice(LINE_END);
    out
}

pub(super) fn lines(batch: &RecordBatch, for_excel: bool) -> Result<Vec<u8>> {
    let mut columns = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let kind = array.data_type();
        let is_text = !kind.is_primitive() && *kind != DataType::Boolean;
        columns.push((plain_text(field, array)?, array.logical_nulls(), is_text));
    }
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        for (index, (cell, nulls, is_text)) in columns.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let start = out.len();
                cell(row, &mut out);
                if *is_text {
                    protect(&mut out, start, for_excel);
                }
            }
        }
        out.extend_from_slice(LINE_END);
        if row == 15 {
            out.reserve(out.len() * batch.num_rows() / 15);
        }
    }
    Ok(out)
}

/// Quotes the text from `start` on if it needs it, and for spreadsheets keeps it from being a formula.
#[inline]
fn protect(out: &mut Vec<u8>, start: usize, for_excel: bool) {
    let text = &out[start..];
    let formula = for_excel
        && (matches!(text.first(), Some(b'\t' | b'\r' | b'\n'))
            || matches!(text.trim_ascii_start().first(), Some(b'=' | b'+' | b'-' | b'@')));
    // Where the list separator is a semicolon or a tab, a spreadsheet would start a new cell there.
    let special = |byte: u8| matches!(byte, b',' | b'"' | b'\r' | b'\n') | (for_excel & matches!(byte, b';' | b'\t'));
    if !formula && !text.is_empty() && !text.iter().fold(false, |found, byte| found | special(*byte)) {
        return;
    }
    let text = out.split_off(start);
    out.extend_from_slice(if formula { b"\"'" } else { b"\"" });
    for byte in text {
        if byte == b'"' {
            out.push(b'"');
        }
        out.push(byte);
    }
    out.push(b'"');
}
