//! The model of one history, its tasks, and the audit that looks on.

use std::ops::Deref;
use std::rc::Rc;

use anyhow::Result;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::coop;

use crate::audit::Audit;
use crate::model::Model;
use crate::supervisor::Supervisor;

pub struct World {
    model: Model,
    audit: Mutex<Audit>,
    pub tasks: Rc<Supervisor>,
}

impl Deref for World {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}

impl World {
    pub fn new(seed: u64) -> Result<Rc<Self>> {
        let (audit, tasks) = Default::default();
        Ok(Rc::new(Self { model: Model::new(seed)?, audit, tasks }))
    }

    /// Checks whatever has changed, and gives what the audit knows.
    pub async fn audited(&self) -> Result<MutexGuard<'_, Audit>> {
        let mut audit = self.audit.lock().await;
        coop::unconstrained(audit.catch_up(self)).await?;
        Ok(audit)
    }

    pub async fn audit_each_change(self: Rc<Self>) -> Result<()> {
        loop {
            self.cloud.changed.notified().await;
            drop(self.audited().await?);
        }
    }
}
