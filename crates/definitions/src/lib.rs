//! SQL statements to checked, stored definitions.
//!
//! [`syntax`] parses a script, an [`Editor`] applies it to a copy of the [`Definitions`], and the
//! store keeps the result in the lake.

mod editor;
mod error;
mod ingest_spec;
mod jaas;
mod manifest;
mod many_tables;
mod migrate;
mod model;
mod project;
mod repair;
mod report;
mod secrets;
mod show;
mod store;
mod stored_secrets;
mod suggest;
pub mod syntax;
#[cfg(test)]
mod tests;
mod values;

pub use editor::{Action, Change, ColumnChange, Editor, Manner};
pub use error::{LineColumn, ScriptError, ScriptResult};
pub use ingest_spec::IngestSpec;
pub use manifest::Manifest;
pub use many_tables::{Routing, UNROUTED};
pub use migrate::rename_partition;
pub use model::*;
pub use project::Project;
pub use report::{Job, RunError, RunReport};
pub use suggest::did_you_mean;
pub use values::{parse_bytes, parse_duration_ms, parse_time_ms};
