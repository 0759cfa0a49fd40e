//! Restates values so that DataFusion compares, groups and sorts them as Spark does.
//!
//! To Spark all NaNs are one value, above any other, and the two zeros are equal. Arrow goes by the bits.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::{Float32Type, Float64Type};
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use deltasplit_common::Result;

use crate::typed::{Kernel, Typed};
use crate::types::Kind;
use crate::value::Value;

const CANONICAL: &str = "try_canonical";

fn canonical(float: f64) -> f64 {
    if float.is_nan() { f64::NAN } else { float + 0.0 }
}

fn canonical_within<'a>(value: &Value<'a>) -> Value<'a> {
    match value {
        Value::Float(float) => canonical(*float).into(),
        Value::List(items) => Value::list(items.iter().map(canonical_within)),
        other => other.clone(),
    }
}

impl Typed {
    /// With one NaN and one zero.
    pub fn canonical(self) -> Self {
        match self.kind.clone() {
            kind if !kind.holds(&Kind::is_float) || before_canonical(&self.expr) != &self.expr => self,
            kind if kind.is_nested() => Self::by_row(CANONICAL, vec![self], kind, |a| Ok(canonical_within(&a[0]))),
            kind => Self::vectorised(CANONICAL, vec![self], kind, |arrays, _| {
                Ok(match arrays[0].as_primitive_opt::<Float32Type>() {
                    Some(floats) => {
                        Arc::new(floats.unary::<_, Float32Type>(|float| canonical(float.into()) as f32)) as ArrayRef
                    }
                    None => Arc::new(arrays[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)),
                })
            }),
        }
    }

    /// Bytes that sort as the values do, with the nulls inside a value before anything else.
    pub fn sortable(self) -> Result<Self> {
        let encoder = RowConverter::new(vec![SortField::new(self.kind.arrow())])?;
        Ok(Self::vectorised("try_sortable", vec![self.canonical()], Kind::Binary, move |arrays, _| {
            let (offsets, values, _) = encoder.convert_columns(arrays)?.try_into_binary()?.into_parts();
            let present = BinaryArray::new(offsets, values, arrays[0].logical_nulls());
            Ok(arrow::compute::cast(&present, &Kind::Binary.arrow())?)
        }))
    }

    /// The least or the greatest value, as `pick` finds it among [those bytes](Self::sortable).
    pub fn picked_as_bytes(self, pick: impl FnOnce(Expr) -> Expr) -> Result<Self> {
        let (kind, layout) = (self.kind.clone(), self.kind.arrow());
        let converter = RowConverter::new(vec![SortField::new(layout.clone())])?;
        let null = converter.convert_columns(&[arrow::array::new_null_array(&layout, 1)])?;
        let picked = Self::new(pick(self.sortable()?.expr), Kind::Binary);
        Ok(Self::vectorised("try_of_sortable", vec![picked], kind, move |arrays, _| {
            let parser = converter.parser();
            let rows =
                arrays[0].as_binary_view().iter().map(|bytes| bytes.map_or(null.row(0), |bytes| parser.parse(bytes)));
            Ok(arrow::compute::cast(&converter.convert_rows(rows)?[0], &layout)?)
        }))
    }
}

/// What the rows of `plan` are sorted by, if anything, and the plan with those columns kept.
pub fn with_sort_keys(plan: &LogicalPlan) -> datafusion::error::Result<(LogicalPlan, Vec<SortExpr>)> {
    let (input, keys) = match plan {
        LogicalPlan::Sort(sort) => return Ok((plan.clone(), sort.expr.clone())),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => {
            with_sort_keys(plan.inputs()[0])?
        }
        _ => return Ok((plan.clone(), Vec::new())),
    };
    let mut exprs = plan.expressions();
    if let LogicalPlan::Projection(_) = plan {
        keys.iter().for_each(|key| exprs.extend(Some(key.expr.clone()).filter(|key| !exprs.contains(key))));
    }
    Ok((if keys.is_empty() { plan.clone() } else { plan.with_new_exprs(exprs, vec![input])? }, keys))
}

/// What `expr` makes canonical, or else `expr` itself.
pub fn before_canonical(expr: &Expr) -> &Expr {
    match Kernel::of(expr) {
        Some((kernel, [inner])) if datafusion::logical_expr::ScalarUDFImpl::name(kernel) == CANONICAL => inner,
        _ => expr,
    }
}
