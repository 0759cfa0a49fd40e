//! The ways in which requests come in. Each front turns its own into calls on whichever coordinator leads.

mod console;
mod druid;
pub mod flight;
mod grpc;
pub mod http;
mod refusal;
pub mod views;
mod wording;

pub use grpc::grpc_service;
