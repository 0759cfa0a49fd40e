//! gRPC connections: their tuning, their token and their TLS.

use std::io;
use std::time::Duration;

use deltasplit_common::error::with_causes;
use deltasplit_common::terms::{TLS_CA, TLS_CERT};
use deltasplit_common::{Error, FailureKind, Result};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};

use crate::token::Token;

/// The largest message of rows. It is this high because one row can be this large.
pub const MAX_ROWS_MESSAGE_BYTES: usize = i32::MAX as usize;
/// The largest request, such as a job or a split.
pub const MAX_REQUEST_BYTES: usize = 256 << 20;

/// Large frames double the throughput on fast links.
const FRAME_BYTES: u32 = 1 << 20;
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Far above the sum of the streams' windows, so that streams whose readers stall cannot block the others.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// How long a frozen server goes unnoticed.
const SERVER_SILENCE: Duration = Duration::from_secs(5);
/// How long a silent client is kept. It may be a sleeping laptop or stopped with Ctrl-Z, and its streams pause
/// meanwhile.
const CLIENT_SILENCE: Duration = Duration::from_secs(60);

pub type Connection = InterceptedService<Channel, Token>;

/// The certificates and keys for TLS, as PEM text.
#[derive(Clone, Default)]
pub struct Tls {
    /// The certificate authorities to trust, in place of the system's roots.
    pub ca: Option<Vec<u8>>,
    /// Our certificate chain and key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// For a server: who must have signed its clients' certificates.
    pub client_ca: Option<Vec<u8>>,
}

/// The token and the TLS settings with which a process serves and connects.
#[derive(Clone, Default)]
pub struct Security {
    pub token: Token,
    pub tls: Tls,
}

impl Tls {
    pub fn for_client(&self) -> ClientTlsConfig {
        let config = match &self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match &self.identity {
            Some((chain, key)) => config.identity(Identity::from_pem(chain, key)),
            None => config,
        }
    }
}

impl Security {
    /// Makes a connection to `url`, which dials on first use and again after every break.
    pub fn connect(&self, url: &str) -> Result<Connection> {
        Ok(InterceptedService::new(self.endpoint(url)?.connect_lazy(), self.token.clone()))
    }

    pub fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let invalid =
            || Error::request(format_args!("\"{url}\" is not a server's URL; write it like http://127.0.0.1:7070"));
        let endpoint = Endpoint::from_shared(self.full_url(url)).map_err(|_| invalid())?;
        let endpoint = match endpoint.uri().scheme_str() {
            Some("http") => endpoint,
            Some("https") => endpoint.tls_config(self.tls.for_client()).map_err(tls_error)?,
            _ => return Err(invalid()),
        };
        Ok(endpoint
            .connect_timeout(Duration::from_secs(3))
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(SERVER_SILENCE))
    }

    pub fn server(&self) -> Result<Server> {
        let server = Server::builder()
            .max_frame_size(FRAME_BYTES)
            .http2_keepalive_interval(Some(CLIENT_SILENCE / 4))
            .http2_keepalive_timeout(Some(CLIENT_SILENCE));
        let Some((chain, key)) = &self.tls.identity else { return Ok(server) };
        let mut config =
            ServerTlsConfig::new().identity(Identity::from_pem(chain, key)).timeout(Duration::from_secs(10));
        if let Some(ca) = &self.tls.client_ca {
            config = config.client_ca_root(Certificate::from_pem(ca));
        }
        server.tls_config(config).map_err(tls_error)
    }

    /// Adds the scheme to an address that was given without one.
    pub fn full_url(&self, url: &str) -> String {
        let scheme = if self.tls.identity.is_some() || self.tls.ca.is_some() { "https" } else { "http" };
        if url.contains("://") { url.to_owned() } else { format!("{scheme}://{url}") }
    }
}

/// Refuses a message of rows that is too large. The sender checks, because HTTP/2 would only break the stream off,
/// which looks like a fault worth retrying.
pub fn check_rows_fit(message_bytes: usize) -> Result<()> {
    let why = "a row is larger than the limit of 2 GiB for a stream; leave out its largest columns, or write a folder";
    if message_bytes > MAX_ROWS_MESSAGE_BYTES { Err(Error::request(why)) } else { Ok(()) }
}

fn tls_error(error: tonic::transport::Error) -> Error {
    Error::request(format_args!(
        "the TLS certificates or key cannot be used; they must be PEM: {}",
        with_causes(&error)
    ))
}

/// The error for a call that failed in its TLS handshake, which rustls reports as invalid data.
pub fn tls_failure(status: &tonic::Status) -> Option<Error> {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    let cause = causes
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .find(|cause| cause.kind() == io::ErrorKind::InvalidData)?;
    Some(Error::new(
        FailureKind::Denied,
        format_args!(
            "TLS failed ({cause}); check that the server uses TLS, that the CA in {TLS_CA} signed its certificate \
             for this host name, and whether it wants {TLS_CERT}"
        ),
    ))
}
