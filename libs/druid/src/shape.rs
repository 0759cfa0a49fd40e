//! One batch through a spec: timestamp, transforms, row filter, intervals, dimensions, metrics.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use chrono::Datelike;
use deltasplit_aggregate::Grouping;
use deltasplit_common::schema::{Schema, Type};
use deltasplit_common::{Error, Result, names};
use deltasplit_proto::{Counters, ParseError};

use crate::TIME;
use crate::dimension::{Dimension, Handling, Kind};
use crate::expr::{Frame, among};
use crate::metric::Contribution;
use crate::spec::{DataSchema, Discovery, Spec, Tuning};
use crate::time::{Granularity, RANGE, Zone, parse_lenient};
use crate::value::Value;
use crate::vector::{self, Vector, mapped_type};

const MAX_SAVED_INPUT_BYTES: usize = 1000;

/// A spec bound to the columns that are read for it.
pub struct Ingestion {
    pub data: DataSchema,
    pub tuning: Tuning,
    /// The dimensions that the spec lists, followed by those that were discovered.
    pub(crate) dimensions: Vec<Dimension>,
    schema: SchemaRef,
    this_year: i64,
}

/// The rows that are kept, before any rollup.
pub struct Shaped {
    /// `__time` and the dimensions.
    pub(crate) keys: Vec<ArrayRef>,
    pub(crate) metrics: Vec<Contribution>,
    pub(crate) kept: BooleanBuffer,
    /// The error messages of the rows without a usable time, by input row.
    pub(crate) unparseable: BTreeMap<usize, String>,
    pub counters: Counters,
    pub parse_errors: Vec<ParseError>,
    pub saw_zone_name: bool,
}

impl Shaped {
    /// The rows as a rollup takes them. `schema` is the grouping's input schema.
    pub fn to_rollup_input(&self, schema: SchemaRef) -> Result<RecordBatch> {
        let values = self.metrics.iter().map(|metric| metric.values.clone());
        let times = self.metrics.iter().filter_map(|metric| Some(Arc::new(metric.times.clone()?) as ArrayRef));
        Ok(RecordBatch::try_new(schema, self.keys.iter().cloned().chain(values).chain(times).collect())?)
    }
}

impl Ingestion {
    /// Binds `spec` to `table`, which must have at least the columns that `DataSchema::columns` chose.
    pub fn new(spec: Spec, table: &Schema, now_micros: i64) -> Result<Self> {
        let data = spec.data.ok_or_else(|| Error::request("the spec has no dataSchema"))?;
        let kind = if matches!(data.discovery, Some(Discovery::Auto)) {
            Kind::Auto(None)
        } else {
            Kind::String(Handling::SortedArray)
        };
        let discovered =
            data.discovered(table).into_iter().map(|name| Dimension { name: name.to_owned(), kind: kind.clone() });
        let dimensions: Vec<_> = data.dimensions.iter().cloned().chain(discovered).collect();
        let types: HashMap<_, _> = table.fields.iter().map(|field| (field.name.as_str(), &field.kind)).collect();
        let of_column = |name: &str| {
            if name == TIME { Type::Long } else { types.get(name).map_or(Type::Void, |kind| mapped_type(kind)) }
        };
        let of_input =
            |name: &str| data.transform(name).map_or_else(|| of_column(name), |transform| transform.kind(&of_column));
        let fields = std::iter::once(Type::Timestamp.arrow_field(TIME))
            .chain(dimensions.iter().map(|dimension| dimension.field(&of_input(&dimension.name))))
            .chain(data.metrics.iter().map(|metric| metric.field.clone()));
        let schema = Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>()));
        let this_year = chrono::DateTime::from_timestamp_micros(now_micros).unwrap_or_default().year().into();
        Ok(Self { data, tuning: spec.tuning, dimensions, schema, this_year })
    }

    /// The output's schema: `__time`, the dimensions, then the metrics.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The output rows of a spec without rollup, in which each row is aggregated alone.
    pub fn rows(&self, shaped: Shaped) -> Result<RecordBatch> {
        let columns = shaped.keys.into_iter().chain(shaped.metrics.into_iter().map(|metric| metric.values));
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect())?)
    }

    /// How a rollup groups and aggregates this spec's rows.
    pub fn grouping(&self) -> Grouping {
        Grouping::new(self.schema.clone(), self.data.metrics.iter().map(|metric| metric.aggregation).collect())
    }

    /// Applies the spec to one batch of the table's rows, short of any rollup.
    pub fn shape(&self, batch: &RecordBatch) -> Result<Shaped> {
        let (data, len, mut saw_zone_name) = (&self.data, batch.num_rows(), false);
        let columns = Columns::new(batch);
        let source = columns.get(&data.timestamp.column)?;
        let parsed = data.timestamp.parse(&source, len, self.this_year, &mut saw_zone_name);
        let input = |name: &str, _: &BooleanBuffer| {
            if name == TIME { Ok(Vector::Long(parsed.clone())) } else { columns.get(name) }
        };
        let raw = Frame { column: &input, this_year: self.this_year };
        let time = match data.transform(TIME) {
            Some(transform) => as_times(&transform.evaluate(raw, &present(&parsed))?, &present(&parsed)),
            None => parsed.clone(),
        };
        let timed = present(&time);

        let transformed = Transformed { data, raw, time: &time, results: RefCell::default() };
        let lookup = |name: &str, rows: &BooleanBuffer| transformed.get(name, rows);
        let frame = Frame { column: &lookup, ..raw };
        let mut kept = data
            .filter
            .as_ref()
            .map_or(Ok(timed.clone()), |filter| filter.truths(frame, &timed).map(|[yes, _]| yes))?;
        if !data.intervals.is_empty() {
            kept = among(&kept, |row| self.interval_of(time.value(row)).is_some());
        }

        // Only as many messages are made as anyone will read.
        let described = if self.tuning.log_parse_errors { len } else { self.tuning.saved_parse_errors.max(1) };
        let (mut flawed, mut messages) = (vec![false; len], BTreeMap::new());
        let mut flaw = |row: usize, name: &str, value: &Value, kind: &dyn std::fmt::Display| {
            if !std::mem::replace(&mut flawed[row], true) && messages.len() < described {
                messages.insert(row, format!("{name}: {} cannot be read as {kind}", quoted(value)));
            }
        };
        let mut keys: Vec<ArrayRef> = vec![Arc::new(self.floored(&time, &kept))];
        for (dimension, field) in self.dimensions.iter().zip(&self.schema.fields()[1..]) {
            let values = lookup(&dimension.name, &kept)?;
            keys.push(dimension.convert(&values, field, &kept, |row| {
                flaw(row, &dimension.name, &values.value(row), &vector::druid_type(field))
            })?);
        }
        let contribute = |metric: &crate::metric::Metric| {
            metric.contribution(frame, &kept, |row, value| flaw(row, metric.field.name(), value, &"a number"))
        };
        let mut metrics = data.metrics.iter().map(contribute).collect::<Result<Vec<_>>>()?;
        let kept_rows = kept.count_set_bits();
        if kept_rows < len {
            let filter = FilterBuilder::new(&BooleanArray::new(kept.clone(), None)).optimize().build();
            keys = keys.iter().map(|key| filter.filter(key)).collect::<Result<_, _>>()?;
            metrics = metrics.iter().map(|metric| metric.filtered(&filter)).collect::<Result<_>>()?;
        }

        let why = |row: usize| match parsed.is_null(row) {
            true => format!("{}: {} cannot be read as a timestamp", data.timestamp.column, quoted(&source.value(row))),
            false => "the __time transform gave no time".to_owned(),
        };
        let unparseable: BTreeMap<_, _> = (!&timed).set_indices().take(described).map(|row| (row, why(row))).collect();
        let describe = |(row, message): (&usize, &String)| {
            let mut input = columns.row_json(*row)?.to_string();
            input.truncate(input.floor_char_boundary(MAX_SAVED_INPUT_BYTES));
            Ok(ParseError {
                input,
                message: message.clone(),
                unparseable: !timed.value(*row),
                at_ms: chrono::Utc::now().timestamp_millis(),
            })
        };
        let parse_errors = unparseable.iter().chain(&messages).take(described).map(describe).collect::<Result<_>>()?;
        let with_error = flawed.iter().filter(|flawed| **flawed).count();
        let counters = Counters {
            processed: (kept_rows - with_error) as u64,
            processed_with_error: with_error as u64,
            thrown_away: (timed.count_set_bits() - kept_rows) as u64,
            unparseable: time.null_count() as u64,
        };
        Ok(Shaped { keys, metrics, kept, unparseable, counters, parse_errors, saw_zone_name })
    }

    fn interval_of(&self, at: i64) -> Option<&std::ops::Range<i64>> {
        let intervals = &self.data.intervals;
        intervals
            .get(intervals.partition_point(|interval| interval.end <= at))
            .filter(|interval| interval.contains(&at))
    }

    /// Each row's `__time`: its time floored to the query granularity, but no earlier than its time chunk's start.
    fn floored(&self, time: &Int64Array, kept: &BooleanBuffer) -> TimestampMicrosecondArray {
        let micros: Vec<i64> = if matches!(self.data.query_granularity, Granularity::Fixed { millis: 1, .. }) {
            time.values().iter().map(|millis| millis.wrapping_mul(1000)).collect()
        } else if let (Granularity::Fixed { millis, origin }, Some(Granularity::Fixed { millis: chunk, origin: start })) =
            (&self.data.query_granularity, &self.data.segment_granularity)
            && chunk % millis == 0
            && (start - origin) % millis == 0
        {
            // The buckets line up with the chunks, so none starts before its chunk. A null time may hold any number,
            // hence the clamp.
            let floor = floor_to(*millis, *origin);
            let start = |at: &i64| floor((*at).clamp(RANGE.start, RANGE.end));
            time.values().iter().map(start).map(|start| if start > RANGE.start { start * 1000 } else { 0 }).collect()
        } else {
            let (mut floor, mut chunk) = (
                self.data.query_granularity.floorer(),
                self.data.segment_granularity.as_ref().map(Granularity::floorer),
            );
            let mut start = |at: i64| {
                let chunk = chunk.as_mut().map_or_else(
                    || self.interval_of(at).map_or(RANGE.start, |interval| interval.start),
                    |chunk| chunk(at),
                );
                Some(floor(at).max(chunk)).filter(|start| *start > RANGE.start).unwrap_or(0)
            };
            (0..time.len()).map(|row| if kept.value(row) { start(time.value(row)) * 1000 } else { 0 }).collect()
        };
        TimestampMicrosecondArray::from(micros).with_timezone("UTC")
    }
}

/// A batch's columns as Druid sees them, each mapped when it is first asked for.
pub(crate) struct Columns<'a> {
    batch: &'a RecordBatch,
    positions: HashMap<&'a str, usize>,
    mapped: RefCell<Vec<Option<Vector>>>,
}

impl<'a> Columns<'a> {
    pub fn new(batch: &'a RecordBatch) -> Self {
        let positions =
            batch.schema_ref().fields().iter().enumerate().map(|(at, field)| (field.name().as_str(), at)).collect();
        Self { batch, positions, mapped: RefCell::new(vec![None; batch.num_columns()]) }
    }

    fn get(&self, name: &str) -> Result<Vector> {
        let Some(&at) = self.positions.get(name) else { return Ok(Vector::Constant(Value::Null)) };
        match &mut self.mapped.borrow_mut()[at] {
            Some(vector) => Ok(vector.clone()),
            empty => {
                Ok(empty.insert(Vector::of_column(self.batch.schema_ref().field(at), self.batch.column(at))?).clone())
            }
        }
    }

    pub fn row_json(&self, row: usize) -> Result<serde_json::Value> {
        let names = self.batch.schema_ref().fields().iter().map(|field| field.name());
        names.map(|name| Ok((name.clone(), self.get(name)?.value(row).to_json()))).collect()
    }
}

/// The columns with the transforms on top. A transform is evaluated only on rows that it is asked about.
struct Transformed<'a> {
    data: &'a DataSchema,
    raw: Frame<'a>,
    time: &'a Int64Array,
    /// Each transform's result so far, with the rows for which it has been evaluated.
    results: RefCell<HashMap<String, (Vector, BooleanBuffer)>>,
}

impl Transformed<'_> {
    fn get(&self, name: &str, rows: &BooleanBuffer) -> Result<Vector> {
        if name == TIME {
            return Ok(Vector::Long(self.time.clone()));
        }
        let Some(transform) = self.data.transform(name) else { return (self.raw.column)(name, rows) };
        let rows = match self.results.borrow().get(name) {
            Some((result, known)) if !(rows & &!known).has_true() => return Ok(result.clone()),
            Some((_, known)) => rows | known,
            None => rows.clone(),
        };
        let result = transform.evaluate(self.raw, &rows)?;
        self.results.borrow_mut().insert(name.to_owned(), (result.clone(), rows));
        Ok(result)
    }
}

/// Rounds a time within `RANGE` down to a bucket's start, by multiplying: dividing takes several times as long.
fn floor_to(millis: i64, origin: i64) -> impl Fn(i64) -> i64 {
    let (base, inverse) = (RANGE.start - (RANGE.start - origin).rem_euclid(millis), u64::MAX / millis as u64);
    move |at| {
        let since = at.wrapping_sub(base) as u64;
        // The quotient is right, or one too low.
        let rest = since - ((u128::from(since) * u128::from(inverse)) >> 64) as u64 * millis as u64;
        at - rest.min(rest.wrapping_sub(millis as u64)) as i64
    }
}

fn present(times: &Int64Array) -> BooleanBuffer {
    times.nulls().map_or_else(|| BooleanBuffer::new_set(times.len()), |nulls| nulls.inner().clone())
}

fn as_times(vector: &Vector, rows: &BooleanBuffer) -> Int64Array {
    let millis = |value: Value| value.as_long().or_else(|| parse_lenient(&value.as_text()?, &Zone::default()));
    (0..rows.len())
        .map(|row| rows.value(row).then(|| millis(vector.value(row)))?.filter(|millis| RANGE.contains(millis)))
        .collect()
}

fn quoted(value: &Value) -> String {
    value.as_text().map_or("null".to_owned(), |text| format!("\"{}\"", names::excerpt(&text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flooring_agrees_with_dividing() {
        for (millis, origin) in [(2, 0), (7, 3), (1000, -1), (86_400_000, 3_600_000), (1 << 55, 12_345)] {
            let near =
                [RANGE.start + 2, origin, origin + millis.min(RANGE.end / 2), RANGE.end - 2].map(|at| at - 2..=at + 2);
            let scattered = (0..10_000i64).map(|n| n.wrapping_mul(0x1e37_79b9_7f4a_7c15) % RANGE.end);
            for at in near.into_iter().flatten().chain(scattered) {
                assert_eq!(floor_to(millis, origin)(at), at - (at - origin).rem_euclid(millis), "{at} to {millis}");
            }
        }
    }
}
