//! A scheduled round: one further invocation for each table or view that is due.
//!
//! A run leaves a mark in the lake, so that the next round does not start the same work beside it.
//! Marks only save work: two runs at once are safe.

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_definitions::{RunReport, TableRef};
use frazil_lake::storage::path_segment;
use frazil_lake::{Kind, Lake};
use frazil_schedule::{Scheduled, Step, Work, plan};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::idle::{Idle, IdleJobs};
use crate::{Invocation, Unit};

const TABLES_AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize)]
struct Running {
    until_ms: i64,
}

impl Stored for Running {
    const NAME: &'static str = "mark of a run";
    const FORMAT: u32 = Kind::RunMark.format();
}

/// What a look at a table's metadata finds.
#[derive(Clone, Copy, Debug)]
pub enum Finding {
    Work,
    /// Work that costs less together with more.
    WorkThatCanWait,
    /// Unless a commit comes first.
    NothingUntil(i64),
}

impl Invocation<'_> {
    /// `look` spares a quiet table its invocation.
    pub async fn dispatch(
        &self,
        work: Work,
        all: &[Scheduled],
        look: impl AsyncFn(&TableRef) -> Result<Finding>,
    ) -> Result<Value> {
        let (member, metric) = match work {
            Work::Compact => ("table", "CompactionOverdueSeconds"),
            Work::Refresh => ("view", "RefreshOverdueSeconds"),
        };
        let (function, lake, look) = (self.function, self.function.lake(), &look);
        let before =
            &if all.is_empty() { IdleJobs::default() } else { IdleJobs::load(lake, work).await };
        let visit = |index: usize| async move {
            let table = &all[index].table;
            let mut idle = before.by_table.get(&table.to_sql()).copied();
            let step = async {
                let step = next_step(lake, &all[index], &mut idle, look).await?;
                if let Step::Start { .. } = step {
                    function.invoke_again(&json!({ member: table.to_sql() })).await?;
                }
                Ok::<_, Error>(step)
            };
            let step = step.await;
            (table, idle, step)
        };
        let visits: Vec<_> =
            stream::iter(0..all.len()).map(visit).buffered(TABLES_AT_ONCE).collect().await;

        let idle = visits.iter().filter_map(|(table, idle, _)| Some((table.to_sql(), (*idle)?)));
        let after = IdleJobs { by_table: idle.collect() };
        let stored = if after == *before { Ok(()) } else { after.store(lake, work).await };
        let steps = visits.iter().filter_map(|(.., step)| step.as_ref().ok());
        let overdue_ms = steps.filter_map(|step| step.overdue_ms()).max();
        function.emit(None, &[(metric, Unit::Seconds, overdue_ms.unwrap_or(0) / 1000)]);
        let mut started = Vec::new();
        for (table, _, step) in visits {
            started.extend(matches!(step?, Step::Start { .. }).then(|| table.to_string()));
        }
        stored.map(|()| json!({ "started": started }))
    }

    /// Runs `job` with the table marked as being worked on.
    pub async fn marked<T>(
        &self,
        work: Work,
        table: &TableRef,
        job: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lake = self.function.lake();
        let (uri, mark) = (mark_uri(lake, work, table), Running { until_ms: self.timeout_ms() });
        lake.store(&uri, &mark).await?;
        let outcome = job.await;
        if let Err(error) = lake.storage().delete(&[uri]).await {
            tracing::warn!(%table, %error, "the next run waits for this one's timeout");
        }
        outcome
    }
}

/// Gathers the facts that the plan asks for, and no others.
async fn next_step(
    lake: &Lake,
    scheduled: &Scheduled,
    idle: &mut Option<Idle>,
    look: &impl AsyncFn(&TableRef) -> Result<Finding>,
) -> Result<Step> {
    let (job, Scheduled { table, work, version, .. }) = (scheduled.job(), scheduled);
    let now_ms = lake.env().now_ms();
    let mut facts = idle.map(|idle| idle.facts(scheduled, now_ms)).unwrap_or_default();
    let (mut until_ms, mut report) = (idle.map_or(now_ms, |idle| idle.until_ms), None);
    loop {
        let has_failed = report.as_ref().is_some_and(|it: &RunReport| it.last_error.is_some());
        match plan(scheduled, facts, now_ms) {
            Step::FindWhetherItHasWork | Step::FindWhetherItRuns if report.is_none() => {
                let loaded = report.insert(RunReport::load(lake, &job).await?);
                facts.last_run_ms = facts.last_run_ms.max(loaded.last_success_ms);
            }
            Step::FindWhetherItHasWork => match look(table).await {
                Ok(Finding::NothingUntil(ms)) => (facts.has_work, until_ms) = (Some(false), ms),
                Ok(Finding::WorkThatCanWait) => {
                    (facts.has_work, until_ms) = (Some(has_failed), now_ms)
                }
                // Where looking fails, the run fails too, and reports why.
                Ok(Finding::Work) | Err(_) => facts.has_work = Some(true),
            },
            Step::FindWhetherItRuns => {
                facts.is_running = Some(is_running(lake, *work, table).await?)
            }
            Step::Skip => {
                if has_failed {
                    RunReport::record(lake, &job, None, Default::default()).await?;
                }
                let since_ms = facts.unchanged_since_ms.unwrap_or(now_ms);
                *idle = Some(Idle { skipped_ms: now_ms, version: *version, since_ms, until_ms });
                return Ok(Step::Skip);
            }
            step => return Ok(step),
        }
    }
}

async fn is_running(lake: &Lake, work: Work, table: &TableRef) -> Result<bool> {
    let mark = lake.load::<Running>(&mark_uri(lake, work, table)).await?;
    Ok(mark.is_some_and(|mark| mark.until_ms > lake.env().now_ms()))
}

fn mark_uri(lake: &Lake, work: Work, table: &TableRef) -> String {
    let kind = format!("{work:?}").to_lowercase();
    lake.path(Kind::RunMark, format_args!("{kind}/{}.json", path_segment(&table.to_string())))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use frazil_base::ManualClock;
    use frazil_definitions::Schedule;
    use frazil_lake::catalog::TableName;

    use super::*;

    const MINUTE_MS: i64 = 60_000;
    const NOTHING: Result<Finding> = Ok(Finding::NothingUntil(i64::MAX));

    fn job(version: Option<u64>) -> Scheduled {
        let table = TableRef::in_default_catalog(TableName::new("shop", "orders"));
        Scheduled { table, work: Work::Compact, schedule: Schedule::every_five_minutes(), version }
    }

    #[tokio::test]
    async fn a_job_waits_from_its_first_missed_firing_and_a_quiet_one_never_does() {
        let (clock, env) = ManualClock::at(0);
        let (lake, job, mut idle) = (Lake::in_memory(env), job(None), None);
        let mut at = async |minute: i64, finding: Result<Finding>| {
            clock.set(minute * MINUTE_MS);
            next_step(&lake, &job, &mut idle, &async |_: &TableRef| finding.clone()).await.unwrap()
        };
        let start = |minutes: u64| Step::Start { overdue_ms: minutes * 60_000 };
        assert_eq!(at(1, Ok(Finding::Work)).await, start(0), "it never ran");
        assert_eq!(at(1, NOTHING).await, Step::Skip);
        assert_eq!(at(4, Ok(Finding::Work)).await, Step::Wait, "its schedule has not fired");
        assert_eq!(at(17, Ok(Finding::Work)).await, start(12));
        assert_eq!(at(17, Err(Error::unavailable("down"))).await, start(12));
        assert_eq!(at(17, NOTHING).await, Step::Skip);
        assert_eq!(at(21, Ok(Finding::Work)).await, start(1));
        assert_eq!(at(356, NOTHING).await, Step::Skip);
        assert_eq!(at(361, NOTHING).await, start(1), "a new period of cleanup");

        let mark = Running { until_ms: 363 * MINUTE_MS };
        lake.store(&mark_uri(&lake, job.work, &job.table), &mark).await.unwrap();
        assert_eq!(at(361, Ok(Finding::Work)).await, Step::Defer { overdue_ms: 60_000 });
        assert_eq!(at(363, Ok(Finding::Work)).await, start(3), "its run has timed out");
    }

    #[tokio::test]
    async fn a_quiet_table_is_looked_at_only_after_a_commit_or_at_the_time_that_it_gave() {
        let (clock, env) = ManualClock::at(0);
        let (lake, looks, mut idle) = (Lake::in_memory(env), Cell::new(0), None);
        let look = async |_: &TableRef| -> Result<Finding> {
            looks.set(looks.get() + 1);
            Ok(Finding::NothingUntil(lake.env().now_ms() + 60 * MINUTE_MS))
        };
        let failure = Error::unavailable("down");
        RunReport::record(&lake, &job(None).job(), Some(&failure), Default::default())
            .await
            .unwrap();
        for (minute, version, looked) in [(0, 1, 1), (5, 1, 1), (10, 2, 2), (65, 2, 2), (70, 2, 3)]
        {
            clock.set(minute * MINUTE_MS);
            let step = next_step(&lake, &job(Some(version)), &mut idle, &look).await.unwrap();
            assert_eq!((step, looks.get()), (Step::Skip, looked), "minute {minute}");
        }
        let report = RunReport::load(&lake, &job(None).job()).await.unwrap();
        assert_eq!((report.last_success_ms, report.last_error), (Some(0), None), "written once");
    }

    #[tokio::test]
    async fn no_work_waits_after_a_failure() {
        let (lake, job) = (Lake::in_memory(ManualClock::at(0).1), job(None));
        let look = async |_: &TableRef| -> Result<Finding> { Ok(Finding::WorkThatCanWait) };
        assert_eq!(next_step(&lake, &job, &mut None, &look).await.unwrap(), Step::Skip);
        let failure = Error::unavailable("down");
        RunReport::record(&lake, &job.job(), Some(&failure), Default::default()).await.unwrap();
        let step = next_step(&lake, &job, &mut None, &look).await.unwrap();
        assert_eq!(step, Step::Start { overdue_ms: 0 });
    }

    #[tokio::test]
    async fn after_a_day_with_no_commit_cleanup_runs_daily() {
        let (clock, env) = ManualClock::at(0);
        let (lake, job, mut idle) = (Lake::in_memory(env), job(Some(1)), None);
        let mut hours = Vec::new();
        for minute in (0..=72 * 60).step_by(5) {
            clock.set(minute * MINUTE_MS);
            let step = next_step(&lake, &job, &mut idle, &async |_: &TableRef| NOTHING).await;
            if step.unwrap() != Step::Skip {
                RunReport::record(&lake, &job.job(), None, Default::default()).await.unwrap();
                hours.push(minute / 60);
            }
        }
        assert_eq!(hours, [6, 12, 18, 24, 48, 72]);
    }
}
