//! The ways in which a worker is given tasks: by a coordinator over gRPC, and by a client with a Flight ticket.

mod flight;
mod grpc;

pub use flight::Flights;
pub use grpc::grpc_service;
