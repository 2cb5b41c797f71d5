//! Rewrites small files and files with many deleted rows. The table's rows stay the same.

mod plan;
mod rewrite;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Deadline, Result};
use frazil_lake::{NewFile, Operation, Removal, Rewrite, Rewriting, ScanFile, Table};
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use self::plan::Job;
pub(crate) use self::plan::{QUIET_MS, plan};
pub use self::rewrite::PackTask;
use self::rewrite::{order_of, rewrite};
use crate::Options;
use crate::report::{TableReport, count};
use crate::tasks::{Task, TaskOutput, TaskRunner, run_elsewhere};

/// What a job's readers and its writer hold.
const MEMORY_PER_JOB: usize = 256 << 20;
const MIN_SORT_BYTES: usize = 64 << 20;
/// Finished work is committed this often, so that a run that is killed loses little.
const COMMIT_EVERY: Duration = Duration::from_secs(30);

struct Done {
    job: Job,
    rewrite: Rewrite,
}

pub(crate) async fn run(
    mut table: Table,
    keyed: Option<&Table>,
    options: &Options,
    report: &mut TableReport,
) -> Result<Table> {
    let jobs = plan(&table, keyed, options.force).await?;
    if options.dry_run {
        jobs.iter().for_each(|job| tally(job, report));
        return Ok(table);
    }
    let total: usize = jobs.iter().map(|job| job.inputs().len()).sum();
    let (planned, deadline) = (table.clone(), options.deadline);
    let memory_per_job = MEMORY_PER_JOB * if order_of(&table).is_empty() { 1 } else { 2 };
    let at_once = (options.memory_bytes / memory_per_job).clamp(1, table.env().parallelism());
    let sort_bytes = (options.memory_bytes / at_once / 2).max(MIN_SORT_BYTES);
    // Less is done here before other processes would have paid for their start.
    let bytes: u64 = jobs.iter().flat_map(Job::inputs).map(ScanFile::bytes).sum();
    let runner = options.runner.clone().filter(|_| bytes > options.memory_bytes as u64);
    let workers = runner.as_ref().map_or(1, |runner| runner.workers().max(1));
    let turns = Arc::new(Turns { free: Semaphore::new(at_once), deadline });
    let start = move |(index, job): (usize, Job)| {
        let runner = runner.clone().filter(|_| !index.is_multiple_of(workers));
        planned.env().spawn(perform(planned.clone(), job, sort_bytes, runner, turns.clone()))
    };
    let mut results = stream::iter(jobs.into_iter().enumerate())
        .take_while(move |_| future::ready(!deadline.has_passed()))
        .map(start)
        .buffered(at_once.max(workers))
        .try_filter_map(future::ok)
        .boxed();

    let commit_every = COMMIT_EVERY.min(Duration::from_millis(table.grace_ms().max(0) as u64 / 8));
    let (mut waiting, mut finished, mut last_commit) = (Vec::new(), 0, Instant::now());
    while let Some(done) = results.try_next().await? {
        finished += done.job.inputs().len();
        options.tell(&table, format_args!("rewrote {finished} of {}", count(total as u64, "file")));
        waiting.push(done);
        if last_commit.elapsed() >= commit_every {
            table = commit(table, std::mem::take(&mut waiting), report).await?;
            last_commit = Instant::now();
        }
    }
    report.is_cut_short |= finished < total;
    commit(table, waiting, report).await
}

/// Bounds the jobs that run in this process, as those do whose task is lost.
struct Turns {
    free: Semaphore,
    deadline: Deadline,
}

impl Turns {
    async fn take(&self) -> Option<SemaphorePermit<'_>> {
        self.free.acquire().await.ok().filter(|_| !self.deadline.has_passed())
    }
}

/// `None` if it is left to the next run.
async fn perform(
    table: Table,
    job: Job,
    sort_bytes: usize,
    runner: Option<Arc<dyn TaskRunner>>,
    turns: Arc<Turns>,
) -> Result<Option<Done>> {
    let rewrite = match &job {
        Job::Rewrite(files) => {
            let task = || Task::Pack(PackTask::new(&table, files, sort_bytes));
            let added = match run_elsewhere(task, runner.as_deref()).await {
                Some(TaskOutput::Pack(written)) => {
                    let received = written.iter().map(|it| NewFile::from_portable(it, &table));
                    received.collect::<Result<_>>()?
                }
                _ => {
                    let Some(_turn) = turns.take().await else { return Ok(None) };
                    rewrite(&table, files.clone(), sort_bytes).await?
                }
            };
            Rewrite { added, removed: files.clone(), ..Rewrite::new(Operation::Replace) }
        }
        Job::JoinDeletes(file) => {
            let Some(_turn) = turns.take().await else { return Ok(None) };
            let none_more = vec![(file.clone(), Vec::new(), Removal::JoinDeleteFiles)];
            table.remove_rows(none_more, &mut table.writer()).await?
        }
    };
    Ok(Some(Done { job, rewrite }))
}

/// A job whose inputs someone else has changed is left out, and the others still go in.
async fn commit(mut table: Table, mut done: Vec<Done>, report: &mut TableReport) -> Result<Table> {
    while !done.is_empty() {
        let mut rewrite = Rewrite::new(Operation::Replace);
        done.iter().for_each(|done| rewrite.include(&done.rewrite));
        table = match table.rewrite(&rewrite, |_| true).await? {
            Rewriting::Committed(table) => {
                done.iter().for_each(|done| tally(&done.job, report));
                return Ok(table);
            }
            Rewriting::Superseded(table) => table,
        };
        report.is_cut_short = true;
        let (files, before) = (table.files().await?, done.len());
        let live: HashMap<_, _> = files.iter().map(|file| (file.path(), file)).collect();
        let is_as_read = |read: &ScanFile| {
            live.get(read.path()).is_some_and(|now| now.delete_paths() == read.delete_paths())
        };
        done.retain(|done| done.job.inputs().iter().all(is_as_read));
        if done.len() == before {
            break;
        }
    }
    Ok(table)
}

fn tally(job: &Job, report: &mut TableReport) {
    match job {
        Job::Rewrite(files) => report.rewritten_files += files.len() as u64,
        Job::JoinDeletes(file) => report.joined_delete_files += file.own_deletes().count() as u64,
    }
}
