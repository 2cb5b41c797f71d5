//! Everything that speaks Kafka's protocol.

mod client;
mod embedded;
mod fetch;

pub(crate) use client::{Client, Clients, Span, TIMEOUT};
pub use embedded::{EmbeddedBroker, Producer};
