//! Turns a value that a client gives as Arrow into a query's parameter.

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};
use deltasplit_common::schema::Type;
use deltasplit_common::{Error, Result};
use deltasplit_proto::Parameter;

use crate::text;
use crate::types::Kind;
use crate::value::{Value, values_of};

/// Of the array's first value.
pub fn parameter_of(array: &ArrayRef) -> Result<Parameter> {
    let kind = match array.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => Some(Kind::String),
        DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => Some(Kind::Binary),
        DataType::UInt8 | DataType::UInt16 | DataType::UInt32 => Some(Kind::Long),
        DataType::UInt64 => Some(Kind::Decimal(20, 0)),
        DataType::Date64 => Some(Kind::Date),
        DataType::Timestamp(_, zone) => Some(if zone.is_some() { Kind::Timestamp } else { Kind::TimestampNtz }),
        other => Kind::of_stored(&Type::of_arrow(&Field::new("", other.clone(), true))),
    };
    let wrong = || {
        Error::request(format_args!(
            "a value of type {} cannot be bound; give a number, text, bytes or a time",
            array.data_type()
        ))
    };
    let kind = kind.filter(|kind| !kind.is_nested() && *kind != Kind::Variant).ok_or_else(wrong)?;
    let array = cast_with_options(array, &kind.arrow(), &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(Error::request)?;
    let value = match values_of(&array).first() {
        None | Some(Value::Null) => None,
        Some(Value::Bytes(bytes)) => Some(text::hex(bytes)),
        Some(value) => Some(text::of_value(value, &kind)?.into_owned()),
    };
    Ok(Parameter { value, sql_type: kind.to_string() })
}
