//! Restates values so that DataFusion compares, groups and sorts them as Spark does.
//!
//! To Spark all NaNs are one value, above any other, and the two zeros are equal. Arrow goes by the bits.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::{Float32Type, Float64Type};
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::Expr;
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

    /// The least or the greatest value, as `pick` finds it among bytes that sort as the values do.
    pub fn picked_as_bytes(self, pick: impl FnOnce(Expr) -> Expr) -> Result<Self> {
        let (kind, layout) = (self.kind.clone(), self.kind.arrow());
        let converter = Arc::new(RowConverter::new(vec![SortField::new(layout.clone())])?);
        let null = converter.convert_columns(&[arrow::array::new_null_array(&layout, 1)])?;
        let encoder = converter.clone();
        let encoded = Self::vectorised("try_sortable", vec![self.canonical()], Kind::Binary, move |arrays, _| {
            let (offsets, values, _) = encoder.convert_columns(arrays)?.try_into_binary()?.into_parts();
            let present = BinaryArray::new(offsets, values, arrays[0].logical_nulls());
            Ok(arrow::compute::cast(&present, &Kind::Binary.arrow())?)
        });
        let picked = Self::new(pick(encoded.expr), Kind::Binary);
        Ok(Self::vectorised("try_of_sortable", vec![picked], kind, move |arrays, _| {
            let parser = converter.parser();
            let rows =
                arrays[0].as_binary_view().iter().map(|bytes| bytes.map_or(null.row(0), |bytes| parser.parse(bytes)));
            Ok(arrow::compute::cast(&converter.convert_rows(rows)?[0], &layout)?)
        }))
    }
}

/// What `expr` makes canonical, or else `expr` itself.
pub fn before_canonical(expr: &Expr) -> &Expr {
    match Kernel::of(expr) {
        Some((kernel, [inner])) if datafusion::logical_expr::ScalarUDFImpl::name(kernel) == CANONICAL => inner,
        _ => expr,
    }
}
