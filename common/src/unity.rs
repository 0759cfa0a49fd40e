//! Calls to Unity Catalog's REST API, and the temporary credentials that it lends to whoever reads a table.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, header};
use serde_json::{Value as Json, json};
use url::Url;

use crate::error::with_causes;
use crate::retry::while_transient;
use crate::{Error, FailureKind, Result, names, storage};

const BASE_PATH: &str = "/api/2.1/unity-catalog";
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Unity {
    base: Url,
    token: Option<String>,
    /// Made on first use, since loading the system's certificates takes a while.
    client: Arc<OnceLock<Result<Client>>>,
}

impl Unity {
    pub fn new(mut base: Url, token: Option<&str>) -> Result<Self> {
        if base.password().is_some() || base.query().is_some() {
            return Err(Error::request("--catalog cannot hold a password or a query; use --catalog-token"));
        }
        let prefix = base.path().trim_end_matches('/').trim_end_matches(BASE_PATH).to_owned();
        base.set_path(&format!("{prefix}{BASE_PATH}"));
        Ok(Self { base, token: token.map(|token| token.trim().to_owned()), client: Arc::default() })
    }

    /// For reading the table `name`, which must be at `root`.
    pub(crate) async fn credentials(&self, name: &str, root: &Url) -> Result<Json> {
        let moved = || Error::table(format_args!("the catalog no longer has {name} at {root}; run the job again"));
        let table = self.table(name).await?.ok_or_else(moved)?;
        let location = table["storage_location"].as_str().and_then(|location| storage::parse_listed(location).ok());
        if location.as_ref() != Some(root) {
            return Err(moved());
        }
        let (url, body) =
            (self.url(&["temporary-table-credentials"]), json!({"table_id": table["table_id"], "operation": "READ"}));
        let request = |client: &Client| {
            client.post(url.clone()).header(header::CONTENT_TYPE, "application/json").body(body.to_string())
        };
        let context = format!("no credentials for {name} (give its location in place of its name to use your own)");
        Ok(self.send(request).await.map_err(|error| error.context(context))?.unwrap_or_default())
    }

    pub async fn table(&self, name: &str) -> Result<Option<Json>> {
        if name.split('.').count() != 3 {
            return Ok(None);
        }
        self.get(&["tables", name], &[]).await
    }

    /// Nothing for "not found".
    pub async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<Json>> {
        self.send(|client| client.get(self.url(path)).query(query)).await
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").extend(segments);
        url
    }

    pub fn failure(&self, kind: FailureKind, what: impl std::fmt::Display) -> Error {
        Error::new(kind, format_args!("the catalog at {} {what}", self.base.origin().ascii_serialization()))
    }

    async fn send(&self, request: impl Fn(&Client) -> RequestBuilder) -> Result<Option<Json>> {
        let build = || Client::builder().timeout(TIMEOUT).build().map_err(|error| Error::internal(with_causes(&error)));
        let client = self.client.get_or_init(build).clone()?;
        while_transient(Duration::from_millis(200), || self.send_once(request(&client))).await
    }

    async fn send_once(&self, mut request: RequestBuilder) -> Result<Option<Json>> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let reply = async {
            let reply = request.send().await?;
            Ok::<_, reqwest::Error>((reply.status(), reply.bytes().await?))
        };
        let (status, body) = reply.await.map_err(|error| {
            self.failure(FailureKind::Transient, format_args!("did not answer: {}", with_causes(&error.without_url())))
        })?;
        let body = serde_json::from_slice::<Json>(&body).ok();
        let why = body.as_ref().and_then(|body| body["message"].as_str()).map(names::excerpt).unwrap_or_default();
        let is_unconfigured = body.as_ref().is_some_and(|body| body["error_code"] == "FAILED_PRECONDITION");
        let (kind, remedy) = match status {
            StatusCode::NOT_FOUND => return Ok(None),
            // How the open-source server says that it has no credentials for a bucket.
            StatusCode::BAD_REQUEST if is_unconfigured => return Ok(None),
            _ if status.is_success() && body.is_some() => return Ok(body),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                (FailureKind::StorageDenied, "check --catalog-token and its grants")
            }
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                (FailureKind::Transient, "try again later")
            }
            _ => (FailureKind::Request, "check that --catalog is a Unity Catalog"),
        };
        Err(self.failure(kind, format_args!("answered {status} {why}; {remedy}")))
    }
}
