//! A file's statistics in the log, loosened until they are true bounds.
//!
//! Writers cut strings, drop microseconds, and pass decimals and floats through other types.
//! Whatever cannot be understood is unknown, which can only cost work.

use std::borrow::Cow;
use std::collections::HashMap;

use deltasplit_common::predicate::Known;
use deltasplit_common::schema::{ColumnMapping, Field, Type};
use deltasplit_common::value::{NANOS_PER_DAY, Place, Value, parse_time};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::borrow::Borrow<str> for Key<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// Values stay text, because a JSON parser would round them.
type Members<'a> = HashMap<Key<'a>, &'a RawValue>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statistics<'a> {
    /// Deleted rows included.
    pub num_records: Option<u64>,
    #[serde(borrow)]
    min_values: Option<Members<'a>>,
    #[serde(borrow)]
    max_values: Option<Members<'a>>,
    #[serde(borrow)]
    null_count: Option<Members<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Min,
    Max,
}

impl<'a> Statistics<'a> {
    pub fn parse(json: Option<&'a str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// `path` holds physical names.
    pub fn known(&self, path: &[&str], kind: &Type) -> Known {
        // For lists and maps, some writers count the nulls inside.
        if !kind.is_primitive() {
            return Known::NOTHING;
        }
        let [min, max] = self.bounds(path, kind).map(|bound| bound.map(|(value, _)| value));
        Known::from_statistics(min, max, self.nulls(path), self.num_records)
    }

    /// The minimum and the maximum, each loosened and as the log has it.
    pub fn bounds(&self, path: &[&str], kind: &Type) -> [Option<(Value, &'a str)>; 2] {
        [(&self.min_values, Side::Min), (&self.max_values, Side::Max)].map(|(members, side)| {
            let json = find(members, path)?;
            Some((bound(json, kind, side)?, json))
        })
    }

    pub fn nulls(&self, path: &[&str]) -> Option<u64> {
        find(&self.null_count, path)?.parse().ok()
    }

    /// The minima, maxima and null counts, under the names that users know.
    pub fn labelled(&self, fields: &[Field], mapping: ColumnMapping) -> [Labelled<'a>; 3] {
        [&self.min_values, &self.max_values, &self.null_count].map(|members| {
            members.as_ref().map_or(Labelled::Object(Vec::new()), |members| label(members, fields, mapping))
        })
    }
}

fn find<'a>(members: &Option<Members<'a>>, path: &[&str]) -> Option<&'a str> {
    let top = *members.as_ref()?.get(path[0])?;
    let member = |object: &'a RawValue, name: &&str| serde_json::from_str::<Members>(object.get()).ok()?.remove(*name);
    path[1..].iter().try_fold(top, member).map(RawValue::get)
}

fn bound(json: &str, kind: &Type, side: Side) -> Option<Value> {
    let quoted: Option<String> = if json.starts_with('"') { Some(serde_json::from_str(json).ok()?) } else { None };
    let text = quoted.as_deref().unwrap_or(json);
    let outward = |value: i128, slack: i128| {
        Value::Int(if side == Side::Min { value.saturating_sub(slack) } else { value.saturating_add(slack) })
    };
    Some(match kind {
        Type::Boolean => Value::Int(text.parse::<bool>().ok()?.into()),
        Type::String if side == Side::Min => Value::Bytes(quoted?.trim_end_matches('\u{fffd}').into()),
        // Only the prefix before the writer's tie-breaker is sure (Java writes half a surrogate pair
        // as `?`), and no UTF-8 holds the byte 0xff.
        Type::String => Value::Bytes(
            [quoted?.trim_end_matches(['\u{7f}', '\u{fffd}', char::MAX, '?']).as_bytes(), &[0xff]].concat(),
        ),
        Type::Float | Type::Double => {
            // As much as printing a 32-bit float can lose; a double column may once have been one.
            let value: f64 = text.parse().ok()?;
            let slack = if value.is_finite() { value.abs() * 1e-6 + f64::from(f32::MIN_POSITIVE) } else { 0.0 };
            Value::Float(if side == Side::Min { value - slack } else { value + slack })
        }
        Type::Date => Value::Int(parse_time(text)?.div_euclid(NANOS_PER_DAY)),
        Type::Timestamp | Type::TimestampNtz => {
            let micros = parse_time(text)?.div_euclid(1000);
            // Until 1972 some zones were offset by odd seconds, which Spark leaves out.
            let odd_offset = micros < 100_000_000_000_000 && *kind == Type::Timestamp && !text.ends_with('Z');
            match side {
                _ if odd_offset => outward(micros, 60_001_000),
                Side::Min if micros > 0 => Value::Int(micros),
                _ => outward(micros, 999),
            }
        }
        _ => {
            let floor = Place::of_number(text, kind.exact_scale()?)?.floor;
            let through_double = matches!(kind, Type::Decimal { .. }) || text.contains(['.', 'e', 'E']);
            outward(floor, if through_double { floor.saturating_abs() / 1_000_000_000_000 + 1 } else { 0 })
        }
    })
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Labelled<'a> {
    Value(&'a RawValue),
    #[serde(serialize_with = "as_object")]
    Object(Vec<(String, Labelled<'a>)>),
}

fn as_object<S: Serializer>(members: &[(String, Labelled)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(members.iter().map(|(name, value)| (name, value)))
}

fn label<'a>(members: &Members<'a>, fields: &[Field], mapping: ColumnMapping) -> Labelled<'a> {
    let member = |field: &Field| {
        let raw = *members.get(field.physical_name(mapping))?;
        let value = match &field.kind {
            Type::Struct(children) => label(&serde_json::from_str(raw.get()).ok()?, children, mapping),
            _ => Labelled::Value(raw),
        };
        Some((field.name.clone(), value))
    };
    Labelled::Object(fields.iter().filter_map(member).collect())
}
