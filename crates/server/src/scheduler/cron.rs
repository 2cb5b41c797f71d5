//! Starts the compactions and refreshes that are due.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Error, Result};
use frazil_compact::{Options, compact_and_record, sweep};
use frazil_definitions::{Definitions, Job, RunReport};
use frazil_lake::Lake;
use frazil_schedule::{Compactions, Facts, Scheduled, Step, Sweeps, Work, plan, refreshes};
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};

use crate::api::{self, Api, Limits};
use crate::workers::{Call, LakeAddress, Pool, Priority};

const MINUTE_MS: i64 = 60_000;
/// With the memory of one job, this bounds the memory of all.
const JOBS_AT_ONCE: usize = 2;
/// Views wait for the merges of their round, but one long merge must not make them all stale.
const LONGEST_WAIT_FOR_MERGES: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Jobs {
    pub lake: Lake,
    /// With one, every job runs that often, whatever its schedule.
    interval: Option<Duration>,
    memory_bytes: usize,
    turns: Arc<Semaphore>,
    /// A view's query can be as heavy as any other.
    refreshers: Arc<Pool>,
}

impl Jobs {
    pub fn new(
        lake: Lake,
        address: Option<LakeAddress>,
        limits: Limits,
        interval: Option<Duration>,
    ) -> Self {
        let api = Api::new(lake.clone(), Limits { time: Duration::MAX, ..limits }, true);
        let refreshers = api::pool(api, address, Priority::Low);
        let turns = Arc::new(Semaphore::new(JOBS_AT_ONCE));
        Self { lake, interval, memory_bytes: limits.memory_bytes, turns, refreshers }
    }

    pub async fn run(self, definitions: watch::Receiver<Arc<Definitions>>) {
        let (lake, mut tasks) = (&self.lake, JoinSet::new());
        let mut known = BTreeMap::<Job, (i64, Option<AbortHandle>)>::new();
        let (mut tables, mut previous_ms) = (Compactions::default(), lake.env().now_ms());
        let period_ms = if self.interval.is_some() { 0 } else { 5 * MINUTE_MS };
        let (mut sweeps, mut sweeping) = (Sweeps::every(period_ms), None::<AbortHandle>);
        loop {
            let (now_ms, definitions) = (lake.env().now_ms(), definitions.borrow().clone());
            // Each compaction of the round holds a receiver, so this closes when all have ended.
            let merges = watch::Sender::new(());
            let compactions = tables.list(lake, &definitions).await;
            for scheduled in compactions.into_iter().chain(refreshes(&definitions)) {
                let job = scheduled.job();
                let (mut last_ms, mut task) = match known.remove(&job) {
                    Some(last) => last,
                    None => {
                        let report = RunReport::load(lake, &job).await.unwrap_or_default();
                        (report.last_success_ms.unwrap_or(previous_ms), None)
                    }
                };
                let facts = Facts {
                    last_run_ms: self.interval.is_none().then_some(last_ms),
                    unchanged_since_ms: None,
                    // Here a run that finds nothing costs no more than looking does.
                    has_work: Some(true),
                    is_running: Some(task.as_ref().is_some_and(|task| !task.is_finished())),
                };
                if let Step::Start { .. } = plan(&scheduled, facts, now_ms) {
                    let run = self.clone().in_turn(definitions.clone(), scheduled, merges.clone());
                    (last_ms, task) = (now_ms, Some(tasks.spawn(run)));
                }
                known.insert(job, (last_ms, task));
            }
            if sweeping.as_ref().is_none_or(AbortHandle::is_finished) && sweeps.take(now_ms) {
                sweeping = Some(tasks.spawn(clean_up(lake.clone())));
            }
            previous_ms = now_ms;
            let to_next_minute = MINUTE_MS - lake.env().now_ms().rem_euclid(MINUTE_MS);
            let to_next_minute = Duration::from_millis(to_next_minute.unsigned_abs());
            tokio::time::sleep(self.interval.unwrap_or(to_next_minute)).await;
            while tasks.try_join_next().is_some() {}
        }
    }

    fn in_turn(
        self,
        definitions: Arc<Definitions>,
        scheduled: Scheduled,
        merges: watch::Sender<()>,
    ) -> impl Future<Output = ()> {
        let merging = (scheduled.work == Work::Compact).then(|| merges.subscribe());
        async move {
            if merging.is_none() {
                let _ = tokio::time::timeout(LONGEST_WAIT_FOR_MERGES, merges.closed()).await;
            }
            let _turn = self.turns.acquire().await;
            let Scheduled { table, work, .. } = &scheduled;
            let options = Options { memory_bytes: self.memory_bytes, ..Options::default() };
            let outcome = match work {
                Work::Compact => (compact_and_record(&self.lake, &definitions, table, &options))
                    .await
                    .map(|report| report.to_string()),
                Work::Refresh => self.refresh(&scheduled).await,
            };
            match outcome {
                Ok(report) => tracing::debug!(%table, ?work, "{report}"),
                Err(error) => tracing::error!(%table, ?work, %error, "a scheduled job failed"),
            }
            drop(merging);
        }
    }

    async fn refresh(&self, view: &Scheduled) -> Result<String> {
        let name: String = view.table.to_sql().bytes().map(|it| format!("%{it:02X}")).collect();
        let uri = format!("/v1/views/{name}/refresh");
        let call = Call { method: "POST".into(), uri, body: String::new() };
        match self.refreshers.answer(call).await {
            Ok(reply) if reply.status == 200 => Ok(reply.body),
            Ok(reply) => Err(Error::unavailable(reply.body)),
            Err(error) => {
                // A worker that died has recorded nothing.
                let error = error.during(format_args!("cannot refresh {}", view.table));
                RunReport::record(&self.lake, &view.job(), Some(&error), BTreeMap::new()).await?;
                Err(error)
            }
        }
    }
}

async fn clean_up(lake: Lake) {
    match sweep(&lake, &Options::default()).await {
        Ok(swept) => swept.0.iter().for_each(|line| tracing::info!("{line}")),
        Err(error) => tracing::error!(%error, "cannot clean up after dropped tables"),
    }
}
