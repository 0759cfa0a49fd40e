//! Aggregate and window functions: DataFusion's accumulators, with Spark's types and checks around them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, Int64Type, i256};
use datafusion::functions_aggregate as library;
use datafusion::functions_window as window;
use datafusion::logical_expr::{AggregateUDF, Expr, WindowUDF, lit};
use deltasplit_common::Result;

use super::call::Call;
use super::collections::{field_at, make_struct};
use crate::arithmetic::{Arithmetic, Operator, overflow};
use crate::decimal::{self, Rounding, wide};
use crate::errors::bad_value;
use crate::logic::{case, condition};
use crate::typed::{Typed, spread};
use crate::types::Kind::{self, Boolean, Double, Int, Long};
use crate::types::MAX_PRECISION;
use crate::value::Value;

/// No table has so many rows that their sum has this many more digits than they do.
const SUM_DIGITS: u8 = 10;

/// Applies an accumulator as the call says: to groups or over a window, and with its `DISTINCT` and `FILTER`.
pub type Accumulate<'a> = &'a dyn Fn(Arc<AggregateUDF>, Vec<Expr>) -> Expr;
type Definition = (&'static str, fn(Call, Accumulate) -> Result<Typed>);

const AGGREGATES: &[Definition] = &[
    ("count", |c, over| {
        let call = c.count(1, usize::MAX)?;
        let value = match &call.arguments[..] {
            [only] => only.clone(),
            all => Typed::by_row(
                "all_present",
                all.to_vec(),
                make_struct(all.iter().map(|value| (String::new(), value.clone())).collect())?.kind,
                |a| Ok(Value::list(a)),
            ),
        };
        Ok(count(value.expr, over))
    }),
    ("count_if", |c, over| {
        let [test] = c.exactly()?;
        Ok(count(case(vec![(condition(test)?, Typed::literal(true, Boolean)?)], None)?.expr, over))
    }),
    ("sum", sum),
    ("avg mean", average),
    ("min", |c, over| picked(c, over, library::min_max::min_udaf())),
    ("max", |c, over| picked(c, over, library::min_max::max_udaf())),
    ("first first_value any_value", |c, over| same_type(c, over, library::first_last::first_value_udaf())),
    ("last last_value", |c, over| same_type(c, over, library::first_last::last_value_udaf())),
    ("min_by", |c, over| picked_by(c, over, library::min_max::min_udaf())),
    ("max_by", |c, over| picked_by(c, over, library::min_max::max_udaf())),
    ("bool_and every", |c, over| same_type(c.takes(&[Boolean])?, over, library::min_max::min_udaf())),
    ("bool_or any some", |c, over| same_type(c.takes(&[Boolean])?, over, library::min_max::max_udaf())),
    ("bit_and", |c, over| bits(c, over, library::bit_and_or_xor::bit_and_udaf())),
    ("bit_or", |c, over| bits(c, over, library::bit_and_or_xor::bit_or_udaf())),
    ("bit_xor", |c, over| bits(c, over, library::bit_and_or_xor::bit_xor_udaf())),
    ("stddev stddev_samp std", |c, over| statistic(c, 1, over, library::stddev::stddev_udaf())),
    ("stddev_pop", |c, over| statistic(c, 1, over, library::stddev::stddev_pop_udaf())),
    ("variance var_samp", |c, over| statistic(c, 1, over, library::variance::var_samp_udaf())),
    ("var_pop", |c, over| statistic(c, 1, over, library::variance::var_pop_udaf())),
    ("covar_samp", |c, over| statistic(c, 2, over, library::covariance::covar_samp_udaf())),
    ("covar_pop", |c, over| statistic(c, 2, over, library::covariance::covar_pop_udaf())),
    ("corr", |c, over| statistic(c, 2, over, library::correlation::corr_udaf())),
    ("median", |c, over| statistic(c, 1, over, library::median::median_udaf())),
    ("percentile", percentile),
    ("collect_list array_agg collect_set", collect),
    ("listagg string_agg", |c, over| {
        let mut call = c.takes_some(1, &[Kind::String, Kind::String])?;
        let separator = if call.arguments.len() == 2 { call.constant(1)?.text().to_owned() } else { String::new() };
        call.arguments.truncate(1);
        Ok(Typed::by_row(&format!("try_join<{separator}>"), vec![collect(call, over)?], Kind::String, move |a| {
            let texts: Vec<_> = a[0].items().iter().map(Value::text).collect();
            Ok((!texts.is_empty()).then(|| texts.join(&separator)).into())
        }))
    }),
    ("grouping", |c, over| {
        let flag = over(library::grouping::grouping_udaf(), vec![c.exactly().map(|[key]| key.expr)?]);
        Typed::new(flag, Int).cast(&Kind::Byte)
    }),
];

pub const WINDOW_ONLY: &str = "row_number rank dense_rank percent_rank cume_dist ntile lag lead nth_value";

pub fn names() -> impl Iterator<Item = &'static str> {
    AGGREGATES.iter().map(|(names, _)| *names).chain([WINDOW_ONLY])
}

pub fn find(name: &str) -> Option<fn(Call, Accumulate) -> Result<Typed>> {
    AGGREGATES.iter().find(|(names, _)| names.split(' ').any(|known| known == name)).map(|(_, bind)| *bind)
}

/// Restates a result of DataFusion's in our layout for `kind`.
fn laid_out(result: Expr, kind: Kind) -> Typed {
    let layout = kind.arrow();
    Typed::vectorised("widen<layout>", vec![Typed::new(result, kind.clone())], kind, move |arrays, _| {
        Ok(cast(&arrays[0], &layout)?)
    })
}

fn count(value: Expr, over: Accumulate) -> Typed {
    Typed::new(over(library::count::count_udaf(), vec![value]), Long)
}

fn same_type(call: Call, over: Accumulate, accumulator: Arc<AggregateUDF>) -> Result<Typed> {
    call.exactly().map(|[value]| Typed::new(over(accumulator, vec![value.expr]), value.kind))
}

fn picked(call: Call, over: Accumulate, accumulator: Arc<AggregateUDF>) -> Result<Typed> {
    call.kind(0).check_ordered()?;
    if call.kind(0).is_float() {
        // DataFusion's accumulators for floats do not order NaN as Spark does. The bits can be made to.
        let [value] = call.exactly()?;
        let kind = value.kind.clone();
        let rank = Typed::by_row("try_rank", vec![value], Long, |a| {
            Ok(deltasplit_common::value::float_rank(a[0].float()).into())
        });
        let picked = Typed::new(over(accumulator, vec![rank.expr]), Long);
        return Ok(Typed::by_row("try_unrank", vec![picked], kind, |a| {
            Ok(f64::from_bits((a[0].int() ^ (((a[0].int() >> 63) as u64) >> 1) as i64) as u64).into())
        }));
    }
    if call.kind(0).is_nested() {
        // They do not order the nulls inside a value as Spark does, either.
        return call.exactly().and_then(|[value]| value.picked_as_bytes(|bytes| over(accumulator, vec![bytes])));
    }
    same_type(call, over, accumulator)
}

fn picked_by(call: Call, over: Accumulate, accumulator: Arc<AggregateUDF>) -> Result<Typed> {
    let [value, key] = call.exactly()?;
    let pair = make_struct(vec![("key".to_owned(), key.clone()), ("value".to_owned(), value)])?;
    pair.kind.check_ordered()?;
    let pair = case(vec![(key.expr.is_not_null(), pair)], None)?;
    Ok(field_at(pair.picked_as_bytes(|bytes| over(accumulator, vec![bytes]))?, 1))
}

fn bits(call: Call, over: Accumulate, accumulator: Arc<AggregateUDF>) -> Result<Typed> {
    if call.kind(0).is_integral() { same_type(call, over, accumulator) } else { Err(call.refusal("takes integers")) }
}

fn statistic(call: Call, count: usize, over: Accumulate, accumulator: Arc<AggregateUDF>) -> Result<Typed> {
    let arguments = call.takes(&vec![Double; count])?.arguments;
    Ok(Typed::new(over(accumulator, arguments.into_iter().map(|argument| argument.expr).collect()), Double))
}

fn percentile(call: Call, over: Accumulate) -> Result<Typed> {
    if let Kind::Array(_) = call.kind(1) {
        let call = call.takes(&[Double, Kind::array(Double)])?;
        let one = |share: &Value| {
            let arguments = vec![call.arguments[0].clone(), Typed::literal(share.float(), Double)?];
            percentile(Call { arguments, ..call.clone() }, over)
        };
        let all = call.constant(1)?.items().iter().map(one).collect::<Result<_>>()?;
        return Ok(Typed::by_row("try_array", all, Kind::array(Double), |a| Ok(Value::list(a))));
    }
    let call = call.takes(&[Double, Double])?;
    if !(0.0..=1.0).contains(&call.constant(1)?.float()) {
        return Err(call.refusal("takes a share from 0 to 1"));
    }
    statistic(call, 2, over, library::percentile_cont::percentile_cont_udaf())
}

fn collect(call: Call, over: Accumulate) -> Result<Typed> {
    let is_set = call.name == "collect_set";
    let [value] = call.exactly()?;
    let kind = Kind::array(value.kind);
    let all = laid_out(over(library::array_agg::array_agg_udaf(), vec![value.expr]), kind.clone());
    Ok(Typed::by_row_with_nulls(if is_set { "try_to_set" } else { "try_compact" }, vec![all], kind, move |a| {
        let mut seen = std::collections::BTreeSet::new();
        Ok(Value::list(a[0].items().iter().filter(|item| !item.is_null() && (!is_set || seen.insert(*item)))))
    }))
}

/// DataFusion's sums wrap around, so an exact one is taken in a layout so wide that it cannot.
fn wide_sum(value: Typed, over: Accumulate) -> Typed {
    let (precision, scale) = value.kind.as_decimal().unwrap_or_default();
    let layout = match precision + SUM_DIGITS {
        ..=MAX_PRECISION => DataType::Decimal128(precision, scale as i8),
        _ => DataType::Decimal256(precision, scale as i8),
    };
    let widened =
        if layout == value.kind.arrow() { value.expr } else { datafusion::logical_expr::cast(value.expr, layout) };
    Typed::new(over(library::sum::sum_udaf(), vec![widened]), value.kind)
}

/// Turns each wide sum, and the count beside it if there is one, into a value of `kind`.
fn of_wide_sums<T: ArrowPrimitiveType>(
    name: &str,
    arguments: Vec<Typed>,
    kind: Kind,
    finish: impl Fn(i256, i64) -> Option<T::Native> + Send + Sync + 'static,
) -> Typed {
    let result = kind.clone();
    Typed::vectorised(name, arguments, kind, move |arrays, rows| {
        let (sums, counts) = (spread(&arrays[0], rows)?, arrays.get(1).map(|counts| spread(counts, rows)).transpose()?);
        let (narrow, counts) =
            (sums.as_primitive_opt::<Decimal128Type>(), counts.as_ref().map(AsArray::as_primitive::<Int64Type>));
        let one = |row| {
            let sum =
                narrow.map_or_else(|| sums.as_primitive::<Decimal256Type>().value(row), |sums| wide(sums.value(row)));
            match sums.is_valid(row) {
                true => finish(sum, counts.map_or(1, |counts| counts.value(row))).ok_or_else(|| overflow(&result)),
                false => Ok(T::Native::default()),
            }
        };
        let values = (0..rows).map(one).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), sums.nulls().cloned()).with_data_type(result.arrow()))
            as ArrayRef)
    })
}

fn sum(call: Call, over: Accumulate) -> Result<Typed> {
    let kind = call.number(0);
    let [value] = call.takes(std::slice::from_ref(&kind))?.exactly()?;
    Ok(match kind {
        Kind::Float | Double => Typed::new(over(library::sum::sum_udaf(), vec![value.cast(&Double)?.expr]), Double),
        Kind::Decimal(precision, scale) => {
            let precision = (precision + SUM_DIGITS).min(MAX_PRECISION);
            let (sums, kind) = (vec![wide_sum(value, over)], Kind::Decimal(precision, scale));
            of_wide_sums::<Decimal128Type>("checked_sum", sums, kind, move |sum, _| decimal::narrow(sum, precision))
        }
        _ => of_wide_sums::<Int64Type>("checked_sum", vec![wide_sum(value, over)], Long, |sum, _| {
            sum.to_i128()?.try_into().ok()
        }),
    })
}

fn average(call: Call, over: Accumulate) -> Result<Typed> {
    let kind = call.number(0);
    let [value] = call.takes(std::slice::from_ref(&kind))?.exactly()?;
    let Kind::Decimal(precision, scale) = kind else {
        // DISTINCT must tell the values apart before they become doubles.
        let rows = count(value.expr.clone(), over);
        let total = match kind.is_float() {
            true => Typed::new(over(library::sum::sum_udaf(), vec![value.cast(&Double)?.expr]), Double),
            false => Typed::new(wide_sum(value, over).expr, Kind::Decimal(MAX_PRECISION, 0)).cast(&Double)?,
        };
        return Arithmetic { operator: Operator::Divide, is_lenient: true }.apply(total, rows);
    };
    let (precision, final_scale) = ((precision + 4).min(MAX_PRECISION), (scale + 4).min(MAX_PRECISION));
    let arguments = vec![wide_sum(value.clone(), over), count(value.expr, over)];
    Ok(of_wide_sums::<Decimal128Type>("average", arguments, Kind::Decimal(precision, final_scale), move |sum, rows| {
        let sum = decimal::shift(sum, (final_scale - scale).into(), Rounding::HalfUp)?;
        decimal::narrow(decimal::divide(sum, wide(rows.max(1).into()), Rounding::HalfUp), precision)
    }))
}

/// Applies a function that only windows have.
pub fn bind_window(call: Call, over: &dyn Fn(Arc<WindowUDF>, Vec<Expr>) -> Expr) -> Result<Typed> {
    let positive = |call: &Call, index| match call.constant(index)?.int() {
        number @ 1.. => Ok(lit(number)),
        _ => Err(bad_value(format_args!("{} takes a number above 0", call.name))),
    };
    let (name, kind) = (call.name.clone(), call.kind(0));
    let (function, result) = match name.as_str() {
        "row_number" => (window::row_number::row_number_udwf(), Int),
        "rank" => (window::rank::rank_udwf(), Int),
        "dense_rank" => (window::rank::dense_rank_udwf(), Int),
        "percent_rank" => (window::rank::percent_rank_udwf(), Double),
        "cume_dist" => (window::cume_dist::cume_dist_udwf(), Double),
        "ntile" => {
            return Ok(laid_out(over(window::ntile::ntile_udwf(), vec![positive(&call.takes(&[Int])?, 0)?]), Int));
        }
        "lag" | "lead" => {
            let call = call.takes_some(1, &[kind.clone(), Int, kind.clone()])?;
            let mut arguments = vec![
                call.arguments[0].expr.clone(),
                lit(if call.arguments.len() > 1 { call.constant(1)?.int() } else { 1 }),
            ];
            if let Some(default) = call.arguments.get(2) {
                call.constant(2)?;
                arguments.push(default.expr.clone());
            }
            let function = if name == "lag" { window::lead_lag::lag_udwf() } else { window::lead_lag::lead_udwf() };
            return Ok(Typed::new(over(function, arguments), kind));
        }
        "nth_value" => {
            let call = call.takes(&[kind.clone(), Int])?;
            let arguments = vec![call.arguments[0].expr.clone(), positive(&call, 1)?];
            return Ok(Typed::new(over(window::nth_value::nth_value_udwf(), arguments), kind));
        }
        _ => {
            let function = if name.starts_with("last") {
                window::nth_value::last_value_udwf()
            } else {
                window::nth_value::first_value_udwf()
            };
            return call.exactly().map(|[value]| Typed::new(over(function, vec![value.expr]), kind));
        }
    };
    call.takes(&[]).map(|_| laid_out(over(function, Vec::new()), result))
}
