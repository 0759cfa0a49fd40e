//! Single values of Delta's primitive types, and reading them from text without rounding.

use std::cmp::Ordering;

use arrow::array::timezone::Tz;
use arrow::datatypes::i256;
use chrono::{NaiveDate, NaiveTime, TimeZone};

use crate::schema::Type;
use crate::{Error, Result, names};

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
pub const NANOS_PER_DAY: i128 = MICROS_PER_DAY as i128 * 1000;

/// The years 1 to 9999, outside which engines do not agree on how a date is written.
pub const PORTABLE_DAYS: std::ops::RangeInclusive<i128> = -719_162..=2_932_896;

/// A value as its column stores it. It means nothing without that column's type.
#[derive(Clone, Debug)]
pub enum Value {
    /// Booleans, integers, unscaled decimals, days and microseconds.
    Int(i128),
    Float(f64),
    /// Strings and binary.
    Bytes(Vec<u8>),
}

/// An integer that orders floats as Spark does: NaN equals NaN and is the greatest, and -0.0 equals 0.0.
#[inline]
pub fn float_rank(value: f64) -> i64 {
    let bits = (value + 0.0).to_bits() as i64;
    if value.is_nan() { i64::MAX } else { bits ^ (((bits >> 63) as u64) >> 1) as i64 }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => float_rank(*a).cmp(&float_rank(*b)),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            // Values of different columns are compared by `compare_across`; this only keeps the order total.
            (Self::Int(_), _) | (Self::Float(_), Self::Bytes(_)) => Ordering::Less,
            _ => Ordering::Greater,
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Value {
    /// Reads a partition value as the log spells it. The empty string is null.
    pub fn from_partition(text: &str, kind: &Type) -> Result<Option<Self>> {
        if text.is_empty() || *kind == Type::Void {
            return Ok(None);
        }
        let exact = |place: Place| place.exact.then_some(Self::Int(place.floor));
        let value = match kind {
            Type::String | Type::Binary => Some(Self::Bytes(text.as_bytes().to_vec())),
            Type::Boolean => text.to_ascii_lowercase().parse::<bool>().ok().map(|value| Self::Int(value.into())),
            Type::Float => text.parse::<f32>().ok().map(|value| Self::Float(value.into())),
            Type::Double => text.parse().ok().map(Self::Float),
            Type::Date => parse_time(text).and_then(|nanos| exact(Place::of_ratio(nanos, NANOS_PER_DAY))),
            Type::Timestamp | Type::TimestampNtz => parse_time(text).map(|nanos| Self::Int(nanos.div_euclid(1000))),
            _ => kind.exact_scale().and_then(|scale| Place::of_number(text, scale)).and_then(exact),
        };
        match value {
            Some(value) if value.fits(kind) => Ok(Some(value)),
            _ => Err(Error::table(format_args!("partition value \"{}\" is not a valid {kind}", names::excerpt(text)))),
        }
    }

    pub fn fits(&self, kind: &Type) -> bool {
        match (self, int_range(kind)) {
            (Self::Int(value), Some((low, high))) => (low..=high).contains(value),
            (Self::Float(_), _) => kind.is_float(),
            (Self::Bytes(_), _) => matches!(kind, Type::String | Type::Binary),
            _ => false,
        }
    }
}

/// The least and greatest `Value::Int` of a type.
pub fn int_range(kind: &Type) -> Option<(i128, i128)> {
    let signed = |bits: u32| Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1));
    match kind {
        Type::Boolean => Some((0, 1)),
        Type::Byte => signed(8),
        Type::Short => signed(16),
        Type::Integer | Type::Date => signed(32),
        Type::Long | Type::Timestamp | Type::TimestampNtz => signed(64),
        Type::Decimal { precision, .. } => {
            let greatest = 10i128.pow((*precision).into()) - 1;
            Some((-greatest, greatest))
        }
        _ => None,
    }
}

/// Whether `compare_across` can order values of these two types.
pub fn comparable(a: &Type, b: &Type) -> bool {
    let number = |kind: &Type| kind.is_float() || kind.exact_scale().is_some();
    let time = |kind: &Type| matches!(kind, Type::Date | Type::Timestamp | Type::TimestampNtz);
    (a == b && a.is_primitive()) || (number(a) && number(b)) || (time(a) && time(b))
}

/// Orders values of two comparable types: exactly, or as doubles if either is a float.
pub fn compare_across(a: &Value, a_kind: &Type, b: &Value, b_kind: &Type) -> Ordering {
    let scale = |kind: &Type| u32::from(kind.exact_scale().unwrap_or(0));
    let as_float = |value: i128, kind: &Type| {
        // Going through text rounds once, where dividing by a power of ten would round twice.
        Value::Float(format!("{value}e-{}", scale(kind)).parse().unwrap_or(f64::NAN))
    };
    let widen = |value: i128, kind: &Type, other: &Type| {
        let factor = if *kind == Type::Date { MICROS_PER_DAY.into() } else { 10i128.pow(scale(other)) };
        i256::from_i128(value).wrapping_mul(i256::from_i128(factor))
    };
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => widen(*a, a_kind, b_kind).cmp(&widen(*b, b_kind, a_kind)),
        (Value::Int(a), Value::Float(_)) => as_float(*a, a_kind).cmp(b),
        (Value::Float(_), Value::Int(b)) => a.cmp(&as_float(*b, b_kind)),
        _ => a.cmp(b),
    }
}

/// Where a number falls among the integers: on `floor`, or between it and the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub floor: i128,
    pub exact: bool,
}

impl Place {
    pub fn of_ratio(value: i128, unit: i128) -> Self {
        Self { floor: value.div_euclid(unit), exact: value.rem_euclid(unit) == 0 }
    }

    /// Parses decimal or scientific `text`, and multiplies it by ten to the `scale`. A number that is too large
    /// saturates, at a value beyond every type's range.
    pub fn of_number(text: &str, scale: u8) -> Option<Self> {
        let negative = text.starts_with('-');
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let kept = (whole.len() as i64 + i64::from(exponent) + i64::from(scale)).max(0) as usize;
        let padding = kept.saturating_sub(whole.len() + fraction.len()).min(40);
        let magnitude = (digits().take(kept).chain(std::iter::repeat_n(b'0', padding)))
            .fold(0i128, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()));
        let exact = digits().skip(kept).all(|digit| digit == b'0');
        Some(Self { floor: if negative { -magnitude - i128::from(!exact) } else { magnitude }, exact })
    }
}

/// Nanoseconds since 1970 of `YYYY-MM-DD[ HH:MM[:SS[.f]]][zone]`. Without a zone it is UTC.
pub fn parse_time(text: &str) -> Option<i128> {
    // Refuse a year of fewer than four digits, which is far more often a day or a month in another format.
    if text.trim_start_matches(['+', '-']).bytes().take_while(u8::is_ascii_digit).count() < 4 {
        return None;
    }
    let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
    let (time, zone) = match rest.strip_prefix([' ', 'T', 't']) {
        Some(rest) => NaiveTime::parse_and_remainder(rest, "%H:%M:%S%.f")
            .or_else(|_| NaiveTime::parse_and_remainder(rest, "%H:%M"))
            .ok()?,
        None => (NaiveTime::MIN, rest),
    };
    let local = date.and_time(time);
    let utc = match zone.trim() {
        "" | "Z" | "z" => local.and_utc(),
        zone => zone.parse::<Tz>().ok()?.from_local_datetime(&local).earliest()?.to_utc(),
    };
    Some(i128::from(utc.timestamp()) * 1_000_000_000 + i128::from(utc.timestamp_subsec_nanos()))
}

/// Parses a time that a user gave for time travel into microseconds since 1970.
pub fn parse_micros(text: &str) -> Result<i64, &'static str> {
    let micros = parse_time(text.trim()).and_then(|nanos| nanos.div_euclid(1000).try_into().ok());
    micros.ok_or("give a time such as 2026-01-31, '2026-01-31 08:00:00' or 2026-01-31T08:00:00+01:00")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_placed_without_rounding() {
        let cases = [
            ("10.5", 0, 10, false),
            ("-10.5", 0, -11, false),
            ("7200.0", 0, 7200, true),
            ("2.5e-07", 8, 25, true),
            ("-1e-999", 2, -1, false),
            ("1e999", 0, i128::MAX, true),
            (".5", 1, 5, true),
            ("4000000000000000000000000001.0000000002", 10, 40000000000000000000000000010000000002, true),
        ];
        for (text, scale, floor, exact) in cases {
            assert_eq!(Place::of_number(text, scale), Some(Place { floor, exact }), "{text}");
        }
        for text in ["", ".", "1,5", "e5", "1e", "--1", "NaN"] {
            assert_eq!(Place::of_number(text, 0), None, "{text}");
        }
    }

    #[test]
    fn floats_rank_as_in_spark() {
        let ascending = [f64::NEG_INFINITY, -1.0, -f64::MIN_POSITIVE, 0.0, 1.0, f64::INFINITY, f64::NAN];
        assert!(ascending.map(float_rank).is_sorted_by(|a, b| a < b));
        assert_eq!(float_rank(-0.0), float_rank(0.0));
        assert_eq!(float_rank(-f64::NAN), float_rank(f64::NAN));
    }

    #[test]
    fn times_take_zones_and_refuse_short_years() {
        assert_eq!(parse_time("1970-01-01T01:00:00.000001+01:00"), Some(1000));
        assert_eq!(parse_time("1970-01-01 01:00 Europe/Oslo"), Some(0));
        assert_eq!(parse_time("1969-12-31"), Some(-NANOS_PER_DAY));
        assert_eq!(parse_time("01-02-03"), None);
        assert_eq!(parse_time("2021-02-30"), None);
    }
}
