//! Runs the tasks of a compaction in processes of their own, as the compaction function does.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use frazil_base::{Context, Error, Result};
use frazil_compact::{Task, TaskOutput, TaskRunner};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tracing::debug;

use crate::cloud::{CatalogStyle, Cloud, Process};

/// So little that a handful of changes needs several tasks.
pub const MEMORY_FOR_A_FEW_CHANGES: usize = 4_000;
const FUNCTION_TIMEOUT: Duration = Duration::from_mins(15);

pub struct Invocations {
    pub cloud: Arc<Cloud>,
    pub catalog: CatalogStyle,
}

#[async_trait]
impl TaskRunner for Invocations {
    fn workers(&self) -> usize {
        3
    }

    async fn run(&self, task: &Task) -> Result<TaskOutput> {
        let is_merge = matches!(task, Task::Merge(_));
        let (task, (process, lake)) = (sent(task)?, Process::start(&self.cloud, self.catalog, 0));
        // It goes on after its caller has given up or died.
        let invocation = tokio::spawn(async move { process.run(task.run(&lake)).await });
        let answer = timeout(FUNCTION_TIMEOUT, invocation).await;
        let (Ok(Ok(Some(output))), false) = (answer, self.cloud.dice.one_in(4)) else {
            return Err(Error::unavailable("the invocation gave no answer"));
        };
        match is_merge {
            true => debug!("a merge's task ran in another process"),
            false => debug!("files were packed in another process"),
        }
        sent(&output?)
    }
}

fn sent<T: Serialize + DeserializeOwned>(message: &T) -> Result<T> {
    serde_json::to_vec(message).and_then(|json| serde_json::from_slice(&json)).or_internal("a task")
}
