//! Errors, time, ids, secrets and signed AWS calls: what every other crate shares.

pub mod aws;
mod env;
mod error;
pub mod http;
mod numbers;
mod references;
mod secret;
pub mod stored;
mod threads;

pub use env::{Clock, Computing, Deadline, Env, Ids, ManualClock};
pub use error::{Context, Error, ErrorKind, Result};
pub use numbers::{Offset, SnapshotId, Version};
pub use references::resolve_references;
pub use secret::Secret;
pub use threads::{STACK_BYTES, ThreadPool};
