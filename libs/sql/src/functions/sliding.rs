//! Computes an aggregate anew for each position of a frame that slides.
//!
//! DataFusion takes the rows that leave the frame out of its running result. For floats that is wrong: a NaN never
//! leaves, and a large value takes the small ones' digits with it. Some aggregates cannot take rows out at all.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

pub fn over_sliding_frame(aggregate: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    match aggregate.name() {
        "count" | "min" | "max" => aggregate,
        _ => Arc::new(Sliding(aggregate).into()),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding(Arc<AggregateUDF>);

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, layouts: &[DataType]) -> Result<DataType> {
        self.0.return_type(layouts)
    }

    fn coerce_types(&self, layouts: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(layouts)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if self.name() == "sum" && call.return_type().is_decimal() {
            return self.0.create_sliding_accumulator(call);
        }
        let aggregate = AggregateExprBuilder::new(self.0.clone(), call.exprs.to_vec())
            .schema(Arc::new(call.schema.clone()))
            .alias(call.name)
            .build()?;
        Ok(Box::new(Frame { aggregate, columns: Vec::new() }))
    }
}

#[derive(Debug)]
struct Frame {
    aggregate: AggregateFunctionExpr,
    columns: Vec<ArrayRef>,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, entering: &[ArrayRef]) -> Result<()> {
        let longer =
            |(at, new): (usize, &ArrayRef)| self.columns.get(at).map_or(Ok(new.clone()), |old| concat(&[old, new]));
        self.columns = entering.iter().enumerate().map(longer).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn retract_batch(&mut self, leaving: &[ArrayRef]) -> Result<()> {
        for (column, gone) in self.columns.iter_mut().zip(leaving) {
            *column = column.slice(gone.len(), column.len() - gone.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut fresh = self.aggregate.create_accumulator()?;
        if !self.columns.is_empty() {
            fresh.update_batch(&self.columns)?;
        }
        fresh.evaluate()
    }

    fn size(&self) -> usize {
        self.columns.iter().map(|column| column.get_array_memory_size()).sum()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        datafusion::common::internal_err!("a window has no partial result")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }
}
