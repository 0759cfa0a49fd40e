//! The one error type that crosses crates and gRPC.
//!
//! Its kind decides retries and exit statuses; its message is for people and is never matched on.

use std::fmt::Display;

use deltasplit_proto::Failure;
pub use deltasplit_proto::FailureKind;
use tonic::{Code, Status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: FailureKind,
    pub message: String,
    /// For `Unreachable`: the connection itself broke, and no server said anything.
    pub is_connection_lost: bool,
}

/// gRPC sends errors as headers, which peers cap at a few kilobytes.
const MAX_WIRE_MESSAGE_BYTES: usize = 1500;
const KIND_HEADER: &str = "deltasplit-failure";
/// Lets a standby tell its client that the leader died under the call.
const LOST_HEADER: &str = "deltasplit-connection-lost";

impl Error {
    pub fn new(kind: FailureKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), is_connection_lost: false }
    }

    pub fn request(message: impl Display) -> Self {
        Self::new(FailureKind::Request, message)
    }

    pub fn table(message: impl Display) -> Self {
        Self::new(FailureKind::Table, message)
    }

    pub fn output(message: impl Display) -> Self {
        Self::new(FailureKind::Output, message)
    }

    pub fn unreachable(message: impl Display) -> Self {
        Self::new(FailureKind::Unreachable, message)
    }

    pub fn busy(message: impl Display) -> Self {
        Self::new(FailureKind::Busy, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(FailureKind::Internal, message)
    }

    /// Says what was being done, and keeps the kind.
    pub fn context(self, what: impl Display) -> Self {
        Self::new(self.kind, format_args!("{what}: {}", self.message))
    }

    pub fn with_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }
}

/// An error with those of its causes that its own text leaves out.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        let more = cause.to_string();
        if !text.contains(&more) {
            text = format!("{text}: {more}");
        }
        source = cause.source();
    }
    text
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        match error {
            arrow::error::ArrowError::ExternalError(source) => ours_or_damage(source),
            other => Self::table(other),
        }
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        match error {
            parquet::errors::ParquetError::External(source) => ours_or_damage(source),
            other => Self::table(other),
        }
    }
}

fn ours_or_damage(source: Box<dyn std::error::Error + Send + Sync>) -> Error {
    source.downcast::<Error>().map_or_else(Error::table, |ours| *ours)
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        match error.try_into_panic() {
            Ok(payload) => crate::panics::as_bug(&*payload),
            Err(error) => Self::internal(format_args!("a task stopped unexpectedly: {error}")),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: error.kind.into(), message: error.message }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind(), failure.message)
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            FailureKind::Internal => Code::Internal,
            FailureKind::Request => Code::InvalidArgument,
            FailureKind::Table | FailureKind::Output | FailureKind::Rows => Code::FailedPrecondition,
            FailureKind::Transient => Code::Aborted,
            FailureKind::Unreachable => Code::Unavailable,
            FailureKind::Busy => Code::ResourceExhausted,
            FailureKind::Denied | FailureKind::StorageDenied => Code::PermissionDenied,
            FailureKind::Cancelled => Code::Cancelled,
            FailureKind::TimedOut => Code::DeadlineExceeded,
            FailureKind::Unimplemented => Code::Unimplemented,
        };
        let message = error.message[..error.message.floor_char_boundary(MAX_WIRE_MESSAGE_BYTES)].to_owned();
        // Not in the status's details, which Go's and Java's clients insist on reading in their own way.
        let mut status = Status::new(code, message);
        status.metadata_mut().insert(KIND_HEADER, i32::from(error.kind).into());
        if error.is_connection_lost {
            status.metadata_mut().insert(LOST_HEADER, 1.into());
        }
        status
    }
}

impl From<Status> for Error {
    /// Only our own servers give a kind, so a status without one comes from the transport.
    fn from(status: Status) -> Self {
        if let Some(kind) = status.metadata().get(KIND_HEADER).and_then(|kind| kind.to_str().ok()?.parse::<i32>().ok())
        {
            let error = Self::new(kind.try_into().unwrap_or(FailureKind::Internal), status.message());
            return Self { is_connection_lost: status.metadata().contains_key(LOST_HEADER), ..error };
        }
        match status.code() {
            Code::Unauthenticated => Self::new(FailureKind::Denied, status.message()),
            Code::OutOfRange => Self::request(status.message()),
            Code::Unimplemented => Self::request(
                "the server does not offer this call; check the port, or upgrade the server to this release",
            ),
            _ => {
                let cause = std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), with_causes);
                Self { is_connection_lost: true, ..Self::unreachable(cause) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_survives_grpc() {
        for kind in (0..).map_while(|number| FailureKind::try_from(number).ok()) {
            let error = Error::new(kind, "café");
            assert_eq!(Error::from(Status::from(error.clone())), error);
        }
    }

    #[test]
    fn a_cancelled_transport_is_not_a_cancelled_job() {
        assert_eq!(Error::from(Status::cancelled("reset")).kind, FailureKind::Unreachable);
    }
}
