//! The tasks of one history, and the audit that looks on.

use std::cell::RefCell;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use anyhow::{Result, anyhow};
use futures::FutureExt;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::{JoinHandle, coop, spawn_local};
use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::model::Model;

pub struct World {
    model: Model,
    audit: Mutex<Audit>,
    tasks: RefCell<Vec<JoinHandle<()>>>,
    violation: RefCell<Option<anyhow::Error>>,
    failed: CancellationToken,
}

impl Deref for World {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}

impl World {
    pub fn new(seed: u64) -> Result<Rc<Self>> {
        let (audit, tasks, violation, failed) = Default::default();
        Ok(Rc::new(Self { model: Model::new(seed)?, audit, tasks, violation, failed }))
    }

    /// Checks whatever has changed, and gives what the audit knows.
    pub async fn audited(&self) -> Result<MutexGuard<'_, Audit>> {
        let mut audit = self.audit.lock().await;
        coop::unconstrained(audit.catch_up(self)).await?;
        Ok(audit)
    }

    /// Runs `task` beside the others. Its error or panic ends the history.
    pub fn start(self: &Rc<Self>, task: impl Future<Output = Result<()>> + 'static) {
        let world = self.clone();
        self.tasks.borrow_mut().push(spawn_local(async move { world.watch(task).await }));
    }

    pub async fn all_tasks_done(&self) -> Result<()> {
        for task in self.tasks.take() {
            task.await?;
        }
        Ok(())
    }

    /// Runs `script` with the audit looking on, until it ends or anything fails.
    pub async fn supervise(
        self: &Rc<Self>,
        script: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let world = self.clone();
        spawn_local(async move { world.watch(world.audit_each_change()).await });
        self.failed.run_until_cancelled(self.watch(script)).await;
        self.violation.take().map_or(Ok(()), Err)
    }

    async fn audit_each_change(&self) -> Result<()> {
        loop {
            self.cloud.changed.notified().await;
            drop(self.audited().await?);
        }
    }

    async fn watch(&self, task: impl Future<Output = Result<()>>) {
        let outcome = AssertUnwindSafe(task).catch_unwind().await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a panic"))) {
            self.violation.borrow_mut().get_or_insert(error);
            self.failed.cancel();
        }
    }
}
