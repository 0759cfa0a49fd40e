//! Gathers the rows that a database gives, value by value, into batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder, BooleanArray, PrimitiveArray, RecordBatch, StringViewBuilder};
use arrow::datatypes::*;
use deltasplit_common::Result;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

pub struct BatchBuilder {
    pub schema: SchemaRef,
    columns: Vec<Values>,
    rows: usize,
    size_bytes: usize,
}

enum Values {
    /// As Arrow stores them, and floats by their bits.
    Numbers(Vec<Option<i128>>),
    Texts(StringViewBuilder),
    Bytes(BinaryViewBuilder),
}

impl BatchBuilder {
    pub fn new(schema: SchemaRef) -> Self {
        let values = |field: &FieldRef| match field.data_type() {
            DataType::Utf8View => Values::Texts(StringViewBuilder::new()),
            DataType::BinaryView => Values::Bytes(BinaryViewBuilder::new()),
            _ => Values::Numbers(Vec::new()),
        };
        Self { columns: schema.fields().iter().map(values).collect(), schema, rows: 0, size_bytes: 0 }
    }

    /// `number` decodes the value if its column holds neither text nor bytes.
    pub fn push(&mut self, column: usize, value: Option<&[u8]>, number: impl FnOnce(&[u8], &DataType) -> i128) {
        self.rows += usize::from(column == 0);
        self.size_bytes += value.map_or(0, <[u8]>::len);
        match &mut self.columns[column] {
            Values::Numbers(all) => all.push(value.map(|bytes| number(bytes, self.schema.field(column).data_type()))),
            Values::Texts(all) => all.append_option(value.map(String::from_utf8_lossy)),
            Values::Bytes(all) => all.append_option(value),
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows >= BATCH_ROWS || self.size_bytes >= BATCH_BYTES
    }

    /// Nothing if there are no rows.
    pub fn finish(&mut self) -> Result<Option<RecordBatch>> {
        if self.rows == 0 {
            return Ok(None);
        }
        (self.rows, self.size_bytes) = (0, 0);
        let finish = |(values, field): (&mut Values, &FieldRef)| match values {
            Values::Numbers(all) => numbers(std::mem::take(all), field.data_type()),
            Values::Texts(all) => Arc::new(all.finish()) as ArrayRef,
            Values::Bytes(all) => Arc::new(all.finish()),
        };
        let columns = self.columns.iter_mut().zip(self.schema.fields()).map(finish).collect();
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }
}

fn numbers(all: Vec<Option<i128>>, kind: &DataType) -> ArrayRef {
    fn of<T: ArrowPrimitiveType>(all: Vec<Option<i128>>, kind: &DataType, narrow: fn(i128) -> T::Native) -> ArrayRef {
        Arc::new(
            PrimitiveArray::<T>::from_iter(all.into_iter().map(|value| value.map(narrow))).with_data_type(kind.clone()),
        )
    }
    match kind {
        DataType::Boolean => {
            Arc::new(BooleanArray::from_iter(all.into_iter().map(|value| value.map(|value| value != 0))))
        }
        DataType::Int8 => of::<Int8Type>(all, kind, |value| value as i8),
        DataType::Int16 => of::<Int16Type>(all, kind, |value| value as i16),
        DataType::Int32 => of::<Int32Type>(all, kind, |value| value as i32),
        DataType::Int64 => of::<Int64Type>(all, kind, |value| value as i64),
        DataType::Float32 => of::<Float32Type>(all, kind, |bits| f32::from_bits(bits as u32)),
        DataType::Float64 => of::<Float64Type>(all, kind, |bits| f64::from_bits(bits as u64)),
        DataType::Date32 => of::<Date32Type>(all, kind, |days| days as i32),
        DataType::Timestamp(..) => of::<TimestampMicrosecondType>(all, kind, |micros| micros as i64),
        _ => of::<Decimal128Type>(all, kind, |unscaled| unscaled),
    }
}
