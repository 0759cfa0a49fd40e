//! Druid's row filters, in three-valued logic.

mod read;
pub mod test;

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use deltasplit_common::Result;
use test::Test;

use crate::expr::{Expression, Frame, among};
use crate::value::Value;
use crate::vector::Vector;

pub enum Filter {
    /// `or` if `is_or` is true, and `and` if it is false.
    Junction {
        is_or: bool,
        operands: Vec<Filter>,
    },
    Not(Box<Filter>),
    /// False where its operand is unknown.
    IsTrue(Box<Filter>),
    Expression(Expression),
    SameValues(Vec<String>),
    Test(String, Test),
}

impl Filter {
    /// The active rows for which it is true, and those for which it is false.
    pub fn truths(&self, frame: Frame, active: &BooleanBuffer) -> Result<[BooleanBuffer; 2]> {
        if !active.has_true() {
            return Ok([active.clone(), active.clone()]);
        }
        Ok(match self {
            Self::Junction { is_or, operands } => {
                let pick = |[yes, no]: [BooleanBuffer; 2]| if *is_or { [yes, no] } else { [no, yes] };
                let (mut open, mut unanimous) = (active.clone(), active.clone());
                for operand in operands {
                    let [settled, agreed] = pick(operand.truths(frame, &open)?);
                    (open, unanimous) = (&open ^ &settled, &unanimous & &agreed);
                }
                pick([active ^ &open, unanimous])
            }
            Self::Not(inner) => {
                let [yes, no] = inner.truths(frame, active)?;
                [no, yes]
            }
            Self::IsTrue(inner) => {
                let [yes, _] = inner.truths(frame, active)?;
                let no = active ^ &yes;
                [yes, no]
            }
            Self::Expression(expression) => expression.truths(frame, active)?,
            Self::SameValues(names) => {
                let columns = names.iter().map(|name| (frame.column)(name, active)).collect::<Result<Vec<_>>>()?;
                let yes = among(active, |row| {
                    let texts: Vec<_> = columns.iter().map(|column| texts_of(&column.value(row))).collect();
                    texts
                        .iter()
                        .enumerate()
                        .all(|(at, a)| texts[..at].iter().all(|b| a.iter().any(|text| b.contains(text))))
                });
                let no = active ^ &yes;
                [yes, no]
            }
            Self::Test(name, test) => {
                let column = (frame.column)(name, active)?;
                let mut outcomes = vec![None; active.len()];
                for row in active.set_indices() {
                    outcomes[row] = match &column {
                        Vector::Text(texts) if texts.is_valid(row) => Some(test.of_text(texts.value(row))?),
                        other => test.of(&other.value(row))?,
                    };
                }
                [true, false]
                    .map(|wanted| BooleanBuffer::collect_bool(outcomes.len(), |row| outcomes[row] == Some(wanted)))
            }
        })
    }

    /// The columns and transforms that it reads.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Junction { operands, .. } => operands.iter().flat_map(Self::names).collect(),
            Self::Not(inner) | Self::IsTrue(inner) => inner.names(),
            Self::Expression(expression) => expression.names(),
            Self::SameValues(names) => names.iter().map(String::as_str).collect(),
            Self::Test(name, _) => vec![name],
        }
    }
}

fn texts_of(value: &Value) -> Vec<Option<String>> {
    let text = |value: &Value| value.as_text().map(|text| text.into_owned());
    match value {
        Value::List(items) if !items.is_empty() => items.iter().map(text).collect(),
        Value::List(_) => vec![None],
        single => vec![text(single)],
    }
}
