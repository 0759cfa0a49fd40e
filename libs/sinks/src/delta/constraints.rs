//! NOT NULL, CHAR and VARCHAR, for the Delta tables that declare them.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use deltasplit_common::schema::chars;
use deltasplit_common::task::Step;
use deltasplit_common::terms::WHERE;
use deltasplit_common::{Error, FailureKind, Result, names};
use deltasplit_proto::{Chunk, ColumnPath, Constraints, TextLength};

/// The step that holds rows to them, before they are written.
pub struct ConstraintCheck {
    pub constraints: Constraints,
    pub schema: SchemaRef,
}

impl Step for ConstraintCheck {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn keeps_every_row(&self) -> bool {
        true
    }

    fn apply(&mut self, batch: RecordBatch, _: &mut Chunk) -> Result<RecordBatch> {
        check_required(&batch, &self.constraints.required)?;
        fit_lengths(batch, &self.constraints.text_lengths)
    }
}

/// As in Spark, spaces past the length are dropped, anything else there is refused, and a CHAR is padded.
fn fit_lengths(batch: RecordBatch, lengths: &[TextLength]) -> Result<RecordBatch> {
    if lengths.is_empty() {
        return Ok(batch);
    }
    let mut columns = batch.columns().to_vec();
    for TextLength { path, length, is_padded } in lengths {
        let Some((at, _)) = path.first().and_then(|name| batch.schema_ref().column_with_name(name)) else { continue };
        columns[at] = chars::map_strings(&columns[at], &path[1..], &|text| match chars::cut(text, *length) {
            Some(text) if *is_padded => Ok(chars::padded(text, *length)),
            Some(text) => Ok(text.into()),
            None => Err(Error::new(
                FailureKind::Rows,
                format_args!(
                    "the output table declares \"{}\" as {}({length}), and \"{}\" is longer; leave such rows out with {WHERE}",
                    path.join("."),
                    if *is_padded { "CHAR" } else { "VARCHAR" },
                    names::excerpt(text)
                ),
            )),
        })?;
    }
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

fn check_required(batch: &RecordBatch, required: &[ColumnPath]) -> Result<()> {
    for ColumnPath { names } in required {
        let column = names.first().and_then(|name| batch.column_by_name(name));
        if column.is_some_and(|column| has_null(column, &names[1..], &mut (0..batch.num_rows()))) {
            return Err(Error::new(
                FailureKind::Rows,
                format_args!(
                    "the output table declares \"{}\" NOT NULL, but a row has no value there; leave such rows out with {WHERE}",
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
