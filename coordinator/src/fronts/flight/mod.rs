//! Arrow Flight on a coordinator: it plans reads into tickets, and relays rows for those who cannot reach the workers.
//!
//! A read is not a job. Nothing of it is kept here, so it outlives every coordinator.

mod actions;
mod browsing;
mod command;
mod listings;
mod planning;
mod statement;

use arrow_flight::flight_descriptor::DescriptorType;
use arrow_flight::sql::{Any, Command as SqlCommand};
use arrow_flight::{Action, FlightData, FlightDescriptor, FlightInfo};
use bytes::Bytes;
pub use command::{Command, Via};
use deltasplit_common::terms::Term;
use deltasplit_common::{Error, Result};
use deltasplit_proto::Report;
use deltasplit_rpc::Replies;
pub use deltasplit_rpc::flight::{Fetcher, url_of};
use deltasplit_rpc::flight::{FlightApi, TicketCursor, schema_of};
use futures::{StreamExt, TryStreamExt};
pub use planning::Flights;
use planning::ready_workers;
use prost::Message;
use serde_json::json;

use super::wording;

fn sql_command(bytes: &Bytes) -> Option<SqlCommand> {
    let command = SqlCommand::try_from(Any::decode(bytes.clone()).ok()?).ok()?;
    (!matches!(command, SqlCommand::Unknown(_))).then_some(command)
}

#[async_trait::async_trait]
impl FlightApi for Flights {
    const ACTIONS: &[(&str, &str)] = actions::ALL;

    fn wording(descriptor: Option<&FlightDescriptor>) -> fn(Term) -> Option<String> {
        match descriptor.and_then(|descriptor| sql_command(&descriptor.cmd)) {
            Some(_) => wording::in_sql,
            None => wording::in_command,
        }
    }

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
        let (route, relayed) = (self.route.clone(), self.metrics.relayed_bytes.clone());
        let messages = self.fetcher.fetch(ticket, from, move || ready_workers(route.clone()));
        Ok(messages.inspect_ok(move |message| _ = relayed.inc_by(message.data_body.len() as u64)).boxed())
    }

    async fn act(&self, action: Action) -> Result<Bytes> {
        Ok(crate::fronts::views::job(&actions::run(&self.route, action).await?).to_string().into())
    }
}
