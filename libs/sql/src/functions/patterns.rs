//! `LIKE`, and regular expressions in Java's syntax.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use datafusion::logical_expr::{Expr, Like, lit};
use datafusion::scalar::ScalarValue;
use deltasplit_common::java_regex::{gave_up, regex, replace_all};
use deltasplit_common::predicate::Pattern;
use deltasplit_common::{Error, Result};
use fancy_regex::Regex;

use super::call::{Call, Compiled, Definition};
use crate::errors::bad_value;
use crate::typed::Typed;
use crate::types::Kind::{self, Boolean, Int, String as Text};
use crate::value::Value;

pub const FUNCTIONS: &[Definition] = &[
    ("like ilike", like),
    ("rlike regexp regexp_like", |c| {
        with_regex(c.takes(&[Text, Text])?, Boolean, |regex, a| {
            Ok(regex.is_match(a[0].text()).map_err(gave_up)?.into())
        })
    }),
    ("regexp_count", |c| {
        with_regex(c.takes(&[Text, Text])?, Int, |regex, a| {
            Ok(matches(regex, a[0].text(), 0, usize::MAX)?.len().into())
        })
    }),
    ("regexp_substr", |c| {
        with_regex(c.takes(&[Text, Text])?, Text, |regex, a| {
            Ok(matches(regex, a[0].text(), 0, 1)?.pop().filter(|found| !found.is_empty()).into())
        })
    }),
    ("regexp_extract", |c| {
        with_regex(c.takes_some(2, &[Text, Text, Int])?, Text, |regex, a| {
            Ok(matches(regex, a[0].text(), a.get(2).map_or(1, Value::int), 1)?.pop().unwrap_or_default().into())
        })
    }),
    ("regexp_extract_all", |c| {
        with_regex(c.takes_some(2, &[Text, Text, Int])?, Kind::array(Text), |regex, a| {
            Ok(Value::list(matches(regex, a[0].text(), a.get(2).map_or(1, Value::int), usize::MAX)?))
        })
    }),
    ("regexp_replace", |c| {
        with_regex(c.takes(&[Text, Text, Text])?, Text, |regex, a| match replacement(a[2].text(), regex) {
            Ok(replacement) => Ok(replace_all(regex, a[0].text(), &replacement)?.into()),
            // Java looks at the replacement only once something matches.
            Err(error) if regex.is_match(a[0].text()).map_err(gave_up)? => Err(error),
            Err(_) => Ok(a[0].clone()),
        })
    }),
    ("split", |c| {
        with_regex(c.takes_some(2, &[Text, Text, Int])?, Kind::array(Text), |regex, a| {
            let limit = a.get(2).map(Value::int).filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit as usize);
            let text = a[0].text();
            Ok(match a[1].text() {
                "" if !text.is_empty() => Value::list(text.chars().take(limit).map(String::from)),
                _ => Value::list(split(regex, text, limit)?),
            })
        })
    }),
];

type WithRegex = for<'a> fn(&Regex, &'a [Value<'a>]) -> Result<Value<'a>>;

fn with_regex(call: Call, result: Kind, row: WithRegex) -> Result<Typed> {
    let compiled = Compiled::new(&call, 1, regex)?;
    call.gives(result, move |a| row(&*compiled.get(&a[1])?, a))
}

/// Where Java looks for the next match. After an empty one, that is a character further on.
fn resume_at(text: &str, found: fancy_regex::Match) -> usize {
    found.end()
        + if found.range().is_empty() { text[found.end()..].chars().next().map_or(1, char::len_utf8) } else { 0 }
}

/// The text of `group` in each of the first `most` matches.
fn matches<'a>(regex: &Regex, text: &'a str, group: i64, most: usize) -> Result<Vec<&'a str>> {
    let (mut all, mut from) = (Vec::new(), 0);
    while from <= text.len()
        && all.len() < most
        && let Some(groups) = regex.captures_from_pos(text, from).map_err(gave_up)?
        && let Some(found) = groups.get(0)
    {
        if !(0..groups.len() as i64).contains(&group) {
            return Err(bad_value(format_args!("the regex has no group {group}; give 0 for the whole match")));
        }
        all.push(groups.get(group as usize).map_or("", |part| &text[part.range()]));
        from = resume_at(text, found);
    }
    Ok(all)
}

pub fn split<'a>(regex: &Regex, text: &'a str, limit: usize) -> Result<Vec<&'a str>> {
    let (mut parts, mut start, mut from) = (Vec::new(), 0, 0);
    while from <= text.len()
        && parts.len() + 1 < limit
        && let Some(found) = regex.find_from_pos(text, from).map_err(gave_up)?
    {
        if found.end() > 0 {
            parts.push(&text[start..found.start()]);
        }
        (start, from) = (found.end(), resume_at(text, found));
    }
    parts.push(&text[start..]);
    Ok(parts)
}

/// Restates Java's `$1` and `\$` for the regex library.
fn replacement(java: &str, regex: &Regex) -> Result<String> {
    let wrong =
        || bad_value("the replacement has a $ that names no group, or ends in a backslash; write \\$ for a dollar");
    let (mut ours, mut chars) = (String::new(), java.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '\\' => ours += &chars.next().ok_or_else(wrong)?.to_string().replace('$', "$$"),
            '$' if chars.peek() == Some(&'{') => ours.push('$'),
            '$' => {
                let longer = |group: usize, digit: &char| {
                    Some(group * 10 + digit.to_digit(10)? as usize).filter(|group| *group < regex.captures_len())
                };
                let mut group = chars.next().and_then(|digit| longer(0, &digit)).ok_or_else(wrong)?;
                while let Some(next) = chars.peek().and_then(|digit| longer(group, digit)) {
                    (group, _) = (next, chars.next());
                }
                ours += &format!("${{{group}}}");
            }
            _ => ours.push(c),
        }
    }
    Ok(ours)
}

/// A third argument is the escape character.
fn like(call: Call) -> Result<Typed> {
    let mut call = call.takes_some(2, &[Text, Text, Text])?;
    let escape = match call.arguments.len() {
        2 => '\\',
        _ => call.constant(2)?.text().parse().map_err(|_| Error::request("ESCAPE takes one character"))?,
    };
    if call.name == "ilike" {
        for argument in &mut call.arguments[..2] {
            *argument = Typed::vectorised("lower", vec![argument.clone()], Text, |arrays, _| {
                let lower = arrays[0].as_string_view().iter().map(|text| text.map(str::to_lowercase));
                Ok(Arc::new(StringViewArray::from_iter(lower)) as ArrayRef)
            });
        }
    }
    match call.constant(1) {
        // DataFusion's own is fast, and the reader can take it over.
        Ok(Value::Text(pattern)) if escape == '\\' => {
            Pattern::new(&pattern, Some(escape), false)?;
            let pattern = lit(ScalarValue::Utf8View(Some(pattern.into_owned())));
            Ok(Typed::boolean(Expr::Like(Like::new(
                false,
                call.arguments.remove(0).expr.into(),
                pattern.into(),
                None,
                false,
            ))))
        }
        _ => call
            .gives(Boolean, move |a| Ok(Pattern::new(a[1].text(), Some(escape), false)?.matches(a[0].bytes()).into())),
    }
}
