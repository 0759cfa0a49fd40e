//! Arrow Flight on a coordinator: it plans reads into tickets, and relays rows for those who cannot reach the workers.
//!
//! A read is not a job. Nothing of it is kept here, so it outlives every coordinator.

mod actions;
mod browsing;
mod command;
mod listings;
mod statement;

use std::time::Duration;

use arrow_flight::flight_descriptor::DescriptorType;
use arrow_flight::sql::{Any, Command as SqlCommand};
use arrow_flight::{Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, Ticket};
use bytes::Bytes;
pub use command::{Command, Via};
use deltasplit_common::{Error, Result};
use deltasplit_proto::{DeltaSplit, InspectRequest, Read, Report};
use deltasplit_rpc::Replies;
use deltasplit_rpc::flight::location_of;
pub use deltasplit_rpc::flight::{Fetcher, url_of};
use deltasplit_rpc::flight::{FlightApi, TicketCursor, TicketKey, schema_of};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use rand::seq::SliceRandom;
use serde_json::json;

use crate::Metrics;
use crate::cluster::Front;
use crate::dispatch::READY;

const LOCATIONS_PER_ENDPOINT: usize = 3;
const THIS_COORDINATOR: &str = "arrow-flight-reuse-connection://?";

pub struct Flights {
    pub front: Front,
    pub key: TicketKey,
    pub ticket_ttl: Duration,
    /// `Coordinator` overrides what commands ask for.
    pub via: Via,
    pub has_catalog: bool,
    pub fetcher: Fetcher,
    pub metrics: Metrics,
}

#[async_trait::async_trait]
impl FlightApi for Flights {
    const ACTIONS: &[(&str, &str)] = actions::ALL;

    async fn plan(&self, descriptor: &FlightDescriptor, endpoints: bool) -> Result<FlightInfo> {
        let command = match (descriptor.r#type(), &descriptor.path[..], sql_command(&descriptor.cmd)) {
            (DescriptorType::Path, [table], _) => Command { table: table.clone(), ..Command::default() },
            (DescriptorType::Path, ..) => return Err(Error::request("a path descriptor has one element, the table")),
            (_, _, Some(SqlCommand::CommandStatementQuery(statement))) => statement::parse(&statement.query)?,
            (_, _, Some(listing)) => return listings::plan(listing, descriptor.cmd.clone()),
            _ => command::parse(&descriptor.cmd)?,
        };
        let read = command.to_read()?;
        let splits = self.splits(read, if endpoints { Report::Plan } else { Report::Schema }).await?;
        let first = splits.first().ok_or_else(|| Error::internal("the plan is empty"))?;
        let info = FlightInfo::new().try_with_schema(&*schema_of(first, command.views)?)?;
        let info =
            info.with_app_metadata(json!({"version": first.state.as_ref().map(|state| state.version)}).to_string());
        Ok(if endpoints { info.with_endpoints(self.endpoints(splits, &command).await?) } else { info })
    }

    async fn rows(&self, ticket: Bytes, from: TicketCursor) -> Result<Replies<FlightData>> {
        if let Some(listing) = sql_command(&ticket) {
            return listings::rows(self, listing).await;
        }
        self.key.open(&ticket)?;
        let (front, relayed) = (self.front.clone(), self.metrics.relayed_bytes.clone());
        let messages = self.fetcher.fetch(ticket, from, move || ready_workers(front.clone()));
        Ok(messages.inspect_ok(move |message| _ = relayed.inc_by(message.data_body.len() as u64)).boxed())
    }

    async fn act(&self, action: Action) -> Result<Bytes> {
        Ok(crate::views::job(&actions::run(&self.front, action).await?).to_string().into())
    }
}

impl Flights {
    async fn report(&self, report: Report, read: Option<Read>) -> Result<Vec<String>> {
        let request = &InspectRequest { report: report.into(), read, ..InspectRequest::default() };
        self.front.call(|leader| async move { leader.whole_report(request.clone()).await }).await
    }

    async fn splits(&self, read: Read, report: Report) -> Result<Vec<DeltaSplit>> {
        let lines = self.report(report, Some(read)).await?;
        tokio::task::spawn_blocking(move || {
            lines.into_iter().map(|line| serde_json::from_str(&line).map_err(Error::internal)).collect()
        })
        .await?
    }

    async fn endpoints(&self, splits: Vec<DeltaSplit>, command: &Command) -> Result<Vec<FlightEndpoint>> {
        let is_direct = self.via == Via::Workers && command.via == Via::Workers;
        let workers = if is_direct { ready_workers(self.front.clone()).await? } else { Vec::new() };
        let (key, views, expires) = (self.key.clone(), command.views, chrono::Utc::now() + self.ticket_ttl);
        let endpoint = move |(number, split): (usize, DeltaSplit)| {
            let mut endpoint =
                FlightEndpoint::new().with_ticket(Ticket::new(key.issue(split, views, expires.timestamp_millis())?));
            // Having an expiry is what tells clients that a ticket may be used again.
            let expiry = endpoint.expiration_time.insert(Default::default());
            (expiry.seconds, expiry.nanos) =
                (expires.timestamp(), expires.timestamp_subsec_millis() as i32 * 1_000_000);
            for turn in 0..workers.len().min(LOCATIONS_PER_ENDPOINT) {
                endpoint = endpoint.with_location(location_of(&workers[(number + turn) % workers.len()]));
            }
            Ok(if workers.is_empty() { endpoint } else { endpoint.with_location(THIS_COORDINATOR) })
        };
        tokio::task::spawn_blocking(move || splits.into_iter().enumerate().map(endpoint).collect()).await?
    }
}

/// In random order, so that small reads do not all start on the same one.
async fn ready_workers(front: Front) -> Result<Vec<String>> {
    let mut workers = front.call(|leader| async move { leader.list_workers().await }).await?;
    workers.shuffle(&mut rand::rng());
    Ok(workers.into_iter().filter(|worker| worker.state == READY).map(|worker| worker.address).collect())
}

fn sql_command(bytes: &Bytes) -> Option<SqlCommand> {
    let command = SqlCommand::try_from(Any::decode(bytes.clone()).ok()?).ok()?;
    (!matches!(command, SqlCommand::Unknown(_))).then_some(command)
}
