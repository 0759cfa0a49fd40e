//! Comparisons of a column with a literal, restated exactly in the column's own type.
//!
//! A literal is never cut or wrapped to fit: `n < 10.5` becomes `n <= 10`, and `tiny < 300` becomes
//! `tiny IS NOT NULL`.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{Datelike, NaiveDate};

use super::literal::Literal;
use crate::predicate::{Op, Predicate, Test};
use crate::schema::{Column, Type, chars};
use crate::value::{NANOS_PER_DAY, Place, Value, int_range};
use crate::{Error, Result};

/// The unit that `date(column)` or `year(column)` truncates a column to.
#[derive(Clone, Copy, PartialEq)]
pub enum Period {
    Day,
    Year,
}

/// A comparison with an integer, or its outcome for every value.
enum Exact {
    Compare(Op, i128),
    Always(bool),
}

/// The predicate for `column op literal`, with the literal restated in the column's type.
pub fn compare(column: &Arc<Column>, op: Op, literal: &Literal) -> Result<Predicate> {
    let kind = &column.kind;
    if *literal == Literal::Null || *kind == Type::Void {
        return Ok(Predicate::FALSE);
    }
    if !kind.is_primitive() {
        return Err(Error::request(format_args!(
            "column {column} is of type {kind}, which cannot be compared; test it with IS NULL, or name a field of a struct"
        )));
    }
    let wrong_type = || wrong_type(&format!("column {column}"), kind, literal);
    let value = match int_range(kind) {
        None => as_char(literal.value(kind).ok_or_else(wrong_type)?, column.char_length),
        Some(range) => match restate(op, literal.place(kind).ok_or_else(wrong_type)?, range) {
            Exact::Compare(op, value) => {
                return Ok(Predicate::Test(column.clone(), Test::Compare(op, Value::Int(value))));
            }
            Exact::Always(outcome) => return Ok(for_all_values(column, outcome)),
        },
    };
    Ok(Predicate::Test(column.clone(), Test::Compare(op, value)))
}

/// Spark pads the shorter side of a comparison with a CHAR, so spaces at the end do not count.
fn as_char(value: Value, length: Option<u32>) -> Value {
    match (&value, length) {
        (Value::Bytes(text), Some(length)) => {
            let text = String::from_utf8_lossy(text);
            Value::Bytes(chars::padded(text.trim_end_matches(' '), length).as_bytes().to_vec())
        }
        _ => value,
    }
}

/// Restates a comparison of `date(column)` or `year(column)` as a range of the column, which statistics can prune.
pub fn compare_period(column: &Arc<Column>, period: Period, op: Op, literal: &Literal) -> Result<Predicate> {
    if *literal == Literal::Null {
        return Ok(Predicate::FALSE);
    }
    let (kind, name, range) = match period {
        Period::Day => (Type::Date, "date", (i32::MIN.into(), i32::MAX.into())),
        Period::Year => (Type::Integer, "year", (NaiveDate::MIN.year().into(), i128::from(NaiveDate::MAX.year()) - 1)),
    };
    let place = literal.place(&kind).ok_or_else(|| wrong_type(&format!("{name}({column})"), &kind, literal))?;
    let (op, number) = match restate(op, place, range) {
        Exact::Compare(op, number) => (op, number),
        Exact::Always(outcome) => return Ok(for_all_values(column, outcome)),
    };
    let from = |op: Op, number: i128| {
        let first_day = match period {
            Period::Day => number,
            Period::Year => NaiveDate::from_yo_opt(number as i32, 1).unwrap_or(NaiveDate::MAX).to_epoch_days().into(),
        };
        compare(column, op, &Literal::Timestamp(first_day * NANOS_PER_DAY))
    };
    match op {
        Op::Lt | Op::Ge => from(op, number),
        Op::Le => from(Op::Lt, number + 1),
        Op::Gt => from(Op::Ge, number + 1),
        Op::Eq => Ok(Predicate::and([from(Op::Ge, number)?, from(Op::Lt, number + 1)?])),
        Op::Ne => Ok(Predicate::or([from(Op::Lt, number)?, from(Op::Ge, number + 1)?])),
    }
}

fn restate(op: Op, place: Place, (least, greatest): (i128, i128)) -> Exact {
    if !(least..=greatest).contains(&place.floor) {
        return Exact::Always(op.holds(least.cmp(&place.floor)));
    }
    match op {
        _ if place.exact => Exact::Compare(op, place.floor),
        Op::Eq | Op::Ne => Exact::Always(op == Op::Ne),
        Op::Lt | Op::Le => Exact::Compare(Op::Le, place.floor),
        Op::Gt | Op::Ge => Exact::Compare(Op::Gt, place.floor),
    }
}

fn for_all_values(column: &Arc<Column>, outcome: bool) -> Predicate {
    if outcome { Predicate::Test(column.clone(), Test::IsNotNull) } else { Predicate::FALSE }
}

fn wrong_type(subject: &str, kind: &Type, literal: &Literal) -> Error {
    let example = match kind {
        Type::Boolean => "TRUE or FALSE",
        Type::String => "text in single quotes",
        Type::Binary => "X'00FF' or text in single quotes",
        Type::Date => "a date such as '2026-01-31'",
        Type::Timestamp | Type::TimestampNtz => "a time such as '2026-01-31 08:00:00'",
        _ => "a number",
    };
    Error::request(format_args!("{subject} is of type {kind}, and cannot be compared with {literal}; give {example}"))
}

/// Joins `operands` with `OR` if `any` is set, and otherwise with `AND`. A column's equalities under `OR` are merged
/// into one `IN`, and its inequalities under `AND` into one `NOT IN`.
pub fn junction(any: bool, operands: Vec<Predicate>) -> Predicate {
    let join = |operands| if any { Predicate::or(operands) } else { Predicate::and(operands) };
    let flat = match join(operands) {
        Predicate::Or(flat) if any => flat,
        Predicate::And(flat) if !any => flat,
        single => return single,
    };
    let member_op = if any { Op::Eq } else { Op::Ne };
    let (mut sets, mut others) = (BTreeMap::<Vec<usize>, (Arc<Column>, Vec<Value>)>::new(), Vec::new());
    for operand in flat {
        let (column, values) = match operand {
            Predicate::Test(column, Test::Compare(op, value)) if op == member_op => (column, vec![value]),
            Predicate::Test(column, Test::In { values, negated }) if negated != any => (column, values.to_vec()),
            other => {
                others.push(other);
                continue;
            }
        };
        sets.entry(column.indexes.clone()).or_insert((column, Vec::new())).1.extend(values);
    }
    let test = |(column, mut values): (Arc<Column>, Vec<Value>)| match values.len() {
        1 => Predicate::Test(column, Test::Compare(member_op, values.remove(0))),
        _ => Predicate::Test(column, Test::is_in(values, !any)),
    };
    join(sets.into_values().map(test).chain(others).collect())
}

/// Passes exactly the rows that `predicate` does not.
pub fn complement(predicate: &Predicate) -> Predicate {
    let null = |column: &Arc<Column>| Predicate::Test(column.clone(), Test::IsNull);
    let (column, opposite) = match predicate {
        Predicate::And(operands) => return Predicate::or(operands.iter().map(complement)),
        Predicate::Or(operands) => return Predicate::and(operands.iter().map(complement)),
        Predicate::Columns(left, op, right) => {
            return Predicate::or([
                null(left),
                null(right),
                Predicate::Columns(left.clone(), op.negated(), right.clone()),
            ]);
        }
        Predicate::Test(column, test) => match test.clone() {
            Test::IsNull => return Predicate::Test(column.clone(), Test::IsNotNull),
            Test::IsNotNull => return null(column),
            Test::Compare(op, value) => (column, Test::Compare(op.negated(), value)),
            Test::In { values, negated } => (column, Test::In { values, negated: !negated }),
            Test::Like { pattern, negated } => (column, Test::Like { pattern, negated: !negated }),
        },
    };
    Predicate::or([null(column), Predicate::Test(column.clone(), opposite)])
}
