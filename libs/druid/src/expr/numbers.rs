//! The functions on numbers.

use deltasplit_common::schema::Type;
use deltasplit_common::{Error, Result};

use super::functions::{ALL, Call, Function, Returns, cast, long, text};
use super::operators::Operator;
use super::types::common_type;
use crate::value::{Value, compare_text};

pub(super) fn find(call: &Call) -> Result<Option<Function>> {
    let name = call.name;
    let double = |value: Option<f64>| Ok(value.map_or(Value::Null, Value::Double));
    let of_double = |compute: fn(f64) -> f64| {
        call.takes(1..=1)?.gives(Type::Double, ALL, move |a| double(a[0].as_double().map(compute)))
    };
    let like_first = || Returns::Computed(|kinds| if kinds[0] == Type::Long { Type::Long } else { Type::Double });
    match name {
        "floor" => of_double(f64::floor),
        "ceil" => of_double(f64::ceil),
        "sqrt" => of_double(f64::sqrt),
        "log" => of_double(f64::ln),
        "log10" => of_double(f64::log10),
        "exp" => of_double(f64::exp),
        "pow" => call
            .takes(2..=2)?
            .gives(Type::Double, ALL, move |a| double(a[0].as_double().zip(a[1].as_double()).map(|(x, y)| x.powf(y)))),
        "abs" => call.takes(1..=1)?.function(like_first(), ALL, move |a, _| match &a[0] {
            Value::Long(value) => Ok(Value::Long(value.wrapping_abs())),
            other => double(other.as_double().map(f64::abs)),
        }),
        "round" => call.takes(1..=2)?.function(like_first(), ALL, |a, _| round(&a[0], a.get(1).map_or(Ok(0), long)?)),
        "div" => call.takes(2..=2)?.gives(Type::Long, ALL, |a| Ok(cast(&divide(&a[0], &a[1])?, &Type::Long))),
        "safe_divide" => {
            let returns =
                Returns::Computed(|kinds| if kinds == [Type::Long, Type::Long] { Type::Long } else { Type::Double });
            call.takes(2..=2)?.function(returns, ALL, |a, _| match (&a[0], &a[1]) {
                (Value::Long(_), Value::Long(0)) => Ok(Value::Null),
                (x, y) if y.as_double() == Some(0.0) => {
                    Ok(if x.as_double() == Some(0.0) { Value::Double(0.0) } else { Value::Null })
                }
                (x, y) => divide(x, y),
            })
        }
        "greatest" | "least" => {
            let (greatest, returns) =
                (name == "greatest", Returns::Computed(|kinds| kinds.into_iter().fold(Type::Void, common_type)));
            call.function(returns, 0, move |a, _| {
                let kind = a.iter().map(super::types::type_of).fold(Type::Void, common_type);
                if !kind.is_primitive() {
                    return Err(super::functions::not_scalar("it"));
                }
                let values = a.iter().filter(|value| !value.is_null()).map(|value| cast(value, &kind));
                let order = |a: &Value, b: &Value| match (a, b) {
                    (Value::Long(a), Value::Long(b)) => a.cmp(b),
                    (Value::Double(a), Value::Double(b)) => a.is_nan().cmp(&b.is_nan()).then(a.total_cmp(b)),
                    _ => compare_text(&text(a), &text(b)),
                };
                Ok(if greatest { values.max_by(order) } else { values.min_by(order) }.unwrap_or_default())
            })
        }
        _ => return Ok(None),
    }
    .map(Some)
}

fn divide(a: &Value, b: &Value) -> Result<Value> {
    let number = |value: &Value| if let Value::Text(_) = value { cast(value, &Type::Double) } else { value.clone() };
    Operator::Arithmetic(b'/').of_values(&number(a), &number(b))
}

fn round(value: &Value, digits: i64) -> Result<Value> {
    let unit = 10i128.pow(digits.saturating_neg().clamp(0, 38) as u32);
    match value {
        Value::Long(value) => {
            Ok(Value::Long(((i128::from(*value) + i128::from(value.signum()) * (unit / 2)) / unit * unit) as i64))
        }
        // Druid rounds through a decimal, which has neither NaN nor infinity.
        Value::Double(value) if value.is_nan() => Ok(Value::Double(0.0)),
        Value::Double(value) if value.is_infinite() => Ok(Value::Double(f64::MAX.copysign(*value))),
        Value::Double(value) if digits < 0 => Ok(Value::Double((value / unit as f64).round() * unit as f64 + 0.0)),
        Value::Double(value) => {
            Ok(Value::Double(round_half_up(*value, digits.min(400) as usize).parse().unwrap_or(*value) + 0.0))
        }
        _ => Err(Error::request("it takes a number; cast text to LONG or DOUBLE")),
    }
}

/// Rounds the digits that a finite double prints as, like Java: 1.005 gives 1.01.
pub(super) fn round_half_up(value: f64, digits: usize) -> String {
    let printed = value.abs().to_string();
    let (whole, fraction) = printed.split_once('.').unwrap_or((&printed, ""));
    let mut kept = format!("0{whole}{fraction:0<digits$.digits$}").into_bytes();
    if fraction.as_bytes().get(digits).is_some_and(|next| *next >= b'5') {
        let last = kept.iter().rposition(|digit| *digit != b'9').unwrap_or(0);
        kept[last] += 1;
        kept[last + 1..].fill(b'0');
    }
    let kept = String::from_utf8_lossy(kept.strip_prefix(b"0").unwrap_or(&kept));
    let (whole, fraction) = kept.split_at(kept.len() - digits);
    format!("{}{whole}{}{fraction}", if value.is_sign_negative() { "-" } else { "" }, if digits > 0 { "." } else { "" })
}
