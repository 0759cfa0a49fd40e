//! A table's properties, read as Spark reads them. Nothing else looks at their text.
//!
//! Spark takes a value in any letter case, and an interval in many spellings. The kernel silently
//! ignores all but one form of each, so it is given the ones that we make here.

use std::collections::BTreeMap;

use deltasplit_common::names;
use deltasplit_common::schema::ColumnMapping;
use serde_json::Value as Json;

pub const APPEND_ONLY: &str = "delta.appendOnly";
pub const CHANGE_DATA_FEED: &str = "delta.enableChangeDataFeed";
pub const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
pub const CHECKPOINT_POLICY: &str = "delta.checkpointPolicy";
pub const COLUMN_MAPPING: &str = "delta.columnMapping.mode";
pub const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub const IN_COMMIT_TIMESTAMPS: &str = "delta.enableInCommitTimestamps";
pub const INDEXED_COLUMN_COUNT: &str = "delta.dataSkippingNumIndexedCols";
pub const INDEXED_COLUMN_NAMES: &str = "delta.dataSkippingStatsColumns";
pub const ISOLATION_LEVEL: &str = "delta.isolationLevel";
pub const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";
pub const LOG_RETENTION: &str = "delta.logRetentionDuration";
pub const ROW_TRACKING: &str = "delta.enableRowTracking";
pub const ROW_TRACKING_SUSPENDED: &str = "delta.rowTrackingSuspended";
pub const STATS_AS_JSON: &str = "delta.checkpoint.writeStatsAsJson";
pub const STATS_AS_STRUCT: &str = "delta.checkpoint.writeStatsAsStruct";
pub const SYMLINK_MANIFESTS: &str = "delta.compatibility.symlinkFormatManifest.enabled";
pub const TARGET_FILE_SIZE: &str = "delta.targetFileSize";
/// The version and the time of the first commit that has its own timestamp, if earlier ones lack them.
pub const TIMED_SINCE: [&str; 2] =
    ["delta.inCommitTimestampEnablementVersion", "delta.inCommitTimestampEnablementTimestamp"];
/// The names of the columns in which files store their rows' ids and commit versions.
pub const ROW_TRACKING_COLUMNS: [&str; 2] =
    ["delta.rowTracking.materializedRowIdColumnName", "delta.rowTracking.materializedRowCommitVersionColumnName"];
pub const TRANSACTION_RETENTION: &str = "delta.setTransactionRetentionDuration";
pub const TYPE_WIDENING: &str = "delta.enableTypeWidening";

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;
/// Stands in for a retention that we cannot read, so that nothing expires.
const FOR_EVER: &str = "interval 100000 weeks";

#[derive(Clone, Copy)]
pub enum Kind {
    Interval,
    Flag,
    /// A whole number above 0.
    Count,
    OneOf(&'static [&'static str]),
}

const KINDS: [(&str, Kind); 17] = [
    (APPEND_ONLY, Kind::Flag),
    (CHANGE_DATA_FEED, Kind::Flag),
    (CHECKPOINT_INTERVAL, Kind::Count),
    (CHECKPOINT_POLICY, Kind::OneOf(&["classic", "v2"])),
    (COLUMN_MAPPING, Kind::OneOf(&["none", "name", "id"])),
    (DELETION_VECTORS, Kind::Flag),
    (FILE_RETENTION, Kind::Interval),
    (IN_COMMIT_TIMESTAMPS, Kind::Flag),
    (LOG_CLEANUP, Kind::Flag),
    (LOG_RETENTION, Kind::Interval),
    (ROW_TRACKING, Kind::Flag),
    (ROW_TRACKING_SUSPENDED, Kind::Flag),
    (STATS_AS_JSON, Kind::Flag),
    (STATS_AS_STRUCT, Kind::Flag),
    (SYMLINK_MANIFESTS, Kind::Flag),
    (TRANSACTION_RETENTION, Kind::Interval),
    (TYPE_WIDENING, Kind::Flag),
];

/// Each unit's length in microseconds. Months and years have no fixed length, so Delta refuses them.
const UNITS: [(&str, i128); 7] = [
    ("week", 604_800_000_000),
    ("day", 86_400_000_000),
    ("hour", 3_600_000_000),
    ("minute", 60_000_000),
    ("second", 1_000_000),
    ("millisecond", 1000),
    ("microsecond", 1),
];

/// A table's properties as they are written, without the null ones.
#[derive(Clone, Default)]
pub struct Properties(pub BTreeMap<String, String>);

impl Properties {
    /// Reads the properties of a `metaData` action.
    pub fn of(metadata: &Json) -> Self {
        let entry = |(key, value): (&String, &Json)| match value {
            Json::Null => None,
            Json::String(text) => Some((key.clone(), text.clone())),
            other => Some((key.clone(), other.to_string())),
        };
        Self(metadata["configuration"].as_object().into_iter().flatten().filter_map(entry).collect())
    }

    /// The text as it is written, under the key in any letter case.
    pub fn get(&self, key: &str) -> Option<&str> {
        let in_any_case = || self.0.iter().find(|(other, _)| other.eq_ignore_ascii_case(key)).map(|(_, value)| value);
        self.0.get(key).or_else(in_any_case).map(String::as_str)
    }

    /// The value of `key` in its canonical spelling. Returns `None` if it is not set, or cannot be read.
    pub fn canonical(&self, key: &str) -> Option<String> {
        Kind::of(key)?.1.canonical(self.get(key)?)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.canonical(key)?.parse().ok()
    }

    pub fn is_enabled(&self, key: &str) -> bool {
        self.flag(key) == Some(true)
    }

    /// A retention, in milliseconds. One that cannot be read never ends.
    pub fn retention_ms(&self, key: &str, default_days: i64) -> i64 {
        if self.get(key).is_none() {
            return default_days * 86_400_000;
        }
        let text = self.canonical(key).unwrap_or_else(|| FOR_EVER.to_owned());
        let count = text.split(' ').nth(1).and_then(|count| count.parse::<i128>().ok());
        let unit = UNITS.iter().find(|(name, _)| text.trim_end_matches('s').ends_with(&format!(" {name}")));
        count.zip(unit).map_or(i64::MAX / 2, |(count, (_, micros))| (count * micros / 1000) as i64)
    }

    /// The size that `OPTIMIZE` aims at, if the table gives one that can be read: bytes, or such as `128mb`.
    pub fn target_file_bytes(&self) -> Option<u64> {
        let text = self.get(TARGET_FILE_SIZE)?.trim().to_lowercase();
        let digits = text.trim_end_matches(char::is_alphabetic);
        let power = ["", "k", "m", "g"].iter().position(|unit| *unit == text[digits.len()..].trim_end_matches('b'))?;
        digits.trim().parse::<u64>().ok()?.checked_mul(1 << (10 * power)).filter(|bytes| *bytes > 0)
    }

    pub fn checkpoint_interval(&self) -> u64 {
        self.canonical(CHECKPOINT_INTERVAL).and_then(|count| count.parse().ok()).unwrap_or(DEFAULT_CHECKPOINT_INTERVAL)
    }

    /// The table's column mapping mode. Returns `None` for a mode that we do not know.
    pub fn column_mapping(&self) -> Option<ColumnMapping> {
        match self.get(COLUMN_MAPPING) {
            None => Some(ColumnMapping::None),
            Some(_) => serde_json::from_value(self.canonical(COLUMN_MAPPING)?.into()).ok(),
        }
    }

    /// The same properties in the only spelling that the kernel takes.
    pub fn for_kernel(&self) -> Self {
        let mut spelled = self.clone();
        for (key, kind) in KINDS.into_iter().filter(|(key, _)| self.get(key).is_some()) {
            let value = self.canonical(key).or_else(|| matches!(kind, Kind::Interval).then(|| FOR_EVER.to_owned()));
            spelled.0.extend(value.map(|value| (key.to_owned(), value)));
        }
        spelled
    }
}

impl Kind {
    /// Finds a known property in any letter case, and returns its key as Delta spells it, with its kind.
    pub fn of(key: &str) -> Option<(&'static str, Self)> {
        names::position(key, KINDS.iter().map(|(key, _)| *key)).map(|at| KINDS[at])
    }

    /// `value` in the spelling that every reader accepts. Returns `None` if it is not of this kind.
    pub fn canonical(self, value: &str) -> Option<String> {
        let word = value.trim().to_lowercase();
        match self {
            Self::Interval => interval(&word),
            Self::Flag => matches!(word.as_str(), "true" | "false").then_some(word),
            Self::Count => word.parse::<i32>().ok().filter(|count| *count > 0).map(|count| count.to_string()),
            Self::OneOf(words) => words.contains(&word.as_str()).then_some(word),
        }
    }

    /// Describes the valid values of this kind, for an error message.
    pub fn form(self) -> String {
        match self {
            Self::Interval => "a duration such as \"interval 30 days\", in units from microseconds to weeks".to_owned(),
            Self::Flag => "true or false".to_owned(),
            Self::Count => "a number above 0".to_owned(),
            Self::OneOf(words) => words.join(" or "),
        }
    }
}

/// Restates a Spark interval as one count of one unit. Spark allows several signed counts with units, and a fraction on
/// seconds.
fn interval(text: &str) -> Option<String> {
    let mut words = text.strip_prefix("interval").unwrap_or(text).split_whitespace();
    let (mut micros, mut months, mut smallest) = (0i128, 0i128, None);
    while let Some(word) = words.next() {
        let sign = if word.starts_with('-') { -1 } else { 1 };
        let count = match word.strip_prefix(['+', '-']).unwrap_or(word) {
            "" => words.next()?,
            count => count,
        };
        let unit = words.next()?;
        let unit = unit.strip_suffix('s').unwrap_or(unit);
        if matches!(unit, "month" | "year") {
            months += sign * i128::from(count.parse::<u32>().ok()?) * if unit == "year" { 12 } else { 1 };
            continue;
        }
        let at = UNITS.iter().position(|(name, _)| unit == *name)?;
        let (whole, fraction) = count.split_once('.').unwrap_or((count, ""));
        let is_number = count != "." && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        let (name, size) = UNITS[at];
        (is_number && fraction.len() <= 9 && (name == "second" || whole == count)).then_some(())?;
        let [whole, fraction] =
            [format!("0{whole}"), format!("{fraction:0<9}")].map(|digits| digits.parse::<i64>().ok());
        micros = micros.checked_add(sign * (i128::from(whole?) * size + i128::from(fraction? / 1000)))?;
        smallest = smallest.max(Some(at));
    }
    (months == 0).then_some(())?;
    let (name, size) = UNITS[smallest?..].iter().find(|(_, size)| micros % size == 0)?;
    (0..=i128::from(i64::MAX))
        .contains(&micros)
        .then(|| format!("interval {} {name}{}", micros / size, if micros == *size { "" } else { "s" }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn intervals_become_one_count_and_unit() {
        let cases = [
            ("30 days", Some("interval 30 days")),
            (" INTERVAL\t1 Weeks ", Some("interval 1 week")),
            ("interval 1 day 12 hours", Some("interval 36 hours")),
            ("+2 days - 1 hour", Some("interval 47 hours")),
            ("1.5 seconds", Some("interval 1500 milliseconds")),
            (".000001999 seconds", Some("interval 1 microsecond")),
            ("0 months 3 days", Some("interval 3 days")),
            ("1.5 days", None),
            ("1 month", None),
            ("-1 day", None),
            ("interval", None),
            ("7", None),
            ("99999999999999999 weeks", None),
        ];
        for (text, expected) in cases {
            assert_eq!(Kind::Interval.canonical(text).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn the_kernel_never_gets_a_shorter_retention() {
        let written = json!({"configuration": {"DELTA.appendonly": "True", FILE_RETENTION: "2 months", "x": null}});
        let spelled = Properties::of(&written).for_kernel();
        assert_eq!((&spelled.0[APPEND_ONLY][..], &spelled.0[FILE_RETENTION][..]), ("true", FOR_EVER));
        assert!(!spelled.0.contains_key("x"));
    }
}
