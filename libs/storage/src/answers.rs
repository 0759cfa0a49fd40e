//! Reads a store's answers where `object_store` would misjudge them.
//!
//! That crate classifies errors by HTTP status alone, and those of a listing not at all. So a missing bucket would be
//! retried for ever, and a conflict that asks for a retry would be taken for another writer's file.

use std::sync::Arc;

use http::StatusCode;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use super::blob_batch::BlobBatches;
use super::region::Region;

/// An answer that asking again will not change.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("its bucket or container does not exist ({0}); check the location")]
    NoBucket(String),
    #[error("the store answered {0}")]
    Denied(String),
}

/// Gives a store's client its HTTP connections.
#[derive(Clone, Debug)]
pub(super) enum Connector {
    S3 {
        region: Arc<Region>,
        /// If so, an expired token is permanent. Keys that are renewed may be good again at the next try.
        has_fixed_keys: bool,
    },
    Azure(Arc<BlobBatches>),
    Google,
}

#[derive(Debug)]
struct Service {
    store: Connector,
    client: HttpClient,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service { store: self.clone(), client: ReqwestConnector::default().connect(options)? }))
    }
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = |pair: &str| matches!(pair, "list-type=2" | "comp=list");
        let is_listing = request.uri().query().is_some_and(|query| query.split('&').any(is_listing));
        let response = match &self.store {
            Connector::S3 { region, .. } => region.send(&self.client, request).await?,
            Connector::Azure(batches) => batches.send(&self.client, request).await?,
            Connector::Google => self.client.execute(request).await?,
        };
        if !response.status().is_client_error() {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let body = body.bytes().await?;
        let text = String::from_utf8_lossy(&body);
        let in_body = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
        let code = in_body.or_else(|| head.headers.get("x-ms-error-code")?.to_str().ok()).unwrap_or_default();
        let said = format!("{} {}", head.status, deltasplit_common::names::excerpt(code)).trim_end().to_owned();
        let refuse = |refusal| Err(HttpError::new(HttpErrorKind::Unknown, refusal));
        match (code, head.status, &self.store) {
            ("NoSuchBucket" | "InvalidBucketName" | "ContainerNotFound" | "FilesystemNotFound", ..) => {
                return refuse(Refusal::NoBucket(said));
            }
            (
                "ExpiredToken" | "InvalidToken" | "TokenRefreshRequired",
                _,
                Connector::S3 { has_fixed_keys: true, .. },
            ) => {
                return refuse(Refusal::Denied(said));
            }
            (_, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) if is_listing => {
                return refuse(Refusal::Denied(said));
            }
            // Nothing was written, and the client retries this status.
            ("ConditionalRequestConflict" | "OperationAborted", ..) => head.status = StatusCode::SERVICE_UNAVAILABLE,
            _ => {}
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}
