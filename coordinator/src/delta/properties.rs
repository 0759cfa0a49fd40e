//! `--property`: the table properties that we may set, checked and spelled so that every reader takes them.

use std::collections::{BTreeMap, HashMap};

use deltasplit_common::{Error, Result, names};

use super::symlinks;
use crate::table::Table;

#[derive(Clone, Copy)]
enum Kind {
    Duration,
    Flag,
    Count,
    /// A flag that needs a table feature.
    Feature,
    CheckpointPolicy,
}

const KNOWN: [(&str, Kind); 15] = [
    ("delta.appendOnly", Kind::Feature),
    ("delta.checkpoint.writeStatsAsJson", Kind::Flag),
    ("delta.checkpoint.writeStatsAsStruct", Kind::Flag),
    ("delta.checkpointInterval", Kind::Count),
    ("delta.checkpointPolicy", Kind::CheckpointPolicy),
    (symlinks::PROPERTY, Kind::Flag),
    ("delta.deletedFileRetentionDuration", Kind::Duration),
    ("delta.enableChangeDataFeed", Kind::Feature),
    ("delta.enableDeletionVectors", Kind::Feature),
    ("delta.enableExpiredLogCleanup", Kind::Flag),
    ("delta.enableInCommitTimestamps", Kind::Feature),
    ("delta.enableRowTracking", Kind::Feature),
    ("delta.enableTypeWidening", Kind::Feature),
    ("delta.logRetentionDuration", Kind::Duration),
    ("delta.setTransactionRetentionDuration", Kind::Duration),
];

/// In microseconds.
const UNITS: [(&str, u64); 7] = [
    ("week", 604_800_000_000),
    ("day", 86_400_000_000),
    ("hour", 3_600_000_000),
    ("minute", 60_000_000),
    ("second", 1_000_000),
    ("millisecond", 1000),
    ("microsecond", 1),
];

type Properties = HashMap<String, String>;

/// Those of `given` that the table does not have yet: the ones that need features, and the others.
pub fn to_set(given: &BTreeMap<String, String>, table: Option<&Table>) -> Result<(Properties, Properties)> {
    let (mut features, mut others) = (HashMap::new(), HashMap::new());
    for (key, value) in given {
        let (key, value, is_feature) = check(key, value).map_err(|error| error.context("--property"))?;
        match table {
            Some(table) if table.properties().get(&key) == Some(&value) => {}
            Some(table) if is_feature => {
                return Err(Error::request(format_args!(
                    "--property {key} needs a table feature, so deltasplit sets it only on a new table; {} exists, so leave it out",
                    table.root
                )));
            }
            _ => _ = if is_feature { &mut features } else { &mut others }.insert(key, value),
        }
    }
    let is_set = |key: &str| {
        features
            .get(key)
            .or(others.get(key))
            .map_or(table.is_some_and(|table| table.is_enabled(key)), |value| value == "true")
    };
    if !given.is_empty() && is_set(symlinks::PROPERTY) && is_set("delta.enableDeletionVectors") {
        return Err(Error::request(
            "--property: symlink manifests would show the rows that deletion vectors hide; choose one of them",
        ));
    }
    Ok((features, others))
}

fn check(key: &str, value: &str) -> Result<(String, String, bool)> {
    let known = || KNOWN.iter().map(|(key, _)| *key);
    let Some((key, kind)) = names::position(key, known()).map(|at| KNOWN[at]) else {
        if !key.to_lowercase().starts_with("delta.") {
            return Ok((key.to_owned(), value.to_owned(), false));
        }
        let hint = names::nearest(key, known())
            .map_or("docs/delta-output.md lists those that it can".to_owned(), |near| format!("did you mean {near}?"));
        return Err(Error::request(format_args!("deltasplit cannot set {}; {hint}", names::excerpt(key))));
    };
    let word = value.trim().to_lowercase();
    let one_of = |words: [&str; 2]| words.contains(&word.as_str()).then(|| word.clone());
    let (spelled, form) = match kind {
        Kind::Duration => {
            (duration(&word), "a duration such as \"interval 30 days\", in units from microseconds to weeks")
        }
        Kind::Flag | Kind::Feature => (one_of(["true", "false"]), "true or false"),
        Kind::Count => {
            (word.parse::<i32>().ok().filter(|count| *count > 0).map(|count| count.to_string()), "a number above 0")
        }
        Kind::CheckpointPolicy => (one_of(["classic", "v2"]), "classic or v2"),
    };
    let spelled = spelled
        .ok_or_else(|| Error::request(format_args!("{key} cannot be \"{}\"; give {form}", names::excerpt(value))))?;
    Ok((key.to_owned(), spelled, matches!(kind, Kind::Feature | Kind::CheckpointPolicy)))
}

/// Takes all that Spark does, and gives one number in the smallest unit named: the kernel silently ignores other forms.
fn duration(text: &str) -> Option<String> {
    let words: Vec<_> = text.strip_prefix("interval").unwrap_or(text).split_whitespace().collect();
    let (pairs, []) = words.as_chunks() else { return None };
    let (mut micros, mut smallest) = (0u64, None);
    for [count, unit] in pairs {
        let at = UNITS.iter().position(|(name, _)| unit.strip_suffix('s').unwrap_or(unit) == *name)?;
        micros = micros.checked_add(count.parse::<u64>().ok()?.checked_mul(UNITS[at].1)?)?;
        smallest = smallest.max(Some(at));
    }
    let (name, size) = UNITS[smallest?];
    Some(format!("interval {} {name}{}", micros / size, if micros == size { "" } else { "s" }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn durations_become_one_number_and_unit() {
        let cases = [
            ("30 days", Some("interval 30 days")),
            ("interval 1 weeks", Some("interval 1 week")),
            ("interval 1 day 12 hours", Some("interval 36 hours")),
            ("1 month", None),
            ("-1 day", None),
            ("interval", None),
            ("7", None),
            ("99999999999999999 weeks", None),
        ];
        for (text, expected) in cases {
            assert_eq!(super::duration(text).as_deref(), expected, "{text}");
        }
    }
}
