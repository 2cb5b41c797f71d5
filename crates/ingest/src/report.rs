//! Tells `status` how a run ended.

use std::sync::Arc;

use frazil_base::Result;
use frazil_definitions::RunReport;

use crate::route::Route;

/// A success that has nothing new to say is reported at most this often.
const QUIET_MS: i64 = 30_000;

impl Route {
    /// Passes the outcome on. Now and then it also removes old dead letters.
    pub(crate) async fn reported<T>(self: &Arc<Self>, outcome: Result<T>) -> Result<T> {
        let now_ms = self.env().now_ms();
        let is_recent = |then: Option<i64>, ms| then.is_some_and(|then| (now_ms - then).abs() < ms);
        let (notes, must_tidy, has_committed) = {
            let mut report = self.report.lock();
            if outcome.is_ok() && is_recent(report.stored_ms, QUIET_MS) {
                return outcome;
            }
            report.stored_ms = outcome.is_ok().then_some(now_ms);
            let must_tidy = outcome.is_ok() && !is_recent(report.tidied_ms, 120 * QUIET_MS);
            report.tidied_ms = must_tidy.then_some(now_ms).or(report.tidied_ms);
            (report.notes.clone(), must_tidy, std::mem::take(&mut report.has_committed))
        };
        let (job, failure) = (self.job(), outcome.as_ref().err());
        // A commit shows that the pipeline runs, and so does the report of a whole pattern.
        let stored = match has_committed || self.is_one_of_many {
            true => RunReport::record_change(&self.lake, &job, failure, notes).await,
            false => RunReport::record(&self.lake, &job, failure, notes).await,
        };
        if let Err(error) = stored {
            tracing::warn!(pipeline = self.name(), %error, "cannot store the run's report");
        }
        if must_tidy && let Err(error) = self.tidy_dead_letters().await {
            tracing::warn!(pipeline = self.name(), %error, "cannot remove old dead letters");
        }
        outcome
    }
}
