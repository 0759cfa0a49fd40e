//! Regular expressions in Java's syntax, which both Spark's SQL and Druid's specs use.

use fancy_regex::Regex;

use crate::{Error, Result, names};

/// Java's character classes, which are ASCII by default. With a capital letter, each names its complement.
const CLASSES: [(&str, &str); 18] = [
    ("d", "0-9"),
    ("w", "0-9A-Za-z_"),
    ("s", r" \t\n\x0B\f\r"),
    ("h", r" \t\xA0\x{1680}\x{180E}\x{2000}-\x{200A}\x{202F}\x{205F}\x{3000}"),
    ("v", r"\n-\r\x85\x{2028}\x{2029}"),
    ("p{Alpha}", "A-Za-z"),
    ("p{Alnum}", "0-9A-Za-z"),
    ("p{ASCII}", "[:ascii:]"),
    ("p{Blank}", "[:blank:]"),
    ("p{Cntrl}", "[:cntrl:]"),
    ("p{Digit}", "0-9"),
    ("p{Graph}", "[:graph:]"),
    ("p{Lower}", "a-z"),
    ("p{Print}", "[:print:]"),
    ("p{Punct}", "[:punct:]"),
    ("p{Space}", "[:space:]"),
    ("p{Upper}", "A-Z"),
    ("p{XDigit}", "0-9A-Fa-f"),
];
/// The translation of Java's `$`, which also matches before a final line break.
const END: &str = r"(?:$|(?=(?:\r\n|[\n\r\x85\x{2028}\x{2029}])\z))";

/// Compiles a regex that is written in Java's syntax.
pub fn regex(java: &str) -> Result<Regex> {
    let (mut ours, mut chars, mut open_classes) = (String::new(), java.chars(), 0usize);
    while let Some(c) = chars.next() {
        match c {
            '\\' => chars = escape(chars.as_str(), &mut ours).chars(),
            '$' if open_classes == 0 => ours.push_str(END),
            _ => {
                open_classes = (open_classes + usize::from(c == '[')).saturating_sub(usize::from(c == ']'));
                ours.push(c);
            }
        }
    }
    Regex::new(&ours).map_err(|error| {
        Error::request(format_args!("the regex '{}' cannot be used: {error}", names::excerpt(java))).caused_by(error)
    })
}

/// Translates what follows a backslash, and returns the rest.
fn escape<'a>(escaped: &'a str, ours: &mut String) -> &'a str {
    let mut chars = escaped.chars();
    let (first, rest) = (chars.next(), chars.as_str());
    let is_class = |name: &str| {
        first.is_some_and(|first| name.starts_with(first.to_ascii_lowercase())) && rest.starts_with(&name[1..])
    };
    if let Some((name, members)) = CLASSES.iter().find(|(name, _)| is_class(name)) {
        ours.extend(["[", if escaped.starts_with(name) { "" } else { "^" }, members, "]"]);
        return &escaped[name.len()..];
    }
    match first {
        Some('Q') => {
            let (literal, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
            ours.push_str(&fancy_regex::escape(literal));
            return after;
        }
        Some(plain @ ('<' | '>')) => ours.push(plain),
        other => ours.extend(std::iter::once('\\').chain(other)),
    }
    rest
}

/// Replaces every match as Java does. Unlike Rust's search, Java's accepts an empty match right after another match.
pub fn replace_all(regex: &Regex, text: &str, replacement: &str) -> Result<String> {
    let (mut replaced, mut copied, mut from) = (String::new(), 0, 0);
    while from <= text.len()
        && let Some(groups) = regex.captures_from_pos(text, from).map_err(gave_up)?
        && let Some(found) = groups.get(0)
    {
        replaced.push_str(&text[copied..found.start()]);
        groups.expand(replacement, &mut replaced);
        copied = found.end();
        from =
            copied + if found.range().is_empty() { text[copied..].chars().next().map_or(1, char::len_utf8) } else { 0 };
    }
    Ok(replaced + &text[copied..])
}

/// The error for a search that gave up because it backtracked too long.
pub fn gave_up(error: fancy_regex::Error) -> Error {
    Error::request(format_args!("a regex was stopped ({error}); simplify it"))
}
