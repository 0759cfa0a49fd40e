//! How numbers and times are spelled in every text format.

use base64::prelude::*;

use crate::schema::Type;
use crate::value::{MICROS_PER_DAY, Value};

#[inline]
pub fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The shortest text that reads back as the same float.
#[inline]
pub fn float<F: ryu::Float + Into<f64>>(value: F, out: &mut Vec<u8>) {
    let mut buffer = ryu::Buffer::new();
    let text = match value.into() {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => buffer.format(value),
    };
    out.extend_from_slice(text.as_bytes());
}

#[inline]
pub fn decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    if unscaled < 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let magnitude = unscaled.unsigned_abs();
    let digits = match u64::try_from(magnitude) {
        Ok(narrow) => buffer.format(narrow),
        Err(_) => buffer.format(magnitude),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale.into()));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', usize::from(scale) - fraction.len()));
        out.extend_from_slice(fraction);
    }
}

/// The proleptic Gregorian year, month and day. Unlike chrono it covers every value a column can hold.
#[inline]
pub fn civil(days: i64) -> (i64, u32, u32) {
    // Counting from 1 March of year 0 puts the leap day last.
    let (cycle, day) = ((days + 719_468).div_euclid(146_097), (days + 719_468).rem_euclid(146_097) as u32);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day_of_year = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day_of_year + 2) / 153;
    let day_of_month = day_of_year - (153 * month + 2) / 5 + 1;
    (cycle * 400 + i64::from(year) + i64::from(month >= 10), (month + 2) % 12 + 1, day_of_month)
}

#[inline]
fn pair(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

#[inline]
pub fn date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = civil(days);
    let ([m0, m1], [d0, d1]) = (pair(month), pair(day));
    if let Ok(year @ 0..=9999) = u32::try_from(year) {
        let ([y0, y1], [y2, y3]) = (pair(year / 100), pair(year % 100));
        out.extend_from_slice(&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]);
    } else {
        out.extend_from_slice(format!("{year:+05}-{month:02}-{day:02}").as_bytes());
    }
}

/// RFC 3339, with no fraction, or three or six digits of one.
#[inline]
pub fn timestamp(micros: i64, utc: bool, out: &mut Vec<u8>) {
    date(micros.div_euclid(MICROS_PER_DAY), out);
    let of_day = micros.rem_euclid(MICROS_PER_DAY);
    let (seconds, fraction) = ((of_day / 1_000_000) as u32, (of_day % 1_000_000) as u32);
    let ([h0, h1], [m0, m1], [s0, s1]) = (pair(seconds / 3600), pair(seconds / 60 % 60), pair(seconds % 60));
    out.extend_from_slice(&[b'T', h0, h1, b':', m0, m1, b':', s0, s1]);
    if fraction != 0 {
        let ([a, b], [c, d], [e, f]) = (pair(fraction / 10_000), pair(fraction / 100 % 100), pair(fraction % 100));
        out.extend_from_slice(&[b'.', a, b, c, d, e, f][..if fraction % 1000 == 0 { 4 } else { 7 }]);
    }
    if utc {
        out.push(b'Z');
    }
}

pub fn binary(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes());
}

pub fn of_value(value: &Value, kind: &Type) -> String {
    let mut out = Vec::new();
    match (value, kind) {
        (Value::Int(value), Type::Boolean) => return (*value != 0).to_string(),
        (Value::Int(days), Type::Date) => date(*days as i64, &mut out),
        (Value::Int(micros), Type::Timestamp | Type::TimestampNtz) => {
            timestamp(*micros as i64, *kind == Type::Timestamp, &mut out);
        }
        (Value::Int(value), _) => decimal(*value, kind.exact_scale().unwrap_or(0), &mut out),
        (Value::Float(value), _) => float(*value, &mut out),
        (Value::Bytes(bytes), Type::Binary) => binary(bytes, &mut out),
        (Value::Bytes(bytes), _) => out.extend_from_slice(bytes),
    }
    String::from_utf8_lossy(&out).into_owned()
}

/// Milliseconds since 1970, as reports show them.
pub fn of_millis(millis: i64) -> String {
    of_value(&Value::Int(millis.saturating_mul(1000).into()), &Type::Timestamp)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_agree_with_chrono() {
        for days in (-800_000..3_000_000).step_by(13) {
            let expected = chrono::NaiveDate::from_epoch_days(days).unwrap().to_string();
            assert_eq!(of_value(&Value::Int(days.into()), &Type::Date), expected);
        }
    }

    #[test]
    fn fractions_keep_their_zeros() {
        let money = Type::Decimal { precision: 9, scale: 3 };
        assert_eq!(of_value(&Value::Int(-5), &money), "-0.005");
        assert_eq!(of_value(&Value::Int(12_300), &money), "12.300");
        assert_eq!(of_value(&Value::Int(-1), &Type::Timestamp), "1969-12-31T23:59:59.999999Z");
        assert_eq!(of_value(&Value::Int(20_000), &Type::TimestampNtz), "1970-01-01T00:00:00.020");
    }
}
