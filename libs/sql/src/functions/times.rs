//! Functions of dates and times. The session's zone is always UTC.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Date32Type, Int32Type};
use chrono::{Datelike, NaiveDate, Weekday};
use deltasplit_common::clock::now;
use deltasplit_common::value::MICROS_PER_DAY;
use deltasplit_common::{Result, names};

use super::call::{Call, Compiled, Definition};
use super::time_format::TimeFormat;
use crate::calendar::{self, MICROS_PER_SECOND, Zone, date, days, out_of_range};
use crate::errors::bad_value;
use crate::typed::Typed;
use crate::types::Kind::{self, Date, Int, Long, String as Text, Timestamp, TimestampNtz};
use crate::types::Unit;
use crate::value::Value;

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub const FUNCTIONS: &[Definition] = &[
    ("now current_timestamp", |c| Typed::literal(now(c.takes(&[])?.now_micros)?, Timestamp)),
    ("localtimestamp", |c| Typed::literal(now(c.takes(&[])?.now_micros)?, TimestampNtz)),
    ("current_date curdate", |c| Typed::literal(now(c.takes(&[])?.now_micros)?.div_euclid(MICROS_PER_DAY), Date)),
    ("current_timezone", |c| c.takes(&[]).and_then(|_| Typed::literal("UTC", Text))),
    ("year quarter month weekofyear day dayofmonth dayofweek weekday dayofyear hour minute second", part),
    ("date_part datepart", extract),
    ("dayname", |c| c.takes(&[Date])?.gives(Text, |a| Ok(date(a[0].int())?.weekday().to_string().into()))),
    ("monthname", |c| c.takes(&[Date])?.gives(Text, |a| Ok(date(a[0].int())?.format("%b").to_string().into()))),
    ("date_add dateadd", |c| if c.arguments.len() == 3 { add_units(c) } else { add_days(c, 1) }),
    ("date_sub", |c| add_days(c, -1)),
    ("timestampadd", add_units),
    ("datediff date_diff", |c| match c.arguments.len() {
        3 => count_units(c),
        _ => c.takes(&[Date, Date])?.gives(Int, |a| Ok((a[0].int() - a[1].int()).into())),
    }),
    ("timestampdiff", count_units),
    ("add_months", |c| {
        c.takes(&[Date, Int])?.gives(Date, |a| Ok(calendar::add_months(a[0].int(), a[1].int())?.into()))
    }),
    ("months_between", |c| {
        c.takes_some(2, &[Timestamp, Timestamp, Kind::Boolean])?.gives(Kind::Double, months_between)
    }),
    ("last_day", |c| c.takes(&[Date])?.gives(Date, |a| Ok(calendar::last_day(a[0].int())?.into()))),
    ("next_day", |c| c.takes(&[Date, Text])?.gives(Date, next_day)),
    ("trunc", |c| c.takes(&[Date, Text])?.gives(Date, |a| Ok(first_day(a[0].int(), a[1].text())?.into()))),
    ("date_trunc", |c| c.takes(&[Text, Timestamp])?.gives(Timestamp, truncate)),
    ("make_date", |c| c.takes(&[Int, Int, Int])?.gives(Date, |a| Ok(make_date(a)?.into()))),
    ("make_timestamp", |c| {
        make_timestamp(c.takes_some(6, &[Int, Int, Int, Int, Int, Kind::Decimal(16, 6), Text])?, Timestamp)
    }),
    ("make_timestamp_ntz", |c| {
        make_timestamp(c.takes(&[Int, Int, Int, Int, Int, Kind::Decimal(16, 6)])?, TimestampNtz)
    }),
    ("date_format", |c| formatted(c.takes(&[Timestamp, Text])?, 1)),
    ("from_unixtime", |c| formatted(with_default_pattern(c)?.takes(&[Long, Text])?, MICROS_PER_SECOND)),
    ("to_date try_to_date", |c| parsed(c, &Date)),
    ("to_timestamp to_timestamp_ltz try_to_timestamp", |c| parsed(c, &Timestamp)),
    ("to_timestamp_ntz", |c| parsed(c, &TimestampNtz)),
    ("unix_timestamp to_unix_timestamp", unix_timestamp),
    ("unix_date", |c| c.takes(&[Date])?.gives(Int, |a| Ok(a[0].clone()))),
    ("date_from_unix_date", |c| c.takes(&[Int])?.gives(Date, |a| Ok(a[0].clone()))),
    ("unix_seconds unix_millis unix_micros", |c| {
        let unit = unit_in_name(&c);
        c.takes(&[Timestamp])?.gives(Long, move |a| Ok(a[0].int().div_euclid(unit).into()))
    }),
    ("timestamp_seconds timestamp_millis timestamp_micros", |c| match unit_in_name(&c) {
        MICROS_PER_SECOND if !c.kind(0).is_integral() && c.kind(0).is_numeric() => {
            c.exactly().and_then(|[seconds]| seconds.cast(&Timestamp))
        }
        unit => c
            .takes(&[Long])?
            .gives(Timestamp, move |a| Ok(a[0].int().checked_mul(unit).ok_or_else(out_of_range)?.into())),
    }),
    ("from_utc_timestamp", |c| in_zone(c, Zone::clock_at)),
    ("to_utc_timestamp", |c| in_zone(c, Zone::instant_of)),
    ("convert_timezone", |mut c| {
        if c.arguments.len() == 2 {
            c.arguments.insert(0, Typed::literal("UTC", Text)?);
        }
        let (from, to) = (Compiled::new(&c, 0, Zone::parse)?, Compiled::new(&c, 1, Zone::parse)?);
        c.takes(&[Text, Text, TimestampNtz])?
            .gives(TimestampNtz, move |a| Ok(to.get(&a[1])?.clock_at(from.get(&a[0])?.instant_of(a[2].int())?)?.into()))
    }),
];

fn unit_in_name(call: &Call) -> i64 {
    if call.name.ends_with("seconds") {
        MICROS_PER_SECOND
    } else if call.name.ends_with("millis") {
        1000
    } else {
        1
    }
}

fn part(call: Call) -> Result<Typed> {
    let of_date: fn(NaiveDate) -> i32 = match call.name.as_str() {
        "year" => |date| date.year(),
        "yearofweek" => |date| date.iso_week().year(),
        "quarter" => |date| date.quarter() as i32,
        "month" => |date| date.month() as i32,
        "weekofyear" => |date| date.iso_week().week() as i32,
        "day" | "dayofmonth" => |date| date.day() as i32,
        "dayofweek" => |date| date.weekday().number_from_sunday() as i32,
        "dayofweek_iso" => |date| date.weekday().number_from_monday() as i32,
        "weekday" => |date| date.weekday() as i32,
        "dayofyear" => |date| date.ordinal() as i32,
        name => {
            let (unit, kind) = (Unit::from_name(name).unwrap_or(Unit::Second).length(), call.timestamp(0));
            return call
                .takes(&[kind])?
                .gives(Int, move |a| Ok((a[0].int().rem_euclid(MICROS_PER_DAY) / unit % 60).into()));
        }
    };
    let Call { name, arguments, .. } = call.takes(&[Date])?;
    Ok(Typed::vectorised(&name, arguments, Int, move |arrays, _| {
        let parts =
            arrays[0].as_primitive::<Date32Type>().try_unary::<_, Int32Type, _>(|day| date(day.into()).map(of_date));
        Ok(Arc::new(parts?) as ArrayRef)
    }))
}

fn extract(call: Call) -> Result<Typed> {
    let mut call = call.count(2, 2)?;
    let field = call.constant(0)?.text().to_ascii_lowercase();
    let name = match field.as_str() {
        "year" | "years" | "y" | "yr" | "yrs" => "year",
        "quarter" | "qtr" => "quarter",
        "month" | "months" | "mon" | "mons" => "month",
        "week" | "weeks" | "w" => "weekofyear",
        "day" | "days" | "d" => "day",
        "dayofweek" | "dow" => "dayofweek",
        "dayofweek_iso" | "dow_iso" => "dayofweek_iso",
        "doy" => "dayofyear",
        "yearofweek" => "yearofweek",
        "hour" | "hours" | "h" | "hr" | "hrs" => "hour",
        "minute" | "minutes" | "m" | "min" | "mins" => "minute",
        "second" | "seconds" | "s" | "sec" | "secs" => "second",
        _ => return Err(call.refusal(format_args!("has no field {}; name one such as YEAR", names::excerpt(&field)))),
    };
    call.arguments.remove(0);
    call.name = name.to_owned();
    match (call.kind(0), Unit::from_name(name)) {
        (Kind::Interval(largest, smallest), Some(unit)) if (largest..=smallest).contains(&unit) => match unit {
            Unit::Year | Unit::Day => call.gives(Int, move |a| Ok((a[0].int() / unit.length()).into())),
            Unit::Second => call.gives(Kind::Decimal(8, 6), |a| Ok((a[0].unscaled() % 60_000_000).into())),
            _ => call.gives(Kind::Byte, move |a| {
                Ok((a[0].int() % Unit::ALL[unit as usize - 1].length() / unit.length()).into())
            }),
        },
        (_, Some(Unit::Second)) => {
            let kind = call.timestamp(0);
            call.takes(&[kind])?.gives(Kind::Decimal(8, 6), |a| Ok(a[0].unscaled().rem_euclid(60_000_000).into()))
        }
        _ => part(call),
    }
}

fn add_days(call: Call, sign: i64) -> Result<Typed> {
    if call.kind(1).is_numeric() && !matches!(call.kind(1), Kind::Byte | Kind::Short | Int) {
        return Err(call.refusal(format_args!("takes its days as an int, and not {}; CAST them", call.kind(1))));
    }
    call.takes(&[Date, Int])?.gives(Date, move |a| Ok(days(date(a[0].int() + sign * a[1].int())?).into()))
}

/// A unit of `timestampadd` and `timestampdiff`, as months and microseconds, one of which is zero.
fn unit_of(call: &Call) -> Result<(i64, i64)> {
    let name = call.constant(0)?.text().to_ascii_lowercase();
    Ok(match (name.as_str(), Unit::from_name(&name)) {
        (_, Some(unit)) if unit.is_in_months() => (unit.length(), 0),
        (_, Some(unit)) => (0, unit.length()),
        ("quarter", _) => (3, 0),
        ("week", _) => (0, 7 * MICROS_PER_DAY),
        ("dayofyear", _) => (0, MICROS_PER_DAY),
        ("millisecond", _) => (0, 1000),
        ("microsecond", _) => (0, 1),
        _ => return Err(call.refusal("takes a unit such as DAY or HOUR first")),
    })
}

fn add_units(call: Call) -> Result<Typed> {
    let ((months, micros), kind) = (unit_of(&call)?, call.timestamp(2));
    call.takes(&[Text, Long, kind.clone()])?.gives(kind, move |a| {
        let moved = calendar::add_months_to_time(a[2].int(), a[1].int().saturating_mul(months))?;
        Ok(a[1].int().checked_mul(micros).and_then(|length| moved.checked_add(length)).ok_or_else(out_of_range)?.into())
    })
}

fn count_units(call: Call) -> Result<Typed> {
    let (months, micros) = unit_of(&call)?;
    call.takes(&[Text, Timestamp, Timestamp])?.gives(Long, move |a| {
        let (start, end) = (calendar::time(a[1].int())?, calendar::time(a[2].int())?);
        if months == 0 {
            return Ok((((a[2].unscaled() - a[1].unscaled()) / i128::from(micros)) as i64).into());
        }
        // Only whole days count, and of those only whole months.
        let unfinished_day = match (end.date().cmp(&start.date()) as i64, end.time().cmp(&start.time()) as i64) {
            (direction, by_clock) if direction == -by_clock => direction,
            _ => 0,
        };
        let packed =
            |date: NaiveDate| (i64::from(date.year()) * 12 + i64::from(date.month())) * 32 + i64::from(date.day());
        Ok(((packed(date(days(end.date()) - unfinished_day)?) - packed(start.date())) / 32 / months).into())
    })
}

fn months_between<'a>(a: &'a [Value<'a>]) -> Result<Value<'a>> {
    let [end, start] = [0, 1].map(|at| a[at].int().div_euclid(MICROS_PER_DAY));
    let month = |date: NaiveDate| f64::from(date.year() * 12 + date.month() as i32);
    let (months, extra_days) =
        (month(date(end)?) - month(date(start)?), i64::from(date(end)?.day()) - i64::from(date(start)?.day()));
    if extra_days == 0 || (calendar::last_day(end)? == end && calendar::last_day(start)? == start) {
        return Ok(months.into());
    }
    let [end_seconds, start_seconds] = [0, 1].map(|at| a[at].int().rem_euclid(MICROS_PER_DAY) / MICROS_PER_SECOND);
    let exact = months + (extra_days * 86_400 + end_seconds - start_seconds) as f64 / (31.0 * 86_400.0);
    Ok(if a.get(2).is_none_or(Value::is_true) { (exact * 1e8 + 0.5).floor() / 1e8 } else { exact }.into())
}

fn next_day<'a>(a: &'a [Value<'a>]) -> Result<Value<'a>> {
    let name = a[1].text();
    let by_two_letters = (0..7)
        .filter_map(|day| Weekday::try_from(day).ok())
        .find(|day| day.to_string()[..2].eq_ignore_ascii_case(name));
    let wanted = by_two_letters
        .or(name.parse().ok())
        .ok_or_else(|| bad_value(format_args!("'{}' is no day of the week", names::excerpt(name))))?;
    Ok((a[0].int() + 1 + i64::from(wanted.days_since(date(a[0].int() + 1)?.weekday()))).into())
}

/// Nothing for an unknown unit.
fn first_day(day: i64, unit: &str) -> Result<Option<i64>> {
    let date = date(day)?;
    let month = match unit.to_ascii_lowercase().as_str() {
        "year" | "yyyy" | "yy" => 1,
        "quarter" => date.quarter() * 3 - 2,
        "month" | "mon" | "mm" => date.month(),
        "week" => return Ok(Some(day - date.weekday() as i64)),
        _ => return Ok(None),
    };
    Ok(NaiveDate::from_ymd_opt(date.year(), month, 1).map(days))
}

fn truncate<'a>(a: &'a [Value<'a>]) -> Result<Value<'a>> {
    let (unit, time) = (a[0].text().to_ascii_lowercase(), a[1].int());
    let length = match unit.as_str() {
        "microsecond" => 1,
        "millisecond" => 1000,
        "second" => MICROS_PER_SECOND,
        "minute" => Unit::Minute.length(),
        "hour" => Unit::Hour.length(),
        "day" | "dd" => MICROS_PER_DAY,
        _ => return Ok(first_day(time.div_euclid(MICROS_PER_DAY), &unit)?.map(calendar::midnight).transpose()?.into()),
    };
    Ok(time.checked_sub(time.rem_euclid(length)).ok_or_else(out_of_range)?.into())
}

fn make_date(a: &[Value]) -> Result<i64> {
    let [year, month, day] = [0, 1, 2].map(|at| a[at].int());
    let made = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32);
    made.map(days)
        .ok_or_else(|| bad_value(format_args!("there is no date with year {year}, month {month} and day {day}")))
}

fn make_timestamp(call: Call, kind: Kind) -> Result<Typed> {
    call.gives(kind, |a| {
        let (hour, minute, micros) = (a[3].int(), a[4].int(), a[5].unscaled());
        if !(0..24).contains(&hour) || !(0..60).contains(&minute) || !(0..=60_000_000).contains(&micros) {
            return Err(bad_value("make_timestamp was given an hour, minute or second that no clock shows"));
        }
        let clock = calendar::midnight(make_date(a)?)? + (hour * 60 + minute) * Unit::Minute.length() + micros as i64;
        Ok(a.get(6).map_or(Ok(clock), |zone| Zone::parse(zone.text())?.instant_of(clock))?.into())
    })
}

fn with_default_pattern(mut call: Call) -> Result<Call> {
    if call.arguments.len() == 1 {
        call.arguments.push(Typed::literal(DEFAULT_PATTERN, Text)?);
    }
    Ok(call)
}

fn formatted(call: Call, unit: i64) -> Result<Typed> {
    let format = Compiled::new(&call, 1, TimeFormat::new)?;
    call.gives(Text, move |a| Ok(format.get(&a[1])?.format(a[0].int().saturating_mul(unit))?.into()))
}

fn parsed(call: Call, kind: &Kind) -> Result<Typed> {
    let (mut call, has_zone) = (call.count(1, 2)?, *kind != TimestampNtz);
    let is_lenient = call.name.starts_with("try_");
    if call.arguments.len() == 1 || call.kind(0).is_time() {
        let is_castable = call.kind(0).is_time() || (*kind == Timestamp && call.kind(0).is_numeric());
        let value = call.arguments.remove(0);
        let value = if is_castable { value } else { value.coerce(&Text)? };
        return if is_lenient { value.try_cast(kind) } else { value.cast(kind) };
    }
    let format = Compiled::new(&call, 1, TimeFormat::for_parsing)?;
    let time = call.takes(&[Text, Text])?.gives(if has_zone { Timestamp } else { TimestampNtz }, move |a| {
        Ok(match format.get(&a[1])?.parse(a[0].text()) {
            Some((clock, Some(zone))) if has_zone => zone.instant_of(clock)?.into(),
            Some((clock, _)) => clock.into(),
            None if is_lenient => Value::Null,
            None => {
                let (text, pattern) = (names::excerpt(a[0].text()), names::excerpt(a[1].text()));
                return Err(bad_value(format_args!(
                    "'{text}' does not fit the pattern {pattern}; correct it, or use try_to_timestamp to get NULL"
                )));
            }
        })
    });
    time?.cast(kind)
}

fn unix_timestamp(call: Call) -> Result<Typed> {
    if call.arguments.is_empty() {
        return Typed::literal(now(call.now_micros)? / MICROS_PER_SECOND, Long);
    }
    let time = parsed(with_default_pattern(call)?, &Timestamp)?;
    Ok(Typed::by_row("unix_timestamp", vec![time], Long, |a| Ok((a[0].int() / MICROS_PER_SECOND).into())))
}

fn in_zone(call: Call, convert: fn(Zone, i64) -> Result<i64>) -> Result<Typed> {
    let zone = Compiled::new(&call, 1, Zone::parse)?;
    call.takes(&[Timestamp, Text])?.gives(Timestamp, move |a| Ok(convert(*zone.get(&a[1])?, a[0].int())?.into()))
}
