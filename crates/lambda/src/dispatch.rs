//! A scheduled round: one further invocation for each table or view that is due.
//!
//! A run leaves a mark in the lake, so that the next round does not start the same work beside it.
//! Marks only save work: two runs at once are safe.

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_definitions::{RunReport, TableRef};
use frazil_lake::storage::path_segment;
use frazil_lake::{Kind, Lake};
use frazil_schedule::{Facts, Scheduled, Step, Work, plan};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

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

impl Invocation<'_> {
    /// `has_work` looks at metadata only, which spares a quiet table its invocation.
    pub async fn dispatch(
        &self,
        work: Work,
        all: &[Scheduled],
        has_work: impl AsyncFn(&TableRef) -> Result<bool>,
    ) -> Result<Value> {
        let (member, metric) = match work {
            Work::Compact => ("table", "CompactionOverdueSeconds"),
            Work::Refresh => ("view", "RefreshOverdueSeconds"),
        };
        let (function, has_work) = (self.function, &has_work);
        let visit = |scheduled| async move {
            let step = next_step(function.lake(), scheduled, has_work).await?;
            let start = matches!(step, Step::Start { .. }).then_some(&scheduled.table);
            if let Some(table) = start {
                function.invoke_again(&json!({ member: table.to_sql() })).await?;
            }
            Ok::<_, Error>((step, start.map(TableRef::to_string)))
        };
        let visits: Vec<_> = stream::iter(all).map(visit).buffered(TABLES_AT_ONCE).collect().await;
        let overdue_ms = visits.iter().flatten().filter_map(|(step, _)| step.overdue_ms()).max();
        function.emit(None, &[(metric, Unit::Seconds, overdue_ms.unwrap_or(0) / 1000)]);
        let started =
            visits.into_iter().filter_map(|visit| visit.map(|(_, name)| name).transpose());
        Ok(json!({ "started": started.collect::<Result<Vec<_>>>()? }))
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
    has_work: &impl AsyncFn(&TableRef) -> Result<bool>,
) -> Result<Step> {
    let (job, Scheduled { table, work, .. }) = (scheduled.job(), scheduled);
    let last_run_ms = RunReport::load(lake, &job).await?.last_success_ms;
    let (mut facts, now_ms) = (Facts { last_run_ms, ..Facts::default() }, lake.env().now_ms());
    loop {
        match plan(scheduled, facts, now_ms) {
            // Where looking fails, the run fails too, and reports why.
            Step::FindWhetherItHasWork => {
                facts.has_work = has_work(table).await.ok().or(Some(true))
            }
            Step::FindWhetherItRuns => {
                facts.is_running = Some(is_running(lake, *work, table).await?)
            }
            Step::Skip => {
                RunReport::record(lake, &job, None, Default::default()).await?;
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

    use frazil_base::ManualClock;
    use frazil_definitions::Schedule;
    use frazil_lake::catalog::TableName;

    use super::*;

    #[tokio::test]
    async fn a_job_waits_from_its_first_missed_firing_and_a_quiet_one_never_does() {
        let (clock, env) = ManualClock::at(0);
        let lake = Lake::in_memory(env);
        let table = TableRef::in_default_catalog(TableName::new("shop", "orders"));
        let job =
            Scheduled { table, work: Work::Compact, schedule: Schedule::every_five_minutes() };
        let at = async |minute: i64, has_work: Result<bool>| {
            clock.set(minute * 60_000);
            next_step(&lake, &job, &async |_: &TableRef| has_work.clone())
                .await
                .unwrap()
                .overdue_ms()
        };
        assert_eq!(at(1, Ok(true)).await, Some(0), "it never ran");
        assert_eq!(at(1, Ok(false)).await, None);
        assert_eq!(at(4, Ok(true)).await, None, "its schedule has not fired");
        assert_eq!(at(17, Ok(true)).await, Some(12 * 60_000));
        assert_eq!(at(17, Err(Error::unavailable("down"))).await, Some(12 * 60_000));
        assert_eq!(at(17, Ok(false)).await, None);
        assert_eq!(at(21, Ok(true)).await, Some(60_000));
        assert_eq!(at(356, Ok(false)).await, None);
        assert_eq!(at(361, Ok(false)).await, Some(60_000), "a new period of cleanup");

        let mark = Running { until_ms: 363 * 60_000 }.to_json().unwrap();
        lake.storage().put(&mark_uri(&lake, job.work, &job.table), mark.into()).await.unwrap();
        let step = async || next_step(&lake, &job, &async |_: &TableRef| Ok(true)).await.unwrap();
        assert_eq!(step().await, Step::Defer { overdue_ms: 60_000 });
        clock.set(363 * 60_000);
        assert_eq!(step().await, Step::Start { overdue_ms: 180_000 }, "its run has timed out");
    }
}
