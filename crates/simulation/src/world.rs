//! The state of one history: the cloud, the model, and the jobs that are running.

use std::cell::{Cell, RefCell};
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use frazil_definitions::Definitions;
use frazil_lake::Table;
use futures::FutureExt;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::{JoinHandle, coop, spawn_local};
use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::cloud::Cloud;
use crate::consumers::Subscriber;
use crate::dice::Dice;
use crate::jobs::Worker;
use crate::plan::{NAMESPACE, Plan};
use crate::topic::Topic;

pub struct World {
    pub cloud: Arc<Cloud>,
    pub plan: Plan,
    pub topic: RefCell<Topic>,
    pub subscribers: Vec<Mutex<Subscriber>>,
    /// Processes that finished a job, and keep their caches for the next.
    pub idle: RefCell<Vec<Worker>>,
    /// Set once the faults have stopped and their victims are done. No job may fail after that.
    pub is_calm: Cell<bool>,
    /// How often the operator has reset the source.
    resets: Cell<u32>,
    definitions: RefCell<Arc<Definitions>>,
    audit: Mutex<Audit>,
    tasks: RefCell<Vec<JoinHandle<()>>>,
    violation: RefCell<Option<anyhow::Error>>,
    failed: CancellationToken,
}

impl World {
    pub fn new(seed: u64) -> Result<Rc<Self>> {
        let cloud = Cloud::new(seed);
        let plan = Plan::draw(&cloud.dice);
        *cloud.weather.lock() = plan.weather.clone();
        Ok(Rc::new(Self {
            topic: Topic::new(1 + cloud.dice.index(3)).into(),
            subscribers: Subscriber::all(&plan).into_iter().map(Mutex::new).collect(),
            idle: RefCell::default(),
            is_calm: Cell::default(),
            resets: Cell::default(),
            definitions: Arc::new(plan.definitions(0, false)?).into(),
            audit: Mutex::default(),
            tasks: RefCell::default(),
            violation: RefCell::default(),
            failed: CancellationToken::new(),
            cloud,
            plan,
        }))
    }

    pub fn dice(&self) -> &Dice {
        &self.cloud.dice
    }

    pub fn definitions(&self) -> Arc<Definitions> {
        self.definitions.borrow().clone()
    }

    /// The same with the mended query, which only replays use.
    pub fn mended_definitions(&self) -> Result<Arc<Definitions>> {
        Ok(Arc::new(self.plan.definitions(self.resets.get(), true)?))
    }

    pub fn reset_source(&self) -> Result<()> {
        self.resets.set(self.topic.borrow().generation);
        self.definitions.replace(Arc::new(self.plan.definitions(self.resets.get(), false)?));
        Ok(())
    }

    /// Whether the topic was recreated, and the operator has yet to reset the source.
    pub fn awaits_reset(&self) -> bool {
        self.resets.get() < self.topic.borrow().generation
    }

    /// As they are now, each before any that is computed from it.
    pub async fn tables(&self) -> Result<Vec<Table>> {
        let (lake, mut tables) = (&self.cloud.direct, Vec::new());
        for name in lake.catalog().list_tables(NAMESPACE).await? {
            tables.push(lake.existing_table(&name).await?);
        }
        tables.sort_by_key(|table| match table.kind() {
            frazil_lake::TableKind::View => 2,
            frazil_lake::TableKind::ViewState => 1,
            _ => 0,
        });
        Ok(tables)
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
