//! Orders joins so that few rows pass between them, and hashes the smaller side of each.
//!
//! DataFusion joins tables in the order of the text, and always hashes the left side.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};
use deltasplit_proto::Estimates;

use super::estimates::Estimate;

/// The search looks at every pair in each round.
const MAX_ORDERED: usize = 16;

/// Tables that inner joins connect, which can therefore be joined in any order.
#[derive(Default)]
struct Joined {
    inputs: Vec<LogicalPlan>,
    keys: Vec<(Expr, Expr)>,
    conditions: Vec<Expr>,
}

pub fn reorder(plan: LogicalPlan, tables: &[Estimates]) -> Result<LogicalPlan> {
    let columns: Vec<_> = plan.schema().columns().into_iter().map(Expr::Column).collect();
    let (mut joined, is_inner) = (Joined::default(), as_inner(&plan).is_some());
    if is_inner {
        joined.add(&plan);
    }
    let ordered = if (2..=MAX_ORDERED).contains(&joined.inputs.len()) {
        joined.inputs = joined.inputs.into_iter().map(|input| reorder(input, tables)).collect::<Result<_>>()?;
        joined.order(tables)?
    } else {
        let mut within = |part| reorder(part, tables).map(Transformed::yes);
        let in_subquery =
            |subquery: LogicalPlan| subquery.map_children(|part| reorder(part, tables).map(Transformed::yes));
        match plan.map_subqueries(in_subquery)?.data.map_children(&mut within)?.data {
            LogicalPlan::Join(join) => smaller_side_first(join, tables)?,
            other => return Ok(other),
        }
    };
    Projection::try_new(columns, ordered.into()).map(LogicalPlan::Projection)
}

fn as_inner(plan: &LogicalPlan) -> Option<&Join> {
    let LogicalPlan::Join(join) = plan else { return None };
    let is_repeatable = !join.filter.as_ref().is_some_and(Expr::is_volatile);
    (join.join_type == JoinType::Inner && join.null_equality == NullEquality::NullEqualsNothing && is_repeatable)
        .then_some(join)
}

fn has(plan: &LogicalPlan, expr: &Expr) -> bool {
    expr.column_refs().into_iter().all(|column| plan.schema().has_column(column))
}

fn smaller_side_first(join: Join, tables: &[Estimates]) -> Result<LogicalPlan> {
    let [left, right] = [&join.left, &join.right].map(|side| Estimate::of(side, tables).rows);
    // With sides alike, the kinds that stream their result are the better ones.
    let is_left_kind = matches!(join.join_type, JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti);
    if join.null_aware
        || matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark)
        || left < right
        || (left == right && !is_left_kind)
    {
        return Ok(LogicalPlan::Join(join));
    }
    let keys = join.on.into_iter().map(|(left, right)| (right, left)).collect();
    Join::try_new(
        join.right,
        join.left,
        keys,
        join.filter,
        join.join_type.swap(),
        JoinConstraint::On,
        join.null_equality,
        false,
    )
    .map(LogicalPlan::Join)
}

impl Joined {
    fn add(&mut self, plan: &LogicalPlan) {
        match (plan, as_inner(plan)) {
            (_, Some(join)) => {
                self.keys.extend(join.on.iter().cloned());
                self.conditions.extend(join.filter.clone().map(split_conjunction_owned).unwrap_or_default());
                [&join.left, &join.right].into_iter().for_each(|side| self.add(side));
            }
            (LogicalPlan::Projection(only_drops), _)
                if only_drops.expr.iter().all(|expr| expr.try_as_col().is_some())
                    && as_inner(&only_drops.input).is_some() =>
            {
                self.add(&only_drops.input);
            }
            _ => self.inputs.push(plan.clone()),
        }
    }

    /// The keys between two inputs, with that of `left` first in each.
    fn keys_between(&self, left: &LogicalPlan, right: &LogicalPlan) -> Vec<(Expr, Expr)> {
        let both_ways = self.keys.iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        both_ways.filter(|(a, b)| has(left, a) && has(right, b)).map(|(a, b)| (a.clone(), b.clone())).collect()
    }

    /// Keeps joining the two inputs that give the fewest rows.
    fn order(mut self, tables: &[Estimates]) -> Result<LogicalPlan> {
        let mut parts: Vec<_> =
            std::mem::take(&mut self.inputs).into_iter().map(|input| (Estimate::of(&input, tables), input)).collect();
        loop {
            let pairs = (0..parts.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
            let cost = |(first, second): &(usize, usize)| {
                let keys = self.keys_between(&parts[*first].1, &parts[*second].1);
                (keys.is_empty(), parts[*first].0.join(&parts[*second].0, &keys).rows as u64)
            };
            let Some((first, second)) = pairs.min_by_key(cost) else { return Ok(parts.remove(0).1) };
            let (mut right, mut left) = (parts.remove(second), parts.remove(first));
            if left.0.rows > right.0.rows {
                std::mem::swap(&mut left, &mut right);
            }
            let keys = self.keys_between(&left.1, &right.1);
            self.keys
                .retain(|(a, b)| !keys.iter().any(|(left, right)| (a, b) == (left, right) || (b, a) == (left, right)));
            let is_ready = |expr: &Expr| {
                expr.column_refs()
                    .into_iter()
                    .all(|column| left.1.schema().has_column(column) || right.1.schema().has_column(column))
            };
            // A key whose own columns come from both sides is only a condition.
            let mixed = self.keys.extract_if(.., |(a, b)| is_ready(a) && is_ready(b)).map(|(a, b)| a.eq(b));
            let filter = conjunction(mixed.chain(self.conditions.extract_if(.., |condition| is_ready(condition))));
            let estimate = left.0.join(&right.0, &keys);
            let join = Join::try_new(
                Arc::new(left.1),
                Arc::new(right.1),
                keys,
                filter,
                JoinType::Inner,
                JoinConstraint::On,
                NullEquality::NullEqualsNothing,
                false,
            )?;
            parts.push((estimate, LogicalPlan::Join(join)));
        }
    }
}
