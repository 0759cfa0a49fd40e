//! A parsed expression: the columns that it names, its type, and its evaluation.

use arrow::buffer::BooleanBuffer;
use deltasplit_common::schema::Type;
use deltasplit_common::{Error, Result};

use super::functions::{Function, Returns, items};
use super::operators::{self, Operator, truths};
use super::rows::among;
use super::types::{common_type, element_type, type_of, widened_type};
use crate::value::Value;
use crate::vector::Vector;

/// How many array elements a lambda is evaluated on at once. Each gets a copy of the columns that the lambda names,
/// which may be long arrays themselves.
const ELEMENTS_AT_ONCE: usize = 256;
pub(super) enum Expr {
    Literal(Value),
    Name(String),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Binary(Box<Expr>, Operator, Box<Expr>),
    /// `&&` if `is_or` is false, and `||` if it is true.
    Logic {
        left: Box<Expr>,
        is_or: bool,
        right: Box<Expr>,
    },
    /// The result of the first arm whose condition holds, or whose value equals `subject`.
    Case {
        subject: Option<Box<Expr>>,
        arms: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    Coalesce(Vec<Expr>),
    Call(Function, Vec<Expr>),
    /// A call of `filter` if `keeps` is set, and otherwise of `map`.
    Lambda {
        keeps: bool,
        parameter: String,
        body: Box<Expr>,
        array: Box<Expr>,
    },
}

/// The rows that an expression is evaluated on.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// Returns the named column, with valid values in at least the rows of the mask.
    pub column: &'a dyn Fn(&str, &BooleanBuffer) -> Result<Vector>,
    pub this_year: i64,
}

impl Expr {
    pub fn literal(&self) -> Option<&Value> {
        if let Self::Literal(value) = self { Some(value) } else { None }
    }

    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Literal(_) | Self::Name(_) => Vec::new(),
            Self::Negate(inner) | Self::Not(inner) => vec![inner],
            Self::Binary(left, _, right)
            | Self::Logic { left, right, .. }
            | Self::Lambda { body: left, array: right, .. } => vec![left, right],
            Self::Case { subject, arms, otherwise } => subject
                .as_deref()
                .into_iter()
                .chain(arms.iter().flat_map(|(when, then)| [when, then]))
                .chain([&**otherwise])
                .collect(),
            Self::Coalesce(arguments) | Self::Call(_, arguments) => arguments.iter().collect(),
        }
    }

    pub fn collect_names<'a>(&'a self, names: &mut Vec<&'a str>) {
        match self {
            Self::Name(name) => names.push(name),
            Self::Lambda { parameter, body, array, .. } => {
                let mut inner = Vec::new();
                body.collect_names(&mut inner);
                names.extend(inner.into_iter().filter(|name| name != parameter));
                array.collect_names(names);
            }
            other => other.children().into_iter().for_each(|child| child.collect_names(names)),
        }
    }

    pub fn kind(&self, column: &dyn Fn(&str) -> Type) -> Type {
        let common =
            |exprs: &mut dyn Iterator<Item = &Self>| exprs.map(|expr| expr.kind(column)).fold(Type::Void, common_type);
        match self {
            Self::Literal(value) => type_of(value),
            Self::Name(name) => match column(name) {
                Type::Decimal { scale: 0, .. } => Type::Long,
                other => widened_type(&other),
            },
            Self::Negate(inner) => inner.kind(column),
            Self::Not(_) | Self::Logic { .. } => Type::Long,
            Self::Binary(left, operator, right) => operator.kind(left.kind(column), right.kind(column)),
            Self::Case { arms, otherwise, .. } => common(&mut arms.iter().map(|(_, then)| then).chain([&**otherwise])),
            Self::Coalesce(arguments) => common(&mut arguments.iter()),
            Self::Call(function, arguments) => match &function.returns {
                Returns::Always(kind) => kind.clone(),
                Returns::Within(find) => find(arguments[0].kind(column)),
                Returns::Computed(compute) => compute(arguments.iter().map(|argument| argument.kind(column)).collect()),
            },
            Self::Lambda { keeps, parameter, body, array } => {
                let element = element_type(array.kind(column));
                let mapped = || body.kind(&|name| if name == parameter { element.clone() } else { column(name) });
                Type::Array(Box::new(if *keeps { element.clone() } else { mapped() }))
            }
        }
    }

    pub fn evaluate(&self, frame: Frame, active: &BooleanBuffer) -> Result<Vector> {
        if !active.has_true() {
            return Ok(Vector::Constant(Value::Null));
        }
        match self {
            Self::Literal(value) => Ok(Vector::Constant(value.clone())),
            Self::Name(name) => (frame.column)(name, active)?.widened(active).map_err(|error| error.context(name)),
            Self::Negate(inner) => operators::negate(&inner.evaluate(frame, active)?, active),
            Self::Not(inner) => {
                let [yes, no] = truths(&inner.evaluate(frame, active)?, active);
                Ok(operators::of_truths(&no, &yes))
            }
            Self::Binary(left, operator, right) => {
                operator.apply(&left.evaluate(frame, active)?, &right.evaluate(frame, active)?, active)
            }
            Self::Logic { left, is_or, right } => {
                let pick = |[yes, no]: [BooleanBuffer; 2]| if *is_or { [yes, no] } else { [no, yes] };
                let [settled, open] = pick(truths(&left.evaluate(frame, active)?, active));
                let rest = active ^ &settled;
                let [settles, agrees] = pick(truths(&right.evaluate(frame, &rest)?, &rest));
                let [yes, no] = pick([&settled | &settles, &open & &agrees]);
                Ok(operators::of_truths(&yes, &no))
            }
            Self::Case { subject, arms, otherwise } => {
                evaluate_case(subject.as_deref(), arms, otherwise, frame, active)
            }
            Self::Coalesce(arguments) => {
                let mut values = vec![Value::Null; active.len()];
                for argument in arguments {
                    let rest = among(active, |row| values[row].is_null());
                    let found = argument.evaluate(frame, &rest)?;
                    rest.set_indices().for_each(|row| values[row] = found.value(row));
                }
                Ok(Vector::Values(values.into()))
            }
            Self::Call(function, arguments) => {
                let columns =
                    arguments.iter().map(|argument| argument.evaluate(frame, active)).collect::<Result<Vec<_>>>()?;
                function.apply(&columns, active, frame.this_year)
            }
            Self::Lambda { keeps, parameter, body, array } => {
                evaluate_lambda(*keeps, parameter, body, &array.evaluate(frame, active)?, frame, active)
            }
        }
    }
}

fn evaluate_case(
    subject: Option<&Expr>,
    arms: &[(Expr, Expr)],
    otherwise: &Expr,
    frame: Frame,
    active: &BooleanBuffer,
) -> Result<Vector> {
    let subject = subject.map(|subject| subject.evaluate(frame, active)).transpose()?;
    let (mut values, mut rest) = (vec![Value::Null; active.len()], active.clone());
    let mut fill = |expr: &Expr, rows: &BooleanBuffer| {
        let found = expr.evaluate(frame, rows)?;
        rows.set_indices().for_each(|row| values[row] = found.value(row));
        Ok::<_, Error>(())
    };
    for (when, then) in arms {
        let mut condition = when.evaluate(frame, &rest)?;
        if let Some(subject) = &subject {
            condition = Operator::EQUALS.apply(subject, &condition, &rest)?;
        }
        let [chosen, _] = truths(&condition, &rest);
        fill(then, &chosen)?;
        rest = &rest ^ &chosen;
    }
    fill(otherwise, &rest)?;
    Ok(Vector::Values(values.into()))
}

/// Evaluates the body on the rows' elements laid end to end.
fn evaluate_lambda(
    keeps: bool,
    parameter: &str,
    body: &Expr,
    arrays: &Vector,
    frame: Frame,
    active: &BooleanBuffer,
) -> Result<Vector> {
    let (mut owners, mut elements, mut values) = (Vec::new(), Vec::new(), vec![Value::Null; active.len()]);
    for row in active.set_indices() {
        let array = arrays.value(row);
        if !array.is_null() {
            elements.extend_from_slice(items(&array));
            owners.resize(elements.len(), row);
            values[row] = Value::List(Vec::new());
        }
    }
    for (owners, elements) in owners.chunks(ELEMENTS_AT_ONCE).zip(elements.chunks(ELEMENTS_AT_ONCE)) {
        let column = |name: &str, _: &BooleanBuffer| {
            if name == parameter {
                return Ok(Vector::Values(elements.into()));
            }
            let outer = (frame.column)(name, active)?;
            Vector::try_from_fn(owners.len(), |at| Ok(outer.value(owners[at])))
        };
        let results = body.evaluate(Frame { column: &column, ..frame }, &BooleanBuffer::new_set(owners.len()))?;
        for (at, row) in owners.iter().enumerate() {
            match (&mut values[*row], results.value(at)) {
                (Value::List(list), result) if !keeps => list.push(result),
                (Value::List(list), result) if result.as_truth() == Some(true) => list.push(elements[at].clone()),
                _ => {}
            }
        }
    }
    Ok(Vector::Values(values.into()))
}
