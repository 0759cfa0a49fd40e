//! JSON text as PostgreSQL's `jsonb` keeps it, so that a value which was written compares equal when it is read back.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

const NUL: &str = "\\u0000";
/// Beyond every float. A number that someone else has stored may have any exponent.
const MAX_EXPONENT: u32 = 400;

/// With sorted members, no spaces, and numbers without exponents. Nothing if it is no JSON.
pub fn canonical(text: &str) -> Option<String> {
    let mut out = String::with_capacity(text.len());
    append(text.trim(), &mut out).map(|()| out)
}

fn append(text: &str, out: &mut String) -> Option<()> {
    match text.bytes().next()? {
        b'{' => {
            out.push('{');
            let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok()?;
            for (at, (name, value)) in members.iter().enumerate() {
                out.extend([if at > 0 { "," } else { "" }, &serde_json::to_string(name).ok()?, ":"]);
                append(value.get(), out)?;
            }
            out.push('}');
        }
        b'[' => {
            out.push('[');
            for (at, item) in serde_json::from_str::<Vec<&RawValue>>(text).ok()?.iter().enumerate() {
                out.extend((at > 0).then_some(','));
                append(item.get(), out)?;
            }
            out.push(']');
        }
        b'"' => *out += &serde_json::to_string(&serde_json::from_str::<String>(text).ok()?).ok()?,
        b'-' | b'0'..=b'9' => *out += &plain_number(text)?,
        _ => *out += text,
    }
    Some(())
}

/// As `numeric` prints it: with as many digits after the point as the text has, and without a negative zero.
fn plain_number(text: &str) -> Option<String> {
    let (mantissa, exponent) =
        text.trim_start_matches('-').split_once(['e', 'E']).unwrap_or((text.trim_start_matches('-'), "0"));
    let exponent = exponent.parse::<i32>().ok().filter(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT)?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let scale = fraction.len() as i64 - i64::from(exponent);
    let digits = format!("{whole}{fraction}{}", "0".repeat((-scale).max(0) as usize));
    let (digits, scale) = (digits.trim_start_matches('0'), scale.max(0) as usize);
    let sign = if text.starts_with('-') && !digits.is_empty() { "-" } else { "" };
    let digits = "0".repeat((scale + 1).saturating_sub(digits.len())) + digits;
    let (whole, fraction) = digits.split_at_checked(digits.len() - scale)?;
    Some(format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }))
}

/// An escaped backslash before `u0000` is only text.
pub fn has_nul(json: &str) -> bool {
    json.contains(NUL) && json.split("\\\\").any(|piece| piece.contains(NUL))
}

pub fn without_nul(json: &str) -> String {
    Vec::from_iter(json.split("\\\\").map(|piece| piece.replace(NUL, ""))).join("\\\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_jsonb_changes_makes_no_difference() {
        let ours = r#"{"zz":[1.5e3,-1.25e-7,-0.0,1.50,0],"a":"\u0008é"}"#;
        let theirs = r#"{"a": "\bé", "zz": [1500, -0.000000125, 0.0, 1.50, 0]}"#;
        assert_eq!(canonical(ours).as_deref(), Some(theirs.replace(' ', "").as_str()));
        assert_eq!(canonical(theirs), canonical(ours));
    }

    #[test]
    fn only_a_real_nul_is_stripped() {
        assert!(!has_nul(r#""\\u0000""#) && has_nul(r#""\\\u0000""#));
        assert_eq!(without_nul(r#""a\\u0000\\\u0000\u0000""#), r#""a\\u0000\\""#);
    }
}
