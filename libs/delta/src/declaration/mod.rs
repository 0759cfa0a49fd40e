//! A table's schema, properties, protocol and clustering, as a value that a statement makes or alters.
//!
//! The schema stays JSON, which keeps all that other writers have put into it.

mod alter;
mod columns;
mod protocol;
mod settings;
mod whole;

pub use protocol::Protocol;
pub use whole::Declaration;
