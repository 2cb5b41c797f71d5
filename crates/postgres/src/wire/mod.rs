//! PostgreSQL's frontend protocol, as far as queries, `COPY` and replication need it.
//!
//! No client library has all three on one connection type, so only the messages and SCRAM are a
//! library's.

mod address;
mod connection;
mod frames;
mod tls;

pub use address::{Address, Network};
pub(crate) use connection::{Connection, Row, Session};
pub use frames::Socket;
pub(crate) use frames::{Frames, Refusal, lost, malformed};
pub(crate) use postgres_protocol::escape::{
    escape_identifier as quoted, escape_literal as literal,
};
