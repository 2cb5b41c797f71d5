//! Rewrites small files and files with many deleted rows. The table's rows stay the same.

mod plan;

use std::collections::HashMap;
use std::time::Duration;

use arrow::compute::SortOptions;
use frazil_base::Result;
use frazil_lake::{NewFile, Operation, Read, Removal, Rewrite, Rewriting, ScanFile, Table};
use frazil_query::sorted;
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::time::Instant;

pub(crate) use self::plan::plan;
use self::plan::{Job, declared_order};
use crate::Options;
use crate::report::{TableReport, count};

/// What a job's readers and its writer hold.
const MEMORY_PER_JOB: usize = 256 << 20;
const MIN_SORT_BYTES: usize = 64 << 20;
/// Where a batch holds fewer, keys are so small a part of a file that their order spares nothing.
const SORTED_BY_KEY_FROM_ROWS: usize = 64;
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
    let mut results = stream::iter(jobs)
        .take_while(move |_| future::ready(!deadline.has_passed()))
        .map(move |job| planned.env().spawn(perform(planned.clone(), job, sort_bytes)))
        .buffered(at_once)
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

async fn perform(table: Table, job: Job, sort_bytes: usize) -> Result<Done> {
    let rewrite = match &job {
        Job::Rewrite(files) => {
            let added = rewrite(&table.for_moving_rows()?, files.clone(), sort_bytes).await?;
            Rewrite { added, removed: files.clone(), ..Rewrite::new(Operation::Replace) }
        }
        Job::JoinDeletes(file) => {
            let none_more = vec![(file.clone(), Vec::new(), Removal::JoinDeleteFiles)];
            table.remove_rows(none_more, &mut table.writer()).await?
        }
    };
    Ok(Done { job, rewrite })
}

async fn rewrite(
    table: &Table,
    mut files: Vec<ScanFile>,
    sort_bytes: usize,
) -> Result<Vec<NewFile>> {
    let declared = declared_order(table);
    let mut writer = if declared.is_some() { table.writer().sorted() } else { table.writer() };
    let batch_rows = table.rows_per_batch(&files, &Read::default()).await?;
    let is_worth_sorting = batch_rows.is_none_or(|rows| rows >= SORTED_BY_KEY_FROM_ROWS);
    let needs_sort = declared.is_some() || !line_up_by_key(table, &mut files) && is_worth_sorting;
    let order = if needs_sort { order_of(table) } else { Vec::new() };
    let rows = table.scan(files, sort_bytes, |_, _| Read::default(), |_, batch| Ok(batch));
    let mut rows = sorted(rows, table.arrow_schema(), &order, sort_bytes, batch_rows)?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch).await?;
    }
    writer.finish().await
}

/// A merge writes in order of key, so files whose keys do not overlap only need lining up.
fn line_up_by_key(table: &Table, files: &mut [ScanFile]) -> bool {
    let key = table.key().first().and_then(|name| table.column(name).ok());
    let Some(key) = key.filter(|_| !table.kind().is_log()) else { return false };
    let span = |file: &ScanFile| file.bounds(key).integers().unwrap_or((i64::MIN, i64::MAX));
    files.sort_by_cached_key(span);
    files.windows(2).all(|pair| span(&pair[0]).1 < span(&pair[1]).0)
}

/// The declared order, or else a keyed table's key, by which merges find rows.
fn order_of(table: &Table) -> Vec<(usize, SortOptions)> {
    let by_key = || {
        let key = if table.kind().is_log() { Vec::new() } else { table.key() };
        let indexes = key.iter().filter_map(|name| table.arrow_schema().index_of(name).ok());
        indexes.map(|index| (index, SortOptions::default())).collect()
    };
    declared_order(table).unwrap_or_else(by_key)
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
