//! Joda's patterns, such as `yyyy-MM-dd HH:mm:ss`, for reading and for printing, in English.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate, TimeDelta, Timelike, Weekday};
use deltasplit_common::{Error, Result, names};

use super::{Scanner, Zone};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
/// The only names that Joda reads for `z`, with their hours from UTC.
const ZONE_NAMES: [(&str, i64); 11] = [
    ("UTC", 0),
    ("GMT", 0),
    ("UT", 0),
    ("EST", -5),
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
];

#[derive(Debug)]
pub struct JodaPattern(Vec<Token>);

#[derive(Debug)]
enum Token {
    Literal(String),
    /// A letter, and how often it was repeated.
    Field(char, usize),
}

/// What has been read of one time.
#[derive(Default)]
struct Parts {
    year: Option<i64>,
    week_year: Option<i64>,
    week: Option<i64>,
    weekday: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    hour: Option<i64>,
    hour_of_half_day: i64,
    afternoon: bool,
    millis: i64,
    offset: Option<i64>,
    zone: Option<Zone>,
}

impl Token {
    fn is_number(&self) -> bool {
        matches!(
            self,
            Self::Field('M', ..3)
                | Self::Field('y' | 'Y' | 'x' | 'w' | 'e' | 'D' | 'd' | 'K' | 'h' | 'H' | 'k' | 'm' | 's' | 'S', _)
        )
    }
}

impl JodaPattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let invalid = |why: String| {
            Error::request(format_args!("\"{}\" is not a Joda time pattern: {why}", names::excerpt(pattern)))
        };
        let (mut tokens, mut quoted, mut chars) = (Vec::new(), false, pattern.chars().peekable());
        while let Some(c) = chars.next() {
            match c {
                '\'' if chars.next_if_eq(&'\'').is_none() => quoted = !quoted,
                _ if quoted || !c.is_ascii_alphabetic() => tokens.push(Token::Literal(c.to_string())),
                _ if "GyYxweEDMdaKhHkmsSzZ".contains(c) => {
                    tokens.push(Token::Field(c, 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count().min(255)));
                }
                'X' => return Err(invalid("it has no letter X; use Z".to_owned())),
                _ => return Err(invalid(format!("it has no letter {c}; put literal text in single quotes"))),
            }
        }
        if tokens.is_empty() { Err(invalid("it is empty".to_owned())) } else { Ok(Self(tokens)) }
    }

    /// Parses all of `text` into milliseconds. A two-digit year lies within 80 years before `this_year` and 20 after.
    pub fn parse(&self, text: &str, zone: &Zone, this_year: i64) -> Option<i64> {
        let (mut scanner, mut parts) = (Scanner(text), Parts::default());
        for (index, token) in self.0.iter().enumerate() {
            match token {
                Token::Literal(literal) => scanner.eat_word(literal).then_some(())?,
                Token::Field(letter, count) => {
                    let is_followed_by_number = self.0.get(index + 1).is_some_and(Token::is_number);
                    parts.read(*letter, *count, is_followed_by_number, this_year, &mut scanner)?;
                }
            }
        }
        parts.instant(zone).filter(|_| scanner.0.is_empty())
    }

    pub fn format(&self, millis: i64, zone: &Zone) -> Option<String> {
        let (local, offset, mut out) = (zone.local(millis)?, zone.offset(millis) / 60_000, String::new());
        for token in &self.0 {
            let (letter, count) = match token {
                Token::Literal(literal) => {
                    out.push_str(literal);
                    continue;
                }
                Token::Field(letter, count) => (*letter, *count),
            };
            let name = |name: &str| if count > 3 { name.to_owned() } else { name[..3].to_owned() };
            let number = |value: i64| format!("{}{:0count$}", if value < 0 { "-" } else { "" }, value.abs());
            let year = |year: i32| number(if count == 2 { year.abs() % 100 } else { year }.into());
            let hour = i64::from(local.hour());
            let text = match letter {
                'G' => if local.year() > 0 { "AD" } else { "BC" }.to_owned(),
                'y' | 'Y' => year(local.year()),
                'x' => year(local.iso_week().year()),
                'w' => number(local.iso_week().week().into()),
                'e' => number(local.weekday().number_from_monday().into()),
                'E' => name(WEEKDAYS[local.weekday().num_days_from_monday() as usize]),
                'D' => number(local.ordinal().into()),
                'M' if count >= 3 => name(MONTHS[local.month0() as usize]),
                'M' => number(local.month().into()),
                'd' => number(local.day().into()),
                'a' => if hour < 12 { "AM" } else { "PM" }.to_owned(),
                'K' => number(hour % 12),
                'h' => number((hour + 11) % 12 + 1),
                'H' => number(hour),
                'k' => number((hour + 23) % 24 + 1),
                'm' => number(local.minute().into()),
                's' => number(local.second().into()),
                'S' => format!("{:0<count$.count$}", format!("{:03}", local.nanosecond() / 1_000_000)),
                'Z' if count <= 2 => {
                    format!(
                        "{}{:02}{}{:02}",
                        if offset < 0 { '-' } else { '+' },
                        offset.abs() / 60,
                        &":"[..count - 1],
                        offset.abs() % 60
                    )
                }
                _ => zone.id().to_owned(),
            };
            _ = write!(out, "{text}");
        }
        Some(out)
    }
}

impl Parts {
    /// Reads one field. `is_followed_by_number` says that another number follows at once, so a year has just `count` digits.
    fn read(
        &mut self,
        letter: char,
        count: usize,
        is_followed_by_number: bool,
        this_year: i64,
        scanner: &mut Scanner,
    ) -> Option<()> {
        let mut within = |digits: usize, least: i64, most: i64| {
            scanner.number(digits).filter(|number| (least..=most).contains(number))
        };
        match letter {
            'w' => self.week = Some(within(2, 1, 53)?),
            'e' => self.weekday = Some(within(1, 1, 7)?),
            'D' => self.day_of_year = Some(within(3, 1, 366)?),
            'M' if count < 3 => self.month = Some(within(2, 1, 12)?),
            'd' => self.day = Some(within(2, 1, 31)?),
            'H' => self.hour = Some(within(2, 0, 23)?),
            'k' => self.hour = Some(within(2, 1, 24)? % 24),
            'K' => self.hour_of_half_day = within(2, 0, 11)?,
            'h' => self.hour_of_half_day = within(2, 1, 12)? % 12,
            'm' => self.millis += within(2, 0, 59)? * 60_000,
            's' => self.millis += within(2, 0, 59)? * 1000,
            'S' => self.millis += scanner.fraction(count, 1000)?,
            'y' | 'Y' | 'x' => {
                let short = count == 2 && (is_followed_by_number || scanner.digits_ahead() == 2);
                let (year, earliest) = (scanner.signed(if is_followed_by_number { count } else { 9 })?, this_year - 80);
                let year = Some(if short { earliest + (year - earliest).rem_euclid(100) } else { year });
                *(if letter == 'x' { &mut self.week_year } else { &mut self.year }) = year;
            }
            'M' => self.month = Some(named(&MONTHS, scanner)?),
            'E' => self.weekday = Some(named(&WEEKDAYS, scanner)?),
            'a' => self.afternoon = !scanner.eat_word("AM") && scanner.eat_word("PM").then_some(true)?,
            'G' => scanner.eat_word("AD").then_some(())?,
            'z' => self.offset = Some(ZONE_NAMES.iter().find(|(name, _)| scanner.eat_word(name))?.1 * 3_600_000),
            _ if count < 3 => self.offset = Some(scanner.offset()?),
            _ => {
                let (id, rest) = scanner.0.split_at(
                    scanner
                        .0
                        .find(|c: char| !c.is_ascii_alphanumeric() && !"/_+-".contains(c))
                        .unwrap_or(scanner.0.len()),
                );
                (self.zone, scanner.0) = (Some(Zone::parse(id).ok().filter(|_| !id.is_empty())?), rest);
            }
        }
        Some(())
    }

    fn instant(self, zone: &Zone) -> Option<i64> {
        // Joda's default is a leap year, so that 29 February can be read.
        let default_year = if self.month.or(self.day).or(self.day_of_year).is_some() { 2000 } else { 1970 };
        let year = i32::try_from(self.year.or(self.week_year).unwrap_or(default_year)).ok()?;
        let date = match (self.week.filter(|_| self.day.is_none()), self.day_of_year) {
            (Some(week), _) => NaiveDate::from_isoywd_opt(
                year,
                week as u32,
                Weekday::try_from(self.weekday.unwrap_or(1) as u8 - 1).ok()?,
            ),
            (_, Some(day)) => NaiveDate::from_yo_opt(year, day as u32),
            _ => NaiveDate::from_ymd_opt(year, self.month.unwrap_or(1) as u32, self.day.unwrap_or(1) as u32),
        };
        let hour = self.hour.unwrap_or(self.hour_of_half_day + if self.afternoon { 12 } else { 0 });
        let local = date?.and_hms_opt(hour as u32, 0, 0)?.checked_add_signed(TimeDelta::milliseconds(self.millis))?;
        match self.offset {
            Some(offset) => Some(local.and_utc().timestamp_millis() - offset),
            None => self.zone.as_ref().unwrap_or(zone).instant(local),
        }
    }
}

/// Reads one of `names`, whole or as its first three letters, and returns its position counted from 1.
fn named(names: &[&str], scanner: &mut Scanner) -> Option<i64> {
    names.iter().position(|name| scanner.eat_word(name) || scanner.eat_word(&name[..3])).map(|index| index as i64 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::parse_iso;

    #[test]
    fn patterns_read_what_they_print() {
        let utc = Zone::default();
        let cases = [
            ("yyyyMMddHH", "2024031008", "2024-03-10T08"),
            ("M/d/yy h:mm a", "3/10/47 12:05 AM", "1947-03-10T00:05"),
            ("EEE, dd MMMM yyyy 'o''clock' H", "Sun, 10 March 2024 o'clock 7", "2024-03-10T07"),
            ("yyyy-MM-dd'T'HH:mm:ss.SSSZZ", "2024-03-10T08:15:30.012+00:00", "2024-03-10T08:15:30.012"),
            ("xxxx-'W'ww-e", "2020-W53-5", "2021-01-01"),
        ];
        for (pattern, text, iso) in cases {
            let (pattern, millis) = (JodaPattern::new(pattern).unwrap(), parse_iso(iso, &utc).unwrap());
            assert_eq!(pattern.parse(text, &utc, 2026), Some(millis), "{text}");
            assert_eq!(pattern.format(millis, &utc).unwrap(), text);
            assert_eq!(pattern.parse(&format!("{text}x"), &utc, 2026), None);
        }
    }
}
