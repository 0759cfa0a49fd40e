//! Exact arithmetic on unscaled decimals, with Spark's types for its results.

use arrow::datatypes::i256;

use crate::types::MAX_PRECISION;

/// The fewest digits after the point that are kept when a result's type has to be cut.
const MIN_ADJUSTED_SCALE: u8 = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
    TowardsZero,
}

pub fn power(digits: u8) -> i128 {
    10i128.pow(digits.into())
}

pub fn wide(value: i128) -> i256 {
    i256::from_i128(value)
}

/// Nothing if it has more digits than `precision`.
pub fn narrow(value: i256, precision: u8) -> Option<i128> {
    value.to_i128().filter(|value| value.unsigned_abs() < power(precision) as u128)
}

/// Cuts a type that is too wide, and gives up fractional digits before whole ones.
pub fn adjusted(precision: u8, scale: u8) -> (u8, u8) {
    match precision <= MAX_PRECISION {
        true => (precision, scale),
        false => (MAX_PRECISION, MAX_PRECISION.saturating_sub(precision - scale).max(scale.min(MIN_ADJUSTED_SCALE))),
    }
}

/// Moves the point `digits` places to the right, or to the left if that is negative.
pub fn shift(value: i256, digits: i32, rounding: Rounding) -> Option<i256> {
    match wide(10).checked_pow(digits.unsigned_abs()) {
        _ if digits == 0 || value == i256::ZERO => Some(value),
        factor if digits > 0 => value.checked_mul(factor?),
        divisor => Some(divide(value, divisor.unwrap_or(i256::MAX), rounding)),
    }
}

/// `divisor` is not zero.
pub fn divide(value: i256, divisor: i256, rounding: Rounding) -> i256 {
    let (quotient, rest) = (value.wrapping_div(divisor), value.wrapping_rem(divisor).wrapping_abs());
    let (is_negative, half) =
        (value.is_negative() != divisor.is_negative(), rest.cmp(&(divisor.wrapping_abs() - rest)));
    let goes_outwards = match rounding {
        _ if rest == i256::ZERO => false,
        Rounding::HalfUp => half.is_ge(),
        Rounding::HalfEven => half.is_gt() || (half.is_eq() && quotient.as_i128() & 1 == 1),
        Rounding::Floor => is_negative,
        Rounding::Ceiling => !is_negative,
        Rounding::TowardsZero => false,
    };
    quotient + wide(i128::from(goes_outwards) * if is_negative { -1 } else { 1 })
}

/// `value * 10^digits / divisor`, rounded half up. The product alone may be too large for 256 bits.
pub fn divide_shifted(value: i128, digits: i32, divisor: i128) -> Option<i256> {
    let (first, divisor) = (digits.min(MAX_PRECISION.into()), wide(divisor));
    let value = shift(wide(value), first, Rounding::HalfUp)?;
    let whole = shift(value.wrapping_div(divisor), digits - first, Rounding::HalfUp)?;
    let rest = shift(value.wrapping_rem(divisor), digits - first, Rounding::HalfUp)?;
    whole.checked_add(divide(rest, divisor, Rounding::HalfUp))
}

/// Reads a number such as `-1.5e3` at `scale`, which may be negative.
pub fn parse(text: &str, scale: i32, rounding: Rounding) -> Option<i256> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    // Digits past these cannot matter, but for whether any of them is not zero.
    let significant = digits.trim_start_matches('0');
    let (kept, cut) = significant.split_at(significant.len().min(70));
    let value = i256::from_string(&format!("0{kept}{}", u8::from(cut.bytes().any(|digit| digit != b'0'))))?;
    let places = i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale) + cut.len() as i64 - fraction.len() as i64;
    shift(if number.starts_with('-') { -value } else { value }, (places - 1).clamp(-999, 999) as i32, rounding)
}

pub fn to_text(unscaled: i128, scale: u8) -> String {
    let digits = format!("{:0width$}", unscaled.unsigned_abs(), width = usize::from(scale) + 1);
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
    [if unscaled < 0 { "-" } else { "" }, whole, if scale > 0 { "." } else { "" }, fraction].concat()
}

/// The nearest double.
pub fn to_double(unscaled: i128, scale: u8) -> f64 {
    // Both are then exact as doubles, so the division rounds once.
    match unscaled.unsigned_abs() < 1 << 53 && scale <= 22 {
        true => unscaled as f64 / power(scale) as f64,
        false => format!("{unscaled}e-{scale}").parse().unwrap_or(f64::NAN),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rounding_goes_its_way() {
        let roundings =
            [Rounding::HalfUp, Rounding::HalfEven, Rounding::Floor, Rounding::Ceiling, Rounding::TowardsZero];
        let long = format!("2.5{}1", "0".repeat(90));
        for (text, expected) in [("2.5", [3, 2, 2, 3, 2]), ("-35e-1", [-4, -4, -4, -3, -3]), (&long, [3, 3, 2, 3, 2])] {
            assert_eq!(roundings.map(|rounding| parse(text, 0, rounding).unwrap().as_i128()), expected, "{text}");
        }
    }

    #[test]
    fn a_quotient_may_pass_through_more_than_256_bits() {
        assert_eq!(divide_shifted(2 * power(37), 44, 3 * power(37)).unwrap().to_string(), "6".repeat(43) + "7");
    }
}
