//! The one error type that crosses crates and gRPC.
//!
//! Its kind decides retries and exit statuses. Where a caller has to know more, a library has an enum of
//! its own, which [`Error::cause`] finds again. The message is for people, and is never matched on. It
//! names options only as [terms](crate::terms), which each front words for its own user.

use std::fmt::{self, Display};
use std::sync::Arc;

use deltasplit_proto::Failure;
pub use deltasplit_proto::FailureKind;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use crate::last_panic;
use crate::terms::{self, Term};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Error {
    pub kind: FailureKind,
    /// The message, with placeholders for its terms.
    template: String,
    /// The typed error that this one was made of. It does not cross gRPC.
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// For `Unreachable`: the connection itself broke, and no server said anything.
    pub is_connection_lost: bool,
}

/// gRPC sends errors as headers, which peers cap at a few kilobytes.
const MAX_WIRE_MESSAGE_BYTES: usize = 1500;
const KIND_HEADER: &str = "deltasplit-failure";
/// Carries the message unworded, so that a front in another process can word it.
const TEMPLATE_HEADER: &str = "deltasplit-template-bin";
/// Lets a standby tell its client that the leader died under the call.
const LOST_HEADER: &str = "deltasplit-connection-lost";

impl Error {
    pub fn new(kind: FailureKind, message: impl Display) -> Self {
        Self { kind, template: message.to_string(), source: None, is_connection_lost: false }
    }

    /// An error that says what `source` says, and keeps it.
    pub fn of(kind: FailureKind, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::new(kind, &source).caused_by(source)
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

    /// Says what was being done, before the message.
    pub fn context(self, what: impl Display) -> Self {
        Self { template: format!("{what}: {}", self.template), is_connection_lost: false, ..self }
    }

    /// Adds a sentence of advice, after the message.
    pub fn with_remedy(self, remedy: impl Display) -> Self {
        Self { template: format!("{}. {remedy}", self.template), ..self }
    }

    /// Adds more to the message's own sentence, such as the place in a text.
    pub fn with_detail(self, detail: impl Display) -> Self {
        Self { template: format!("{} {detail}", self.template), ..self }
    }

    pub fn with_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }

    pub fn with_connection_lost(self, is_connection_lost: bool) -> Self {
        Self { is_connection_lost, ..self }
    }

    pub fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// The first error of this type among those that led to this one, in this process.
    pub fn cause<E: std::error::Error + 'static>(&self) -> Option<&E> {
        let first = self.source.as_deref().map(|source| source as &(dyn std::error::Error + 'static));
        std::iter::successors(first, |cause| cause.source()).find_map(|cause| cause.downcast_ref())
    }

    /// The message for one front's user. A term for which `wording` gives nothing has the default wording.
    pub fn worded(&self, wording: impl Fn(Term) -> Option<String>) -> String {
        terms::word_with(&self.template, wording)
    }

    /// From another process, which may be of a later release and use terms that we do not know.
    fn received(kind: FailureKind, message: &str, template: &str) -> Self {
        Self::new(kind, if terms::can_word(template) { template } else { message })
    }

    /// The error as gRPC carries it. A client of ours can word it anew, and any other is shown `wording`.
    pub fn into_status(self, wording: impl Fn(Term) -> Option<String>) -> Status {
        let code = match self.kind {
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
        let mut message = self.worded(wording);
        message.truncate(message.floor_char_boundary(MAX_WIRE_MESSAGE_BYTES));
        // Not in the status's details, which Go's and Java's clients insist on reading in their own way.
        let mut status = Status::new(code, message);
        status.metadata_mut().insert(KIND_HEADER, i32::from(self.kind).into());
        if self.template.len() <= MAX_WIRE_MESSAGE_BYTES && terms::can_word(&self.template) {
            status.metadata_mut().insert_bin(TEMPLATE_HEADER, MetadataValue::from_bytes(self.template.as_bytes()));
        }
        if self.is_connection_lost {
            status.metadata_mut().insert(LOST_HEADER, 1.into());
        }
        status
    }
}

/// For results whose error is another library's, and says enough by itself.
pub trait FailAs<T> {
    /// Gives the error a kind, and keeps it as the source.
    fn fail_as(self, kind: FailureKind) -> Result<T>;
}

impl<T, E: std::error::Error + Send + Sync + 'static> FailAs<T> for Result<T, E> {
    fn fail_as(self, kind: FailureKind) -> Result<T> {
        self.map_err(|source| Error::of(kind, source))
    }
}

/// In the process's default wording.
impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&terms::word(&self.template))
    }
}

/// Without the source, which can quote a URL with a token in it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// Sources cannot be compared, and the message already tells what they say.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.template, self.is_connection_lost) == (other.kind, &other.template, other.is_connection_lost)
    }
}

/// An error with those of its causes that its own text leaves out.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    let mut source = error.source().filter(|_| !error.is::<Error>());
    while let Some(cause) = source {
        // Ours tells all that may be shown of its own causes, which can quote a URL with a token in it.
        let is_ours = cause.is::<Error>();
        let more = cause.to_string();
        if !text.contains(&more) {
            text = format!("{text}: {more}");
        }
        source = cause.source().filter(|_| !is_ours);
    }
    text
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        match error {
            arrow::error::ArrowError::ExternalError(source) => ours_or_damage(source),
            other => Self::of(FailureKind::Table, other),
        }
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        match error {
            parquet::errors::ParquetError::External(source) => ours_or_damage(source),
            other => Self::of(FailureKind::Table, other),
        }
    }
}

fn ours_or_damage(source: Box<dyn std::error::Error + Send + Sync>) -> Error {
    source.downcast::<Error>().map_or_else(Error::table, |ours| *ours)
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        match error.try_into_panic() {
            Ok(payload) => Self::bug(&*payload),
            Err(error) => Self::of(FailureKind::Internal, error).context("a task stopped unexpectedly"),
        }
    }
}

impl Error {
    /// The error for a panic that was caught anywhere but in `catch_damage`.
    pub fn bug(payload: &(dyn std::any::Any + Send)) -> Self {
        Self::internal(format_args!(
            "deltasplit panicked at {}: {}; this is a bug in deltasplit, so please report it",
            last_panic::take_location(),
            last_panic::cause(payload)
        ))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let template = if error.template == message { String::new() } else { error.template };
        Self { kind: error.kind.into(), message, template }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::received(failure.kind(), &failure.message, &failure.template)
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        error.into_status(|_| None)
    }
}

impl From<Status> for Error {
    /// Only our own servers give a kind, so a status without one comes from the transport.
    fn from(status: Status) -> Self {
        if let Some(kind) = status.metadata().get(KIND_HEADER).and_then(|kind| kind.to_str().ok()?.parse::<i32>().ok())
        {
            let template = status.metadata().get_bin(TEMPLATE_HEADER).and_then(|template| template.to_bytes().ok());
            let template = String::from_utf8_lossy(template.as_deref().unwrap_or_default());
            let error = Self::received(kind.try_into().unwrap_or(FailureKind::Internal), status.message(), &template);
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
                Self { is_connection_lost: true, ..Self::unreachable(cause).caused_by(status) }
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
    fn a_front_can_word_an_error_that_came_from_another_process() {
        let sent = Error::request(format_args!("give {}", terms::LIMIT)).context("too many rows");
        for received in [Error::from(Status::from(sent.clone())), Error::from(Failure::from(sent))] {
            assert_eq!(received.worded(|term| Some(term.name.to_uppercase())), "too many rows: give LIMIT");
        }
    }

    #[test]
    fn a_later_release_s_term_is_shown_as_that_release_worded_it() {
        let template = "give \u{fdd0}Option:warp::\u{fdd1}".to_owned();
        let failure = Failure { kind: 1, message: "give warp".to_owned(), template };
        assert_eq!(Error::from(failure).to_string(), "give warp");
    }

    #[test]
    fn the_source_outlasts_context() {
        let error = Error::of(FailureKind::Output, std::io::Error::from(std::io::ErrorKind::StorageFull));
        let error = error.context("cannot write").with_remedy("Free some space").with_kind(FailureKind::Transient);
        assert_eq!(error.cause::<std::io::Error>().map(std::io::Error::kind), Some(std::io::ErrorKind::StorageFull));
    }

    #[test]
    fn a_source_is_never_shown() {
        let error = Error::output("access was denied").caused_by(std::io::Error::other("?sig=secret"));
        assert!(!format!("{error} {error:?} {}", with_causes(&error)).contains("secret"));
    }

    #[test]
    fn a_cancelled_transport_is_not_a_cancelled_job() {
        assert_eq!(Error::from(Status::cancelled("reset")).kind, FailureKind::Unreachable);
    }
}
