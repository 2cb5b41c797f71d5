//! Pipelines that read a PostgreSQL database.

mod ledger;
mod pull;
mod slot;
mod verify;

pub(crate) use pull::Repairs;
pub use slot::release_slots;
pub use verify::Verified;
