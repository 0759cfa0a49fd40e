//! One value of any type, for the functions that work a row at a time, and the way from and to Arrow's arrays.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::*;
use deltasplit_common::Result;
use deltasplit_common::value::float_rank;

use crate::types::Kind;

/// It means nothing without its [`Kind`]. Binding has checked that, so a getter of another type gives a default.
#[derive(Clone, Debug, Default)]
pub enum Value<'a> {
    #[default]
    Null,
    Boolean(bool),
    /// Integers, days, microseconds and months.
    Int(i64),
    Float(f64),
    /// Unscaled.
    Decimal(i128),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// An array's elements, a struct's fields, a variant's metadata and value, or a map's entries, each a list of two.
    List(Vec<Value<'a>>),
}

impl<'a> Value<'a> {
    pub fn entry(key: Self, value: Self) -> Self {
        Self::List(vec![key, value])
    }

    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Boolean(true))
    }

    pub fn int(&self) -> i64 {
        if let Self::Int(value) = self { *value } else { 0 }
    }

    pub fn float(&self) -> f64 {
        if let Self::Float(value) = self { *value } else { 0.0 }
    }

    /// Of a decimal or an integer.
    pub fn unscaled(&self) -> i128 {
        if let Self::Decimal(value) = self { *value } else { self.int().into() }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// Of binary or of a string.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { self.text().as_bytes() }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn item(&self, index: usize) -> &Self {
        self.items().get(index).unwrap_or(&Value::Null)
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Boolean(value) => Value::Boolean(value),
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Decimal(value) => Value::Decimal(value),
            Self::Text(text) => text.into_owned().into(),
            Self::Bytes(bytes) => bytes.into_owned().into(),
            Self::List(items) => Value::list(items.into_iter().map(Self::into_owned)),
        }
    }

    /// Roughly the memory that it holds.
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.bytes().len() + self.items().iter().map(Self::size_bytes).sum::<usize>()
    }
}

/// Spark's order: null is the least, NaN is the greatest and equals itself, and the two zeros are equal.
impl Ord for Value<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Null, _) | (_, Self::Null) => other.is_null().cmp(&self.is_null()),
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => float_rank(*a).cmp(&float_rank(*b)),
            (Self::List(a), Self::List(b)) => a.cmp(b),
            (Self::Text(_) | Self::Bytes(_), _) => self.bytes().cmp(other.bytes()),
            _ => self.unscaled().cmp(&other.unscaled()),
        }
    }
}

impl PartialOrd for Value<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value<'_> {}

macro_rules! from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
from!(bool => Boolean, i8 => Int, i16 => Int, i32 => Int, u32 => Int, i64 => Int, f32 => Float, f64 => Float);
from!(i128 => Decimal, String => Text, &'a str => Text, Cow<'a, str> => Text, Vec<u8> => Bytes, &'a [u8] => Bytes);

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

impl<'a> From<&Value<'a>> for Value<'a> {
    fn from(value: &Self) -> Self {
        value.clone()
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub fn values_of(array: &dyn Array) -> Vec<Value<'_>> {
    fn all<'a>(values: impl IntoIterator<Item = impl Into<Value<'a>>>) -> Vec<Value<'a>> {
        values.into_iter().map(Into::into).collect()
    }
    match array.data_type() {
        DataType::Boolean => all(array.as_boolean()),
        DataType::Int8 => all(array.as_primitive::<Int8Type>()),
        DataType::Int16 => all(array.as_primitive::<Int16Type>()),
        DataType::Int32 => all(array.as_primitive::<Int32Type>()),
        DataType::Int64 => all(array.as_primitive::<Int64Type>()),
        DataType::Float32 => all(array.as_primitive::<Float32Type>()),
        DataType::Float64 => all(array.as_primitive::<Float64Type>()),
        DataType::Decimal128(..) => all(array.as_primitive::<Decimal128Type>()),
        DataType::Date32 => all(array.as_primitive::<Date32Type>()),
        DataType::Timestamp(..) => all(array.as_primitive::<TimestampMicrosecondType>()),
        DataType::Utf8View => all(array.as_string_view()),
        DataType::BinaryView => all(array.as_binary_view()),
        DataType::List(_) => lists(array, array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::Map(..) => lists(array, array.as_map().offsets(), array.as_map().entries()),
        DataType::Struct(_) => {
            let mut fields: Vec<_> = array.as_struct().columns().iter().map(|field| values_of(field)).collect();
            let row = |row| Value::list(fields.iter_mut().map(|field| std::mem::take(&mut field[row])));
            all((0..array.len()).map(row).enumerate().map(|(row, value)| array.is_valid(row).then_some(value)))
        }
        _ => vec![Value::Null; array.len()],
    }
}

fn lists<'a>(array: &dyn Array, offsets: &OffsetBuffer<i32>, items: &'a dyn Array) -> Vec<Value<'a>> {
    let mut items = values_of(items);
    let list = |(row, ends): (usize, &[i32])| {
        let own = items[ends[0] as usize..ends[1] as usize].iter_mut().map(std::mem::take);
        array.is_valid(row).then(|| Value::list(own)).into()
    };
    offsets.windows(2).enumerate().map(list).collect()
}

pub fn array_of(values: &[&Value], kind: &Kind) -> Result<ArrayRef> {
    fn numbers<T: ArrowPrimitiveType>(values: &[&Value], kind: &Kind, get: impl Fn(&Value) -> T::Native) -> ArrayRef {
        let array: PrimitiveArray<T> = values.iter().map(|value| (!value.is_null()).then(|| get(value))).collect();
        Arc::new(array.with_data_type(kind.arrow()))
    }
    let present = || values.iter().map(|value| Some(*value).filter(|value| !value.is_null()));
    let nulls = || Some(NullBuffer::from_iter(present().map(|value| value.is_some())));
    let offsets = || OffsetBuffer::from_lengths(values.iter().map(|value| value.items().len()));
    let items = || values.iter().flat_map(|value| value.items()).collect::<Vec<_>>();
    let column = |rows: &[&Value], index, kind| array_of(&Vec::from_iter(rows.iter().map(|row| row.item(index))), kind);
    Ok(match (kind, kind.arrow()) {
        (Kind::Boolean, _) => Arc::new(BooleanArray::from_iter(present().map(|value| value.map(Value::is_true)))),
        (Kind::Byte, _) => numbers::<Int8Type>(values, kind, |value| value.int() as i8),
        (Kind::Short, _) => numbers::<Int16Type>(values, kind, |value| value.int() as i16),
        (Kind::Int, _) => numbers::<Int32Type>(values, kind, |value| value.int() as i32),
        (Kind::Date, _) => numbers::<Date32Type>(values, kind, |value| value.int() as i32),
        (Kind::Long | Kind::Interval(..), _) => numbers::<Int64Type>(values, kind, |value| value.int()),
        (Kind::Timestamp | Kind::TimestampNtz, _) => {
            numbers::<TimestampMicrosecondType>(values, kind, |value| value.int())
        }
        (Kind::Float, _) => numbers::<Float32Type>(values, kind, |value| value.float() as f32),
        (Kind::Double, _) => numbers::<Float64Type>(values, kind, |value| value.float()),
        (Kind::Decimal(..), _) => numbers::<Decimal128Type>(values, kind, |value| value.unscaled()),
        (Kind::String, _) => Arc::new(StringViewArray::from_iter(present().map(|value| value.map(Value::text)))),
        (Kind::Binary, _) => Arc::new(BinaryViewArray::from_iter(present().map(|value| value.map(Value::bytes)))),
        (Kind::Array(element), DataType::List(field)) => {
            Arc::new(ListArray::try_new(field, offsets(), array_of(&items(), element)?, nulls())?)
        }
        (Kind::Map(key, value), DataType::Map(ref field, _)) if let DataType::Struct(pair) = field.data_type() => {
            let entries = items();
            let columns = vec![column(&entries, 0, key)?, column(&entries, 1, value)?];
            let entries = StructArray::try_new(pair.clone(), columns, None)?;
            Arc::new(MapArray::try_new(field.clone(), offsets(), entries, nulls(), false)?)
        }
        (_, DataType::Struct(fields)) => {
            let kind_at = |index: usize| if let Kind::Struct(kinds) = kind { &kinds[index].1 } else { &Kind::Binary };
            let columns =
                (0..fields.len()).map(|index| column(values, index, kind_at(index))).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields, columns, nulls(), values.len())?)
        }
        _ => Arc::new(NullArray::new(values.len())),
    })
}
