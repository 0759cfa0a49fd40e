//! SQL's `LIKE` patterns.

use memchr::memmem::Finder;
use regex::bytes::{Regex, RegexBuilder};

use crate::{Error, Result, names};

#[derive(Debug)]
pub struct Pattern {
    /// The pattern, rewritten with backslash as its escape character.
    text: String,
    ignore_case: bool,
    prefix: String,
    matcher: Matcher,
}

#[derive(Debug)]
enum Matcher {
    Equals,
    Prefix,
    Suffix(String),
    Contains(Box<Finder<'static>>),
    General(Regex),
}

#[derive(PartialEq)]
enum Piece {
    Text(String),
    AnyOne,
    AnyRun,
}

impl Pattern {
    pub fn new(text: &str, escape: Option<char>, ignore_case: bool) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| {
            Error::request(format_args!("the LIKE pattern '{}' {why}", names::excerpt(text)))
        };
        let pieces = split(text, escape).ok_or_else(|| {
            invalid(&"has an escape character that is not followed by %, _ or itself; write it twice to match it")
        })?;
        let matcher = match (ignore_case, pieces.as_slice()) {
            (_, []) | (false, [Piece::Text(_)]) => Matcher::Equals,
            (_, [Piece::AnyRun]) | (false, [Piece::Text(_), Piece::AnyRun]) => Matcher::Prefix,
            (false, [Piece::AnyRun, Piece::Text(end)]) => Matcher::Suffix(end.clone()),
            (false, [Piece::AnyRun, Piece::Text(part), Piece::AnyRun]) => {
                Matcher::Contains(Box::new(Finder::new(part).into_owned()))
            }
            _ => RegexBuilder::new(&as_regex(&pieces))
                .dot_matches_new_line(true)
                .case_insensitive(ignore_case)
                .build()
                .map(Matcher::General)
                .map_err(|_| invalid(&"is too long; use a shorter one"))?,
        };
        let prefix = match pieces.first() {
            Some(Piece::Text(start)) if !ignore_case => start.clone(),
            _ => String::new(),
        };
        Ok(Self { text: render(&pieces, "_", "%", Self::quote), ignore_case, prefix, matcher })
    }

    /// The pattern that matches just `text`, with backslash as its escape.
    pub fn quote(text: &str) -> String {
        text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_")
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn ignores_case(&self) -> bool {
        self.ignore_case
    }

    /// What every match starts with.
    pub fn prefix(&self) -> &[u8] {
        self.prefix.as_bytes()
    }

    /// Whether starting with `prefix` is all it takes to match.
    pub fn is_prefix_only(&self) -> bool {
        matches!(self.matcher, Matcher::Prefix)
    }

    #[inline]
    pub fn matches(&self, value: &[u8]) -> bool {
        match &self.matcher {
            Matcher::Equals => value == self.prefix(),
            Matcher::Prefix => value.starts_with(self.prefix()),
            Matcher::Suffix(end) => value.ends_with(end.as_bytes()),
            Matcher::Contains(finder) => finder.find(value).is_some(),
            Matcher::General(regex) => regex.is_match(value),
        }
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && self.ignore_case == other.ignore_case
    }
}

fn render(pieces: &[Piece], any_one: &str, any_run: &str, quote: fn(&str) -> String) -> String {
    let piece = |piece: &Piece| match piece {
        Piece::Text(text) => quote(text),
        Piece::AnyOne => any_one.to_owned(),
        Piece::AnyRun => any_run.to_owned(),
    };
    pieces.iter().map(piece).collect()
}

/// A `%` at either end becomes a missing anchor and not `.*`, which lets the engine search with vector instructions
/// and stop at the first match.
fn as_regex(pieces: &[Piece]) -> String {
    let (start, pieces) = pieces.strip_prefix(&[Piece::AnyRun]).map_or(("^", pieces), |rest| ("", rest));
    let (end, pieces) = pieces.strip_suffix(&[Piece::AnyRun]).map_or(("$", pieces), |rest| ("", rest));
    format!("{start}{}{end}", render(pieces, ".", ".*", regex::escape))
}

fn split(text: &str, escape: Option<char>) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let literal = match c {
            _ if Some(c) == escape => chars.next().filter(|next| ['%', '_', c].contains(next))?,
            '%' if pieces.last() == Some(&Piece::AnyRun) => continue,
            '%' | '_' => {
                pieces.push(if c == '%' { Piece::AnyRun } else { Piece::AnyOne });
                continue;
            }
            _ => c,
        };
        match pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(literal),
            _ => pieces.push(Piece::Text(literal.to_string())),
        }
    }
    Some(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_sql() {
        let cases = [
            ("a_c", "aéc", true),
            ("a_c", "ac", false),
            ("a%c", "a\nc", true),
            ("a.c", "abc", false),
            ("%b%", "abc", true),
            ("%%c", "abc", true),
            ("100!%", "100%", true),
            ("100!%", "1000", false),
            (r"a\%", r"a\b", true),
            ("", "a", false),
        ];
        for (text, value, expected) in cases {
            let pattern = Pattern::new(text, Some('!'), false).unwrap();
            assert_eq!(pattern.matches(value.as_bytes()), expected, "{text} on {value}");
            let sent = Pattern::new(pattern.text(), Some('\\'), false).unwrap();
            assert_eq!(sent.matches(value.as_bytes()), expected, "{text} on {value}, as a worker gets it");
        }
    }

    #[test]
    fn random_patterns_match_as_by_backtracking() {
        use rand::prelude::*;

        fn plainly(pattern: &[char], value: &[char], same: fn(&char, &char) -> bool) -> bool {
            match (pattern, value) {
                ([], _) => value.is_empty(),
                (['%', rest @ ..], _) => (0..=value.len()).any(|at| plainly(rest, &value[at..], same)),
                ([c, rest @ ..], [d, after @ ..]) => (*c == '_' || same(c, d)) && plainly(rest, after, same),
                _ => false,
            }
        }
        let random = &mut StdRng::seed_from_u64(0);
        let mut draw = |letters: &[char]| -> Vec<char> {
            (0..random.random_range(0..6)).map(|_| *letters.choose(random).unwrap()).collect()
        };
        for round in 0..400 {
            let (text, ignore_case) = (draw(&['%', '%', '_', 'a', 'É', '\n']), round % 2 == 0);
            let same: fn(&char, &char) -> bool =
                if ignore_case { |c, d| c.to_lowercase().eq(d.to_lowercase()) } else { char::eq };
            let pattern = Pattern::new(&String::from_iter(&text), None, ignore_case).unwrap();
            for value in (0..50).map(|_| draw(&['a', 'A', 'é', 'É', '\n'])) {
                let found = pattern.matches(String::from_iter(&value).as_bytes());
                assert_eq!(found, plainly(&text, &value, same), "{text:?} on {value:?}");
            }
        }
    }
}
