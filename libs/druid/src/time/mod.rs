//! Time as Joda has it: milliseconds since 1970, in ISO's calendar.

mod granularity;
mod iso;
mod joda;
mod period;

use chrono::{DateTime, LocalResult, NaiveDateTime, Offset, TimeZone};
use deltasplit_common::{Error, Result, names};
pub use granularity::Granularity;
pub use iso::{parse_interval, parse_iso, parse_lenient};
pub use joda::JodaPattern;
pub use period::Period;

pub const DAY: i64 = 86_400_000;
/// The times that we handle: about 250,000 years each way, which chrono's dates and Arrow's microseconds both hold.
pub const RANGE: std::ops::Range<i64> = -8_000_000_000_000_000..8_000_000_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct Zone(Option<(String, arrow::array::timezone::Tz)>);

impl Zone {
    pub fn parse(id: &str) -> Result<Self> {
        match (id, id.parse()) {
            ("UTC" | "Etc/UTC" | "Z" | "", _) => Ok(Self(None)),
            (_, Ok(zone)) => Ok(Self(Some((id.to_owned(), zone)))),
            _ => Err(Error::request(format_args!(
                "unknown time zone \"{}\"; give one like Europe/Oslo or +01:00",
                names::excerpt(id)
            ))),
        }
    }

    pub fn id(&self) -> &str {
        self.0.as_ref().map_or("UTC", |(id, _)| id)
    }

    pub fn is_utc(&self) -> bool {
        self.0.is_none()
    }

    /// The zone's offset from UTC at the instant `millis`, in milliseconds.
    pub fn offset(&self, millis: i64) -> i64 {
        let at = self.0.as_ref().zip(DateTime::from_timestamp_millis(millis));
        at.map_or(0, |((_, zone), at)| {
            i64::from(zone.offset_from_utc_datetime(&at.naive_utc()).fix().local_minus_utc()) * 1000
        })
    }

    pub fn local(&self, millis: i64) -> Option<NaiveDateTime> {
        DateTime::from_timestamp_millis(millis.checked_add(self.offset(millis))?).map(|local| local.naive_utc())
    }

    /// The instant of a local time. A time that occurs twice gives the first, and one that the clocks skip gives
    /// `None`.
    pub fn instant(&self, local: NaiveDateTime) -> Option<i64> {
        match self.0.as_ref().map(|(_, zone)| zone.from_local_datetime(&local)) {
            None => Some(local.and_utc().timestamp_millis()),
            Some(LocalResult::Single(at) | LocalResult::Ambiguous(at, _)) => Some(at.timestamp_millis()),
            Some(LocalResult::None) => None,
        }
    }

    /// Like `instant`, but a time that the clocks skip moves forward with them.
    pub fn instant_or_later(&self, local: NaiveDateTime) -> i64 {
        let as_utc = local.and_utc().timestamp_millis();
        self.instant(local).unwrap_or_else(|| as_utc - self.offset(as_utc - DAY))
    }
}

/// Text being read from left to right.
struct Scanner<'a>(&'a str);

impl Scanner<'_> {
    fn eat(&mut self, any_of: &[char]) -> Option<char> {
        let found = self.0.chars().next().filter(|c| any_of.contains(c))?;
        self.0 = &self.0[found.len_utf8()..];
        Some(found)
    }

    /// Consumes `word` if it comes next, in any letter case, and returns whether it did.
    fn eat_word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    fn digits_ahead(&self) -> usize {
        self.0.bytes().take_while(u8::is_ascii_digit).count()
    }

    /// Reads a number of one to `most` digits.
    fn number(&mut self, most: usize) -> Option<i64> {
        let (digits, rest) = self.0.split_at(self.digits_ahead().min(most).min(18));
        self.0 = rest;
        digits.parse().ok()
    }

    fn signed(&mut self, most: usize) -> Option<i64> {
        let negative = self.eat(&['+', '-']) == Some('-');
        self.number(most).map(|number| if negative { -number } else { number })
    }

    /// Reads one to `most` digits that follow a decimal point, and returns that fraction of `unit`, rounded down.
    fn fraction(&mut self, most: usize, unit: i64) -> Option<i64> {
        let count = self.digits_ahead().min(most).min(18);
        Some((i128::from(self.number(count)?) * i128::from(unit) / 10i128.pow(count as u32)) as i64)
    }

    /// `Z`, `±HH`, `±HHmm` or `±HH:mm`, in milliseconds.
    fn offset(&mut self) -> Option<i64> {
        let sign = match self.eat(&['Z', 'z', '+', '-'])? {
            '+' => 1,
            '-' => -1,
            _ => return Some(0),
        };
        let pair = |scanner: &mut Self, below: i64| {
            (scanner.digits_ahead() >= 2).then(|| scanner.number(2))?.filter(|number| *number < below)
        };
        let hours = pair(self, 24)?;
        let minutes = if self.eat(&[':']).is_some() || self.digits_ahead() > 0 { pair(self, 60)? } else { 0 };
        Some(sign * (hours * 60 + minutes) * 60_000)
    }
}
