//! Binds `FROM`: tables, subqueries and joins.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinType, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Operator};
use deltasplit_common::schema::{self, Schema, Type};
use deltasplit_common::{Error, Result, names};
use sqlparser::ast::{self, JoinConstraint, JoinOperator, Spanned, TableFactor, TableVersion};
use sqlparser::tokenizer::Span;

use super::binder::{Binder, unsupported};
use super::calls::is_listed;
use super::grouping::check_row_wise;
use super::scope::{Named, Relation, Scope};
use crate::errors::Ours;
use crate::functions::collections::GENERATORS;
use crate::logic::{compare, junction};
use crate::source::Source;
use crate::syntax::{parts_of, place_of};
use crate::tables::{Place, TableRequest};
use crate::typed::Typed;
use crate::types::Kind;

impl Binder<'_> {
    pub(super) fn from(&mut self, tables: &[ast::TableWithJoins], outer: &Scope) -> Result<Relation> {
        let mut joined = None;
        for table in tables {
            let mut relation = self.join(joined, &table.relation, JoinType::Inner, &JoinConstraint::None, outer)?;
            for join in &table.joins {
                use JoinOperator::*;
                let (kind, constraint) = match &join.join_operator {
                    Join(constraint) | Inner(constraint) | CrossJoin(constraint) => (JoinType::Inner, constraint),
                    Left(constraint) | LeftOuter(constraint) => (JoinType::Left, constraint),
                    Right(constraint) | RightOuter(constraint) => (JoinType::Right, constraint),
                    FullOuter(constraint) => (JoinType::Full, constraint),
                    Semi(constraint) | LeftSemi(constraint) => (JoinType::LeftSemi, constraint),
                    Anti(constraint) | LeftAnti(constraint) => (JoinType::LeftAnti, constraint),
                    _ => return Err(unsupported(join)),
                };
                relation = self.join(Some(relation), &join.relation, kind, constraint, outer)?;
            }
            joined = Some(relation);
        }
        joined.map_or_else(
            || Ok(Relation { plan: LogicalPlanBuilder::empty(true).build().ours()?, columns: Vec::new() }),
            Ok,
        )
    }

    fn join(
        &mut self,
        left: Option<Relation>,
        right: &TableFactor,
        kind: JoinType,
        constraint: &JoinConstraint,
        outer: &Scope,
    ) -> Result<Relation> {
        if let TableFactor::Function { name, args, alias, .. }
        | TableFactor::Table { name, args: Some(ast::TableFunctionArgs { args, .. }), alias, .. } = right
            && let name = name.to_string().to_lowercase()
            && is_listed(&name, GENERATORS)
            && (kind, constraint) == (JoinType::Inner, &JoinConstraint::None)
        {
            let mut left = left.map_or_else(|| self.from(&[], outer), Ok)?;
            let columns = self.generate(&mut left, &name, args, false, &[], outer)?;
            left.columns.extend(aliased(columns, alias.as_ref())?);
            return Ok(left);
        }
        let place = || if let TableFactor::Table { name, .. } = right { name.span() } else { Span::empty() };
        let right = self.within(place, |binder| binder.factor(right, outer))?;
        let Some(left) = left else { return Ok(right) };
        let (left_count, mut columns) = (left.columns.len(), [left.columns, right.columns].concat());
        let shared: Vec<_> = match constraint {
            JoinConstraint::Using(names) => names.iter().map(|name| parts_of(name).join(".")).collect(),
            JoinConstraint::Natural => {
                let is_shared = |own: &&Named| {
                    !own.is_merged && columns[left_count..].iter().any(|other| other.is_called(&own.name))
                };
                columns[..left_count].iter().filter(is_shared).map(|column| column.name.clone()).collect()
            }
            _ => Vec::new(),
        };
        let (mut conditions, mut merged) = (Vec::new(), Vec::new());
        for name in &shared {
            let (of_left, of_right) = columns.split_at_mut(left_count);
            let (a, b) = (merge(of_left, name)?, merge(of_right, name)?);
            conditions.push(compare(a.clone(), Operator::Eq, b.clone())?.expr);
            merged.push((
                name.as_str(),
                match kind {
                    JoinType::Right => b,
                    JoinType::Full => self.call("coalesce", vec![a, b])?,
                    _ => a,
                },
            ));
        }
        if let JoinConstraint::On(condition) = constraint {
            conditions.push(self.condition(condition, &Scope::before(&columns, outer))?);
            check_row_wise(&conditions[0], "ON")?;
        }
        let builder = LogicalPlanBuilder::from(left.plan);
        let joined = match conditions.is_empty() && kind == JoinType::Inner {
            true => builder.cross_join(right.plan),
            false => builder.join_on(right.plan, kind, [junction(conditions, Operator::And)]),
        };
        let plan = joined.and_then(LogicalPlanBuilder::build).ours()?;
        if matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) {
            columns.truncate(left_count);
        }
        let (plan, merged) = if kind == JoinType::Full && !merged.is_empty() {
            self.extend(plan, merged)?
        } else {
            (plan, merged.into_iter().map(|(_, value)| value).collect())
        };
        Ok(Relation {
            plan,
            columns: shared.iter().zip(merged).map(|(name, value)| Named::new(name, value)).chain(columns).collect(),
        })
    }

    fn factor(&mut self, factor: &TableFactor, outer: &Scope) -> Result<Relation> {
        self.count_relation()?;
        let (relation, alias) = match factor {
            TableFactor::Table { name, alias, args, version, sample: None, with_hints, partitions, .. }
                if with_hints.is_empty() && partitions.is_empty() =>
            {
                let relation = match args {
                    Some(call) if version.is_none() => {
                        let request = self.table_function(&name.to_string().to_lowercase(), &call.args)?;
                        self.scan(request)?
                    }
                    Some(_) => return Err(unsupported(factor)),
                    None => self.named(name, version.as_ref(), outer)?,
                };
                (relation, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.query(subquery, outer)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.from(std::slice::from_ref(table_with_joins), outer)?, alias)
            }
            other => return Err(unsupported(other)),
        };
        Ok(Relation { columns: aliased(relation.columns, alias.as_ref())?, ..relation })
    }

    fn named(&mut self, name: &ast::ObjectName, version: Option<&TableVersion>, outer: &Scope) -> Result<Relation> {
        let (format, place) = place_of(name);
        let is_named = |with: &std::rc::Rc<ast::Cte>| matches!(&place, Place::Name(name) if with.alias.name.value.eq_ignore_ascii_case(name));
        if let Some(at) = self.with_queries.iter().rposition(is_named).filter(|_| version.is_none()) {
            // It sees only those that were defined before it.
            let hidden = self.with_queries.split_off(at);
            let (relation, with) = (self.query(&hidden[0].query, outer), hidden[0].clone());
            self.with_queries.extend(hidden);
            return relation.and_then(|Relation { plan, columns }| {
                let is_random = plan.exists(|node| Ok(node.expressions().iter().any(Expr::is_volatile))).ours()?;
                if is_random && !self.drawn_with_queries.insert(with.alias.name.span) {
                    return Err(Error::request(format_args!(
                        "{} has random values, and would have others at each use; write it to a table, and use that",
                        names::excerpt(&with.alias.name.value)
                    )));
                }
                Ok(Relation { plan, columns: aliased(columns, Some(&with.alias))? })
            });
        }
        let request = match (format, version) {
            (None, None) => TableRequest::Delta(place, None),
            (None, Some(TableVersion::VersionAsOf(version))) if self.infers(version, &Kind::Long) => {
                TableRequest::Delta(place, None)
            }
            (None, Some(TableVersion::TimestampAsOf(time))) if self.infers(time, &Kind::Timestamp) => {
                TableRequest::Delta(place, None)
            }
            (None, Some(TableVersion::VersionAsOf(version))) => {
                TableRequest::Delta(place, Some(self.version(version)?))
            }
            (None, Some(TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time))) => {
                TableRequest::Delta(place, Some(self.time(time)?))
            }
            (Some(format), None) => TableRequest::Files(place, format, None),
            (_, Some(version)) => return Err(unsupported(version)),
        };
        let mut relation = self.scan(request)?;
        let qualifier = Vec::from_iter(parts_of(name).into_iter().map(String::from));
        relation.columns.iter_mut().for_each(|column| column.qualifier.clone_from(&qualifier));
        Ok(relation)
    }

    pub fn scan(&mut self, request: TableRequest) -> Result<Relation> {
        let (number, table) = self.find_table(request)?;
        let (schema, mut all) = (Schema::parse(&table.schema)?, Vec::new());
        let name = TableReference::bare(self.fresh_name("table"));
        let mut columns = Vec::new();
        for index in 0..schema.fields.len() {
            columns.push(self.table_column(
                schema.column_at(index),
                table.is_parquet.then_some(&schema),
                &name,
                &mut all,
            )?);
        }
        let plan = LogicalPlanBuilder::scan(name, Arc::new(Source::new(number, table, all)), None);
        Ok(Relation { plan: plan.and_then(LogicalPlanBuilder::build).ours()?, columns })
    }

    /// Adds the column to `all`, and also its fields if `schema` is that of a table that can read them alone.
    fn table_column(
        &mut self,
        column: schema::Column,
        schema: Option<&Schema>,
        table: &TableReference,
        all: &mut Vec<(String, schema::Column)>,
    ) -> Result<Named> {
        let name = self.fresh_name(&column.label());
        // A column of a type that cannot be read is refused only if the plan reads it.
        let kind = Kind::of_stored(&column.kind).unwrap_or(Kind::Null);
        let mut named = Named::new(
            column.names.last().cloned().unwrap_or_default(),
            Typed::new(Column::new(Some(table.clone()), &name).into(), kind),
        );
        self.char_lengths.extend(column.char_length.map(|length| (name.clone(), length)));
        all.push((name, column.clone()));
        if let (Type::Struct(fields), Some(schema)) = (&column.kind, schema) {
            for field in fields {
                let field = schema.column(&[&column.names[..], std::slice::from_ref(&field.name)].concat())?;
                named.fields.push(self.table_column(field, Some(schema), table, all)?);
            }
        }
        Ok(named)
    }
}

/// Finds a column that `USING` names on one side, and hides it behind its qualifier.
fn merge(columns: &mut [Named], name: &str) -> Result<Typed> {
    let (scope, path) = (Scope { columns, ..Scope::default() }, [name]);
    let value = scope.find(&path)?.ok_or_else(|| scope.unknown(&path))?.column.value.clone();
    columns.iter_mut().filter(|column| column.is_called(name)).for_each(|column| column.is_merged = true);
    Ok(value)
}

pub fn aliased(mut columns: Vec<Named>, alias: Option<&ast::TableAlias>) -> Result<Vec<Named>> {
    let Some(alias) = alias else { return Ok(columns) };
    columns.retain(|column| !column.is_merged);
    if !alias.columns.is_empty() && alias.columns.len() != columns.len() {
        let name = names::excerpt(&alias.name.value);
        return Err(Error::request(format_args!(
            "{name} has {} columns, but {} are named",
            columns.len(),
            alias.columns.len()
        )));
    }
    columns.iter_mut().for_each(|column| column.qualifier = vec![alias.name.value.clone()]);
    columns.iter_mut().zip(&alias.columns).for_each(|(column, given)| column.name.clone_from(&given.name.value));
    Ok(columns)
}
