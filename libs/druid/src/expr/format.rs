//! Java's `String.format`, for the conversions that make sense on Druid's values.

use deltasplit_common::{Error, Result, names};

use super::numbers::round_half_up;
use crate::value::Value;

/// The largest width or precision that a pattern may ask for.
const MAX_DIGITS: usize = 1000;

pub(super) fn format(pattern: &str, arguments: &[Value]) -> Result<String> {
    let (mut out, mut rest, mut next) = (String::new(), pattern, 0);
    while let Some((before, after)) = rest.split_once('%') {
        out.push_str(before);
        let invalid = |why: &str| Error::request(format_args!("in '{}', {why}", names::excerpt(pattern)));
        let end = after
            .find(|c: char| c.is_ascii_alphabetic() || c == '%')
            .ok_or_else(|| invalid("a % has no conversion"))?;
        let (options, conversion) = (&after[..end], after.as_bytes()[end]);
        rest = &after[end + 1..];
        if let b'%' | b'n' = conversion {
            out.push(if conversion == b'n' { '\n' } else { '%' });
            continue;
        }
        let number = |digits: &str| {
            digits
                .parse()
                .ok()
                .filter(|number| *number <= MAX_DIGITS)
                .ok_or_else(|| invalid(&format!("a number after % is wrong, or above the limit of {MAX_DIGITS}")))
        };
        let (position, options) = match options.split_once('$') {
            Some((position, options)) => (number(position)?, options),
            None => {
                next += 1;
                (next, options)
            }
        };
        let (options, precision) =
            options.split_once('.').map_or((options, None), |(options, digits)| (options, Some(digits)));
        let (flags, width) = options.split_at(options.find(|c| !"-+0, ".contains(c)).unwrap_or(options.len()));
        let argument = arguments.get(position.wrapping_sub(1)).ok_or_else(|| invalid("a % has no argument"))?;
        let text = convert(argument, conversion.to_ascii_lowercase(), flags, precision.map(number).transpose()?)
            .ok_or_else(|| invalid(&format!("%{} does not suit its argument", char::from(conversion))))?;
        let text = if conversion.is_ascii_uppercase() { text.to_uppercase() } else { text };
        let width: usize = if width.is_empty() { 0 } else { number(width)? };
        out += &if flags.contains('-') {
            format!("{text:<width$}")
        } else if flags.contains('0') && !argument.is_null() {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+', ' '])));
            format!("{sign}{digits:0>width$}", width = width.saturating_sub(sign.len()))
        } else {
            format!("{text:>width$}")
        };
    }
    Ok(out + rest)
}

fn convert(value: &Value, conversion: u8, flags: &str, precision: Option<usize>) -> Option<String> {
    let plain = || value.as_text().unwrap_or("null".into()).into_owned();
    let digits = precision.unwrap_or(6);
    let number = match (conversion, value) {
        (b'b', _) => return Some((!value.is_null()).to_string()),
        (b's', _) | (_, Value::Null) => return Some(plain().chars().take(precision.unwrap_or(usize::MAX)).collect()),
        (b'x', Value::Long(value)) => return Some(format!("{value:x}")),
        (b'o', Value::Long(value)) => return Some(format!("{value:o}")),
        (b'f' | b'e', Value::Double(value)) if !value.is_finite() => return Some(plain()),
        (b'd', Value::Long(value)) => value.to_string(),
        (b'f', Value::Double(value)) => round_half_up(*value, digits),
        (b'e', Value::Double(value)) => {
            let scientific = format!("{value:.digits$e}");
            let (mantissa, exponent) = scientific.split_once('e')?;
            format!("{mantissa}e{:+03}", exponent.parse::<i32>().ok()?)
        }
        _ => return None,
    };
    let unsigned = number.trim_start_matches('-');
    let sign =
        ["-", "+", " "].into_iter().find(|sign| if *sign == "-" { unsigned != number } else { flags.contains(sign) });
    let mut text = unsigned.to_owned();
    if flags.contains(',') {
        (1..unsigned.find('.').unwrap_or(unsigned.len())).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    }
    Some(sign.unwrap_or_default().to_owned() + &text)
}
