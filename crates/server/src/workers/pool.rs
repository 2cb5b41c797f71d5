//! A bounded set of workers. They start when needed, and are kept, so that small queries are quick.

use axum::Router;
use frazil_base::Result;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::messages::{Call, LakeAddress, Priority, Reply, Setup};
use super::process::Worker;
use crate::api::Limits;

pub(crate) struct Pool {
    turns: Semaphore,
    workers: Workers,
}

enum Workers {
    ThisProcess(Router),
    Children { setup: Setup, idle: Mutex<Vec<Worker>> },
}

impl Pool {
    pub fn in_this_process(limits: Limits, handlers: Router) -> Self {
        Self { turns: Semaphore::new(limits.readers), workers: Workers::ThisProcess(handlers) }
    }

    pub fn of_processes(
        address: LakeAddress,
        limits: Limits,
        is_served: bool,
        priority: Priority,
    ) -> Self {
        let server_id = std::process::id();
        let setup = Setup { address, limits, is_served, priority, server_id, scratch: None };
        let workers = Workers::Children { setup, idle: Mutex::default() };
        Self { turns: Semaphore::new(limits.readers), workers }
    }

    /// Dropping the future kills the worker. An error means that none lived to reply.
    pub async fn answer(&self, call: Call) -> Result<Reply> {
        let _turn = self.turns.acquire().await;
        let (setup, idle) = match &self.workers {
            Workers::ThisProcess(handlers) => return call.answered_by(handlers.clone()).await,
            Workers::Children { setup, idle } => (setup, idle),
        };
        let waiting = {
            let mut idle = idle.lock();
            idle.retain_mut(Worker::is_alive);
            idle.pop()
        };
        let mut worker = match waiting {
            Some(worker) => worker,
            None => Worker::start(setup).await?,
        };
        let reply = worker.ask(&call, &setup.limits).await?;
        if !reply.is_last {
            idle.lock().push(worker);
        }
        Ok(reply)
    }
}
