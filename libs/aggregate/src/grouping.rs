//! What is aggregated, and how its rows are laid out before and after.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use deltasplit_common::{Error, Result};

/// The key, in the input schema's metadata, under which the aggregations are listed.
const AGGREGATIONS: &str = "deltasplit.aggregations";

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
    /// That of the results.
    pub schema: SchemaRef,
    pub aggregations: Vec<Aggregation>,
}

impl Grouping {
    pub fn new(schema: SchemaRef, aggregations: Vec<Aggregation>) -> Self {
        Self { schema, aggregations }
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
        Arc::new(Schema::new(fields).with_metadata([(AGGREGATIONS.to_owned(), listed)]))
    }

    /// Undoes `input_schema`.
    pub fn of_input(input: &Schema) -> Result<Self> {
        let listed = input.metadata().get(AGGREGATIONS).and_then(|listed| serde_json::from_str(listed).ok());
        let aggregations: Vec<Aggregation> =
            listed.ok_or_else(|| Error::request("the task's rows do not say how they are to be aggregated"))?;
        let times = aggregations.iter().filter(|aggregation| aggregation.picks()).count();
        let fields = input.fields()[..input.fields().len() - times].to_vec();
        Ok(Self::new(Arc::new(Schema::new(fields)), aggregations))
    }

    pub(crate) fn keys_and_metrics(&self) -> (&[FieldRef], &[FieldRef]) {
        self.schema.fields().split_at(self.schema.fields().len() - self.aggregations.len())
    }

    pub(crate) fn key_converter(&self) -> Result<RowConverter> {
        let keys = self.keys_and_metrics().0.iter();
        Ok(RowConverter::new(keys.map(|field| SortField::new(field.data_type().clone())).collect())?)
    }
}

/// A key's first bytes, as a number in the same order.
#[inline]
pub(crate) fn head(key: &[u8]) -> u128 {
    let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded))
}
