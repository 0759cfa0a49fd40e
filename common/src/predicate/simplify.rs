//! What is left of a predicate once something is known about its columns.
//!
//! Files, row groups and pages all go through here. A result of false means that no row can pass,
//! true that every row does, and anything else passes exactly the rows that the original passes.

use std::borrow::{Borrow, Cow};

use super::{Op, Predicate, Test};
use crate::schema::{Column, chars};
use crate::value::{Value, compare_across};

/// What partition values or statistics tell about one column in a set of rows.
#[derive(Clone, Debug)]
pub enum Known {
    /// Every row has this value. `None` means that every row is null.
    Constant(Option<Value>),
    Within(Bounds),
}

/// Bounds that enclose a column's values. Statistics leave NaN out, so a float column may always hold NaN too.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    pub min: Option<Value>,
    pub max: Option<Value>,
    pub no_nulls: bool,
}

impl Known {
    pub const NOTHING: Self = Self::Within(Bounds { min: None, max: None, no_nulls: false });

    /// What the statistics of a column with `rows` rows tell. Bounds that cannot be trusted are dropped.
    pub fn from_statistics(min: Option<Value>, max: Option<Value>, nulls: Option<u64>, rows: Option<u64>) -> Self {
        if nulls.is_some() && nulls == rows {
            return Self::Constant(None);
        }
        let is_nan = |bound: &Option<Value>| matches!(bound, Some(Value::Float(value)) if value.is_nan());
        // Distrust a NaN bound, which upset the writer's comparisons, and a minimum above the maximum.
        let sound = !is_nan(&min) && !is_nan(&max) && (max.is_none() || min <= max);
        let (min, max) = if sound { (min, max) } else { (None, None) };
        Self::Within(Bounds { min, max, no_nulls: nulls == Some(0) })
    }

    /// What is known of a CHAR once it is padded, since some writers store it short.
    fn padded(&self, length: Option<u32>) -> Cow<'_, Self> {
        match (self, length) {
            (Self::Constant(Some(Value::Bytes(text))), Some(length)) => {
                let text = chars::padded(&String::from_utf8_lossy(text), length).into_owned();
                Cow::Owned(Self::Constant(Some(Value::Bytes(text.into()))))
            }
            (Self::Within(bounds @ Bounds { max: Some(Value::Bytes(max)), .. }), Some(_)) => {
                // Padding can lift a value above the stored maximum, but only where the maximum ends or has a byte no
                // higher than a space. So cut the maximum there, and end it with the highest byte.
                let above = max.iter().copied().take_while(|byte| *byte > b' ').chain([0xff]).collect();
                Cow::Owned(Self::Within(Bounds { max: Some(Value::Bytes(above)), ..bounds.clone() }))
            }
            _ => Cow::Borrowed(self),
        }
    }
}

impl Predicate {
    /// Replaces each test that `known` decides for all rows with true or false.
    pub fn simplify<K: Borrow<Known>>(&self, known: &mut impl FnMut(&Column) -> K) -> Self {
        let verdict = match self {
            Self::And(operands) => return Self::and(operands.iter().map(|operand| operand.simplify(known))),
            Self::Or(operands) => return Self::or(operands.iter().map(|operand| operand.simplify(known))),
            Self::Test(column, test) => match &*known(column).borrow().padded(column.char_length) {
                Known::Constant(value) => Some(test.passes(value.as_ref())),
                Known::Within(bounds) => bounds.verdict(test, column.kind.is_float()),
            },
            Self::Columns(left, op, right) => match (
                &*known(left).borrow().padded(left.padding_beside(right)),
                &*known(right).borrow().padded(right.padding_beside(left)),
            ) {
                (Known::Constant(None), _) | (_, Known::Constant(None)) => Some(false),
                (Known::Constant(Some(a)), Known::Constant(Some(b))) => {
                    Some(op.holds(compare_across(a, &left.kind, b, &right.kind)))
                }
                _ => None,
            },
        };
        verdict.map_or_else(|| self.clone(), Self::constant)
    }
}

impl Bounds {
    fn verdict(&self, test: &Test, may_be_nan: bool) -> Option<bool> {
        let for_values = match test {
            Test::IsNull => return self.no_nulls.then_some(false),
            Test::IsNotNull => Some(true),
            Test::Compare(op, value) => self.compare(*op, value),
            Test::In { values, negated } => self.contains(values).map(|found| found != *negated),
            Test::Like { pattern, negated } => {
                let found = self.starts_with(pattern.prefix()).filter(|starts| !starts || pattern.is_prefix_only());
                found.map(|found| found != *negated)
            }
        }?;
        if may_be_nan && test.passes(Some(&Value::Float(f64::NAN))) != for_values {
            return None;
        }
        (!for_values || self.no_nulls).then_some(for_values)
    }

    /// Returns true if `op value` holds for all values in the bounds, false if for none, and `None` if unknown.
    fn compare(&self, op: Op, value: &Value) -> Option<bool> {
        let holds = |bound: &Option<Value>| bound.as_ref().map(|bound| op.holds(bound.cmp(value)));
        let (hardest, easiest) = match op {
            Op::Eq | Op::Ne => return self.contains(std::slice::from_ref(value)).map(|found| found == (op == Op::Eq)),
            Op::Lt | Op::Le => (&self.max, &self.min),
            Op::Gt | Op::Ge => (&self.min, &self.max),
        };
        holds(hardest).filter(|holds| *holds).or(holds(easiest).filter(|holds| !holds))
    }

    fn contains(&self, sorted: &[Value]) -> Option<bool> {
        let first = self.min.as_ref().map_or(0, |min| sorted.partition_point(|value| value < min));
        match sorted.get(first) {
            Some(value) if self.max.as_ref().is_none_or(|max| value <= max) => {
                (self.min.is_some() && self.min == self.max).then_some(true)
            }
            _ => Some(false),
        }
    }

    fn starts_with(&self, prefix: &[u8]) -> Option<bool> {
        let head = |bound: &Option<Value>| match bound {
            Some(Value::Bytes(bytes)) => Some(bytes[..bytes.len().min(prefix.len())].cmp(prefix)),
            _ => None,
        };
        let (min, max) = (head(&self.min), head(&self.max));
        if min.is_some_and(|min| min.is_gt()) || max.is_some_and(|max| max.is_lt()) {
            return Some(false);
        }
        (min.is_some_and(|min| min.is_eq()) && max.is_some_and(|max| max.is_eq())).then_some(true)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::predicate::Pattern;

    #[test]
    fn a_verdict_holds_for_every_row() {
        let mut random = StdRng::seed_from_u64(1);
        let ints: Vec<_> = (0..5).map(Value::Int).collect();
        let floats = [-1.0, -0.0, 0.0, 1.0, f64::INFINITY, f64::NAN].map(Value::Float).to_vec();
        let strings = ["", "a", "ab", "abc", "b"].map(|text| Value::Bytes(text.into())).to_vec();
        let mut verdicts = [0, 0];
        for _ in 0..50_000 {
            let domain = *[&ints, &floats, &strings].choose(&mut random).unwrap();
            let pick = |random: &mut StdRng| domain.choose(random).unwrap().clone();
            let rows: Vec<_> = (0..3).map(|_| random.random_bool(0.9).then(|| pick(&mut random))).collect();
            let negated = random.random();
            let test = match random.random_range(0..10) {
                0 => Test::IsNull,
                1 => Test::IsNotNull,
                2 | 3 => Test::is_in(vec![pick(&mut random), pick(&mut random)], negated),
                4 if *domain == strings => {
                    let text = ["a%", "ab%", "a_", "%b", "%", "ab"].choose(&mut random).unwrap();
                    Test::Like { pattern: Pattern::new(text, None, false).unwrap().into(), negated }
                }
                _ => {
                    let symbol = ["=", "<>", "<", "<=", ">", ">="].choose(&mut random).unwrap();
                    Test::Compare(Op::from_symbol(symbol).unwrap(), pick(&mut random))
                }
            };
            let seen = || rows.iter().flatten().filter(|value| **value != Value::Float(f64::NAN)).cloned();
            let bounds = Bounds {
                min: seen().min().filter(|_| random.random_bool(0.9)),
                max: seen().max().filter(|_| random.random_bool(0.9)),
                no_nulls: rows.iter().all(Option::is_some),
            };
            if let Some(verdict) = bounds.verdict(&test, *domain == floats) {
                verdicts[usize::from(verdict)] += 1;
                assert!(rows.iter().all(|row| test.passes(row.as_ref()) == verdict), "{test:?} on {rows:?}");
            }
        }
        assert!(verdicts.iter().all(|count| *count > 5000), "{verdicts:?}");
    }
}
