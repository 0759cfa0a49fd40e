//! Columns of Druid's values. They stay Arrow arrays wherever a column has one type, so that the
//! common conversions and operators are loops over slices; the rest goes value by value.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::*;
use deltasplit_common::schema::{Field as TableField, Type, is_json, is_variant};
use deltasplit_common::text::json::plain_text;
use deltasplit_common::{Error, FailAs, FailureKind, Result};

use crate::value::{Value, decimals_as_doubles};

#[derive(Clone)]
pub enum Vector {
    Long(Int64Array),
    Double(Float64Array),
    Float(Float32Array),
    Decimal(Decimal128Array),
    Boolean(BooleanArray),
    Text(StringViewArray),
    Values(Arc<[Value]>),
    Constant(Value),
}

impl Vector {
    /// Druid's view of a table's column: dates are seconds, and timestamps milliseconds.
    pub fn of_column(field: &Field, array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Null => Self::Constant(Value::Null),
            DataType::Boolean => Self::Boolean(array.as_boolean().clone()),
            DataType::Float32 => Self::Float(array.as_primitive().clone()),
            DataType::Float64 => Self::Double(array.as_primitive().clone()),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive().clone()),
            DataType::Date32 => Self::Long(array.as_primitive::<Date32Type>().unary(|days| i64::from(days) * 86_400)),
            DataType::Timestamp(..) => {
                Self::Long(array.as_primitive::<TimestampMicrosecondType>().unary(|micros| micros.div_euclid(1000)))
            }
            DataType::Utf8View if !is_json(field) => Self::Text(array.as_string_view().clone()),
            DataType::BinaryView => {
                let latin1 = |bytes: &[u8]| bytes.iter().map(|byte| char::from(*byte)).collect::<String>();
                Self::Text(array.as_binary_view().iter().map(|bytes| bytes.map(latin1)).collect())
            }
            integer if integer.is_integer() => Self::Long(cast(array, &DataType::Int64)?.as_primitive().clone()),
            _ => {
                let nested = nested_values(field, array)?;
                Self::try_from_fn(array.len(), |row| if array.is_null(row) { Ok(Value::Null) } else { nested(row) })?
            }
        })
    }

    pub fn try_from_fn(len: usize, value: impl FnMut(usize) -> Result<Value>) -> Result<Self> {
        Ok(Self::Values((0..len).map(value).collect::<Result<_>>()?))
    }

    pub fn value(&self, row: usize) -> Value {
        let present =
            |array: &dyn Array, value: &dyn Fn() -> Value| if array.is_null(row) { Value::Null } else { value() };
        match self {
            Self::Long(array) => present(array, &|| Value::Long(array.value(row))),
            Self::Double(array) => present(array, &|| Value::Double(array.value(row))),
            Self::Float(array) => present(array, &|| Value::Float(array.value(row))),
            Self::Decimal(array) => present(array, &|| Value::Decimal(array.value(row), array.scale() as u8)),
            Self::Boolean(array) => present(array, &|| Value::Boolean(array.value(row))),
            Self::Text(array) => present(array, &|| Value::Text(array.value(row).to_owned())),
            Self::Values(values) => values[row].clone(),
            Self::Constant(value) => value.clone(),
        }
    }

    /// The column as expressions see it: booleans, floats and decimals become longs or doubles.
    pub fn widened(&self, active: &BooleanBuffer) -> Result<Self> {
        Ok(match self {
            Self::Boolean(array) => Self::Long(array.iter().map(|value| value.map(i64::from)).collect()),
            Self::Decimal(array) if array.scale() == 0 => {
                let overflows = |row: &usize| i64::try_from(array.value(*row)).is_err() && array.is_valid(*row);
                if let Some(row) = (array.precision() > 18).then(|| active.set_indices().find(overflows)).flatten() {
                    return Err(Error::request(format_args!(
                        "{} is too large for a long, which an expression needs; use the column as a string dimension",
                        array.value(row)
                    )));
                }
                Self::Long(array.unary(|digits| digits as i64))
            }
            Self::Float(_) | Self::Decimal(_) => self.doubles(active.len()).map_or_else(|| self.clone(), Self::Double),
            Self::Values(values) => Self::Values(values.iter().cloned().map(Value::widened).collect()),
            other => other.clone(),
        })
    }

    /// The column as an array of doubles. Returns `None` unless it is numeric.
    pub fn doubles(&self, len: usize) -> Option<Float64Array> {
        Some(match self {
            Self::Long(array) => array.unary(|value| value as f64),
            Self::Double(array) => array.clone(),
            Self::Float(array) => array.unary(f64::from),
            Self::Decimal(array) => Float64Array::new(
                decimals_as_doubles(array.values(), array.scale() as u8).into(),
                array.nulls().cloned(),
            ),
            Self::Constant(number @ (Value::Long(_) | Value::Double(_))) => {
                Float64Array::from_value(number.as_double()?, len)
            }
            _ => return None,
        })
    }

    /// The column as an array of longs. Returns `None` unless it already holds longs.
    pub fn longs(&self, len: usize) -> Option<Int64Array> {
        match self {
            Self::Long(array) => Some(array.clone()),
            Self::Constant(Value::Long(value)) => Some(Int64Array::from_value(*value, len)),
            _ => None,
        }
    }

    /// The column as longs, with fractions cut off. Returns `None` unless it is of a type for which that cannot fail.
    pub fn truncated(&self, len: usize) -> Option<Int64Array> {
        match self {
            Self::Double(array) => Some(array.unary(|value| value as i64)),
            Self::Float(array) => Some(array.unary(|value| value as i64)),
            Self::Decimal(array) if array.precision() <= 18 => {
                let unit = 10i64.pow(array.scale() as u32);
                Some(array.unary(|digits| digits as i64 / unit))
            }
            other => other.longs(len),
        }
    }
}

/// Returns a function that gives a nested column's value in a row, which must not be null.
fn nested_values<'a>(field: &Field, array: &'a ArrayRef) -> Result<Box<dyn Fn(usize) -> Result<Value> + 'a>> {
    let entries = |offsets: &'a [i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    Ok(match array.data_type() {
        _ if is_variant(field) || is_json(field) => {
            let render = plain_text(field, array)?;
            Box::new(move |row| {
                let mut json = Vec::new();
                render(row, &mut json);
                serde_json::from_slice(&json).map(|json| Value::from_json(&json)).fail_as(FailureKind::Table)
            })
        }
        DataType::Struct(fields) => {
            let children = fields
                .iter()
                .zip(array.as_struct().columns())
                .map(|(field, child)| Ok((field.name(), Vector::of_column(field, child)?)));
            let children = children.collect::<Result<Vec<_>>>()?;
            Box::new(move |row| {
                Ok(Value::Object(children.iter().map(|(name, child)| ((*name).clone(), child.value(row))).collect()))
            })
        }
        DataType::List(element) => {
            let list = array.as_list::<i32>();
            let items = Vector::of_column(element, list.values())?;
            Box::new(move |row| Ok(Value::List(entries(list.value_offsets(), row).map(|at| items.value(at)).collect())))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let fields = map.entries().fields();
            let (keys, values) =
                (Vector::of_column(&fields[0], map.keys())?, Vector::of_column(&fields[1], map.values())?);
            let member = move |at| (keys.value(at).as_text().unwrap_or_default().into_owned(), values.value(at));
            Box::new(move |row| Ok(Value::Object(entries(map.value_offsets(), row).map(&member).collect())))
        }
        other => return Err(Error::internal(format_args!("{other} has no value in Druid"))),
    })
}

/// The type that holds a column's values once Druid has mapped them. `Variant` stands for any JSON.
pub fn mapped_type(kind: &Type) -> Type {
    match kind {
        Type::Byte | Type::Short | Type::Integer | Type::Date | Type::Timestamp | Type::TimestampNtz => Type::Long,
        Type::Float => Type::Double,
        Type::Binary => Type::String,
        Type::Struct(fields) => {
            Type::Struct(fields.iter().map(|field| TableField::new(&field.name, mapped_type(&field.kind))).collect())
        }
        Type::Array(element) => Type::Array(Box::new(mapped_type(element))),
        Type::Map(_, value) => Type::Map(Box::new(Type::String), Box::new(mapped_type(value))),
        same => same.clone(),
    }
}

/// The type of JSON values that are never arrays or objects.
pub fn any_scalar() -> Type {
    Type::Unsupported("scalar".to_owned())
}

/// The output field for a mapped type. JSON of no fixed shape becomes a string field that is marked as JSON.
pub fn output_field(name: &str, kind: &Type) -> Field {
    let nested = match kind {
        Type::Variant | Type::Unsupported(_) => return deltasplit_common::schema::json_field(name),
        Type::Void => DataType::Utf8View,
        Type::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| output_field(&field.name, &field.kind)).collect())
        }
        Type::Array(element) => DataType::List(Arc::new(output_field("element", element))),
        Type::Map(_, value) => {
            let entry = vec![Field::new("key", DataType::Utf8View, false), output_field("value", value)];
            DataType::Map(Arc::new(Field::new_struct("key_value", entry, false)), false)
        }
        plain => plain.arrow_type(),
    };
    Field::new(name, nested, true)
}

/// Casts each value to `field`'s type. Objects get their keys in order, so that equal ones roll up.
pub fn build(values: &[&Value], field: &Field) -> Result<ArrayRef> {
    let each = || values.iter().copied();
    let nulls =
        || Some(NullBuffer::from_iter(each().map(|value| !value.is_null()))).filter(|nulls| nulls.null_count() > 0);
    fn members(value: &Value) -> Vec<&(String, Value)> {
        let mut members: Vec<_> =
            if let Value::Object(members) = value { members.iter().collect() } else { Vec::new() };
        members.sort_by_key(|(key, _)| key);
        members
    }
    Ok(match field.data_type() {
        DataType::Int64 => Arc::new(each().map(Value::as_long).collect::<Int64Array>()),
        DataType::Float64 => Arc::new(each().map(Value::as_double).collect::<Float64Array>()),
        DataType::Float32 => {
            Arc::new(each().map(|value| value.as_double().map(|value| value as f32)).collect::<Float32Array>())
        }
        DataType::Boolean => Arc::new(each().map(Value::as_truth).collect::<BooleanArray>()),
        DataType::Decimal128(..) => {
            let digits = each().map(|value| if let Value::Decimal(digits, _) = value { Some(*digits) } else { None });
            Arc::new(digits.collect::<Decimal128Array>().with_data_type(field.data_type().clone()))
        }
        DataType::Utf8View if is_json(field) => {
            let render = |value: &Value| {
                let mut json = value.to_json();
                json.sort_all_objects();
                (!value.is_null()).then(|| json.to_string())
            };
            Arc::new(each().map(render).collect::<StringViewArray>())
        }
        DataType::Utf8View => Arc::new(each().map(Value::as_text).collect::<StringViewArray>()),
        DataType::List(element) => {
            let items = |value| match value {
                &Value::Null => &[][..],
                Value::List(items) => items,
                single => std::slice::from_ref(single),
            };
            let flat = build(&each().flat_map(items).collect::<Vec<_>>(), element)?;
            Arc::new(ListArray::try_new(
                element.clone(),
                OffsetBuffer::from_lengths(each().map(|value| items(value).len())),
                flat,
                nulls(),
            )?)
        }
        DataType::Struct(fields) => {
            let child = |(at, field): (usize, &FieldRef)| {
                let members = each().map(|value| match value {
                    Value::Object(members) => members.get(at).map_or(&Value::Null, |(_, value)| value),
                    _ => &Value::Null,
                });
                build(&members.collect::<Vec<_>>(), field)
            };
            let children = fields.iter().enumerate().map(child).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls(), values.len())?)
        }
        DataType::Map(entry, _) => {
            let DataType::Struct(pair) = entry.data_type() else { return Err(Error::internal("a map has no entries")) };
            let rows: Vec<_> = each().map(members).collect();
            let keys = Arc::new(StringViewArray::from_iter_values(rows.iter().flatten().map(|(key, _)| key)));
            let items = build(&rows.iter().flatten().map(|(_, value)| value).collect::<Vec<_>>(), &pair[1])?;
            let entries = StructArray::try_new(pair.clone(), vec![keys, items], None)?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                OffsetBuffer::from_lengths(rows.iter().map(Vec::len)),
                entries,
                nulls(),
                false,
            )?)
        }
        other => return Err(Error::internal(format_args!("{other} is not an output type"))),
    })
}

/// The type that Druid's specs would give an output column.
pub fn druid_type(field: &Field) -> &'static str {
    match field.data_type() {
        DataType::Int64 => "long",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8View if !is_json(field) => "string",
        _ => "auto",
    }
}
