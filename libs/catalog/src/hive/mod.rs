//! A Hive metastore as a catalog.

mod metastore;
mod registration;
mod wire;

pub use metastore::Hive;
