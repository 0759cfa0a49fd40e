//! Functions of numbers.

use deltasplit_common::Result;

use super::call::{Call, Definition};
use crate::arithmetic::{Arithmetic, Operator, overflow};
use crate::decimal::{self, Rounding, wide};
use crate::typed::Typed;
use crate::types::Kind::{self, Double, Int, Long};
use crate::types::MAX_PRECISION;
use crate::value::Value;

pub const FUNCTIONS: &[Definition] = &[
    ("try_add", |c| operate(c, Operator::Add)),
    ("try_subtract", |c| operate(c, Operator::Subtract)),
    ("try_multiply", |c| operate(c, Operator::Multiply)),
    ("try_divide", |c| operate(c, Operator::Divide)),
    ("mod try_mod", |c| operate(c, Operator::Remainder)),
    ("pmod", |c| operate(c, Operator::PositiveRemainder)),
    ("abs negative positive", signed),
    ("round", |c| round(c, Rounding::HalfUp)),
    ("bround", |c| round(c, Rounding::HalfEven)),
    ("floor", |c| to_whole(c, Rounding::Floor)),
    ("ceil ceiling", |c| to_whole(c, Rounding::Ceiling)),
    ("sign signum", |c| of_double(c, |x| if x == 0.0 { x } else { x.signum() })),
    ("rint", |c| of_double(c, f64::round_ties_even)),
    ("sqrt", |c| of_double(c, f64::sqrt)),
    ("cbrt", |c| of_double(c, f64::cbrt)),
    ("exp", |c| of_double(c, f64::exp)),
    ("expm1", |c| of_double(c, f64::exp_m1)),
    ("sin", |c| of_double(c, f64::sin)),
    ("cos", |c| of_double(c, f64::cos)),
    ("tan", |c| of_double(c, f64::tan)),
    ("asin", |c| of_double(c, f64::asin)),
    ("acos", |c| of_double(c, f64::acos)),
    ("atan", |c| of_double(c, f64::atan)),
    ("sinh", |c| of_double(c, f64::sinh)),
    ("cosh", |c| of_double(c, f64::cosh)),
    ("tanh", |c| of_double(c, f64::tanh)),
    ("degrees", |c| of_double(c, f64::to_degrees)),
    ("radians", |c| of_double(c, f64::to_radians)),
    ("ln", |c| logarithm(c, 0.0, f64::ln)),
    ("log10", |c| logarithm(c, 0.0, f64::log10)),
    ("log2", |c| logarithm(c, 0.0, |x| x.ln() / std::f64::consts::LN_2)),
    ("log1p", |c| logarithm(c, -1.0, f64::ln_1p)),
    ("log", |c| match c.arguments.len() {
        1 => logarithm(c, 0.0, f64::ln),
        _ => of_doubles(c, |base, x| (!(base <= 0.0 || x <= 0.0)).then(|| x.ln() / base.ln())),
    }),
    // C gives 1 for some powers that Java calls undefined.
    ("pow power", |c| {
        of_doubles(c, |x, y| Some(if y.is_nan() || (x.abs() == 1.0 && y.is_infinite()) { f64::NAN } else { x.powf(y) }))
    }),
    ("atan2", |c| of_doubles(c, |y, x| Some((y + 0.0).atan2(x + 0.0)))),
    ("hypot", |c| of_doubles(c, |x, y| Some(x.hypot(y)))),
    ("pi", |c| c.takes(&[]).and_then(|_| Typed::literal(std::f64::consts::PI, Double))),
    ("e", |c| c.takes(&[]).and_then(|_| Typed::literal(std::f64::consts::E, Double))),
    ("factorial", |c| {
        c.takes(&[Int])?
            .gives(Long, |a| Ok((0..=20).contains(&a[0].int()).then(|| (1..=a[0].int()).product::<i64>()).into()))
    }),
    ("rand random", |c| match c.arguments.is_empty() {
        true => Ok(Typed::random("rand", Double, || rand::random::<f64>().into())),
        false => {
            Err(c.refusal("with a seed is not supported, since Spark's numbers depend on its partitions; use hash()"))
        }
    }),
    ("shiftleft", |c| shift(c, |value, by, _| value << by)),
    ("shiftright", |c| shift(c, |value, by, _| value >> by)),
    ("shiftrightunsigned", |c| shift(c, |value, by, bits| ((value as u64 & (u64::MAX >> (64 - bits))) >> by) as i64)),
    ("bitwise_not", |c| integers(c.count(1, 1)?, |a| !a[0].int())),
    ("bitwise_and", |c| integers(c.count(2, 2)?, |a| a[0].int() & a[1].int())),
    ("bitwise_or", |c| integers(c.count(2, 2)?, |a| a[0].int() | a[1].int())),
    ("bitwise_xor", |c| integers(c.count(2, 2)?, |a| a[0].int() ^ a[1].int())),
    ("bin", |c| c.takes(&[Long])?.gives(Kind::String, |a| Ok(format!("{:b}", a[0].int()).into()))),
];

fn operate(call: Call, operator: Operator) -> Result<Typed> {
    let is_lenient = call.name.starts_with("try_");
    call.exactly().and_then(|[left, right]| Arithmetic { operator, is_lenient }.apply(left, right))
}

fn of_double(call: Call, compute: fn(f64) -> f64) -> Result<Typed> {
    call.takes(&[Double])?.gives(Double, move |a| Ok(compute(a[0].float()).into()))
}

fn of_doubles(call: Call, compute: fn(f64, f64) -> Option<f64>) -> Result<Typed> {
    call.takes(&[Double, Double])?.gives(Double, move |a| Ok(compute(a[0].float(), a[1].float()).into()))
}

/// Null up to `asymptote`.
fn logarithm(call: Call, asymptote: f64, compute: fn(f64) -> f64) -> Result<Typed> {
    call.takes(&[Double])?
        .gives(Double, move |a| Ok(if a[0].float() <= asymptote { Value::Null } else { compute(a[0].float()).into() }))
}

fn integers(call: Call, compute: fn(&[Value]) -> i64) -> Result<Typed> {
    let (call, kind) = call.unified()?;
    match kind.is_integral() {
        true => call.gives(kind, move |a| Ok(compute(a).into())),
        false => Err(call.refusal(format_args!("takes integers, and not {kind}"))),
    }
}

fn shift(call: Call, compute: fn(i64, u32, u32) -> i64) -> Result<Typed> {
    let kind = if call.kind(0) == Long { Long } else { Int };
    let bits = kind.bits();
    call.takes(&[kind.clone(), Int])?
        .gives(kind, move |a| Ok(compute(a[0].int(), a[1].int() as u32 % bits, bits).into()))
}

fn signed(call: Call) -> Result<Typed> {
    let kind = if let Kind::Interval(..) = call.kind(0) { call.kind(0) } else { call.number(0) };
    let (result, is_abs, is_negative) = (kind.clone(), call.name == "abs", call.name == "negative");
    call.takes(std::slice::from_ref(&kind))?.gives(kind, move |a| {
        let exact = if is_negative || (is_abs && a[0].unscaled() < 0) { -a[0].unscaled() } else { a[0].unscaled() };
        Ok(match a[0] {
            Value::Float(value) => if is_abs {
                value.abs()
            } else if is_negative {
                -value
            } else {
                value
            }
            .into(),
            Value::Decimal(_) => exact.into(),
            _ if result.holds_integer(exact) => (exact as i64).into(),
            _ => return Err(overflow(&result)),
        })
    })
}

fn to_whole(call: Call, rounding: Rounding) -> Result<Typed> {
    match (call.kind(0), call.arguments.len()) {
        (kind, 2) => {
            let (precision, scale) = kind.as_decimal().unwrap_or(match kind {
                Kind::Float => (14, 7),
                Double => (30, 15),
                _ => (38, 18),
            });
            round(call.coerce(0, &Kind::Decimal(precision, scale))?, rounding)
        }
        (Kind::Decimal(precision, scale), _) => {
            let kind = Kind::Decimal(if scale == 0 { precision } else { precision - scale + 1 }, 0);
            call.count(1, 1)?.gives(kind, move |a| {
                Ok(decimal::divide(wide(a[0].unscaled()), wide(decimal::power(scale)), rounding).as_i128().into())
            })
        }
        (Long, _) => call.exactly().map(|[value]| value),
        _ => call.takes(&[Double])?.gives(Long, move |a| {
            let whole = if rounding == Rounding::Floor { a[0].float().floor() } else { a[0].float().ceil() };
            if whole >= i64::MAX as f64 || whole < i64::MIN as f64 {
                Err(overflow(&Long))
            } else {
                Ok((whole as i64).into())
            }
        }),
    }
}

fn round(call: Call, rounding: Rounding) -> Result<Typed> {
    let from = call.number(0);
    let call = call.takes_some(1, &[from.clone(), Int])?;
    let digits = if call.arguments.len() == 2 { call.constant(1)?.int().clamp(-400, 400) as i32 } else { 0 };
    let kind = match from {
        Kind::Decimal(precision, scale) => {
            let (whole, kept) = (i32::from(precision - scale) + 1, digits.clamp(0, scale.into()));
            Kind::Decimal((whole + kept).max(1 - digits).min(MAX_PRECISION.into()) as u8, kept as u8)
        }
        _ => from.clone(),
    };
    let result = kind.clone();
    call.gives(kind, move |a| {
        if let Value::Float(value) = a[0] {
            // Spark rounds the shortest decimal text of the double, and not its binary value.
            let rounded =
                decimal::parse(&format!("{value:e}"), digits, rounding).map(|whole| format!("{whole}e{}", -digits));
            let read = |text: String| {
                if result == Double { text.parse().ok() } else { text.parse::<f32>().ok().map(f64::from) }
            };
            return Ok(rounded.and_then(read).unwrap_or(value).into());
        }
        let [scale, final_scale] = [&from, &result].map(|kind| i32::from(kind.as_decimal().unwrap_or_default().1));
        let rounded = decimal::shift(wide(a[0].unscaled()), digits.min(scale) - scale, rounding)
            .and_then(|rounded| decimal::shift(rounded, final_scale - digits.min(scale), rounding));
        let value = match result {
            Kind::Decimal(precision, _) => {
                rounded.and_then(|rounded| decimal::narrow(rounded, precision)).map(Value::from)
            }
            _ => (rounded.and_then(|rounded| rounded.to_i128()).filter(|rounded| result.holds_integer(*rounded)))
                .map(|rounded| Value::Int(rounded as i64)),
        };
        value.ok_or_else(|| overflow(&result))
    })
}
