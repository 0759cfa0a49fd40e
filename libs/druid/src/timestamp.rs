//! `timestampSpec`: from a column to `__time`.

use std::ops::RangeInclusive;

use arrow::array::Int64Array;
use deltasplit_common::Result;

use crate::json::Node;
use crate::time::{JodaPattern, RANGE, Zone, parse_iso, parse_lenient};
use crate::value::{Value, parse_double};
use crate::vector::Vector;

pub struct TimestampSpec {
    pub column: String,
    pub missing: Option<i64>,
    format: Format,
}

enum Format {
    Auto,
    Iso,
    /// A number since 1970, which becomes milliseconds when multiplied by the first and divided by the second.
    Epoch(i64, i64),
    Ruby,
    Pattern(JodaPattern),
}

impl TimestampSpec {
    pub fn read(node: &Node) -> Result<Self> {
        node.keys(&["column", "format", "missingValue"], &[])?;
        let format = node.optional("format", |format| {
            let text = format.text()?;
            Ok(match text.trim().to_ascii_lowercase().as_str() {
                "auto" => Format::Auto,
                "iso" => Format::Iso,
                "posix" => Format::Epoch(1000, 1),
                "millis" => Format::Epoch(1, 1),
                "micro" => Format::Epoch(1, 1000),
                "nano" => Format::Epoch(1, 1_000_000),
                "ruby" => Format::Ruby,
                _ => Format::Pattern(JodaPattern::new(&text).map_err(|error| {
                    format.error(format_args!(
                        "{error}; the other formats are auto, iso, posix, millis, micro, nano and ruby"
                    ))
                })?),
            })
        })?;
        let missing = node.optional("missingValue", |missing| {
            let millis = missing.json.as_i64().or(parse_iso(missing.text()?.trim(), &Zone::default()));
            millis
                .filter(|millis| RANGE.contains(millis))
                .ok_or_else(|| missing.error("must be an ISO time, such as 2026-01-01T00:00:00Z"))
        })?;
        let column = node.optional("column", Node::text)?.unwrap_or("timestamp".to_owned());
        Ok(Self { column, missing, format: format.unwrap_or(Format::Auto) })
    }

    /// The multiplier and divisor that turn a whole number into milliseconds, if the format takes numbers that way.
    pub fn scaling(&self) -> Option<(i64, i64)> {
        match self.format {
            Format::Auto => Some((1, 1)),
            Format::Epoch(times, over) => Some((times, over)),
            Format::Ruby => Some((1000, 1)),
            Format::Iso | Format::Pattern(_) => None,
        }
    }

    /// A range that holds at least the whole numbers whose times lie in `millis`.
    pub fn numbers_for(&self, millis: RangeInclusive<i128>) -> Option<RangeInclusive<i128>> {
        let (times, over) = self.scaling().map(|(times, over)| (i128::from(times), i128::from(over)))?;
        // Division truncates toward zero, so up to `over - 1` numbers beyond either end give the same time.
        let slack = over - 1;
        Some(
            (millis.start() * over - slack + times - 1).div_euclid(times)
                ..=(millis.end() * over + slack).div_euclid(times),
        )
    }

    /// Parses each row's time into milliseconds, or null if it is unparseable. Sets `saw_zone_name` if a zone's name
    /// had to be ignored.
    pub fn parse(&self, input: &Vector, len: usize, this_year: i64, saw_zone_name: &mut bool) -> Int64Array {
        let in_range = |millis: Option<i64>| millis.filter(|millis| RANGE.contains(millis));
        match (input, self.scaling()) {
            (Vector::Long(numbers), Some((times, over))) => {
                let scaled = |number: i64| {
                    in_range(number.checked_mul(times).map(|number| if over == 1 { number } else { number / over }))
                };
                // ORing the magnitudes bounds them all, and is quicker than finding the least and the greatest.
                let bound = numbers.values().iter().fold(0, |bound, number| bound | number.unsigned_abs());
                let all_fit = over == 1 && i64::try_from(bound).is_ok_and(|bound| scaled(bound).is_some());
                match self.missing {
                    None if all_fit => numbers.unary(|number| number * times),
                    None => numbers.unary_opt(scaled),
                    missing => numbers.iter().map(|number| number.map_or(missing, scaled)).collect(),
                }
            }
            (Vector::Text(texts), _) => texts
                .iter()
                .map(|text| text.map_or(self.missing, |text| in_range(self.of_text(text, this_year, saw_zone_name))))
                .collect(),
            _ => (0..len).map(|row| in_range(self.of_value(&input.value(row), this_year, saw_zone_name))).collect(),
        }
    }

    fn of_value(&self, value: &Value, this_year: i64, saw_zone_name: &mut bool) -> Option<i64> {
        match (value, &self.format, self.scaling()) {
            (Value::Null, ..) => self.missing,
            (Value::Boolean(_) | Value::List(_) | Value::Object(_), ..) => None,
            (Value::Text(_), ..) | (.., None) => self.of_text(&value.as_text()?, this_year, saw_zone_name),
            _ if !value.as_double()?.is_finite() => None,
            (Value::Decimal(digits, scale), Format::Ruby, _) => {
                Value::Decimal(digits.checked_mul(1000)?, *scale).as_long()
            }
            (_, Format::Ruby, _) => Some((value.as_double()? * 1000.0) as i64),
            (.., Some((times, over))) => Some(value.as_long()?.checked_mul(times)? / over),
        }
    }

    fn of_text(&self, text: &str, this_year: i64, saw_zone_name: &mut bool) -> Option<i64> {
        let text = text.trim();
        let text = text.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).map_or(text, str::trim);
        let utc = &Zone::default();
        match &self.format {
            Format::Auto if text.bytes().all(|byte| byte.is_ascii_digit()) => text.parse().ok(),
            Format::Auto => parse_lenient(text, utc).or_else(|| {
                let (time, name) = text.rsplit_once(' ')?;
                let is_abbreviation =
                    name.len() == 3 && name.ends_with('T') && name.bytes().all(|byte| byte.is_ascii_uppercase());
                let is_zone = name.starts_with(char::is_alphabetic) && (is_abbreviation || Zone::parse(name).is_ok());
                let millis = parse_lenient(time, utc).filter(|_| is_zone)?;
                *saw_zone_name |= !["UTC", "GMT", "Z"].contains(&name);
                Some(millis)
            }),
            // Up to nine digits are a year, however far off.
            Format::Iso => parse_iso(text, utc)
                .or_else(|| text.parse().ok().filter(|_| text.trim_start_matches(['+', '-']).len() > 9)),
            Format::Epoch(times, over) => Some(text.parse::<i64>().ok()?.checked_mul(*times)? / over),
            Format::Ruby => {
                parse_double(text).filter(|seconds| seconds.is_finite()).map(|seconds| (seconds * 1000.0) as i64)
            }
            Format::Pattern(pattern) => pattern.parse(text, utc, this_year),
        }
    }
}
