//! Dividing time into buckets.

use std::ops::Range;

use chrono::{DateTime, TimeDelta};
use deltasplit_common::{Error, Result};

use super::{DAY, Period, RANGE, Zone, parse_iso};
use crate::json::Node;

const SIMPLE: [(&str, &str); 14] = [
    ("second", "PT1S"),
    ("minute", "PT1M"),
    ("five_minute", "PT5M"),
    ("ten_minute", "PT10M"),
    ("fifteen_minute", "PT15M"),
    ("thirty_minute", "PT30M"),
    ("hour", "PT1H"),
    ("six_hour", "PT6H"),
    ("eight_hour", "PT8H"),
    ("day", "P1D"),
    ("week", "P1W"),
    ("month", "P1M"),
    ("quarter", "P3M"),
    ("year", "P1Y"),
];

#[derive(Clone, Debug)]
pub enum Granularity {
    All,
    /// Buckets of a fixed length, counted from `origin`. Druid's `none` is one millisecond.
    Fixed {
        millis: i64,
        origin: i64,
    },
    /// An hour, a minute or a second on the clocks of a zone.
    Clock {
        millis: i64,
        zone: Zone,
    },
    Calendar {
        period: Period,
        origin: i64,
        zone: Zone,
    },
}

impl Granularity {
    pub const NONE: Self = Self::Fixed { millis: 1, origin: 0 };
    pub const DAY: Self = Self::Fixed { millis: DAY, origin: 0 };

    pub fn read(node: &Node) -> Result<Self> {
        let kind = if node.json.is_object() {
            node.optional("type", Node::text)?.unwrap_or("period".to_owned())
        } else {
            node.text()?
        };
        let origin = |zone: &Zone| {
            node.optional("origin", |origin| match origin.json.as_i64() {
                Some(millis) if RANGE.contains(&millis) => Ok(millis),
                _ => parse_iso(&origin.text()?, zone).ok_or_else(|| origin.error("must be an ISO time")),
            })
        };
        match kind.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::NONE),
            "all" => Ok(Self::All),
            "duration" => {
                node.keys(&["type", "duration", "origin"], &[])?;
                let millis = (node.require("duration")?.at_least(1)? as i64).min(RANGE.end);
                Ok(Self::Fixed { millis, origin: origin(&Zone::default())?.unwrap_or(0) })
            }
            "period" => {
                node.keys(&["type", "period", "origin", "timeZone"], &[])?;
                let zone =
                    node.optional("timeZone", |zone| Zone::parse(&zone.text()?).map_err(|error| zone.error(error)))?;
                let (period, origin) = (node.text_at("period")?, origin(&Zone::default())?);
                Self::of_period(&period, origin, zone.unwrap_or_default()).map_err(|error| node.error(error))
            }
            name => match SIMPLE.iter().find(|(simple, _)| *simple == name) {
                Some((_, period)) => Self::of_period(period, None, Zone::default()),
                None => Err(node.unsupported("granularity", name, SIMPLE.map(|(name, _)| name))),
            },
        }
    }

    pub fn of_period(period: &str, origin: Option<i64>, zone: Zone) -> Result<Self> {
        let period = Period::parse(period)?;
        if period.months.min(period.days).min(period.millis) < 0 || !(1..RANGE.end).contains(&period.typical_millis()) {
            return Err(Error::request(
                "a granularity's period must be longer than nothing, and shorter than all time",
            ));
        }
        let on_boundaries = period.is_one_unit && origin.is_none();
        // 1970 began on a Thursday, so weeks start from the Monday three days before.
        let start =
            DateTime::UNIX_EPOCH.naive_utc() - TimeDelta::days(if on_boundaries && period.days == 7 { 3 } else { 0 });
        let origin = origin.unwrap_or_else(|| zone.instant_or_later(start)).clamp(RANGE.start, RANGE.end);
        Ok(match (period.months, period.days) {
            (0, 0) if on_boundaries && !zone.is_utc() => Self::Clock { millis: period.millis, zone },
            (0, days) if days == 0 || zone.is_utc() => Self::Fixed { millis: period.typical_millis(), origin },
            _ => Self::Calendar { period, origin, zone },
        })
    }

    /// The bucket that holds `at`, which must be within `RANGE`.
    pub fn bucket(&self, at: i64) -> Range<i64> {
        let fixed = |millis: i64, origin: i64| {
            let start = at - (at - origin).rem_euclid(millis);
            start..start + millis
        };
        match self {
            Self::All => RANGE,
            Self::Fixed { millis, origin } => fixed(*millis, *origin),
            Self::Clock { millis, zone } => fixed(*millis, -zone.offset(at)),
            Self::Calendar { period, origin, zone } => {
                let edge = |count: i64| {
                    period.add(*origin, count, zone).unwrap_or(if count < 0 { RANGE.start } else { RANGE.end + 1 })
                };
                let mut count = (at - origin).div_euclid(period.typical_millis());
                while edge(count) > at {
                    count -= 1;
                }
                while edge(count + 1) <= at {
                    count += 1;
                }
                edge(count)..edge(count + 1)
            }
        }
    }

    /// Returns a function that floors a time to its bucket's start. It remembers the last bucket, since neighbouring
    /// rows tend to share one.
    pub fn floorer(&self) -> impl FnMut(i64) -> i64 {
        let mut last = 0..0;
        move |at| {
            if matches!(self, Self::Fixed { millis: 1, .. }) {
                return at;
            }
            if !last.contains(&at) {
                last = self.bucket(at);
            }
            last.start
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_follow_the_calendar_and_the_zone() {
        let at = |text: &str| parse_iso(text, &Zone::default()).unwrap();
        let cases = [
            ("P1W", "UTC", "2026-01-01T12:00", "2025-12-29", "2026-01-05"),
            ("P2W", "UTC", "1970-01-14", "1970-01-01", "1970-01-15"),
            ("P3M", "UTC", "1969-08-31", "1969-07-01", "1969-10-01"),
            ("P1D", "Europe/Oslo", "2026-03-29T12:00", "2026-03-28T23:00", "2026-03-29T22:00"),
            ("P1D", "America/Sao_Paulo", "2018-11-04T12:00", "2018-11-04T03:00", "2018-11-05T02:00"),
            ("PT1H", "Asia/Kathmandu", "2026-01-01T00:00", "2025-12-31T23:15", "2026-01-01T00:15"),
        ];
        for (period, zone, time, start, end) in cases {
            let granularity = Granularity::of_period(period, None, Zone::parse(zone).unwrap()).unwrap();
            assert_eq!(granularity.bucket(at(time)), at(start)..at(end), "{period} in {zone}");
        }
    }
}
