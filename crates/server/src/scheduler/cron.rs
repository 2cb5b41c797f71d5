//! Starts compactions and refreshes when their schedules fire.
//!
//! A job never overlaps itself. Firings that it missed, also while no server ran, give one run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::Result;
use frazil_definitions::{Definitions, Job, RunReport};
use frazil_lake::Lake;
use frazil_refresh::Refresher;
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};

use crate::jobs::{Compactions, Scheduled, Work, refreshes};

const MINUTE_MS: i64 = 60_000;
/// With the memory of one job, this bounds the memory of all.
const JOBS_AT_ONCE: usize = 2;
const JOB_MEMORY_BYTES: usize = 256 << 20;

struct Last {
    started_ms: i64,
    task: Option<AbortHandle>,
}

/// With `interval`, every job runs that often, whatever its schedule.
pub(super) async fn run(
    lake: &Lake,
    definitions: watch::Receiver<Arc<Definitions>>,
    interval: Option<Duration>,
) {
    let (mut known, mut tasks) = (BTreeMap::<Job, Last>::new(), JoinSet::new());
    let slots = Arc::new(Semaphore::new(JOBS_AT_ONCE));
    let (mut tables, mut previous_ms) = (Compactions::default(), lake.env().now_ms());
    loop {
        let now_ms = lake.env().now_ms();
        let definitions = definitions.borrow().clone();
        let mut all = tables.list(lake, &definitions).await;
        all.extend(refreshes(&definitions));
        // Views wait for the merges of this round, so that they see those rows.
        let mut compactions = Vec::new();
        for scheduled in all {
            let mut last = match known.remove(&scheduled.job()) {
                Some(last) => last,
                None => last_success(lake, &scheduled.job(), previous_ms).await,
            };
            let is_due = interval.is_some() || scheduled.schedule.is_due(last.started_ms, now_ms);
            let job = scheduled.job();
            if is_due && last.task.as_ref().is_none_or(AbortHandle::is_finished) {
                let run = Run { lake: lake.clone(), definitions: definitions.clone(), scheduled };
                let task = tasks.spawn(run.in_turn(slots.clone(), &mut compactions));
                last = Last { started_ms: now_ms, task: Some(task) };
            }
            known.insert(job, last);
        }
        previous_ms = now_ms;
        let to_next_minute = MINUTE_MS - lake.env().now_ms().rem_euclid(MINUTE_MS);
        tokio::time::sleep(
            interval.unwrap_or(Duration::from_millis(to_next_minute.unsigned_abs())),
        )
        .await;
        while tasks.try_join_next().is_some() {}
    }
}

async fn last_success(lake: &Lake, job: &Job, otherwise_ms: i64) -> Last {
    let report = RunReport::load(lake, job).await.unwrap_or_default();
    Last { started_ms: report.last_success_ms.unwrap_or(otherwise_ms), task: None }
}

struct Run {
    lake: Lake,
    definitions: Arc<Definitions>,
    scheduled: Scheduled,
}

impl Run {
    /// `compactions` has a channel for each compaction of this round, which closes when it ends.
    fn in_turn(
        self,
        slots: Arc<Semaphore>,
        compactions: &mut Vec<watch::Receiver<()>>,
    ) -> impl Future<Output = ()> + use<> {
        let (running, ended) = watch::channel(());
        let mut earlier = Vec::new();
        match self.scheduled.work {
            Work::Compact => compactions.push(ended),
            Work::Refresh => earlier.clone_from(compactions),
        }
        async move {
            let all_ended = futures::future::join_all(earlier.iter_mut().map(|c| c.changed()));
            // One long compaction must not make every view stale.
            let _ = tokio::time::timeout(Duration::from_secs(30), all_ended).await;
            let _slot = slots.acquire().await;
            let Scheduled { table, work, .. } = &self.scheduled;
            match self.perform().await {
                Ok(report) => tracing::debug!(%table, ?work, "{report}"),
                Err(error) => tracing::error!(%table, ?work, %error, "a scheduled job failed"),
            }
            drop(running);
        }
    }

    async fn perform(&self) -> Result<String> {
        let Self { lake, definitions, scheduled: Scheduled { table, work, .. } } = self;
        match work {
            Work::Compact => {
                let options = frazil_compact::Options {
                    memory_bytes: JOB_MEMORY_BYTES,
                    ..Default::default()
                };
                Ok(frazil_compact::compact_and_record(lake, definitions, table, &options)
                    .await?
                    .to_string())
            }
            Work::Refresh => {
                let options = frazil_refresh::Options {
                    memory_bytes: Some(JOB_MEMORY_BYTES),
                    ..Default::default()
                };
                let refresher = Refresher::new(lake.clone(), definitions.clone());
                Ok(refresher.refresh(table, &options).await?.to_string())
            }
        }
    }
}
