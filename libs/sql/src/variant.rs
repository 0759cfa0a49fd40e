//! Variants: making them of values and of JSON, and taking them apart.

use base64::Engine;
use deltasplit_common::Result;
pub use parquet::variant::Variant;
use parquet::variant::{
    ObjectFieldBuilder, VariantBuilder, VariantBuilderExt, VariantDecimal4, VariantDecimal8, VariantDecimal16,
};

use crate::errors::bad_value;
use crate::json::{self, Json};
use crate::types::Kind;
use crate::value::Value;
use crate::{calendar, decimal, text};

pub fn read<'a>(value: &'a Value) -> Result<Variant<'a, 'a>> {
    Ok(Variant::try_new(value.item(0).bytes(), value.item(1).bytes())?)
}

fn build(fill: impl FnOnce(&mut VariantBuilder) -> Result<()>) -> Result<Value<'static>> {
    let mut builder = VariantBuilder::new();
    fill(&mut builder)?;
    let (metadata, value) = builder.try_finish()?;
    Ok(Value::list([metadata, value]))
}

pub fn copy(part: &Variant) -> Result<Value<'static>> {
    build(|builder| Ok(builder.try_append_value(part.clone())?))
}

pub fn encode(value: &Value, kind: &Kind) -> Result<Value<'static>> {
    build(|builder| append(builder, value, kind))
}

pub fn of_json(json: &Json) -> Result<Value<'static>> {
    build(|builder| append_json(builder, json))
}

fn append(builder: &mut impl VariantBuilderExt, value: &Value, kind: &Kind) -> Result<()> {
    match (value, kind) {
        (Value::Null, _) => builder.append_value(Variant::Null),
        (_, Kind::Variant) => builder.append_value(read(value)?),
        (Value::List(items), Kind::Array(element)) => {
            let mut list = builder.try_new_list()?;
            items.iter().try_for_each(|item| append(&mut list, item, element))?;
            list.finish();
        }
        _ => builder.append_value(of_scalar(value, kind)?),
    }
    Ok(())
}

fn of_scalar<'a>(value: &'a Value, kind: &Kind) -> Result<Variant<'a, 'a>> {
    let (int, unscaled) = (value.int(), value.unscaled());
    Ok(match kind {
        Kind::Boolean => value.is_true().into(),
        Kind::Float => (value.float() as f32).into(),
        Kind::Double => value.float().into(),
        Kind::Decimal(_, scale) => {
            match (unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) + 1).max((*scale).into()) {
                ..=9 => VariantDecimal4::try_new(unscaled as i32, *scale)?.into(),
                10..=18 => VariantDecimal8::try_new(unscaled as i64, *scale)?.into(),
                _ => VariantDecimal16::try_new(unscaled, *scale)?.into(),
            }
        }
        Kind::String => value.text().into(),
        Kind::Binary => value.bytes().into(),
        Kind::Date => calendar::date(int)?.into(),
        Kind::Timestamp => Variant::TimestampMicros(calendar::time(int)?.and_utc()),
        Kind::TimestampNtz => Variant::TimestampNtzMicros(calendar::time(int)?),
        _ => (i8::try_from(int).map(Variant::from))
            .or_else(|_| i16::try_from(int).map(Variant::from))
            .or_else(|_| i32::try_from(int).map(Variant::from))
            .unwrap_or(int.into()),
    })
}

fn append_json(builder: &mut impl VariantBuilderExt, json: &Json) -> Result<()> {
    match json {
        Json::Null => builder.append_value(Variant::Null),
        Json::Boolean(value) => builder.append_value(*value),
        Json::Text(text) => builder.append_value(text.as_str()),
        Json::Number(number) => {
            let scale = number.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            let exact = decimal::parse(number, scale as i32, decimal::Rounding::HalfUp)
                .and_then(|exact| decimal::narrow(exact, 38))
                .filter(|_| scale <= 38 && !number.contains(['e', 'E']));
            match (number.parse::<i64>(), exact) {
                (Ok(whole), _) => append(builder, &whole.into(), &Kind::Long)?,
                (_, Some(exact)) => append(builder, &exact.into(), &Kind::Decimal(38, scale as u8))?,
                _ => builder.append_value(number.parse().unwrap_or(f64::NAN)),
            }
        }
        Json::Array(items) => {
            let mut list = builder.try_new_list()?;
            items.iter().try_for_each(|item| append_json(&mut list, item))?;
            list.finish();
        }
        Json::Object(members) => {
            let (mut object, mut seen) = (builder.try_new_object()?, std::collections::HashSet::new());
            for (key, member) in members {
                if !seen.insert(key) {
                    return Err(bad_value(format_args!(
                        "the JSON has the key \"{key}\" twice, which a variant cannot"
                    )));
                }
                append_json(&mut ObjectFieldBuilder::new(key, &mut object), member)?;
            }
            object.finish();
        }
    }
    Ok(())
}

/// Nothing for a list, an object, or a type that Spark lacks.
pub fn scalar<'a>(variant: &'a Variant) -> Option<(Value<'a>, Kind)> {
    let exact = |mut unscaled: i128, mut scale: u8| {
        while scale > 0 && unscaled % 10 == 0 {
            (unscaled, scale) = (unscaled / 10, scale - 1);
        }
        (unscaled.into(), Kind::Decimal(38, scale))
    };
    Some(match variant {
        Variant::Null => (Value::Null, Kind::Null),
        Variant::BooleanTrue | Variant::BooleanFalse => (variant.as_boolean().into(), Kind::Boolean),
        Variant::Int8(_) | Variant::Int16(_) | Variant::Int32(_) | Variant::Int64(_) => {
            (variant.as_int64().into(), Kind::Long)
        }
        Variant::Float(value) => ((*value).into(), Kind::Float),
        Variant::Double(value) => ((*value).into(), Kind::Double),
        Variant::Decimal4(value) => exact(value.integer().into(), value.scale()),
        Variant::Decimal8(value) => exact(value.integer().into(), value.scale()),
        Variant::Decimal16(value) => exact(value.integer(), value.scale()),
        Variant::String(_) | Variant::ShortString(_) => (variant.as_string().into(), Kind::String),
        Variant::Binary(bytes) => ((*bytes).into(), Kind::Binary),
        Variant::Date(date) => (calendar::days(*date).into(), Kind::Date),
        Variant::TimestampMicros(time) => (time.timestamp_micros().into(), Kind::Timestamp),
        Variant::TimestampNtzMicros(time) => (calendar::micros(*time).into(), Kind::TimestampNtz),
        _ => return None,
    })
}

pub fn to_json(variant: &Variant) -> Result<String> {
    let joined = |parts: Result<Vec<String>>| parts.map(|parts| parts.join(","));
    Ok(match variant {
        Variant::List(items) => format!("[{}]", joined(items.iter().map(|item| to_json(&item)).collect())?),
        Variant::Object(fields) => {
            let members = fields.iter().map(|(name, item)| Ok(format!("{}:{}", json::quoted(name), to_json(&item)?)));
            format!("{{{}}}", joined(members.collect())?)
        }
        _ => {
            let (value, kind) = scalar(variant).ok_or_else(|| bad_value("a variant holds a type that Spark lacks"))?;
            let shown = text::of_value(&value, &kind)?;
            match kind {
                Kind::Binary => json::quoted(&base64::engine::general_purpose::STANDARD.encode(value.bytes())),
                Kind::Timestamp => format!("\"{shown}+00:00\""),
                Kind::String | Kind::Date | Kind::TimestampNtz => json::quoted(&shown),
                _ if !value.float().is_finite() => json::quoted(&shown),
                _ => shown.into_owned(),
            }
        }
    })
}
