//! Keeps a random value the same wherever it is used, as in `rand() BETWEEN 0.4 AND 0.6`, which names it twice.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDFImpl};
use deltasplit_common::Result;
use sqlparser::tokenizer::Location;

use super::binder::Binder;
use crate::errors::Ours;
use crate::typed::{Kernel, Typed};

const DRAW: &str = "try_draw";

fn as_draw(expr: &Expr) -> Option<&Kernel> {
    Kernel::of(expr).map(|(kernel, _)| kernel).filter(|kernel| kernel.name().starts_with(DRAW))
}

/// If `call` gives a random value, tells it from any other call of the same function by its `place` in the text.
pub fn placed(call: Typed, place: Location) -> Typed {
    match call.expr.is_volatile_node() {
        true => Typed::vectorised(&format!("{DRAW}<{place}>"), vec![call.clone()], call.kind, |a, _| Ok(a[0].clone())),
        false => call,
    }
}

impl Binder<'_> {
    /// Makes a column of each draw that `exprs` use more than once, and that `is_due`.
    pub(super) fn draw_once(
        &mut self,
        mut input: LogicalPlan,
        exprs: &mut [&mut Expr],
        is_due: impl Fn(&Expr) -> bool,
    ) -> Result<LogicalPlan> {
        let (mut seen, mut repeated) = (Vec::new(), Vec::new());
        for expr in exprs.iter() {
            let walk = expr.apply(|part| {
                if let Some(kernel) =
                    as_draw(part).filter(|_| is_due(part) && repeated.iter().all(|Typed { expr, .. }| expr != part))
                {
                    match seen.contains(part) {
                        true => repeated.push(Typed::new(part.clone(), kernel.kinds().1.clone())),
                        false => seen.push(part.clone()),
                    }
                }
                Ok(TreeNodeRecursion::Continue)
            });
            walk.ours()?;
        }
        for draw in repeated {
            let (plan, column) = self.extend(input, vec![("random", draw.clone())])?;
            let swap = |part: Expr| {
                Ok(if part == draw.expr { Transformed::yes(column[0].expr.clone()) } else { Transformed::no(part) })
            };
            for expr in exprs.iter_mut() {
                **expr = std::mem::take(*expr).transform_up(swap).ours()?.data;
            }
            input = plan;
        }
        Ok(input)
    }
}
