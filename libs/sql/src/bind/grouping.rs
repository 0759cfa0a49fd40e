//! Moves aggregates and window functions out of a query's expressions, into the plan below them.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, LogicalPlanBuilder};
use deltasplit_common::{Error, Result};
use sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};

use super::binder::{Binder, unsupported};
use super::scope::{Named, Scope};
use crate::errors::Ours;
use crate::typed::Typed;

const MAX_GROUPING_SETS: usize = 4096;

/// What rows are grouped by.
#[derive(Default)]
pub struct Grouping {
    pub keys: Vec<Typed>,
    /// Each lists positions in `keys`. A plain `GROUP BY` has one.
    sets: Vec<Vec<usize>>,
}

pub fn finds(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}

pub fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(_))
}

pub fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::WindowFunction(_))
}

pub fn check_row_wise(expr: &Expr, clause: &str) -> Result<()> {
    match finds(expr, |part| is_aggregate(part) || is_window(part)) {
        true => Err(Error::request(format_args!(
            "{clause} cannot hold an aggregate or a window function; compute it in a subquery"
        ))),
        false => Ok(()),
    }
}

/// The item of `SELECT` that a plain number in `GROUP BY` or `ORDER BY` stands for.
pub fn by_position(expr: &ast::Expr, items: &[Named]) -> Result<Option<Typed>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = expr else {
        return Ok(None);
    };
    let Ok(position) = digits.parse::<usize>() else { return Ok(None) };
    let item = items.get(position.wrapping_sub(1));
    item.map(|item| Some(item.value.clone())).ok_or_else(|| {
        Error::request(format_args!("SELECT has no item {position}; they count from 1 to {}", items.len()))
    })
}

/// Replaces the outermost parts for which `replacement` gives something.
fn replace(exprs: &mut [&mut Expr], mut replacement: impl FnMut(&Expr) -> Option<Column>) -> Result<()> {
    for expr in exprs {
        let replaced = std::mem::take(*expr).transform_down(|part| {
            Ok(match replacement(&part) {
                Some(column) => Transformed::new(column.into(), true, TreeNodeRecursion::Jump),
                None => Transformed::no(part),
            })
        });
        **expr = replaced.ours()?.data;
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn grouping(&mut self, clause: &GroupByExpr, items: &[Named], scope: &Scope) -> Result<Grouping> {
        let mut grouping = Grouping { keys: Vec::new(), sets: vec![Vec::new()] };
        let (parts, modifiers) = match clause {
            GroupByExpr::Expressions(parts, modifiers) => (parts, modifiers),
            GroupByExpr::All(_) => {
                let is_key =
                    |item: &&Named| !finds(&item.value.expr, is_aggregate) && item.value.expr.any_column_refs();
                let all = items
                    .iter()
                    .filter(is_key)
                    .map(|item| grouping.position(item.value.clone()))
                    .collect::<Result<_>>()?;
                return Ok(Grouping { sets: vec![all], ..grouping });
            }
        };
        let each_alone = || parts.iter().map(|part| vec![part.clone()]).collect();
        let parts = match &modifiers[..] {
            [] => parts.clone(),
            [GroupByWithModifier::Rollup] => vec![ast::Expr::Rollup(each_alone())],
            [GroupByWithModifier::Cube] => vec![ast::Expr::Cube(each_alone())],
            [GroupByWithModifier::GroupingSets(sets)] => vec![sets.clone()],
            _ => return Err(unsupported(clause)),
        };
        for part in &parts {
            let lists = match part {
                ast::Expr::Rollup(lists) | ast::Expr::Cube(lists) | ast::Expr::GroupingSets(lists) => lists.clone(),
                ast::Expr::Tuple(keys) => vec![keys.clone()],
                key => vec![vec![key.clone()]],
            };
            let mut position = |key: &ast::Expr| {
                grouping.position(by_position(key, items)?.map_or_else(|| self.expr(key, scope), Ok)?)
            };
            let lists =
                lists.iter().map(|list| list.iter().map(&mut position).collect()).collect::<Result<Vec<Vec<_>>>>()?;
            let sets: Vec<Vec<usize>> = match part {
                ast::Expr::Rollup(_) => (0..=lists.len()).rev().map(|count| lists[..count].concat()).collect(),
                ast::Expr::Cube(_) => (0..1usize << lists.len().min(13))
                    .map(|chosen| {
                        lists
                            .iter()
                            .take(13)
                            .enumerate()
                            .filter(|(at, _)| chosen >> at & 1 == 1)
                            .flat_map(|(_, list)| list.clone())
                            .collect()
                    })
                    .collect(),
                _ => lists,
            };
            if sets.len() * grouping.sets.len() > MAX_GROUPING_SETS {
                return Err(Error::request(format_args!(
                    "GROUP BY has more than the limit of {MAX_GROUPING_SETS} grouping sets"
                )));
            }
            grouping.sets =
                grouping.sets.iter().flat_map(|earlier| sets.iter().map(|set| [&earlier[..], set].concat())).collect();
        }
        Ok(grouping)
    }

    /// Groups `input`, and restates `exprs` over the groups.
    pub(super) fn aggregate(
        &mut self,
        input: LogicalPlan,
        grouping: Grouping,
        exprs: &mut [&mut Expr],
    ) -> Result<LogicalPlan> {
        // A grouping set blanks its keys, so it needs copies apart from the columns that are aggregated.
        let is_plain = grouping.sets.len() == 1
            && grouping.keys.iter().all(|key| key.clone().canonical().expr.try_as_col().is_some());
        let (input, columns) = match is_plain {
            true => (input, grouping.keys.clone()),
            false => self.extend(input, grouping.keys.iter().map(|key| ("key", key.clone().canonical())).collect())?,
        };
        let key_of = |part: &Expr| {
            grouping.keys.iter().position(|key| key.expr == *part).and_then(|at| columns[at].expr.try_as_col().cloned())
        };
        let mut aggregates: Vec<(Expr, String)> = Vec::new();
        replace(exprs, |part| match part {
            Expr::AggregateFunction(call) => {
                let at = aggregates.iter().position(|(known, _)| known == part).unwrap_or_else(|| {
                    aggregates.push((part.clone(), self.fresh_name(call.func.name())));
                    aggregates.len() - 1
                });
                Some(Column::from_name(&aggregates[at].1))
            }
            Expr::Literal(..) if grouping.sets.len() == 1 => None,
            _ => key_of(part),
        })?;
        for (aggregate, _) in &mut aggregates {
            let Expr::AggregateFunction(call) = aggregate else { continue };
            call.params.args.iter().try_for_each(|argument| check_row_wise(argument, "an aggregate"))?;
            if call.func.name() == "grouping" {
                replace(&mut Vec::from_iter(&mut call.params.args), key_of)?;
            }
        }
        let set = |set: &Vec<usize>| {
            Vec::from_iter(std::collections::BTreeSet::from_iter(set).into_iter().map(|at| columns[*at].expr.clone()))
        };
        let groups = match &grouping.sets[..] {
            [only] => set(only),
            sets => vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(set).collect()))],
        };
        let aggregates = aggregates.into_iter().map(|(aggregate, name)| aggregate.alias(name)).collect();
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(input.into(), groups, aggregates).ours()?);
        match exprs
            .iter()
            .filter_map(|expr| expr.column_refs().into_iter().filter(|column| !plan.schema().has_column(column)).min())
            .next()
        {
            Some(column) => {
                let name = column.name.rsplit_once('#').unwrap_or_default().0;
                Err(Error::request(format_args!(
                    "{name} is neither grouped nor aggregated; add it to GROUP BY, or use any_value({name})"
                )))
            }
            None => Ok(plan),
        }
    }

    /// Computes the window functions in `exprs`, and restates those over the results.
    pub(super) fn windows(&mut self, input: LogicalPlan, exprs: &mut [&mut Expr]) -> Result<LogicalPlan> {
        let mut windows: Vec<(Expr, String)> = Vec::new();
        replace(exprs, |part| {
            let Expr::WindowFunction(call) = part else { return None };
            let at = windows.iter().position(|(known, _)| known == part).unwrap_or_else(|| {
                windows.push((part.clone(), self.fresh_name(call.fun.name())));
                windows.len() - 1
            });
            Some(Column::from_name(&windows[at].1))
        })?;
        if windows.iter().any(|(window, _)| finds(window, |part| is_window(part) && part != window)) {
            return Err(Error::request("a window function cannot hold another; compute that in a subquery"));
        }
        windows.into_iter().try_fold(input, |input, (window, name)| {
            LogicalPlanBuilder::from(input).window([window.alias(name)]).and_then(LogicalPlanBuilder::build).ours()
        })
    }
}

impl Grouping {
    fn position(&mut self, key: Typed) -> Result<usize> {
        key.kind.check_ordered()?;
        check_row_wise(&key.expr, "GROUP BY")?;
        let known = self.keys.iter().position(|known| known.expr == key.expr);
        Ok(known.unwrap_or_else(|| (self.keys.push(key), self.keys.len() - 1).1))
    }
}
