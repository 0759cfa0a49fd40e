//! What coordinators and workers both need from etcd: a connection, and a lease that is kept alive.
//!
//! `etcd-client` retries nothing, so everything here does. Not reaching etcd is never taken to
//! mean that a lease or a key has gone: a short outage must change nothing.

use std::time::Duration;

use deltasplit_common::error::with_causes;
use deltasplit_common::terms::{ETCD, ETCD_PASSWORD, ETCD_USER};
use deltasplit_common::{Error, FailureKind, Result};
use etcd_client::{Client, ConnectOptions};
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::Tls;

pub const RETRY_DELAY: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Config {
    pub endpoints: Vec<String>,
    pub prefix: String,
    pub user: Option<(String, String)>,
    pub tls: Tls,
    pub lease_ttl: Duration,
}

#[derive(Clone)]
pub struct Etcd {
    client: Client,
    prefix: String,
    lease_ttl: Duration,
}

/// etcd refuses a JWT token from before any change to its users. Only these words in its message tell of that.
const STALE_TOKEN: [&str; 2] = ["revision in header is old", "revision of auth store is old"];

/// Gives a call a deadline, and classifies its error.
async fn call<T>(request: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
    use etcd_client::Error::{GRpcStatus, InvalidArgs, InvalidUri, TransportError};
    let error = match timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(reply)) => return Ok(reply),
        Ok(Err(error)) => error,
        Err(_) => return Err(Error::unreachable("etcd did not answer")),
    };
    Err(match error {
        GRpcStatus(status) if matches!(status.code(), Code::PermissionDenied | Code::InvalidArgument) => {
            let message = format_args!("etcd refused: {}; check {ETCD_USER} and {ETCD_PASSWORD}", status.message());
            Error::new(FailureKind::Denied, message)
        }
        GRpcStatus(status) => Error::unreachable(format_args!("etcd: {}", Error::from(status))),
        InvalidArgs(_) | InvalidUri(_) | TransportError(_) => {
            Error::request(format_args!("the {ETCD} settings are wrong: {}", with_causes(&error)))
        }
        other => Error::unreachable(format_args!("etcd: {other}")),
    })
}

/// Repeats a call until it succeeds, and logs once that it had to.
pub async fn retry_forever<T, F: Future<Output = Result<T>>>(what: &str, mut attempt: impl FnMut() -> F) -> T {
    let mut logged = false;
    loop {
        match attempt().await {
            Ok(reply) => return reply,
            Err(error) if !std::mem::replace(&mut logged, true) => tracing::warn!(%error, "cannot {what}; retrying"),
            Err(_) => {}
        }
        sleep(RETRY_DELAY).await;
    }
}

impl Etcd {
    /// Waits for etcd to come up, but fails at once on settings that it refuses.
    pub async fn connect(config: &Config) -> Result<Self> {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(Duration::from_secs(1))
            .with_keep_alive(Duration::from_secs(6), CALL_TIMEOUT)
            .with_require_leader(true);
        if let Some((name, password)) = &config.user {
            options = options.with_user(name, password).with_auto_token_refresh(true);
        }
        if config.endpoints.iter().any(|endpoint| endpoint.starts_with("https://")) {
            options = options.with_tls(config.tls.for_client());
        }
        let prefix = format!("{}/", config.prefix.trim_end_matches('/'));
        let attempt = || async {
            let mut client = call(Client::connect(&config.endpoints, Some(options.clone()))).await?;
            // Connections are lazy, so only a call proves anything.
            call(client.get(prefix.as_str(), None)).await.map(|_| client)
        };
        let client = retry_forever("reach etcd", || async {
            match attempt().await {
                Err(error) if error.kind == FailureKind::Unreachable => Err(error),
                settled => Ok(settled),
            }
        });
        Ok(Self { client: client.await?, prefix, lease_ttl: config.lease_ttl })
    }

    /// Gives a call a deadline. If the token has gone stale, it gets a new one and returns an error that is retried.
    pub async fn call<T>(&self, request: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
        match call(request).await {
            Err(error) if STALE_TOKEN.iter().any(|words| error.to_string().contains(words)) => {
                call(self.client.refresh_token()).await?;
                Err(Error::unreachable("etcd's users changed, so deltasplit logged in again"))
            }
            outcome => outcome,
        }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn workers_key(&self, id: &str) -> String {
        self.key(&format!("workers/{id}"))
    }

    pub async fn grant_lease(&self) -> i64 {
        let seconds = self.lease_ttl.as_secs() as i64;
        retry_forever("get a lease", || async { self.call(self.client().lease_grant(seconds, None)).await }).await.id()
    }

    /// Revokes a lease. If etcd cannot be reached, the lease runs out by itself.
    pub async fn revoke_lease(&self, lease: i64) {
        if let Err(error) = self.call(self.client().lease_revoke(lease)).await {
            tracing::debug!(%error, "the lease was not revoked");
        }
    }

    /// Renews a lease, and returns only when etcd says that it has expired.
    pub async fn keep_alive(&self, lease: i64) {
        let period = self.lease_ttl / 5;
        loop {
            // Opening the stream renews once, and a new stream may find a healthier member.
            match timeout(period, self.client().lease_keep_alive(lease)).await {
                Ok(Ok(_)) => sleep(period).await,
                Ok(Err(etcd_client::Error::LeaseKeepAliveError(_))) => return,
                _ => sleep(RETRY_DELAY).await,
            }
        }
    }
}
