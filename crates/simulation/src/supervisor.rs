//! The tasks of one history. The first to fail or panic ends it.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

const LONGEST_HISTORY: Duration = Duration::from_hours(24 * 100);

#[derive(Default)]
pub struct Supervisor {
    tasks: RefCell<Vec<JoinHandle<()>>>,
    violation: RefCell<Option<anyhow::Error>>,
    failed: CancellationToken,
}

impl Supervisor {
    pub fn start(self: &Rc<Self>, task: impl Future<Output = Result<()>> + 'static) {
        self.tasks.borrow_mut().push(spawn_local(self.clone().watch(task)));
    }

    pub async fn all_done(&self) -> Result<()> {
        for task in self.tasks.take() {
            task.await?;
        }
        Ok(())
    }

    /// Runs `script` with `audit` looking on, until it ends or anything fails.
    pub async fn run(
        self: &Rc<Self>,
        script: impl Future<Output = Result<()>>,
        audit: impl Future<Output = Result<()>> + 'static,
    ) -> Result<()> {
        spawn_local(self.clone().watch(audit));
        let script = async { timeout(LONGEST_HISTORY, script).await.context("it never ended")? };
        self.failed.run_until_cancelled(self.clone().watch(script)).await;
        self.violation.take().map_or(Ok(()), Err)
    }

    async fn watch(self: Rc<Self>, task: impl Future<Output = Result<()>>) {
        let outcome = AssertUnwindSafe(task).catch_unwind().await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a panic"))) {
            self.violation.borrow_mut().get_or_insert(error);
            self.failed.cancel();
        }
    }
}
