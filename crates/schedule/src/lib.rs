//! Which compactions and refreshes there are, and which of them are due.
//!
//! `serve` and the scheduled functions gather the [`Facts`] and act on what [`plan`] makes of them.

mod jobs;
mod plan;

pub use jobs::{Compactions, Scheduled, Work, refreshes};
pub use plan::{Facts, Step, Sweeps, plan};
