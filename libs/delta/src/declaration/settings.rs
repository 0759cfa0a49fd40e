//! The properties that a statement may set, and the features that they need.

use deltasplit_common::{Error, Result, names};

use crate::table::properties::{
    APPEND_ONLY, CHANGE_DATA_FEED, CHECKPOINT_INTERVAL, CHECKPOINT_POLICY, COLUMN_MAPPING, DELETION_VECTORS,
    FILE_RETENTION, IN_COMMIT_TIMESTAMPS, INDEXED_COLUMN_COUNT, INDEXED_COLUMN_NAMES, ISOLATION_LEVEL, Kind,
    LOG_RETENTION, Properties, ROW_TRACKING, TARGET_FILE_SIZE, TYPE_WIDENING,
};

pub const CONSTRAINT: &str = "delta.constraints.";

/// Each needs its feature unless it is absent, `false`, `none` or `classic`.
const SWITCHES: [(&str, &str); 8] = [
    (APPEND_ONLY, "appendOnly"),
    (CHANGE_DATA_FEED, "changeDataFeed"),
    (CHECKPOINT_POLICY, "v2Checkpoint"),
    (COLUMN_MAPPING, "columnMapping"),
    (DELETION_VECTORS, "deletionVectors"),
    (IN_COMMIT_TIMESTAMPS, "inCommitTimestamp"),
    (ROW_TRACKING, "rowTracking"),
    (TYPE_WIDENING, "typeWidening"),
];

/// Only other engines read these.
const OF_OTHERS: [(&str, Kind); 6] = [
    ("delta.autoOptimize.autoCompact", Kind::Flag),
    ("delta.autoOptimize.optimizeWrite", Kind::Flag),
    ("delta.checkpointRetentionDuration", Kind::Interval),
    ("delta.randomizeFilePrefixes", Kind::Flag),
    ("delta.randomPrefixLength", Kind::Count),
    ("delta.tuneFileSizesForRewrites", Kind::Flag),
];

pub fn features(properties: &Properties) -> impl Iterator<Item = (&'static str, &'static str)> {
    let is_on = |key| !matches!(properties.canonical(key).as_deref(), None | Some("false" | "none" | "classic"));
    SWITCHES.into_iter().filter(move |(key, _)| is_on(key))
}

/// The property in a spelling that every engine takes.
pub fn checked(key: &str, value: &str) -> Result<(String, String)> {
    if !key.to_lowercase().starts_with("delta.") {
        return Ok((key.to_owned(), value.to_owned()));
    }
    let is = |known: &str| known.eq_ignore_ascii_case(key);
    let given = |is_valid: bool| is_valid.then(|| value.to_owned());
    let (key, value_as_kept, form) = match Kind::of(key).or(OF_OTHERS.into_iter().find(|(known, _)| is(known))) {
        Some((key, kind)) => (key, kind.canonical(value), kind.form()),
        None if is(INDEXED_COLUMN_NAMES) => (INDEXED_COLUMN_NAMES, given(true), String::new()),
        None if is(INDEXED_COLUMN_COUNT) => (
            INDEXED_COLUMN_COUNT,
            given(value.parse::<i32>().is_ok_and(|count| count >= -1)),
            "a number from -1 on".to_owned(),
        ),
        // Open-source Spark refuses a table that has any other level.
        None if is(ISOLATION_LEVEL) => (ISOLATION_LEVEL, given(value == "Serializable"), "Serializable".to_owned()),
        None if is(TARGET_FILE_SIZE) => {
            let size = Properties([(TARGET_FILE_SIZE.to_owned(), value.to_owned())].into()).target_file_bytes();
            (TARGET_FILE_SIZE, size.map(|bytes| bytes.to_string()), "a size such as 128mb".to_owned())
        }
        None if key.to_lowercase().starts_with(CONSTRAINT) => {
            return Err(Error::request(format_args!("{} is a constraint; use ADD CONSTRAINT", names::excerpt(key))));
        }
        None => {
            let known =
                SWITCHES.iter().map(|(key, _)| *key).chain([CHECKPOINT_INTERVAL, FILE_RETENTION, LOG_RETENTION]);
            let hint = names::nearest(key, known).map_or(String::new(), |near| format!("; did you mean {near}?"));
            return Err(Error::request(format_args!(
                "{} is no property that deltasplit can set{hint}",
                names::excerpt(key)
            )));
        }
    };
    let wrong = || Error::request(format_args!("{key} cannot be \"{}\"; give {form}", names::excerpt(value)));
    Ok((key.to_owned(), value_as_kept.ok_or_else(wrong)?))
}

/// Reads a list of columns such as ``a, `b c`.d``.
pub fn paths_in(list: &str) -> Vec<Vec<String>> {
    let (mut paths, mut is_quoted, mut chars) = (vec![vec![String::new()]], false, list.chars().peekable());
    while let Some(c) = chars.next() {
        let last = paths.len() - 1;
        match c {
            '`' if !is_quoted || chars.next_if_eq(&'`').is_none() => is_quoted = !is_quoted,
            ',' if !is_quoted => paths.push(vec![String::new()]),
            '.' if !is_quoted => paths[last].push(String::new()),
            _ if c.is_whitespace() && !is_quoted => {}
            _ => paths[last].last_mut().into_iter().for_each(|name| name.push(c)),
        }
    }
    paths.retain(|path| !path[0].is_empty());
    paths
}

pub fn list_of(paths: &[Vec<String>]) -> String {
    let quoted = |name: &String| match name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true => name.clone(),
        false => format!("`{}`", name.replace('`', "``")),
    };
    Vec::from_iter(paths.iter().map(|path| Vec::from_iter(path.iter().map(quoted)).join("."))).join(",")
}
