//! What is aggregated, and how its rows are laid out before and after.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use deltasplit_common::{Error, Result};

/// The key, in the input schema's metadata, under which the aggregations are listed.
const AGGREGATIONS: &str = "deltasplit.aggregations";
/// Present in that metadata unless the grouping `repeats_keys`.
const DISTINCT_KEYS: &str = "deltasplit.distinct_keys";
const BUCKET_KEYS: &str = "deltasplit.bucket_keys";

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Aggregation {
    Sum,
    Min,
    Max,
    First,
    Last,
}

impl Aggregation {
    /// Whether it keeps one row's value, chosen by time.
    pub fn picks(self) -> bool {
        matches!(self, Self::First | Self::Last)
    }
}

/// The keys to group by, and then one metric for each aggregation.
///
/// A metric is a long, a double or a float. First and last also take strings.
#[derive(Debug, PartialEq)]
pub struct Grouping {
    /// The schema of the results.
    pub schema: SchemaRef,
    pub aggregations: Vec<Aggregation>,
    /// False if nearly every row has a key of its own, so that looking for known keys first would only cost memory.
    pub repeats_keys: bool,
    /// If set, only this many of the first keys choose a group's bucket.
    pub bucket_keys: Option<usize>,
}

impl Grouping {
    pub fn new(schema: SchemaRef, aggregations: Vec<Aggregation>) -> Self {
        Self { schema, aggregations, repeats_keys: true, bucket_keys: None }
    }

    /// The schema of the rows that go in: that of the results, and then a time for each first and last.
    ///
    /// A row whose time is null gives that metric nothing. The schema's metadata lists the aggregations, so
    /// whoever is given such rows needs to know nothing else to aggregate them.
    pub fn input_schema(&self) -> SchemaRef {
        let picks = self.aggregations.iter().filter(|aggregation| aggregation.picks());
        let times = picks.map(|_| Arc::new(Field::new("time", DataType::Int64, true)));
        let fields: Vec<_> = self.schema.fields().iter().cloned().chain(times).collect();
        let listed = serde_json::json!(self.aggregations).to_string();
        let distinct = (!self.repeats_keys).then(|| (DISTINCT_KEYS.to_owned(), String::new()));
        let metadata: HashMap<_, _> = distinct
            .into_iter()
            .chain(self.bucket_keys.map(|count| (BUCKET_KEYS.to_owned(), count.to_string())))
            .chain([(AGGREGATIONS.to_owned(), listed)])
            .collect();
        Arc::new(Schema::new(fields).with_metadata(metadata))
    }

    /// Recovers the grouping from a schema that `input_schema` made.
    pub fn of_input(input: &Schema) -> Result<Self> {
        let listed = input.metadata().get(AGGREGATIONS).and_then(|listed| serde_json::from_str(listed).ok());
        let aggregations: Vec<Aggregation> =
            listed.ok_or_else(|| Error::request("the task's rows do not say how they are to be aggregated"))?;
        let times = aggregations.iter().filter(|aggregation| aggregation.picks()).count();
        let fields = input.fields()[..input.fields().len() - times].to_vec();
        let repeats_keys = !input.metadata().contains_key(DISTINCT_KEYS);
        let bucket_keys = input.metadata().get(BUCKET_KEYS).and_then(|count| count.parse().ok());
        Ok(Self { schema: Arc::new(Schema::new(fields)), aggregations, repeats_keys, bucket_keys })
    }

    pub(crate) fn keys_and_metrics(&self) -> (&[FieldRef], &[FieldRef]) {
        self.schema.fields().split_at(self.schema.fields().len() - self.aggregations.len())
    }

    pub(crate) fn key_converter(&self) -> Result<RowConverter> {
        self.converter_of_first(usize::MAX)
    }

    pub(crate) fn converter_of_first(&self, count: usize) -> Result<RowConverter> {
        let keys = self.keys_and_metrics().0.iter().take(count);
        Ok(RowConverter::new(keys.map(|field| SortField::new(field.data_type().clone())).collect())?)
    }
}

/// A key's first 16 bytes as a number, which sorts as those bytes do and is cheaper to compare.
#[inline]
pub(crate) fn head(key: &[u8]) -> u128 {
    let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded))
}
