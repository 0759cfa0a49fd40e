//! A coordinator's pages on `--http`: what the console and the task API have in common.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json as Reply, Router};
use deltasplit_common::terms::{TOKEN, word};
use deltasplit_common::{Error, FailureKind};
use serde_json::{Value as Json, json};
use url::{Host, Url};

use crate::cluster::Front;
use crate::{console, tasks};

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
        Self(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Reply(json!({"error": self.1}))).into_response()
    }
}

/// Tasks write under `task_output`. The caller checks the token, if there is one.
pub fn router(front: Front, task_output: Option<Url>, has_token: bool) -> Router {
    let pages = console::router(front.clone()).merge(tasks::router(front, task_output));
    if has_token { pages } else { pages.layer(middleware::from_fn(refuse_other_names)) }
}

/// A site can point its own name at our address, and its pages then pass for ours. Only a token would stop them.
async fn refuse_other_names(request: Request, next: Next) -> Answer<Response> {
    let is_ours = |host: &str| {
        Url::parse(&format!("http://{host}"))
            .is_ok_and(|url| !matches!(url.host(), Some(Host::Domain(name)) if name != "localhost"))
    };
    if request.headers().get(header::HOST).is_some_and(|host| !host.to_str().is_ok_and(is_ours)) {
        return Err(Refusal(
            StatusCode::FORBIDDEN,
            word(format_args!("without {TOKEN}, use localhost or an IP address to reach this server")),
        ));
    }
    Ok(next.run(request).await)
}
