//! Keeps a table healthy: merges its changes, applies retention, packs files, expires snapshots
//! and deletes what nothing refers to.
//!
//! Each step finds its work from metadata and commits on its own, so a run may stop anywhere.

mod cleanup;
mod due;
mod merge;
mod options;
mod pack;
mod report;
mod retention;
mod run;
mod sweep;
mod tasks;
#[cfg(test)]
mod tests;

pub use cleanup::{Spared, purge, purged_by_ms, spared, unpurged};
pub use due::{Due, due, settled_until_ms};
pub use options::{Options, Progress};
pub use pack::PackTask;
pub use report::{Report, Size, TableReport, count};
pub use run::{compact, compact_and_record, merge_all, merge_with};
pub use sweep::{Swept, sweep};
pub use tasks::{Task, TaskOutput, TaskRunner};
