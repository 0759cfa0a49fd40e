//! One value as Druid sees it, and Druid's conversions between values.

use std::borrow::Cow;
use std::cmp::Ordering;

use deltasplit_common::text;
use deltasplit_common::value::Place;
use serde_json::Value as Json;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Long(i64),
    Double(f64),
    Text(String),
    List(Vec<Value>),
    Object(Vec<(String, Value)>),
    // These three come only from a table, and expressions never see them outside an object.
    Boolean(bool),
    Float(f32),
    /// Unscaled digits, and the scale.
    Decimal(i128, u8),
}

/// A value that a dimension or a metric cannot take.
pub struct Unparseable;

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::List(_) | Self::Object(_))
    }

    pub fn truth(holds: bool) -> Self {
        Self::Long(holds.into())
    }

    /// Whether Druid takes the value as true. Returns `None` for null.
    pub fn as_truth(&self) -> Option<bool> {
        match self {
            Self::Null => None,
            Self::Text(text) => Some(text.eq_ignore_ascii_case("true")),
            Self::List(items) => Some(matches!(&items[..], [only] if only.as_truth() == Some(true))),
            other => Some(other.as_double().is_some_and(|number| number > 0.0)),
        }
    }

    /// The value as an expression sees it: booleans, floats and decimals become longs or doubles.
    pub fn widened(self) -> Self {
        match self {
            Self::Boolean(value) => Self::truth(value),
            Self::Decimal(digits, 0) if i64::try_from(digits).is_ok() => Self::Long(digits as i64),
            Self::Float(_) | Self::Decimal(..) => self.as_double().map_or(Self::Null, Self::Double),
            Self::List(items) => Self::List(items.into_iter().map(Self::widened).collect()),
            other => other,
        }
    }

    /// The value as a double. Returns `None` for null, and for anything that is not a number.
    pub fn as_double(&self) -> Option<f64> {
        match self {
            Self::Long(value) => Some(*value as f64),
            Self::Double(value) => Some(*value),
            Self::Float(value) => Some((*value).into()),
            Self::Boolean(value) => Some(u8::from(*value).into()),
            Self::Decimal(digits, scale) => Some(decimal_as_double(*digits, *scale)),
            Self::Text(text) => parse_double(text),
            Self::Null | Self::List(_) | Self::Object(_) => None,
        }
    }

    /// The value as a long, with any fraction cut off.
    pub fn as_long(&self) -> Option<i64> {
        match self {
            Self::Long(value) => Some(*value),
            Self::Decimal(digits, scale) => (digits / 10i128.pow((*scale).into())).try_into().ok(),
            Self::Text(text) => text.parse().ok().or_else(|| parse_double(text).map(|value| value as i64)),
            other => other.as_double().map(|value| value as i64),
        }
    }

    /// The value as Java prints it. Returns `None` for null.
    pub fn as_text(&self) -> Option<Cow<'_, str>> {
        let inner = |value: &Self| value.as_text().map_or("null".to_owned(), Cow::into_owned);
        Some(Cow::Owned(match self {
            Self::Null => return None,
            Self::Text(text) => return Some(Cow::Borrowed(text)),
            Self::Long(value) => value.to_string(),
            Self::Boolean(value) => value.to_string(),
            Self::Double(value) => java_text(*value, format!("{value:e}")),
            Self::Float(value) => java_text((*value).into(), format!("{value:e}")),
            Self::Decimal(digits, scale) => {
                let mut out = Vec::new();
                text::decimal(*digits, *scale, &mut out);
                String::from_utf8_lossy(&out).into_owned()
            }
            Self::List(items) => format!("[{}]", items.iter().map(inner).collect::<Vec<_>>().join(", ")),
            Self::Object(members) => {
                format!(
                    "{{{}}}",
                    members.iter().map(|(key, value)| format!("{key}={}", inner(value))).collect::<Vec<_>>().join(", ")
                )
            }
        }))
    }

    pub fn from_json(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Boolean(*value),
            Json::Number(number) => {
                number.as_i64().map(Self::Long).or(number.as_f64().map(Self::Double)).unwrap_or_default()
            }
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(items) => Self::List(items.iter().map(Self::from_json).collect()),
            Json::Object(members) => {
                Self::Object(members.iter().map(|(key, json)| (key.clone(), Self::from_json(json))).collect())
            }
        }
    }

    pub fn to_json(&self) -> Json {
        let as_text = || self.as_text().map_or(Json::Null, Json::from);
        match self {
            Self::Null | Self::Text(_) => as_text(),
            Self::Boolean(value) => (*value).into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Object(members) => members.iter().map(|(key, value)| (key.clone(), value.to_json())).collect(),
            // JSON has no NaN or infinity.
            _ => self.as_text().and_then(|text| text.parse().ok()).map_or_else(as_text, Json::Number),
        }
    }
}

/// The powers of ten that are exact as doubles.
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];

#[inline]
fn decimal_as_double(digits: i128, scale: u8) -> f64 {
    match POWERS.get(usize::from(scale)) {
        // Both are exact as doubles, so the quotient is rounded just once.
        Some(power) if digits.unsigned_abs() < 1 << 53 => digits as i64 as f64 / power,
        _ => match 5u64.checked_pow(scale.into()).filter(|_| digits != 0) {
            Some(fives) => divided(digits.unsigned_abs(), fives, scale.into()).copysign(digits.signum() as i8 as f64),
            None => format!("{digits}e-{scale}").parse().unwrap_or(f64::NAN),
        },
    }
}

/// `dividend / (divisor * 2^twos)`, rounded once. The dividend must not be zero.
fn divided(dividend: u128, divisor: u64, twos: u32) -> f64 {
    // With the dividend's bits at the top, the quotient has at least 64, of which a double keeps 53. The last one is
    // set if there was a remainder, so that what lies just above a tie is not taken for one.
    let (shift, divisor) = (dividend.leading_zeros(), u128::from(divisor));
    let quotient = (dividend << shift) / divisor;
    let is_inexact = quotient * divisor != dividend << shift;
    let power_of_two = f64::from_bits(u64::from(1023 - shift - twos) << 52);
    (quotient | u128::from(is_inexact)) as f64 * power_of_two
}

/// `decimal_as_double` for a column, in loops without branches where all its digits are exact as doubles.
pub fn decimals_as_doubles(all: &[i128], scale: u8) -> Vec<f64> {
    let mut large = 0;
    let whole = |digits: &i128| {
        large |= digits.wrapping_add(1 << 52) >> 53;
        *digits as i64 as f64
    };
    let mut doubles: Vec<_> = all.iter().map(whole).collect();
    let Some(power) = POWERS.get(usize::from(scale)).filter(|_| large == 0) else {
        return all.iter().map(|digits| decimal_as_double(*digits, scale)).collect();
    };
    doubles.iter_mut().for_each(|double| *double /= power);
    doubles
}

/// Parses a double in Java's syntax, which allows `1.5f` and spells the special values only `NaN` and `Infinity`.
pub fn parse_double(text: &str) -> Option<f64> {
    match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" | "Infinity" => text.parse().ok(),
        unsigned if unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
            text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text).parse().ok()
        }
        _ => None,
    }
}

/// Parses a whole number, such as `42` or `42.0` but not `42.5`.
pub fn parse_exact_long(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| Place::of_number(text, 0).filter(|place| place.exact)?.floor.try_into().ok())
}

/// Prints a float as Java does. `scientific` is Rust's shortest `{:e}` form of `value`.
fn java_text(value: f64, scientific: String) -> String {
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific.replace("inf", "Infinity") };
    let (sign, digits) = (if value.is_sign_negative() { "-" } else { "" }, mantissa.replace(['-', '.'], ""));
    let with_point = |whole: usize| {
        let padded = format!("{digits:0<width$}", width = whole + 1);
        format!("{sign}{}.{}", &padded[..whole], &padded[whole..])
    };
    match exponent.parse().unwrap_or(0i32) {
        small @ -3..0 => format!("{sign}0.{}{digits}", "0".repeat((-small - 1) as usize)),
        plain @ 0..7 => with_point(plain as usize + 1),
        _ => format!("{}E{exponent}", with_point(1)),
    }
}

/// Compares strings by their UTF-16 code units, as Java does.
pub fn compare_text(a: &str, b: &str) -> Ordering {
    if a.is_ascii() || b.is_ascii() { a.cmp(b) } else { a.encode_utf16().cmp(b.encode_utf16()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_round_as_their_text_does() {
        use rand::prelude::*;
        let random = &mut StdRng::seed_from_u64(0);
        for _ in 0..50_000 {
            let scale = random.random_range(0..=38);
            // An odd number of 54 bits lies just between two doubles.
            let tie = i128::from(random.random_range(1u64 << 53..1 << 54) | 1).checked_mul(10i128.pow(scale.into()));
            let near_tie = tie.filter(|_| random.random()).map(|tie| tie + random.random_range(-1..=1));
            let digits = near_tie.unwrap_or_else(|| random.random::<i128>() >> random.random_range(0..128));
            let expected: f64 = format!("{digits}e-{scale}").parse().unwrap();
            assert_eq!(decimal_as_double(digits, scale).to_bits(), expected.to_bits(), "{digits}e-{scale}");
        }
    }

    #[test]
    fn floats_print_as_in_java() {
        let cases = [
            (5.0, "5.0"),
            (1e7, "1.0E7"),
            (9_999_999.5, "9999999.5"),
            (0.001, "0.001"),
            (-1.25e-4, "-1.25E-4"),
            (-0.0, "-0.0"),
            (1200.0, "1200.0"),
        ];
        for (value, expected) in cases {
            assert_eq!(Value::Double(value).as_text().unwrap(), expected);
        }
        assert_eq!(Value::Float(0.1).as_text().unwrap(), "0.1");
        assert_eq!(Value::Double(f64::NEG_INFINITY).as_text().unwrap(), "-Infinity");
    }
}
