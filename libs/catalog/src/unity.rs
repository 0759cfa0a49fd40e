//! Calls to Unity Catalog's REST API, and the temporary credentials that it vends to whoever reads a table.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use deltasplit_common::error::with_causes;
use deltasplit_common::terms::{CATALOG, CATALOG_TOKEN};
use deltasplit_common::{Error, FailureKind, Result, names};
use deltasplit_storage::retry::while_transient;
use deltasplit_storage::{self as storage, CredentialVendor, VendedCredentials};
use object_store::aws::AwsCredential;
use object_store::azure::{AzureCredential, split_sas};
use object_store::gcp::GcpCredential;
use reqwest::{Client, RequestBuilder, StatusCode, header};
use serde_json::{Value as Json, json};
use url::Url;

const BASE_PATH: &str = "/api/2.1/unity-catalog";
/// How long credentials are assumed to last if the catalog gives no expiry time.
const DEFAULT_LIFE_MS: i64 = 600_000;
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
            return Err(Error::request(format_args!(
                "{CATALOG} cannot hold a password or a query; use {CATALOG_TOKEN}"
            )));
        }
        let prefix = base.path().trim_end_matches('/').trim_end_matches(BASE_PATH).to_owned();
        base.set_path(&format!("{prefix}{BASE_PATH}"));
        Ok(Self { base, token: token.map(|token| token.trim().to_owned()), client: Arc::default() })
    }

    /// Asks for credentials to read the table `name`, which must be at `root`.
    async fn credentials(&self, name: &str, root: &Url) -> Result<Json> {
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

    /// Makes a GET request, and returns the reply's JSON. Returns `None` for "not found".
    pub async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<Json>> {
        self.send(|client| client.get(self.url(path)).query(query)).await
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").extend(segments);
        url
    }

    pub fn failure(&self, kind: FailureKind, what: impl std::fmt::Display) -> Error {
        Error::new(kind, format_args!("{} {what}", self.label()))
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
            // This is how the open-source server says that it has no credentials for a bucket.
            StatusCode::BAD_REQUEST if is_unconfigured => return Ok(None),
            _ if status.is_success() && body.is_some() => return Ok(body),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                (FailureKind::StorageDenied, format!("check {CATALOG_TOKEN} and its grants"))
            }
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                (FailureKind::Transient, "try again later".to_owned())
            }
            _ => (FailureKind::Request, format!("check that {CATALOG} is a Unity Catalog")),
        };
        Err(self.failure(kind, format_args!("answered {status} {why}; {remedy}")))
    }
}

#[async_trait::async_trait]
impl CredentialVendor for Unity {
    async fn vend(&self, name: &str, root: &Url) -> Result<Option<VendedCredentials>> {
        let reply = self.credentials(name, root).await?;
        let [aws, azure, gcp] =
            ["aws_temp_credentials", "azure_user_delegation_sas", "gcp_oauth_token"].map(|kind| &reply[kind]);
        let text = |value: &Json| value.as_str().filter(|text| !text.is_empty()).map(String::from);
        let keys = text(&aws["access_key_id"]).zip(text(&aws["secret_access_key"]));
        let token = text(&aws["session_token"]);
        let sas = azure["sas_token"].as_str().and_then(|token| split_sas(token).ok());
        let default_end = chrono::Utc::now().timestamp_millis() + DEFAULT_LIFE_MS;
        Ok([aws, azure, gcp].into_iter().any(Json::is_object).then(|| VendedCredentials {
            aws: keys.map(|(key_id, secret_key)| Arc::new(AwsCredential { key_id, secret_key, token })),
            azure: sas.map(|pairs| Arc::new(AzureCredential::SASToken(pairs))),
            gcp: text(&gcp["oauth_token"]).map(|bearer| Arc::new(GcpCredential { bearer })),
            expires_ms: reply["expiration_time"].as_i64().unwrap_or(default_end),
        }))
    }

    fn label(&self) -> String {
        format!("the catalog at {}", self.base.origin().ascii_serialization())
    }
}
