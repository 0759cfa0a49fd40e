//! Turns correlated subqueries into joins, for the forms that DataFusion cannot.
//!
//! The subquery is computed at once for every distinct value of the outer columns that it uses, which is its *domain*,
//! and the result is joined back on those columns. (Neumann and Kemper, "Unnesting Arbitrary Queries", 2015.)

use std::collections::BTreeSet;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, Result, not_impl_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value, max};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, FetchType, Limit, LogicalPlan, LogicalPlanBuilder, Operator, Projection,
    SkipType, Union, Window, binary_expr, lit, when,
};

use crate::errors::bad_value;
use crate::logic::junction;
use crate::ordering::with_sort_keys;
use crate::typed::Typed;
use crate::types::Kind;

/// Whether the plan has a subquery that cannot be run as it is.
pub fn has_unjoined_subquery(plan: &LogicalPlan) -> bool {
    // DataFusion takes a column from two levels out for one of the next level, and leaves a plan that lacks it.
    let lacks_column = |node: &LogicalPlan| {
        let is_given = |column| node.inputs().iter().any(|input| input.schema().has_column(column));
        let all = node.expressions();
        Ok(matches!(node, LogicalPlan::Join(_) | LogicalPlan::Filter(_))
            && !all.iter().flat_map(Expr::column_refs).all(is_given))
    };
    any_part(plan, &mut |part| matches!(part, Expr::OuterReferenceColumn(..) | Expr::Exists(_) | Expr::InSubquery(_)))
        || plan.exists(lacks_column).unwrap_or(true)
}

pub fn decorrelate(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = Names::default();
    let rewritten = plan.transform_up_with_subqueries(|node| {
        if !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Projection(_)) {
            return Ok(Transformed::no(node));
        }
        let (outer, columns) = (node.inputs()[0].clone(), node.schema().columns());
        let mut input = outer.clone();
        let mut restated = |expr: Expr| Ok(expr.transform_up(|part| names.join(part, &outer, &mut input))?.data);
        let mut all = node.expressions().into_iter().map(&mut restated).collect::<Result<Vec<_>>>()?;
        Ok(Transformed::yes(match node {
            LogicalPlan::Filter(_) => {
                LogicalPlanBuilder::from(input).filter(all.remove(0))?.project(columns)?.build()?
            }
            _ => LogicalPlan::Projection(Projection::try_new(all, input.into())?),
        }))
    });
    Ok(rewritten?.data)
}

fn any_part(plan: &LogicalPlan, test: &mut dyn FnMut(&Expr) -> bool) -> bool {
    let mut found = false;
    _ = plan.apply_with_subqueries(|node| {
        found |= node.expressions().iter().any(|expr| expr.exists(|part| Ok(test(part))).unwrap_or(true));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

fn outer_columns(plan: &LogicalPlan) -> BTreeSet<Column> {
    let mut columns = BTreeSet::new();
    any_part(plan, &mut |part| {
        if let Expr::OuterReferenceColumn(_, column) = part {
            columns.insert(column.clone());
        }
        false
    });
    columns
}

fn with_input(node: LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    node.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.recompute_schema()
}

fn exprs(columns: &[Column]) -> Vec<Expr> {
    columns.iter().cloned().map(Expr::Column).collect()
}

fn same(left: &[Column], right: &[Column]) -> Vec<Expr> {
    exprs(left).into_iter().zip(exprs(right)).map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b)).collect()
}

fn joined(left: LogicalPlan, right: LogicalPlan, kind: JoinType, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(left).join_on(right, kind, [junction(conditions, Operator::And)])?.build()
}

/// The part of `plan` that gives the same values of `columns` each time that it is run, and at least those of `plan`.
fn repeatable_source<'a>(plan: &'a LogicalPlan, columns: &[Column]) -> Result<&'a LogicalPlan> {
    let varies = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::Aggregate(_)))
    };
    if !plan.exists(varies)? && !any_part(plan, &mut |part| part.is_volatile_node()) {
        return Ok(plan);
    }
    let has_all = |input: &&LogicalPlan| columns.iter().all(|column| input.schema().has_column(column));
    let may_blank = matches!(plan, LogicalPlan::Union(_))
        || matches!(plan, LogicalPlan::Aggregate(groups) if matches!(groups.group_expr[..], [Expr::GroupingSet(_)]))
        || matches!(plan, LogicalPlan::Join(join) if join.join_type != JoinType::Inner);
    match plan.inputs().into_iter().find(has_all).filter(|_| !may_blank) {
        Some(input) => repeatable_source(input, columns),
        None => not_impl_err!("a subquery of this form uses a value from an aggregate, a window or rand"),
    }
}

#[derive(Default)]
struct Names(usize);

impl Names {
    fn fresh(&mut self) -> Column {
        self.0 += 1;
        Column::from_name(format!("subquery@{}", self.0))
    }

    /// If `part` is a correlated subquery, joins its result to `input`, and gives what stands for it there.
    fn join(&mut self, part: Expr, outer: &LogicalPlan, input: &mut LogicalPlan) -> Result<Transformed<Expr>> {
        let (Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })) = &part
        else {
            return Ok(Transformed::no(part));
        };
        let mut plan = LogicalPlan::clone(&subquery.subquery);
        if outer_columns(&plan).is_empty() {
            return Ok(Transformed::no(part));
        }
        if let Expr::InSubquery(InSubquery { expr, .. }) = &part {
            let sought = expr.clone().transform_up(|part| match part {
                Expr::Column(column) => {
                    let field = outer.schema().qualified_field_from_column(&column)?.1.clone();
                    Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
                }
                other => Ok(Transformed::no(other)),
            });
            let matches = exprs(&plan.schema().columns()).remove(0).eq(sought?.data);
            let rank = when(matches.clone(), lit(2)).when(matches.is_null(), lit(1)).otherwise(lit(0))?;
            plan = LogicalPlan::Projection(Projection::try_new(vec![rank.alias(self.fresh().name)], plan.into())?);
        }
        let item = exprs(&plan.schema().columns()).remove(0);
        // Any others belong to a query further out, whose turn comes later.
        let used = Vec::from_iter(outer_columns(&plan).into_iter().filter(|column| outer.schema().has_column(column)));
        let source = repeatable_source(outer, &used)?;
        let (rows, keys) = Domain { source, used: &used, names: self }.apply(&plan)?;

        let (found, value) = (self.fresh(), self.fresh());
        let mut aggregates = vec![count(lit(1)).alias(&found.name)];
        let (found, picked) = (Expr::Column(found), Expr::Column(value.clone()));
        let (result, negated) = match part {
            Expr::Exists(Exists { negated, .. }) => (found.gt(lit(0i64)).is_true(), negated),
            Expr::InSubquery(InSubquery { negated, .. }) => {
                aggregates.push(max(item).alias(value.name));
                let is_known = binary_expr(picked.clone(), Operator::IsDistinctFrom, lit(1));
                (when(is_known, picked.eq(lit(2)).is_true()).end()?, negated)
            }
            _ => {
                aggregates.push(first_value(item, Vec::new()).alias(value.name));
                (when(at_most_one(found), picked).end()?, false)
            }
        };
        let results = LogicalPlan::Aggregate(Aggregate::try_new(rows.into(), exprs(&keys), aggregates)?);
        *input = joined(std::mem::take(input), results, JoinType::Left, same(&used, &keys))?;
        Ok(Transformed::yes(if negated { !result } else { result }))
    }
}

fn at_most_one(rows: Expr) -> Expr {
    let check = Typed::by_row("at_most_one", vec![Typed::new(rows, Kind::Long)], Kind::Boolean, |a| match a[0].int() {
        ..=1 => Ok(true.into()),
        _ => Err(bad_value("a subquery that stands for one value gave several rows; aggregate them, or add LIMIT 1")),
    });
    check.expr
}

struct Domain<'a> {
    source: &'a LogicalPlan,
    used: &'a [Column],
    names: &'a mut Names,
}

impl Domain<'_> {
    /// A copy of the domain, and its columns.
    fn rows(&mut self) -> Result<(LogicalPlan, Vec<Column>)> {
        if self.used.is_empty() {
            return Ok((LogicalPlanBuilder::empty(true).build()?, Vec::new()));
        }
        let keys: Vec<_> = self.used.iter().map(|_| self.names.fresh()).collect();
        let renamed = exprs(self.used).into_iter().zip(&keys).map(|(used, key)| used.alias(&key.name));
        Ok((LogicalPlanBuilder::from(self.source.clone()).project(renamed)?.distinct()?.build()?, keys))
    }

    fn is_used_by(&self, plan: &LogicalPlan) -> bool {
        outer_columns(plan).iter().any(|column| self.used.contains(column))
    }

    fn restated(&self, expr: Expr, keys: &[Column]) -> Result<Transformed<Expr>> {
        expr.transform_up(|part| match &part {
            Expr::OuterReferenceColumn(_, column)
                if let Some(at) = self.used.iter().position(|used| used == column) =>
            {
                Ok(Transformed::yes(keys[at].clone().into()))
            }
            _ => Ok(Transformed::no(part)),
        })
    }

    fn all_restated(&self, all: &[Expr], keys: &[Column]) -> Result<Vec<Expr>> {
        all.iter().map(|expr| Ok(self.restated(expr.clone(), keys)?.data)).collect()
    }

    /// The rows of `plan` for each value of the domain, and the columns that say which value that is.
    fn apply(&mut self, plan: &LogicalPlan) -> Result<(LogicalPlan, Vec<Column>)> {
        if !self.is_used_by(plan) {
            let (domain, keys) = self.rows()?;
            return Ok((LogicalPlanBuilder::from(domain).cross_join(plan.clone())?.build()?, keys));
        }
        match plan {
            LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Distinct(_) | LogicalPlan::Unnest(_) => {
                let (input, keys) = self.apply(plan.inputs()[0])?;
                Ok((with_input(plan.clone().map_expressions(|expr| self.restated(expr, &keys))?.data, input)?, keys))
            }
            LogicalPlan::Projection(projection) => {
                let (input, keys) = self.apply(&projection.input)?;
                let all = [self.all_restated(&projection.expr, &keys)?, exprs(&keys)].concat();
                Ok((LogicalPlan::Projection(Projection::try_new(all, input.into())?), keys))
            }
            LogicalPlan::Window(window) => {
                let (input, keys) = self.apply(&window.input)?;
                let partitioned = |expr: Expr| {
                    let with_keys = expr.transform_up(|mut part| {
                        if let Expr::WindowFunction(call) = &mut part {
                            call.params.partition_by.extend(exprs(&keys));
                        }
                        Ok(Transformed::yes(part))
                    });
                    with_keys.map(|expr| expr.data)
                };
                let all = self.all_restated(&window.window_expr, &keys)?.into_iter().map(partitioned);
                Ok((LogicalPlan::Window(Window::try_new(all.collect::<Result<_>>()?, input.into())?), keys))
            }
            LogicalPlan::Aggregate(aggregate) if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
                self.aggregate(aggregate)
            }
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Join(join) if join.join_type != JoinType::Full => {
                let ((left, left_keys), (right, right_keys)) = (self.apply(&join.left)?, self.apply(&join.right)?);
                let conditions =
                    [same(&left_keys, &right_keys), self.all_restated(join.filter.as_slice(), &left_keys)?];
                let keys = if join.join_type == JoinType::Right { right_keys } else { left_keys };
                Ok((joined(left, right, join.join_type, conditions.concat())?, keys))
            }
            LogicalPlan::Union(union) => {
                let sides = union.inputs.iter().map(|side| self.apply(side)).collect::<Result<Vec<_>>>()?;
                let keys = sides[0].1.clone();
                let last_keys = |((side, keys), own): ((LogicalPlan, Vec<Column>), &std::sync::Arc<LogicalPlan>)| {
                    Ok(LogicalPlanBuilder::from(side).project([own.schema().columns(), keys].concat())?.build()?.into())
                };
                let sides = sides.into_iter().zip(&union.inputs).map(last_keys).collect::<Result<_>>()?;
                Ok((LogicalPlan::Union(Union::try_new_with_loose_types(sides)?), keys))
            }
            _ => not_impl_err!("a correlated subquery has a full join or grouping sets"),
        }
    }

    fn aggregate(&mut self, aggregate: &Aggregate) -> Result<(LogicalPlan, Vec<Column>)> {
        let (input, keys) = self.apply(&aggregate.input)?;
        let groups = [self.all_restated(&aggregate.group_expr, &keys)?, exprs(&keys)].concat();
        let values = self.all_restated(&aggregate.aggr_expr, &keys)?;
        let grouped = LogicalPlan::Aggregate(Aggregate::try_new(input.into(), groups, values)?);
        if !aggregate.group_expr.is_empty() {
            return Ok((grouped, keys));
        }
        // Without GROUP BY, no rows give one: counts of 0, and otherwise nulls.
        let (domain, all_keys) = self.rows()?;
        let filled = |(column, call): (Column, &Expr)| match call.clone().unalias() {
            Expr::AggregateFunction(call) if call.func.name() == "count" => {
                let value = Expr::Column(column.clone());
                Ok(when(value.clone().is_null(), lit(0i64)).otherwise(value)?.alias(column.name))
            }
            _ => Ok(column.into()),
        };
        let values = aggregate.schema.columns().into_iter().zip(&aggregate.aggr_expr).map(filled);
        let all = [values.collect::<Result<_>>()?, exprs(&all_keys)].concat();
        let rows = joined(domain, grouped, JoinType::Left, same(&all_keys, &keys))?;
        Ok((LogicalPlan::Projection(Projection::try_new(all, rows.into())?), all_keys))
    }

    fn limit(&mut self, limit: &Limit) -> Result<(LogicalPlan, Vec<Column>)> {
        let (SkipType::Literal(skipped), FetchType::Literal(kept)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return not_impl_err!("a limit is no constant");
        };
        let (input, order) = with_sort_keys(&limit.input)?;
        let ((input, keys), number) = (self.apply(&input)?, self.names.fresh());
        let numbered = row_number().partition_by(exprs(&keys)).order_by(order).build()?.alias(&number.name);
        let last = kept.map_or(u64::MAX, |kept| (skipped + kept) as u64);
        let plan = LogicalPlanBuilder::from(input)
            .window([numbered])?
            .filter(Expr::Column(number).between(lit(skipped as u64 + 1), lit(last)))?
            .project([limit.input.schema().columns(), keys.clone()].concat())?;
        Ok((plan.build()?, keys))
    }
}
