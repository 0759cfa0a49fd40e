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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ListArray, StringViewArray};
    use arrow::datatypes::Int32Type;

    use super::*;

    fn texts(values: &[&str]) -> RecordBatch {
        RecordBatch::try_from_iter([("code", Arc::new(StringViewArray::from(values.to_vec())) as _)]).unwrap()
    }

    #[test]
    fn only_spaces_may_lie_past_a_length() {
        let fitted = |values: &[&str], is_padded| {
            fit_lengths(texts(values), &[TextLength { path: vec!["code".into()], length: 3, is_padded }])
        };
        assert_eq!(fitted(&["é", "abc  "], false).unwrap().columns(), texts(&["é", "abc"]).columns());
        assert_eq!(fitted(&["é", "abc  "], true).unwrap().columns(), texts(&["é  ", "abc"]).columns());
        assert_eq!(fitted(&["abcd"], false).unwrap_err().kind, FailureKind::Rows);
    }

    #[test]
    fn a_null_counts_only_in_rows_of_the_batch_and_under_parents_that_are_there() {
        let rows = [Some(vec![Some(1)]), None, Some(vec![None])];
        let lists = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(rows));
        let batch = RecordBatch::try_from_iter([("ids", lists as _)]).unwrap();
        let required = |names: &[&str]| [ColumnPath { names: names.iter().map(ToString::to_string).collect() }];
        assert!(check_required(&batch.slice(0, 2), &required(&["ids", "element"])).is_ok());
        assert!(check_required(&batch, &required(&["ids", "element"])).is_err());
        assert!(check_required(&batch.slice(0, 2), &required(&["ids"])).is_err());
    }
}
