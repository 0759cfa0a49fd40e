//! Dimensions: their declarations, their output types, and converting values to them.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Float32Type};
use deltasplit_common::Result;
use deltasplit_common::schema::Type;

use crate::expr::{cast, parse_type};
use crate::json::{Node, suggestion};
use crate::value::{Unparseable, Value, compare_text, parse_double, parse_exact_long};
use crate::vector::{Vector, build, output_field};

#[derive(Clone)]
pub struct Dimension {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    String(Handling),
    Long,
    Float,
    Double,
    /// An `auto` or `json` dimension, with its `castToType` if it has one.
    Auto(Option<Type>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Handling {
    SortedArray,
    SortedSet,
    Array,
}

impl Dimension {
    pub fn read(node: &Node) -> Result<Self> {
        if !node.json.is_object() {
            return Ok(Self { name: node.text()?, kind: Kind::String(Handling::SortedArray) });
        }
        node.keys(
            &["type", "name", "multiValueHandling", "castToType"],
            &["createBitmapIndex", "formatVersion", "columnFormatSpec"],
        )?;
        let handling = node.optional("multiValueHandling", |handling| {
            match handling.text()?.trim().to_ascii_uppercase().as_str() {
                "SORTED_ARRAY" => Ok(Handling::SortedArray),
                "SORTED_SET" => Ok(Handling::SortedSet),
                "ARRAY" => Ok(Handling::Array),
                _ => Err(handling.error("must be SORTED_ARRAY, SORTED_SET or ARRAY")),
            }
        })?;
        let written = node.optional("type", Node::text)?.unwrap_or("string".to_owned());
        let kind = match written.as_str() {
            "long" => Kind::Long,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "auto" | "json" => {
                Kind::Auto(node.optional("castToType", |to| parse_type(&to.text()?).map_err(|error| to.error(error)))?)
            }
            "spatial" => return Err(node.unsupported("dimension type", &written, [])),
            other => {
                if other != "string" {
                    node.warn(format_args!(
                        "the unknown type \"{other}\" means string, as in Druid{}",
                        suggestion(other, ["long", "float", "double", "auto", "json"])
                    ));
                }
                Kind::String(handling.unwrap_or(Handling::SortedArray))
            }
        };
        Ok(Self { name: node.text_at("name")?, kind })
    }

    /// The dimension's output field. `input` is the `mapped_type` of the column or transform that it is made from.
    pub fn field(&self, input: &Type) -> Field {
        let kind = match (&self.kind, input) {
            (Kind::String(_), Type::Array(_) | Type::Variant) => Type::Array(Box::new(Type::String)),
            (Kind::String(_), _) => Type::String,
            (Kind::Long, _) | (Kind::Auto(None), Type::Boolean) => Type::Long,
            (Kind::Float, _) => Type::Float,
            (Kind::Double, _) => Type::Double,
            (Kind::Auto(to), _) => to.as_ref().unwrap_or(input).clone(),
        };
        output_field(&self.name, &kind)
    }

    /// Converts the `kept` rows to `field`'s type, and leaves the others arbitrary. Calls `failed` for each row that
    /// cannot be converted and so becomes null.
    pub fn convert(
        &self,
        input: &Vector,
        field: &Field,
        kept: &BooleanBuffer,
        mut failed: impl FnMut(usize),
    ) -> Result<ArrayRef> {
        let len = kept.len();
        let whole: Option<ArrayRef> = match (field.data_type(), input) {
            (DataType::Utf8View, Vector::Text(texts)) if field.metadata().is_empty() => Some(Arc::new(texts.clone())),
            (DataType::Decimal128(..), Vector::Decimal(decimals)) => Some(Arc::new(decimals.clone())),
            (DataType::Int64, _) => input.truncated(len).map(|longs| Arc::new(longs) as _),
            // Equal numbers must have equal bits, or they would not roll up.
            (DataType::Float64, _) => input
                .doubles(len)
                .map(|doubles| Arc::new(doubles.unary::<_, arrow::datatypes::Float64Type>(canonical)) as _),
            (DataType::Float32, _) => input
                .doubles(len)
                .map(|doubles| Arc::new(doubles.unary::<_, Float32Type>(|value| canonical(value) as f32)) as _),
            _ => None,
        };
        if let Some(array) = whole {
            return Ok(array);
        }
        let convert = |row: usize| match kept.value(row).then(|| self.convert_value(input.value(row))) {
            Some(Ok(value)) => value,
            Some(Err(Unparseable)) => {
                failed(row);
                Value::Null
            }
            None => Value::Null,
        };
        build(&(0..len).map(convert).collect::<Vec<_>>().iter().collect::<Vec<_>>(), field)
    }

    fn convert_value(&self, value: Value) -> Result<Value, Unparseable> {
        let converted = match (&self.kind, value) {
            (_, Value::Null) => Some(Value::Null),
            (Kind::String(handling), Value::List(items)) => Some(multi_value(&items, *handling)),
            (Kind::String(_) | Kind::Auto(None), value) => Some(value),
            (Kind::Auto(Some(kind)), value) => Some(cast(&value.widened(), kind)).filter(|cast| !cast.is_null()),
            (Kind::Long, Value::Text(text)) => parse_exact_long(&text).map(Value::Long),
            (Kind::Long, value) => value.as_long().map(Value::Long),
            (_, Value::Boolean(_)) => None,
            (_, Value::Text(text)) => parse_double(&text).map(|number| Value::Double(canonical(number))),
            (_, value) => value.as_double().map(|number| Value::Double(canonical(number))),
        };
        converted.ok_or(Unparseable)
    }
}

#[inline]
fn canonical(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

fn multi_value(items: &[Value], handling: Handling) -> Value {
    let mut texts: Vec<_> = items.iter().map(Value::as_text).collect();
    if handling != Handling::Array {
        texts.sort_by(|a, b| {
            a.as_ref().zip(b.as_ref()).map_or(a.is_some().cmp(&b.is_some()), |(a, b)| compare_text(a, b))
        });
    }
    if handling == Handling::SortedSet {
        texts.dedup();
    }
    match texts[..] {
        [] | [None] => Value::Null,
        _ => Value::List(
            texts.into_iter().map(|text| text.map_or(Value::Null, |text| Value::Text(text.into_owned()))).collect(),
        ),
    }
}
