//! What all functions have in common: checking a call, and applying a function row by row.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use deltasplit_common::schema::Type;
use deltasplit_common::{Error, Result, names};

use super::rows::by_row;
use crate::value::Value;
use crate::vector::Vector;

/// A function's implementation, which takes one row's arguments and the current year.
type Body = Box<dyn Fn(&[Value], i64) -> Result<Value> + Send + Sync>;

/// How a function's result type is found.
pub enum Returns {
    Always(Type),
    /// Computed from the types of all the arguments.
    Computed(fn(Vec<Type>) -> Type),
    /// Found within the first argument's type, as for a JSON path.
    Within(Box<dyn Fn(Type) -> Type + Send + Sync>),
}

pub struct Function {
    pub returns: Returns,
    name: String,
    /// How many leading arguments must be scalars. A null among them makes the result null, and an array is an error.
    strict: usize,
    body: Body,
}

/// A call being checked.
pub struct Call<'a> {
    pub name: &'a str,
    /// For each argument, its value if it is a literal.
    pub arguments: Vec<Option<&'a Value>>,
}

/// Something costly that is made from a call's arguments, such as a regex. It is made once if they are literals, and
/// otherwise for each row.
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
    /// Checks that the number of arguments is within `counts`.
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
        self.arguments.iter().take(range.end).skip(range.start).map(|literal| literal.cloned()).collect()
    }

    /// Prepares a `Setting` from the arguments in `range`. `make` is given the arguments from `range.start` on, and
    /// must look only at those in `range`.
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

    /// Defines a function whose result is always of type `kind`.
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

/// Parses Druid's name for a type, such as `LONG` or `ARRAY<STRING>`.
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

/// Casts `value` to `kind` as Druid does. A value that cannot be cast becomes null.
pub fn cast(value: &Value, kind: &Type) -> Value {
    match (value, kind) {
        (Value::Null, _) | (_, Type::Variant) => value.clone(),
        (_, Type::Array(element)) => Value::List(items(value).iter().map(|item| cast(item, element)).collect()),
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

/// The optional argument at position `at`. Returns `None` if it is left out or null.
pub fn given(arguments: &[Value], at: usize) -> Option<&Value> {
    arguments.get(at).filter(|argument| !argument.is_null())
}

pub fn long(value: &Value) -> Result<i64> {
    value.as_long().ok_or_else(|| Error::request(format_args!("'{}' is not a number", names::excerpt(&text(value)))))
}

pub fn not_scalar(what: &str) -> Error {
    Error::request(format_args!("{what} cannot take an array or an object; use map(), array_offset() or json_value()"))
}

/// The items of an array. Any other value counts as an array of one.
pub(super) fn items(value: &Value) -> &[Value] {
    if let Value::List(items) = value { items } else { std::slice::from_ref(value) }
}
