//! An expression with its Spark type, and the one kind of function in which we give DataFusion our own code.
//!
//! Binding casts every argument itself, so DataFusion's rules of coercion find nothing left to do.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use deltasplit_common::Result;

use crate::errors::{Ours, bad_value, external};
use crate::types::Kind;
use crate::value::{Value, array_of, values_of};

/// For one function's results in one batch, which no memory pool sees.
const MAX_RESULT_BYTES: usize = 512 << 20;

#[derive(Clone, Debug)]
pub struct Typed {
    pub expr: Expr,
    pub kind: Kind,
}

/// A constant argument is an array of one value. Any other has a value for each of the `rows`.
type Run = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

pub struct Kernel {
    /// With the types, it must tell this kernel from any that computes something else.
    name: String,
    kinds: Vec<Kind>,
    result: Kind,
    signature: Signature,
    run: Box<Run>,
}

impl Typed {
    pub fn new(expr: Expr, kind: Kind) -> Self {
        Self { expr, kind }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, Kind::Boolean)
    }

    pub fn literal<'a>(value: impl Into<Value<'a>>, kind: Kind) -> Result<Self> {
        let array = array_of(&[&value.into()], &kind)?;
        Ok(Self::new(lit(ScalarValue::try_from_array(&array, 0).ours()?), kind))
    }

    pub fn null(kind: Kind) -> Result<Self> {
        Self::literal(Value::Null, kind)
    }

    /// Its value, if that is known without any row.
    pub fn constant(&self) -> Option<Value<'static>> {
        values_of(&self.expr.as_literal()?.to_array().ok()?).pop().map(Value::into_owned)
    }

    /// A function of whole arrays. If its arguments are constants, so is it, unless it fails on them.
    pub fn vectorised(
        name: &str,
        arguments: Vec<Self>,
        result: Kind,
        run: impl Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let constants: Option<Vec<_>> =
            arguments.iter().map(|argument| argument.expr.as_literal()?.to_array().ok()).collect();
        let folded = constants.and_then(|constants| ScalarValue::try_from_array(&run(&constants, 1).ok()?, 0).ok());
        match folded {
            Some(value) => Self::new(lit(value), result),
            None => Self::call(name, arguments, result, Volatility::Immutable, Box::new(run)),
        }
    }

    /// A function that gives another value each time.
    pub fn random(name: &str, result: Kind, draw: fn() -> Value<'static>) -> Self {
        let kind = result.clone();
        let run = move |_: &[ArrayRef], rows| {
            let values: Vec<_> = std::iter::repeat_with(draw).take(rows).collect();
            array_of(&Vec::from_iter(&values), &kind)
        };
        Self::call(name, Vec::new(), result, Volatility::Volatile, Box::new(run))
    }

    fn call(name: &str, arguments: Vec<Self>, result: Kind, volatility: Volatility, run: Box<Run>) -> Self {
        let (exprs, kinds): (Vec<_>, Vec<_>) = arguments.into_iter().map(|typed| (typed.expr, typed.kind)).unzip();
        let signature =
            if exprs.is_empty() { Signature::nullary(volatility) } else { Signature::variadic_any(volatility) };
        let kernel = Kernel { name: name.to_owned(), kinds, result: result.clone(), signature, run };
        Self::new(ScalarUDF::new_from_impl(kernel).call(exprs), result)
    }

    /// A function of one row's values, which is null if any of them is.
    pub fn by_row<F>(name: &str, arguments: Vec<Self>, result: Kind, row: F) -> Self
    where
        F: for<'a> Fn(&'a [Value<'a>]) -> Result<Value<'a>> + Send + Sync + 'static,
    {
        Self::by_row_with_nulls(name, arguments, result, move |values| {
            if values.iter().any(Value::is_null) { Ok(Value::Null) } else { row(values) }
        })
    }

    pub fn by_row_with_nulls<F>(name: &str, arguments: Vec<Self>, result: Kind, row: F) -> Self
    where
        F: for<'a> Fn(&'a [Value<'a>]) -> Result<Value<'a>> + Send + Sync + 'static,
    {
        Self::by_dyn_row(name, arguments, result, Box::new(row))
    }

    /// Not generic, so that hundreds of functions share one copy of the loop.
    fn by_dyn_row(name: &str, arguments: Vec<Self>, result: Kind, row: Box<RowFunction>) -> Self {
        let (kind, own_name) = (result.clone(), name.to_owned());
        Self::vectorised(name, arguments, result, move |arrays, rows| {
            let mut columns: Vec<_> = arrays.iter().map(|array| values_of(array)).collect();
            let mut cells = Vec::with_capacity(rows * columns.len());
            for index in 0..rows {
                cells.extend(columns.iter_mut().map(|column| match column.len() == rows {
                    true => std::mem::take(&mut column[index]),
                    false => column[0].clone(),
                }));
            }
            let (mut results, mut size_bytes, width) = (Vec::with_capacity(rows), 0, arrays.len());
            for index in 0..rows {
                let value = row(&cells[index * width..][..width])?;
                size_bytes += value.size_bytes();
                check_size(&own_name, size_bytes as i128)?;
                results.push(value);
            }
            array_of(&Vec::from_iter(&results), &kind)
        })
    }
}

type RowFunction = dyn for<'a> Fn(&'a [Value<'a>]) -> Result<Value<'a>> + Send + Sync;

/// Call it before making a value whose size an argument decides.
pub fn check_size(function: &str, size_bytes: i128) -> Result<()> {
    match size_bytes > MAX_RESULT_BYTES as i128 {
        true => Err(bad_value(format_args!(
            "{function} would give more than the limit of {} MiB for one batch of rows; make its values smaller",
            MAX_RESULT_BYTES >> 20
        ))),
        false => Ok(()),
    }
}

/// Repeats a constant argument for each row.
pub fn spread(array: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    match array.len() == rows {
        true => Ok(array.clone()),
        false => ScalarValue::try_from_array(array, 0).and_then(|value| value.to_array_of_size(rows)).ours(),
    }
}

impl Kernel {
    /// The kernel that `expr` calls, with its arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    pub fn kinds(&self) -> (&[Kind], &Kind) {
        (&self.kinds, &self.result)
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.result.arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        // With no rows, a constant that fails must not: it may stand in a branch that no row takes.
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(arrow::array::new_empty_array(&self.result.arrow())));
        }
        let array = |argument: &ColumnarValue| match argument {
            ColumnarValue::Array(array) => Ok(Arc::clone(array)),
            ColumnarValue::Scalar(value) => value.to_array(),
        };
        let arrays = call.args.iter().map(array).collect::<Result<Vec<_>, _>>()?;
        let result = (self.run)(&arrays, call.number_rows).and_then(|result| spread(&result, call.number_rows));
        result.map(ColumnarValue::Array).map_err(external)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.kinds, &self.result) == (&other.name, &other.kinds, &other.result)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.result).hash(state);
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
