//! What a column's sketch says, as JSON.

use bytes::Bytes;
use deltasplit_common::schema::Type;
use deltasplit_common::text;
use deltasplit_common::value::Value;
use deltasplit_proto::{ColumnSketch, SketchEntry};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::key::{self, MAX_KEY_BYTES};

const QUANTILES_PERCENT: [u64; 7] = [1, 5, 25, 50, 75, 95, 99];
const COMMONEST: usize = 5;
const BINS: usize = 16;
/// A value that was drawn less often than this may have been drawn by luck.
const MIN_DRAWS: u64 = 10;

#[derive(Serialize)]
pub struct Summary {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    nulls: u64,
    min: Option<Box<RawValue>>,
    max: Option<Box<RawValue>>,
    distinct: Option<u64>,
    /// If not, `distinct` and the members after this one are estimates.
    is_exact: bool,
    quantiles: Vec<Quantile>,
    commonest: Vec<Common>,
    histogram: Option<Histogram>,
}

#[derive(Serialize)]
struct Quantile {
    percent: u64,
    value: Box<RawValue>,
}

#[derive(Serialize)]
struct Common {
    value: Box<RawValue>,
    rows: u64,
}

/// Bins of equal width, from the least finite value to at least the greatest.
#[derive(Serialize)]
struct Histogram {
    from: Box<RawValue>,
    to: Box<RawValue>,
    rows: Vec<u64>,
}

/// Keys in their order, each with a weight: the number of its rows, or of the times that it was drawn.
struct Distribution {
    keys: Vec<(Bytes, u64)>,
    weight: u64,
    /// How many rows the whole weight stands for.
    rows: u64,
}

impl Summary {
    pub fn of(name: String, kind: &Type, sketch: ColumnSketch, capacity: usize) -> Self {
        let ColumnSketch { nulls, values, bounds, by_value, by_row } = sketch;
        let is_exact = by_value.len() <= capacity;
        let distinct = match by_value.get(capacity) {
            // Hashes are uniform, so the share of their range that the lowest fill is the share of the values they are.
            Some(next) => {
                ((capacity as f64 * 2f64.powi(64) / next.hash as f64) as u64).min(values).max(capacity as u64 + 1)
            }
            None => by_value.len() as u64,
        };
        let distribution =
            if is_exact { Distribution::new(by_value, values) } else { Distribution::drawn(by_row, values) };
        let spell = |key: &Bytes| spell(key, kind);
        let quantile = |percent| Some(Quantile { percent, value: spell(distribution.quantile(percent)?) });
        let common = |(key, rows)| Common { value: spell(key), rows };
        let has_scale = !matches!(kind, Type::String | Type::Binary | Type::Boolean);
        Self {
            name,
            kind: kind.to_string(),
            nulls,
            min: bounds.first().map(spell),
            max: bounds.last().map(spell),
            distinct: kind.is_primitive().then_some(distinct),
            is_exact,
            quantiles: QUANTILES_PERCENT.into_iter().filter(|_| has_scale).filter_map(quantile).collect(),
            commonest: distribution.commonest(if is_exact { 1 } else { MIN_DRAWS }).map(common).collect(),
            histogram: has_scale.then(|| distribution.histogram(&bounds, kind)).flatten(),
        }
    }
}

impl Distribution {
    fn new(entries: Vec<SketchEntry>, rows: u64) -> Self {
        let mut keys: Vec<_> = entries.into_iter().map(|entry| (entry.value, entry.rows)).collect();
        keys.sort_unstable();
        Self { weight: keys.iter().map(|(_, weight)| weight).sum(), keys, rows }
    }

    /// From a sample of rows, in which a value can come many times.
    fn drawn(entries: Vec<SketchEntry>, rows: u64) -> Self {
        let mut drawn = Self::new(entries, rows);
        // Long values that start alike need not be the same.
        let is_same = |a: &(Bytes, u64), b: &(Bytes, u64)| a.0 == b.0 && a.0.len() <= MAX_KEY_BYTES;
        let joined =
            drawn.keys.chunk_by(is_same).map(|same| (same[0].0.clone(), same.iter().map(|(_, weight)| weight).sum()));
        drawn.keys = joined.collect();
        drawn
    }

    fn to_rows(&self, weight: u64) -> u64 {
        (u128::from(weight) * u128::from(self.rows) / u128::from(self.weight.max(1))) as u64
    }

    /// The least value that at least this share of the rows are no greater than.
    fn quantile(&self, percent: u64) -> Option<&Bytes> {
        let mut weight_so_far = 0;
        let reaches = |(_, weight): &&(Bytes, u64)| {
            weight_so_far += u128::from(*weight);
            weight_so_far * 100 >= u128::from(self.weight) * u128::from(percent)
        };
        self.keys.iter().find(reaches).map(|(key, _)| key)
    }

    /// Among equally common values, the least come first.
    fn commonest(&self, min_weight: u64) -> impl Iterator<Item = (&Bytes, u64)> {
        let mut keys: Vec<_> = self.keys.iter().filter(|(_, weight)| *weight >= min_weight).collect();
        keys.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        keys.into_iter().take(COMMONEST).map(|(key, weight)| (key, self.to_rows(*weight)))
    }

    /// Of the finite values. Nothing unless there are two different ones.
    fn histogram(&self, bounds: &[Bytes], kind: &Type) -> Option<Histogram> {
        let is_finite = |key: &&Bytes| !matches!(key::to_value(key, kind), Value::Float(value) if !value.is_finite());
        let known = || self.keys.iter().map(|(key, _)| key).chain(bounds).filter(is_finite);
        let (from, to) = known().min().zip(known().max()).filter(|(from, to)| from != to)?;
        let bin_of = |key: &Bytes| match [from, key, to].map(|key| key::to_value(key, kind)) {
            // In halves, so that the distance between the extremes of the type does not overflow.
            [Value::Float(from), Value::Float(value), Value::Float(to)] => {
                (((value / 2.0 - from / 2.0) / (to / 2.0 - from / 2.0) * BINS as f64) as usize).min(BINS - 1)
            }
            // Each bin spans as many whole numbers, or evenly spread ones would show gaps and spikes.
            [Value::Int(from), Value::Int(value), Value::Int(to)] => {
                (value.abs_diff(from) / (to.abs_diff(from) / BINS as u128 + 1)) as usize
            }
            _ => 0,
        };
        let mut weights = vec![0; bin_of(to) + 1];
        for (key, weight) in self.keys.iter().filter(|(key, _)| is_finite(&key)) {
            weights[bin_of(key)] += weight;
        }
        let rows = weights.into_iter().map(|weight| self.to_rows(weight)).collect();
        Some(Histogram { from: spell(from, kind), to: spell(to, kind), rows })
    }
}

/// As NDJSON output would have the value. One that was cut ends in an ellipsis.
fn spell(key: &[u8], kind: &Type) -> Box<RawValue> {
    let is_cut = key.len() > MAX_KEY_BYTES;
    let value = key::to_value(&key[..key.len().min(MAX_KEY_BYTES)], kind);
    let mut text = Vec::new();
    match (&value, kind) {
        (Value::Float(value), Type::Float) => text::float(*value as f32, &mut text),
        _ => text.extend(text::of_value(&value, kind).into_bytes()),
    }
    let text = String::from_utf8_lossy(&text);
    let text = if is_cut { format!("{}…", text.trim_end_matches('\u{fffd}')) } else { text.into_owned() };
    let is_bare = *kind == Type::Boolean || kind.is_float() || kind.exact_scale().is_some();
    let bare = is_bare.then(|| RawValue::from_string(text.clone()).ok()).flatten();
    bare.unwrap_or_else(|| to_raw_value(&text).expect("any string is JSON"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Array, Float64Array, Int64Array, StringViewArray};
    use serde_json::{Value as Json, json};

    use super::super::sketch::Sketch;
    use super::*;

    fn summary(array: impl Array + 'static, kind: Type, capacity: usize) -> Json {
        let mut sketch = Sketch::new(capacity);
        sketch.add(&(Arc::new(array) as _), 1);
        let text = serde_json::to_string(&Summary::of("c".to_owned(), &kind, sketch.finish(), capacity)).unwrap();
        serde_json::from_str(&text).unwrap()
    }

    #[test]
    fn a_column_is_exact_up_to_the_capacity_and_says_so_beyond() {
        let column = || Int64Array::from(vec![Some(4), Some(1), None, Some(4), Some(2)]);
        let exact = summary(column(), Type::Long, 3);
        assert_eq!([&exact["is_exact"], &exact["distinct"], &exact["nulls"]], [&json!(true), &json!(3), &json!(1)]);
        assert_eq!(exact["quantiles"][3], json!({"percent": 50, "value": 2}));
        assert_eq!(exact["commonest"][0], json!({"value": 4, "rows": 2}));
        assert_eq!(exact["histogram"], json!({"from": 1, "to": 4, "rows": [1, 1, 0, 2]}));
        assert_eq!(summary(column(), Type::Long, 2)["is_exact"], false);
    }

    #[test]
    fn infinities_and_nan_are_values_but_have_no_bin() {
        let floats = Float64Array::from(vec![f64::NAN, f64::MIN, f64::MAX, f64::NEG_INFINITY]);
        let found = summary(floats, Type::Double, 8);
        assert_eq!([&found["min"], &found["max"]], ["-Infinity", "NaN"]);
        let bins = found["histogram"]["rows"].as_array().unwrap();
        assert_eq!([&bins[0], &bins[1], &bins[BINS - 1]], [1, 0, 1]);
    }

    #[test]
    fn long_texts_are_cut_between_characters_and_still_told_apart() {
        let long = |end: &str| format!("a{}{end}", "é".repeat(100));
        let found = summary(StringViewArray::from(vec![long("x"), long("y")]), Type::String, 8);
        assert_eq!((&found["distinct"], &found["max"]), (&json!(2), &json!(format!("a{}…", "é".repeat(63)))));
    }
}
