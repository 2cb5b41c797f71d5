//! Pulls for each running pipeline once every checkpoint interval, a bounded number at once.
//!
//! Each has a task, so that a failure or a panic stays with it. Only a pull holds threads and files.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Deadline, Error, Result};
use frazil_definitions::{Definitions, IngestSpec, Job, RunReport};
use frazil_ingest::{Ingestor, Pull};
use frazil_lake::Lake;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

const PULLS_AT_ONCE: usize = 24;
/// A cluster that is down takes no more than this of the turns, until its pipelines have failed.
const PULLS_A_GROUP: usize = 12;
/// A pipeline with a backlog then lets the others have their turn.
const LONGEST_PULL: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LAST_PULL: Duration = Duration::from_secs(5);
/// Below the 30 s that container platforms allow between SIGTERM and SIGKILL.
const LAST_COMMIT_TIME: Duration = Duration::from_secs(25);

/// Pipelines that wait for each other before they wait for the rest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// By its bootstrap servers. `None` for those that read no broker.
    Cluster(Option<String>),
    Failing,
}

struct Pipelines {
    lake: Lake,
    turns: Semaphore,
    groups: Mutex<BTreeMap<Group, Arc<Semaphore>>>,
    /// Ends the pulls under way, and starts the last ones.
    stop: CancellationToken,
}

struct Running {
    definitions: Arc<Definitions>,
    spec: IngestSpec,
    task: AbortHandle,
}

pub(super) async fn run(
    lake: &Lake,
    mut definitions: watch::Receiver<Arc<Definitions>>,
    stop: &CancellationToken,
) {
    let (turns, (groups, last)) = (Semaphore::new(PULLS_AT_ONCE), Default::default());
    let all = Arc::new(Pipelines { lake: lake.clone(), turns, groups, stop: last });
    let (mut running, mut tasks) = (BTreeMap::new(), JoinSet::new());
    loop {
        let current = definitions.borrow_and_update().clone();
        stop_outdated(&mut running, &current);
        while tasks.try_join_next().is_some() {}
        for (name, _) in current.pipelines.iter().filter(|(_, pipeline)| pipeline.is_running()) {
            if !running.contains_key(name)
                && let Ok(spec) = current.ingest_spec(name)
            {
                tracing::info!(pipeline = name, "starting");
                let task = tasks.spawn(all.clone().keep_running(current.clone(), spec.clone()));
                running.insert(name.clone(), Running { definitions: current.clone(), spec, task });
            }
        }
        if !matches!(stop.run_until_cancelled(definitions.changed()).await, Some(Ok(()))) {
            break;
        }
    }
    let finish = async {
        // A stopped or replaced pipeline takes no last pull, which would read past the STOP.
        stop_outdated(&mut running, &Definitions::load(lake).await.unwrap_or_default());
        all.stop.cancel();
        while tasks.join_next().await.is_some() {}
    };
    if tokio::time::timeout(LAST_COMMIT_TIME, finish).await.is_err() {
        tracing::warn!("a pipeline had no time to commit; its next run reads those records again");
    }
}

fn stop_outdated(running: &mut BTreeMap<String, Running>, now: &Definitions) {
    let is_outdated = |name: &String, it: &mut Running| {
        it.definitions.catalogs != now.catalogs
            || !now.ingest_spec(name).is_ok_and(|spec| spec == it.spec)
    };
    for (name, outdated) in running.extract_if(.., is_outdated) {
        tracing::info!(pipeline = name, "stopping");
        outdated.task.abort();
    }
}

impl Pipelines {
    async fn keep_running(self: Arc<Self>, definitions: Arc<Definitions>, spec: IngestSpec) {
        let name = &spec.pipeline.name;
        let interval = Duration::from_millis(spec.pipeline.settings.checkpoint_interval_ms);
        let servers = spec.kafka().and_then(|kafka| kafka.cluster.bootstrap_servers());
        let (mut ingestor, mut pause, mut last_failure) = (None, interval, None);
        loop {
            // One topic's failure must not slow the others of its pattern.
            let is_failing = last_failure.is_some() && !spec.has_topic_pattern();
            let group = match is_failing {
                true => Group::Failing,
                false => Group::Cluster(servers.map(String::from)),
            };
            let new_group = || Arc::new(Semaphore::new(PULLS_A_GROUP));
            let group = self.groups.lock().entry(group).or_insert_with(new_group).clone();
            let turn = (group.acquire().await, self.turns.acquire().await);
            let (began, is_last) = (Instant::now(), self.stop.is_cancelled());
            if is_last && last_failure.is_some() {
                return;
            }
            let deadline = Deadline::after(if is_last { LAST_PULL } else { LONGEST_PULL });
            let stop = if is_last { CancellationToken::new() } else { self.stop.clone() };
            let pull = Pull { deadline, stop, ..Pull::default() };
            let outcome = self.pull(&mut ingestor, &definitions, name, &pull).await;
            drop(turn);
            let failure = outcome.err().map(|error| error.to_string());
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!(pipeline = name, error, "ingest failed, and will try again");
            }
            if is_last {
                return;
            }
            pause = match failure {
                Some(_) if !spec.has_topic_pattern() => {
                    (pause * 2).min(LONGEST_PAUSE).max(interval)
                }
                None if deadline.has_passed() => Duration::ZERO,
                _ => interval,
            };
            last_failure = failure;
            let rest = tokio::time::sleep(pause.saturating_sub(began.elapsed()));
            self.stop.run_until_cancelled(rest).await;
        }
    }

    /// A pull records its own outcome. This records why there was none.
    async fn pull(
        &self,
        ingestor: &mut Option<Ingestor>,
        definitions: &Definitions,
        name: &str,
        pull: &Pull,
    ) -> Result<()> {
        let run = async {
            let ready = match ingestor.take() {
                Some(ready) => ready,
                None => Ingestor::open(&self.lake, definitions, name).await?,
            };
            let outcome = ready.pull(pull).boxed().await;
            *ingestor = Some(ready);
            Ok(outcome.map(drop))
        };
        let error = match AssertUnwindSafe(run).catch_unwind().await {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(error)) => error,
            Err(_) => Error::internal("the run crashed; see the log"),
        };
        let job = Job::Ingest(name.into());
        RunReport::record(&self.lake, &job, Some(&error), BTreeMap::new()).await.and(Err(error))
    }
}
