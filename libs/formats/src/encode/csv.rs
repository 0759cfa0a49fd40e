//! Rows as CSV. By default that is RFC 4180, in which null is an empty field and the empty string is `""`.
//!
//! Whatever the options, a value that could be taken for a null or for two values is quoted.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use deltasplit_common::terms::{DELIMITER, NULL_TEXT};
use deltasplit_common::text::json::plain_text;
use deltasplit_common::{Error, Result, names};
use deltasplit_proto::CsvOptions;

const LINE_END: &[u8] = b"\r\n";

pub struct CsvEncoder {
    /// One character.
    delimiter: Vec<u8>,
    has_header: bool,
    null_text: Vec<u8>,
    for_excel: bool,
}

impl CsvEncoder {
    pub(super) fn new(options: Option<&CsvOptions>, for_excel: bool) -> Result<Self> {
        let (delimiter, has_header, null_text) =
            options.map_or((",", true, ""), |csv| (&csv.delimiter, csv.has_header, &csv.null_text));
        let ends_a_field = |text: &str| text.contains(['"', '\r', '\n']);
        let problem = if delimiter.chars().count() != 1 || ends_a_field(delimiter) {
            format!(
                "{DELIMITER} is one character other than a quote or a line break, not {:?}",
                names::excerpt(delimiter)
            )
        } else if ends_a_field(null_text) || null_text.contains(delimiter) {
            format!("{NULL_TEXT} is written without quotes, so it cannot hold the delimiter, a quote or a line break")
        } else if for_excel
            && null_text != "-"
            && (is_formula(null_text.as_bytes()) || null_text.contains([',', ';', '\t']))
        {
            format!(
                "a spreadsheet would take this {NULL_TEXT} for a formula or for two cells; choose a word, such as NULL"
            )
        } else {
            return Ok(Self { delimiter: delimiter.into(), has_header, null_text: null_text.into(), for_excel });
        };
        Err(Error::request(problem))
    }

    pub(super) fn header(&self, schema: &Schema) -> Vec<u8> {
        let mut out = if self.for_excel { "\u{feff}".into() } else { Vec::new() };
        if !self.has_header {
            return out;
        }
        for (index, field) in schema.fields().iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(&self.delimiter);
            }
            let start = out.len();
            out.extend_from_slice(field.name().as_bytes());
            self.protect(&mut out, start, true);
        }
        out.extend_from_slice(LINE_END);
        out
    }

    pub(super) fn lines(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        // Numbers and times are usually safe as they are, and looking at them would be wasted.
        let is_in_numbers = |byte: &u8| byte.is_ascii_alphanumeric() || b".-+:".contains(byte);
        let may_clash = self.delimiter.iter().all(is_in_numbers) || !self.null_text.is_empty();
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let kind = array.data_type();
            let is_text = !kind.is_primitive() && *kind != DataType::Boolean;
            columns.push((plain_text(field, array)?, array.logical_nulls(), is_text));
        }
        let mut out = Vec::new();
        for row in 0..batch.num_rows() {
            for (index, (cell, nulls, is_text)) in columns.iter().enumerate() {
                match self.delimiter[..] {
                    _ if index == 0 => {}
                    [byte] => out.push(byte),
                    _ => out.extend_from_slice(&self.delimiter),
                }
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend_from_slice(&self.null_text);
                    continue;
                }
                let start = out.len();
                cell(row, &mut out);
                if *is_text || may_clash {
                    self.protect(&mut out, start, *is_text);
                }
            }
            out.extend_from_slice(LINE_END);
            if row == 15 {
                out.reserve(out.len() * batch.num_rows() / 15);
            }
        }
        Ok(out)
    }

    /// Quotes the field from `start` on if it needs it, and for spreadsheets keeps text from being a formula.
    #[inline]
    fn protect(&self, out: &mut Vec<u8>, start: usize, is_text: bool) {
        let (text, for_excel) = (&out[start..], self.for_excel);
        let formula = for_excel && is_text && is_formula(text);
        // Of a delimiter with several bytes only the last is looked for, which at worst quotes a field needlessly.
        let delimiter = self.delimiter[self.delimiter.len() - 1];
        // A spreadsheet starts a new cell at its own list separator, whichever delimiter we were given.
        let special = |byte: u8| {
            (byte == delimiter)
                | matches!(byte, b'"' | b'\r' | b'\n')
                | (for_excel & matches!(byte, b',' | b';' | b'\t'))
        };
        let could_be_null = text.is_empty() || text == self.null_text;
        if !formula && !could_be_null && !text.iter().fold(false, |found, byte| found | special(*byte)) {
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
}

fn is_formula(text: &[u8]) -> bool {
    matches!(text.first(), Some(b'\t' | b'\r' | b'\n'))
        || matches!(text.trim_ascii_start().first(), Some(b'=' | b'+' | b'-' | b'@'))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, StringViewArray};

    use super::*;

    fn encoder(delimiter: &str, null_text: &str, for_excel: bool) -> Result<CsvEncoder> {
        CsvEncoder::new(CsvOptions::of(Some(delimiter.into()), true, Some(null_text.into())).as_ref(), for_excel)
    }

    #[test]
    fn what_could_be_misread_is_quoted_and_nothing_else() {
        let texts: ArrayRef = Arc::new(StringViewArray::from(vec![Some("a,b"), Some("NaN"), Some(""), None]));
        let numbers: ArrayRef = Arc::new(Float64Array::from(vec![Some(-1.5), Some(f64::NAN), None, Some(2.5)]));
        let batch = RecordBatch::try_from_iter([("t", texts), ("n", numbers)]).unwrap();
        let cases = [
            (",", "", false, r#""a,b",-1.5 NaN,NaN "", ,2.5 "#),
            ("§", "NaN", false, r#"a,b§-1.5 "NaN"§"NaN" ""§NaN NaN§2.5 "#),
            (".", "", false, r#"a,b."-1.5" NaN.NaN "". ."2.5" "#),
            (";", "-", true, r#""a,b";-1.5 NaN;NaN "";- -;2.5 "#),
        ];
        for (delimiter, null_text, for_excel, expected) in cases {
            let lines = encoder(delimiter, null_text, for_excel).unwrap().lines(&batch).unwrap();
            assert_eq!(String::from_utf8(lines).unwrap().replace("\r\n", " "), expected);
        }
    }

    #[test]
    fn options_that_would_make_rows_ambiguous_are_refused() {
        let cases =
            [("", ""), ("||", ""), ("\"", ""), ("\n", ""), (";", "a;b"), (",", "\"\""), ("|", "=1"), ("|", "a,b")];
        for (delimiter, null_text) in cases {
            assert!(encoder(delimiter, null_text, true).is_err(), "{delimiter:?} {null_text:?}");
        }
    }
}
