//! Compares the lake with the model, after every commit and every deletion.

mod contents;
mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use frazil_base::{ErrorKind, SnapshotId};
use frazil_ingest::Ingestor;
use frazil_keyed::{Live, merged_cursor};
use frazil_lake::catalog::TableName;
use frazil_lake::{Table, TableKind};

use self::contents::Contents;
use self::files::Files;
use crate::entry::{Entry, Kind, Row};
use crate::model::Model;
use crate::plan::{MAX_SKEW_MS, PIPELINE, RETENTION_MS, Upset, chained, sink, view};
use crate::rows::{live_rows, rows_in};

#[derive(Default)]
pub struct Audit {
    /// The version of each table that was checked last.
    heads: BTreeMap<TableName, Table>,
    contents: Contents,
    files: Files,
    /// Lists the dead letters.
    ingestor: Option<Ingestor>,
    /// The serial numbers in the log's rows and dead letters.
    held: BTreeSet<usize>,
}

impl Audit {
    /// Checks all that has changed. It never yields, so nothing moves meanwhile.
    pub async fn catch_up(&mut self, model: &Model) -> Result<()> {
        let mut changed = BTreeSet::new();
        for table in model.tables().await? {
            let version = |table: &Table| table.loaded().metadata_location.clone();
            if self.heads.get(table.name()).map(version) != Some(version(&table)) {
                let name = table.name().clone();
                self.check_table(model, table).await.with_context(|| format!("table {name}"))?;
                changed.insert(name);
            }
        }
        self.files.check_deletions(&model.cloud)?;
        self.check_nothing_is_lost(model)?;
        if model.plan.is_keyed && changed.iter().any(|name| name.name.starts_with(&sink().name)) {
            self.check_live_view(model).await.context("the live view")?;
        }
        Ok(())
    }

    /// The rows of the sink or its changelog at any snapshot that it ever had.
    pub fn rows_at(&self, snapshot: Option<SnapshotId>) -> Result<Rc<[Row]>> {
        self.contents.rows_at(snapshot)
    }

    fn serials_at(&self, snapshot: Option<SnapshotId>) -> Result<Vec<usize>> {
        Ok(self.rows_at(snapshot)?.iter().map(|row| row.serial).collect())
    }

    async fn check_table(&mut self, model: &Model, table: Table) -> Result<()> {
        let last_sequence = |table: &Table| table.metadata().last_sequence_number();
        if self.heads.get(table.name()).map(last_sequence) != Some(last_sequence(&table)) {
            check_ancestry_has_no_hole(&table)?;
        }
        self.files.check_version(&table).await?;
        self.contents.check_new_snapshots(model, &table).await?;
        if table.kind() == TableKind::Keyed {
            let rows = self.rows_at(table.cursor().snapshot)?;
            let log = self.heads.get(&model.plan.log());
            let logged = log.map(|log| log.position().offsets()).unwrap_or_default();
            model.topic.borrow().check_folded(&rows, &merged_cursor(&table).offsets, &logged)?;
        } else if *table.name() == chained() {
            let read = table.position().inputs.values().next().and_then(|cursor| cursor.snapshot);
            let [copies, originals] =
                [self.serials_at(table.cursor().snapshot)?, self.serials_at(read)?];
            ensure!(copies == originals, "it has {copies:?}, and what it read has {originals:?}");
        } else if table.kind().is_log() {
            self.check_nothing_is_doubled(model, &table).await?;
        }
        self.heads.insert(table.name().clone(), table);
        Ok(())
    }

    async fn check_nothing_is_doubled(&mut self, model: &Model, log: &Table) -> Result<()> {
        let ingestor = match &mut self.ingestor {
            Some(ingestor) => ingestor,
            none => none.insert(Ingestor::open(log.lake(), &model.definitions(), PIPELINE).await?),
        };
        let letters = ingestor.dead_letters(usize::MAX).await?;
        let mut topic = model.topic.borrow_mut();
        for letter in &letters {
            let serial = topic.find(&letter.source, letter.partition, letter.offset)?.row.serial;
            topic.excuse_if_late(serial, &log.position().floor);
        }
        self.held.clear();
        for row in self.rows_at(log.cursor().snapshot)?.iter() {
            let entry = &topic.entries[row.serial];
            let is_allowed = !matches!(entry.kind, Kind::Filtered | Kind::Garbage | Kind::Late);
            ensure!(is_allowed && *row == entry.row, "{row:?} came from {entry:?}");
            ensure!(self.held.insert(row.serial), "doubled: {entry:?}");
        }
        for letter in letters {
            let entry = topic.find(&letter.source, letter.partition, letter.offset)?;
            let is_bad = matches!(entry.kind, Kind::Mendable | Kind::Garbage | Kind::Late);
            ensure!(is_bad, "{entry:?} is a dead letter: {}", letter.reason);
            ensure!(self.held.insert(entry.row.serial), "doubled as a dead letter: {entry:?}");
        }
        Ok(())
    }

    /// The log holds what was acknowledged, and exactly what its position says.
    fn check_nothing_is_lost(&self, model: &Model) -> Result<()> {
        let log = self.heads.get(&model.plan.log());
        let position = log.map(|log| log.position().clone()).unwrap_or_default();
        let offsets = position.offsets();
        let has_expired = |entry: &Entry| {
            let was_replayed = entry.kind == Kind::Mendable && !position.floor.is_empty();
            (entry.is_below(&position.floor) || was_replayed)
                && model.cloud.now_ms() - entry.timestamp_ms >= RETENTION_MS - 2 * MAX_SKEW_MS
        };
        for entry in &model.topic.borrow().entries {
            let (is_held, is_covered) =
                (self.held.contains(&entry.row.serial), entry.is_below(&offsets));
            let may_be_gone = entry.kind == Kind::Filtered || has_expired(entry);
            ensure!(is_covered || !entry.is_promised, "acknowledged, and not committed: {entry:?}");
            ensure!(is_held || !is_covered || may_be_gone, "lost: {entry:?}");
            ensure!(is_covered || !is_held, "held beyond the position: {entry:?}");
            // An upset may leave the group ahead of the table.
            let group = model.cloud.kafka.lock().group_offsets.get(&entry.partition).copied();
            let is_passed = model.plan.upset == Upset::None && Some(entry.offset) < group;
            ensure!(is_covered || !is_passed, "the group has passed {entry:?}");
        }
        Ok(())
    }

    async fn check_live_view(&self, model: &Model) -> Result<()> {
        let tables = self.heads.get(&sink()).zip(self.heads.get(&model.plan.log()));
        let Some((keyed, changelog)) = tables else { return Ok(()) };
        let was_rolled_back = model.topic.borrow().rollbacks > 0;
        let live = match Live::open(keyed.clone()).await {
            Err(error) if error.kind() == ErrorKind::HistoryLost && was_rolled_back => {
                return Ok(());
            }
            live => live?,
        };
        let batches = live_rows(&live).await?;
        let topic = model.topic.borrow();
        let mut rows = rows_in(&batches, &topic)?;
        rows.sort();
        let logged = changelog.position().offsets();
        topic.check_folded(&rows, &logged, &logged)
    }

    /// Once the faults have stopped, every table must reach the end of the topic.
    pub fn check_drained(&self, model: &Model) -> Result<()> {
        let head = |name: &TableName| self.heads.get(name).context(format!("{name} is missing"));
        let (log, sink) = (head(&model.plan.log())?, head(&sink())?);
        let reached = match model.plan.is_keyed {
            true => merged_cursor(sink).offsets,
            false => log.position().offsets(),
        };
        if let Some(entry) = model.topic.borrow().entries.iter().find(|e| !e.is_below(&reached)) {
            bail!("the backlog did not drain: {entry:?}");
        }
        if model.plan.has_chain {
            let [copy, current] = [head(&chained())?, sink].map(|table| table.cursor().snapshot);
            ensure!(self.serials_at(copy)? == self.serials_at(current)?, "the chain is behind");
        }
        if model.plan.has_view {
            let [read, current] = [head(&view().name)?, sink].map(|table| table.cursor().snapshot);
            ensure!(self.rows_at(read)? == self.rows_at(current)?, "the view did not catch up");
        }
        Ok(())
    }

    /// The objects in tables' folders that no metadata leads to.
    pub async fn stray_files(&self, model: &Model) -> Result<Vec<String>> {
        self.files.strays(&model.cloud, &self.heads).await
    }
}

/// Iceberg's Java library deletes the files of an expired snapshot that `main` does not lead to. So
/// after a commit of ours, none may be older than the oldest that it does lead to.
fn check_ancestry_has_no_hole(table: &Table) -> Result<()> {
    let metadata = table.metadata();
    let ancestors = std::iter::successors(table.snapshot(), |child| {
        metadata.snapshot_by_id(child.parent_snapshot_id()?)
    });
    let is_ours = table.snapshot().is_some_and(|head| {
        head.sequence_number() == metadata.last_sequence_number()
            && head.summary().additional_properties.contains_key("frazil.position")
    });
    let root = ancestors.last().map(|root| root.sequence_number());
    let oldest = metadata.snapshots().map(|snapshot| snapshot.sequence_number()).min();
    ensure!(!is_ours || oldest == root, "snapshot {oldest:?} lies beyond a hole at {root:?}");
    Ok(())
}
