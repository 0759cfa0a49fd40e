//! Days and microseconds as dates and times, the text that Spark reads and writes for them, and time zones.

use chrono::{
    DateTime, Datelike, FixedOffset, LocalResult, Months, NaiveDate, NaiveDateTime, Offset, TimeZone, Timelike,
};
use deltasplit_common::value::MICROS_PER_DAY;
use deltasplit_common::{Error, Result, names};

use crate::errors::bad_value;

pub const MICROS_PER_SECOND: i64 = 1_000_000;

pub fn out_of_range() -> Error {
    bad_value("a date or time is outside the years -262143 to 262142")
}

pub fn date(days: i64) -> Result<NaiveDate> {
    i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days).ok_or_else(out_of_range)
}

pub fn days(date: NaiveDate) -> i64 {
    date.to_epoch_days().into()
}

pub fn time(micros: i64) -> Result<NaiveDateTime> {
    Ok(DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range)?.naive_utc())
}

pub fn micros(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

pub fn midnight(days: i64) -> Result<i64> {
    days.checked_mul(MICROS_PER_DAY).ok_or_else(out_of_range)
}

/// A day that the month lacks becomes its last.
pub fn add_months(day: i64, months: i64) -> Result<i64> {
    let (date, count) = (date(day)?, Months::new(months.unsigned_abs().try_into().map_err(|_| out_of_range())?));
    if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) }
        .map(days)
        .ok_or_else(out_of_range)
}

pub fn add_months_to_time(micros: i64, months: i64) -> Result<i64> {
    Ok(midnight(add_months(micros.div_euclid(MICROS_PER_DAY), months)?)? + micros.rem_euclid(MICROS_PER_DAY))
}

pub fn date_text(day: i64) -> Result<String> {
    Ok(date(day)?.to_string())
}

/// Without the zeros at the end of its fraction.
pub fn time_text(micros: i64) -> Result<String> {
    let time = time(micros)?;
    let (hour, minute, second) = (time.hour(), time.minute(), time.second());
    Ok(format!("{} {hour:02}:{minute:02}:{second:02}{}", time.date(), fraction_text(micros)))
}

pub fn fraction_text(micros: i64) -> String {
    format!(".{:06}", micros.rem_euclid(MICROS_PER_SECOND)).trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// What Spark strips from text before it reads a number or a time.
pub fn trimmed(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ' || c == '\x7f')
}

/// Takes a number of `min` to `max` digits off the front.
pub fn take_digits(text: &mut &str, min: usize, max: usize) -> Option<u32> {
    let (digits, rest) = text.split_at(text.bytes().take(max).take_while(u8::is_ascii_digit).count());
    *text = rest;
    digits.parse().ok().filter(|_| digits.len() >= min)
}

pub fn take_prefix(text: &mut &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

/// Also says whether the date had all three parts, without which no time may follow.
fn take_date(text: &mut &str) -> Option<(NaiveDate, bool)> {
    let sign = if take_prefix(text, "-") { -1 } else { 1 };
    _ = sign == 1 && take_prefix(text, "+");
    let year = sign * take_digits(text, 4, 7)? as i32;
    let mut part = || if take_prefix(text, "-") { take_digits(text, 1, 2).map(Some) } else { Some(None) };
    let (month, day) = (part()?, part()?);
    Some((NaiveDate::from_ymd_opt(year, month.unwrap_or(1), day.unwrap_or(1))?, day.is_some()))
}

/// `2026`, `2026-1`, or `2026-01-31` with anything after a space or a `T`.
pub fn parse_date(text: &str) -> Option<i64> {
    let mut rest = trimmed(text);
    let (date, is_whole) = take_date(&mut rest)?;
    (rest.is_empty() || (is_whole && rest.starts_with([' ', 'T']))).then(|| days(date))
}

/// The time on the clock, and its zone if it names one.
pub fn parse_time(text: &str) -> Option<(i64, Option<Zone>)> {
    let mut rest = trimmed(text);
    let (date, is_whole) = take_date(&mut rest)?;
    let (mut clock, mut fraction, mut zone) = ([0; 3], 0, None);
    if is_whole && (take_prefix(&mut rest, " ") || take_prefix(&mut rest, "T")) {
        let mut parts = 0;
        while parts == 0 || (parts < 3 && take_prefix(&mut rest, ":")) {
            clock[parts] = take_digits(&mut rest, 1, 2)?;
            parts += 1;
        }
        if parts == 3 && take_prefix(&mut rest, ".") {
            let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
            (fraction, rest) = (format!("{digits:0<6}")[..6].parse().ok()?, after);
        }
        if parts == 3 && !rest.is_empty() && !rest.starts_with(|c: char| c.is_ascii_digit()) {
            zone = Some(Zone::parse(std::mem::take(&mut rest).trim()).ok()?);
        }
    }
    let time = date.and_hms_micro_opt(clock[0], clock[1], clock[2], fraction).filter(|_| rest.is_empty())?;
    Some((micros(time), zone))
}

pub fn last_day(day: i64) -> Result<i64> {
    let date = date(day)?;
    Ok(day + i64::from(date.num_days_in_month()) - i64::from(date.day()))
}

#[derive(Clone, Copy)]
pub enum Zone {
    Fixed(FixedOffset),
    Named(chrono_tz::Tz),
}

/// Java's short names that the database of zones lacks.
const SHORT_ZONES: [(&str, &str); 6] = [
    ("PST", "America/Los_Angeles"),
    ("CST", "America/Chicago"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("ECT", "Europe/Paris"),
    ("AET", "Australia/Sydney"),
];

impl Zone {
    pub fn parse(name: &str) -> Result<Self> {
        let fixed = || {
            let mut rest = ["UTC", "GMT", "UT"].iter().find_map(|start| name.strip_prefix(start)).unwrap_or(name);
            if name == "Z" || (rest.is_empty() && !name.is_empty()) {
                return FixedOffset::east_opt(0);
            }
            let sign = if take_prefix(&mut rest, "-") { -1 } else { take_prefix(&mut rest, "+").then_some(1)? };
            let mut seconds = take_digits(&mut rest, 1, 2)? * 3600;
            for unit in [60, 1] {
                if take_prefix(&mut rest, ":") || !rest.is_empty() {
                    seconds += take_digits(&mut rest, 1, 2).filter(|part| *part < 60)? * unit;
                }
            }
            FixedOffset::east_opt(sign * seconds as i32).filter(|_| rest.is_empty() && seconds <= 18 * 3600)
        };
        let full = SHORT_ZONES.iter().find(|(short, _)| *short == name).map_or(name, |(_, full)| full);
        fixed().map(Self::Fixed).or_else(|| full.parse().ok().map(Self::Named)).ok_or_else(|| {
            bad_value(format_args!(
                "'{}' is no time zone; name one such as Europe/Paris or +02:00",
                names::excerpt(name)
            ))
        })
    }

    /// What its clocks show at an instant.
    pub fn clock_at(self, instant: i64) -> Result<i64> {
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => zone.offset_from_utc_datetime(&with_known_rules(time(instant)?)).fix(),
        };
        instant.checked_add(i64::from(offset.local_minus_utc()) * MICROS_PER_SECOND).ok_or_else(out_of_range)
    }

    /// As in Java, a time that the clocks skip or show twice has the offset from before they were changed.
    pub fn instant_of(self, clock: i64) -> Result<i64> {
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => match zone.offset_from_local_datetime(&with_known_rules(time(clock)?)) {
                LocalResult::Single(offset) | LocalResult::Ambiguous(offset, _) => offset.fix(),
                LocalResult::None => {
                    zone.offset_from_utc_datetime(&with_known_rules(time(clock - MICROS_PER_DAY)?)).fix()
                }
            },
        };
        clock.checked_sub(i64::from(offset.local_minus_utc()) * MICROS_PER_SECOND).ok_or_else(out_of_range)
    }
}

/// The zones' tables end with 2099, but their rules go on. A later time is moved to a year with the same calendar.
fn with_known_rules(time: NaiveDateTime) -> NaiveDateTime {
    let is_alike = |twin: &NaiveDateTime| twin.weekday() == time.weekday() && twin.ordinal() == time.ordinal();
    match time.year() {
        ..2099 => time,
        _ => (2060..2090).filter_map(|year| time.with_year(year)).find(is_alike).unwrap_or(time),
    }
}
