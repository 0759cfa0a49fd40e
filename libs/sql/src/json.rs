//! JSON as Spark sees it: numbers keep their spelling, and an object keeps its members' order and their repeats.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::text;

const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    Null,
    Boolean(bool),
    Number(String),
    Text(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

impl Json {
    pub fn parse(text: &str) -> Option<Self> {
        Self::of_raw(serde_json::from_str(text).ok()?, 0)
    }

    fn of_raw(raw: &RawValue, depth: usize) -> Option<Self> {
        let (text, part) = (raw.get(), |raw| Self::of_raw(raw, depth + 1).filter(|_| depth < MAX_DEPTH));
        Some(match text.as_bytes().first().filter(|_| depth <= MAX_DEPTH)? {
            b'n' => Self::Null,
            b't' | b'f' => Self::Boolean(text == "true"),
            b'"' => Self::Text(serde_json::from_str(text).ok()?),
            b'[' => {
                Self::Array(serde_json::from_str::<Vec<_>>(text).ok()?.into_iter().map(part).collect::<Option<_>>()?)
            }
            b'{' => {
                let members = serde_json::from_str::<Members>(text).ok()?.0.into_iter();
                Self::Object(members.map(|(key, raw)| Some((key, part(raw)?))).collect::<Option<_>>()?)
            }
            _ => Self::Number(text.to_owned()),
        })
    }

    pub fn members(&self) -> &[(String, Self)] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    /// A string without its quotes, and anything else as JSON.
    pub fn unquoted(&self) -> String {
        if let Self::Text(text) = self { text.clone() } else { self.to_string() }
    }
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Without spaces, and with fractions as Java prints them.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => value.fmt(f),
            Self::Number(number) if !number.contains(['.', 'e', 'E']) => f.write_str(number),
            Self::Number(number) => f.write_str(&text::of_float(number.parse().unwrap_or(f64::NAN))),
            Self::Text(text) => f.write_str(&quoted(text)),
            Self::Array(items) => write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(",")),
            Self::Object(members) => {
                let members = members.iter().map(|(key, member)| format!("{}:{member}", quoted(key)));
                write!(f, "{{{}}}", Vec::from_iter(members).join(","))
            }
        }
    }
}

/// One step of a path such as `$.a[0]['b c'][*]`.
pub enum Step<'a> {
    Key(&'a str),
    Index(usize),
    Every,
}

pub fn parse_path(path: &str) -> Option<Vec<Step<'_>>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let (step, after) = if let Some(key) = rest.strip_prefix('.') {
            let (key, after) = key.split_at(key.find(['.', '[']).unwrap_or(key.len()));
            (Step::Key(Some(key).filter(|key| !key.is_empty())?), after)
        } else if let Some(key) = rest.strip_prefix("['") {
            key.split_once("']").map(|(key, after)| (Step::Key(key), after))?
        } else {
            let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
            (if index == "*" { Step::Every } else { Step::Index(index.parse().ok()?) }, after)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}
