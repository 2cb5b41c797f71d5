//! Which snapshots a table keeps: its newest, up to an age, a number and a size.
//!
//! Invariant: snapshots go from the oldest end only, so the ancestry of `main` has no hole. Iceberg's
//! Java library takes a snapshot beyond a hole for one that was rolled back, and on expiring it
//! deletes the files that it added, though they are live. So any such snapshot goes at once.

use std::collections::BTreeSet;

use frazil_base::stored::Stored;
use frazil_base::{Context, Result};
use iceberg::TableUpdate;
use iceberg::spec::{SnapshotRef, TableMetadata};

use super::{Attempts, Sent};
use crate::Table;
use crate::ancestry::{POSITION_KEY, ancestors};
use crate::held::{HELD_KEY, HeldSnapshots};
use crate::settings::{HOUR_MS, SNAPSHOTS_MAX_AGE_MS, SNAPSHOTS_MAX_COUNT};

/// Commits expire only at every so many sequence numbers, since it takes a look at the holds.
const EXPIRE_EVERY: i64 = 8;
const DEFAULT_AGE_MS: i64 = 24 * HOUR_MS;
/// Every commit writes all snapshots again. Only a declared age is worth more than these.
const DEFAULT_COUNT: usize = 100;
/// Below the 5 MB of metadata that the strictest of AWS's catalogs takes.
const MAX_BYTES: usize = 4_000_000;

#[derive(Default)]
pub(super) struct Expiry {
    pub count: usize,
    pub updates: Vec<TableUpdate>,
}

impl Table {
    /// Returns the table, and how many snapshots went. With none to remove, it commits nothing.
    pub async fn expire_snapshots(&self) -> Result<(Table, usize)> {
        self.expire(None).await
    }

    /// Leaves only the current snapshot and those that a tag or a branch names, whoever holds others.
    pub async fn expire_all(&self) -> Result<Table> {
        let below = self.snapshot().map_or(0, |snapshot| snapshot.sequence_number());
        let (table, _) = self.expire(Some(below)).await?;
        let held = table.held_snapshots().iter().filter(|it| it.sequence_number() >= below);
        let held = Some(Vec::from_iter(held)).filter(|held| !held.is_empty());
        let json = held.map(|held| HeldSnapshots::of(held).to_json()).transpose()?;
        table.set_properties([(HELD_KEY.to_owned(), json)].into()).await
    }

    /// Those below a sequence number, or else those past their age.
    pub(super) async fn expire(&self, below: Option<i64>) -> Result<(Table, usize)> {
        let (mut table, mut attempts, mut turn) = (self.clone(), Attempts::default(), None);
        let outcome = loop {
            let Expiry { count, updates } = match below {
                Some(sequence) => table.expiry_below(sequence).await?,
                None => table.expiry_at_rest().await?,
            };
            if updates.is_empty() {
                break (table, 0);
            }
            attempts.allow_another(&table)?;
            match table.send(table.requirements(), updates).await? {
                Sent::Landed(table) => break (table, count),
                Sent::Unsure(doubt) => table = attempts.reload_after(doubt, &table).await?,
            }
            table = table.wait_for_turn(&mut turn, 1_000).await?;
        };
        outcome.0.give_up_turn(turn).await;
        Ok(outcome)
    }

    /// How many snapshots [`Table::expire_snapshots`] would remove.
    pub async fn expirable_snapshots(&self) -> Result<usize> {
        Ok(self.expiry_at_rest().await?.count)
    }

    /// The number and the size are left to commits, or a busy table would always have work due.
    async fn expiry_at_rest(&self) -> Result<Expiry> {
        self.expiry_below(self.oldest_kept(usize::MAX, usize::MAX)).await
    }

    pub(super) async fn expiry_in_commit(&self) -> Result<Expiry> {
        if self.metadata().next_sequence_number() % EXPIRE_EVERY != 0 {
            let root = self.root_sequence();
            return match self.metadata().snapshots().any(|it| it.sequence_number() < root) {
                true => self.expiry_below(root).await,
                false => Ok(Expiry::default()),
            };
        }
        let declared = self.setting::<i64>(SNAPSHOTS_MAX_AGE_MS).map(|_| usize::MAX);
        let max_count = self.setting(SNAPSHOTS_MAX_COUNT).or(declared).unwrap_or(DEFAULT_COUNT);
        self.expiry_below(self.oldest_kept(max_count, MAX_BYTES)).await
    }

    /// The sequence number of the oldest snapshot that `main` leads to.
    fn root_sequence(&self) -> i64 {
        let root = ancestors(self.metadata(), self.metadata().current_snapshot()).last();
        root.map_or(i64::MIN, |root| root.sequence_number())
    }

    /// The sequence number of the oldest ancestor within the limits.
    fn oldest_kept(&self, max_count: usize, max_bytes: usize) -> i64 {
        let max_age_ms = self.setting(SNAPSHOTS_MAX_AGE_MS).unwrap_or(DEFAULT_AGE_MS);
        let oldest_ms = self.env().now_ms().saturating_sub(max_age_ms);
        let mut snapshots = Vec::from_iter(self.metadata().snapshots());
        snapshots.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.sequence_number()));
        let mut bytes = 0;
        let kept = snapshots.into_iter().take(max_count).take_while(|snapshot| {
            bytes += stored_bytes(snapshot);
            bytes <= max_bytes && snapshot.timestamp_ms() >= oldest_ms
        });
        let limit = kept.last().map_or(i64::MAX, |it| it.sequence_number());
        let line = ancestors(self.metadata(), self.metadata().current_snapshot());
        line.map(|it| it.sequence_number()).filter(|it| *it >= limit).min().unwrap_or(limit)
    }

    async fn expiry_below(&self, sequence: i64) -> Result<Expiry> {
        let metadata = self.metadata();
        let mut expired = Vec::from_iter(metadata.snapshots());
        expired.retain(|snapshot| snapshot.sequence_number() < sequence);
        // The ancestry back to the newest position stays whole, and so tells of any rollback.
        for ancestor in ancestors(metadata, metadata.current_snapshot()) {
            expired.retain(|snapshot| snapshot.snapshot_id() != ancestor.snapshot_id());
            if ancestor.summary().additional_properties.contains_key(POSITION_KEY) {
                break;
            }
        }
        if !expired.is_empty() {
            let named = named_snapshots(metadata)?;
            expired.retain(|snapshot| !named.contains(&snapshot.snapshot_id()));
        }
        expired.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.snapshot_id()));
        // One update a snapshot: some REST catalogs take no more.
        let removal = |it: &&SnapshotRef| TableUpdate::RemoveSnapshots {
            snapshot_ids: vec![it.snapshot_id()],
        };
        let updates = expired.iter().map(removal).chain(self.keep_held(&expired).await?);
        Ok(Expiry { count: expired.len(), updates: updates.collect() })
    }
}

/// About what a snapshot adds to the table's metadata file.
fn stored_bytes(snapshot: &SnapshotRef) -> usize {
    const IDS_AND_TIMES: usize = 280;
    let escaped = |text: &String| text.len() + text.matches(['"', '\\']).count() + 3;
    let summary = snapshot.summary().additional_properties.iter();
    let summary: usize = summary.map(|(name, value)| escaped(name) + escaped(value)).sum();
    IDS_AND_TIMES + snapshot.manifest_list().len() + summary
}

/// The library lists a table's tags and branches only in its JSON.
fn named_snapshots(metadata: &TableMetadata) -> Result<BTreeSet<i64>> {
    let json = serde_json::to_value(metadata).or_internal("cannot list the table's tags")?;
    let references = json["refs"].as_object().into_iter().flat_map(|refs| refs.values());
    Ok(references.filter_map(|reference| reference["snapshot-id"].as_i64()).collect())
}
