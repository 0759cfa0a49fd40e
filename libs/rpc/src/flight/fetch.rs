//! Reads a ticket to its end, going on from the cursor at another server when one fails.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{FlightData, Ticket};
use bytes::Bytes;
use deltasplit_common::{Error, FailAs, FailureKind, Result};
use tokio::sync::mpsc;
use tonic::Request;

use crate::flight::{CURSOR_HEADER, TicketCursor};
use crate::{Connection, MAX_ROWS_MESSAGE_BYTES, Replies, Security, replies_of};

/// A server that failed this recently is tried last, so that not every ticket waits for it again.
const AVOID_AFTER_FAILURE: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// Bounds the cached connections, since workers come and go. One that is dropped is simply dialled again.
const MAX_CONNECTIONS: usize = 1024;

/// A server's URL as Flight spells it.
pub fn location_of(url: &str) -> String {
    match url.split_once("://") {
        Some(("https", rest)) => format!("grpc+tls://{rest}"),
        Some((_, rest)) => format!("grpc+tcp://{rest}"),
        None => format!("grpc+tcp://{url}"),
    }
}

/// The URL of a Flight location. Returns `None` for a location that names no server.
pub fn url_of(location: &str) -> Option<String> {
    match location.split_once("://")? {
        ("grpc+tls", rest) => Some(format!("https://{rest}")),
        ("grpc+tcp", rest) => Some(format!("http://{rest}")),
        _ => None,
    }
}

/// Reads tickets from whichever servers answer, and keeps its connections to them.
#[derive(Clone)]
pub struct Fetcher {
    security: Security,
    /// How long to go on while no server gives anything.
    patience: Duration,
    servers: Arc<Mutex<HashMap<String, Server>>>,
}

struct Server {
    client: FlightServiceClient<Connection>,
    failed_at: Option<Instant>,
}

struct Transfer {
    ticket: Bytes,
    position: TicketCursor,
    has_schema: bool,
    failing_since: Option<Instant>,
    out: mpsc::Sender<Result<FlightData>>,
}

impl Fetcher {
    pub fn new(security: Security, patience: Duration) -> Self {
        Self { security, patience, servers: Arc::default() }
    }

    pub fn client(&self, url: &str) -> Result<FlightServiceClient<Connection>> {
        let mut servers = self.servers.lock().expect("not poisoned");
        if !servers.contains_key(url) {
            if servers.len() == MAX_CONNECTIONS {
                servers.clear();
            }
            let client =
                FlightServiceClient::new(self.security.connect(url)?).max_decoding_message_size(MAX_ROWS_MESSAGE_BYTES);
            servers.insert(url.to_owned(), Server { client, failed_at: None });
        }
        Ok(servers[url].client.clone())
    }

    /// Streams a ticket's schema, and then each batch once. Before each round of tries, it calls `urls` for the servers
    /// to try, best first.
    pub fn fetch<F>(
        &self,
        ticket: Bytes,
        from: TicketCursor,
        urls: impl Fn() -> F + Send + Sync + 'static,
    ) -> Replies<FlightData>
    where
        F: Future<Output = Result<Vec<String>>> + Send,
    {
        let ((out, messages), fetcher) = (mpsc::channel(1), self.clone());
        let mut transfer =
            Transfer { ticket, position: from, has_schema: false, failing_since: None, out: out.clone() };
        let work = tokio::spawn(async move {
            tokio::select! {
                outcome = fetcher.retry_forever(&mut transfer, urls) => outcome,
                () = out.closed() => Ok(()),
            }
        });
        replies_of(messages, work)
    }

    async fn retry_forever<F: Future<Output = Result<Vec<String>>>>(
        &self,
        transfer: &mut Transfer,
        urls: impl Fn() -> F,
    ) -> Result<()> {
        let (mut last, mut known) = (Error::unreachable("there are no workers"), Vec::new());
        loop {
            match urls().await {
                // Without a leader, the workers that we knew of may well still be there.
                Err(error) if error.kind == FailureKind::Unreachable => last = error,
                listed => known = listed?,
            }
            known.sort_by_cached_key(|url| self.failed_at(url).filter(|when| when.elapsed() < AVOID_AFTER_FAILURE));
            for url in &known {
                match transfer.attempt(self.client(url)?).await {
                    Err(error)
                        if matches!(
                            error.kind,
                            FailureKind::Unreachable | FailureKind::Busy | FailureKind::Transient
                        ) =>
                    {
                        if let Some(server) = self.servers.lock().expect("not poisoned").get_mut(url) {
                            server.failed_at = Some(Instant::now());
                        }
                        last = error.context(url);
                    }
                    outcome => return outcome,
                }
            }
            if transfer.failing_since.get_or_insert_with(Instant::now).elapsed() >= self.patience {
                return Err(last.context("no server could give the rows"));
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    fn failed_at(&self, url: &str) -> Option<Instant> {
        self.servers.lock().expect("not poisoned").get(url)?.failed_at
    }
}

impl Transfer {
    async fn attempt(&mut self, mut client: FlightServiceClient<Connection>) -> Result<()> {
        let mut request = Request::new(Ticket::new(self.ticket.clone()));
        request.metadata_mut().insert(CURSOR_HEADER, self.position.to_string().parse().fail_as(FailureKind::Internal)?);
        let mut messages = client.do_get(request).await?.into_inner();
        while let Some(message) = messages.message().await? {
            if !message.app_metadata.is_empty() {
                (self.position, self.failing_since) = (TicketCursor::parse(&message.app_metadata)?, None);
            } else if std::mem::replace(&mut self.has_schema, true) {
                continue;
            }
            self.out.send(Ok(message)).await.fail_as(FailureKind::Internal)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is dialled until a call is made.
    #[tokio::test]
    async fn it_keeps_a_bounded_number_of_connections() {
        let fetcher = Fetcher::new(Security::default(), Duration::ZERO);
        let kept_with = |port: usize| {
            fetcher.client(&format!("http://127.0.0.1:{port}")).unwrap();
            fetcher.servers.lock().unwrap().len()
        };
        assert!((1..=1024).all(|port| kept_with(port) == port));
        assert_eq!([1, 1025].map(kept_with), [1024, 1]);
    }
}
