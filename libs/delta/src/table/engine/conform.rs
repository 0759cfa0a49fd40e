//! Brings a log's actions, as any writer stored them, to the schema that was asked for.
//!
//! Fields are matched by name. One that the protocol requires but Spark does without gets the value
//! that Spark would give it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, MapArray, RecordBatch, RecordBatchOptions, Scalar,
    StringArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{CastOptions, cast_with_options, filter, is_null, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef};
use arrow::error::{ArrowError, Result};

/// Makes `fields` nullable at every depth, except for the keys of maps.
pub fn relaxed(fields: &Fields) -> Fields {
    fn relax(field: &FieldRef) -> Field {
        let kind = match field.data_type() {
            DataType::Struct(fields) => DataType::Struct(relaxed(fields)),
            DataType::Map(entry, is_sorted) if let DataType::Struct(pair) = entry.data_type() => {
                let pair = vec![pair[0].as_ref().clone(), relax(&pair[1])];
                DataType::Map(Arc::new(Field::new_struct(entry.name(), pair, false)), *is_sorted)
            }
            other => other.clone(),
        };
        Field::new(field.name(), kind, true)
    }
    fields.iter().map(relax).collect()
}

pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let rows = batch.num_rows();
    let columns = schema.fields().iter().map(|field| column(batch.column_by_name(field.name()), field, rows, None));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)
}

/// Conforms one column to `field`. It is null wherever its `parent` is, since the kernel looks only at leaves.
fn column(stored: Option<&ArrayRef>, field: &Field, rows: usize, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    let stored = stored.filter(|stored| stored.logical_null_count() < rows);
    let is_needed = !field.is_nullable() && parent.is_none_or(|parent| parent.null_count() < rows);
    let stored = match stored {
        Some(stored) => stored.clone(),
        None if is_needed => new_null_array(field.data_type(), rows),
        None => return Ok(new_null_array(field.data_type(), rows)),
    };
    let nulls = if field.is_nullable() { NullBuffer::union(stored.nulls(), parent) } else { parent.cloned() };
    let misfit = || ArrowError::SchemaError(format!("{} is stored as {}", field.name(), stored.data_type()));
    Ok(match field.data_type() {
        DataType::Struct(fields) => {
            let stored = stored.as_struct_opt().ok_or_else(misfit)?;
            let children =
                fields.iter().map(|child| column(stored.column_by_name(child.name()), child, rows, nulls.as_ref()));
            Arc::new(StructArray::try_new_with_length(fields.clone(), children.collect::<Result<_>>()?, nulls, rows)?)
        }
        DataType::List(element) => {
            let list = stored.as_list_opt::<i32>().ok_or_else(misfit)?;
            let items = column(Some(list.values()), element, list.values().len(), None)?;
            Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), items, nulls)?)
        }
        DataType::Map(entry, _) => Arc::new(map(stored.as_map_opt().ok_or_else(misfit)?, entry, nulls)?),
        kind => {
            let mut leaf = match stored.data_type() == kind {
                true => stored.clone(),
                false => cast_with_options(&stored, kind, &CastOptions { safe: false, ..CastOptions::default() })?,
            };
            let masked = NullBuffer::union(leaf.nulls(), parent).map_or(0, |all| all.null_count());
            if !field.is_nullable() && masked > parent.map_or(0, NullBuffer::null_count) {
                leaf = zip(&is_null(&leaf)?, &Scalar::new(default(field)?), &leaf)?;
            }
            match parent.filter(|_| masked > leaf.null_count() || !field.is_nullable()) {
                Some(parent) => nullif(&leaf, &BooleanArray::new(!parent.inner(), None))?,
                None => leaf,
            }
        }
    })
}

/// Conforms a map. If its values must not be null, as in a table's properties, entries without one are left out.
fn map(stored: &MapArray, entry: &FieldRef, nulls: Option<NullBuffer>) -> Result<MapArray> {
    let DataType::Struct(pair) = entry.data_type() else { return Err(ArrowError::SchemaError(entry.to_string())) };
    let (mut keys, mut values, mut offsets) =
        (stored.keys().clone(), stored.values().clone(), stored.offsets().clone());
    if let Some(present) = values.logical_nulls().filter(|_| !pair[1].is_nullable()) {
        let kept =
            |ends: &[i32]| present.inner().slice(ends[0] as usize, (ends[1] - ends[0]) as usize).count_set_bits();
        offsets = OffsetBuffer::from_lengths(offsets.windows(2).map(kept));
        let present = BooleanArray::new(present.into_inner(), None);
        (keys, values) = (filter(&keys, &present)?, filter(&values, &present)?);
    }
    let columns =
        [keys, values].into_iter().zip(pair).map(|(stored, field)| column(Some(&stored), field, stored.len(), None));
    let entries = StructArray::try_new(pair.clone(), columns.collect::<Result<_>>()?, None)?;
    MapArray::try_new(entry.clone(), offsets, entries, nulls, false)
}

fn default(field: &Field) -> Result<ArrayRef> {
    Ok(match field.name().as_str() {
        "modificationTime" => Arc::new(Int64Array::from(vec![0])),
        "dataChange" => Arc::new(BooleanArray::from(vec![true])),
        "schemaString" => Arc::new(StringArray::from(vec![""])),
        "provider" => Arc::new(StringArray::from(vec!["parquet"])),
        name => return Err(ArrowError::SchemaError(format!("an action lacks its {name}"))),
    })
}
