//! A call that is being bound: what each function's definition is written with.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::Field;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};
use deltasplit_common::{Error, Result};

use crate::cast::unify;
use crate::errors::Ours;
use crate::typed::{Typed, spread};
use crate::types::Kind;
use crate::value::Value;

/// A function's names, with spaces between them, and how a call of it is bound.
pub type Definition = (&'static str, fn(Call) -> Result<Typed>);

#[derive(Clone)]
pub struct Call {
    /// In lower case.
    pub name: String,
    pub arguments: Vec<Typed>,
    pub now_micros: i64,
}

impl Call {
    pub fn refusal(&self, why: impl std::fmt::Display) -> Error {
        Error::request(format_args!("{} {why}", self.name))
    }

    pub fn count(self, min: usize, max: usize) -> Result<Self> {
        let given = self.arguments.len();
        let wanted = match max {
            _ if (min..=max).contains(&given) => return Ok(self),
            usize::MAX => format!("at least {min}"),
            _ if min == max => min.to_string(),
            _ => format!("{min} to {max}"),
        };
        Err(self.refusal(format_args!(
            "takes {wanted} argument{}, and not {given}",
            if wanted.ends_with('1') { "" } else { "s" }
        )))
    }

    pub fn exactly<const N: usize>(self) -> Result<[Typed; N]> {
        self.count(N, N)?.arguments.try_into().map_err(|_| Error::internal("the arguments were counted"))
    }

    pub fn kind(&self, index: usize) -> Kind {
        self.arguments.get(index).map_or(Kind::Null, |argument| argument.kind.clone())
    }

    pub fn takes(self, kinds: &[Kind]) -> Result<Self> {
        self.takes_some(kinds.len(), kinds)
    }

    /// Only the first `required` must be given.
    pub fn takes_some(self, required: usize, kinds: &[Kind]) -> Result<Self> {
        let call = self.count(required, kinds.len())?;
        kinds.iter().enumerate().try_fold(call, |call, (index, kind)| call.coerce(index, kind))
    }

    pub fn coerce(mut self, index: usize, kind: &Kind) -> Result<Self> {
        if let Some(argument) = self.arguments.get_mut(index) {
            let context = |error: Error| error.context(format_args!("argument {} of {}", index + 1, self.name));
            *argument = argument.clone().coerce(kind).map_err(context)?;
        }
        Ok(self)
    }

    /// The type of an argument that may be any number. Text is read as a double.
    pub fn number(&self, index: usize) -> Kind {
        Some(self.kind(index)).filter(Kind::is_numeric).unwrap_or(Kind::Double)
    }

    /// The type of an argument that may be a string or binary.
    pub fn text_or_binary(&self, index: usize) -> Kind {
        Some(self.kind(index)).filter(|kind| *kind == Kind::Binary).unwrap_or(Kind::String)
    }

    /// The type of an argument that may be a timestamp with or without a zone.
    pub fn timestamp(&self, index: usize) -> Kind {
        Some(self.kind(index)).filter(|kind| *kind == Kind::TimestampNtz).unwrap_or(Kind::Timestamp)
    }

    /// Casts all arguments to the type that they have in common.
    pub fn unified(self) -> Result<(Self, Kind)> {
        let (arguments, kind) = unify(self.arguments).map_err(|error| error.context(&self.name))?;
        Ok((Self { arguments, ..self }, kind))
    }

    /// The value of an argument on which the result's type depends.
    pub fn constant(&self, index: usize) -> Result<Value<'static>> {
        (self.arguments.get(index).and_then(Typed::constant))
            .ok_or_else(|| self.refusal(format_args!("needs a constant as argument {}", index + 1)))
    }

    /// Null if any argument is.
    pub fn gives<F>(self, result: Kind, row: F) -> Result<Typed>
    where
        F: for<'a> Fn(&'a [Value<'a>]) -> Result<Value<'a>> + Send + Sync + 'static,
    {
        Ok(Typed::by_row(&self.name, self.arguments, result, row))
    }

    pub fn gives_with_nulls<F>(self, result: Kind, row: F) -> Result<Typed>
    where
        F: for<'a> Fn(&'a [Value<'a>]) -> Result<Value<'a>> + Send + Sync + 'static,
    {
        Ok(Typed::by_row_with_nulls(&self.name, self.arguments, result, row))
    }

    /// Leaves the work to a function of `datafusion-spark`, in the layouts that it asks for.
    pub fn by_library(self, result: Kind, function: Arc<ScalarUDF>) -> Result<Typed> {
        let given: Vec<_> = self.arguments.iter().map(|argument| Arc::new(argument.kind.field(""))).collect();
        let fields = fields_with_udf(&given, &*function).map_err(|_| self.refusal("does not take these types"))?;
        let question = ReturnFieldArgs { arg_fields: &fields, scalar_arguments: &vec![None; fields.len()] };
        let (return_field, layout) = (function.return_field_from_args(question).ours()?, result.arrow());
        let config_options = Arc::default();
        Ok(Typed::vectorised(&self.name, self.arguments, result, move |arrays, rows| {
            let argument = |(array, field): (&ArrayRef, &Arc<Field>)| {
                Ok(ColumnarValue::Array(cast(&spread(array, rows)?, field.data_type())?))
            };
            let call = ScalarFunctionArgs {
                args: arrays.iter().zip(&fields).map(argument).collect::<Result<_>>()?,
                arg_fields: fields.clone(),
                number_rows: rows,
                return_field: return_field.clone(),
                config_options: Arc::clone(&config_options),
            };
            Ok(cast(&function.invoke_with_args(call).and_then(|result| result.into_array(rows)).ours()?, &layout)?)
        }))
    }
}

/// Compiles a pattern once if it is a constant, and otherwise for each row.
pub struct Compiled<T> {
    constant: Option<Arc<T>>,
    compile: fn(&str) -> Result<T>,
}

impl<T> Compiled<T> {
    pub fn new(call: &Call, index: usize, compile: fn(&str) -> Result<T>) -> Result<Self> {
        let constant = call.constant(index).ok().filter(|value| !value.is_null());
        Ok(Self { constant: constant.map(|value| compile(value.text())).transpose()?.map(Arc::new), compile })
    }

    pub fn get(&self, pattern: &Value) -> Result<Arc<T>> {
        self.constant.clone().map_or_else(|| (self.compile)(pattern.text()).map(Arc::new), Ok)
    }
}
