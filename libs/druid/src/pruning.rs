//! What a row filter and the intervals say about the table's own columns, for skipping files.
//!
//! Each predicate here passes at least the rows that the spec keeps. When in doubt it passes all.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use deltasplit_common::predicate::{self, Op, Pattern, Predicate};
use deltasplit_common::schema::{Column, Schema, Type};
use deltasplit_common::value::{Value, int_range};

use crate::filter::Filter;
use crate::filter::test::{Bound, Order, Test};
use crate::{DataSchema, TIME};

/// Stands for an open end of a range. It is beyond every long, yet can be scaled without overflow.
const FAR: i128 = 1 << 70;
/// More ranges than this are replaced by one around them all, which prunes less but is far cheaper to test.
const MAX_RANGES: usize = 1000;

type Ranges = Vec<RangeInclusive<i128>>;

struct Pruner<'a> {
    spec: &'a DataSchema,
    table: &'a Schema,
}

impl DataSchema {
    /// A predicate that passes at least the rows that the spec keeps, so a file that it rules out need not be read.
    pub fn pruning(&self, table: &Schema) -> Predicate {
        let pruner = Pruner { spec: self, table };
        let by_time = (!self.intervals.is_empty()).then(|| pruner.during(&self.intervals));
        Predicate::and(by_time.into_iter().chain(self.filter.iter().map(|filter| pruner.when(filter, true))))
    }
}

impl Pruner<'_> {
    pub fn during(&self, intervals: &[Range<i64>]) -> Predicate {
        self.of_time(half_open(intervals))
    }

    /// At least the rows for which `filter` has the truth value `outcome`.
    pub fn when(&self, filter: &Filter, outcome: bool) -> Predicate {
        match filter {
            Filter::Junction { is_or, operands } => {
                let operands = operands.iter().map(|operand| self.when(operand, outcome));
                if *is_or == outcome { Predicate::or(operands) } else { Predicate::and(operands) }
            }
            Filter::Not(inner) => self.when(inner, !outcome),
            Filter::IsTrue(inner) if outcome => self.when(inner, true),
            Filter::Test(name, test) if self.spec.transform(name).is_none() => {
                self.of_test(name, test, outcome).unwrap_or(Predicate::TRUE)
            }
            _ => Predicate::TRUE,
        }
    }

    fn column(&self, name: &str) -> Option<Arc<Column>> {
        self.table.fields.iter().position(|field| field.name == name).map(|index| Arc::new(self.table.column_at(index)))
    }

    fn of_test(&self, name: &str, test: &Test, outcome: bool) -> Option<Predicate> {
        let ranges = || matching_longs(test).map(|ranges| if outcome { ranges } else { gaps(ranges) });
        if name == TIME {
            return Some(self.of_time(ranges()?));
        }
        let column = self.column(name).filter(|column| column.kind.is_primitive())?;
        let on = |test| Predicate::Test(column.clone(), test);
        let values = match (test, &column.kind) {
            (Test::IsNull, _) => {
                return Some(on(if outcome { predicate::Test::IsNull } else { predicate::Test::IsNotNull }));
            }
            (Test::In(set), Type::String) => on(predicate::Test::is_in(
                set.texts.iter().map(|text| Value::Bytes(text.clone().into())).collect(),
                !outcome,
            )),
            (Test::Like(pattern), Type::String) => on(predicate::Test::Like {
                pattern: Pattern::new(pattern.text(), Some('\\'), false).ok()?.into(),
                negated: !outcome,
            }),
            (Test::Between { order: Order::Lexicographic | Order::OwnType, lower, upper }, Type::String) => {
                // Druid orders strings by UTF-16 and we by UTF-8. They agree if the bound has nothing from U+E000 up.
                let side = |bound: &Bound, open: Op, closed: Op| {
                    let op = if bound.strict { open } else { closed };
                    let test = predicate::Test::Compare(
                        if outcome { op } else { op.negated() },
                        Value::Bytes(bound.text.clone().into()),
                    );
                    bound.text.chars().all(|c| c < '\u{e000}').then(|| on(test))
                };
                let sides = lower
                    .iter()
                    .map(|bound| side(bound, Op::Gt, Op::Ge))
                    .chain(upper.iter().map(|bound| side(bound, Op::Lt, Op::Le)));
                let sides = sides.collect::<Option<Vec<_>>>()?;
                if outcome { Predicate::and(sides) } else { Predicate::or(sides) }
            }
            _ => within(&column, ranges()?)?,
        };
        let nulls_pass = outcome && matches!(test, Test::In(set) if set.has_null);
        Some(Predicate::or([values, if nulls_pass { on(predicate::Test::IsNull) } else { Predicate::FALSE }]))
    }

    fn of_time(&self, millis: Ranges) -> Predicate {
        let timestamp = &self.spec.timestamp;
        let narrow = || {
            let column = self.column(&timestamp.column).filter(|_| self.spec.transform(TIME).is_none())?;
            let fills_in =
                timestamp.missing.is_some_and(|missing| millis.iter().any(|range| range.contains(&missing.into())));
            let numbers = millis.iter().map(|range| timestamp.numbers_for(range.clone())).collect::<Option<_>>()?;
            let missing =
                if fills_in { Predicate::Test(column.clone(), predicate::Test::IsNull) } else { Predicate::FALSE };
            Some(Predicate::or([within(&column, numbers)?, missing]))
        };
        narrow().unwrap_or(Predicate::TRUE)
    }
}

fn half_open(intervals: &[Range<i64>]) -> Ranges {
    intervals.iter().map(|interval| interval.start.into()..=i128::from(interval.end) - 1).collect()
}

/// The ranges of exactly the longs that pass `test`. Returns `None` if they cannot be worked out.
fn matching_longs(test: &Test) -> Option<Ranges> {
    match test {
        Test::In(set) => Some(set.longs.iter().map(|long| i128::from(*long)..=i128::from(*long)).collect()),
        Test::During(intervals) => Some(half_open(intervals)),
        Test::Between { order: Order::Numeric | Order::Numbers | Order::OwnType, lower, upper } => {
            let least = |bound: &Bound| {
                bound.place().map(|place| place.floor.clamp(-FAR, FAR) + i128::from(bound.strict || !place.exact))
            };
            let most = |bound: &Bound| {
                bound.place().map(|place| place.floor.clamp(-FAR, FAR) - i128::from(bound.strict && place.exact))
            };
            Some(vec![lower.as_ref().map_or(Some(-FAR), least)?..=upper.as_ref().map_or(Some(FAR), most)?])
        }
        _ => None,
    }
}

fn gaps(mut ranges: Ranges) -> Ranges {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| *range.start());
    let (mut gaps, mut next) = (Vec::new(), -FAR);
    for range in ranges {
        gaps.push(next..=range.start() - 1);
        next = next.max(range.end() + 1);
    }
    gaps.push(next..=FAR);
    gaps
}

/// The rows whose value, as the long that Druid makes of it, is in one of the ranges.
fn within(column: &Arc<Column>, mut ranges: Ranges) -> Option<Predicate> {
    let stored: fn(i128, i128) -> (i128, i128) = match column.kind {
        Type::Byte | Type::Short | Type::Integer | Type::Long => |least, most| (least, most),
        Type::Date => |least, most| ((least + 86_399).div_euclid(86_400), most.div_euclid(86_400)),
        Type::Timestamp | Type::TimestampNtz => |least, most| (least * 1000, most * 1000 + 999),
        _ => return None,
    };
    if ranges.len() > MAX_RANGES {
        ranges =
            vec![*ranges.iter().map(RangeInclusive::start).min()?..=*ranges.iter().map(RangeInclusive::end).max()?];
    }
    let (lowest, highest) = int_range(&column.kind)?;
    Some(Predicate::or(ranges.into_iter().map(|range| {
        let (least, most) = stored(*range.start(), *range.end());
        let (least, most) = (least.max(lowest), most.min(highest));
        let side = |op, value| Predicate::Test(column.clone(), predicate::Test::Compare(op, Value::Int(value)));
        if least > most { Predicate::FALSE } else { Predicate::and([side(Op::Ge, least), side(Op::Le, most)]) }
    })))
}
