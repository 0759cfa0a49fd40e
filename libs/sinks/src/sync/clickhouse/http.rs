//! ClickHouse's HTTP interface, and the quoting of its names and strings.

use std::time::Duration;

use deltasplit_common::error::with_causes;
use deltasplit_common::{Error, FailAs, FailureKind, Result};
use deltasplit_delta::table::block_on;
use deltasplit_storage::{Connection, without_secrets};
use percent_encoding::percent_decode_str;
use reqwest::{Certificate, Client, Response};
use serde::de::DeserializeOwned;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// Without the first, an error could follow some rows in a reply that has been called a success. The second would let an
/// insert return before its rows are stored.
const SETTINGS: [(&str, &str); 2] = [("wait_end_of_query", "1"), ("async_insert", "0")];
/// ClickHouse's codes for a wrong user, password or right.
const DENIED: [u32; 6] = [164, 192, 193, 194, 497, 516];
/// Those for timeouts, overload, too many parts, a lost replica, and a cancelled query.
const PASSING: [u32; 11] = [159, 202, 209, 210, 241, 242, 252, 285, 319, 394, 999];

pub struct Server {
    client: Client,
    endpoint: Url,
    login: (String, Option<String>),
    shown: String,
    pub database: String,
}

fn enclosed(text: &str, mark: char) -> String {
    let escaped = text.replace('\\', "\\\\").replace(mark, &format!("\\{mark}")).replace('\0', "\\0");
    format!("{mark}{escaped}{mark}")
}

pub fn quoted(name: &str) -> String {
    enclosed(name, '`')
}

pub fn literal(text: &str) -> String {
    enclosed(text, '\'')
}

pub fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names.map(quoted)).join(", ")
}

impl Server {
    pub fn new(connection: &Connection) -> Result<Self> {
        let shown = without_secrets(&connection.url);
        let wrong =
            || Error::request(format_args!("{shown} is no URL; write clickhouse://USER@HOST:HTTP_PORT/DATABASE"));
        let url = Url::parse(&connection.url).ok().filter(|url| !url.path().contains("password=")).ok_or_else(wrong)?;
        let (scheme, port) = if url.scheme() == "clickhouses" { ("https", 8443) } else { ("http", 8123) };
        let endpoint = format!("{scheme}://{}:{}/", url.host_str().ok_or_else(wrong)?, url.port().unwrap_or(port));
        let given = |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned());
        let user = given(url.username()).or(std::env::var("CLICKHOUSE_USER").ok()).unwrap_or("default".to_owned());
        let password =
            connection.password()?.or(url.password().and_then(given)).or(std::env::var("CLICKHOUSE_PASSWORD").ok());
        // Loading the system's authorities takes longer than a small batch.
        let mut authorities = (scheme == "http").then(Vec::new);
        for (key, path) in url.query_pairs() {
            if key != "sslrootcert" {
                return Err(Error::request(format_args!("{shown} can have no other option than sslrootcert")));
            }
            let pem =
                std::fs::read(&*path).map_err(|error| Error::request(format_args!("cannot read {path}: {error}")))?;
            authorities = Some(Certificate::from_pem_bundle(&pem).fail_as(FailureKind::Request)?);
        }
        let client = Client::builder().connect_timeout(CONNECT_TIMEOUT).redirect(reqwest::redirect::Policy::none());
        Ok(Self {
            client: authorities
                .into_iter()
                .fold(client, |client, own| client.tls_certs_only(own))
                .build()
                .fail_as(FailureKind::Request)?,
            endpoint: endpoint.parse().map_err(|_| wrong())?,
            login: (user, password),
            database: given(url.path().trim_matches('/')).unwrap_or("default".to_owned()),
            shown,
        })
    }

    pub fn lost(&self, error: reqwest::Error) -> Error {
        let why = format!("cannot reach {}: {}", self.shown, with_causes(&error.without_url()));
        Error::new(FailureKind::Transient, why)
    }

    /// `body` is a statement, or the rows of one that is among the `parameters`.
    pub async fn post(&self, parameters: &[(&str, &str)], body: Vec<u8>) -> Result<Response> {
        let request = self.client.post(self.endpoint.clone()).query(&SETTINGS).query(parameters).body(body);
        let reply =
            request.basic_auth(&self.login.0, self.login.1.as_ref()).send().await.map_err(|error| self.lost(error))?;
        let code = reply.headers().get("x-clickhouse-exception-code").and_then(|code| code.to_str().ok()?.parse().ok());
        let (kind, remedy) = match (code, reply.status().as_u16()) {
            (None, 200) => return Ok(reply),
            (code, status) if code.map_or(matches!(status, 401 | 403), |code| DENIED.contains(&code)) => (
                FailureKind::StorageDenied,
                "; check the user, and the password in CLICKHOUSE_PASSWORD or the connections file",
            ),
            (code, status) if code.map_or(matches!(status, 408 | 429 | 502..), |code| PASSING.contains(&code)) => {
                (FailureKind::Transient, "")
            }
            _ => (FailureKind::Output, ""),
        };
        let text = reply.text().await.map_err(|error| self.lost(error))?;
        Err(Error::new(kind, format_args!("ClickHouse says: {:.600}{remedy}", text.lines().next().unwrap_or_default())))
    }

    /// Blocks.
    pub fn run(&self, parameters: &[(&str, &str)], statement: &str) -> Result<String> {
        // Only a change of the columns goes through the table's rows.
        let limit = if statement.starts_with("ALTER") { Duration::MAX } else { ANSWER_TIMEOUT };
        let reply =
            async { self.post(parameters, statement.into()).await?.text().await.map_err(|error| self.lost(error)) };
        let silent = |_| Error::new(FailureKind::Transient, format_args!("{} does not answer", self.shown));
        block_on(async { tokio::time::timeout(limit, reply).await.map_err(silent)? })
    }

    /// Each row as a tuple. Blocks.
    pub fn query<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        let settings = [("output_format_json_quote_64bit_integers", "0")];
        let lines = self.run(&settings, &format!("{query} FORMAT JSONCompactEachRow"))?;
        let rows = lines.lines().map(serde_json::from_str).collect::<Result<_, _>>();
        rows.map_err(|_| {
            Error::request(format_args!("{} does not answer as ClickHouse; give its HTTP port", self.shown))
        })
    }
}
