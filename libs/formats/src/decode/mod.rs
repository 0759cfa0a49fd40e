//! The parts of reading Parquet that data files and checkpoints share: footers and pages.
//!
//! The parquet crate trusts the counts in a file, and a failed allocation ends the whole process. So
//! every page passes through here first, and is refused if it claims more than its bytes can hold.

pub mod footer;
pub mod pages;
pub mod thrift;
