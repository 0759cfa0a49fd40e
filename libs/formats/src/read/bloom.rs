//! Rules out row groups whose bloom filters lack every value that an `=` or an `IN` asks for.
//!
//! Bloom filters only save work, so a damaged one is ignored.

use std::collections::HashMap;
use std::ops::Range;

use arrow::datatypes::DataType;
use deltasplit_common::Result;
use deltasplit_common::panics::catch_damage;
use deltasplit_common::predicate::{Op, Predicate, Test};
use deltasplit_common::schema::Column;
use deltasplit_common::value::Value;
use parquet::basic::Type as Physical;
use parquet::bloom_filter::Sbbf;

use super::group::GroupPlan;
use super::layout::Shape;
use super::scan::FileContext;
use crate::decode::thrift::Reader;

/// A longer `IN` list is not checked, since a false positive would be all but certain.
const MAX_VALUES: usize = 1000;
const MAX_FILTER_BYTES: u64 = 16 << 20;
const HEADER_BYTES: u64 = 32;
const GROUPS_AT_ONCE: usize = 8;

pub async fn narrow(context: &FileContext, plans: &mut Vec<GroupPlan>) -> Result<()> {
    for some in plans.chunks_mut(GROUPS_AT_ONCE) {
        futures::future::try_join_all(some.iter_mut().map(|plan| narrow_group(context, plan))).await?;
    }
    plans.retain(|plan| !plan.residual.is_false());
    Ok(())
}

async fn narrow_group(context: &FileContext, plan: &mut GroupPlan) -> Result<()> {
    let mut leaves = Vec::new();
    without(&plan.residual, &mut |column, _| {
        leaves.extend(leaf_of(context, column));
        false
    });
    let (group, mut filters) = (context.metadata.row_group(plan.index), HashMap::new());
    for leaf in leaves {
        let chunk = group.column(leaf);
        let Some(start) = chunk.bloom_filter_offset().filter(|_| !filters.contains_key(&leaf)) else { continue };
        let most =
            plan.leaves(context).map(|leaf| group.column(leaf).compressed_size() as u64).fold(0, u64::saturating_add);
        let range = locate(context, start as u64, chunk.bloom_filter_length()).await?;
        let filter = match range.filter(|range| range.end - range.start <= most.min(MAX_FILTER_BYTES)) {
            Some(range) => {
                let bytes = context.source.read(range).await?;
                catch_damage(|| Sbbf::from_bytes(&bytes).ok()).ok().flatten().filter(|filter| filter.num_blocks() > 0)
            }
            None => None,
        };
        filters.insert(leaf, filter.filter(|filter| filter.num_blocks() > 0));
    }
    if !filters.is_empty() {
        plan.residual = without(&plan.residual, &mut |column, values| {
            let Some(leaf) = leaf_of(context, column) else { return false };
            let physical = group.column(leaf).column_type();
            let Some(Some(filter)) = filters.get(&leaf) else { return false };
            values.iter().all(|value| may_hold(filter, value, physical) == Some(false))
        });
    }
    Ok(())
}

/// `predicate`, with each test for equality made false if `are_absent` says so of its values.
fn without(predicate: &Predicate, are_absent: &mut impl FnMut(&Column, &[Value]) -> bool) -> Predicate {
    let (column, values) = match predicate {
        Predicate::And(operands) => return Predicate::and(operands.iter().map(|operand| without(operand, are_absent))),
        Predicate::Or(operands) => return Predicate::or(operands.iter().map(|operand| without(operand, are_absent))),
        Predicate::Test(column, Test::Compare(Op::Eq, value)) => (column, std::slice::from_ref(value)),
        Predicate::Test(column, Test::In { values, negated: false }) if values.len() <= MAX_VALUES => {
            (column, &values[..])
        }
        _ => return predicate.clone(),
    };
    if are_absent(column, values) { Predicate::constant(false) } else { predicate.clone() }
}

/// The leaf whose bloom filter can answer for `column`. A filter holds the stored values, so there is one only if those
/// need no conversion.
fn leaf_of(context: &FileContext, column: &Column) -> Option<usize> {
    let Shape::Leaf(leaf) = context.layout.shape(column)? else { return None };
    let may_be_rebased =
        context.hybrid.applies(false) && matches!(leaf.decoded, DataType::Date32 | DataType::Timestamp(..));
    (leaf.decoded == column.kind.arrow_type() && !may_be_rebased && column.char_length.is_none()).then_some(leaf.index)
}

/// Whether the filter may hold `value`. Returns `None` if it cannot tell, as for floats, whose equal values can differ
/// in their bytes.
fn may_hold(filter: &Sbbf, value: &Value, physical: Physical) -> Option<bool> {
    match (value, physical) {
        (Value::Int(value), Physical::INT32) => Some(filter.check(&i32::try_from(*value).ok()?)),
        (Value::Int(value), Physical::INT64) => Some(filter.check(&i64::try_from(*value).ok()?)),
        (Value::Bytes(value), Physical::BYTE_ARRAY) => Some(filter.check(&value[..])),
        _ => None,
    }
}

/// The byte range of a bloom filter. Older writers give no `len` in the footer, so then its header is read.
async fn locate(context: &FileContext, start: u64, len: Option<i32>) -> Result<Option<Range<u64>>> {
    let within = |len: u64| Some(start..start.checked_add(len)?).filter(|range| range.end <= context.source.len());
    let (None, Some(header)) = (len, within(HEADER_BYTES)) else {
        return Ok(len.and_then(|len| within(len.try_into().ok()?)));
    };
    let bytes = context.source.read(header).await?;
    let mut reader = Reader(&bytes);
    let bits = reader.numbers(|_, _| ()).and_then(|numbers| u64::try_from(numbers[1]?).ok());
    Ok(bits.and_then(|bits| within(HEADER_BYTES - reader.0.len() as u64 + bits)))
}
