//! The HTTP API, the console and the scheduler.

mod api;
mod connections;
pub mod dashboards;
mod scheduler;
mod serve;
#[cfg(test)]
mod tests;
mod workers;

pub use api::{Access, Limits, router};
pub use serve::{ServeOptions, Server};
pub use workers::{LakeAddress, is_worker, work};
