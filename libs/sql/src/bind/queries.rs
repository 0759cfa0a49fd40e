//! Binds a whole query: `WITH`, set operations, `VALUES` and `LIMIT`.

use std::rc::Rc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Operator, Union, binary_expr};
use deltasplit_common::{Error, Result};
use sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier, Spanned};
use sqlparser::tokenizer::Span;

use super::binder::{Binder, unsupported};
use super::scope::{Named, Relation, Scope};
use crate::errors::Ours;
use crate::functions::collections::make_struct;
use crate::typed::Typed;
use crate::types::Kind;
use crate::value::Value;

impl Binder<'_> {
    pub fn query(&mut self, query: &ast::Query, outer: &Scope) -> Result<Relation> {
        self.count_relation()?;
        if query.fetch.is_some()
            || !query.locks.is_empty()
            || query.for_clause.is_some()
            || !query.pipe_operators.is_empty()
        {
            return Err(unsupported("FETCH, FOR or |>"));
        } else if query.with.as_ref().is_some_and(|with| with.recursive) {
            return Err(unsupported("WITH RECURSIVE"));
        }
        let in_sight = self.with_queries.len();
        self.with_queries.extend(query.with.iter().flat_map(|with| &with.cte_tables).cloned().map(Rc::new));
        let relation = self.within(Span::empty, |binder| match (&*query.body, &query.order_by) {
            (SetExpr::Select(select), order) => binder.select(select, order.as_ref(), outer),
            (body, None) => binder.body(body, outer),
            (body, order) => {
                let Relation { plan, columns } = binder.body(body, outer)?;
                let keys = binder.sort_keys(order.as_ref(), &columns, &Scope::before(&columns, outer))?;
                binder.sorted(plan, columns, keys, false)
            }
        });
        self.with_queries.truncate(in_sight);
        let Relation { plan, columns } = relation?;
        let plan = match &query.limit_clause {
            None => plan,
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                let skipped = offset.as_ref().map_or(Ok(0), |offset| self.row_count(&offset.value))?;
                let limit = limit.as_ref().map(|limit| self.row_count(limit)).transpose()?;
                LogicalPlanBuilder::from(plan).limit(skipped, limit).and_then(LogicalPlanBuilder::build).ours()?
            }
            Some(other) => return Err(unsupported(other)),
        };
        Ok(Relation { plan, columns })
    }

    fn row_count(&mut self, expr: &ast::Expr) -> Result<usize> {
        if self.infers(expr, &Kind::Int) {
            return Ok(1);
        }
        let count = self.expr(expr, &Scope::default())?;
        self.within(
            || expr.span(),
            |_| match (count.kind.is_integral() || count.kind == Kind::String, count.cast(&Kind::Long)?.constant()) {
                (true, Some(Value::Int(count @ 0..))) => Ok(count.min(i64::MAX / 4) as usize),
                _ => Err(Error::request("LIMIT and OFFSET take a whole number of at least 0")),
            },
        )
    }

    fn body(&mut self, body: &SetExpr, outer: &Scope) -> Result<Relation> {
        self.count_relation()?;
        match body {
            SetExpr::Select(select) => self.select(select, None, outer),
            SetExpr::Query(query) => self.query(query, outer),
            SetExpr::Values(values) => self.values(values, &mut |binder, _, expr| binder.expr(expr, &Scope::default())),
            SetExpr::SetOperation {
                left,
                op,
                set_quantifier: all @ (SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None),
                right,
            } => {
                let (left, right) = (self.body(left, outer)?, self.body(right, outer)?);
                self.set_operation(left, *op, *all == SetQuantifier::All, right)
            }
            other => Err(unsupported(other)),
        }
    }

    /// The rows are one constant array, which is exploded. `bind` is given each value with the number of its column.
    pub(super) fn values(
        &mut self,
        values: &ast::Values,
        bind: &mut dyn FnMut(&mut Self, usize, &ast::Expr) -> Result<Typed>,
    ) -> Result<Relation> {
        let mut rows = Vec::new();
        for row in &values.rows {
            rows.push(
                row.content.iter().enumerate().map(|(at, value)| bind(self, at, value)).collect::<Result<Vec<_>>>()?,
            );
            if rows[0].len() != row.content.len() {
                return Err(Error::request(format_args!("row {} of VALUES is not as long as the first", rows.len())));
            }
        }
        let width = rows.first().map_or(0, Vec::len);
        let kinds =
            (0..width).map(|at| Kind::common_of(rows.iter().map(|row| &row[at].kind))).collect::<Result<Vec<_>>>()?;
        let record = |row: Vec<Typed>| {
            let field =
                |(at, (value, kind)): (usize, (Typed, &Kind))| Ok((format!("col{}", at + 1), value.cast(kind)?));
            make_struct(row.into_iter().zip(&kinds).enumerate().map(field).collect::<Result<_>>()?)
        };
        let all = self.call("array", rows.into_iter().map(record).collect::<Result<_>>()?)?;
        let mut one_row = self.from(&[], &Scope::default())?;
        let columns = self.unnest(&mut one_row, all, false, &[])?;
        self.project(one_row.plan, columns)
    }

    fn set_operation(
        &mut self,
        left: Relation,
        operator: SetOperator,
        keeps_repeats: bool,
        right: Relation,
    ) -> Result<Relation> {
        if left.columns.len() != right.columns.len() {
            return Err(Error::request(format_args!(
                "the sides of {operator} have {} and {} columns; give them the same",
                left.columns.len(),
                right.columns.len()
            )));
        }
        let common = |(a, b): (&Named, &Named)| {
            Kind::common_of([&a.value.kind, &b.value.kind])
                .map_err(|error| error.context(format_args!("{operator} of {}", a.name)))
        };
        let kinds = left.columns.iter().zip(&right.columns).map(common).collect::<Result<Vec<_>>>()?;
        let compares = !keeps_repeats || operator != SetOperator::Union;
        let comparable = |value: Typed| if compares { value.canonical() } else { value };
        if compares {
            kinds.iter().try_for_each(Kind::check_ordered)?;
        }
        let mut aligned = |side: Relation| {
            let values = side
                .columns
                .iter()
                .zip(&kinds)
                .map(|(column, kind)| Ok((column.name.as_str(), comparable(column.value.clone().cast(kind)?))));
            let (plan, values) = self.extend(side.plan, values.collect::<Result<_>>()?)?;
            self.project(
                plan,
                side.columns.iter().zip(values).map(|(column, value)| Named::new(&column.name, value)).collect(),
            )
        };
        let (left, right) = (aligned(left)?, aligned(right)?);
        let columns = left.columns.clone();
        let plan = match operator {
            SetOperator::Union => {
                LogicalPlan::Union(Union::try_new_with_loose_types(vec![left.plan.into(), right.plan.into()]).ours()?)
            }
            _ => {
                let ((left, left_keys), (right, right_keys)) =
                    (self.match_keys(left, keeps_repeats)?, self.match_keys(right, keeps_repeats)?);
                let same =
                    left_keys.into_iter().zip(right_keys).map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b));
                let kind = if operator == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
                let joined =
                    LogicalPlanBuilder::from(left).join_on(right, kind, same).and_then(LogicalPlanBuilder::build);
                self.project(joined.ours()?, columns.clone())?.plan
            }
        };
        let plan = if keeps_repeats {
            plan
        } else {
            LogicalPlanBuilder::from(plan).distinct().and_then(LogicalPlanBuilder::build).ours()?
        };
        Ok(Relation { plan, columns })
    }

    /// What a row is matched by. If repeats count, each has a number, so that the n-th matches only the n-th.
    fn match_keys(&mut self, side: Relation, keeps_repeats: bool) -> Result<(LogicalPlan, Vec<Expr>)> {
        let mut keys: Vec<_> = side.columns.into_iter().map(|column| column.value.expr).collect();
        if !keeps_repeats {
            return Ok((side.plan, keys));
        }
        let mut number =
            datafusion::functions_window::expr_fn::row_number().partition_by(keys.clone()).build().ours()?;
        let plan = self.windows(side.plan, &mut [&mut number])?;
        keys.push(number);
        Ok((plan, keys))
    }
}
