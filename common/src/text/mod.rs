//! How numbers and times are spelled in every text format.

mod cells;
pub mod json;

use std::sync::LazyLock;

use base64::prelude::*;

use crate::schema::Type;
use crate::value::{MICROS_PER_DAY, Value};

const ZEROS: u128 = u128::from_le_bytes([b'0'; 16]);

/// Appends the first `len` of `bytes`. Copying a fixed size and truncating is much faster than a variable-size copy.
#[inline(always)]
pub fn put<const N: usize>(bytes: &[u8; N], len: usize, out: &mut Vec<u8>) {
    let end = out.len() + len;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// A number below 100,000,000 as eight digits, one to a byte, the first in the lowest.
#[inline(always)]
fn eight_digits(value: u64) -> u64 {
    // Each step splits every group of digits in two at once. It divides by multiplying and shifting.
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | (fours - 100 * hundreds) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (twos - 10 * tens) << 8
}

#[inline]
pub fn integer(value: impl Into<i64>, out: &mut Vec<u8>) {
    let value: i64 = value.into();
    if let Ok(small @ 0..100_000_000) = u64::try_from(value) {
        let digits = eight_digits(small);
        let zeros = (digits | 1 << 56).trailing_zeros() / 8;
        put(&((digits | ZEROS as u64) >> (8 * zeros)).to_le_bytes(), 8 - zeros as usize, out);
    } else {
        out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }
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
    let (magnitude, scale) = (unscaled.unsigned_abs(), usize::from(scale));
    if let (Ok(small @ 0..100_000_000), 1..8) = (u64::try_from(magnitude), scale) {
        let digits = eight_digits(small);
        let zeros = (digits.trailing_zeros() as usize / 8).min(7 - scale);
        put(&((digits | ZEROS as u64) >> (8 * zeros)).to_le_bytes(), 8 - scale - zeros, out);
        return put(
            &((digits | ZEROS as u64) >> (8 * (8 - scale)) << 8 | u64::from(b'.')).to_le_bytes(),
            1 + scale,
            out,
        );
    }
    if let (Ok(narrow @ 0..10_000_000_000_000_000), 1..16) = (u64::try_from(magnitude), scale) {
        let digits =
            u128::from(eight_digits(narrow / 100_000_000)) | u128::from(eight_digits(narrow % 100_000_000)) << 64;
        let zeros = (digits.trailing_zeros() as usize / 8).min(15 - scale);
        put(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 16 - scale - zeros, out);
        return put(&((digits | ZEROS) >> (8 * (16 - scale)) << 8 | u128::from(b'.')).to_le_bytes(), 1 + scale, out);
    }
    long_decimal(magnitude, scale, out);
}

fn long_decimal(magnitude: u128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(magnitude);
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
        out.extend_from_slice(fraction);
    }
}

/// The proleptic Gregorian year, month and day. Unlike chrono it covers every value a column can hold.
#[inline]
fn civil(days: i64) -> (i64, u32, u32) {
    // Counting from 1 March of year 0 puts the leap day last.
    let (cycle, day) = ((days + 719_468).div_euclid(146_097), (days + 719_468).rem_euclid(146_097) as u32);
    // In quarter days, a century and a year each have one length.
    let (century, of_century) = ((4 * day + 3) / 146_097, ((4 * day + 3) % 146_097) | 3);
    let (year, day_of_year) = (100 * century + of_century / 1461, of_century % 1461 / 4);
    let (month, day_of_month) = ((5 * day_of_year + 2) / 153, (5 * day_of_year + 2) % 153 / 5 + 1);
    let is_next_year = u32::from(month >= 10);
    (cycle * 400 + i64::from(year + is_next_year), month + 3 - 12 * is_next_year, day_of_month)
}

#[inline]
fn pair(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

#[inline]
pub fn date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = civil(days);
    if let Ok(year @ 0..=9999) = u32::try_from(year) {
        let digits = u128::from(eight_digits((year * 10_000 + month * 100 + day).into()));
        let spread = digits & 0xffff_ffff | (digits & 0xffff << 32) << 8 | digits >> 48 << 64;
        put(&(spread | u128::from_le_bytes(*b"0000-00-00      ")).to_le_bytes(), 10, out);
    } else {
        out.extend_from_slice(format!("{year:+05}-{month:02}-{day:02}").as_bytes());
    }
}

/// Returns a faster `date`, which looks up the years 1970 to 2059 in a table. The first call builds that table.
pub fn dates_by_table() -> impl Fn(i32, &mut Vec<u8>) {
    static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut all = Vec::new();
        (0..1 << 15).for_each(|days| date(days, &mut all));
        all
    });
    let table = TABLE.as_chunks::<10>().0;
    move |days, out| match table.get(days as usize) {
        Some(text) => out.extend_from_slice(text),
        None => date(days.into(), out),
    }
}

/// Appends a timestamp in RFC 3339, with a fraction of zero, three or six digits.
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

/// Formats milliseconds since 1970 as a UTC timestamp, for reports.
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
            let mut looked_up = Vec::new();
            dates_by_table()(days, &mut looked_up);
            assert_eq!(looked_up, expected.as_bytes());
        }
    }

    #[test]
    fn numbers_agree_with_the_plain_way() {
        let edges = (0..19).flat_map(|power| [-1, 0, 1].map(|step| 10i64.pow(power) + step));
        let scattered = (0..20_000u64).map(|n| (n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (1 + n % 63)) as i64);
        for value in edges.chain(scattered).chain(0..11_000).flat_map(|value| [value, -value]) {
            let (scale, mut ours, mut plain) =
                ((value.unsigned_abs() % 19) as u8, Vec::new(), value.to_string().into_bytes());
            integer(value, &mut ours);
            decimal(value.into(), scale, &mut ours);
            plain.extend((value < 0).then_some(b'-'));
            long_decimal(value.unsigned_abs().into(), scale.into(), &mut plain);
            assert_eq!(ours, plain, "{value} at scale {scale}");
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
