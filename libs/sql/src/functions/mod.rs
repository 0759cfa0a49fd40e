//! Spark's functions, by name. One that is not here is refused: none is approximated.

pub mod aggregates;
mod call;
pub mod collections;
mod conditional;
mod hashes;
mod json;
pub mod lambdas;
mod math;
pub mod patterns;
pub mod sliding;
mod strings;
mod time_format;
mod times;

pub use call::Call;
use call::Definition;
use deltasplit_common::{Error, Result, names};

use crate::typed::Typed;

const SCALAR: [&[Definition]; 8] = [
    conditional::FUNCTIONS,
    math::FUNCTIONS,
    strings::FUNCTIONS,
    patterns::FUNCTIONS,
    times::FUNCTIONS,
    hashes::FUNCTIONS,
    json::FUNCTIONS,
    collections::FUNCTIONS,
];

/// What to use in place of some of Spark's functions that are not here.
const SUBSTITUTES: &[(&str, &str)] = &[
    ("approx_count_distinct", "count(DISTINCT ...)"),
    ("percentile_approx approx_percentile", "percentile"),
    ("json_tuple", "get_json_object or from_json"),
    ("to_char to_varchar", "date_format, or CAST to STRING"),
    ("format_number to_number", "round and CAST"),
    ("monotonically_increasing_id", "row_number() OVER (ORDER BY ...)"),
    ("mode", "GROUP BY with ORDER BY count(*) DESC"),
    ("stack", "inline(array(struct(...), ...))"),
    ("window", "date_trunc"),
    ("grouping_id", "grouping"),
    ("map_filter transform_keys transform_values", "map_from_entries with filter or transform over map_entries"),
    ("zip_with arrays_zip", "transform with an index: transform(a, (x, i) -> struct(x, b[i]))"),
];

/// Every function's name, in order.
pub fn all_names() -> Vec<&'static str> {
    let scalar = SCALAR.into_iter().flatten().map(|(names, _)| *names);
    let others = aggregates::names().chain([lambdas::NAMES, collections::GENERATORS]);
    let mut all: Vec<_> = scalar.chain(others).flat_map(str::split_whitespace).collect();
    all.sort_unstable();
    all
}

pub fn bind(call: Call) -> Result<Typed> {
    match SCALAR.into_iter().flatten().find(|(names, _)| names.split(' ').any(|name| name == call.name)) {
        Some((_, bind)) => bind(call),
        None => {
            let substitute = SUBSTITUTES.iter().find(|(names, _)| names.split(' ').any(|name| name == call.name));
            // A name that is less like ours is more likely one of Spark's others than a typo.
            let is_typo =
                |near: &&str| near.len().abs_diff(call.name.len()) <= 2 && near.get(..1) == call.name.get(..1);
            let advice = match (substitute, names::nearest(&call.name, all_names()).filter(is_typo)) {
                (Some((_, substitute)), _) => format!("use {substitute}"),
                (_, Some(near)) => format!("did you mean {near}?"),
                _ => "SHOW FUNCTIONS lists those that there are".to_owned(),
            };
            Err(Error::request(format_args!("the function {} is not supported; {advice}", names::excerpt(&call.name))))
        }
    }
}
