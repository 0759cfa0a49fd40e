//! Finding a function by its name, and what all functions have in common.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use deltasplit_common::schema::Type;
use deltasplit_common::{Error, Result, names};

use super::{Expr, arrays, by_row, numbers, strings, times};
use crate::value::Value;
use crate::vector::Vector;

/// Takes one row's arguments, and the current year.
type Body = Box<dyn Fn(&[Value], i64) -> Result<Value> + Send + Sync>;

pub enum Returns {
    Always(Type),
    /// From the arguments' types.
    Computed(fn(Vec<Type>) -> Type),
    /// From the first argument's type.
    Within(Box<dyn Fn(Type) -> Type + Send + Sync>),
}

pub struct Function {
    pub returns: Returns,
    name: String,
    /// A null among this many first arguments makes the result null, and an array there is an error.
    strict: usize,
    body: Body,
}

/// A call being checked.
pub struct Call<'a> {
    pub name: &'a str,
    pub arguments: &'a [Expr],
}

/// Something costly that is made from some arguments, such as a regex: once if they are literals.
pub struct Setting<T> {
    from: usize,
    make: fn(&[Value]) -> Result<T>,
    made: Option<Arc<T>>,
}

pub const ALL: usize = usize::MAX;

impl<T> Setting<T> {
    pub fn constant(&self) -> Option<Arc<T>> {
        self.made.clone()
    }

    pub fn get(&self, arguments: &[Value]) -> Result<Arc<T>> {
        self.made.clone().map_or_else(|| (self.make)(&arguments[self.from..]).map(Arc::new), Ok)
    }
}

impl Call<'_> {
    pub fn takes(&self, counts: RangeInclusive<usize>) -> Result<&Self> {
        let wanted = match (*counts.start(), *counts.end()) {
            _ if counts.contains(&self.arguments.len()) => return Ok(self),
            (least, ALL) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        Err(Error::request(format_args!("{}() takes {wanted} arguments, not {}", self.name, self.arguments.len())))
    }

    /// The arguments in `range`, if they are all literals.
    fn literals(&self, range: std::ops::Range<usize>) -> Option<Vec<Value>> {
        let literal = |argument: &Expr| if let Expr::Literal(value) = argument { Some(value.clone()) } else { None };
        self.arguments.iter().take(range.end).skip(range.start).map(literal).collect()
    }

    /// `make` gets the arguments from `range.start` on, and may look at those in `range`.
    pub fn setting<T>(&self, range: std::ops::Range<usize>, make: fn(&[Value]) -> Result<T>) -> Result<Setting<T>> {
        let from = range.start.min(self.arguments.len());
        Ok(Setting {
            from,
            make,
            made: self.literals(range).map(|literals| make(&literals)).transpose()?.map(Arc::new),
        })
    }

    /// The type that a literal argument names.
    pub fn type_at(&self, at: usize) -> Result<Option<Type>> {
        let literals = self
            .literals(at..at + 1)
            .ok_or_else(|| Error::request(format_args!("{}() needs its type as a literal", self.name)))?;
        literals.first().map(|name| parse_type(&text(name))).transpose()
    }

    pub fn gives(
        &self,
        kind: Type,
        strict: usize,
        body: impl Fn(&[Value]) -> Result<Value> + Send + Sync + 'static,
    ) -> Result<Function> {
        self.function(Returns::Always(kind), strict, move |arguments, _| body(arguments))
    }

    pub fn function(
        &self,
        returns: Returns,
        strict: usize,
        body: impl Fn(&[Value], i64) -> Result<Value> + Send + Sync + 'static,
    ) -> Result<Function> {
        Ok(Function { returns, name: self.name.to_owned(), strict, body: Box::new(body) })
    }
}

impl Function {
    pub fn apply(&self, columns: &[Vector], active: &BooleanBuffer, this_year: i64) -> Result<Vector> {
        let mut arguments: Vec<_> = columns.iter().map(|column| column.value(0)).collect();
        by_row(active, |row| {
            let varying =
                arguments.iter_mut().zip(columns).filter(|(_, column)| !matches!(column, Vector::Constant(_)));
            varying.for_each(|(argument, column)| *argument = column.value(row));
            for argument in arguments.iter().take(self.strict) {
                match argument {
                    Value::Null => return Ok(Value::Null),
                    Value::List(_) => return Err(not_scalar(&format!("{}()", self.name))),
                    _ => {}
                }
            }
            (self.body)(&arguments, this_year).map_err(|error| error.context(format_args!("{}()", self.name)))
        })
    }
}

pub(super) fn call(name: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
    let call = Call { name, arguments: &arguments };
    let function = match name {
        "if" | "case_searched" | "case_simple" => {
            call.takes(match name {
                "if" => 3..=3,
                "case_simple" => 3..=ALL,
                _ => 2..=ALL,
            })?;
            let subject = (name == "case_simple").then(|| Box::new(arguments.remove(0)));
            let has_default = arguments.len() % 2 == 1;
            let otherwise = Box::new(arguments.pop_if(|_| has_default).unwrap_or(Expr::Literal(Value::Null)));
            let mut rest = arguments.into_iter();
            return Ok(Expr::Case {
                subject,
                arms: std::iter::from_fn(|| rest.next().zip(rest.next())).collect(),
                otherwise,
            });
        }
        "nvl" | "coalesce" => {
            call.takes(if name == "nvl" { 2..=2 } else { 1..=ALL })?;
            return Ok(Expr::Coalesce(arguments));
        }
        "isnull" | "notnull" => {
            let wanted = name == "isnull";
            call.takes(1..=1)?.gives(Type::Long, 0, move |arguments| Ok(Value::truth(arguments[0].is_null() == wanted)))
        }
        "cast" => {
            let kind = call.takes(2..=2)?.type_at(1)?.unwrap_or(Type::Void);
            call.gives(kind.clone(), 0, move |arguments| Ok(cast(&arguments[0], &kind)))
        }
        _ => {
            let families = [strings::find, numbers::find, times::find, arrays::find];
            families.iter().map(|find| find(&call)).find_map(Result::transpose).unwrap_or_else(|| {
                let name = names::excerpt(name);
                Err(Error::request(format_args!(
                    "the function {name}() is not supported (docs/druid.md lists those that are)"
                )))
            })
        }
    };
    Ok(Expr::Call(function?, arguments))
}

/// Druid's name for a type.
pub fn parse_type(name: &str) -> Result<Type> {
    let array = |element| Type::Array(Box::new(element));
    let scalar = |name: &str| match name {
        "LONG" => Some(Type::Long),
        "DOUBLE" => Some(Type::Double),
        "FLOAT" => Some(Type::Float),
        "STRING" => Some(Type::String),
        "COMPLEX<JSON>" => Some(Type::Variant),
        _ => None,
    };
    let upper = name.trim().to_ascii_uppercase();
    let element = upper.strip_prefix("ARRAY<").and_then(|rest| rest.strip_suffix('>')).or(upper.strip_suffix("_ARRAY"));
    element.map_or_else(|| scalar(&upper), |element| scalar(element).map(array)).ok_or_else(|| {
        Error::request(format_args!(
            "unknown type '{}'; give LONG, DOUBLE, FLOAT, STRING or ARRAY<...> of one",
            names::excerpt(name)
        ))
    })
}

/// What does not fit becomes null.
pub fn cast(value: &Value, kind: &Type) -> Value {
    match (value, kind) {
        (Value::Null, _) | (_, Type::Variant) => value.clone(),
        (_, Type::Array(element)) => Value::List(arrays::items(value).iter().map(|item| cast(item, element)).collect()),
        (Value::List(items), _) if items.len() == 1 => cast(&items[0], kind),
        (Value::List(_) | Value::Object(_), _) => Value::Null,
        (_, Type::Long) => value.as_long().map_or(Value::Null, Value::Long),
        (_, Type::Double | Type::Float) => value.as_double().map_or(Value::Null, Value::Double),
        _ => Value::Text(text(value).into_owned()),
    }
}

pub fn text(value: &Value) -> Cow<'_, str> {
    value.as_text().unwrap_or_default()
}

/// An argument that may be left out or null.
pub fn given(arguments: &[Value], at: usize) -> Option<&Value> {
    arguments.get(at).filter(|argument| !argument.is_null())
}

pub fn long(value: &Value) -> Result<i64> {
    value.as_long().ok_or_else(|| Error::request(format_args!("'{}' is not a number", names::excerpt(&text(value)))))
}

pub fn not_scalar(what: &str) -> Error {
    Error::request(format_args!("{what} cannot take an array or an object; use map(), array_offset() or json_value()"))
}
