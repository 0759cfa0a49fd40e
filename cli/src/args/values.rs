//! Sizes, durations and other values, as flags take them.

use std::time::Duration;

pub(super) fn size(text: &str) -> Result<u64, String> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|bytes| *bytes > 0).ok_or("give a size above 0, such as 64MiB or 2GB".to_owned())
}

pub(super) fn fraction(text: &str) -> Result<f64, String> {
    // An exponent gives exactly the number that the same fraction in decimals does, which dividing might not.
    let number =
        text.trim().strip_suffix('%').map_or(text.trim().to_owned(), |percent| format!("{}e-2", percent.trim()));
    let fraction = number.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction));
    fraction.ok_or("give a fraction from 0 to 1, such as 0.01 or 1%; for a number of rows, use --limit".to_owned())
}

/// A tab is awkward to type in a shell.
pub(super) fn delimiter(text: &str) -> Result<String, String> {
    Ok(if text == "\\t" || text.eq_ignore_ascii_case("tab") { "\t" } else { text }.to_owned())
}

/// A bare number is seconds.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds.or_else(|| humantime::parse_duration(text).ok());
    parsed.map(|duration| duration.min(TEN_YEARS)).ok_or("give a duration such as 500ms, 90s, 5m or 2h".to_owned())
}
