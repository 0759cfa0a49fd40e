//! Carries our errors through DataFusion, and words its own.

use datafusion::error::DataFusionError;
use deltasplit_common::terms::MEMORY;
use deltasplit_common::{Error, FailureKind, Result};

/// The cause of an error that a plan with less need of memory may avoid.
#[derive(Debug, thiserror::Error)]
#[error("the query has outgrown its memory")]
pub struct OutOfMemory;

/// An expression has no value for some row. Another attempt would fail in the same way.
pub fn bad_value(message: impl std::fmt::Display) -> Error {
    Error::new(FailureKind::Rows, message)
}

pub fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub trait Ours<T> {
    fn ours(self) -> Result<T>;
}

impl<T> Ours<T> for Result<T, DataFusionError> {
    fn ours(self) -> Result<T> {
        self.map_err(|error| translate(&error))
    }
}

fn translate(error: &DataFusionError) -> Error {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => out_of_memory(),
        root @ (DataFusionError::IoError(_) | DataFusionError::ObjectStore(_)) => cannot_spill(root),
        DataFusionError::ArrowError(cause, _) if matches!(**cause, arrow::error::ArrowError::IoError(..)) => {
            cannot_spill(cause)
        }
        DataFusionError::Execution(why) if why.contains("spill") || why.contains("temp") => cannot_spill(why),
        DataFusionError::Execution(why) => bad_value(why),
        DataFusionError::ArrowError(cause, _) => bad_value(cause),
        DataFusionError::NotImplemented(why) | DataFusionError::Plan(why) => {
            let why = why.split(['(', '{', '\n']).next().unwrap_or_default().trim();
            Error::request(format_args!("this form of query cannot be run ({why}); restate it, such as with a join"))
        }
        other => Error::internal(format_args!("the query failed in DataFusion: {}", other.strip_backtrace())),
    }
}

pub fn out_of_memory() -> Error {
    Error::output(format_args!(
        "the query needs more memory than it has, for a part that cannot spill to disk; raise {MEMORY}, or filter the \
         rows earlier"
    ))
    .caused_by(OutOfMemory)
}

fn cannot_spill(why: &dyn std::fmt::Display) -> Error {
    Error::output(format_args!(
        "the query has outgrown {MEMORY}, and cannot spill to {} ({why}); raise the first, or set TMPDIR to a larger disk",
        std::env::temp_dir().display()
    ))
}
