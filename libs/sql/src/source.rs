//! One mention of a table, as DataFusion's optimizer sees it, and the conditions that our reader takes over from it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, ScalarUDFImpl, TableProviderFilterPushDown, TableSource};
use deltasplit_common::predicate::compare::{Period, compare, compare_period, junction};
use deltasplit_common::predicate::literal::Literal;
use deltasplit_common::predicate::{Op, Pattern, Predicate, Test};
use deltasplit_common::schema::{Column, Type};
use deltasplit_proto::QueryTable;

use crate::ordering::before_canonical;
use crate::typed::{Kernel, Typed};
use crate::types::Kind;
use crate::value::Value;

pub struct Source {
    /// Its number among the query's tables.
    pub number: usize,
    pub table: Arc<QueryTable>,
    /// The table's columns and each field of their structs, so that a field can be read alone.
    pub columns: Vec<Arc<Column>>,
    schema: SchemaRef,
    positions: HashMap<String, usize>,
}

impl Source {
    /// Each column comes with its name in the plan.
    pub fn new(number: usize, table: Arc<QueryTable>, columns: Vec<(String, Column)>) -> Self {
        let fields: Vec<_> = columns.iter().map(|(name, column)| column.kind.arrow_field(name)).collect();
        let positions = columns.iter().enumerate().map(|(position, (name, _))| (name.clone(), position)).collect();
        let columns = columns.into_iter().map(|(_, column)| Arc::new(column)).collect();
        Self { number, table, columns, schema: Arc::new(ArrowSchema::new(fields)), positions }
    }

    pub fn of(source: &Arc<dyn TableSource>) -> Option<&Self> {
        (&**source as &dyn std::any::Any).downcast_ref()
    }

    pub fn column(&self, expr: &Expr) -> Option<&Arc<Column>> {
        Some(&self.columns[*self.positions.get(&expr.try_as_col()?.name)?])
    }

    /// The predicate that passes exactly the rows where `expr` is `outcome`, if there is one.
    pub fn predicate(&self, expr: &Expr, outcome: bool) -> Option<Predicate> {
        let facing = |op: Op, holds: bool| if holds { op } else { op.negated() };
        let null_test = |inner, is_null| {
            Some(Predicate::Test(self.column(inner)?.clone(), if is_null { Test::IsNull } else { Test::IsNotNull }))
        };
        match expr {
            Expr::Not(inner) => self.predicate(inner, !outcome),
            Expr::Column(_) => compare(self.column(expr)?, Op::Eq, &Literal::Boolean(outcome)).ok(),
            Expr::IsNull(inner) => null_test(inner, outcome),
            Expr::IsNotNull(inner) => null_test(inner, !outcome),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let both = vec![self.predicate(left, outcome)?, self.predicate(right, outcome)?];
                Some(junction((*op == Operator::Or) == outcome, both))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let op = facing(Op::from_symbol(&op.to_string().replace("!=", "<>"))?, outcome);
                // The reader orders floats as Spark does.
                let (left, right) = (before_canonical(left), before_canonical(right));
                match (self.column(left), self.column(right)) {
                    (Some(a), Some(b))
                        if a.kind == b.kind && a.kind.is_primitive() && a.char_length.or(b.char_length).is_none() =>
                    {
                        Some(Predicate::Columns(a.clone(), op, b.clone()))
                    }
                    _ => self.comparison(left, op, right).or_else(|| self.comparison(right, op.flipped(), left)),
                }
            }
            Expr::InList(list) => {
                let holds = outcome != list.negated;
                let tests = list
                    .list
                    .iter()
                    .map(|item| self.comparison(before_canonical(&list.expr), facing(Op::Eq, holds), item));
                Some(junction(holds, tests.collect::<Option<_>>()?))
            }
            Expr::Like(like) if !like.case_insensitive && like.escape_char.is_none() => {
                let pattern = Pattern::new(like.pattern.as_literal()?.try_as_str()??, Some('\\'), false).ok()?;
                let test = Test::Like { pattern: pattern.into(), negated: outcome == like.negated };
                Some(Predicate::Test(self.column(&like.expr)?.clone(), test))
            }
            _ => None,
        }
    }

    fn comparison(&self, subject: &Expr, op: Op, constant: &Expr) -> Option<Predicate> {
        let kind = Kind::of_stored(&Type::of_arrow(&arrow::datatypes::Field::new(
            "",
            constant.as_literal()?.data_type(),
            true,
        )))?;
        let value = Typed::new(constant.clone(), kind.clone()).constant()?;
        let literal = match (&value, &kind) {
            (Value::Null, _) => Literal::Null,
            (Value::Boolean(value), _) => Literal::Boolean(*value),
            (Value::Text(text), _) => Literal::Text(text.to_string()),
            (Value::Bytes(bytes), _) => Literal::Binary(bytes.to_vec()),
            (Value::Float(value), _) => Literal::from_float(*value),
            (_, Kind::Date) => Literal::Date(value.unscaled()),
            (_, Kind::Timestamp | Kind::TimestampNtz) => Literal::Timestamp(value.unscaled() * 1000),
            _ => Literal::Number(crate::decimal::to_text(value.unscaled(), kind.as_decimal()?.1)),
        };
        let Some((kernel, [inner])) = Kernel::of(subject) else {
            // The reader would pad a CHAR and a constant of another length, which binding has not asked for.
            let is_as_long = |column: &&Arc<Column>| {
                column.char_length.is_none_or(|length| length as usize == value.text().chars().count())
            };
            return compare(self.column(subject).filter(is_as_long)?, op, &literal).ok();
        };
        let day_of = |expr: &Expr| match Kernel::of(expr) {
            Some((kernel, [time])) if kernel.name() == "cast<date>" && kernel.kinds().0[0].is_time() => {
                self.column(time)
            }
            _ => None,
        };
        match (kernel.name(), kernel.kinds()) {
            ("year", _) => compare_period(day_of(inner).or(self.column(inner))?, Period::Year, op, &literal).ok(),
            ("cast<date>", _) => compare_period(day_of(subject)?, Period::Day, op, &literal).ok(),
            (name, (_, to)) if name.starts_with("widen<") && !to.is_float() => {
                compare(self.column(inner)?, op, &literal).ok()
            }
            ("cast<timestamp>", ([Kind::TimestampNtz], _)) => compare(self.column(inner)?, op, &literal).ok(),
            _ => None,
        }
    }
}

impl TableSource for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.table.is_parquet && self.predicate(filter, true).is_some() {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }
}
