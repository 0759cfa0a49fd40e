//! Predicates as they travel in splits: a flat list, so that no decoder meets a recursion limit.

use std::sync::Arc;

use base64::prelude::*;
use deltasplit_proto::PredicateNode;

use super::{MAX_DEPTH, Op, Pattern, Predicate, Test};
use crate::schema::{Schema, Type};
use crate::value::{Value, comparable};
use crate::{Error, Result};

impl Predicate {
    pub fn to_nodes(&self) -> Vec<PredicateNode> {
        let (mut nodes, mut pending) = (Vec::new(), vec![self]);
        while let Some(predicate) = pending.pop().filter(|_| !self.is_true()) {
            let mut node = PredicateNode::default();
            match predicate {
                Self::And(operands) | Self::Or(operands) => {
                    node.op = if matches!(predicate, Self::And(_)) { "and" } else { "or" }.to_owned();
                    node.operands = operands.len() as u32;
                    pending.extend(operands.iter().rev());
                }
                Self::Columns(left, op, right) => {
                    node.op = op.symbol().to_owned();
                    (node.column, node.other_column) = (left.names.clone(), right.names.clone());
                }
                Self::Test(column, test) => {
                    node.column = column.names.clone();
                    (node.op, node.values) = write_test(test, &column.kind);
                }
            }
            nodes.push(node);
        }
        nodes
    }

    pub fn from_nodes(nodes: &[PredicateNode], schema: &Schema) -> Result<Self> {
        if nodes.is_empty() {
            return Ok(Self::TRUE);
        }
        let mut rest = nodes.iter();
        let predicate = read_tree(&mut rest, schema, 0)?;
        if rest.next().is_some() { Err(malformed("has nodes left over")) } else { Ok(predicate) }
    }
}

fn write_test(test: &Test, kind: &Type) -> (String, Vec<String>) {
    let not = |negated: &bool| if *negated { "not " } else { "" };
    let write = |value: &Value| match value {
        Value::Int(value) => value.to_string(),
        Value::Float(value) => format!("{value:?}"),
        Value::Bytes(bytes) if *kind == Type::Binary => BASE64_STANDARD.encode(bytes),
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
    };
    match test {
        Test::IsNull => ("is null".to_owned(), Vec::new()),
        Test::IsNotNull => ("is not null".to_owned(), Vec::new()),
        Test::Compare(op, value) => (op.symbol().to_owned(), vec![write(value)]),
        Test::In { values, negated } => (format!("{}in", not(negated)), values.iter().map(write).collect()),
        Test::Like { pattern, negated } => {
            let word = if pattern.ignores_case() { "ilike" } else { "like" };
            (format!("{}{word}", not(negated)), vec![pattern.text().to_owned()])
        }
    }
}

fn read_tree(nodes: &mut std::slice::Iter<PredicateNode>, schema: &Schema, depth: usize) -> Result<Predicate> {
    // Binding can turn one level of a filter into two or three.
    if depth > 3 * MAX_DEPTH {
        return Err(malformed("is nested too deeply"));
    }
    let node = nodes.next().ok_or_else(|| malformed("ends early"))?;
    if node.op == "and" || node.op == "or" {
        let operands = (0..node.operands).map(|_| read_tree(nodes, schema, depth + 1)).collect::<Result<Vec<_>>>()?;
        return Ok(if node.op == "and" { Predicate::and(operands) } else { Predicate::or(operands) });
    }
    read_leaf(node, schema)
}

fn read_leaf(node: &PredicateNode, schema: &Schema) -> Result<Predicate> {
    let column = Arc::new(schema.column(&node.column)?);
    let value =
        |text: &String| read_value(text, &column.kind).ok_or_else(|| malformed("has a value of the wrong type"));
    let (word, negated) = node.op.strip_prefix("not ").map_or((node.op.as_str(), false), |word| (word, true));
    let test = match (Op::from_symbol(&node.op), word, node.values.as_slice()) {
        (Some(op), _, [text]) => Test::Compare(op, value(text)?),
        (Some(op), _, []) => {
            let other = Arc::new(schema.column(&node.other_column)?);
            if !comparable(&column.kind, &other.kind) {
                return Err(malformed("compares columns of different types"));
            }
            return Ok(Predicate::Columns(column, op, other));
        }
        (_, "is null", []) if !negated => Test::IsNull,
        (_, "is not null", []) if !negated => Test::IsNotNull,
        (_, "in", texts) => Test::is_in(texts.iter().map(value).collect::<Result<_>>()?, negated),
        (_, "like" | "ilike", [text]) if column.kind == Type::String => {
            Test::Like { pattern: Pattern::new(text, Some('\\'), word == "ilike")?.into(), negated }
        }
        _ => return Err(malformed("has an unknown test")),
    };
    Ok(Predicate::Test(column, test))
}

fn read_value(text: &str, kind: &Type) -> Option<Value> {
    let value = match kind {
        Type::String => Value::Bytes(text.into()),
        Type::Binary => Value::Bytes(BASE64_STANDARD.decode(text).ok()?),
        Type::Float | Type::Double => Value::Float(text.parse().ok()?),
        _ => Value::Int(text.parse().ok()?),
    };
    value.fits(kind).then_some(value)
}

fn malformed(why: &str) -> Error {
    Error::request(format_args!("the split's residual {why}; plan it again"))
}
