//! Keeps the pipelines and the scheduled jobs of a lake running.
//!
//! Nothing here is needed for correctness: any run may be cut short or raced by another process.

mod cron;
mod pipelines;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use cron::Jobs;
use frazil_definitions::Definitions;
use frazil_lake::Lake;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

const DEFINITIONS_INTERVAL: Duration = Duration::from_millis(500);

/// Returns after `stop`, once the pipelines have committed what they had read.
pub(crate) async fn run(jobs: Jobs, definitions: Definitions, stop: CancellationToken) {
    let lake = jobs.lake.clone();
    let (sender, definitions) = watch::channel(Arc::new(definitions));
    tokio::join!(
        stop.run_until_cancelled(watch_definitions(&lake, sender)),
        stop.run_until_cancelled(jobs.run(definitions.clone())),
        pipelines::run(&lake, definitions, &stop),
    );
}

async fn watch_definitions(lake: &Lake, sender: watch::Sender<Arc<Definitions>>) {
    let mut is_failing = false;
    loop {
        tokio::time::sleep(DEFINITIONS_INTERVAL).await;
        let known = sender.borrow().clone();
        let newer = known.newer(lake).await;
        if let (Err(error), false) = (&newer, is_failing) {
            tracing::error!(%error, "cannot read the definitions; going on with the last ones");
        }
        is_failing = newer.is_err();
        if let Ok(Some(newer)) = newer {
            sender.send_replace(Arc::new(newer));
        }
    }
}
