//! Files of rows, divided by partition and by size: what the folder sink and the Delta sink both stage.

mod options;
mod part;
mod partition;
mod spill;
mod statistics;
mod writer;

pub use options::{FileOptions, Layout};
pub use statistics::{Statistics, with_nulls_of};
pub use writer::PartsWriter;
