//! Delta Lake.

mod deletion_vector;
mod split_reader;
pub mod table;

pub use split_reader::SplitReader;
