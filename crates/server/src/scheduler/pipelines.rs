//! One task for each running pipeline, so that a failure or a panic stays with its pipeline.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, Job, RunReport};
use frazil_ingest::{Ingestor, Pull};
use frazil_lake::Lake;
use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

const RESTART_DELAY: Duration = Duration::from_secs(5);
/// Below the 30 s that container platforms allow between SIGTERM and SIGKILL.
const LAST_COMMIT_TIME: Duration = Duration::from_secs(25);

struct Running {
    definitions: Arc<Definitions>,
    task: AbortHandle,
}

pub(super) async fn run(
    lake: &Lake,
    mut definitions: watch::Receiver<Arc<Definitions>>,
    stop: &CancellationToken,
) {
    let (mut running, mut tasks) = (BTreeMap::<String, Running>::new(), JoinSet::new());
    loop {
        let current = definitions.borrow_and_update().clone();
        // A stopped or replaced pipeline takes no last round, which would read past the STOP.
        for (name, outdated) in
            running.extract_if(.., |name, task| !runs_alike(name, &task.definitions, &current))
        {
            tracing::info!(pipeline = name, "stopping");
            outdated.task.abort();
        }
        while tasks.try_join_next().is_some() {}
        for pipeline in current.pipelines.values().filter(|pipeline| pipeline.is_running()) {
            running.entry(pipeline.name.clone()).or_insert_with_key(|name| {
                tracing::info!(pipeline = name, "starting");
                let task = keep_running(lake.clone(), current.clone(), name.clone(), stop.clone());
                Running { definitions: current.clone(), task: tasks.spawn(task) }
            });
        }
        if !matches!(stop.run_until_cancelled(definitions.changed()).await, Some(Ok(()))) {
            break;
        }
    }
    let all_ended = async { while tasks.join_next().await.is_some() {} };
    if tokio::time::timeout(LAST_COMMIT_TIME, all_ended).await.is_err() {
        tracing::warn!("a pipeline had no time to commit; its next run reads those records again");
    }
}

fn runs_alike(pipeline: &str, before: &Definitions, now: &Definitions) -> bool {
    before.catalogs == now.catalogs
        && before.ingest_spec(pipeline).ok() == now.ingest_spec(pipeline).ok()
}

async fn keep_running(
    lake: Lake,
    definitions: Arc<Definitions>,
    name: String,
    stop: CancellationToken,
) {
    while !stop.is_cancelled() {
        let run = AssertUnwindSafe(follow(&lake, &definitions, &name, &stop)).catch_unwind().await;
        let outcome = run.unwrap_or_else(|_| Err(Error::internal("the run crashed; see the log")));
        if let Err(error) = outcome {
            tracing::error!(pipeline = name, %error, "cannot run");
            let job = Job::Ingest(name.clone());
            if let Err(error) = RunReport::record(&lake, &job, Some(&error), BTreeMap::new()).await
            {
                tracing::warn!(pipeline = name, %error, "cannot record the failure");
            }
        }
        stop.run_until_cancelled(tokio::time::sleep(RESTART_DELAY)).await;
    }
}

async fn follow(
    lake: &Lake,
    definitions: &Definitions,
    name: &str,
    stop: &CancellationToken,
) -> Result<()> {
    let ingestor = Ingestor::open(lake, definitions, name).await?;
    ingestor.follow(&Pull::default(), stop.clone()).await;
    Ok(())
}
