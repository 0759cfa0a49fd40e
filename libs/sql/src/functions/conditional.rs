//! Choosing between values, and the functions that stand for a cast or an operator.

use datafusion::logical_expr::Operator;
use deltasplit_common::Result;

use super::call::{Call, Definition};
use crate::errors::bad_value;
use crate::logic::{case, compare, condition};
use crate::typed::Typed;
use crate::types::Kind;
use crate::value::Value;

pub const FUNCTIONS: &[Definition] = &[
    ("coalesce", |c| coalesce(c.count(1, usize::MAX)?.arguments)),
    ("nvl ifnull", |c| coalesce(c.count(2, 2)?.arguments)),
    ("zeroifnull", |c| coalesce([c.count(1, 1)?.arguments, vec![Typed::literal(0, Kind::Int)?]].concat())),
    ("nullifzero", |c| c.exactly().and_then(|[value]| null_if(value, Typed::literal(0, Kind::Int)?))),
    ("nullif", |c| c.exactly().and_then(|[value, other]| null_if(value, other))),
    ("if", |c| c.exactly().and_then(|[test, yes, no]| case(vec![(condition(test)?, yes)], Some(no)))),
    ("nvl2", |c| c.exactly().and_then(|[test, yes, no]| case(vec![(test.expr.is_not_null(), yes)], Some(no)))),
    ("isnull", |c| c.exactly().map(|[value]| Typed::boolean(value.expr.is_null()))),
    ("isnotnull", |c| c.exactly().map(|[value]| Typed::boolean(value.expr.is_not_null()))),
    ("equal_null", |c| c.exactly().and_then(|[a, b]| compare(a, Operator::IsNotDistinctFrom, b))),
    ("isnan", |c| c.takes(&[Kind::Double])?.gives_with_nulls(Kind::Boolean, |a| Ok(a[0].float().is_nan().into()))),
    ("nanvl", |c| {
        let kind = if c.kind(0) == Kind::Float && c.kind(1) == Kind::Float { Kind::Float } else { Kind::Double };
        c.takes(&[kind.clone(), kind.clone()])?
            .gives_with_nulls(kind, |a| Ok(a[usize::from(a[0].float().is_nan())].clone()))
    }),
    ("greatest least", extreme),
    ("typeof", |c| c.exactly().and_then(|[value]| Typed::literal(value.kind.to_string(), Kind::String))),
    ("raise_error", |c| c.takes(&[Kind::String])?.gives_with_nulls(Kind::Null, |a| Err(bad_value(a[0].text())))),
    ("assert_true", |c| {
        c.takes_some(1, &[Kind::Boolean, Kind::String])?.gives_with_nulls(Kind::Null, |a| match a[0].is_true() {
            true => Ok(Value::Null),
            false => Err(bad_value(a.get(1).map_or("the condition of assert_true is not true", Value::text))),
        })
    }),
    ("boolean tinyint smallint int bigint float double decimal string binary date timestamp", |c| {
        let kind = Kind::parse(&c.name)?;
        c.exactly().and_then(|[value]| value.cast(&kind))
    }),
];

fn coalesce(mut values: Vec<Typed>) -> Result<Typed> {
    let last = values.pop();
    case(values.into_iter().map(|value| (value.expr.clone().is_not_null(), value)).collect(), last)
}

fn null_if(value: Typed, other: Typed) -> Result<Typed> {
    case(vec![(compare(value.clone(), Operator::Eq, other)?.expr, Typed::null(Kind::Null)?)], Some(value))
}

fn extreme(call: Call) -> Result<Typed> {
    let has_text = call.arguments.iter().any(|argument| argument.kind == Kind::String);
    let (call, kind) = call.count(2, usize::MAX)?.unified()?;
    if has_text && kind != Kind::String {
        return Err(call.refusal("does not mix strings with other types; CAST them"));
    }
    kind.check_ordered()?;
    let is_least = call.name == "least";
    call.gives_with_nulls(kind, move |a| {
        let values = a.iter().filter(|value| !value.is_null());
        // Of equal values, such as the two zeros, the first is given.
        Ok(if is_least { values.min() } else { values.rev().max() }.into())
    })
}
