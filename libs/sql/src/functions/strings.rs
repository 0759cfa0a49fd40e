//! Functions of strings. Positions count code points from 1.

use std::ops::Range;

use base64::Engine;
use datafusion_spark::function::{string, url};
use deltasplit_common::Result;

use super::call::{Call, Definition};
use crate::errors::bad_value;
use crate::text;
use crate::typed::{Typed, check_size};
use crate::types::Kind::{self, Binary, Boolean, Int, Long, String as Text};
use crate::value::Value;

/// Spark breaks base64 into lines of this length, as MIME does.
const BASE64_LINE: usize = 76;

pub const FUNCTIONS: &[Definition] = &[
    ("upper ucase", |c| c.takes(&[Text])?.gives(Text, |a| Ok(a[0].text().to_uppercase().into()))),
    ("lower lcase", |c| c.takes(&[Text])?.gives(Text, |a| Ok(a[0].text().to_lowercase().into()))),
    ("initcap", |c| c.takes(&[Text])?.gives(Text, |a| Ok(initcap(a[0].text()).into()))),
    ("length len char_length character_length", |c| measure(c, length)),
    ("octet_length", |c| measure(c, |value| value.bytes().len())),
    ("bit_length", |c| measure(c, |value| value.bytes().len() * 8)),
    ("substring substr", |c| {
        let kind = c.text_or_binary(0);
        c.takes_some(2, &[kind.clone(), Int, Int])?
            .gives(kind, |a| Ok(substring(&a[0], a[1].int(), a.get(2).map_or(i32::MAX.into(), Value::int))))
    }),
    ("left", |c| {
        let kind = c.text_or_binary(0);
        c.takes(&[kind.clone(), Int])?.gives(kind, |a| Ok(substring(&a[0], 1, a[1].int())))
    }),
    ("right", |c| c.takes(&[Text, Int])?.gives(Text, |a| Ok(substring(&a[0], -a[1].int(), a[1].int())))),
    ("overlay", |c| {
        c.takes_some(3, &[Text, Text, Int, Int])?.gives(Text, |a| {
            let replaced = a.get(3).map(Value::int).filter(|count| *count >= 0).unwrap_or(length(&a[1]) as i64);
            let (before, after) =
                (substring(&a[0], 1, a[2].int() - 1), substring(&a[0], a[2].int() + replaced, i32::MAX.into()));
            Ok([before.text(), a[1].text(), after.text()].concat().into())
        })
    }),
    ("trim ltrim rtrim btrim", trim),
    ("lpad rpad", pad),
    ("repeat", |c| c.takes(&[Text, Int])?.gives(Text, |a| repeat(a[0].text(), a[1].int()))),
    ("space", |c| c.takes(&[Int])?.gives(Text, |a| repeat(" ", a[0].int()))),
    ("concat_ws", concat_ws),
    ("replace", |c| {
        c.takes_some(2, &[Text, Text, Text])?.gives(Text, |a| {
            let (whole, old, new) = (a[0].text(), a[1].text(), a.get(2).map_or("", Value::text));
            if old.is_empty() {
                return Ok(whole.into());
            }
            check_size("replace", whole.matches(old).count() as i128 * new.len() as i128)?;
            Ok(whole.replace(old, new).into())
        })
    }),
    ("translate", |c| {
        c.takes(&[Text, Text, Text])?.gives(Text, |a| {
            let translated =
                |c| a[1].text().chars().position(|from| from == c).map_or(Some(c), |at| a[2].text().chars().nth(at));
            Ok(a[0].text().chars().filter_map(translated).collect::<String>().into())
        })
    }),
    ("instr", |c| c.takes(&[Text, Text])?.gives(Int, |a| Ok(locate(a[1].text(), a[0].text(), 1).into()))),
    ("locate position", |c| {
        c.takes_some(2, &[Text, Text, Int])?.gives_with_nulls(Int, |a| match a.get(2) {
            Some(Value::Null) => Ok(0.into()),
            _ if a.iter().any(Value::is_null) => Ok(Value::Null),
            from => Ok(locate(a[0].text(), a[1].text(), from.map_or(1, Value::int)).into()),
        })
    }),
    ("contains", |c| search(c, |whole, part| memchr::memmem::find(whole, part).is_some())),
    ("startswith", |c| search(c, <[u8]>::starts_with)),
    ("endswith", |c| search(c, <[u8]>::ends_with)),
    ("substring_index", |c| {
        c.takes(&[Text, Text, Int])?.gives(Text, |a| Ok(substring_index(a[0].text(), a[1].text(), a[2].int()).into()))
    }),
    ("split_part", |c| c.takes(&[Text, Text, Int])?.gives(Text, |a| split_part(a[0].text(), a[1].text(), a[2].int()))),
    ("find_in_set", |c| {
        c.takes(&[Text, Text])?.gives(Int, |a| {
            Ok(a[1].text().split(',').position(|item| item == a[0].text()).map_or(0, |at| at + 1).into())
        })
    }),
    ("levenshtein", |c| {
        c.takes(&[Text, Text])?.gives(Int, |a| Ok(strsim::levenshtein(a[0].text(), a[1].text()).into()))
    }),
    ("ascii", |c| c.takes(&[Text])?.gives(Int, |a| Ok(a[0].text().chars().next().map_or(0, u32::from).into()))),
    ("chr char", |c| {
        c.takes(&[Long])?
            .gives(Text, |a| Ok(String::from_iter((a[0].int() >= 0).then_some(a[0].int() as u8 as char)).into()))
    }),
    ("hex", |c| match c.kind(0) {
        kind if kind.is_numeric() => c.takes(&[Long])?.gives(Text, |a| Ok(format!("{:X}", a[0].int()).into())),
        _ => {
            let kind = c.text_or_binary(0);
            c.takes(&[kind])?.gives(Text, |a| Ok(text::hex(a[0].bytes()).to_uppercase().into()))
        }
    }),
    ("unhex", |c| c.takes(&[Text])?.gives(Binary, |a| Ok(text::unhex(a[0].text()).into()))),
    ("base64", |c| {
        c.takes(&[Binary])?.gives(Text, |a| {
            let lines = a[0]
                .bytes()
                .chunks(BASE64_LINE / 4 * 3)
                .map(|line| base64::engine::general_purpose::STANDARD.encode(line));
            Ok(Vec::from_iter(lines).join("\r\n").into())
        })
    }),
    ("unbase64", |c| c.takes(&[Text])?.gives(Binary, |a| unbase64(a[0].text()))),
    ("encode", |c| in_utf8(c)?.takes(&[Text, Text])?.gives(Binary, |a| Ok(a[0].bytes().into()))),
    ("decode", |c| {
        in_utf8(c)?.takes(&[Binary, Text])?.gives(Text, |a| {
            str::from_utf8(a[0].bytes())
                .map(Value::from)
                .map_err(|_| bad_value("decode was given bytes that are not UTF-8"))
        })
    }),
    ("uuid", |c| c.takes(&[]).map(|_| Typed::random("uuid", Text, || uuid::Uuid::new_v4().to_string().into()))),
    ("soundex", |c| c.takes(&[Text])?.by_library(Text, string::soundex())),
    ("luhn_check", |c| c.takes(&[Text])?.by_library(Boolean, string::luhn_check())),
    ("format_string printf", |c| c.count(1, usize::MAX)?.coerce(0, &Text)?.by_library(Text, string::format_string())),
    ("url_encode", |c| c.takes(&[Text])?.by_library(Text, url::url_encode())),
    ("url_decode", |c| c.takes(&[Text])?.by_library(Text, url::url_decode())),
    ("parse_url", |c| c.takes_some(2, &[Text, Text, Text])?.by_library(Text, url::parse_url())),
];

fn length(value: &Value) -> usize {
    if let Value::Text(text) = value { text.chars().count() } else { value.bytes().len() }
}

fn measure(call: Call, size: fn(&Value) -> usize) -> Result<Typed> {
    let kind = call.text_or_binary(0);
    call.takes(&[kind])?.gives(Int, move |a| Ok(size(&a[0]).into()))
}

fn search(call: Call, finds: fn(&[u8], &[u8]) -> bool) -> Result<Typed> {
    let kind = if call.kind(1) == Binary { call.text_or_binary(0) } else { Text };
    call.takes(&[kind.clone(), kind])?.gives(Boolean, move |a| Ok(finds(a[0].bytes(), a[1].bytes()).into()))
}

fn in_utf8(call: Call) -> Result<Call> {
    match call.constant(1).is_ok_and(|charset| charset.text().eq_ignore_ascii_case("utf-8")) {
        true => Ok(call),
        false => Err(call.refusal("is supported only with the character set 'UTF-8'")),
    }
}

fn initcap(text: &str) -> String {
    let word = |word: &str| {
        let mut chars = word.chars();
        let mut first = chars.next().map_or(String::new(), |first| first.to_uppercase().to_string());
        // Of a letter that becomes two, as ß does, only the first is a capital.
        let second = first.split_off(first.chars().next().map_or(0, char::len_utf8));
        first + &second.to_lowercase() + chars.as_str()
    };
    Vec::from_iter(text.to_lowercase().split(' ').map(word)).join(" ")
}

/// A negative `position` counts from the end.
fn substring<'a>(value: &'a Value, position: i64, count: i64) -> Value<'a> {
    let start = if position < 0 { length(value) as i64 + position } else { (position - 1).max(0) };
    let Range { start, end } = start.max(0) as usize..(start + count).max(start).max(0) as usize;
    match value {
        Value::Text(text) => {
            let offset = |at| text.char_indices().nth(at).map_or(text.len(), |(offset, _)| offset);
            text[offset(start)..offset(end)].into()
        }
        _ => value.bytes()[start.min(length(value))..end.min(length(value))].into(),
    }
}

/// `btrim` has the characters last, and the others have them first.
fn trim(call: Call) -> Result<Typed> {
    let (start, end, is_last) = (call.name != "rtrim", call.name != "ltrim", call.name != "btrim");
    call.takes_some(1, &[Text, Text])?.gives(Text, move |a| {
        let at = if is_last { a.len() - 1 } else { 0 };
        let (mut text, set) = (a[at].text(), a.get(1 - at).map_or(" ", Value::text));
        if start {
            text = text.trim_start_matches(|c| set.contains(c));
        }
        Ok(if end { text.trim_end_matches(|c| set.contains(c)) } else { text }.into())
    })
}

fn pad(call: Call) -> Result<Typed> {
    if call.kind(0) == Binary {
        return Err(call.refusal("is not supported for binary values"));
    }
    let is_left = call.name == "lpad";
    call.takes_some(2, &[Text, Int, Text])?.gives(Text, move |a| {
        let (missing, padding) = (a[1].int() - length(&a[0]) as i64, a.get(2).map_or(" ", Value::text));
        if missing <= 0 || padding.is_empty() {
            return Ok(substring(&a[0], 1, a[1].int()));
        }
        check_size("padding", i128::from(missing) * 4)?;
        let padding: String = padding.chars().cycle().take(missing as usize).collect();
        Ok(if is_left { [&padding, a[0].text()] } else { [a[0].text(), &padding] }.concat().into())
    })
}

fn repeat(text: &str, times: i64) -> Result<Value<'static>> {
    check_size("repeat", text.len() as i128 * i128::from(times))?;
    Ok(text.repeat(times.max(0) as usize).into())
}

fn concat_ws(call: Call) -> Result<Typed> {
    let kind = |index| if index > 0 && matches!(call.kind(index), Kind::Array(_)) { Kind::array(Text) } else { Text };
    let kinds: Vec<_> = (0..call.arguments.len().max(1)).map(kind).collect();
    call.takes(&kinds)?.gives_with_nulls(Text, |a| {
        let parts = a[1..]
            .iter()
            .flat_map(|part| if let Value::List(items) = part { items } else { std::slice::from_ref(part) });
        let parts: Vec<_> = parts.filter(|part| !part.is_null()).map(Value::text).collect();
        Ok((!a[0].is_null()).then(|| parts.join(a[0].text())).into())
    })
}

fn locate(part: &str, whole: &str, from: i64) -> usize {
    if from < 1 || part.is_empty() {
        return usize::from(from >= 1);
    }
    let start = whole.char_indices().nth(from as usize - 1).map_or(whole.len(), |(offset, _)| offset);
    whole[start..].find(part).map_or(0, |found| whole[..start + found].chars().count() + 1)
}

/// Delimiters that overlap all count.
fn substring_index<'a>(whole: &'a str, delimiter: &str, count: i64) -> &'a str {
    let mut starts =
        whole.char_indices().map(|(offset, _)| offset).filter(|offset| whole[*offset..].starts_with(delimiter));
    match count {
        _ if count == 0 || delimiter.is_empty() => "",
        1.. => starts.nth(count as usize - 1).map_or(whole, |start| &whole[..start]),
        _ => starts.nth_back((-count) as usize - 1).map_or(whole, |start| &whole[start + delimiter.len()..]),
    }
}

fn split_part<'a>(whole: &'a str, delimiter: &str, number: i64) -> Result<Value<'a>> {
    let parts: Vec<_> = if delimiter.is_empty() { vec![whole] } else { whole.split(delimiter).collect() };
    let index = match number {
        0 => return Err(bad_value("split_part counts from 1, or back from -1, and has no part 0")),
        1.. => number - 1,
        _ => parts.len() as i64 + number,
    };
    Ok(parts.get(index as usize).copied().unwrap_or_default().into())
}

/// Characters outside the alphabet are passed over, as in MIME.
fn unbase64(text: &str) -> Result<Value<'static>> {
    let config = base64::engine::general_purpose::NO_PAD.with_decode_allow_trailing_bits(true);
    let digits: String = text.chars().filter(|c| c.is_ascii_alphanumeric() || "+/".contains(*c)).collect();
    let decoded = base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, config).decode(digits);
    decoded
        .map(Value::from)
        .map_err(|error| bad_value(format_args!("unbase64 was given text that is not base64: {error}")))
}
