//! Functions that evaluate a lambda for each element of an array. It runs once, over all the elements of a batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt32Array};
use arrow::compute::take;
use datafusion::common::Column;
use deltasplit_common::Result;

use crate::logic::Enclosed;
use crate::typed::{Typed, spread};
use crate::types::Kind;
use crate::value::{Value, array_of, values_of};

pub const NAMES: &str = "transform filter exists forall";

/// Makes a row's result of its elements, and of what the lambda gave for each.
type Combine = for<'a> fn(Vec<Value<'a>>, Vec<Value<'a>>) -> Value<'a>;

/// `parameters` are the columns that stand for the element and its index in `body`, and `captured` its others.
pub fn bind(
    name: &str,
    list: Typed,
    body: Typed,
    parameters: [(Column, Kind); 2],
    captured: Vec<(Column, Kind)>,
) -> Result<Typed> {
    let body = if name == "transform" { body } else { body.coerce(&Kind::Boolean)? };
    let (kind, combine): (_, Combine) = match name {
        "transform" => (Kind::array(body.kind.clone()), |_, results| Value::List(results)),
        "filter" => (list.kind.clone(), |items, results| {
            Value::list(items.into_iter().zip(results).filter(|(_, result)| result.is_true()).map(|(item, _)| item))
        }),
        "exists" => (Kind::Boolean, |_, results| decided_by(true, &results)),
        _ => (Kind::Boolean, |_, results| decided_by(false, &results)),
    };
    let columns: Vec<_> =
        parameters.iter().chain(&captured).map(|(column, kind)| (column.clone(), kind.arrow())).collect();
    let (title, result) = (format!("{name}<{}>", body.expr), kind.clone());
    let enclosed = Enclosed::new(&[body.expr], &columns)?;
    let arguments =
        std::iter::once(list).chain(captured.into_iter().map(|(column, kind)| Typed::new(column.into(), kind)));
    Ok(Typed::vectorised(&title, arguments.collect(), kind, move |arrays, rows| {
        let lists = spread(&arrays[0], rows)?;
        let lists = lists.as_list::<i32>();
        let length = |row: usize| if lists.is_valid(row) { lists.value_length(row) } else { 0 };
        let places = || (0..rows).flat_map(|row| (0..length(row)).map(move |index| (row, index)));
        let owners = UInt32Array::from_iter_values(places().map(|(row, _)| row as u32));
        let offsets = Int32Array::from_iter_values(places().map(|(row, index)| lists.offsets()[row] + index));
        let mut inputs: Vec<ArrayRef> = vec![
            take(lists.values(), &offsets, None)?,
            Arc::new(Int32Array::from_iter_values(places().map(|(_, index)| index))),
        ];
        for captured in &arrays[1..] {
            inputs.push(take(&spread(captured, rows)?, &owners, None)?);
        }
        let outputs = enclosed.evaluate(0, &enclosed.batch(&inputs, owners.len())?)?;
        let (mut items, mut results) = (values_of(&inputs[0]).into_iter(), values_of(&outputs).into_iter());
        let row = |row: usize| {
            let [items, results] = [&mut items, &mut results].map(|all| all.take(length(row) as usize).collect());
            lists.is_valid(row).then(|| combine(items, results)).into()
        };
        array_of(&Vec::from_iter(&(0..rows).map(row).collect::<Vec<Value>>()), &result)
    }))
}

/// `decisive` if any result is; otherwise unknown if any is.
fn decided_by(decisive: bool, results: &[Value]) -> Value<'static> {
    match results.contains(&decisive.into()) {
        true => decisive.into(),
        false => (!results.contains(&Value::Null)).then_some(!decisive).into(),
    }
}
