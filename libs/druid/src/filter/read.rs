//! From a row filter's JSON.

use deltasplit_common::Result;
use deltasplit_common::schema::Type;
use serde_json::Value as Json;

use super::Filter;
use super::test::{Bound, Order, Test, ValueSet};
use crate::expr::{Expression, cast, parse_type};
use crate::json::Node;
use crate::pattern;
use crate::time::parse_interval;
use crate::value::Value;

/// Each type of filter, with the keys that it takes.
const TYPES: [(&str, &[&str]); 21] = [
    ("selector", &["dimension", "value"]),
    ("in", &["dimension", "values"]),
    ("bound", &["dimension", "lower", "upper", "lowerStrict", "upperStrict", "ordering", "alphaNumeric"]),
    ("equals", &["column", "matchValueType", "matchValue"]),
    ("inType", &["column", "matchValueType", "values", "sortedValues"]),
    ("arrayContainsElement", &["column", "elementMatchValueType", "elementMatchValue"]),
    ("range", &["column", "matchValueType", "lower", "upper", "lowerOpen", "upperOpen"]),
    ("null", &["column"]),
    ("like", &["dimension", "pattern", "escape"]),
    ("regex", &["dimension", "pattern"]),
    ("search", &["dimension", "query"]),
    ("interval", &["dimension", "intervals"]),
    ("columnComparison", &["dimensions"]),
    ("expression", &["expression"]),
    ("and", &["fields"]),
    ("or", &["fields"]),
    ("not", &["field"]),
    ("istrue", &["field"]),
    ("isfalse", &["field"]),
    ("true", &[]),
    ("false", &[]),
];

impl Filter {
    pub fn read(node: &Node) -> Result<Self> {
        let written = node.text_at("type")?;
        let (kind, keys) = (TYPES.into_iter().find(|(kind, _)| kind.eq_ignore_ascii_case(written.trim())))
            .ok_or_else(|| node.unsupported("filter type", &written, TYPES.map(|(kind, _)| kind)))?;
        if let Some(function) = node.get("extractionFn") {
            return Err(function.error("extraction functions and lookups are not supported; use an expression filter"));
        }
        node.keys(&[keys, &["type", "extractionFn"]].concat(), &["filterTuning"])?;
        let inner = || Self::read(&node.require("field")?).map(Box::new);
        Ok(match kind {
            "and" | "or" => {
                let operands = node.require("fields").and_then(|_| node.list("fields", |field| Self::read(&field)))?;
                if operands.is_empty() {
                    return Err(node.error("\"fields\" needs at least one filter"));
                }
                Self::Junction { is_or: kind == "or", operands }
            }
            "true" | "false" => Self::Junction { is_or: kind == "false", operands: Vec::new() },
            "not" => Self::Not(inner()?),
            "istrue" => Self::IsTrue(inner()?),
            "isfalse" => Self::IsTrue(Box::new(Self::Not(inner()?))),
            "expression" => Self::Expression(Expression::read(&node.require("expression")?)?),
            "columnComparison" => match node.list("dimensions", |dimension| compared_name(&dimension))? {
                names if names.len() < 2 => return Err(node.error("\"dimensions\" needs at least two names")),
                names => Self::SameValues(names),
            },
            _ => Self::Test(node.text_at(keys[0])?, read_test(kind, node)?),
        })
    }
}

fn compared_name(node: &Node) -> Result<String> {
    match node.optional("type", Node::text)? {
        _ if !node.json.is_object() => node.text(),
        Some(kind) if kind != "default" => Err(node.unsupported("dimension type", &kind, ["default"])),
        _ => node.text_at("dimension"),
    }
}

fn read_test(kind: &str, node: &Node) -> Result<Test> {
    let set = |texts: Vec<Option<String>>| {
        let mut set = ValueSet::default();
        texts.into_iter().for_each(|text| set.insert(text));
        Test::In(set)
    };
    let type_at =
        |key: &str| node.require(key).and_then(|name| parse_type(&name.text()?).map_err(|error| name.error(error)));
    let typed = |value: &Node, kind: &Type| match cast(&Value::from_json(value.json), kind) {
        Value::Null if !value.json.is_null() => {
            Err(value.error(format_args!("is not a valid {}", kind.to_string().to_uppercase())))
        }
        cast => Ok(cast),
    };
    let typed_text = |value: &Node, kind: &Type| Ok(typed(value, kind)?.as_text().map(|text| text.into_owned()));
    let between = |order: Order, strict: &str, text: &dyn Fn(&Node) -> Result<String>| {
        let bound = |side: &str| {
            node.optional(side, |value| Ok(Bound::new(text(value)?, node.flag(&format!("{side}{strict}"))?)))
        };
        match (bound("lower")?, bound("upper")?) {
            (None, None) => Err(node.error("\"lower\" or \"upper\" is required")),
            (lower, upper) => Ok(Test::Between { order, lower, upper }),
        }
    };
    Ok(match kind {
        "null" => Test::IsNull,
        "selector" => node.optional("value", Node::text)?.map_or(Test::IsNull, |text| set(vec![Some(text)])),
        "in" => set(node.require("values").and_then(|_| {
            node.list("values", |value| (*value.json != Json::Null).then(|| value.text()).transpose())
        })?),
        "equals" => match (type_at("matchValueType")?, node.require("matchValue")?) {
            (kind @ Type::Array(_), value) => {
                Test::EqualsArray(if let Value::List(items) = typed(&value, &kind)? { items } else { Vec::new() })
            }
            (kind, value) => set(vec![typed_text(&value, &kind)?]),
        },
        "inType" | "arrayContainsElement" | "range" => {
            let of = type_at(if kind == "arrayContainsElement" { "elementMatchValueType" } else { "matchValueType" })?;
            match kind {
                _ if !of.is_primitive() => {
                    return Err(node.error(format_args!("{kind} is supported for STRING, LONG, FLOAT and DOUBLE")));
                }
                "range" => {
                    between(if of == Type::String { Order::OwnType } else { Order::Numbers }, "Open", &|value| {
                        Ok(typed_text(value, &of)?.unwrap_or_default())
                    })?
                }
                "inType" => set(node
                    .list(if node.get("values").is_some() { "values" } else { "sortedValues" }, |value| {
                        typed_text(&value, &of)
                    })?),
                _ => set(vec![node.optional("elementMatchValue", |value| typed_text(value, &of))?.flatten()]),
            }
        }
        "bound" => between(read_order(node)?, "Strict", &|value| value.text())?,
        "like" => Test::Like(
            pattern::like(&node.text_at("pattern")?, node.optional("escape", Node::text)?.as_deref())
                .map_err(|error| node.error(error))?,
        ),
        "regex" => Test::Regex(pattern::regex(&node.text_at("pattern")?).map_err(|error| node.error(error))?),
        "search" => read_search(&node.require("query")?)?,
        _ => Test::During(node.require("intervals").and_then(|_| {
            node.list("intervals", |item| parse_interval(&item.text()?).map_err(|error| item.error(error)))
        })?),
    })
}

fn read_order(node: &Node) -> Result<Order> {
    const ORDERS: [(&str, Order); 5] = [
        ("lexicographic", Order::Lexicographic),
        ("numeric", Order::Numeric),
        ("alphanumeric", Order::Alphanumeric),
        ("strlen", Order::Strlen),
        ("version", Order::Version),
    ];
    let Some(ordering) = node.get("ordering") else {
        return Ok(if node.flag("alphaNumeric")? { Order::Alphanumeric } else { Order::Lexicographic });
    };
    let name = if ordering.json.is_object() { ordering.text_at("type")? } else { ordering.text()? };
    let found = ORDERS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name));
    found.map(|(_, order)| *order).ok_or_else(|| ordering.unsupported("ordering", &name, ORDERS.map(|(name, _)| name)))
}

fn read_search(query: &Node) -> Result<Test> {
    query.keys(&["type", "value", "values", "pattern", "caseSensitive", "case_sensitive"], &[])?;
    let kind = query.text_at("type")?;
    let case_sensitive =
        kind != "insensitive_contains" && (query.flag("caseSensitive")? || query.flag("case_sensitive")?);
    let fragments = match kind.as_str() {
        "contains" | "insensitive_contains" => vec![query.text_at("value")?],
        "fragment" => query.require("values").and_then(|_| query.list("values", |value| value.text()))?,
        "regex" => {
            return pattern::regex(&query.text_at("pattern")?).map(Test::Regex).map_err(|error| query.error(error));
        }
        _ => {
            return Err(query.unsupported(
                "search type",
                &kind,
                ["contains", "insensitive_contains", "fragment", "regex"],
            ));
        }
    };
    let fragments =
        fragments.into_iter().map(|fragment| if case_sensitive { fragment } else { fragment.to_lowercase() }).collect();
    Ok(Test::Contains { fragments, case_sensitive })
}
