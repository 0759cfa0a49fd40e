//! Druid's expression language, evaluated a column at a time.
//!
//! Only `active` rows are evaluated, so that a branch that is not taken, or a row that the filter
//! drops, cannot fail the job. What a vector holds in other rows is arbitrary.

mod arrays;
mod calls;
mod format;
mod functions;
mod numbers;
mod operators;
mod parse;
mod rows;
mod strings;
#[cfg(test)]
mod tests;
mod times;
mod tree;
mod types;

use arrow::buffer::BooleanBuffer;
use deltasplit_common::Result;
use deltasplit_common::schema::Type;
pub use functions::{cast, parse_type};
use operators::truths;
pub use rows::among;
use tree::Expr;
pub use tree::Frame;

use crate::json::Node;
use crate::vector::Vector;

/// A whole expression, which knows where in the spec it came from.
pub struct Expression {
    root: Expr,
    path: String,
}

impl Expression {
    pub fn read(node: &Node) -> Result<Self> {
        Ok(Self { root: parse::parse(&node.text()?).map_err(|error| node.error(error))?, path: node.path().to_owned() })
    }

    pub fn evaluate(&self, frame: Frame, active: &BooleanBuffer) -> Result<Vector> {
        self.root
            .evaluate(frame, active)
            .map_err(|error| error.with_kind(deltasplit_common::FailureKind::Rows).context(&self.path))
    }

    /// The rows for which it is true, and those for which it is false.
    pub fn truths(&self, frame: Frame, active: &BooleanBuffer) -> Result<[BooleanBuffer; 2]> {
        Ok(truths(&self.evaluate(frame, active)?, active))
    }

    /// The columns that it reads.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        self.root.collect_names(&mut names);
        names
    }

    /// The type that holds its results, given the columns' types. `Variant` is any JSON.
    pub fn kind(&self, column: &dyn Fn(&str) -> Type) -> Type {
        self.root.kind(column)
    }
}
