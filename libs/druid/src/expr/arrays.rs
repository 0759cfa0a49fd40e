//! The functions on arrays and on JSON.

use deltasplit_common::schema::Type;
use deltasplit_common::{Error, Result, names};

use super::functions::{ALL, Call, Function, Returns, cast, items, long, text};
use super::operators::Operator;
use super::strings::regex_at;
use super::types::{common_type, element_type, type_of};
use crate::pattern::gave_up;
use crate::value::Value;
use crate::vector::any_scalar;

enum Step {
    Key(String),
    /// An index into an array, counted from the end if it is negative.
    Index(i64),
}

pub(super) fn find(call: &Call) -> Result<Option<Function>> {
    let of_array = |returns: Returns, body: fn(&[Value], &[Value]) -> Result<Value>| {
        call.function(
            returns,
            0,
            move |a, _| if a[0].is_null() { Ok(Value::Null) } else { body(items(&a[0]), &a[1..]) },
        )
    };
    match call.name {
        "array" => {
            let returns =
                Returns::Computed(|kinds| Type::Array(Box::new(kinds.into_iter().fold(Type::Void, common_type))));
            call.function(returns, 0, |a, _| {
                let kind = a.iter().map(type_of).fold(Type::Void, common_type);
                Ok(Value::List(a.iter().map(|item| cast(item, &kind)).collect()))
            })
        }
        "array_length" => {
            call.takes(1..=1).and(of_array(Returns::Always(Type::Long), |items, _| Ok(Value::Long(items.len() as i64))))
        }
        "array_offset" => {
            call.takes(2..=2).and(of_array(Returns::Computed(|mut kinds| element_type(kinds.remove(0))), |items, a| {
                let at = if a[0].is_null() { -1 } else { long(&a[0])? };
                Ok(usize::try_from(at).ok().and_then(|at| items.get(at)).cloned().unwrap_or_default())
            }))
        }
        "array_contains" => call.takes(2..=2).and(of_array(Returns::Always(Type::Long), |all, a| {
            let same = |a: &Value, b: &Value| {
                a == b || Operator::EQUALS.of_values(a, b).is_ok_and(|equal| equal == Value::Long(1))
            };
            Ok(Value::truth(items(&a[0]).iter().all(|wanted| all.iter().any(|item| same(item, wanted)))))
        })),
        "array_to_string" => call.takes(2..=2).and(of_array(Returns::Always(Type::String), |items, a| {
            let texts: Vec<_> = items.iter().map(|item| item.as_text().unwrap_or("null".into())).collect();
            Ok(Value::Text(texts.join(&text(&a[0]))))
        })),
        "string_to_array" => {
            let separator = regex_at(call.takes(2..=2)?, 1)?;
            call.gives(Type::Array(Box::new(Type::String)), 1, move |a| {
                let (separator, whole) = (separator.get(a)?, text(&a[0]));
                let (mut parts, mut start) = (Vec::new(), 0);
                // As in Java, an empty match at the start splits nothing, and empty parts at the end are dropped.
                for found in separator.find_iter(&*whole) {
                    let found = found.map_err(gave_up)?;
                    parts.extend((found.end() > 0).then(|| &whole[start..found.start()]));
                    start = found.end();
                }
                parts.push(&whole[start..]);
                while parts.pop_if(|last| last.is_empty() && !whole.is_empty()).is_some() {}
                Ok(Value::List(parts.into_iter().map(|part| Value::Text(part.to_owned())).collect()))
            })
        }
        "json_value" | "json_query" => {
            let whole = call.name == "json_query";
            let path = call.takes(2..=3 - usize::from(whole))?.setting(1..2, |a| parse_path(&text(&a[0])))?;
            let kind = call.type_at(2)?;
            let returns = match (kind.clone(), path.constant()) {
                (Some(kind), _) => Returns::Always(kind),
                (None, path) => Returns::Within(Box::new(move |root| {
                    match path.as_ref().map_or(Type::Variant, |path| type_at(root, path)) {
                        found if whole => found,
                        found if found.is_primitive() => super::types::widened_type(&found),
                        _ => any_scalar(),
                    }
                })),
            };
            call.function(returns, 0, move |a, _| {
                let found = follow(&a[0], &path.get(a)?).cloned().unwrap_or_default();
                Ok(match &kind {
                    _ if whole => found,
                    Some(kind) => cast(&found.widened(), kind),
                    None if found.is_nested() => Value::Null,
                    None => found.widened(),
                })
            })
        }
        "parse_json" | "try_parse_json" => {
            let lenient = call.name == "try_parse_json";
            call.takes(1..=1)?.gives(Type::Variant, ALL, move |a| match serde_json::from_str(&text(&a[0])) {
                Ok(json) => Ok(Value::from_json(&json)),
                Err(_) if lenient => Ok(Value::Null),
                Err(error) => Err(Error::request(format_args!("{error}; try_parse_json() gives null instead"))),
            })
        }
        "to_json_string" => call.takes(1..=1)?.gives(Type::String, 0, |a| {
            Ok(if a[0].is_null() { Value::Null } else { Value::Text(a[0].to_json().to_string()) })
        }),
        _ => return Ok(None),
    }
    .map(Some)
}

fn type_at(root: Type, path: &[Step]) -> Type {
    path.iter().fold(root, |kind, step| match (kind, step) {
        (Type::Struct(fields), Step::Key(key)) => {
            fields.into_iter().find(|field| field.name == *key).map_or(Type::Void, |field| field.kind)
        }
        (Type::Map(_, inner), Step::Key(_)) | (Type::Array(inner), Step::Index(_)) => *inner,
        _ => Type::Variant,
    })
}

fn follow<'a>(value: &'a Value, path: &[Step]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, step| match (value, step) {
        (Value::Object(members), Step::Key(wanted)) => {
            members.iter().find(|(key, _)| key == wanted).map(|(_, value)| value)
        }
        (Value::List(items), Step::Index(at)) => {
            items.get(usize::try_from(if *at < 0 { at + items.len() as i64 } else { *at }).ok()?)
        }
        _ => None,
    })
}

fn parse_path(path: &str) -> Result<Vec<Step>> {
    let parse = || {
        let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
        while !rest.is_empty() {
            let step;
            (step, rest) = if let Some(quoted) = rest.strip_prefix("['") {
                quoted.split_once("']").map(|(key, rest)| (Some(Step::Key(key.to_owned())), rest))?
            } else if let Some(index) = rest.strip_prefix('[') {
                index.split_once(']').and_then(|(at, rest)| Some((Some(Step::Index(at.parse().ok()?)), rest)))?
            } else {
                let name = rest.strip_prefix('.')?;
                let (key, rest) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
                ((!key.is_empty()).then(|| Step::Key(key.to_owned())), rest)
            };
            steps.extend(step);
        }
        Some(steps)
    };
    parse().ok_or_else(|| {
        Error::request(format_args!("'{}' is not a path; write it like $.a['b'][0]", names::excerpt(path)))
    })
}
