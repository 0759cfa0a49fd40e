//! NOT NULL, for the Delta tables that declare it.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::ColumnPath;

pub fn check_required(batch: &RecordBatch, required: &[ColumnPath]) -> Result<()> {
    for ColumnPath { names } in required {
        let column = names.first().and_then(|name| batch.column_by_name(name));
        if column.is_some_and(|column| has_null(column, &names[1..], &mut (0..batch.num_rows()))) {
            return Err(Error::new(
                FailureKind::Rows,
                format_args!(
                    "the output table declares \"{}\" NOT NULL, but a row has no value there; leave such rows out with --where",
                    names.join(".")
                ),
            ));
        }
    }
    Ok(())
}

/// Whether the field at `path` is null in any of `rows`. Inside something null it does not count.
fn has_null(array: &ArrayRef, path: &[String], mut rows: &mut dyn Iterator<Item = usize>) -> bool {
    let Some((step, rest)) = path.split_first() else {
        return array.null_count() > 0 && Iterator::any(&mut rows, |row| array.is_null(row));
    };
    let mut present = rows.filter(|row| array.is_valid(*row));
    let (offsets, items) = match array.data_type() {
        DataType::List(_) => (array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()),
        DataType::Map(..) => (array.as_map().value_offsets(), array.as_map().values()),
        _ => {
            let field = array.as_struct_opt().and_then(|fields| fields.column_by_name(step));
            return field.is_some_and(|field| has_null(field, rest, &mut present));
        }
    };
    has_null(items, rest, &mut present.flat_map(|row| offsets[row] as usize..offsets[row + 1] as usize))
}
