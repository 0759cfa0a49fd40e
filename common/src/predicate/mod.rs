//! The one typed predicate that SQL and Druid's filters both become.
//!
//! A predicate is true or false, never unknown: it says "the condition is true", so a null fails every test but
//! `IS NULL`. There is no `NOT`, because binding pushes negation into the tests. Literals already have their column's
//! type, so nothing downstream converts or rounds.

pub mod binding;
pub mod compare;
mod like;
pub mod literal;
mod set;
mod simplify;
mod wire;

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

pub use like::Pattern;
pub use set::ValueSet;
pub use simplify::{Bounds, Known};

use crate::schema::{Column, Type};
use crate::text;
use crate::value::Value;

/// How deeply a filter may nest. The code that walks a filter recurses, so this bounds its stack.
pub const MAX_DEPTH: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub enum Predicate {
    /// True when empty.
    And(Vec<Predicate>),
    /// False when empty.
    Or(Vec<Predicate>),
    Test(Arc<Column>, Test),
    Columns(Arc<Column>, Op, Arc<Column>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    IsNull,
    IsNotNull,
    Compare(Op, Value),
    In { values: Arc<ValueSet>, negated: bool },
    Like { pattern: Arc<Pattern>, negated: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Op {
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        [Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::Gt, Self::Ge].into_iter().find(|op| op.symbol() == symbol)
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "=",
            Self::Ne => "<>",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
        }
    }

    #[inline]
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Eq => order.is_eq(),
            Self::Ne => order.is_ne(),
            Self::Lt => order.is_lt(),
            Self::Le => order.is_le(),
            Self::Gt => order.is_gt(),
            Self::Ge => order.is_ge(),
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Eq => Self::Ne,
            Self::Ne => Self::Eq,
            Self::Lt => Self::Ge,
            Self::Le => Self::Gt,
            Self::Gt => Self::Le,
            Self::Ge => Self::Lt,
        }
    }

    /// The operator that says the same with its operands swapped.
    pub fn flipped(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
            same => same,
        }
    }
}

impl Test {
    pub fn is_in(values: Vec<Value>, negated: bool) -> Self {
        Self::In { values: Arc::new(ValueSet::new(values)), negated }
    }

    pub fn passes(&self, value: Option<&Value>) -> bool {
        match (self, value) {
            (Self::IsNull, value) => value.is_none(),
            (_, None) => false,
            (Self::IsNotNull, _) => true,
            (Self::Compare(op, literal), Some(value)) => op.holds(value.cmp(literal)),
            (Self::In { values, negated }, Some(value)) => values.binary_search(value).is_ok() != *negated,
            (Self::Like { pattern, negated }, Some(Value::Bytes(text))) => pattern.matches(text) != *negated,
            (Self::Like { .. }, _) => false,
        }
    }
}

impl Predicate {
    pub const TRUE: Self = Self::And(Vec::new());
    pub const FALSE: Self = Self::Or(Vec::new());

    pub fn constant(value: bool) -> Self {
        if value { Self::TRUE } else { Self::FALSE }
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::And(operands) if operands.is_empty())
    }

    pub fn is_false(&self) -> bool {
        matches!(self, Self::Or(operands) if operands.is_empty())
    }

    /// Joins `operands` with `AND`. Flattens nested ones, folds constants, and stops at the first that is false.
    pub fn and(operands: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for operand in operands {
            match operand {
                Self::And(inner) => flat.extend(inner),
                operand if operand.is_false() => return Self::FALSE,
                operand => flat.push(operand),
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { Self::And(flat) }
    }

    /// Joins `operands` with `OR`. Flattens nested ones, folds constants, and stops at the first that is true.
    pub fn or(operands: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for operand in operands {
            match operand {
                Self::Or(inner) => flat.extend(inner),
                operand if operand.is_true() => return Self::TRUE,
                operand => flat.push(operand),
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { Self::Or(flat) }
    }

    /// The parts that must all hold.
    pub fn conjuncts(&self) -> &[Self] {
        match self {
            Self::And(operands) => operands,
            other => std::slice::from_ref(other),
        }
    }

    /// Each column that is tested, once.
    pub fn columns(&self) -> Vec<&Column> {
        let (mut columns, mut pending) = (Vec::<&Column>::new(), vec![self]);
        while let Some(predicate) = pending.pop() {
            match predicate {
                Self::And(operands) | Self::Or(operands) => pending.extend(operands),
                Self::Test(column, _) => columns.push(column),
                Self::Columns(left, _, right) => columns.extend([&**left, &**right]),
            }
        }
        columns.sort_by(|a, b| a.indexes.cmp(&b.indexes));
        columns.dedup_by(|a, b| a.indexes == b.indexes);
        columns
    }
}

impl fmt::Display for Predicate {
    /// Writes the predicate as SQL.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let not = |negated: &bool| if *negated { "NOT " } else { "" };
        match self {
            _ if self.is_true() => f.write_str("TRUE"),
            _ if self.is_false() => f.write_str("FALSE"),
            Self::And(operands) | Self::Or(operands) => {
                let nested = |operand: &Self| match operand {
                    Self::And(_) | Self::Or(_) => format!("({operand})"),
                    _ => operand.to_string(),
                };
                let word = if matches!(self, Self::And(_)) { " AND " } else { " OR " };
                f.write_str(&operands.iter().map(nested).collect::<Vec<_>>().join(word))
            }
            Self::Columns(left, op, right) => write!(f, "{left} {} {right}", op.symbol()),
            Self::Test(column, Test::IsNull) => write!(f, "{column} IS NULL"),
            Self::Test(column, Test::IsNotNull) => write!(f, "{column} IS NOT NULL"),
            Self::Test(column, Test::Compare(op, value)) => {
                write!(f, "{column} {} {}", op.symbol(), sql_literal(value, &column.kind))
            }
            Self::Test(column, Test::In { values, negated }) => {
                let values: Vec<_> = values.iter().map(|value| sql_literal(value, &column.kind)).collect();
                write!(f, "{column} {}IN ({})", not(negated), values.join(", "))
            }
            Self::Test(column, Test::Like { pattern, negated }) => {
                let word = if pattern.ignores_case() { "ILIKE" } else { "LIKE" };
                write!(f, "{column} {}{word} '{}'", not(negated), pattern.text().replace('\'', "''"))
            }
        }
    }
}

fn sql_literal(value: &Value, kind: &Type) -> String {
    let plain = text::of_value(value, kind);
    match (value, kind) {
        (Value::Bytes(bytes), Type::Binary) => {
            format!("X'{}'", bytes.iter().map(|byte| format!("{byte:02X}")).collect::<String>())
        }
        (Value::Bytes(_), _) => format!("'{}'", plain.replace('\'', "''")),
        (Value::Float(value), _) if value.is_finite() => format!("{value:?}"),
        (Value::Float(_), _) => format!("'{plain}'"),
        (_, Type::Date) => format!("DATE '{plain}'"),
        (_, Type::Timestamp | Type::TimestampNtz) => format!("TIMESTAMP '{plain}'"),
        _ => plain,
    }
}
