//! From facts to work, with no I/O.
//!
//! A job never overlaps itself. Firings that it missed, also while nothing ran, give one run.

use crate::jobs::{Scheduled, Work};

/// Files to delete do not show in metadata, so even a quiet table gets one run in each such period.
const CLEANUP_PERIOD_MS: i64 = 6 * 3_600_000;
/// The same for a table that has had no commit for this long.
const QUIET_CLEANUP_PERIOD_MS: i64 = 4 * CLEANUP_PERIOD_MS;

/// What is known of a job. A fact that costs a request may be left out until the plan asks for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    /// With none, the job is due at once.
    pub last_run_ms: Option<i64>,
    pub unchanged_since_ms: Option<i64>,
    pub has_work: Option<bool>,
    pub is_running: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Its schedule has not fired.
    Wait,
    FindWhetherItHasWork,
    FindWhetherItRuns,
    /// There is nothing to do, which counts as a run.
    Skip,
    /// An earlier run is still under way.
    Defer {
        overdue_ms: u64,
    },
    Start {
        overdue_ms: u64,
    },
}

pub fn plan(job: &Scheduled, facts: Facts, now_ms: i64) -> Step {
    let due_ms = facts.last_run_ms.map_or(Some(now_ms), |last| job.schedule.next_after(last));
    let Some(due_ms) = due_ms.filter(|due_ms| *due_ms <= now_ms) else { return Step::Wait };
    let overdue_ms = now_ms.abs_diff(due_ms);
    let is_quiet = facts.unchanged_since_ms.is_some_and(|ms| now_ms - ms > QUIET_CLEANUP_PERIOD_MS);
    let period = |ms: i64| ms / if is_quiet { QUIET_CLEANUP_PERIOD_MS } else { CLEANUP_PERIOD_MS };
    let may_clean_up = job.work == Work::Compact
        && facts.last_run_ms.is_some_and(|last| period(last) != period(now_ms));
    match (if may_clean_up { Some(true) } else { facts.has_work }, facts.is_running) {
        (None, _) => Step::FindWhetherItHasWork,
        (Some(false), _) => Step::Skip,
        (Some(true), None) => Step::FindWhetherItRuns,
        (Some(true), Some(true)) => Step::Defer { overdue_ms },
        (Some(true), Some(false)) => Step::Start { overdue_ms },
    }
}

/// When to clean up what belongs to no table. Each time costs a few listings.
pub struct Sweeps {
    period_ms: i64,
    next_ms: i64,
}

impl Sweeps {
    pub const fn every(period_ms: i64) -> Self {
        Self { period_ms, next_ms: i64::MIN }
    }

    /// Whether one is due, which then counts as done.
    pub fn take(&mut self, now_ms: i64) -> bool {
        let is_due = now_ms >= self.next_ms;
        if is_due {
            self.next_ms = now_ms + self.period_ms;
        }
        is_due
    }
}

impl Step {
    /// How long work has been waiting, if any is.
    pub fn overdue_ms(self) -> Option<u64> {
        match self {
            Self::Defer { overdue_ms } | Self::Start { overdue_ms } => Some(overdue_ms),
            _ => None,
        }
    }
}
