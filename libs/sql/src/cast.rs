//! Spark's casts in ANSI mode: which are allowed, which are made without being asked for, and what they give.

use arrow::compute::cast as arrow_cast;
use deltasplit_common::value::MICROS_PER_DAY;
use deltasplit_common::{Error, Result, names};

use crate::calendar::{self, MICROS_PER_SECOND};
use crate::decimal::{self, Rounding, wide};
use crate::errors::bad_value;
use crate::typed::Typed;
use crate::types::{Kind, Unit};
use crate::value::Value;
use crate::{text, variant};

impl Typed {
    pub fn cast(self, to: &Kind) -> Result<Self> {
        self.convert(to, false)
    }

    /// Gives null for a value that cannot be cast.
    pub fn try_cast(self, to: &Kind) -> Result<Self> {
        self.convert(to, true)
    }

    /// The cast that a function makes of its argument.
    pub fn coerce(self, to: &Kind) -> Result<Self> {
        let is_implicit = match (&self.kind, to) {
            (Kind::String, to) => !to.is_nested() && *to != Kind::Variant,
            (from, to) => is_assignable(from, to),
        };
        match is_implicit {
            true => self.cast(to),
            false => Err(Error::request(format_args!("a value of type {} stands where {to} is needed", self.kind))),
        }
    }

    fn convert(self, to: &Kind, is_lenient: bool) -> Result<Self> {
        let (from, target) = (self.kind.clone(), to.clone());
        if from == *to {
            return Ok(self);
        } else if !is_allowed(&from, to) {
            return Err(Error::request(format_args!("a value of type {from} cannot be cast to {to}")));
        } else if is_widening(&from, to) {
            let (name, layout) = (format!("widen<{to}>"), to.arrow());
            return Ok(Self::vectorised(&name, vec![self], target, move |arrays, _| {
                Ok(arrow_cast(&arrays[0], &layout)?)
            }));
        }
        let name = format!("{}cast<{to}>", if is_lenient { "try_" } else { "" });
        Ok(Self::by_row(&name, vec![self], to.clone(), move |row| convert(&row[0], &from, &target, is_lenient)))
    }
}

/// Casts the values to the one type that they have in common.
pub fn unify(values: Vec<Typed>) -> Result<(Vec<Typed>, Kind)> {
    let kind = Kind::common_of(values.iter().map(|value| &value.kind))?;
    Ok((values.into_iter().map(|value| value.cast(&kind)).collect::<Result<_>>()?, kind))
}

/// Whether the cast cannot fail, and Arrow's gives what Spark's does.
pub fn is_widening(from: &Kind, to: &Kind) -> bool {
    match (from, to) {
        (Kind::Float, Kind::Double) => true,
        _ if from.is_integral() && (to.is_integral() || to.is_float()) => to.is_float() || to.bits() >= from.bits(),
        (_, Kind::Decimal(precision, scale)) => from
            .as_decimal()
            .is_some_and(|(own, own_scale)| *scale >= own_scale && precision - scale >= own - own_scale),
        _ => false,
    }
}

fn all_parts(from: &Kind, to: &Kind, test: fn(&Kind, &Kind) -> bool) -> bool {
    match (from, to) {
        (Kind::Array(from), Kind::Array(to)) => test(from, to),
        (Kind::Map(k1, v1), Kind::Map(k2, v2)) => test(k1, k2) && test(v1, v2),
        (Kind::Struct(from), Kind::Struct(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|((_, from), (_, to))| test(from, to))
        }
        _ => false,
    }
}

fn is_assignable(from: &Kind, to: &Kind) -> bool {
    from == to
        || *from == Kind::Null
        || (from.is_numeric() && to.is_numeric())
        || (from.is_time() && to.is_time())
        || (*to == Kind::String && !from.is_nested())
        || matches!((from, to), (Kind::Interval(a, _), Kind::Interval(b, _)) if a.is_in_months() == b.is_in_months())
        || all_parts(from, to, is_assignable)
}

fn is_allowed(from: &Kind, to: &Kind) -> bool {
    let is_interval = |kind: &Kind| matches!(kind, Kind::Interval(..));
    match (from, to) {
        _ if is_assignable(from, to) => true,
        (Kind::Variant, _) => !to.holds(&is_interval) && *to != Kind::Null,
        (_, Kind::Variant) => !from.holds(&|kind| is_interval(kind) || matches!(kind, Kind::Map(..) | Kind::Struct(_))),
        (_, Kind::String) => !from.holds(&|kind| *kind == Kind::Variant),
        (Kind::String, _) => !to.is_nested() && !is_interval(to) && *to != Kind::Null,
        (Kind::Boolean | Kind::Timestamp, other) | (other, Kind::Boolean | Kind::Timestamp) if other.is_numeric() => {
            true
        }
        (Kind::Interval(..), other) | (other, Kind::Interval(..)) => other.as_decimal().is_some(),
        _ => all_parts(from, to, is_allowed),
    }
}

/// If it `is_lenient`, each part that cannot be cast becomes null.
pub fn convert<'a>(value: &'a Value<'a>, from: &Kind, to: &Kind, is_lenient: bool) -> Result<Value<'a>> {
    let part = |value: &'a Value<'a>, from: &Kind, to: &Kind| convert(value, from, to, is_lenient);
    let items = value.items().iter();
    let converted = match (from, to) {
        _ if value.is_null() || from == to => Ok(value.clone()),
        (_, Kind::Variant) => variant::encode(value, from),
        (Kind::Variant, _) => variant::read(value).and_then(|found| of_variant(&found, to, is_lenient)),
        (Kind::Array(from), Kind::Array(to)) => {
            items.map(|item| part(item, from, to)).collect::<Result<_>>().map(Value::List)
        }
        (Kind::Map(k1, v1), Kind::Map(k2, v2)) => items
            .map(|entry| Ok(Value::entry(convert(entry.item(0), k1, k2, false)?, part(entry.item(1), v1, v2)?)))
            .collect::<Result<_>>()
            .map(Value::List),
        (Kind::Struct(from), Kind::Struct(to)) => (items.zip(from.iter().zip(to)))
            .map(|(item, ((_, from), (_, to)))| part(item, from, to))
            .collect::<Result<_>>()
            .map(Value::List),
        (_, Kind::String) => text::of_value(value, from).map(Value::Text),
        _ => match scalar(value, from, to) {
            Some(converted) => Ok(converted),
            None if is_lenient => Ok(Value::Null),
            None => Err(cannot_cast(&text::of_value(value, from)?, to)),
        },
    };
    if is_lenient { Ok(converted.unwrap_or_default()) } else { converted }
}

fn cannot_cast(shown: &str, to: &Kind) -> Error {
    bad_value(format_args!(
        "'{}' cannot be cast to {to}; correct it, or use try_cast to get NULL",
        names::excerpt(shown)
    ))
}

/// Casts a variant, or a part of one.
pub fn of_variant(found: &variant::Variant, to: &Kind, is_lenient: bool) -> Result<Value<'static>> {
    use variant::Variant::{List, Null, Object};
    let part = |found: &variant::Variant, to: &Kind| of_variant(found, to, is_lenient);
    let list = |parts: Result<Vec<_>>| parts.map(Value::List);
    match (found, to) {
        (_, Kind::Variant) => variant::copy(found),
        (Null, _) => Ok(Value::Null),
        (List(_) | Object(_), Kind::String) => Ok(variant::to_json(found)?.into()),
        (List(items), Kind::Array(to)) => list(items.iter().map(|item| part(&item, to)).collect()),
        (Object(fields), Kind::Map(key, to)) if **key == Kind::String => {
            list(fields.iter().map(|(name, item)| Ok(Value::entry(name.to_owned().into(), part(&item, to)?))).collect())
        }
        (Object(fields), Kind::Struct(wanted)) => list(
            wanted.iter().map(|(name, to)| fields.get(name).map_or(Ok(Value::Null), |item| part(&item, to))).collect(),
        ),
        _ => match variant::scalar(found).filter(|(_, from)| is_allowed(from, to)) {
            Some((value, from)) => convert(&value, &from, to, is_lenient).map(Value::into_owned),
            None if is_lenient => Ok(Value::Null),
            None => Err(cannot_cast(&variant::to_json(found)?, to)),
        },
    }
}

fn scalar<'a>(value: &'a Value, from: &Kind, to: &Kind) -> Option<Value<'a>> {
    match (value, from, to) {
        (Value::Text(text), ..) => of_text(text, to),
        (Value::Boolean(value), ..) => of_exact((*value).into(), 0, to),
        (Value::Float(value), ..) => of_float(*value, to),
        (_, Kind::Date, _) => calendar::midnight(value.int()).ok().map(Value::Int),
        (_, _, Kind::Date) => Some(value.int().div_euclid(MICROS_PER_DAY).into()),
        _ if from.is_time() && to.is_time() => Some(value.clone()),
        (_, Kind::Timestamp, _) if to.is_integral() => {
            of_exact(value.int().div_euclid(MICROS_PER_SECOND).into(), 0, to)
        }
        (_, Kind::Timestamp, _) => of_float(value.int() as f64 / MICROS_PER_SECOND as f64, to),
        (_, Kind::Interval(..), Kind::Interval(_, Unit::Second)) => Some(value.clone()),
        (_, Kind::Interval(..), Kind::Interval(_, unit)) => Some((value.int() - value.int() % unit.length()).into()),
        (_, Kind::Interval(_, Unit::Second), _) => of_exact(value.unscaled(), 6, to),
        (_, Kind::Interval(_, unit), _) => of_exact((value.int() / unit.length()).into(), 0, to),
        // Java's conversion of whole seconds stops at the ends of the range.
        (Value::Int(seconds), _, Kind::Timestamp) => Some(seconds.saturating_mul(MICROS_PER_SECOND).into()),
        _ => of_exact(value.unscaled(), from.as_decimal()?.1, to),
    }
}

fn integer(value: i128, to: &Kind) -> Option<Value<'static>> {
    to.holds_integer(value).then_some(Value::Int(value as i64))
}

fn of_exact(unscaled: i128, scale: u8, to: &Kind) -> Option<Value<'static>> {
    let at = |wanted: u8, rounding| decimal::shift(wide(unscaled), i32::from(wanted) - i32::from(scale), rounding);
    match to {
        Kind::Boolean => Some((unscaled != 0).into()),
        Kind::Float => format!("{unscaled}e-{scale}").parse::<f32>().ok().map(Value::from),
        Kind::Double => Some(decimal::to_double(unscaled, scale).into()),
        Kind::Decimal(precision, scale) => decimal::narrow(at(*scale, Rounding::HalfUp)?, *precision).map(Value::from),
        Kind::Timestamp => Some((at(6, Rounding::TowardsZero)?.as_i128() as i64).into()),
        Kind::Interval(_, Unit::Second) => integer(at(6, Rounding::HalfUp)?.to_i128()?, to),
        Kind::Interval(_, unit) => integer(at(0, Rounding::HalfUp)?.to_i128()?.checked_mul(unit.length().into())?, to),
        _ => integer(at(0, Rounding::TowardsZero)?.to_i128()?, to),
    }
}

fn of_float(value: f64, to: &Kind) -> Option<Value<'static>> {
    match to {
        Kind::Boolean => Some((value != 0.0).into()),
        Kind::Float => Some((value as f32).into()),
        Kind::Double => Some(value.into()),
        Kind::Decimal(..) if !value.is_finite() => Some(Value::Null),
        Kind::Decimal(..) => of_text(&format!("{value:e}"), to).map(Value::into_owned),
        Kind::Timestamp => of_float(value * MICROS_PER_SECOND as f64, &Kind::Long),
        // 2^63 is the double that stands for the greatest long.
        Kind::Long if value == i64::MAX as f64 => Some(i64::MAX.into()),
        _ => integer(value as i128, to).filter(|_| !value.is_nan()),
    }
}

fn of_text<'a>(text: &'a str, to: &Kind) -> Option<Value<'a>> {
    Some(match to {
        Kind::Binary => text.as_bytes().into(),
        Kind::Boolean => text::parse_boolean(text)?.into(),
        Kind::Float => text::parse_float::<f32>(text)?.into(),
        Kind::Double => text::parse_float::<f64>(text)?.into(),
        Kind::Decimal(precision, scale) => {
            let exact = decimal::parse(text.trim_matches(|c| c <= ' '), (*scale).into(), Rounding::HalfUp)?;
            decimal::narrow(exact, *precision)?.into()
        }
        Kind::Date => calendar::parse_date(text)?.into(),
        Kind::TimestampNtz => calendar::parse_time(text)?.0.into(),
        Kind::Timestamp => match calendar::parse_time(text)? {
            (clock, Some(zone)) => zone.instant_of(clock).ok()?.into(),
            (clock, None) => clock.into(),
        },
        _ => integer(calendar::trimmed(text).parse::<i64>().ok()?.into(), to)?,
    })
}
