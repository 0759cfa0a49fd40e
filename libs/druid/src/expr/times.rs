//! The functions on times, which are longs of milliseconds.

use chrono::{Datelike, NaiveDateTime, Timelike};
use deltasplit_common::schema::Type;
use deltasplit_common::{Error, Result, names};

use super::functions::{Call, Function, Returns, given, long, text};
use crate::time::{Granularity, JodaPattern, Period, RANGE, Zone, parse_iso, parse_lenient};
use crate::value::Value;

fn zone(arguments: &[Value], at: usize) -> Result<Zone> {
    given(arguments, at).map_or(Ok(Zone::default()), |id| Zone::parse(&text(id)))
}

fn pattern_and_zone(arguments: &[Value]) -> Result<(Option<JodaPattern>, Zone)> {
    Ok((given(arguments, 0).map(|pattern| JodaPattern::new(&text(pattern))).transpose()?, zone(arguments, 1)?))
}

/// `value` as a time in milliseconds. Returns `None` if it is not a number within `RANGE`.
fn millis(value: &Value) -> Option<i64> {
    value.as_long().filter(|millis| RANGE.contains(millis))
}

fn result(millis: Option<i64>) -> Result<Value> {
    Ok(millis.map_or(Value::Null, Value::Long))
}

pub(super) fn find(call: &Call) -> Result<Option<Function>> {
    let name = call.name;
    match name {
        "timestamp_parse" | "timestamp" | "unix_timestamp" => {
            let (lenient, unit) = (name == "timestamp_parse", if name == "unix_timestamp" { 1000 } else { 1 });
            let setting = call.takes(1..=2 + usize::from(lenient))?.setting(1..3, pattern_and_zone)?;
            call.function(Returns::Always(Type::Long), lenient.into(), move |a, this_year| {
                let ((pattern, zone), whole) = (&*setting.get(a)?, text(&a[0]));
                match pattern
                    .as_ref()
                    .map_or_else(|| parse_lenient(&whole, zone), |pattern| pattern.parse(&whole, zone, this_year))
                {
                    None if !lenient => Err(Error::request(format_args!(
                        "'{}' is not a time; timestamp_parse() gives null instead",
                        names::excerpt(&whole)
                    ))),
                    parsed => result(parsed.map(|millis| millis / unit)),
                }
            })
        }
        "timestamp_format" => {
            let setting = call.takes(1..=3)?.setting(1..3, pattern_and_zone)?;
            let (iso, iso_utc) =
                (JodaPattern::new("yyyy-MM-dd'T'HH:mm:ss.SSSZZ")?, JodaPattern::new("yyyy-MM-dd'T'HH:mm:ss.SSS'Z'")?);
            call.gives(Type::String, 1, move |a| {
                let (pattern, zone) = &*setting.get(a)?;
                let print = |at| {
                    pattern.as_ref().unwrap_or(if zone.offset(at) == 0 { &iso_utc } else { &iso }).format(at, zone)
                };
                Ok(millis(&a[0]).and_then(print).map_or(Value::Null, Value::Text))
            })
        }
        "timestamp_floor" | "timestamp_ceil" => {
            let granularity = call.takes(2..=4)?.setting(1..4, |a| {
                let zone = zone(a, 2)?;
                let origin = given(a, 1).map(|origin| match origin {
                    Value::Text(iso) => {
                        parse_iso(iso, &zone).ok_or_else(|| Error::request("the origin is not an ISO time"))
                    }
                    number => long(number),
                });
                Granularity::of_period(&text(&a[0]), origin.transpose()?, zone)
            })?;
            let up = name == "timestamp_ceil";
            call.gives(Type::Long, 2, move |a| {
                let granularity = granularity.get(a)?;
                result(
                    millis(&a[0])
                        .map(|at| (at, granularity.bucket(at)))
                        .map(|(at, bucket)| if up && at > bucket.start { bucket.end } else { bucket.start }),
                )
            })
        }
        "timestamp_shift" => {
            let (period, zone) = (
                call.takes(3..=4)?.setting(1..2, |a| Period::parse(&text(&a[0])))?,
                call.setting(3..4, |a| zone(a, 0))?,
            );
            call.gives(Type::Long, 3, move |a| {
                let (period, times, zone) = (period.get(a)?, long(&a[2])?, zone.get(a)?);
                result(millis(&a[0]).and_then(|at| period.add(at, times, &zone)))
            })
        }
        "timestamp_extract" => {
            let setting = call.takes(2..=3)?.setting(1..3, |a| Ok((extractor(&text(&a[0]))?, zone(a, 1)?)))?;
            call.gives(Type::Long, 2, move |a| {
                let (extract, zone) = &*setting.get(a)?;
                result(millis(&a[0]).and_then(|at| Some(extract(at, zone.local(at)?))))
            })
        }
        _ => return Ok(None),
    }
    .map(Some)
}

fn extractor(unit: &str) -> Result<fn(i64, NaiveDateTime) -> i64> {
    Ok(match unit.to_ascii_uppercase().as_str() {
        "EPOCH" => |millis, _| millis / 1000,
        "MILLISECOND" => |millis, _| millis.rem_euclid(1000),
        "SECOND" => |_, local| local.second().into(),
        "MINUTE" => |_, local| local.minute().into(),
        "HOUR" => |_, local| local.hour().into(),
        "DAY" => |_, local| local.day().into(),
        "DOW" | "ISODOW" => |_, local| local.weekday().number_from_monday().into(),
        "DOY" => |_, local| local.ordinal().into(),
        "WEEK" => |_, local| local.iso_week().week().into(),
        "MONTH" => |_, local| local.month().into(),
        "QUARTER" => |_, local| (local.month0() / 3 + 1).into(),
        "YEAR" => |_, local| local.year().into(),
        "ISOYEAR" => |_, local| local.iso_week().year().into(),
        _ => {
            return Err(Error::request(format_args!(
                "unknown unit '{}'; give one such as HOUR, DOW or YEAR",
                names::excerpt(unit)
            )));
        }
    })
}
