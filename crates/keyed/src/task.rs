//! A part of one round of merging. It only writes files, so it may be lost or run twice.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use frazil_base::Result;
use frazil_lake::catalog::TableName;
use frazil_lake::{
    Cursor, DataWriter, NewFile, PortableFile, Removal, Table, each_offset, offset_of,
};
use futures::TryStreamExt;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::fold::Truncations;
use crate::folded::Findings;
use crate::load::Pass;
use crate::passes::{budget_for, fold};
use crate::pin::{Pin, following};
use crate::rows::{NewRows, Projection};
use crate::shard::Shard;
use crate::shuffle::{Shuffled, shuffle};
use crate::window::Window;

/// What one writer may hold: a row group and an unfinished file, within its share of the limit.
const MEMORY_PER_WRITER: usize = 400 << 20;
const ROWS_PER_WRITER: usize = 100_000;
/// The positions of removed rows are written out when there is one for this many bytes of memory.
const MEMORY_PER_POSITION: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergeTask {
    pub table: TableName,
    /// The version of the table that the merge starts from.
    pub(crate) base: Cursor,
    pub(crate) to: Cursor,
    pub(crate) truncations: Truncations,
    pub(crate) memory_bytes: usize,
    pub(crate) work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Work {
    /// Some of the changelog's files.
    Shuffle { paths: Vec<String>, shards: Vec<Shard>, folder: String },
    /// Neighbouring shards, in order of key. `shuffled` counts the changes of the whole round.
    Fold { passes: Vec<Pass>, shuffled: u64 },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MergeOutput {
    pub(crate) files: Vec<PortableFile>,
    /// The data files that lose rows.
    pub(crate) touched: BTreeSet<String>,
    /// The rows that each loses, where only one writer may take them out.
    pub(crate) positions: BTreeMap<String, Vec<u64>>,
    pub(crate) rows_written: u64,
    pub(crate) rows_removed: u64,
    pub(crate) findings: Findings,
    pub(crate) shuffled: Shuffled,
}

impl MergeTask {
    /// Runs the task in another process than its planner's, on a fresh load of its table. `None`
    /// if the table, or its changelog's columns or files, have changed since.
    pub async fn run(&self, table: Table) -> Result<Option<MergeOutput>> {
        if table.cursor() != self.base {
            return Ok(None);
        }
        let pin = Pin::new(table).await?;
        // After a rewind, the same offsets stand for other changes.
        if pin.merged.retractions != self.to.retractions
            || following(&pin.table, &pin.changelog)?.arrow_schema() != pin.table.arrow_schema()
        {
            return Ok(None);
        }
        let part = match self.work {
            // Only the shuffles count their changes, so nothing but offsets may leave one out.
            Work::Shuffle { .. } => pin.unmerged.up_to(&self.to.offsets),
            Work::Fold { .. } => pin.unmerged.ending_at(&self.to),
        };
        // After a rollback, a replay may end before what is merged, and then has nothing to read.
        let (merged, reached) = (&pin.merged.offsets, &part.end().offsets);
        if each_offset(&self.to.offsets).any(|(from, at, next)| {
            offset_of(reached, from, at) != next.max(offset_of(merged, from, at))
        }) {
            return Ok(None);
        }
        let window = Window::new(&pin, &part, self.truncations.clone()).await?;
        self.run_in(Arc::new(window), Projection::all(&pin.table)?).await
    }

    pub(crate) async fn run_in(
        &self,
        window: Arc<Window>,
        projection: Projection,
    ) -> Result<Option<MergeOutput>> {
        let mut output = MergeOutput::default();
        match &self.work {
            Work::Shuffle { paths, shards, folder } => {
                let live: HashMap<_, _> = window.changes.iter().map(|it| (it.path(), it)).collect();
                let files = paths.iter().map(|path| live.get(path.as_str()).copied().cloned());
                let Some(files) = files.collect() else { return Ok(None) };
                let (work, budget) = ((files, shards.clone()), budget_for(self.memory_bytes));
                output.shuffled = shuffle(&window, &projection, work, folder, budget).await?;
            }
            Work::Fold { passes, shuffled } => {
                output.findings.changes_of_all_shards = *shuffled;
                self.fold(&window, projection, passes, &mut output).await?;
            }
        }
        Ok(Some(output))
    }

    async fn fold(
        &self,
        window: &Arc<Window>,
        projection: Projection,
        passes: &[Pass],
        output: &mut MergeOutput,
    ) -> Result<()> {
        let (table, memory_bytes) = (&window.table, self.memory_bytes);
        let is_first = passes.iter().any(|pass| pass.shard.is_first());
        let mut removed = if is_first { window.emptied_rows().await? } else { BTreeMap::new() };
        // One writer makes whole files of several shards, which then need no packing.
        let mut writer = (passes.len() > 1).then(|| table.writer());
        let budget = budget_for(memory_bytes) / passes.len().clamp(1, 2);
        let mut folds = fold(window.clone(), projection, passes.to_vec(), budget);
        let mut next = folds.try_next().await?;
        while let Some(folded) = next {
            for (file, rows) in folded.removed {
                removed.entry(file).or_default().extend(rows);
            }
            output.rows_written += folded.rows.count() as u64;
            output.findings.absorb(folded.findings);
            let rows = Arc::new(folded.rows);
            (next, folds) = match &mut writer {
                Some(writer) => {
                    // Deciding keeps one core busy, so the next shard is decided meanwhile.
                    let ahead =
                        table.env().spawn(async move { Ok((folds.try_next().await?, folds)) });
                    write_part(&rows, 0, 1, writer).await?;
                    drop(rows);
                    ahead.await?
                }
                None => {
                    output.add(&write_rows(table, rows, memory_bytes).await?, table)?;
                    (folds.try_next().await?, folds)
                }
            };
            if removed.values().map(Vec::len).sum::<usize>() > memory_bytes / MEMORY_PER_POSITION {
                output.remove(window, std::mem::take(&mut removed)).await?;
            }
        }
        if let Some(writer) = writer {
            output.add(&writer.finish().await?, table)?;
        }
        output.remove(window, removed).await
    }
}

impl MergeOutput {
    pub(crate) fn absorb(&mut self, other: Self) {
        self.files.extend(other.files);
        self.touched.extend(other.touched);
        for (path, positions) in other.positions {
            self.positions.entry(path).or_default().extend(positions);
        }
        self.rows_written += other.rows_written;
        self.rows_removed += other.rows_removed;
        self.findings.absorb(other.findings);
    }

    fn add(&mut self, files: &[NewFile], table: &Table) -> Result<()> {
        files.iter().try_for_each(|file| file.to_portable(table).map(|it| self.files.push(it)))
    }

    /// Takes positions by the index of their file.
    async fn remove(&mut self, window: &Window, removed: BTreeMap<usize, Vec<u64>>) -> Result<()> {
        let (table, mut deletes) = (&window.table, Vec::new());
        for (file, rows) in removed {
            self.rows_removed += rows.len() as u64;
            let file = &window.rows[file];
            match table.stacks_delete_files() {
                true => deletes.push((file.clone(), rows, Removal::AddDeleteFile)),
                false => self.positions.entry(file.path().to_owned()).or_default().extend(rows),
            }
        }
        let deletes = table.remove_rows(deletes, &mut table.writer()).await?;
        self.touched.extend(deletes.depends_on.iter().map(|file| file.path().to_owned()));
        self.add(&deletes.added, table)
    }
}

async fn write_rows(
    table: &Table,
    rows: Arc<NewRows>,
    memory_bytes: usize,
) -> Result<Vec<NewFile>> {
    let worthwhile = (rows.count() / ROWS_PER_WRITER).min(memory_bytes / MEMORY_PER_WRITER);
    let writers = worthwhile.clamp(1, table.env().parallelism());
    let write = |index| {
        let (rows, mut writer) = (rows.clone(), table.writer());
        table.env().spawn(async move {
            write_part(&rows, index, writers, &mut writer).await?;
            writer.finish().await
        })
    };
    Ok(try_join_all((0..writers).map(write)).await?.concat())
}

async fn write_part(
    rows: &Arc<NewRows>,
    index: usize,
    count: usize,
    writer: &mut DataWriter,
) -> Result<()> {
    let mut rows = rows.part(index, count);
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch).await?;
    }
    Ok(())
}
