//! The text of intervals.

use deltasplit_common::{Error, Result, names};

use crate::calendar::fraction_text;
use crate::decimal::{self, Rounding};
use crate::types::{Kind, Unit};

/// Reads `1 day 2 hours`, or `1 02:03 DAY TO MINUTE`.
pub fn parse(text: &str) -> Result<(i64, Kind)> {
    let words: Vec<_> = text.split_whitespace().collect();
    let parsed = match words[..] {
        [ref amount @ .., largest, to, smallest] if to.eq_ignore_ascii_case("to") => {
            in_fields(&amount.join(" "), Unit::from_name(largest), Unit::from_name(smallest))
        }
        _ => in_units(&words),
    };
    parsed.filter(|(length, kind)| kind.holds_integer(*length)).map(|(length, kind)| (length as i64, kind)).ok_or_else(
        || {
            Error::request(format_args!(
                "'{}' is no interval; write one such as INTERVAL 1 DAY 2 HOURS, and add months or years separately",
                names::excerpt(text)
            ))
        },
    )
}

fn length_of(amount: &str, unit: Unit) -> Option<i128> {
    match unit {
        Unit::Second => decimal::parse(amount, 6, Rounding::TowardsZero)?.to_i128(),
        _ => Some(i128::from(amount.parse::<i64>().ok()?) * i128::from(unit.length())),
    }
}

fn in_units(words: &[&str]) -> Option<(i128, Kind)> {
    let (mut total, mut units) = (0i128, Vec::new());
    for pair in words.chunks(2) {
        let [amount, name] = pair else { return None };
        let whole = || amount.parse::<i64>().ok().map(i128::from);
        let (length, unit) = match name.to_ascii_lowercase().trim_end_matches('s') {
            "week" => (length_of(amount, Unit::Day)? * 7, Unit::Day),
            "millisecond" => (whole()? * 1000, Unit::Second),
            "microsecond" => (whole()?, Unit::Second),
            _ => Unit::from_name(name).and_then(|unit| Some((length_of(amount, unit)?, unit)))?,
        };
        total = total.checked_add(length)?;
        units.push(unit);
    }
    let (largest, smallest) = (*units.iter().min()?, *units.iter().max()?);
    (largest.is_in_months() == smallest.is_in_months()).then_some((total, Kind::Interval(largest, smallest)))
}

fn in_fields(text: &str, largest: Option<Unit>, smallest: Option<Unit>) -> Option<(i128, Kind)> {
    let (largest, smallest) = largest.zip(smallest).filter(|(a, b)| a < b && a.is_in_months() == b.is_in_months())?;
    let units = &Unit::ALL[largest as usize..=smallest as usize];
    let amounts: Vec<_> = text.trim_start_matches(['-', '+']).split(['-', ' ', ':']).collect();
    let mut total = 0i128;
    for (index, (amount, unit)) in amounts.iter().zip(units).enumerate() {
        let fits = |length: &i128| index == 0 || *length < units[index - 1].length().into();
        total = total.checked_add(length_of(amount, *unit).filter(fits)?)?;
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    (amounts.len() == units.len()).then_some((sign * total, Kind::Interval(largest, smallest)))
}

/// As Spark casts an interval to a string: `INTERVAL '1 02' DAY TO HOUR`.
pub fn to_text(length: i64, largest: Unit, smallest: Unit) -> String {
    let (mut rest, mut text) = (length.unsigned_abs(), String::from(if length < 0 { "-" } else { "" }));
    for unit in &Unit::ALL[largest as usize..=smallest as usize] {
        let amount = rest / unit.length() as u64;
        rest %= unit.length() as u64;
        let separator = if *unit == largest { "" } else { ["", "-", "", " ", ":", ":"][*unit as usize] };
        text += &format!("{separator}{amount:0width$}", width = if *unit > Unit::Day { 2 } else { 1 });
    }
    let fraction = if smallest == Unit::Second { fraction_text(rest as i64) } else { String::new() };
    let range = if largest == smallest { String::new() } else { format!(" TO {}", smallest.name()) };
    format!("INTERVAL '{text}{fraction}' {}{range}", largest.name())
}
