//! The functions on text. Lengths and positions count UTF-16 units, as in Java.

use deltasplit_common::schema::Type;
use deltasplit_common::{Error, Result};
use fancy_regex::Regex;

use super::format::format;
use super::functions::{ALL, Call, Function, Setting, given, long, text};
use crate::pattern::{self, gave_up};
use crate::value::Value;

/// The longest result of `lpad` and `rpad`, so that a mistyped length cannot exhaust the worker's memory.
const MAX_PADDED_UNITS: i64 = 1 << 16;

fn units(value: &Value) -> Vec<u16> {
    text(value).encode_utf16().collect()
}

fn of_units(units: &[u16]) -> Value {
    Value::Text(String::from_utf16_lossy(units))
}

fn length(value: &Value) -> Result<usize> {
    usize::try_from(long(value)?).map_err(|_| Error::request("the length is negative"))
}

pub(super) fn regex_at(call: &Call, at: usize) -> Result<Setting<Regex>> {
    call.setting(at..at + 1, |arguments| pattern::regex(&text(&arguments[0])))
}

pub(super) fn find(call: &Call) -> Result<Option<Function>> {
    let name = call.name;
    let mapping = |change: fn(&str) -> String| {
        call.takes(1..=1)?.gives(Type::String, ALL, move |a| Ok(Value::Text(change(&text(&a[0])))))
    };
    match name {
        "concat" => call.takes(1..=ALL)?.gives(Type::String, ALL, |a| Ok(Value::Text(a.iter().map(text).collect()))),
        "format" => call.takes(1..=ALL)?.gives(Type::String, 1, |a| format(&text(&a[0]), &a[1..]).map(Value::Text)),
        "lower" => mapping(str::to_lowercase),
        "upper" => mapping(str::to_uppercase),
        "reverse" => mapping(|text| text.chars().rev().collect()),
        "strlen" => {
            call.takes(1..=1)?.gives(Type::Long, ALL, |a| Ok(Value::Long(text(&a[0]).encode_utf16().count() as i64)))
        }
        "trim" | "ltrim" | "rtrim" => {
            let (left, right) = (name != "rtrim", name != "ltrim");
            call.takes(1..=2)?.gives(Type::String, 1, move |a| {
                let (whole, unwanted) = (text(&a[0]), a.get(1).map_or(" ".into(), text));
                let kept = whole
                    .trim_start_matches(|c| left && unwanted.contains(c))
                    .trim_end_matches(|c| right && unwanted.contains(c));
                Ok(Value::Text(kept.to_owned()))
            })
        }
        "substring" => call.takes(3..=3)?.gives(Type::String, ALL, |a| {
            let (units, len) = (units(&a[0]), usize::try_from(long(&a[2])?).unwrap_or(usize::MAX));
            let start = usize::try_from(long(&a[1])?).map_err(|_| Error::request("the start is negative"))?;
            Ok(units
                .get(start..)
                .filter(|rest| !rest.is_empty())
                .map_or(Value::Null, |rest| of_units(&rest[..len.min(rest.len())])))
        }),
        "left" | "right" => {
            let from_left = name == "left";
            call.takes(2..=2)?.gives(Type::String, ALL, move |a| {
                let units = units(&a[0]);
                let len = length(&a[1])?.min(units.len());
                Ok(of_units(if from_left { &units[..len] } else { &units[units.len() - len..] }))
            })
        }
        "strpos" => call.takes(2..=3)?.gives(Type::Long, ALL, |a| {
            let (whole, part) = (units(&a[0]), units(&a[1]));
            let from = a.get(2).map_or(Ok(0), long)?.clamp(0, whole.len() as i64) as usize;
            Ok(Value::Long((from..=whole.len()).find(|at| whole[*at..].starts_with(&part)).map_or(-1, |at| at as i64)))
        }),
        "replace" => call.takes(3..=3)?.gives(Type::String, 1, |a| {
            let (whole, old) = (text(&a[0]), text(&a[1]));
            Ok(Value::Text(if old.is_empty() || a[2].is_null() {
                whole.into_owned()
            } else {
                whole.replace(&*old, &text(&a[2]))
            }))
        }),
        "lpad" | "rpad" => {
            let on_left = name == "lpad";
            call.takes(3..=3)?.gives(Type::String, ALL, move |a| {
                if long(&a[1])? > MAX_PADDED_UNITS {
                    return Err(Error::request(format_args!("the length is past the limit of {MAX_PADDED_UNITS}")));
                }
                let (mut kept, len) = (units(&a[0]), length(&a[1])?);
                kept.truncate(len);
                let padding: Vec<_> = units(&a[2]).into_iter().cycle().take(len - kept.len()).collect();
                Ok(of_units(&if on_left { [padding, kept] } else { [kept, padding] }.concat()))
            })
        }
        "like" => {
            let like =
                call.takes(2..=3)?.setting(1..3, |a| pattern::like(&text(&a[0]), given(a, 1).map(text).as_deref()))?;
            call.gives(Type::Long, 2, move |a| Ok(Value::truth(like.get(a)?.matches(text(&a[0]).as_bytes()))))
        }
        "contains_string" => {
            call.takes(2..=2)?.gives(Type::Long, ALL, |a| Ok(Value::truth(text(&a[0]).contains(&*text(&a[1])))))
        }
        "icontains_string" => call.takes(2..=2)?.gives(Type::Long, ALL, |a| {
            Ok(Value::truth(text(&a[0]).to_lowercase().contains(&text(&a[1]).to_lowercase())))
        }),
        "regexp_like" => {
            let regex = regex_at(call.takes(2..=2)?, 1)?;
            call.gives(Type::Long, ALL, move |a| {
                regex.get(a)?.is_match(&*text(&a[0])).map(Value::truth).map_err(gave_up)
            })
        }
        "regexp_extract" => {
            let regex = regex_at(call.takes(2..=3)?, 1)?;
            call.gives(Type::String, ALL, move |a| {
                let (regex, whole, group) = (regex.get(a)?, text(&a[0]), a.get(2).map_or(Ok(0), length)?);
                if group >= regex.captures_len() {
                    return Err(Error::request(format_args!("the regex has no group {group}")));
                }
                let found = regex.captures(&*whole).map_err(gave_up)?.and_then(|groups| groups.get(group));
                Ok(found.map_or(Value::Null, |found| Value::Text(found.as_str().to_owned())))
            })
        }
        "regexp_replace" => {
            let regex = regex_at(call.takes(3..=3)?, 1)?;
            call.gives(Type::String, ALL, move |a| {
                let (regex, whole) = (regex.get(a)?, text(&a[0]));
                let replacement = replacement(&text(&a[2]), regex.captures_len());
                pattern::replace_all(&regex, &whole, &replacement).map(Value::Text)
            })
        }
        "parse_long" => call.takes(1..=2)?.gives(Type::Long, ALL, |a| {
            let radix = u32::try_from(a.get(1).map_or(Ok(10), long)?).ok().filter(|radix| (2..=36).contains(radix));
            let (whole, radix) = (text(&a[0]), radix.ok_or_else(|| Error::request("the radix must be from 2 to 36"))?);
            let digits =
                whole.strip_prefix("0x").or(whole.strip_prefix("0X")).filter(|_| radix == 16).unwrap_or(&whole);
            Ok(i64::from_str_radix(digits, radix).map_or(Value::Null, Value::Long))
        }),
        _ => return Ok(None),
    }
    .map(Some)
}

/// Translates a regex replacement from Java's syntax, in which `$1x` is group 1 and an x, and backslash escapes.
fn replacement(java: &str, groups: usize) -> String {
    let (mut ours, mut chars) = (String::new(), java.chars().peekable());
    while let Some(c) = chars.next() {
        match (c, chars.peek().and_then(|next| next.to_digit(10))) {
            ('\\', _) => ours.extend(chars.next().map(|literal| literal.to_string().replace('$', "$$"))),
            ('$', Some(digit)) => {
                let mut group = digit as usize;
                chars.next();
                while let Some(longer) = chars
                    .peek()
                    .and_then(|next| next.to_digit(10))
                    .map(|digit| group * 10 + digit as usize)
                    .filter(|longer| *longer < groups)
                {
                    group = longer;
                    chars.next();
                }
                ours += &format!("${{{group}}}");
            }
            _ => ours.push(c),
        }
    }
    ours
}
