//! Which snapshots a table keeps: the last few, one an hour up to an age, those that a reader
//! holds, and those that a tag or a branch names. Commits thin the rest as they go.

use std::collections::BTreeSet;

use frazil_base::{Context, Result};
use iceberg::TableUpdate;
use iceberg::spec::{SnapshotRef, TableMetadata};

use super::{Attempts, Sent};
use crate::Table;
use crate::ancestry::POSITION_KEY;
use crate::settings::{HOUR_MS, SNAPSHOTS_KEEP_LAST, SNAPSHOTS_MAX_AGE_MS};

/// Commits thin only at every so many sequence numbers, since it takes a look at the holds.
const THIN_EVERY: i64 = 8;

/// One update a snapshot: some REST catalogs take no more.
pub(super) fn removals(ids: Vec<i64>) -> impl Iterator<Item = TableUpdate> {
    ids.into_iter().map(|id| TableUpdate::RemoveSnapshots { snapshot_ids: vec![id] })
}

impl Table {
    /// Returns the table, and how many snapshots went. With none to remove, it commits nothing.
    pub async fn expire_snapshots(&self) -> Result<(Table, usize)> {
        let (mut table, mut attempts, mut turn) = (self.clone(), Attempts::default(), None);
        let outcome = loop {
            let ids = table.expirable_snapshots().await?;
            let count = ids.len();
            if count == 0 {
                break (table, 0);
            }
            attempts.allow_another(&table)?;
            match table.send(table.requirements(), removals(ids).collect()).await? {
                Sent::Landed(table) => break (table, count),
                Sent::Unsure(doubt) => table = attempts.reload_after(doubt, &table).await?,
            }
            table = table.wait_for_turn(&mut turn, 1_000).await?;
        };
        outcome.0.give_up_turn(turn).await;
        Ok(outcome)
    }

    /// The snapshots that are past their age. Younger ones are left for commits to thin.
    pub async fn expirable_snapshots(&self) -> Result<Vec<i64>> {
        let oldest_ms = self.oldest_kept_ms();
        let mut expired = self.newest_first();
        expired.retain(|snapshot| snapshot.timestamp_ms() < oldest_ms);
        self.without_needed(expired).await
    }

    pub(super) async fn snapshots_to_thin(&self) -> Result<Vec<i64>> {
        if self.metadata().next_sequence_number() % THIN_EVERY != 0 {
            return Ok(Vec::new());
        }
        let oldest_ms = self.oldest_kept_ms();
        let keep_last = self.setting(SNAPSHOTS_KEEP_LAST).unwrap_or(24);
        // Longer ages space the kept snapshots further apart, so that their number stays the same.
        let spacing_ms = HOUR_MS.max(self.max_snapshot_age_ms() / 24);
        let mut periods = BTreeSet::new();
        let mut spare =
            self.newest_first().split_off(keep_last.min(self.metadata().snapshots().len()));
        spare.reverse();
        spare.retain(|snapshot| {
            let is_own = snapshot.summary().additional_properties.contains_key(POSITION_KEY);
            snapshot.timestamp_ms() < oldest_ms
                || (is_own && !periods.insert(snapshot.timestamp_ms() / spacing_ms))
        });
        self.without_needed(spare).await
    }

    fn max_snapshot_age_ms(&self) -> i64 {
        self.setting(SNAPSHOTS_MAX_AGE_MS).unwrap_or(24 * HOUR_MS)
    }

    fn oldest_kept_ms(&self) -> i64 {
        self.env().now_ms().saturating_sub(self.max_snapshot_age_ms())
    }

    fn newest_first(&self) -> Vec<&SnapshotRef> {
        let mut snapshots: Vec<_> = self.metadata().snapshots().collect();
        snapshots.sort_by_key(|snapshot| {
            std::cmp::Reverse((snapshot.sequence_number(), snapshot.snapshot_id()))
        });
        snapshots
    }

    async fn without_needed(&self, spare: Vec<&SnapshotRef>) -> Result<Vec<i64>> {
        let mut ids: Vec<_> = spare.iter().map(|snapshot| snapshot.snapshot_id()).collect();
        // The ancestry back to the newest position stays whole, and so tells of any rollback.
        let metadata = self.metadata();
        let mut ancestor = metadata.current_snapshot();
        while let Some(snapshot) = ancestor {
            ids.retain(|id| *id != snapshot.snapshot_id());
            let is_own = snapshot.summary().additional_properties.contains_key(POSITION_KEY);
            let parent = snapshot.parent_snapshot_id().and_then(|id| metadata.snapshot_by_id(id));
            ancestor = parent
                .filter(|parent| !is_own && parent.sequence_number() < snapshot.sequence_number());
        }
        if ids.is_empty() {
            return Ok(ids);
        }
        let mut needed = named_snapshots(metadata)?;
        if !self.kind().is_log() {
            needed.extend(self.holds().await?.iter().filter_map(|hold| hold.cursor.snapshot));
        }
        ids.retain(|id| !needed.contains(id));
        Ok(ids)
    }
}

/// The library lists a table's tags and branches only in its JSON.
fn named_snapshots(metadata: &TableMetadata) -> Result<BTreeSet<i64>> {
    let json = serde_json::to_value(metadata).or_internal("cannot list the table's tags")?;
    let references = json["refs"].as_object().into_iter().flat_map(|refs| refs.values());
    Ok(references.filter_map(|reference| reference["snapshot-id"].as_i64()).collect())
}
