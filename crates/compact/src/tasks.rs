//! Spreads merging and packing over other processes. A task only writes files, so one that is lost
//! is simply run again.

use async_trait::async_trait;
use frazil_base::Result;
use frazil_keyed::{Merge, MergeOutput, MergeTask};
use frazil_lake::catalog::TableName;
use frazil_lake::{Lake, PortableFile};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Options;
use crate::pack::PackTask;

/// After this many, the planner runs the task itself.
const REMOTE_ATTEMPTS: u32 = 2;
/// Lost tasks may take one in this many of the seconds left, so that a smaller round still fits.
const SHARE_FOR_LOST_TASKS: u32 = 4;

/// Runs tasks elsewhere, such as in other invocations of a function.
#[async_trait]
pub trait TaskRunner: Send + Sync {
    /// How many tasks may run at once. The planner runs one of them.
    fn workers(&self) -> usize;

    /// Has [`Task::run`] called somewhere, with as much memory as the planner has.
    async fn run(&self, task: &Task) -> Result<TaskOutput>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Merge(Box<MergeTask>),
    Pack(PackTask),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskOutput {
    Merge(Box<MergeOutput>),
    Pack(Vec<PortableFile>),
    /// The table changed after the task was planned.
    Superseded,
}

impl Task {
    pub fn table(&self) -> &TableName {
        match self {
            Self::Merge(task) => &task.table,
            Self::Pack(task) => &task.table,
        }
    }

    /// `lake` has the table's catalog.
    pub async fn run(&self, lake: &Lake) -> Result<TaskOutput> {
        let table = lake.existing_table(self.table()).await?;
        let output = match self {
            Self::Merge(task) => task.run(table).await?.map(|it| TaskOutput::Merge(Box::new(it))),
            Self::Pack(task) => task.run(&table).await?.map(TaskOutput::Pack),
        };
        Ok(output.unwrap_or(TaskOutput::Superseded))
    }
}

/// Why a round must be planned again.
pub(crate) enum Abandoned {
    /// Another writer changed the table first.
    Superseded,
    /// Only these workers answered, and the planner has no time for the tasks of the others.
    TooFewWorkers(usize),
}

/// What the merge commits.
pub(crate) async fn run_round(
    merge: &Merge,
    options: &Options,
) -> Result<Result<Vec<MergeOutput>, Abandoned>> {
    let outputs = async {
        match run_all(merge, merge.shuffles(), options).await? {
            Ok(shuffled) => run_all(merge, merge.folds(shuffled)?, options).await,
            abandoned => Ok(abandoned),
        }
    };
    let outputs = outputs.await;
    merge.delete_shuffled().await;
    outputs
}

async fn run_all(
    merge: &Merge,
    tasks: Vec<MergeTask>,
    options: &Options,
) -> Result<Result<Vec<MergeOutput>, Abandoned>> {
    let Some((own, others)) = tasks.split_first() else { return Ok(Ok(Vec::new())) };
    let sent: Vec<_> = others
        .iter()
        .map(|task| run_elsewhere(|| Task::Merge(task.clone().into()), options.runner.as_deref()))
        .collect();
    let started = Instant::now();
    let timed = async { (merge.run(own).await, started.elapsed()) };
    let ((first, took), answers) = futures::join!(timed, join_all(sent));
    let mut outputs = vec![first?];

    let lost = answers.iter().filter(|answer| answer.is_none()).count();
    let spare = options.deadline.remaining().map(|left| left / SHARE_FOR_LOST_TASKS);
    if merge.exceeds_one_worker(lost, tasks.len())
        && spare.is_some_and(|spare| took * lost as u32 > spare)
    {
        return Ok(Err(Abandoned::TooFewWorkers(tasks.len() - lost)));
    }
    for (task, answer) in others.iter().zip(answers) {
        outputs.push(match answer {
            Some(TaskOutput::Merge(output)) => *output,
            Some(TaskOutput::Superseded) => return Ok(Err(Abandoned::Superseded)),
            Some(TaskOutput::Pack(_)) | None => merge.run(task).await?,
        });
    }
    Ok(Ok(outputs))
}

pub(crate) async fn run_elsewhere(
    task: impl FnOnce() -> Task,
    runner: Option<&dyn TaskRunner>,
) -> Option<TaskOutput> {
    let (runner, task) = (runner?, task());
    for attempt in 1..=REMOTE_ATTEMPTS {
        match runner.run(&task).await {
            Ok(output) => return Some(output),
            Err(error) => tracing::warn!(table = %task.table(), attempt, %error, "a task was lost"),
        }
    }
    None
}
