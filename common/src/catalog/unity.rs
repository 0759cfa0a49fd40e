//! Unity Catalog's REST API: tables, their listing, and temporary credentials.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, header};
use serde_json::{Value as Json, json};
use url::Url;

use super::{listed_location, not_delta};
use crate::error::with_causes;
use crate::{Error, FailureKind, Result, names};

const BASE_PATH: &str = "/api/2.1/unity-catalog";
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRIES: u32 = 3;

#[derive(Clone)]
pub struct Unity {
    base: Url,
    token: Option<String>,
    /// Made on first use, since loading the system's certificates takes a while.
    client: Arc<OnceLock<Result<Client>>>,
}

impl Unity {
    pub(super) fn new(mut base: Url, token: Option<&str>) -> Result<Self> {
        if base.password().is_some() || base.query().is_some() {
            return Err(Error::request("--catalog cannot hold a password or a query; use --catalog-token"));
        }
        let prefix = base.path().trim_end_matches('/').trim_end_matches(BASE_PATH).to_owned();
        base.set_path(&format!("{prefix}{BASE_PATH}"));
        Ok(Self { base, token: token.map(|token| token.trim().to_owned()), client: Arc::default() })
    }

    pub(super) async fn find(&self, name: &str) -> Result<Option<Url>> {
        self.table(name).await?.map(|table| location_of(name, &table)).transpose()
    }

    pub(super) async fn list(&self) -> Result<Vec<(String, String)>> {
        let name_of = |item: &Json| item["name"].as_str().unwrap_or_default().to_owned();
        let mut found = Vec::new();
        for catalog in self.all("catalogs", &[]).await?.iter().map(name_of) {
            for schema in self.all("schemas", &[("catalog_name", &catalog)]).await?.iter().map(name_of) {
                for table in self.all("tables", &[("catalog_name", &catalog), ("schema_name", &schema)]).await? {
                    let location = delta_location(&table).ok().map(String::from);
                    found
                        .extend(location.map(|location| (format!("{catalog}.{schema}.{}", name_of(&table)), location)));
                }
            }
        }
        Ok(found)
    }

    /// For reading the table `name`, which must be at `root`.
    pub(crate) async fn credentials(&self, name: &str, root: &Url) -> Result<Json> {
        let moved = || Error::table(format_args!("the catalog no longer has {name} at {root}; run the job again"));
        let table = self.table(name).await?.ok_or_else(moved)?;
        if location_of(name, &table)? != *root {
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

    async fn table(&self, name: &str) -> Result<Option<Json>> {
        if name.split('.').count() != 3 {
            return Ok(None);
        }
        self.send(|client| client.get(self.url(&["tables", name]))).await
    }

    /// Every page of a listing. A page may be empty without being the last.
    async fn all(&self, kind: &str, query: &[(&str, &str)]) -> Result<Vec<Json>> {
        let (mut items, mut page_token) = (Vec::new(), None::<String>);
        loop {
            let request =
                |client: &Client| client.get(self.url(&[kind])).query(query).query(&[("page_token", &page_token)]);
            let mut page = match self.send(request).await {
                // A user may see a catalog or a schema without being allowed into it.
                Err(error) if error.kind == FailureKind::Forbidden && !query.is_empty() => return Ok(items),
                Ok(None) if query.is_empty() => {
                    return Err(self.failure(FailureKind::Request, "has no such API; check --catalog"));
                }
                page => page?.filter(Json::is_object).unwrap_or_default(),
            };
            items.extend(page[kind].as_array_mut().map(std::mem::take).unwrap_or_default());
            match page["next_page_token"]
                .as_str()
                .filter(|next| !next.is_empty() && Some(*next) != page_token.as_deref())
            {
                Some(next) => page_token = Some(next.to_owned()),
                None => return Ok(items),
            }
        }
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").extend(segments);
        url
    }

    fn failure(&self, kind: FailureKind, what: impl std::fmt::Display) -> Error {
        Error::new(kind, format_args!("the catalog at {} {what}", self.base.origin().ascii_serialization()))
    }

    /// Nothing for "not found".
    async fn send(&self, request: impl Fn(&Client) -> RequestBuilder) -> Result<Option<Json>> {
        let build = || Client::builder().timeout(TIMEOUT).build().map_err(|error| Error::internal(with_causes(&error)));
        let client = self.client.get_or_init(build).clone()?;
        for retry in 0..RETRIES {
            match self.send_once(request(&client)).await {
                Err(error) if error.kind == FailureKind::Transient => {
                    tokio::time::sleep(Duration::from_millis(200 << retry)).await
                }
                settled => return settled,
            }
        }
        self.send_once(request(&client)).await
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
        let (kind, remedy) = match status {
            StatusCode::NOT_FOUND => return Ok(None),
            _ if status.is_success() && body.is_some() => return Ok(body),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                (FailureKind::Forbidden, "check --catalog-token and its grants")
            }
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                (FailureKind::Transient, "try again later")
            }
            _ => (FailureKind::Request, "check that --catalog is a Unity Catalog"),
        };
        Err(self.failure(kind, format_args!("answered {status} {why}; {remedy}")))
    }
}

/// Or else what the table is.
fn delta_location(table: &Json) -> Result<&str, &str> {
    let (kind, format) = (table["table_type"].as_str().unwrap_or("a table"), table["data_source_format"].as_str());
    match format {
        _ if kind.ends_with("VIEW") => Err(kind),
        Some(format) if format.eq_ignore_ascii_case("delta") => {
            table["storage_location"].as_str().ok_or("having no location")
        }
        other => Err(other.unwrap_or(kind)),
    }
}

fn location_of(name: &str, table: &Json) -> Result<Url> {
    listed_location(name, delta_location(table).map_err(|what| not_delta(name, what))?)
}
