//! The tests that a row filter makes on one value.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ops::Range;

use deltasplit_common::Result;
use deltasplit_common::predicate::Pattern;
use deltasplit_common::value::{Place, float_rank};
use fancy_regex::Regex;

use crate::pattern::gave_up;
use crate::value::{Value, compare_text, parse_double, parse_exact_long};

pub enum Test {
    IsNull,
    In(ValueSet),
    EqualsArray(Vec<Value>),
    Between {
        order: Order,
        lower: Option<Bound>,
        upper: Option<Bound>,
    },
    Like(Pattern),
    Regex(Regex),
    /// Text that contains all the fragments. They are held in lower case unless `case_sensitive` is set.
    Contains {
        fragments: Vec<String>,
        case_sensitive: bool,
    },
    During(Vec<Range<i64>>),
}

/// Texts, and the numbers that they spell, since a selector's text matches numbers too.
#[derive(Default)]
pub struct ValueSet {
    pub texts: HashSet<String>,
    pub longs: HashSet<i64>,
    pub has_null: bool,
    doubles: HashSet<i64>,
    floats: HashSet<i64>,
}

pub struct Bound {
    pub text: String,
    pub strict: bool,
    number: Option<(Place, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Lexicographic,
    /// By numeric value. Text that is not a number comes before all numbers.
    Numeric,
    /// The order of a `range` filter on a numeric type. Text that is not a number matches nothing.
    Numbers,
    /// The order of a `range` filter on `STRING`: text is compared as text, and numbers as numbers.
    OwnType,
    Alphanumeric,
    Strlen,
    Version,
}

impl ValueSet {
    pub fn insert(&mut self, text: Option<String>) {
        let Some(text) = text else { return self.has_null = true };
        self.longs.extend(parse_exact_long(&text));
        if let Some(number) = parse_double(&text) {
            self.doubles.insert(float_rank(number));
            self.floats.insert(float_rank((number as f32).into()));
        }
        self.texts.insert(text);
    }
}

impl Bound {
    pub fn new(text: String, strict: bool) -> Self {
        let number = parse_double(&text).map(|number| {
            let far = Place { floor: if number < 0.0 { -i128::MAX } else { i128::MAX }, exact: true };
            (Place::of_number(&text, 0).unwrap_or(far), number)
        });
        Self { text, strict, number }
    }

    /// Where the bound falls among the integers, if it is a number.
    pub fn place(&self) -> Option<Place> {
        self.number.map(|(place, _)| place)
    }

    /// How `value` compares with this bound, if both are numbers.
    fn against_number(&self, value: &Value) -> Option<Ordering> {
        let (place, number) = self.number?;
        let exactly = |digits: i128, place: Place| {
            digits.cmp(&place.floor).then(if place.exact { Ordering::Equal } else { Ordering::Less })
        };
        Some(match value {
            Value::Long(value) => exactly((*value).into(), place),
            Value::Decimal(digits, scale) => exactly(*digits, Place::of_number(&self.text, *scale).unwrap_or(place)),
            Value::Float(value) => float_rank((*value).into()).cmp(&float_rank((number as f32).into())),
            other => float_rank(other.as_double()?).cmp(&float_rank(number)),
        })
    }

    fn against_text(&self, text: &str, order: Order) -> Option<Ordering> {
        let as_number = || parse_exact_long(text).map(Value::Long).or(parse_double(text).map(Value::Double));
        Some(match order {
            Order::Lexicographic | Order::OwnType => compare_text(text, &self.text),
            Order::Numbers => self.against_number(&as_number()?)?,
            Order::Numeric => match (as_number(), self.number) {
                (Some(value), Some(_)) => self.against_number(&value)?,
                (value, bound) => value.is_some().cmp(&bound.is_some()).then_with(|| compare_text(text, &self.text)),
            },
            Order::Strlen => text
                .encode_utf16()
                .count()
                .cmp(&self.text.encode_utf16().count())
                .then_with(|| compare_text(text, &self.text)),
            Order::Alphanumeric => runs(text).cmp(&runs(&self.text)).then(text.len().cmp(&self.text.len())),
            Order::Version => version(text).cmp(&version(&self.text)),
        })
    }
}

/// The key for alphanumeric order: runs of digits, which sort as numbers and before letters, and runs of other
/// characters, in lower case.
fn runs(text: &str) -> Vec<(bool, usize, Vec<u8>)> {
    let lower = text.to_lowercase();
    let run = |run: &[u8]| match run.iter().position(|byte| *byte != b'0').unwrap_or(run.len()) {
        zeros if run[0].is_ascii_digit() => (false, run.len() - zeros, run[zeros..].to_vec()),
        _ => (true, 0, run.to_vec()),
    };
    lower.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(run).collect()
}

/// The key for Maven's order of versions: by the numbers, then with a prerelease before its release and any other
/// suffix after.
fn version(text: &str) -> impl Ord + use<> {
    const PRERELEASES: [&str; 6] = ["alpha", "beta", "milestone", "cr", "rc", "snapshot"];
    let (numbers, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let mut numbers: Vec<u128> = numbers.split('.').map(|number| number.parse().unwrap_or(0)).collect();
    while numbers.pop_if(|last| *last == 0).is_some() {}
    let suffix = suffix.trim_start_matches('-').to_lowercase();
    (numbers, PRERELEASES.iter().position(|name| suffix.starts_with(name)).unwrap_or(PRERELEASES.len()), runs(&suffix))
}

impl Test {
    /// Whether `value` passes the test. Returns `None` if the outcome is unknown, as it mostly is for null.
    pub fn of(&self, value: &Value) -> Result<Option<bool>> {
        Ok(Some(match (self, value) {
            (Self::EqualsArray(wanted), Value::List(items)) => {
                let same = |(a, b): (&Value, &Value)| {
                    a.as_text() == b.as_text() || a.as_double().is_some_and(|a| Some(a) == b.as_double())
                };
                items.len() == wanted.len() && items.iter().zip(wanted).all(same)
            }
            (_, Value::List(items)) if items.is_empty() => return self.of(&Value::Null),
            (_, Value::List(items)) => {
                let outcomes = items.iter().map(|item| self.of(item)).collect::<Result<Vec<_>>>()?;
                return Ok(if outcomes.contains(&Some(true)) {
                    Some(true)
                } else {
                    outcomes.into_iter().min().flatten()
                });
            }
            (Self::IsNull, _) => value.is_null(),
            (Self::In(set), Value::Null) => return Ok(set.has_null.then_some(true)),
            (_, Value::Null) => return Ok(None),
            (Self::EqualsArray(_), single) => return self.of(&Value::List(vec![single.clone()])),
            (_, Value::Text(text)) => self.of_text(text)?,
            (Self::In(set), Value::Long(number)) => set.longs.contains(number),
            (Self::In(set), Value::Boolean(flag)) => {
                set.longs.contains(&(*flag).into()) || set.texts.contains(&flag.to_string())
            }
            (Self::In(set), Value::Float(number)) => set.floats.contains(&float_rank((*number).into())),
            (Self::In(set), Value::Decimal(digits, scale)) if digits.unsigned_abs() >= 1 << 49 => set
                .texts
                .iter()
                .any(|text| Place::of_number(text, *scale) == Some(Place { floor: *digits, exact: true })),
            (Self::In(set), _) => value.as_double().is_some_and(|number| set.doubles.contains(&float_rank(number))),
            (Self::Between { order: order @ (Order::Numeric | Order::Numbers | Order::OwnType), .. }, _)
                if !value.is_nested() =>
            {
                self.is_between(|bound| {
                    bound.against_number(value).or_else(|| bound.against_text(&value.as_text()?, *order))
                })
            }
            (Self::During(intervals), _) => {
                value.as_long().is_some_and(|at| intervals.iter().any(|interval| interval.contains(&at)))
            }
            _ => self.of_text(&value.as_text().unwrap_or_default())?,
        }))
    }

    pub fn of_text(&self, text: &str) -> Result<bool> {
        Ok(match self {
            Self::IsNull => false,
            Self::In(set) => set.texts.contains(text),
            Self::EqualsArray(wanted) => matches!(&wanted[..], [only] if only.as_text().as_deref() == Some(text)),
            Self::Between { order, .. } => self.is_between(|bound| bound.against_text(text, *order)),
            Self::Like(pattern) => pattern.matches(text.as_bytes()),
            Self::Regex(regex) => regex.is_match(text).map_err(gave_up)?,
            Self::Contains { fragments, case_sensitive } => {
                let text = if *case_sensitive { text.into() } else { std::borrow::Cow::Owned(text.to_lowercase()) };
                fragments.iter().all(|fragment| text.contains(fragment))
            }
            Self::During(intervals) => {
                text.parse().is_ok_and(|at: i64| intervals.iter().any(|interval| interval.contains(&at)))
            }
        })
    }

    fn is_between(&self, against: impl Fn(&Bound) -> Option<Ordering>) -> bool {
        let Self::Between { lower, upper, .. } = self else { return false };
        let passes = |bound: &Option<Bound>, side: Ordering| {
            bound.as_ref().is_none_or(|bound| {
                against(bound).is_some_and(|order| order == side || (order.is_eq() && !bound.strict))
            })
        };
        passes(lower, Ordering::Greater) && passes(upper, Ordering::Less)
    }
}
