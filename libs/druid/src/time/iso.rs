//! ISO 8601 times and intervals.

use std::ops::Range;

use chrono::{NaiveDate, NaiveTime, TimeDelta, Weekday};
use deltasplit_common::{Error, Result, names};

use super::{Period, Scanner, Zone};

/// Parses an ISO time, with `T` between the date and the time, into milliseconds. Without an offset it is in `zone`.
pub fn parse_iso(text: &str, zone: &Zone) -> Option<i64> {
    parse(text, &['T', 't'], zone)
}

/// Like `parse_iso`, but one space may stand in for the `T`.
pub fn parse_lenient(text: &str, zone: &Zone) -> Option<i64> {
    parse(text, &['T', 't', ' '], zone)
}

fn parse(text: &str, separators: &[char], zone: &Zone) -> Option<i64> {
    let mut scanner = Scanner(text);
    let mut local = date(&mut scanner)?.and_time(NaiveTime::MIN);
    if scanner.eat(separators).is_some() {
        if scanner.digits_ahead() > 0 {
            local = local.checked_add_signed(TimeDelta::milliseconds(time_of_day(&mut scanner)?))?;
        }
        if !scanner.0.is_empty() {
            let offset = scanner.offset()?;
            return scanner.0.is_empty().then(|| local.and_utc().timestamp_millis() - offset);
        }
    }
    zone.instant(local).filter(|_| scanner.0.is_empty())
}

fn date(scanner: &mut Scanner) -> Option<NaiveDate> {
    let year = scanner.signed(9)? as i32;
    if scanner.eat(&['-']).is_none() {
        return NaiveDate::from_yo_opt(year, 1);
    }
    let day =
        |scanner: &mut Scanner, digits| if scanner.eat(&['-']).is_some() { scanner.number(digits) } else { Some(1) };
    if scanner.eat(&['W', 'w']).is_some() {
        let week = scanner.number(2)? as u32;
        return NaiveDate::from_isoywd_opt(
            year,
            week,
            Weekday::try_from((day(scanner, 1)? as u8).checked_sub(1)?).ok()?,
        );
    }
    if scanner.digits_ahead() == 3 {
        return NaiveDate::from_yo_opt(year, scanner.number(3)? as u32);
    }
    NaiveDate::from_ymd_opt(year, scanner.number(2)? as u32, day(scanner, 2)? as u32)
}

/// Reads a time of day as milliseconds. The last unit that is given may have a fraction.
fn time_of_day(scanner: &mut Scanner) -> Option<i64> {
    let mut millis = 0;
    for (unit, below) in [(3_600_000, 24), (60_000, 60), (1000, 60)] {
        millis += scanner.number(2).filter(|number| *number < below)? * unit;
        if scanner.eat(&['.', ',']).is_some() {
            return Some(millis + scanner.fraction(18, unit)?);
        }
        if unit == 1000 || scanner.eat(&[':']).is_none() {
            break;
        }
    }
    Some(millis)
}

/// Parses `start/end`, `start/period` or `period/end` into a half-open range of milliseconds.
pub fn parse_interval(text: &str) -> Result<Range<i64>> {
    let utc = Zone::default();
    // Druid spells "all time" with years that no calendar of ours reaches.
    let instant = |text: &str| {
        let far = |year: &i64| year.abs() > 250_000 && text.len() > 10;
        parse_iso(text, &utc).or_else(|| {
            Scanner(text).signed(9).filter(far).map(|year| if year < 0 { super::RANGE.start } else { super::RANGE.end })
        })
    };
    let interval = text.split_once('/').and_then(|(from, to)| match (instant(from.trim()), instant(to.trim())) {
        (Some(start), Some(end)) => Some(start..end),
        (Some(start), None) => Some(start..Period::parse(to.trim()).ok()?.add(start, 1, &utc)?),
        (None, Some(end)) => Some(Period::parse(from.trim()).ok()?.add(end, -1, &utc)?..end),
        (None, None) => None,
    });
    interval.filter(|interval| interval.start <= interval.end).ok_or_else(|| {
        Error::request(format_args!(
            "\"{}\" is not an interval; write it like 2026-01-01/2026-02-01, the earlier time first",
            names::excerpt(text)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_of_iso() {
        let march_10 = 1_710_028_800_000;
        let cases = [
            ("2024-03-10", Some(march_10)),
            ("2024-W10-7", Some(march_10)),
            ("2024-070", Some(march_10)),
            ("2024-3-10T01+01", Some(march_10)),
            ("2024-03-10T00:00:00.1239Z", Some(march_10 + 123)),
            ("2024-03-09T23:00:00-0100", Some(march_10)),
            ("1970", Some(0)),
            ("2024-03-10 00:00", None),
            ("20240310T081530Z", None),
            ("2024-03-10T24:00", None),
            ("2024-02-30", None),
            ("17.5", None),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_iso(text, &Zone::default()), expected, "{text}");
        }
    }
}
