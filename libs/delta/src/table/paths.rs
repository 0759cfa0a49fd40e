//! How we name data files, and when two actions mean the same one.

use deltasplit_common::names;
use deltasplit_storage::canonical_path;
use twox_hash::XxHash3_128;
use url::Url;

/// Ends the names of our data files.
pub const FILE_SUFFIX: &str = "-deltasplit.parquet";

/// A file under one deletion vector, which is what an `add` adds and a `remove` removes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileKey(u128);

impl FileKey {
    /// The key of a file whatever its deletion vector.
    pub fn of_path(root: &Url, path: &str) -> Self {
        Self::new(root, path, None)
    }

    /// A vector is known by its storage type, its path and its offset.
    pub fn new(root: &Url, path: &str, vector: Option<(&str, &str, Option<u64>)>) -> Self {
        let path = XxHash3_128::oneshot(&canonical_path(root, path));
        Self(vector.map_or(path, |(kind, place, offset)| {
            XxHash3_128::oneshot(format!("{path} {kind} {place} {offset:?}").as_bytes())
        }))
    }
}

/// The place of a new data file in its table. `unique` is letters, digits and hyphens.
pub fn data_file<'a>(partition: impl ExactSizeIterator<Item = (&'a str, &'a str)>, unique: &str) -> String {
    format!("{}part-{unique}{FILE_SUFFIX}", names::delta_partition_path(partition))
}

/// Encodes a path from `data_file` as a URI for the log. Every engine encodes such a path in the same way.
pub fn as_uri(data_file: &str) -> String {
    data_file.replace('%', "%25")
}

/// Whether this is one of our files, under a path that other engines may spell otherwise.
///
/// The first release left characters such as `&` in folders' names, and escaped them in the log.
pub fn is_unsafe(uri: &str) -> bool {
    let is_safe = |part: &str| part.bytes().all(|byte| names::is_safe_in_path(byte) || matches!(byte, b'/' | b'='));
    // A clone's absolute paths are another table's files.
    uri.ends_with(FILE_SUFFIX) && !uri.split("%25").all(is_safe) && !uri.starts_with('/') && !uri.contains(":/")
}

/// Whether the first release left this byte unescaped in the log. It escaped every other one.
fn is_never_escaped(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b'=' | b'-' | b'_' | b'.')
}

pub fn is_spelt_by_first_release(uri: &str) -> bool {
    uri.bytes().all(|byte| is_never_escaped(byte) || byte == b'%')
}

/// Whether this is a relative path that every writer spells the same.
pub fn is_plain(uri: &str) -> bool {
    !uri.starts_with(['/', '.']) && uri.bytes().all(is_never_escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_old_names_are_unsafe() {
        assert!(!is_unsafe(&as_uri(&data_file([("p q", "R&D é%")].into_iter(), "0"))));
        assert!(is_unsafe("p=R%26D/part-0-deltasplit.parquet") && is_unsafe("p=R&D/part-0-deltasplit.parquet"));
        assert!(!is_unsafe("p=R%26D/part-0.snappy.parquet") && !is_unsafe("s3://b/p=%26/part-0-deltasplit.parquet"));
    }
}
