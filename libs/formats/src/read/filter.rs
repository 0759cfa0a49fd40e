//! Evaluates a predicate on a batch. Columns are asked for only while some row can still pass.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::*;
use deltasplit_common::predicate::{Op, Predicate, Test};
use deltasplit_common::schema::{Column, Type, chars};
use deltasplit_common::split::ScanState;
use deltasplit_common::value::{Value, compare_across, float_rank};
use deltasplit_common::{Error, Result};

use super::convert;

pub trait Columns {
    fn array(&mut self, column: &Column) -> Result<ArrayRef>;
    /// The rows that pass all of `tests`, judged by dictionary codes. Returns `None` if the array is needed.
    fn test_codes(&mut self, column: &Column, tests: &[&Test]) -> Result<Option<BooleanBuffer>>;
}

impl Columns for &[ArrayRef] {
    fn array(&mut self, column: &Column) -> Result<ArrayRef> {
        convert::descend(self[column.indexes[0]].clone(), &column.indexes[1..])
    }

    fn test_codes(&mut self, _: &Column, _: &[&Test]) -> Result<Option<BooleanBuffer>> {
        Ok(None)
    }
}

/// Applies a scan's filter and projection to decoded rows. `fields` has an array for each field of its schema.
pub fn filter_and_project(state: &ScanState, mut fields: &[ArrayRef]) -> Result<RecordBatch> {
    let rows = fields.first().map_or(0, |field| field.len());
    let passed = evaluate(&state.residual, BooleanBuffer::new_set(rows), &mut fields)?;
    let columns = state.projection.iter().map(|column| fields.array(column)).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(state.output_schema(), columns, &options)?;
    Ok(arrow::compute::filter_record_batch(&batch, &passed.into())?)
}

/// The column and the test, if `predicate` is one test of a column's values rather than of its being null.
fn of_values(predicate: &Predicate) -> Option<(&Column, &Test)> {
    match predicate {
        Predicate::Test(column, test) if !matches!(test, Test::IsNull | Test::IsNotNull) => Some((column, test)),
        _ => None,
    }
}

/// Returns those of the `live` rows that pass.
pub fn evaluate(predicate: &Predicate, mut live: BooleanBuffer, columns: &mut impl Columns) -> Result<BooleanBuffer> {
    if !live.has_true() {
        return Ok(live);
    }
    match predicate {
        Predicate::And(operands) => {
            // Neighbouring tests of one column, such as the two ends of a range, share one pass over its codes.
            let same_column = |a: &Predicate, b: &Predicate| {
                of_values(a).zip(of_values(b)).is_some_and(|(a, b)| a.0.indexes == b.0.indexes)
            };
            for run in operands.chunk_by(same_column) {
                let tests: Vec<_> = run.iter().filter_map(of_values).map(|(_, test)| test).collect();
                let column = of_values(&run[0]).filter(|_| run.len() > 1 && live.has_true());
                live = match column.map(|(column, _)| columns.test_codes(column, &tests)).transpose()?.flatten() {
                    Some(passed) => &passed & &live,
                    None => run.iter().try_fold(live, |live, operand| evaluate(operand, live, columns))?,
                };
            }
            Ok(live)
        }
        Predicate::Or(operands) => {
            let all = live.clone();
            for operand in operands {
                live = &live ^ &evaluate(operand, live.clone(), columns)?;
            }
            Ok(&all ^ &live)
        }
        Predicate::Test(column, test) => {
            if of_values(predicate).is_some()
                && let Some(passed) = columns.test_codes(column, &[test])?
            {
                return Ok(&passed & &live);
            }
            let array = columns.array(column)?;
            let present = without_nulls(&live, &array);
            match test {
                Test::IsNull => Ok(&live ^ &present),
                Test::IsNotNull => Ok(present),
                _ if !present.has_true() => Ok(present),
                _ => Ok(&test_values(test, &array, &column.kind, &present)? & &present),
            }
        }
        Predicate::Columns(left, op, right) => {
            let mut side = |column: &Column, other: &Column| match column.padding_beside(other) {
                Some(length) => {
                    chars::map_strings(&columns.array(column)?, &[], &|text| Ok(chars::padded(text, length)))
                }
                None => columns.array(column),
            };
            let (a, b) = (side(left, right)?, side(right, left)?);
            let present = without_nulls(&without_nulls(&live, &a), &b);
            if !present.has_true() {
                return Ok(present);
            }
            if left.kind == right.kind && !left.kind.is_float() {
                return Ok(&kernel(*op, &a, &b)? & &present);
            }
            let (a, b) = (numbers(&a)?, numbers(&b)?);
            Ok(among(&present, |row| op.holds(compare_across(&a[row], &left.kind, &b[row], &right.kind))))
        }
    }
}

fn without_nulls(live: &BooleanBuffer, array: &ArrayRef) -> BooleanBuffer {
    array.logical_nulls().map_or_else(|| live.clone(), |nulls| live & nulls.inner())
}

/// Applies `test` to the values of `array`. The result is right for `rows`, and arbitrary elsewhere.
pub fn test_values(test: &Test, array: &ArrayRef, kind: &Type, rows: &BooleanBuffer) -> Result<BooleanBuffer> {
    fn ints<T: ArrowPrimitiveType>(test: &Test, array: &ArrayRef, rows: &BooleanBuffer) -> Result<BooleanBuffer>
    where
        T::Native: Ord + TryFrom<i128> + Into<i128>,
    {
        let values = array.as_primitive::<T>().values();
        if let Test::In { values: listed, negated } = test {
            return Ok(among(rows, |row| listed.has_int(values[row].into()) != *negated));
        }
        let literal = |value: &Value| if let Value::Int(value) = value { (*value).try_into().ok() } else { None };
        ranked(test, values, |value| value, literal, rows)
    }
    let float = |value: &Value| if let Value::Float(value) = value { Some(float_rank(*value)) } else { None };
    match array.data_type() {
        DataType::Int8 => ints::<Int8Type>(test, array, rows),
        DataType::Int16 => ints::<Int16Type>(test, array, rows),
        DataType::Int32 => ints::<Int32Type>(test, array, rows),
        DataType::Int64 => ints::<Int64Type>(test, array, rows),
        DataType::Date32 => ints::<Date32Type>(test, array, rows),
        DataType::Timestamp(..) => ints::<TimestampMicrosecondType>(test, array, rows),
        DataType::Decimal128(..) => ints::<Decimal128Type>(test, array, rows),
        DataType::Float32 => {
            ranked(test, array.as_primitive::<Float32Type>().values(), |value| float_rank(value.into()), float, rows)
        }
        DataType::Float64 => ranked(test, array.as_primitive::<Float64Type>().values(), float_rank, float, rows),
        DataType::Boolean => {
            let values = array.as_boolean().values();
            let passes = [0, 1].map(|value| test.passes(Some(&Value::Int(value))));
            Ok(BooleanBuffer::collect_bool(values.len(), |row| passes[usize::from(values.value(row))]))
        }
        DataType::Utf8View => {
            let values = array.as_string_view();
            bytes(test, array, kind, |row| values.value(row).as_bytes(), rows)
        }
        DataType::BinaryView => {
            let values = array.as_binary_view();
            bytes(test, array, kind, |row| values.value(row), rows)
        }
        _ => Err(type_mismatch()),
    }
}

/// Tests values by `rank`, an integer in the same order.
fn ranked<V: Copy, R: Copy + Ord>(
    test: &Test,
    values: &[V],
    rank: impl Fn(V) -> R,
    literal: impl Fn(&Value) -> Option<R>,
    rows: &BooleanBuffer,
) -> Result<BooleanBuffer> {
    let len = values.len();
    Ok(match test {
        Test::Compare(op, value) => {
            let literal = literal(value).ok_or_else(type_mismatch)?;
            match op {
                Op::Eq => BooleanBuffer::collect_bool(len, |row| rank(values[row]) == literal),
                Op::Ne => BooleanBuffer::collect_bool(len, |row| rank(values[row]) != literal),
                Op::Lt => BooleanBuffer::collect_bool(len, |row| rank(values[row]) < literal),
                Op::Le => BooleanBuffer::collect_bool(len, |row| rank(values[row]) <= literal),
                Op::Gt => BooleanBuffer::collect_bool(len, |row| rank(values[row]) > literal),
                Op::Ge => BooleanBuffer::collect_bool(len, |row| rank(values[row]) >= literal),
            }
        }
        Test::In { values: sorted, negated } => among(rows, |row| {
            let wanted = Some(rank(values[row]));
            sorted.binary_search_by(|value| literal(value).cmp(&wanted)).is_ok() != *negated
        }),
        _ => return Err(type_mismatch()),
    })
}

fn bytes<'a>(
    test: &Test,
    array: &ArrayRef,
    kind: &Type,
    value: impl Fn(usize) -> &'a [u8],
    rows: &BooleanBuffer,
) -> Result<BooleanBuffer> {
    match test {
        Test::Compare(op, literal) => kernel(*op, array, &Scalar::new(convert::constant(Some(literal), kind, 1)?)),
        Test::Like { pattern, negated } => Ok(among(rows, |row| pattern.matches(value(row)) != *negated)),
        Test::In { values, negated } => Ok(among(rows, |row| values.has_bytes(value(row)) != *negated)),
        _ => Err(type_mismatch()),
    }
}

/// Runs a costly test on `rows` alone.
fn among(rows: &BooleanBuffer, test: impl Fn(usize) -> bool) -> BooleanBuffer {
    let mut passed = BooleanBufferBuilder::new(rows.len());
    passed.append_n(rows.len(), false);
    rows.set_indices().filter(|row| test(*row)).for_each(|row| passed.set_bit(row, true));
    passed.finish()
}

fn kernel(op: Op, left: &dyn arrow::array::Datum, right: &dyn arrow::array::Datum) -> Result<BooleanBuffer> {
    let compare = match op {
        Op::Eq => cmp::eq,
        Op::Ne => cmp::neq,
        Op::Lt => cmp::lt,
        Op::Le => cmp::lt_eq,
        Op::Gt => cmp::gt,
        Op::Ge => cmp::gt_eq,
    };
    Ok(compare(left, right)?.into_parts().0)
}

fn numbers(array: &ArrayRef) -> Result<Vec<Value>> {
    fn ints<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef) -> Vec<Value> {
        array.as_primitive::<T>().values().iter().map(|value| Value::Int((*value).into())).collect()
    }
    fn floats<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &ArrayRef) -> Vec<Value> {
        array.as_primitive::<T>().values().iter().map(|value| Value::Float((*value).into())).collect()
    }
    Ok(match array.data_type() {
        DataType::Int8 => ints::<Int8Type>(array),
        DataType::Int16 => ints::<Int16Type>(array),
        DataType::Int32 => ints::<Int32Type>(array),
        DataType::Int64 => ints::<Int64Type>(array),
        DataType::Date32 => ints::<Date32Type>(array),
        DataType::Timestamp(..) => ints::<TimestampMicrosecondType>(array),
        DataType::Decimal128(..) => ints::<Decimal128Type>(array),
        DataType::Float32 => floats::<Float32Type>(array),
        DataType::Float64 => floats::<Float64Type>(array),
        _ => return Err(type_mismatch()),
    })
}

fn type_mismatch() -> Error {
    Error::request("the split's residual tests a column in a way that its type does not allow")
}
