//! Everything that speaks Kafka's protocol.

mod broker;
mod client;
mod cluster;
mod embedded;
mod fetch;
mod pool;

pub use broker::{Broker, Consumer, Fetched, PartitionOffsets};
pub(crate) use broker::{TIMEOUT, Watermarks, starts_at};
pub(crate) use cluster::Cluster;
pub use embedded::{EmbeddedBroker, Producer};
