//! One round of merging: plan it as tasks, run them anywhere, commit once.
//!
//! A task only writes files, so it may be lost or run twice. The commit goes through only if the
//! table's position has not moved and the files that it deletes from are as the tasks read them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_base::{Error, Result};
use frazil_lake::catalog::TableName;
use frazil_lake::settings::key_property;
use frazil_lake::{
    Alteration, Cursor, NewFile, Operation, PortableFile, Position, Removal, Rewrite, Rewriting,
    ScanFile, Table,
};
use futures::TryStreamExt;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::fold::Truncations;
use crate::folded::Findings;
use crate::load::Pass;
use crate::passes::{budget_for, changes_that_fit, fold};
use crate::pin::{INPUT, Pin, catching_up, following, has_kept_columns};
use crate::rows::{NewRows, Projection};
use crate::shard::Shard;
use crate::state::InPosition;
use crate::window::{Window, await_other_half, truncations};

/// What one writer may hold: a row group and an unfinished file, within its share of the limit.
const MEMORY_PER_WRITER: usize = 400 << 20;
const ROWS_PER_WRITER: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Rounds {
    /// Each takes the changes that fit in memory.
    #[default]
    AsTheyFit,
    /// It takes all, in as many passes as that needs, so that readers see no part of them.
    One,
}

pub struct Merge {
    window: Arc<Window>,
    projection: Projection,
    tasks: Vec<MergeTask>,
}

/// The changes of some keys, up to an end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergeTask {
    pub table: TableName,
    /// The version of the table that the merge starts from.
    base: Cursor,
    to: Cursor,
    truncations: Truncations,
    shard: Shard,
    memory_bytes: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MergeOutput {
    files: Vec<PortableFile>,
    /// The data files that lose rows.
    touched: BTreeSet<String>,
    /// The rows that each loses, where only one writer may take them out.
    #[serde(default)]
    positions: BTreeMap<String, Vec<u64>>,
    rows_written: u64,
    rows_removed: u64,
    findings: Findings,
}

/// A committed round.
pub struct Merged {
    pub table: Table,
    pub changes: u64,
    pub rows_written: u64,
    pub rows_removed: u64,
}

impl Merge {
    /// Takes as many changes as `workers` of `memory_bytes` each can hold, and gives the table any
    /// columns that it lacks. `None` if nothing is unmerged.
    pub async fn plan(
        table: Table,
        memory_bytes: usize,
        workers: usize,
        rounds: Rounds,
    ) -> Result<Option<Self>> {
        let mut pin = Pin::new(table).await?;
        if pin.is_rebuilt {
            pin.table = staged_for_rebuild(&pin).await?;
        } else if pin.unmerged.end().offsets == pin.merged.offsets {
            return Ok(None);
        } else if let Some(altered) = caught_up(&pin).await? {
            return Box::pin(Self::plan(altered, memory_bytes, workers, rounds)).await;
        }
        // Only this process has the staged columns.
        let workers = if pin.is_rebuilt { 1 } else { workers };
        let (projection, budget) = (Projection::all(&pin.table)?, budget_for(memory_bytes));
        let fit =
            changes_that_fit(&pin.changelog, &pin.unmerged.files, &projection, budget).await?;
        let most = fit.saturating_mul(workers.max(1) as u64);
        let mut part = pin
            .unmerged
            .first(if pin.is_rebuilt || rounds == Rounds::One { u64::MAX } else { most })
            .await?;
        if part.end().offsets == pin.unmerged.end().offsets {
            // A cut after the last batch is no cut, and the position must say that it caught up.
            part = pin.unmerged.clone();
        }
        let truncations = truncations(&pin).await?;
        let window = Arc::new(Window::new(&pin, &part, truncations.clone()).await?);
        let count = part.estimated_rows().div_ceil(fit).clamp(1, workers.max(1) as u64);
        let task = |shard| MergeTask {
            table: pin.table.name().clone(),
            base: pin.table.cursor(),
            to: window.to.clone(),
            truncations: truncations.clone(),
            shard,
            memory_bytes,
        };
        let shards = Shard::by_range(&pin.changelog, &window.changes, &window.key, count, budget);
        let tasks = shards.await?.into_iter().map(task).collect();
        Ok(Some(Self { window, projection, tasks }))
    }

    pub fn table(&self) -> &Table {
        &self.window.table
    }

    pub fn tasks(&self) -> &[MergeTask] {
        &self.tasks
    }

    /// The table's place in its changelog after this round.
    pub fn end(&self) -> &Cursor {
        &self.window.to
    }

    /// Runs one of this merge's tasks in this process.
    pub async fn run(&self, task: &MergeTask) -> Result<MergeOutput> {
        task.run_in(self.window.clone(), self.projection.clone()).await
    }

    /// Takes the output of each task. `also` may add to the position. `None` means that someone
    /// changed the table first, and the round must be planned again.
    pub async fn commit(
        &self,
        outputs: Vec<MergeOutput>,
        also: impl FnOnce(&mut Position) -> Result<()>,
    ) -> Result<Option<Merged>> {
        let (window, table) = (&self.window, &self.window.table);
        let mut all = MergeOutput::default();
        outputs.into_iter().for_each(|output| all.absorb(output));
        if all.findings.changes != all.findings.changes_of_all_shards {
            return Err(Error::unavailable(format_args!(
                "the tasks of a merge into {} did not share out its changes exactly, as when two \
                 releases run side by side. Nothing was committed: the next run tries again.",
                table.name()
            )));
        }
        let mut rewrite = Rewrite::new(Operation::Overwrite);
        let received = all.files.iter().map(|file| NewFile::from_portable(file, table));
        rewrite.added = received.collect::<Result<_>>()?;
        let touched = window.rows.iter().filter(|file| all.touched.contains(file.path()));
        rewrite.depends_on = touched.cloned().collect();
        if window.starts_over {
            rewrite.removed = table.files().await?;
            let (name, key) = key_property(&window.key);
            rewrite.properties.extend((table.key() != window.key).then_some((name, Some(key))));
        }
        if !all.positions.is_empty() {
            let rows_of = |file: &ScanFile| {
                Some((file.clone(), all.positions.remove(file.path())?, Removal::JoinDeleteFiles))
            };
            let (rows, mut writer) = (
                window.rows.iter().filter_map(rows_of).collect(),
                table.for_moving_rows()?.writer(),
            );
            rewrite.include(&table.remove_rows(rows, &mut writer).await?);
            rewrite.added.extend(writer.finish().await?);
        }
        if all.findings.awaits_other_half {
            await_other_half(table).await?;
        }

        let (before, changes) = (table.position(), all.findings.changes);
        let mut after = self.position_after(all.findings)?;
        also(&mut after)?;
        let advance = |position: &mut Position| {
            let is_unmoved = position.inputs == before.inputs
                && position.epoch == before.epoch
                && position.last_rollback() == before.last_rollback();
            position.inputs.clone_from(&after.inputs);
            position.state.clone_from(&after.state);
            is_unmoved
        };
        let MergeOutput { rows_written, rows_removed, .. } = all;
        Ok(match table.rewrite(&rewrite, advance).await? {
            Rewriting::Committed(table) => {
                Some(Merged { table, changes, rows_written, rows_removed })
            }
            Rewriting::Superseded(_) => None,
        })
    }

    fn position_after(&self, findings: Findings) -> Result<Position> {
        let mut state = self.window.state.clone();
        state.merged =
            state.merged.into_iter().chain(findings.highest).reduce(|a, b| a.covering(b));
        state.last_carry = state.last_carry.max(findings.last_carry);
        state.unknown.forget(&findings.no_longer_unknown);
        state.unknown.extend(findings.unknown);
        state.unmatched_deletes += findings.unmatched_deletes;
        let mut position = self.window.table.position().clone();
        position.inputs.insert(INPUT.to_owned(), self.window.to.clone());
        state.store(&mut position)?;
        Ok(position)
    }
}

impl MergeTask {
    /// Runs the task in another process than its planner's, on a fresh load of its table. `None`
    /// if the table, or its changelog's columns, have changed since.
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
        let part = pin.unmerged.ending_at(&self.to);
        let window = Window::new(&pin, &part, self.truncations.clone()).await?;
        self.run_in(Arc::new(window), Projection::all(&pin.table)?).await.map(Some)
    }

    async fn run_in(&self, window: Arc<Window>, projection: Projection) -> Result<MergeOutput> {
        let mut output = MergeOutput::default();
        let is_first_task = self.shard.is_first();
        let mut removed =
            if is_first_task { window.emptied_rows().await? } else { BTreeMap::new() };
        let pass = Pass { shard: self.shard, holds_values: true };
        let mut passes =
            fold(window.clone(), projection, vec![pass], budget_for(self.memory_bytes));
        let (table, mut files) = (&window.table, Vec::new());
        while let Some(folded) = passes.try_next().await? {
            for (file, rows) in folded.removed {
                removed.entry(file).or_default().extend(rows);
            }
            output.rows_written += folded.rows.count() as u64;
            output.findings.absorb(folded.findings);
            files.extend(write_rows(table, Arc::new(folded.rows), self.memory_bytes).await?);
        }
        output.rows_removed = removed.values().map(|rows| rows.len() as u64).sum();
        if !table.stacks_delete_files() {
            let by_path = |(file, rows): (usize, _)| (window.rows[file].path().to_owned(), rows);
            output.positions = std::mem::take(&mut removed).into_iter().map(by_path).collect();
        }
        let of_file =
            |(file, rows): (usize, _)| (window.rows[file].clone(), rows, Removal::AddDeleteFile);
        let removed = Vec::from_iter(removed.into_iter().map(of_file));
        let deletes = table.remove_rows(removed, &mut table.writer()).await?;
        output.touched = deletes.depends_on.iter().map(|file| file.path().to_owned()).collect();
        files.extend(deletes.added);
        output.files =
            files.iter().map(|file| file.to_portable(&window.table)).collect::<Result<_>>()?;
        Ok(output)
    }
}

impl MergeOutput {
    fn absorb(&mut self, other: Self) {
        self.files.extend(other.files);
        self.touched.extend(other.touched);
        for (path, positions) in other.positions {
            self.positions.entry(path).or_default().extend(positions);
        }
        self.rows_written += other.rows_written;
        self.rows_removed += other.rows_removed;
        self.findings.absorb(other.findings);
    }
}

/// Gives the table its changelog's columns. `None` if it is still the version that is pinned.
async fn caught_up(pin: &Pin) -> Result<Option<Table>> {
    // A newer version of the table may be ahead of the changelog that is pinned.
    let is_pinned = |table: &Table| has_kept_columns(&pin.table, table);
    let wanted = |table: &_| {
        Ok(if is_pinned(table) { catching_up(&pin.changelog) } else { Alteration::default() })
    };
    let altered = pin.table.alter(wanted).await?;
    Ok(Some(altered).filter(|it| !is_pinned(it) || it.cursor() != pin.table.cursor()))
}

/// The table in the columns that the merge after a rebuild switches it to.
async fn staged_for_rebuild(pin: &Pin) -> Result<Table> {
    let staged = pin.table.stage_rebuilt(&catching_up(&pin.changelog).columns).await?;
    match staged.cursor() == pin.table.cursor() {
        true => Ok(staged),
        false => Err(Error::unavailable("another run is merging the rebuilt table. Try again.")),
    }
}

async fn write_rows(
    table: &Table,
    rows: Arc<NewRows>,
    memory_bytes: usize,
) -> Result<Vec<NewFile>> {
    let worthwhile = (rows.count() / ROWS_PER_WRITER).min(memory_bytes / MEMORY_PER_WRITER);
    let writers = worthwhile.clamp(1, table.env().parallelism());
    let write_part = |index| {
        let (mut rows, mut writer) = (rows.part(index, writers), table.writer());
        table.env().spawn(async move {
            while let Some(batch) = rows.try_next().await? {
                writer.write(&batch).await?;
            }
            writer.finish().await
        })
    };
    let parts: Vec<_> = (0..writers).map(write_part).collect();
    Ok(try_join_all(parts).await?.concat())
}
