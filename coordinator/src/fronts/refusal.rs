//! An error as the HTTP fronts answer it.

use axum::Json as Reply;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use deltasplit_common::{Error, FailureKind};
use serde_json::{Value as Json, json};

pub(crate) type Answer<T = Reply<Json>> = Result<T, Refusal>;

pub(crate) struct Refusal(pub StatusCode, pub String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            FailureKind::Busy | FailureKind::Unreachable | FailureKind::Transient => StatusCode::SERVICE_UNAVAILABLE,
            FailureKind::Denied => StatusCode::FORBIDDEN,
            FailureKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, error.worded(super::wording::in_spec))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Reply(json!({"error": self.1}))).into_response()
    }
}
