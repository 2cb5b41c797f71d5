//! Errors, time, ids, secrets and signed AWS calls: what every other crate shares.

mod env;
mod error;
mod secret;
pub mod stored;

pub use env::{Clock, Deadline, Env, Ids};
pub use error::{Context, Error, ErrorKind, Result};
pub use secret::Secret;
