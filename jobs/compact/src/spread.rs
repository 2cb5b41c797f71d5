//! Runs the tasks of one compaction on other invocations. They only write files; their caller commits.

use std::sync::Arc;

use async_trait::async_trait;
use frazil_base::Result;
use frazil_compact::{Task, TaskOutput, TaskRunner};
use frazil_definitions::TableRef;
use frazil_lake::Lake;
use frazil_lambda::{Function, ReplyTo};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const DEFAULT_WORKERS: usize = 64;

/// What the function is invoked with.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub table: Option<String>,
    #[serde(default)]
    pub force: bool,
    pub part: Option<Part>,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    task: Task,
    reply_to: ReplyTo,
}

impl Part {
    pub async fn run(self, lake: &Lake) -> Result<Value> {
        self.reply_to.send(lake, self.task.run(lake)).await?;
        tracing::info!(table = %self.task.table(), "ran a task of a compaction");
        Ok(json!({}))
    }
}

pub struct Invocations {
    pub function: Arc<Function>,
    pub table: TableRef,
}

#[async_trait]
impl TaskRunner for Invocations {
    fn workers(&self) -> usize {
        let workers = Function::setting("FRAZIL_MERGE_WORKERS").and_then(|text| text.parse().ok());
        workers.unwrap_or(DEFAULT_WORKERS).max(1)
    }

    async fn run(&self, task: &Task) -> Result<TaskOutput> {
        let reply_to = ReplyTo::new(self.function.lake());
        let part = Some(Part { task: task.clone(), reply_to });
        let request = Request { table: Some(self.table.to_sql()), force: false, part };
        self.function.invoke_again(&request).await?;
        reply_to.receive(self.function.lake()).await
    }
}
