//! Commits that replace or remove files: merges, packing, retention and view refreshes.
//!
//! Each attempt checks that what the work read is still live and has no new deletes. Appends in
//! between cost another attempt, never the data work.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use frazil_base::{Error, Result, SnapshotId};
pub use iceberg::spec::Operation;
use tokio::time::Instant;
use tracing::debug;

use super::snapshot::Change;
use super::{Attempts, Sent};
use crate::{NewFile, Position, ScanFile, Table};

pub struct Rewrite {
    /// `Replace` promises the same rows. For any other, the snapshot says `append`, `delete` or
    /// `overwrite`, whichever is true of its files.
    pub operation: Operation,
    /// Data files and delete files.
    pub added: Vec<NewFile>,
    /// Data files. Delete files that then cover no live file go with them.
    pub removed: Vec<ScanFile>,
    /// Delete files that added ones take the place of.
    pub removed_deletes: Vec<String>,
    /// Files besides `removed` that must be unchanged, such as those that added deletes point into.
    pub depends_on: Vec<ScanFile>,
    /// No batch or file that was begun before it is committed after it.
    pub is_barrier: bool,
    /// Each that has a value is set, and each that has none is removed.
    pub properties: BTreeMap<String, Option<String>>,
}

impl Rewrite {
    pub fn new(operation: Operation) -> Self {
        let (added, removed, removed_deletes, depends_on, is_barrier, properties) =
            Default::default();
        Self { operation, added, removed, removed_deletes, depends_on, is_barrier, properties }
    }

    /// Adds the files of `other`, which must concern other data files.
    pub fn include(&mut self, other: &Self) {
        self.added.extend_from_slice(&other.added);
        self.removed.extend_from_slice(&other.removed);
        self.removed_deletes.extend_from_slice(&other.removed_deletes);
        self.depends_on.extend_from_slice(&other.depends_on);
    }
}

/// Each holds the newest version of the table that was seen.
pub enum Rewriting {
    Committed(Table),
    /// Someone changed what the work read, or its files grew too old. Plan again from this table.
    Superseded(Table),
}

impl Table {
    /// `advance` sees the position in every attempt. It returns `false` if that has moved in a way
    /// that spoils the work; else it moves it.
    pub async fn rewrite(
        &self,
        rewrite: &Rewrite,
        advance: impl Fn(&mut Position) -> bool + Sync,
    ) -> Result<Rewriting> {
        let (mut table, mut attempts, mut turn) = (self.clone(), Attempts::default(), None);
        let mut sent_ids = Vec::new();
        let outcome = loop {
            let started = Instant::now();
            table.check_writable()?;
            if table.has_any_snapshot(&sent_ids) {
                debug!("a rewrite landed though its commit reported failure");
                break Rewriting::Committed(table);
            }
            if self.has_staged_columns() {
                table = table.in_schema(self.schema())?;
            }
            let mut position = table.position().clone();
            if table.uuid() != self.uuid() || !advance(&mut position) {
                break Rewriting::Superseded(table);
            }
            let Some(change) = table.validate(rewrite, position).await? else {
                break Rewriting::Superseded(table);
            };
            attempts.allow_another(&table)?;
            // An earlier attempt may have landed and expired. Its id would make the ancestry a loop.
            let snapshot_id = table.new_snapshot_id();
            sent_ids.push(snapshot_id);
            let doubt =
                match table.commit_snapshot(snapshot_id, change, &table.board().await?).await? {
                    Sent::Landed(table) => break Rewriting::Committed(table),
                    Sent::Unsure(doubt) => doubt,
                };
            let patience_ms = 1_000 + 2 * started.elapsed().as_millis() as u64;
            table = attempts.reload_after(doubt, &table).await?;
            if !table.has_any_snapshot(&sent_ids) {
                table = table.wait_for_turn(&mut turn, patience_ms).await?;
            }
        };
        let (Rewriting::Committed(table) | Rewriting::Superseded(table)) = &outcome;
        table.give_up_turn(turn).await;
        Ok(outcome)
    }

    /// Commits a snapshot that changes nothing, so that no commit prepared before it can land.
    pub async fn fence(&self) -> Result<Table> {
        debug!("fencing suspended writers");
        self.commit_no_rows(&Rewrite::new(Operation::Replace), |_| {}).await
    }

    /// Commits a [barrier](Rewrite::is_barrier) with no rows.
    pub async fn barrier(&self, update: impl Fn(&mut Position) + Sync) -> Result<Table> {
        let barrier = Rewrite { is_barrier: true, ..Rewrite::new(Operation::Replace) };
        self.commit_no_rows(&barrier, update).await
    }

    pub async fn update_position(&self, update: impl Fn(&mut Position) + Sync) -> Result<Table> {
        self.commit_no_rows(&Rewrite::new(Operation::Replace), update).await
    }

    async fn commit_no_rows(
        &self,
        empty: &Rewrite,
        update: impl Fn(&mut Position) + Sync,
    ) -> Result<Table> {
        let advance = |position: &mut Position| {
            update(position);
            true
        };
        match self.rewrite(empty, advance).await? {
            Rewriting::Committed(table) => Ok(table),
            Rewriting::Superseded(_) => Err(Error::unavailable(format_args!(
                "table {} was dropped and made again",
                self.name()
            ))),
        }
    }

    pub(super) fn has_any_snapshot(&self, ids: &[SnapshotId]) -> bool {
        ids.iter().any(|id| self.metadata().snapshot_by_id(id.0).is_some())
    }

    async fn validate(&self, rewrite: &Rewrite, position: Position) -> Result<Option<Change>> {
        if !rewrite.added.iter().all(|file| self.is_young(file) && self.accepts(file)) {
            return Ok(None);
        }
        let mut change = Change::append(position);
        change.added.clone_from(&rewrite.added);
        change.keeps_rows = rewrite.operation == Operation::Replace;
        (change.is_barrier, change.properties) = (rewrite.is_barrier, rewrite.properties.clone());
        if rewrite.removed.is_empty()
            && rewrite.depends_on.is_empty()
            && rewrite.removed_deletes.is_empty()
        {
            return Ok(Some(change));
        }

        let files = self.files().await?;
        let live: HashMap<_, _> = files.iter().map(|file| (file.path(), file)).collect();
        let is_unchanged = |read: &ScanFile| {
            live.get(read.path()).is_some_and(|now| now.delete_paths() == read.delete_paths())
        };
        if !rewrite.removed.iter().chain(&rewrite.depends_on).all(is_unchanged) {
            debug!("the files that a rewrite read have changed");
            return Ok(None);
        }

        let removed: BTreeSet<_> = rewrite.removed.iter().map(ScanFile::path).collect();
        let staying = files.iter().filter(|file| !removed.contains(file.path()));
        let needed: BTreeSet<_> = staying.flat_map(ScanFile::delete_ids).collect();
        let orphaned = rewrite
            .removed
            .iter()
            .flat_map(ScanFile::delete_ids)
            .filter(|path| !needed.contains(path));
        change.removed = removed.iter().copied().chain(orphaned).map(str::to_owned).collect();
        change.removed.extend(rewrite.removed_deletes.iter().cloned());
        if change.keeps_rows && self.kind().is_log() {
            // Readers that had the inputs then need not open the output.
            change.data_sequence = rewrite.removed.iter().map(ScanFile::sequence).max();
        }
        Ok(Some(change))
    }
}
