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
    /// The file's number of rows, including those that a deletion vector deletes.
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

    /// What the statistics tell about the column at `path`, which holds physical names.
    pub fn known(&self, path: &[&str], kind: &Type) -> Known {
        // Ignore the statistics of lists and maps, since some writers count the nulls inside them.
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

    /// The minima, maxima and null counts, keyed by the columns' logical names.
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
        // Writers cut a maximum and append a high character, so only the prefix before it is reliable. (Java writes
        // half a surrogate pair as `?`.) The byte 0xff sorts after any UTF-8 that follows the prefix.
        Type::String => Value::Bytes(
            [quoted?.trim_end_matches(['\u{7f}', '\u{fffd}', char::MAX, '?']).as_bytes(), &[0xff]].concat(),
        ),
        Type::Float | Type::Double => {
            // Widen by as much as printing a 32-bit float can lose. A double column may once have been a float.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_writer_cut_or_rounded_still_bounds_the_true_value() {
        let decimal = Type::Decimal { precision: 38, scale: 0 };
        let cases = [
            (r#""abc""#, Type::String, Value::Bytes("abcdef".into())),
            (r#""ab\ufffd""#, Type::String, Value::Bytes("ab\u{10000}".into())),
            (r#""1970-01-01T00:00:01.001Z""#, Type::Timestamp, Value::Int(1_001_999)),
            ("0.1", Type::Double, Value::Float(0.1f32.into())),
            ("1.2345678901234567E19", decimal, Value::Int(12_345_678_901_234_567_890)),
        ];
        for (json, kind, truth) in cases {
            let [min, max] = [Side::Min, Side::Max].map(|side| bound(json, &kind, side).unwrap());
            assert!(min <= truth && truth <= max, "{json}");
        }
    }

    #[test]
    fn whole_numbers_stay_exact_and_nonsense_is_unknown() {
        assert_eq!(bound("9007199254740993", &Type::Long, Side::Max), Some(Value::Int(9_007_199_254_740_993)));
        for (json, kind) in [("7", Type::String), (r#""soon""#, Type::Date), ("{}", Type::Long), ("null", Type::Double)]
        {
            assert_eq!(bound(json, &kind, Side::Min), None, "{json}");
        }
    }

    #[test]
    fn nested_fields_are_found_by_their_path() {
        let statistics = Statistics::parse(Some(r#"{"nullCount": {"a": {"b": 4}, "a.b": 5}}"#));
        assert_eq!([&["a", "b"][..], &["a.b"], &["a"]].map(|path| statistics.nulls(path)), [Some(4), Some(5), None]);
    }
}
