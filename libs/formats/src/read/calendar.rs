//! Dates in the hybrid calendar of Spark 2 and of Spark's legacy mode, which is Julian before 1582.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};
use deltasplit_common::value::MICROS_PER_DAY;
use deltasplit_common::{Error, Result};
use parquet::file::metadata::FileMetaData;

/// 1582-10-15.
const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// 1900-01-01. The old calendar's zones know no offsets from before it.
pub const FIRST_ZONED_MICROS: i64 = -2_208_988_800_000_000;
/// A day in January and one in July of 2020, when Spark fixed its tables for rebasing.
const WINTER_AND_SUMMER_SECONDS: [i64; 2] = [1_579_046_400, 1_594_771_200];

/// Which of a file's values are in the hybrid calendar.
#[derive(Clone, Copy, Default)]
pub struct LegacyCalendar {
    annotated: bool,
    int96: bool,
    zone: Zone,
}

/// The time zone of the session that wrote a file.
#[derive(Clone, Copy, Default)]
enum Zone {
    /// UTC is also assumed for a file that names no zone, since our sessions are in UTC.
    #[default]
    Utc,
    /// A known zone, with the standard offset in seconds that the old calendar assumes for all early times.
    Named(Tz, i64),
    Unknown,
}

impl Zone {
    fn parse(name: &str) -> Self {
        // Java also takes `GMT+8` and `UTC-03:00` for plain offsets.
        let offset = ["GMT", "UTC", "UT", ""]
            .iter()
            .find_map(|word| name.strip_prefix(word).filter(|rest| rest.starts_with(['+', '-'])));
        let name = match offset {
            Some(hour) if hour.len() == 2 => format!("{}0{}", &hour[..1], &hour[1..]),
            Some(offset) => offset.to_owned(),
            None => JAVA_ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, zone)| zone).to_owned(),
        };
        let Ok(zone) = name.parse::<Tz>() else { return Self::Unknown };
        let offset = |seconds| {
            zone.offset_from_utc_datetime(&DateTime::from_timestamp_secs(seconds).unwrap_or_default().naive_utc())
        };
        let [winter, summer] = WINTER_AND_SUMMER_SECONDS.map(|seconds| offset(seconds).fix().local_minus_utc());
        Self::Named(zone, winter.min(summer).into())
    }
}

/// The commonest of the short names that only Java has.
const JAVA_ALIASES: [(&str, &str); 7] = [
    ("Z", "UTC"),
    ("PST", "America/Los_Angeles"),
    ("CST", "America/Chicago"),
    ("ECT", "Europe/Paris"),
    ("IST", "Asia/Kolkata"),
    ("CTT", "Asia/Shanghai"),
    ("JST", "Asia/Tokyo"),
];

impl LegacyCalendar {
    pub fn of(file: &FileMetaData) -> Self {
        let entry = |key: &str| file.key_value_metadata()?.iter().find(|entry| entry.key == key);
        let spark = entry("org.apache.spark.version").and_then(|entry| {
            let mut numbers = entry.value.as_ref()?.split('.').map(|number| number.parse::<u32>().ok());
            Some((numbers.next()??, numbers.next()??))
        });
        let before = |release| spark.is_some_and(|spark| spark < release);
        let zone = entry("org.apache.spark.timeZone").and_then(|entry| entry.value.as_deref());
        Self {
            annotated: before((3, 0)) || entry("org.apache.spark.legacyDateTime").is_some(),
            int96: before((3, 1)) || entry("org.apache.spark.legacyINT96").is_some(),
            zone: zone.map_or(Zone::Utc, Zone::parse),
        }
    }

    /// The instant that has, in today's calendar and the writer's zone, the date and time that the writer meant.
    pub fn rebase_micros(self, micros: i64) -> Result<i64> {
        let rebase_local = |local: i64| {
            let days = local.div_euclid(MICROS_PER_DAY);
            local.saturating_add((rebase_days(days) - days) * MICROS_PER_DAY)
        };
        match self.zone {
            _ if micros >= FIRST_ZONED_MICROS => Ok(micros),
            Zone::Utc => Ok(rebase_local(micros)),
            Zone::Named(zone, standard) => {
                let local = rebase_local(micros.saturating_add(standard * 1_000_000));
                let time =
                    DateTime::from_timestamp_micros(local).unwrap_or(DateTime::<chrono::Utc>::MIN_UTC).naive_utc();
                // A time that the clocks skipped is read with the offset from before.
                let day_before = time.checked_sub_days(chrono::Days::new(1)).unwrap_or(time);
                let offset = zone.offset_from_local_datetime(&time).earliest();
                let offset =
                    offset.unwrap_or_else(|| zone.offset_from_utc_datetime(&day_before)).fix().local_minus_utc();
                Ok(local.saturating_sub(i64::from(offset) * 1_000_000))
            }
            Zone::Unknown => Err(Error::table(
                "it has a time from before 1900 in Spark's legacy calendar, and its footer names a zone that is unknown",
            )),
        }
    }

    pub fn applies(self, is_int96: bool) -> bool {
        if is_int96 { self.int96 } else { self.annotated }
    }
}

/// The day that has, in today's calendar, the date that the writer meant.
pub fn rebase_days(days: i64) -> i64 {
    if days >= FIRST_GREGORIAN_DAY {
        return days;
    }
    // Years start in March here, so that the calendars drift apart only between years.
    let year = (4 * (days + 719_470) + 3).div_euclid(1461);
    days + 2 - year.div_euclid(100) + year.div_euclid(400)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_keep_their_labels() {
        // 0001-01-01, 1000-01-01, 1582-10-04 and 1582-10-15.
        assert_eq!([-719_164, -354_280, -141_428, -141_427].map(rebase_days), [-719_162, -354_285, -141_438, -141_427]);
    }
}
