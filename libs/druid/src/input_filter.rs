//! The filter of Druid's Delta input source.

use std::sync::Arc;

use deltasplit_common::predicate::binding::{too_deep, within_limits};
use deltasplit_common::predicate::compare::{compare, junction};
use deltasplit_common::predicate::literal::Literal;
use deltasplit_common::predicate::{MAX_DEPTH, Op, Predicate};
use deltasplit_common::schema::{Column, Schema};
use deltasplit_common::{Error, FailAs, FailureKind, Result, names};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a filter object")]
struct Filter {
    #[serde(rename = "type")]
    kind: String,
    column: Option<String>,
    /// Kept unparsed, so that a JSON number keeps its digits.
    value: Option<Box<RawValue>>,
    filters: Option<Vec<Filter>>,
    filter: Option<Box<Filter>>,
}

/// The predicate that `text` means for a table with this schema.
pub fn bind(text: &str, schema: &Schema) -> Result<Predicate> {
    within_limits(text, |text| bind_here(text, schema))
}

fn bind_here(text: &str, schema: &Schema) -> Result<Predicate> {
    if object_depth(text) > MAX_DEPTH {
        return Err(too_deep());
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    let filter =
        Filter::deserialize(&mut parser).and_then(|filter| parser.end().map(|()| filter)).map_err(|error| {
            Error::request(format_args!(
                r#"{error}; a filter is JSON like {{"type":">=","column":"age","value":"30"}}"#
            ))
        })?;
    filter.when(true, schema)
}

/// How deeply braces nest, outside strings.
fn object_depth(json: &str) -> usize {
    let (mut depth, mut deepest, mut in_string, mut escaped) = (0usize, 0, false, false);
    for byte in json.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'{' if !in_string => depth += 1,
            b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

impl Filter {
    /// The rows for which this filter has the truth value `outcome`.
    fn when(&self, outcome: bool, schema: &Schema) -> Result<Predicate> {
        let kind = self.kind.trim().to_ascii_lowercase();
        let needs =
            |fields: &str| Error::request(format_args!("a filter of type \"{kind}\" takes {fields}, and nothing else"));
        match (kind.as_str(), &self.column, &self.value, &self.filters, &self.filter) {
            ("and" | "or", None, None, Some(filters), None) if !filters.is_empty() => {
                let operands = filters.iter().map(|filter| filter.when(outcome, schema)).collect::<Result<_>>()?;
                Ok(junction((kind == "or") == outcome, operands))
            }
            ("and" | "or", ..) => Err(needs("\"filters\", a list of at least one filter")),
            ("not", None, None, None, Some(filter)) => filter.when(!outcome, schema),
            ("not", ..) => Err(needs("\"filter\"")),
            (symbol, column, value, filters, filter) => {
                let op = Op::from_symbol(symbol).filter(|op| *op != Op::Ne).ok_or_else(|| {
                    let kind = names::excerpt(&kind);
                    Error::request(format_args!(
                        "unknown filter type \"{kind}\"; the types are =, >, >=, <, <=, and, or, not"
                    ))
                })?;
                let (Some(column), Some(value), None, None) = (column, value, filters, filter) else {
                    return Err(needs("a \"column\" and a \"value\" that is not null"));
                };
                let text = match value.get().as_bytes()[0] {
                    b'"' => serde_json::from_str(value.get()).fail_as(FailureKind::Request)?,
                    b'[' | b'{' => return Err(needs("a \"column\" and one plain \"value\"")),
                    _ => value.get().to_owned(),
                };
                compare(&find(schema, column)?, if outcome { op } else { op.negated() }, &Literal::Text(text))
            }
        }
    }
}

/// Finds a column. Druid knows only top-level columns, so a name with dots is tried as one of those first.
fn find(schema: &Schema, name: &str) -> Result<Arc<Column>> {
    let nested =
        |error| if name.contains('.') { schema.column(&name.split('.').collect::<Vec<_>>()) } else { Err(error) };
    schema.column(&[name]).or_else(nested).map(Arc::new)
}
