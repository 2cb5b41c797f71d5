//! The HTTP API, the console and the scheduler.

mod api;
pub mod dashboards;
pub mod jobs;
mod scheduler;
mod serve;
#[cfg(test)]
mod tests;

pub use api::{Access, Limits, router};
pub use serve::{ServeOptions, Server, serve};
