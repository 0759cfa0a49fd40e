//! Binds a syntax tree to tables: finds what each name means, and gives each expression Spark's type.
//!
//! The result is a logical plan of DataFusion's in which every column has a name of its own, such as `amount#7`.

mod binder;
mod calls;
mod draws;
mod expressions;
mod grouping;
mod hits;
mod insertions;
mod literals;
mod parts;
mod queries;
mod relations;
mod scope;
mod select;
mod table_functions;
mod target;

pub use binder::Binder;
pub use scope::{Named, Relation, Scope};
pub use target::kind_of;
