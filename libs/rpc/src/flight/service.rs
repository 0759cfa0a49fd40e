//! Flight's gRPC front. A server implements the calls that it answers, and the others are refused.

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult, Ticket,
};
use bytes::Bytes;
use deltasplit_common::terms::{LIST_CATALOG, Term};
use deltasplit_common::{Error, Result, names};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::{CURSOR_HEADER, TicketCursor};
use crate::{MAX_REQUEST_BYTES, Replies};

#[async_trait::async_trait]
pub trait FlightApi: Send + Sync + 'static {
    /// The name and description of each action that the server offers.
    const ACTIONS: &[(&str, &str)] = &[];

    /// How errors are to name options for whoever sent `descriptor`, which is `None` for an action.
    fn wording(_descriptor: Option<&FlightDescriptor>) -> fn(Term) -> Option<String> {
        |_| None
    }

    async fn rows(&self, ticket: Bytes, from: TicketCursor) -> Result<Replies<FlightData>>;

    /// Plans a read. If `endpoints` is false, only the schema is needed.
    async fn plan(&self, _descriptor: &FlightDescriptor, _endpoints: bool) -> Result<FlightInfo> {
        Err(not_a_coordinator())
    }

    /// Runs an action. It is called only for those in `ACTIONS`.
    async fn act(&self, _action: Action) -> Result<Bytes> {
        Err(not_a_coordinator())
    }
}

fn not_a_coordinator() -> Error {
    Error::request("this is a worker, which only takes tickets; ask a coordinator")
}

pub struct Front<T>(T);

pub fn flight_service<T: FlightApi>(api: T) -> FlightServiceServer<Front<T>> {
    FlightServiceServer::new(Front(api)).max_decoding_message_size(MAX_REQUEST_BYTES)
}

impl<T: FlightApi> Front<T> {
    async fn plan(&self, descriptor: &FlightDescriptor, endpoints: bool) -> Result<FlightInfo, Status> {
        self.0.plan(descriptor, endpoints).await.map_err(|error| error.into_status(T::wording(Some(descriptor))))
    }
}

type Reply<T> = Result<Response<T>, Status>;
type Outgoing<T> = BoxStream<'static, Result<T, Status>>;

fn read_only<T>() -> Reply<T> {
    Err(Status::unimplemented("deltasplit takes no rows, parameters or updates over Flight"))
}

#[tonic::async_trait]
impl<T: FlightApi> FlightService for Front<T> {
    type HandshakeStream = Outgoing<HandshakeResponse>;
    type ListFlightsStream = Outgoing<FlightInfo>;
    type DoGetStream = Outgoing<FlightData>;
    type DoPutStream = Outgoing<PutResult>;
    type DoExchangeStream = Outgoing<FlightData>;
    type DoActionStream = Outgoing<arrow_flight::Result>;
    type ListActionsStream = Outgoing<ActionType>;

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let descriptor = request.into_inner();
        Ok(Response::new(self.plan(&descriptor, true).await?.with_descriptor(descriptor)))
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Ok(self.get_flight_info(request).await?.map(|info| PollInfo::new().with_info(info)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        Ok(Response::new(SchemaResult { schema: self.plan(request.get_ref(), false).await?.schema }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let from =
            request.metadata().get(CURSOR_HEADER).map(|text| TicketCursor::parse(text.as_bytes())).transpose()?;
        let messages = self.0.rows(request.into_inner().ticket, from.unwrap_or_default()).await?;
        Ok(Response::new(messages.map_err(Status::from).boxed()))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let action = request.into_inner();
        if T::ACTIONS.iter().all(|(name, _)| *name != action.r#type) {
            // Flight SQL's drivers take this status to mean that there are no prepared statements.
            let name = names::excerpt(&action.r#type);
            return Err(Status::unimplemented(format!("there is no action \"{name}\"; ListActions gives them")));
        }
        let result =
            arrow_flight::Result::new(self.0.act(action).await.map_err(|error| error.into_status(T::wording(None)))?);
        Ok(Response::new(stream::iter([Ok(result)]).boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        let described = |(name, description): &(&str, &str)| ActionType {
            r#type: name.to_string(),
            description: description.to_string(),
        };
        Ok(Response::new(stream::iter(T::ACTIONS.iter().map(described).collect::<Vec<_>>()).map(Ok).boxed()))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        Err(Status::unimplemented("there is no login; send the header `authorization: Bearer TOKEN` with each call"))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Err(Status::unimplemented(deltasplit_common::terms::word(format_args!(
            "list the tables with Flight SQL's GetTables, or {LIST_CATALOG}"
        ))))
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        read_only()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        read_only()
    }
}
