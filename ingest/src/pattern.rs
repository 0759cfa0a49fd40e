//! The text patterns that filters and expressions share.

use deltasplit_common::predicate::Pattern;
use deltasplit_common::{Error, Result, names};
use fancy_regex::Regex;

/// Java's classes are ASCII unless it is asked otherwise.
const CLASSES: [(&str, &str); 15] = [
    ("d", "[0-9]"),
    ("D", "[^0-9]"),
    ("w", "[0-9A-Za-z_]"),
    ("W", "[^0-9A-Za-z_]"),
    ("s", r"[ \t\n\x0B\f\r]"),
    ("S", r"[^ \t\n\x0B\f\r]"),
    ("p{Alpha}", "[A-Za-z]"),
    ("p{Alnum}", "[0-9A-Za-z]"),
    ("p{Digit}", "[0-9]"),
    ("p{Lower}", "[a-z]"),
    ("p{Upper}", "[A-Z]"),
    ("p{Punct}", "[[:punct:]]"),
    ("p{Space}", "[[:space:]]"),
    ("<", "<"),
    (">", ">"),
];

pub fn regex(java: &str) -> Result<Regex> {
    let (mut ours, mut rest) = (String::new(), java);
    while let Some((before, escaped)) = rest.split_once('\\') {
        ours.push_str(before);
        rest = if let Some(quoted) = escaped.strip_prefix('Q') {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            ours.push_str(&fancy_regex::escape(literal));
            after
        } else if let Some((name, class)) = CLASSES.iter().find(|(name, _)| escaped.starts_with(name)) {
            ours.push_str(class);
            &escaped[name.len()..]
        } else {
            let mut chars = escaped.chars();
            ours.extend(std::iter::once('\\').chain(chars.next()));
            chars.as_str()
        };
    }
    Regex::new(&(ours + rest))
        .map_err(|error| Error::request(format_args!("the regex '{}' cannot be used: {error}", names::excerpt(java))))
}

/// A search gives up when it has backtracked too long.
pub fn gave_up(error: fancy_regex::Error) -> Error {
    Error::request(format_args!("a regex was stopped ({error}); simplify it"))
}

/// Unlike Spark's, Druid's escape may precede any character, and there is none by default.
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
