//! One round of merging: plan it as tasks, run them anywhere, commit once.
//!
//! The commit goes through only if the table's position has not moved and the files that it deletes
//! from are as the tasks read them.

use std::ops::Range;
use std::sync::Arc;

use frazil_base::{Error, Result};
use frazil_lake::settings::key_property;
use frazil_lake::{
    Alteration, Cursor, NewFile, Operation, Position, Removal, Rewrite, Rewriting, ScanFile, Table,
};

use crate::division::{Division, Rounds, even_runs, most_shards_alone};
use crate::folded::Findings;
use crate::load::Pass;
use crate::passes::budget_for;
use crate::pin::{INPUT, Pin, catching_up, has_kept_columns};
use crate::rows::Projection;
use crate::shard::Shard;
use crate::shuffle::{Pieces, new_folder};
use crate::state::InPosition;
use crate::task::{MergeOutput, MergeTask, Work};
use crate::window::{Window, await_other_half, truncations};

pub struct Merge {
    window: Arc<Window>,
    projection: Projection,
    shards: Vec<Shard>,
    /// `None` where each shard reads the changelog.
    shuffle_folder: Option<String>,
    memory_bytes: usize,
    workers: usize,
}

/// A committed round.
pub struct Merged {
    pub table: Table,
    pub changes: u64,
    pub rows_written: u64,
    pub rows_removed: u64,
}

impl Merge {
    /// Plans a round for `workers` of `memory_bytes` each, and gives the table any columns that it
    /// lacks. `None` if nothing is unmerged.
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
        let workers = if pin.is_rebuilt { 1 } else { workers.max(1) };
        let projection = Projection::all(&pin.table)?;
        let Division { part, shards, is_shuffled } =
            Division::of(&pin, &projection, memory_bytes, workers, rounds).await?;
        let window = Arc::new(Window::new(&pin, &part, truncations(&pin).await?).await?);
        let (table, budget) = (&pin.table, budget_for(memory_bytes));
        let shards =
            Shard::by_range(&pin.changelog, &window.changes, &window.key, shards, budget).await?;
        let shuffle_folder = is_shuffled.then(|| new_folder(table));
        Ok(Some(Self { window, projection, shards, shuffle_folder, memory_bytes, workers }))
    }

    pub fn table(&self) -> &Table {
        &self.window.table
    }

    /// The tasks that come first. There are none unless the round is large.
    pub fn shuffles(&self) -> Vec<MergeTask> {
        let Some(folder) = &self.shuffle_folder else { return Vec::new() };
        let files = &self.window.changes;
        let task = |files: &[ScanFile]| {
            let paths = files.iter().map(|file| file.path().to_owned()).collect();
            self.task(Work::Shuffle { paths, shards: self.shards.clone(), folder: folder.clone() })
        };
        let rows = Vec::from_iter(files.iter().map(ScanFile::rows));
        let runs = even_runs(&rows, self.workers.min(self.shards.len()));
        runs.into_iter().map(|run| task(&files[run])).collect()
    }

    /// Takes the output of each of [`Self::shuffles`], in their order.
    pub fn folds(&self, shuffles: Vec<MergeOutput>) -> Result<Vec<MergeTask>> {
        let files: usize = shuffles.iter().map(|output| output.shuffled.files).sum();
        if self.shuffle_folder.is_some() && files != self.window.changes.len() {
            return Err(shared_out_wrongly(self.table()));
        }
        let shuffled = shuffles.iter().map(|output| output.shuffled.changes).sum();
        let (mut own, mut shared) = (vec![Vec::new(); self.shards.len()], Vec::new());
        for (shard, piece) in shuffles.into_iter().flat_map(|output| output.shuffled.pieces) {
            shard.map_or(&mut shared, |shard| &mut own[shard]).push(piece);
        }
        let pass = |(&shard, own)| {
            let pieces =
                self.shuffle_folder.as_ref().map(|_| Pieces { own, shared: shared.clone() });
            Pass { shard, holds_values: true, pieces }
        };
        let passes = Vec::from_iter(self.shards.iter().zip(own).map(pass));
        let runs = even_runs(&vec![1; passes.len()], self.workers).into_iter();
        let task =
            |run: Range<usize>| self.task(Work::Fold { passes: passes[run].to_vec(), shuffled });
        Ok(runs.map(task).collect())
    }

    fn task(&self, work: Work) -> MergeTask {
        MergeTask {
            table: self.table().name().clone(),
            base: self.table().cursor(),
            to: self.end().clone(),
            truncations: self.window.state.truncations.clone(),
            memory_bytes: self.memory_bytes,
            work,
        }
    }

    /// Whether `part` of `all` its tasks are more than a round for one worker would be.
    pub fn exceeds_one_worker(&self, part: usize, all: usize) -> bool {
        self.shards.len().min(self.workers) * part > most_shards_alone(self.memory_bytes) * all
    }

    /// For when its tasks have ended, however. What this leaves goes by its age.
    pub async fn delete_shuffled(&self) {
        let Some(folder) = &self.shuffle_folder else { return };
        tracing::debug!("a merge shuffled its changes");
        let storage = self.table().lake().storage();
        let delete = async {
            let objects = storage.list(folder).await?;
            storage.delete(&Vec::from_iter(objects.into_iter().map(|object| object.uri))).await
        };
        if let Err(error) = delete.await {
            tracing::warn!(folder, %error, "cannot delete the shuffled changes of a merge");
        }
        storage.remove_if_empty(folder).await;
    }

    /// The table's place in its changelog after this round.
    pub fn end(&self) -> &Cursor {
        &self.window.to
    }

    /// Runs one of this merge's tasks in this process.
    pub async fn run(&self, task: &MergeTask) -> Result<MergeOutput> {
        let output = task.run_in(self.window.clone(), self.projection.clone()).await?;
        output.ok_or_else(|| Error::internal("a task of another merge"))
    }

    /// Takes the output of each of [`Self::folds`]. `also` may add to the position. `None` means that someone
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
            return Err(shared_out_wrongly(table));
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

fn shared_out_wrongly(table: &Table) -> Error {
    Error::unavailable(format_args!(
        "the tasks of a merge into {} did not share out its changes exactly, as when two releases \
         run side by side. Nothing was committed: the next run tries again.",
        table.name()
    ))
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
