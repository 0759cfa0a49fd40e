//! Values as Spark casts them to strings, and numbers as it reads them.

use std::borrow::Cow;
use std::fmt::LowerExp;
use std::str::FromStr;

use deltasplit_common::Result;

use crate::types::Kind;
use crate::value::Value;
use crate::{calendar, decimal, intervals};

/// A variant has no text of its own: it is cast as the value in it.
pub fn of_value<'a>(value: &'a Value, kind: &Kind) -> Result<Cow<'a, str>> {
    let joined = |open: &str, parts: Result<Vec<Cow<str>>>, close: &str| {
        parts.map(|parts| [open, &parts.join(", "), close].concat())
    };
    Ok(Cow::Owned(match (value, kind) {
        (Value::Null, _) => return Ok("null".into()),
        (Value::Text(text), _) => return Ok(Cow::Borrowed(text)),
        (Value::Bytes(bytes), _) => return Ok(String::from_utf8_lossy(bytes)),
        (Value::Boolean(value), _) => value.to_string(),
        (Value::Float(value), Kind::Float) => of_float(*value as f32),
        (Value::Float(value), _) => of_float(*value),
        (_, Kind::Decimal(_, scale)) => decimal::to_text(value.unscaled(), *scale),
        (_, Kind::Date) => calendar::date_text(value.int())?,
        (_, Kind::Timestamp | Kind::TimestampNtz) => calendar::time_text(value.int())?,
        (_, Kind::Interval(largest, smallest)) => intervals::to_text(value.int(), *largest, *smallest),
        (Value::List(items), Kind::Array(element)) => {
            joined("[", items.iter().map(|item| of_value(item, element)).collect(), "]")?
        }
        (Value::List(items), Kind::Struct(fields)) => {
            joined("{", items.iter().zip(fields).map(|(item, (_, kind))| of_value(item, kind)).collect(), "}")?
        }
        (Value::List(entries), Kind::Map(key, value)) => {
            let entry = |entry: &Value| {
                Ok(format!("{} -> {}", of_value(entry.item(0), key)?, of_value(entry.item(1), value)?).into())
            };
            joined("{", entries.iter().map(entry).collect(), "}")?
        }
        _ => value.int().to_string(),
    }))
}

/// As Java prints a float: plainly from 0.001 up to ten million, and otherwise as `1.0E7`.
pub fn of_float<F: LowerExp + std::fmt::Debug + Into<f64> + Copy>(value: F) -> String {
    let wide: f64 = value.into();
    if !wide.is_finite() {
        return if wide.is_nan() {
            "NaN"
        } else if wide > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        }
        .to_owned();
    }
    let shortest = format!("{value:e}");
    let (digits, exponent) = shortest.split_once('e').unwrap_or_default();
    match exponent.parse().unwrap_or(0) {
        -3..7 => format!("{value:?}"),
        _ if digits.contains('.') => format!("{digits}E{exponent}"),
        // Java gives two digits at least, and the nearest two.
        _ => format!("{value:.1e}").replace('e', "E"),
    }
}

pub fn parse_float<F: FromStr>(text: &str) -> Option<F> {
    let text = text.trim_matches(|c| c <= ' ');
    match text.to_ascii_lowercase().as_str() {
        "+nan" | "-nan" if !text.ends_with("NaN") => None,
        "+nan" | "-nan" => "nan".parse().ok(),
        lower => lower
            .parse()
            .ok()
            .or_else(|| lower.strip_suffix(['d', 'f']).filter(|number| !number.contains(['n', 'i']))?.parse().ok()),
    }
}

/// Some of a row's values for a message, after a space: `with id = 7, name = NULL`.
pub fn of_row(columns: &[(String, Kind)], values: &[Value]) -> Result<String> {
    let shown = |((name, kind), value): (&(String, Kind), &Value)| {
        let text = if value.is_null() { "NULL".into() } else { of_value(value, kind)? };
        Ok(format!("{name} = {}", deltasplit_common::names::excerpt(&text)))
    };
    let all = columns.iter().zip(values).map(shown).collect::<Result<Vec<_>>>()?;
    Ok(if all.is_empty() { String::new() } else { format!(" with {}", all.join(", ")) })
}

pub fn parse_boolean(text: &str) -> Option<bool> {
    match calendar::trimmed(text).to_ascii_lowercase().as_str() {
        "t" | "true" | "y" | "yes" | "1" => Some(true),
        "f" | "false" | "n" | "no" | "0" => Some(false),
        _ => None,
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|digit| b"0123456789abcdef"[digit as usize] as char)
        .collect()
}

/// An odd number of digits has a zero put before it.
pub fn unhex(digits: &str) -> Option<Vec<u8>> {
    let digits = digits.chars().map(|digit| digit.to_digit(16)).collect::<Option<Vec<_>>>()?;
    Some(digits.rchunks(2).rev().map(|pair| pair.iter().fold(0, |byte, digit| byte * 16 + digit) as u8).collect())
}
