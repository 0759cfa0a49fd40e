//! Aggregators: their declarations, and the value that each row gives them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Float32Type};
use deltasplit_aggregate::Aggregation;
use deltasplit_common::Result;

use crate::expr::{Expression, Frame};
use crate::filter::Filter;
use crate::json::Node;
use crate::value::{Unparseable, Value, parse_double};
use crate::vector::build;

const OUTPUTS: [(&str, DataType); 4] = [
    ("long", DataType::Int64),
    ("double", DataType::Float64),
    ("float", DataType::Float32),
    ("string", DataType::Utf8View),
];
const AGGREGATIONS: [(&str, Aggregation); 5] = [
    ("Sum", Aggregation::Sum),
    ("Min", Aggregation::Min),
    ("Max", Aggregation::Max),
    ("First", Aggregation::First),
    ("Last", Aggregation::Last),
];
const DEFAULT_STRING_BYTES: u64 = 1024;

pub struct Metric {
    pub field: Field,
    pub aggregation: Aggregation,
    /// The aggregator that merges this one's results.
    pub combining_type: String,
    pub max_string_bytes: u64,
    input: Input,
    time_column: Option<String>,
    /// The filters of enclosing `filtered` aggregators. A row counts only if it passes them all.
    filters: Vec<Filter>,
}

enum Input {
    /// A count is a sum of ones.
    One,
    Column(String),
    Expression(Expression),
}

/// What each row of a batch gives a metric.
pub struct Contribution {
    /// The values, in the metric's type. Sums, minima and maxima skip the nulls.
    pub values: ArrayRef,
    /// Only for first and last, which can pick a null value: each row's time, or null if the row is to be skipped.
    pub times: Option<Int64Array>,
}

impl Metric {
    pub fn read(node: &Node) -> Result<Self> {
        let kind = node.text_at("type")?;
        if kind == "filtered" {
            node.keys(&["type", "name", "filter", "aggregator"], &[])?;
            let mut inner = Self::read_named(&node.require("aggregator")?, node.optional("name", Node::text)?)?;
            inner.filters.insert(0, Filter::read(&node.require("filter")?)?);
            return Ok(inner);
        }
        Self::read_named(node, None)
    }

    fn read_named(node: &Node, outer_name: Option<String>) -> Result<Self> {
        let kind = node.text_at("type")?;
        if kind == "filtered" {
            let inner = Self::read(node)?;
            return Ok(Self {
                field: inner.field.clone().with_name(outer_name.unwrap_or(inner.field.name().clone())),
                ..inner
            });
        }
        let all = OUTPUTS.iter().flat_map(|(prefix, output)| {
            AGGREGATIONS.map(|(suffix, aggregation)| (format!("{prefix}{suffix}"), output, aggregation))
        });
        let all: Vec<_> =
            all.filter(|(_, output, aggregation)| aggregation.picks() || **output != DataType::Utf8View).collect();
        let (combining_type, output, aggregation) = (all
            .iter()
            .find(|(name, ..)| name == if kind == "count" { "longSum" } else { &kind }))
        .ok_or_else(|| {
            node.unsupported(
                "aggregator",
                &kind,
                all.iter().map(|(name, ..)| name.as_str()).chain(["count", "filtered"]),
            )
        })?;
        let own: &[&str] = match aggregation {
            _ if kind == "count" => &[],
            Aggregation::First | Aggregation::Last => &["fieldName", "timeColumn", "maxStringBytes"],
            _ => &["fieldName", "expression"],
        };
        node.keys(&[&["type", "name"], own].concat(), &[])?;
        let input = match node.get("expression").filter(|_| !aggregation.picks()) {
            _ if kind == "count" => Input::One,
            Some(_) if node.get("fieldName").is_some() => {
                return Err(node.error("give \"fieldName\" or \"expression\", not both"));
            }
            Some(expression) => Input::Expression(Expression::read(&expression)?),
            None => Input::Column(node.text_at("fieldName")?),
        };
        Ok(Self {
            field: Field::new(outer_name.map_or_else(|| node.text_at("name"), Ok)?, (*output).clone(), true),
            aggregation: *aggregation,
            combining_type: combining_type.clone(),
            max_string_bytes: node
                .optional("maxStringBytes", |bytes| bytes.at_least(0))?
                .unwrap_or(DEFAULT_STRING_BYTES),
            input,
            time_column: node.optional("timeColumn", Node::text)?.filter(|_| aggregation.picks()),
            filters: Vec::new(),
        })
    }

    /// The columns and transforms that it reads.
    pub fn names(&self) -> Vec<&str> {
        let mut names = match &self.input {
            Input::One => Vec::new(),
            Input::Column(name) => vec![name.as_str()],
            Input::Expression(expression) => expression.names(),
        };
        names.extend(self.time_column.as_deref().into_iter().chain(self.filters.iter().flat_map(Filter::names)));
        names
    }

    /// Computes what the `kept` rows give this metric, and leaves the others arbitrary. Calls `failed` with each value
    /// that cannot be converted and is skipped.
    pub fn contribution(
        &self,
        frame: Frame,
        kept: &BooleanBuffer,
        mut failed: impl FnMut(usize, &Value),
    ) -> Result<Contribution> {
        let len = kept.len();
        let mut rows = self
            .filters
            .iter()
            .try_fold(kept.clone(), |rows, filter| filter.truths(frame, &rows).map(|[yes, _]| yes))?;
        let input = match &self.input {
            Input::One if self.filters.is_empty() => {
                return Ok(Contribution { values: Arc::new(Int64Array::from_value(1, len)), times: None });
            }
            Input::One => {
                return Ok(Contribution {
                    values: Arc::new(Int64Array::from_iter_values(rows.iter().map(i64::from))),
                    times: None,
                });
            }
            Input::Column(name) => (frame.column)(name, &rows)?,
            Input::Expression(expression) => expression.evaluate(frame, &rows)?,
        };
        let whole: Option<ArrayRef> = match self.field.data_type() {
            DataType::Int64 => input.truncated(len).map(|longs| Arc::new(longs) as _),
            DataType::Float64 => input.doubles(len).map(|doubles| Arc::new(doubles) as _),
            DataType::Float32 => {
                input.doubles(len).map(|doubles| Arc::new(doubles.unary::<_, Float32Type>(|value| value as f32)) as _)
            }
            _ => None,
        };
        let mut values = match whole {
            Some(values) => values,
            None => {
                let mut converted = vec![Value::Null; len];
                rows = crate::expr::among(&rows, |row| {
                    let value = input.value(row);
                    self.convert(&value)
                        .map(|number| converted[row] = number)
                        .inspect_err(|_| failed(row, &value))
                        .is_ok()
                });
                build(&converted.iter().collect::<Vec<_>>(), &self.field)?
            }
        };
        if !self.filters.is_empty() {
            values = arrow::compute::nullif(&values, &BooleanArray::new(!&rows, None))?;
        }
        if !self.aggregation.picks() {
            return Ok(Contribution { values, times: None });
        }
        let clock = (frame.column)(self.time_column.as_deref().unwrap_or(crate::TIME), &rows)?;
        let times: Int64Array = (0..len).map(|row| clock.value(row).as_long().filter(|_| rows.value(row))).collect();
        if let Some(nulls) = times.nulls() {
            values = arrow::compute::nullif(&values, &BooleanArray::new(!nulls.inner(), None))?;
        }
        Ok(Contribution { values, times: Some(times) })
    }

    fn convert(&self, value: &Value) -> Result<Value, Unparseable> {
        match (value, self.field.data_type()) {
            (Value::Null, _) => Ok(Value::Null),
            (_, DataType::Utf8View) => {
                let text = value.as_text().unwrap_or_default();
                Ok(Value::Text(text[..text.floor_char_boundary(self.max_string_bytes as usize)].to_owned()))
            }
            (Value::Text(text), _) => {
                let text = text.trim().replace(',', "");
                text.parse().ok().map(Value::Long).or_else(|| parse_double(&text).map(Value::Double)).ok_or(Unparseable)
            }
            (Value::Boolean(_) | Value::List(_) | Value::Object(_), _) => Err(Unparseable),
            (number, DataType::Int64) => number.as_long().map(Value::Long).ok_or(Unparseable),
            (number, _) => Ok(number.clone()),
        }
    }
}

impl Contribution {
    pub fn filtered(&self, filter: &arrow::compute::FilterPredicate) -> Result<Self> {
        let times = self
            .times
            .as_ref()
            .map(|times| filter.filter(times).map(|times| Int64Array::from(times.to_data())))
            .transpose()?;
        Ok(Self { values: filter.filter(&self.values)?, times })
    }
}
