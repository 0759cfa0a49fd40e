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
            let advice = names::nearest(&call.name, all_names())
                .map_or("SHOW FUNCTIONS lists those that there are".to_owned(), |near| format!("did you mean {near}?"));
            Err(Error::request(format_args!("the function {} is not supported; {advice}", names::excerpt(&call.name))))
        }
    }
}
