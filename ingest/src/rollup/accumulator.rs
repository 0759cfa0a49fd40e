//! One metric's state for many groups.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, Float32Type, Float64Type, Int64Type};
use bytes::Buf;
use deltasplit_common::Result;

use crate::metric::{Contribution, Operation};
use crate::value::Value;
use crate::vector::{Vector, build};

pub struct Accumulator {
    field: Field,
    operation: Operation,
    /// Whether each group has had a value.
    seen: Vec<bool>,
    /// Whether any row has been null, so that `seen` must be kept row by row.
    has_had_nulls: bool,
    /// Whether any value has been NaN or -0.0, which a plain comparison gets wrong.
    has_had_oddities: bool,
    states: States,
    /// Held by picked strings.
    text_bytes: usize,
}

enum States {
    Longs(Vec<i64>),
    /// Floats too, whose sums then round once instead of at every row.
    Doubles(Vec<f64>),
    Picked(Vec<(i64, Value)>),
}

/// As Java's `Math.min` has it: NaN wins, and -0.0 is below 0.0.
#[inline]
fn least(a: f64, b: f64) -> f64 {
    either((a < b) | a.is_nan() | ((a == b) & a.is_sign_negative()), a, b)
}

#[inline]
fn greatest(a: f64, b: f64) -> f64 {
    either((a > b) | a.is_nan() | ((a == b) & a.is_sign_positive()), a, b)
}

/// Without a branch, which small groups would often mispredict.
#[inline]
fn either(first: bool, a: f64, b: f64) -> f64 {
    f64::from_bits(std::hint::select_unpredictable(first, a.to_bits(), b.to_bits()))
}

/// `seen` is left alone if there are no nulls.
#[inline]
fn fold<T: ArrowPrimitiveType, S: Copy>(
    values: &PrimitiveArray<T>,
    groups: &[u32],
    states: &mut [S],
    seen: &mut [bool],
    combine: impl Fn(S, T::Native) -> S,
) {
    let mut add = |group: u32, value| states[group as usize] = combine(states[group as usize], value);
    match values.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => groups.iter().zip(values.values()).for_each(|(group, value)| add(*group, *value)),
        Some(nulls) => nulls.valid_indices().for_each(|row| {
            add(groups[row], values.value(row));
            seen[groups[row] as usize] = true;
        }),
    }
}

fn fold_doubles<T: ArrowPrimitiveType<Native: Into<f64>>>(
    values: &PrimitiveArray<T>,
    operation: Operation,
    groups: &[u32],
    states: &mut [f64],
    seen: &mut [bool],
    has_had_oddities: &mut bool,
) {
    if operation == Operation::Sum {
        return fold(values, groups, states, seen, |state, value| state + value.into());
    }
    let is_odd = |value: f64| value.is_nan() | (value.to_bits() == (-0.0f64).to_bits());
    *has_had_oddities |= values.values().iter().fold(false, |found, value| found | is_odd((*value).into()));
    let first_if = |first: bool, a: f64, b: f64| if first { a } else { b };
    match (operation, *has_had_oddities) {
        (Operation::Min, true) => fold(values, groups, states, seen, |state, value| least(state, value.into())),
        (_, true) => fold(values, groups, states, seen, |state, value| greatest(state, value.into())),
        (Operation::Min, _) => fold(values, groups, states, seen, |a, b| first_if(a < b.into(), a, b.into())),
        _ => fold(values, groups, states, seen, |a, b| first_if(a > b.into(), a, b.into())),
    }
}

impl Accumulator {
    pub fn new(field: &Field, operation: Operation) -> Self {
        let states = match field.data_type() {
            _ if operation.picks() => States::Picked(Vec::new()),
            DataType::Int64 => States::Longs(Vec::new()),
            _ => States::Doubles(Vec::new()),
        };
        Self {
            field: field.clone(),
            operation,
            seen: Vec::new(),
            has_had_nulls: false,
            has_had_oddities: false,
            states,
            text_bytes: 0,
        }
    }

    /// New groups start from what changes nothing.
    pub fn resize(&mut self, groups: usize) {
        let (long, double) = match self.operation {
            Operation::Min => (i64::MAX, f64::INFINITY),
            Operation::Max => (i64::MIN, f64::NEG_INFINITY),
            _ => (0, 0.0),
        };
        self.seen.resize(groups, false);
        match &mut self.states {
            States::Longs(states) => states.resize(groups, long),
            States::Doubles(states) => states.resize(groups, double),
            States::Picked(states) => states.resize(groups, (0, Value::Null)),
        }
        if groups == 0 {
            self.text_bytes = 0;
        }
    }

    pub fn size_bytes(&self) -> usize {
        let each = if let States::Picked(_) = self.states { size_of::<(i64, Value)>() } else { 8 };
        self.seen.len() * (each + 1) + self.text_bytes
    }

    /// Gives row `i` of `rows` to the group `groups[i]`. Each new group of the `count` must be among those.
    pub fn add(&mut self, rows: &Contribution, groups: &[u32], count: usize) -> Result<()> {
        let known = self.seen.len();
        self.resize(count);
        let (seen, values, odd) = (&mut self.seen, &rows.values, &mut self.has_had_oddities);
        self.has_had_nulls |= values.null_count() > 0;
        match self.has_had_nulls {
            _ if self.operation.picks() || values.null_count() > 0 => {}
            true => groups.iter().for_each(|group| seen[*group as usize] = true),
            false => seen[known..].fill(true),
        }
        match (&mut self.states, self.operation) {
            (States::Longs(states), Operation::Min) => {
                fold(values.as_primitive::<Int64Type>(), groups, states, seen, i64::min)
            }
            (States::Longs(states), Operation::Max) => {
                fold(values.as_primitive::<Int64Type>(), groups, states, seen, i64::max)
            }
            (States::Longs(states), _) => {
                fold(values.as_primitive::<Int64Type>(), groups, states, seen, i64::wrapping_add)
            }
            (States::Doubles(states), operation) => match values.as_primitive_opt::<Float64Type>() {
                Some(doubles) => fold_doubles(doubles, operation, groups, states, seen, odd),
                None => fold_doubles(values.as_primitive::<Float32Type>(), operation, groups, states, seen, odd),
            },
            (States::Picked(_), _) => {
                let values = Vector::of_column(&self.field, values)?;
                for (row, time) in rows.times.iter().flatten().enumerate() {
                    time.into_iter().for_each(|time| self.pick(groups[row] as usize, time, || values.value(row)));
                }
            }
        }
        Ok(())
    }

    /// Offers come in the table's order, so on a tie first keeps what it has and last takes the new.
    fn pick(&mut self, group: usize, time: i64, value: impl FnOnce() -> Value) {
        let States::Picked(states) = &mut self.states else { return };
        let better = if self.operation == Operation::First { time < states[group].0 } else { time >= states[group].0 };
        if better || !self.seen[group] {
            let held = |value: &Value| if let Value::Text(text) = value { text.len() } else { 0 };
            let (_, old) = std::mem::replace(&mut states[group], (time, value()));
            (self.seen[group], self.text_bytes) = (true, self.text_bytes + held(&states[group].1) - held(&old));
        }
    }

    pub fn write(&self, group: usize, out: &mut Vec<u8>) {
        out.push(self.seen[group].into());
        match &self.states {
            _ if !self.seen[group] => {}
            States::Longs(states) => out.extend(states[group].to_le_bytes()),
            States::Doubles(states) => out.extend(states[group].to_le_bytes()),
            States::Picked(states) => {
                let (time, value) = &states[group];
                let (tag, word, text) = match value {
                    Value::Null => (0, 0, ""),
                    Value::Long(long) => (1, *long as u64, ""),
                    Value::Text(text) => (2, text.len() as u64, text.as_str()),
                    number => (3, number.as_double().unwrap_or_default().to_bits(), ""),
                };
                out.extend(
                    [&time.to_le_bytes()[..], &[tag], &word.to_le_bytes(), text.as_bytes()].into_iter().flatten(),
                );
            }
        }
    }

    /// Takes one state, as `write` wrote it, off the front of `state`. Nothing if it is cut short.
    pub fn merge(&mut self, group: usize, state: &mut &[u8]) -> Option<()> {
        if state.try_get_u8().ok()? == 0 {
            return Some(());
        }
        let word = state.try_get_i64_le().ok()?;
        let double = f64::from_bits(word as u64);
        match (&mut self.states, self.operation) {
            (States::Longs(states), Operation::Min) => states[group] = states[group].min(word),
            (States::Longs(states), Operation::Max) => states[group] = states[group].max(word),
            (States::Longs(states), _) => states[group] = states[group].wrapping_add(word),
            (States::Doubles(states), Operation::Min) => states[group] = least(states[group], double),
            (States::Doubles(states), Operation::Max) => states[group] = greatest(states[group], double),
            (States::Doubles(states), _) => states[group] += double,
            (States::Picked(_), _) => {
                let value = match (state.try_get_u8().ok()?, state.try_get_u64_le().ok()?) {
                    (0, _) => Value::Null,
                    (1, long) => Value::Long(long as i64),
                    (2, len) => Value::Text(String::from_utf8_lossy(state.split_off(..len as usize)?).into_owned()),
                    (_, bits) => Value::Double(f64::from_bits(bits)),
                };
                self.pick(group, word, || value);
            }
        }
        self.seen[group] = true;
        Some(())
    }

    /// The results, leaving no groups.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let nulls = Some(NullBuffer::from(self.seen.as_slice())).filter(|nulls| nulls.null_count() > 0);
        let results: ArrayRef = match &mut self.states {
            States::Longs(states) => Arc::new(Int64Array::new(std::mem::take(states).into(), nulls)),
            States::Doubles(states) => {
                arrow::compute::cast(&Float64Array::new(std::mem::take(states).into(), nulls), self.field.data_type())?
            }
            States::Picked(states) => build(&states.iter().map(|(_, value)| value).collect::<Vec<_>>(), &self.field)?,
        };
        self.resize(0);
        Ok(results)
    }
}
