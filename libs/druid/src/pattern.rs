//! The text patterns that filters and expressions share.

use deltasplit_common::Result;
pub use deltasplit_common::java_regex::{gave_up, regex, replace_all};
use deltasplit_common::predicate::Pattern;

/// Parses a Druid `LIKE` pattern. Unlike in Spark, the escape may precede any character, and there is none by default.
pub fn like(pattern: &str, escape: Option<&str>) -> Result<Pattern> {
    let (escape, mut chars, mut ours) =
        (escape.and_then(|escape| escape.chars().next()), pattern.chars(), String::new());
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => ours.extend(chars.next().map(|literal| Pattern::quote(&literal.to_string()))),
            '\\' => ours.push_str(r"\\"),
            _ => ours.push(c),
        }
    }
    Pattern::new(&ours, Some('\\'), false)
}
