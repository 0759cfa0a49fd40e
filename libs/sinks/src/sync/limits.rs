//! Refuses the values that a target cannot hold, which it would otherwise wrap, cut or refuse without naming the row.

use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use deltasplit_common::positions::IS_PARTITION;
use deltasplit_common::schema::{Field, Type};
use deltasplit_common::terms::{KEY, NULL_BYTES_STRIP, SELECT, WHERE};
use deltasplit_common::value::MICROS_PER_DAY;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::{RowChange, TargetKind};

use super::json;
use super::layout::Layout;

/// In days since 1970. PostgreSQL's timestamps go on beyond Delta's.
const POSTGRES_DAYS: RangeInclusive<i64> = -2_440_588..=2_145_042_905;
const CLICKHOUSE_DAYS: RangeInclusive<i64> = -25_567..=120_529;

/// `rows` are conformed. Those that are deleted need not fit.
pub fn check_fit(layout: &Layout, rows: &RecordBatch) -> Result<()> {
    let is_written = |row: &usize| layout.change_of(rows, *row) != RowChange::Delete;
    for (at, (field, values)) in layout.fields.iter().zip(rows.columns()).enumerate() {
        let is_key = layout.key.contains(&at);
        let is_required = is_key || (!field.nullable && layout.target != TargetKind::Delta);
        let nulls = (0..values.len()).filter(|row| values.is_null(*row));
        let misfit = match (is_required && values.null_count() > 0)
            .then(|| nulls.into_iter().find(is_written))
            .flatten()
        {
            Some(row) if is_key => Some((row, format!("is null, and a key cannot be; choose another {KEY}"))),
            Some(row) => Some((row, "is null, which the target's column does not allow; allow it there".to_owned())),
            None => misfit(layout, field, values, &|row| values.is_valid(row) && is_written(&row)),
        };
        if let Some((row, problem)) = misfit {
            let (name, key) = (&field.name, layout.shown_key(rows, row));
            let why = format_args!("\"{name}\" of the row {key} {problem}, or leave the row out with {WHERE}");
            return Err(Error::new(FailureKind::Rows, why));
        }
    }
    Ok(())
}

/// The first row that `counts` and does not fit, with the problem and its remedy.
fn misfit(
    layout: &Layout,
    field: &Field,
    values: &ArrayRef,
    counts: &dyn Fn(usize) -> bool,
) -> Option<(usize, String)> {
    let (days, range) = match layout.target {
        TargetKind::Delta => {
            let texts = values.as_string_view_opt().filter(|_| field.metadata.contains_key(IS_PARTITION))?;
            let row = first(texts.len(), counts, |row| texts.value(row).is_empty())?;
            return Some((row, "is empty, which as a partition value is null; partition by another column".to_owned()));
        }
        TargetKind::Postgres => (POSTGRES_DAYS, "PostgreSQL's years, from 4714 BC to 5874897"),
        TargetKind::Clickhouse => (CLICKHOUSE_DAYS, "ClickHouse's years, from 1900 to 2299"),
    };
    let outside = |row| (row, format!("is outside {range}; cast it to STRING with {SELECT}"));
    match &field.kind {
        Type::Date => first(values.len(), counts, {
            let values = values.as_primitive::<Date32Type>();
            |row| !days.contains(&values.value(row).into())
        })
        .map(outside),
        Type::Timestamp | Type::TimestampNtz => first(values.len(), counts, {
            let values = values.as_primitive::<TimestampMicrosecondType>();
            |row| !days.contains(&values.value(row).div_euclid(MICROS_PER_DAY))
        })
        .map(outside),
        kind if layout.target == TargetKind::Postgres && (*kind == Type::String || layout.is_json(kind)) => {
            let (texts, is_json) = (values.as_string_view(), layout.is_json(kind));
            let has_nul = |row| if is_json { json::has_nul(texts.value(row)) } else { texts.value(row).contains('\0') };
            if let Some(row) = first(texts.len(), counts, has_nul) {
                return Some((row, format!("has a NUL, which PostgreSQL's text cannot; give {NULL_BYTES_STRIP}")));
            }
            let most = field.text_lengths().first()?.length as usize;
            let row = first(texts.len(), counts, |row| texts.value(row).chars().nth(most).is_some())?;
            Some((row, format!("is longer than the {most} characters of the target's column; make that text")))
        }
        _ => None,
    }
}

fn first(rows: usize, counts: &dyn Fn(usize) -> bool, is_wrong: impl Fn(usize) -> bool) -> Option<usize> {
    (0..rows).find(|row| is_wrong(*row) && counts(*row))
}
