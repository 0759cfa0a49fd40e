//! Literals: what they mean beside a column of each type, and arithmetic on them.

use std::cmp::Ordering;
use std::fmt;

use chrono::{Months, NaiveDate};

use crate::schema::Type;
use crate::value::{NANOS_PER_DAY, Place, Value, parse_time};
use crate::{Error, Result, names, text};

const SECOND: i128 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Boolean(bool),
    /// A number as it was written, since it has no type until it is compared with a column.
    Number(String),
    Text(String),
    Binary(Vec<u8>),
    /// Days since 1970.
    Date(i128),
    /// Nanoseconds since 1970.
    Timestamp(i128),
    Interval {
        months: i32,
        nanos: i128,
    },
}

impl Literal {
    pub fn from_float(value: f64) -> Self {
        Self::Number(format!("{value:?}"))
    }

    /// Where this literal falls among the values of `kind`, a type held as `Value::Int`. Text is parsed as that type,
    /// as in Spark. Returns `None` if the two cannot be compared.
    pub fn place(&self, kind: &Type) -> Option<Place> {
        let exactly = |floor| Some(Place { floor, exact: true });
        match (self, kind) {
            (Self::Boolean(value), Type::Boolean) => exactly((*value).into()),
            (Self::Text(text), Type::Boolean) => match text.trim().to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => exactly(1),
                "false" | "f" | "no" | "n" | "0" => exactly(0),
                _ => None,
            },
            (Self::Text(_), Type::Date) => exactly(self.nanos()?.div_euclid(NANOS_PER_DAY)),
            (_, Type::Date) => Some(Place::of_ratio(self.nanos()?, NANOS_PER_DAY)),
            (_, Type::Timestamp | Type::TimestampNtz) => Some(Place::of_ratio(self.nanos()?, 1000)),
            (Self::Number(text) | Self::Text(text), _) => Place::of_number(text.trim(), kind.exact_scale()?),
            _ => None,
        }
    }

    /// This literal as a value of a float, string or binary column. Returns `None` if it cannot be one.
    pub fn value(&self, kind: &Type) -> Option<Value> {
        match (self, kind) {
            (Self::Text(text), Type::Float) => Some(Value::Float(text.trim().parse::<f32>().ok()?.into())),
            (_, Type::Float | Type::Double) => self.float().map(Value::Float),
            (Self::Text(text), Type::String | Type::Binary) => Some(Value::Bytes(text.clone().into())),
            (Self::Binary(bytes), Type::Binary) => Some(Value::Bytes(bytes.clone())),
            _ => None,
        }
    }

    fn nanos(&self) -> Option<i128> {
        match self {
            Self::Text(text) => parse_time(text.trim()).or_else(|| parse_time(&padded_date(text.trim())?)),
            Self::Date(days) => days.checked_mul(NANOS_PER_DAY),
            Self::Timestamp(nanos) => Some(*nanos),
            _ => None,
        }
    }

    fn float(&self) -> Option<f64> {
        if let Self::Number(text) | Self::Text(text) = self { text.trim().parse().ok() } else { None }
    }

    /// A number's unscaled digits and its scale, if they fit in a decimal.
    fn exact(&self) -> Option<(i128, u8)> {
        let Self::Number(text) = self else { return None };
        let fits = |place: &Place| place.exact && place.floor.abs() < i128::MAX;
        (0..=38).find_map(|scale| Some((Place::of_number(text, scale).filter(fits)?.floor, scale)))
    }

    fn from_exact(digits: i128, scale: u8) -> Self {
        Self::Number(text::of_value(&Value::Int(digits), &Type::Decimal { precision: 38, scale }))
    }

    fn aligned(&self, other: &Self) -> Option<(i128, i128, u8)> {
        let (a, b) = (self.exact()?, other.exact()?);
        let scale = a.1.max(b.1);
        let widen = |(digits, from): (i128, u8)| digits.checked_mul(10i128.pow((scale - from).into()));
        Some((widen(a)?, widen(b)?, scale))
    }

    pub fn cast(&self, kind: &Type) -> Result<Self> {
        let cast = || match (self, kind) {
            (Self::Null, _) => Some(Self::Null),
            (Self::Number(text) | Self::Text(text), Type::String) => Some(Self::Text(text.clone())),
            (Self::Date(days), Type::String) => Some(Self::Text(text::of_value(&Value::Int(*days), &Type::Date))),
            (Self::Text(text), Type::Binary) => Some(Self::Binary(text.clone().into())),
            (_, Type::Float) => Some(Self::from_float((self.float()? as f32).into())),
            (_, Type::Double) => self.float().map(Self::from_float),
            (_, Type::Boolean) => Some(Self::Boolean(self.place(kind)?.floor == 1)),
            (_, Type::Date) => Some(Self::Date(self.place(kind)?.floor)),
            (_, Type::Timestamp | Type::TimestampNtz) => self.nanos().map(Self::Timestamp),
            (Self::Number(text) | Self::Text(text), _) => {
                // Spark cuts toward zero for integers, and rounds half away from it for decimals.
                let (scale, text) = (kind.exact_scale()?, text.trim());
                let tenths = Place::of_number(text.trim_start_matches('-'), scale + 1)?.floor;
                let magnitude = tenths / 10 + i128::from(matches!(kind, Type::Decimal { .. }) && tenths % 10 >= 5);
                let digits = if text.starts_with('-') { -magnitude } else { magnitude };
                (tenths < i128::MAX && Value::Int(digits).fits(kind)).then(|| Self::from_exact(digits, scale))
            }
            _ => None,
        };
        cast().ok_or_else(|| Error::request(format_args!("{self} is not a valid {kind}")))
    }

    pub fn negated(&self) -> Result<Self> {
        match self {
            Self::Null => Ok(Self::Null),
            Self::Number(text) => Ok(Self::Number(text.strip_prefix('-').map_or(format!("-{text}"), str::to_owned))),
            Self::Interval { months, nanos } => Ok(Self::Interval { months: months.saturating_neg(), nanos: -nanos }),
            other => Err(Error::request(format_args!("{other} cannot be negated"))),
        }
    }

    /// Computes `self op other`, where `op` is `+`, `-`, `*` or `/`.
    pub fn apply(&self, op: char, other: &Self) -> Result<Self> {
        let whole = |number: &Self| number.exact().filter(|(_, scale)| *scale == 0).map(|(digits, _)| digits);
        let result = || match (self, op, other) {
            (Self::Null, ..) | (.., Self::Null) => Some(Self::Null),
            (_, '-', _) => self.apply('+', &other.negated().ok()?).ok(),
            (Self::Number(_), '+', Self::Number(_)) => {
                let (a, b, scale) = self.aligned(other)?;
                Some(Self::from_exact(a.checked_add(b)?, scale))
            }
            (Self::Number(_), '*', Self::Number(_)) => {
                let (a, b) = (self.exact()?, other.exact()?);
                Some(Self::from_exact(a.0.checked_mul(b.0)?, a.1 + b.1))
            }
            (Self::Number(_), '/', Self::Number(_)) => {
                Some(self.float()? / other.float()?).filter(|quotient| quotient.is_finite()).map(Self::from_float)
            }
            (Self::Date(days), '+', Self::Number(_)) => Some(Self::Date(days.checked_add(whole(other)?)?)),
            (Self::Interval { months, nanos }, '+', Self::Interval { months: more_months, nanos: more }) => {
                Some(Self::Interval { months: months.checked_add(*more_months)?, nanos: nanos.checked_add(*more)? })
            }
            (Self::Interval { months, nanos }, '*', Self::Number(_)) => {
                let times = i32::try_from(whole(other)?).ok()?;
                Some(Self::Interval { months: months.checked_mul(times)?, nanos: nanos.checked_mul(times.into())? })
            }
            (_, '+', Self::Interval { months, nanos }) => {
                Some(Self::Timestamp(add_months(self.nanos()?, *months)?.checked_add(*nanos)?))
            }
            (Self::Interval { .. }, '+', _) | (Self::Number(_), '*', Self::Interval { .. }) => {
                other.apply(op, self).ok()
            }
            _ => None,
        };
        result().ok_or_else(|| Error::request(format_args!("{self} {op} {other} cannot be computed")))
    }

    /// Compares two literals. Returns `None` if either is null.
    pub fn order(&self, other: &Self) -> Result<Option<Ordering>> {
        let order = || match (self, other) {
            (Self::Boolean(a), Self::Boolean(b)) => Some(a.cmp(b)),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            (Self::Binary(a), Self::Binary(b)) => Some(a.cmp(b)),
            (Self::Number(_), _) | (_, Self::Number(_)) => match self.aligned(other) {
                Some((a, b, _)) => Some(a.cmp(&b)),
                None => Some(Value::Float(self.float()?).cmp(&Value::Float(other.float()?))),
            },
            _ => Some(self.nanos()?.cmp(&other.nanos()?)),
        };
        if *self == Self::Null || *other == Self::Null {
            return Ok(None);
        }
        order().map(Some).ok_or_else(|| Error::request(format_args!("{self} cannot be compared with {other}")))
    }

    /// Reads pairs such as `1 day 12 hours`.
    pub fn interval(text: &str) -> Result<Self> {
        let words: Vec<_> = text.split_whitespace().map(str::to_ascii_lowercase).collect();
        let part = |pair: &[String]| {
            let [amount, unit] = pair else { return None };
            let billionths = Place::of_number(amount, 9).filter(|place| place.exact)?.floor;
            let (months, unit_nanos): (i128, i128) = match unit.trim_end_matches('s') {
                "year" => (12, 0),
                "month" => (1, 0),
                "week" => (0, 7 * NANOS_PER_DAY),
                "day" => (0, NANOS_PER_DAY),
                "hour" => (0, 3600 * SECOND),
                "minute" => (0, 60 * SECOND),
                "second" => (0, SECOND),
                "millisecond" => (0, 1_000_000),
                "microsecond" => (0, 1000),
                _ => return None,
            };
            let months = Some(billionths.checked_mul(months)?).filter(|months| months % SECOND == 0)? / SECOND;
            Some(Self::Interval {
                months: months.try_into().ok()?,
                nanos: billionths.checked_mul(unit_nanos)? / SECOND,
            })
        };
        let invalid = || {
            Error::request(format_args!(
                "'{}' is not an interval; write it like INTERVAL '90' MINUTE",
                names::excerpt(text)
            ))
        };
        let mut parts = words.chunks(2).map(|pair| part(pair).ok_or_else(invalid));
        let first = parts.next().ok_or_else(invalid)??;
        parts.try_fold(first, |sum, part| sum.apply('+', &part?))
    }
}

/// Spark reads `2026` and `2026-01` as their first day.
fn padded_date(text: &str) -> Option<String> {
    match text.len() {
        4 => Some(format!("{text}-01-01")),
        6 | 7 => Some(format!("{text}-01")),
        _ => None,
    }
}

fn add_months(nanos: i128, months: i32) -> Option<i128> {
    let date = NaiveDate::from_epoch_days(nanos.div_euclid(NANOS_PER_DAY).try_into().ok()?)?;
    let span = Months::new(months.unsigned_abs());
    let moved = if months < 0 { date.checked_sub_months(span) } else { date.checked_add_months(span) }?;
    Some(i128::from(moved.to_epoch_days()) * NANOS_PER_DAY + nanos.rem_euclid(NANOS_PER_DAY))
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Number(text) => f.write_str(&names::excerpt(text)),
            Self::Text(text) => write!(f, "'{}'", names::excerpt(text)),
            Self::Binary(_) => f.write_str("a binary literal"),
            Self::Date(_) => f.write_str("a DATE"),
            Self::Timestamp(_) => f.write_str("a TIMESTAMP"),
            Self::Interval { .. } => f.write_str("an INTERVAL"),
        }
    }
}
