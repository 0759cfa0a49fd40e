//! Binds calls of functions: plain ones, those with a lambda, aggregates, and those over a window.

use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use deltasplit_common::{Error, Result};
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, NamedWindowExpr, WindowType,
};

use super::binder::{Binder, unsupported};
use super::scope::{Named, Scope};
use crate::functions::sliding::over_sliding_frame;
use crate::functions::{Call, aggregates, collections, lambdas};
use crate::typed::Typed;
use crate::types::Kind;

/// Their first argument is a bare word such as `DAY`, if they have three.
const TAKE_A_UNIT: [&str; 6] = ["timestampadd", "timestampdiff", "dateadd", "date_add", "datediff", "date_diff"];

pub fn name_of(function: &ast::Function) -> String {
    crate::syntax::parts_of(&function.name).join(".").to_lowercase()
}

pub fn arguments_of(function: &ast::Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &function.args { &list.args } else { &[] }
}

pub fn is_listed(name: &str, names: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

/// The columns that `*` or `t.*` stands for among a call's arguments.
fn starred(argument: &FunctionArg, scope: &Scope) -> Result<Vec<Named>> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => scope.wildcard(&[]),
        FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => {
            scope.wildcard(&crate::syntax::parts_of(name))
        }
        other => Err(unsupported(format_args!("the argument {other}"))),
    }
}

impl Binder<'_> {
    pub(super) fn function(&mut self, function: &ast::Function, scope: &Scope) -> Result<Typed> {
        let (name, arguments) = (name_of(function), arguments_of(function));
        let (mut is_distinct, mut null_treatment) = (false, function.null_treatment);
        match &function.args {
            FunctionArguments::List(list) => {
                is_distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
                for clause in &list.clauses {
                    let FunctionArgumentClause::IgnoreOrRespectNulls(treatment) = clause else {
                        return Err(unsupported(clause));
                    };
                    null_treatment = Some(*treatment);
                }
            }
            FunctionArguments::Subquery(_) => return Err(unsupported("a subquery without its own parentheses")),
            FunctionArguments::None => {}
        }
        let is_window_only = is_listed(&name, aggregates::WINDOW_ONLY);
        let aggregate = aggregates::find(&name);
        let has_clauses =
            is_distinct || function.filter.is_some() || function.over.is_some() || null_treatment.is_some();
        if !function.within_group.is_empty() || function.parameters != FunctionArguments::None {
            return Err(unsupported(function));
        } else if is_listed(&name, collections::GENERATORS) {
            return Err(Error::request(format_args!(
                "{name} makes rows; use it as a whole item of SELECT, or in LATERAL VIEW"
            )));
        } else if let [
            FunctionArg::Unnamed(FunctionArgExpr::Expr(list)),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(lambda))),
        ] = arguments
            && is_listed(&name, lambdas::NAMES)
            && !has_clauses
        {
            return self.lambda(&name, list, lambda, scope);
        }
        if name == "struct" && !has_clauses {
            return self.starred_struct(arguments, scope);
        }
        let bound = match arguments {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" && !is_distinct => {
                vec![Typed::literal(1, Kind::Long)?]
            }
            _ => self.arguments(&name, arguments, scope)?,
        };
        let mut call = Call { arguments: bound, name, now_micros: self.now_micros };
        if aggregate.is_none() && !is_window_only {
            let bound = self.call(&call.name, call.arguments)?;
            return if has_clauses {
                Err(unsupported(function))
            } else {
                Ok(super::draws::placed(bound, ast::Spanned::span(&function.name).start))
            };
        }

        if is_distinct {
            call.arguments.iter().try_for_each(|argument| argument.kind.check_ordered())?;
            call.arguments = call.arguments.into_iter().map(Typed::canonical).collect();
        }
        let picks_a_row = is_listed(&call.name, "first first_value last last_value any_value");
        let mut ignores_nulls = null_treatment == Some(ast::NullTreatment::IgnoreNulls);
        if picks_a_row && call.arguments.len() == 2 {
            ignores_nulls |= call.constant(1)?.is_true();
            call.arguments.pop();
        }
        let null_treatment = ignores_nulls.then_some(NullTreatment::IgnoreNulls);
        let filter = function.filter.as_ref().map(|filter| self.condition(filter, scope).map(Box::new)).transpose()?;
        let Some(over) = &function.over else {
            let bind = aggregate.ok_or_else(|| call.refusal("needs a window; add OVER (ORDER BY ...)"))?;
            return bind(call, &|accumulator, arguments| {
                Expr::AggregateFunction(AggregateFunction::new_udf(
                    accumulator,
                    arguments,
                    is_distinct,
                    filter.clone(),
                    Vec::new(),
                    null_treatment,
                ))
            });
        };
        if is_distinct || filter.is_some() {
            return Err(unsupported("DISTINCT or FILTER in a window function"));
        }
        let window = WindowFunctionParams { null_treatment, ..self.window(over, scope)? };
        let apply = |fun: WindowFunctionDefinition, args| {
            Expr::from(WindowFunction { fun, params: WindowFunctionParams { args, ..window.clone() } })
        };
        match aggregate.filter(|_| !picks_a_row) {
            Some(bind) if !window.window_frame.start_bound.is_unbounded() => {
                bind(call, &|accumulator, arguments| apply(over_sliding_frame(accumulator).into(), arguments))
            }
            Some(bind) => bind(call, &|accumulator, arguments| apply(accumulator.into(), arguments)),
            None if window.order_by.is_empty() && !picks_a_row => Err(call.refusal("needs an ORDER BY in its window")),
            None => aggregates::bind_window(call, &|function, arguments| apply(function.into(), arguments)),
        }
    }

    pub(super) fn arguments(&mut self, name: &str, arguments: &[FunctionArg], scope: &Scope) -> Result<Vec<Typed>> {
        let mut bound = Vec::new();
        for argument in arguments {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(unit)))
                    if bound.is_empty() && arguments.len() == 3 && TAKE_A_UNIT.contains(&name) =>
                {
                    bound.push(Typed::literal(unit.value.as_str(), Kind::String)?);
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => bound.push(self.expr(expr, scope)?),
                other => bound.extend(starred(other, scope)?.into_iter().map(|column| column.value)),
            }
        }
        Ok(bound)
    }

    /// `struct(*)`, which the parser takes for a plain call.
    fn starred_struct(&mut self, arguments: &[FunctionArg], scope: &Scope) -> Result<Typed> {
        let mut fields = Vec::new();
        for argument in arguments {
            fields.extend(starred(argument, scope)?.into_iter().map(|column| (column.name, column.value)));
        }
        collections::make_struct(fields)
    }

    fn lambda(&mut self, name: &str, list: &ast::Expr, lambda: &ast::LambdaFunction, scope: &Scope) -> Result<Typed> {
        let call =
            Call { name: name.to_owned(), arguments: vec![self.expr(list, scope)?], now_micros: self.now_micros };
        if lambda.params.len() > if matches!(name, "transform" | "filter") { 2 } else { 1 } {
            return Err(call.refusal("was given a lambda with too many parameters"));
        }
        let parameters = [collections::element_of(&call, 0)?, Kind::Int]
            .map(|kind| (Column::from_name(self.fresh_name("item")), kind));
        let named = |(given, (column, kind)): (&ast::LambdaFunctionParameter, &(Column, Kind))| {
            Named::new(&given.name.value, Typed::new(column.clone().into(), kind.clone()))
        };
        let named: Vec<_> = lambda.params.iter().zip(&parameters).map(named).collect();
        let body = self.expr(&lambda.body, &Scope::before(&named, scope))?;
        if super::grouping::finds(&body.expr, |part| {
            matches!(
                part,
                Expr::AggregateFunction(_)
                    | Expr::WindowFunction(_)
                    | Expr::ScalarSubquery(_)
                    | Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::OuterReferenceColumn(..)
            )
        }) || body.expr.is_volatile()
        {
            return Err(unsupported("an aggregate, a subquery or a random value in a lambda"));
        }
        let mut captured: Vec<_> = body
            .expr
            .column_refs()
            .into_iter()
            .filter(|used| parameters.iter().all(|(own, _)| own != *used))
            .cloned()
            .collect();
        captured.sort();
        let kind_of = |column: Column| {
            let kind = scope.kind_of(&column).ok_or_else(|| Error::internal("a lambda's column is in no scope"))?;
            Ok((column, kind))
        };
        let captured = captured.into_iter().map(kind_of).collect::<Result<_>>()?;
        lambdas::bind(name, call.arguments[0].clone(), body, parameters, captured)
    }

    pub(super) fn sort_key(value: Typed, options: &ast::OrderByOptions) -> Result<SortExpr> {
        value.kind.check_ordered()?;
        let is_ascending = options.sort != Some(ast::OrderBySort::Desc);
        let nulls_first = options.nulls_first.unwrap_or(is_ascending);
        // DataFusion would move the nulls inside a value too.
        let key =
            if value.kind.is_nested() && nulls_first != is_ascending { value.sortable()? } else { value.canonical() };
        Ok(SortExpr::new(key.expr, is_ascending, nulls_first))
    }

    fn named_window(&self, name: &ast::Ident) -> Result<ast::WindowSpec> {
        match self.windows.iter().find(|window| window.0.value.eq_ignore_ascii_case(&name.value)) {
            Some(ast::NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(spec))) => Ok(spec.clone()),
            _ => Err(Error::request(format_args!("there is no window {name}; add WINDOW {name} AS (...)"))),
        }
    }

    /// Without arguments.
    fn window(&mut self, over: &WindowType, scope: &Scope) -> Result<WindowFunctionParams> {
        let spec = match over {
            WindowType::NamedWindow(name) => self.named_window(name)?,
            WindowType::WindowSpec(spec) => spec.clone(),
        };
        if spec.window_name.is_some() {
            return Err(unsupported("a window that builds on another"));
        }
        let (mut partition_by, mut order_by, mut kinds) = (Vec::new(), Vec::new(), Vec::new());
        for key in &spec.partition_by {
            let key = self.expr(key, scope)?;
            partition_by.push(key.kind.check_ordered().map(|()| key.canonical().expr)?);
        }
        for key in &spec.order_by {
            let value = self.expr(&key.expr, scope)?;
            kinds.push(value.kind.clone());
            order_by.push(Self::sort_key(value, &key.options)?);
        }
        let window_frame = match &spec.window_frame {
            None => WindowFrame::new((!order_by.is_empty()).then_some(false)),
            Some(frame) => {
                let (units, key) = match (frame.units, &kinds[..]) {
                    (ast::WindowFrameUnits::Rows, _) => (WindowFrameUnits::Rows, None),
                    (ast::WindowFrameUnits::Range, [key]) => (WindowFrameUnits::Range, Some(key)),
                    (ast::WindowFrameUnits::Range, [_, ..]) => (WindowFrameUnits::Range, Some(&Kind::Null)),
                    _ => return Err(unsupported("a frame of GROUPS, or of a RANGE without ORDER BY,")),
                };
                let end = frame.end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow);
                WindowFrame::new_bounds(units, self.frame_bound(&frame.start_bound, key)?, self.frame_bound(end, key)?)
            }
        };
        Ok(WindowFunctionParams {
            args: Vec::new(),
            partition_by,
            order_by,
            window_frame,
            filter: None,
            null_treatment: None,
            distinct: false,
        })
    }

    /// `key` is the type by which a `RANGE` is ordered.
    fn frame_bound(&mut self, bound: &ast::WindowFrameBound, key: Option<&Kind>) -> Result<WindowFrameBound> {
        let mut distance = |expr: &Option<Box<ast::Expr>>| {
            let Some(expr) = expr else { return Ok(ScalarValue::UInt64(None)) };
            let value = self.expr(expr, &Scope::default())?;
            let amount = value.constant().unwrap_or_default().int();
            let wrong =
                || Error::request("a frame's bound must be a constant of at least 0 that suits the one ORDER BY key");
            match (key, &value.kind) {
                _ if amount < 0 => Err(wrong()),
                (None, kind) if kind.is_integral() => Ok(ScalarValue::UInt64(Some(amount as u64))),
                (Some(Kind::Date), Kind::Int) => Ok(ScalarValue::new_interval_mdn(0, amount as i32, 0)),
                (Some(key), Kind::Interval(largest, _)) if key.is_time() => Ok(match largest.is_in_months() {
                    true => ScalarValue::new_interval_mdn(amount as i32, 0, 0),
                    false => ScalarValue::new_interval_mdn(0, 0, amount.checked_mul(1000).ok_or_else(wrong)?),
                }),
                (Some(key), kind) if key.is_numeric() && kind.is_numeric() => {
                    value.cast(key)?.expr.as_literal().cloned().ok_or_else(wrong)
                }
                _ => Err(wrong()),
            }
        };
        Ok(match bound {
            ast::WindowFrameBound::CurrentRow => WindowFrameBound::CurrentRow,
            ast::WindowFrameBound::Preceding(expr) => WindowFrameBound::Preceding(distance(expr)?),
            ast::WindowFrameBound::Following(expr) => WindowFrameBound::Following(distance(expr)?),
        })
    }
}
