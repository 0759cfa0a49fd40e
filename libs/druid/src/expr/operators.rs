//! Arithmetic, comparison and truth. Two longs give a long, two strings stay text, and any other mix is doubles.

use arrow::array::{Array, Float64Array, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use deltasplit_common::predicate::Op;
use deltasplit_common::schema::Type;
use deltasplit_common::{Error, Result};

use super::rows::{among, by_row};
use crate::value::{Value, compare_text};
use crate::vector::{Vector, any_scalar};

#[derive(Clone, Copy)]
pub enum Operator {
    Compare(Op),
    /// One of `+ - * / % ^`.
    Arithmetic(u8),
}

impl Operator {
    pub const EQUALS: Self = Self::Compare(Op::Eq);

    pub fn from_symbol(symbol: &str) -> Option<Self> {
        match symbol.as_bytes() {
            b"==" => Some(Self::Compare(Op::Eq)),
            b"!=" => Some(Self::Compare(Op::Ne)),
            [sign @ (b'+' | b'-' | b'*' | b'/' | b'%' | b'^')] => Some(Self::Arithmetic(*sign)),
            _ => Op::from_symbol(symbol).map(Self::Compare),
        }
    }

    pub fn kind(self, left: Type, right: Type) -> Type {
        match (self, left, right) {
            (Self::Compare(_), ..) | (_, Type::Long, Type::Long) => Type::Long,
            (_, Type::Void, other) | (_, other, Type::Void) => other,
            (_, Type::String, Type::String) => Type::String,
            (_, a, b) if !a.is_primitive() || !b.is_primitive() => any_scalar(),
            _ => Type::Double,
        }
    }

    pub fn apply(self, left: &Vector, right: &Vector, active: &BooleanBuffer) -> Result<Vector> {
        let len = active.len();
        if let (Some(a), Some(b)) = (left.longs(len), right.longs(len)) {
            // Make the inactive rows null, so that a division by zero in one of them is not an error.
            let nulls =
                NullBuffer::union(NullBuffer::union(a.nulls(), b.nulls()).as_ref(), Some(&active.clone().into()));
            let pairs = a.values().iter().zip(b.values()).enumerate();
            let each = |(row, (a, b)): (usize, (&i64, &i64))| {
                self.of_longs(*a, *b).or_else(|| nulls.as_ref()?.is_null(row).then_some(0))
            };
            let values = pairs.map(each).collect::<Option<Vec<_>>>().ok_or_else(|| self.long_failure())?;
            return Ok(Vector::Long(Int64Array::new(values.into(), nulls)));
        }
        if let (Some(a), Some(b)) = (left.doubles(len), right.doubles(len)) {
            let (pairs, nulls) = (a.values().iter().zip(b.values()), NullBuffer::union(a.nulls(), b.nulls()));
            return Ok(match self {
                Self::Compare(op) => Vector::Long(Int64Array::new(
                    pairs.map(|(a, b)| compare_doubles(op, *a, *b).into()).collect(),
                    nulls,
                )),
                Self::Arithmetic(sign) => {
                    Vector::Double(Float64Array::new(pairs.map(|(a, b)| of_doubles(sign, *a, *b)).collect(), nulls))
                }
            });
        }
        if let (Self::Compare(op), Vector::Text(a), Vector::Constant(Value::Text(b))) = (self, left, right) {
            let holds = (0..len).map(|row| op.holds(compare_text(a.value(row), b)).into());
            return Ok(Vector::Long(Int64Array::new(holds.collect(), a.nulls().cloned())));
        }
        by_row(active, |row| self.of_values(&left.value(row), &right.value(row)))
    }

    pub fn of_values(self, left: &Value, right: &Value) -> Result<Value> {
        Ok(match (self, left, right) {
            (_, Value::Null, _) | (_, _, Value::Null) => Value::Null,
            (Self::Compare(op @ (Op::Eq | Op::Ne)), Value::List(a), Value::List(b)) => {
                Value::truth((a == b) == (op == Op::Eq))
            }
            _ if left.is_nested() || right.is_nested() => return Err(super::functions::not_scalar("an operator")),
            (_, Value::Long(a), Value::Long(b)) => {
                Value::Long(self.of_longs(*a, *b).ok_or_else(|| self.long_failure())?)
            }
            (Self::Compare(op), Value::Text(a), Value::Text(b)) => Value::truth(op.holds(compare_text(a, b))),
            (Self::Arithmetic(b'+'), Value::Text(a), Value::Text(b)) => Value::Text(format!("{a}{b}")),
            (Self::Arithmetic(sign), Value::Text(_), Value::Text(_)) => {
                return Err(Error::request(format_args!(
                    "{} cannot take two strings; cast them to LONG or DOUBLE",
                    char::from(sign)
                )));
            }
            _ => match (self, left.as_double().zip(right.as_double())) {
                (_, None) => Value::Null,
                (Self::Compare(op), Some((a, b))) => Value::truth(compare_doubles(op, a, b)),
                (Self::Arithmetic(sign), Some((a, b))) => Value::Double(of_doubles(sign, a, b)),
            },
        })
    }

    #[inline]
    fn of_longs(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Compare(op) => Some(op.holds(a.cmp(&b)).into()),
            Self::Arithmetic(b'+') => Some(a.wrapping_add(b)),
            Self::Arithmetic(b'-') => Some(a.wrapping_sub(b)),
            Self::Arithmetic(b'*') => Some(a.wrapping_mul(b)),
            Self::Arithmetic(b'/') => (b != 0).then(|| a.wrapping_div(b)),
            Self::Arithmetic(b'%') => (b != 0).then(|| a.wrapping_rem(b)),
            Self::Arithmetic(_) => u32::try_from(b).ok().map(|power| a.wrapping_pow(power)),
        }
    }

    fn long_failure(self) -> Error {
        Error::request(match self {
            Self::Arithmetic(b'^') => "a long cannot be raised to a negative or huge power; use pow()",
            _ => "division by zero; use safe_divide(), or guard it with if()",
        })
    }
}

/// Java orders doubles totally, but tests equality as IEEE does.
#[inline]
fn compare_doubles(op: Op, a: f64, b: f64) -> bool {
    let canonical = |value: f64| if value.is_nan() { f64::NAN } else { value };
    match op {
        Op::Eq | Op::Ne => (a == b) == (op == Op::Eq),
        _ => op.holds(canonical(a).total_cmp(&canonical(b))),
    }
}

#[inline]
fn of_doubles(sign: u8, a: f64, b: f64) -> f64 {
    match sign {
        b'+' => a + b,
        b'-' => a - b,
        b'*' => a * b,
        b'/' => a / b,
        b'%' => a % b,
        _ => a.powf(b),
    }
}

pub fn negate(vector: &Vector, active: &BooleanBuffer) -> Result<Vector> {
    match vector {
        Vector::Long(array) => Ok(Vector::Long(array.unary(i64::wrapping_neg))),
        Vector::Double(array) => Ok(Vector::Double(array.unary(|value| -value))),
        _ => by_row(active, |row| match vector.value(row) {
            Value::Null => Ok(Value::Null),
            Value::Long(value) => Ok(Value::Long(value.wrapping_neg())),
            Value::Double(value) => Ok(Value::Double(-value)),
            _ => Err(Error::request("only a number can be negated; cast it to LONG or DOUBLE")),
        }),
    }
}

/// The active rows that are true, and those that are false. Null is neither.
pub fn truths(vector: &Vector, active: &BooleanBuffer) -> [BooleanBuffer; 2] {
    if let Vector::Long(array) = vector {
        let known = array.nulls().map_or(active.clone(), |nulls| nulls.inner() & active);
        let yes = &BooleanBuffer::collect_bool(array.len(), |row| array.value(row) > 0) & &known;
        let no = &known ^ &yes;
        return [yes, no];
    }
    [true, false].map(|wanted| among(active, |row| vector.value(row).as_truth() == Some(wanted)))
}

pub fn of_truths(yes: &BooleanBuffer, no: &BooleanBuffer) -> Vector {
    Vector::Long(Int64Array::new(yes.iter().map(i64::from).collect(), Some((yes | no).into())))
}
