//! Sizes and durations, as flags take them.

use std::time::Duration;

pub(super) fn size(text: &str) -> Result<u64, String> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|bytes| *bytes > 0).ok_or("give a size above 0, such as 64MiB or 2GB".to_owned())
}

/// A bare number is seconds.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds.or_else(|| humantime::parse_duration(text).ok());
    parsed.map(|duration| duration.min(TEN_YEARS)).ok_or("give a duration such as 500ms, 90s, 5m or 2h".to_owned())
}
