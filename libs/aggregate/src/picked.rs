//! The value that first or last keeps for a group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, StringViewArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use bytes::Buf;
use deltasplit_common::Result;

#[derive(Clone)]
pub enum Picked {
    Null,
    Long(i64),
    /// Also holds floats.
    Double(f64),
    Text(String),
}

impl Picked {
    pub fn of(values: &dyn Array, row: usize) -> Self {
        match values.data_type() {
            _ if values.is_null(row) => Self::Null,
            DataType::Int64 => Self::Long(values.as_primitive::<Int64Type>().value(row)),
            DataType::Float64 => Self::Double(values.as_primitive::<Float64Type>().value(row)),
            DataType::Float32 => Self::Double(values.as_primitive::<Float32Type>().value(row).into()),
            _ => Self::Text(values.as_string_view().value(row).to_owned()),
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Appends a tag, a word of eight bytes, and any text.
    pub fn write(&self, out: &mut Vec<u8>) {
        let (tag, word) = match self {
            Self::Null => (0, 0),
            Self::Long(long) => (1, *long as u64),
            Self::Text(text) => (2, text.len() as u64),
            Self::Double(double) => (3, double.to_bits()),
        };
        out.push(tag);
        out.extend(word.to_le_bytes());
        out.extend_from_slice(self.text().unwrap_or_default().as_bytes());
    }

    /// Takes a value that `write` wrote off the front of `state`. Returns `None` if it is cut short.
    pub fn read(state: &mut &[u8]) -> Option<Self> {
        Some(match (state.try_get_u8().ok()?, state.try_get_u64_le().ok()?) {
            (0, _) => Self::Null,
            (1, long) => Self::Long(long as i64),
            (2, len) => Self::Text(String::from_utf8_lossy(state.split_off(..len as usize)?).into_owned()),
            (_, bits) => Self::Double(f64::from_bits(bits)),
        })
    }

    pub fn to_array<'a>(values: impl Iterator<Item = &'a Self>, kind: &DataType) -> Result<ArrayRef> {
        let long = |value: &Self| if let Self::Long(long) = value { Some(*long) } else { None };
        let double = |value: &Self| if let Self::Double(double) = value { Some(*double) } else { None };
        Ok(match kind {
            DataType::Int64 => Arc::new(values.map(long).collect::<Int64Array>()),
            DataType::Utf8View => Arc::new(values.map(Self::text).collect::<StringViewArray>()),
            _ => arrow::compute::cast(&values.map(double).collect::<Float64Array>(), kind)?,
        })
    }
}
