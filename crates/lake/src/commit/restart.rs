//! Commits for a table whose snapshots cannot be read. They name every file anew, and read no
//! manifest that is damaged.

use frazil_base::{Error, Result};

use super::snapshot::Change;
use super::{Attempts, Sent};
use crate::{Damage, Depth, NewFile, Offsets, Table, each_offset, raise_offset};

/// What takes the place of a damaged snapshot.
pub enum Restart {
    /// The files that are whole, and those of the rows that were found again.
    WithoutLost {
        found: Vec<NewFile>,
        /// Readers below these offsets have missed rows.
        lost: Offsets,
    },
    /// For a table that is computed from others: an earlier version with its position, or nothing.
    From(Option<Table>),
}

impl Table {
    /// `damage` is this version's. Commits in between cost another attempt, unless they change it.
    pub async fn restart(&self, damage: &Damage, restart: &Restart) -> Result<Table> {
        let (mut table, mut attempts, mut sent_ids) = (self.clone(), Attempts::default(), vec![]);
        while !table.has_any_snapshot(&sent_ids) {
            table.check_writable()?;
            let loss = table.damage_besides(damage.faults.clone(), Depth::Current).await?.loss;
            let is_same = table.uuid() == self.uuid()
                && table.position().last_rollback() == self.position().last_rollback()
                && loss.as_ref().map(|it| it.rows) == damage.loss.as_ref().map(|it| it.rows);
            let mut change = Change::append(table.position().clone());
            let position = &mut change.position;
            change.kept = Some(match restart {
                Restart::WithoutLost { found, lost } => {
                    for (source, partition, offset) in each_offset(lost) {
                        raise_offset(&mut position.lost, source, partition, offset);
                        position.lost_at = table.metadata().next_sequence_number();
                    }
                    change.added.clone_from(found);
                    loss.map(|loss| loss.kept).unwrap_or_default()
                }
                Restart::From(Some(earlier)) => {
                    position.inputs.clone_from(&earlier.position().inputs);
                    position.state.clone_from(&earlier.position().state);
                    earlier.live_entries().await?
                }
                Restart::From(None) => {
                    (position.inputs, position.state) = Default::default();
                    Vec::new()
                }
            });
            if !is_same || !change.added.iter().all(|it| table.is_young(it) && table.accepts(it)) {
                return Err(Error::unavailable("it changed during the repair. Try again."));
            }
            attempts.allow_another(&table)?;
            let snapshot_id = table.new_snapshot_id();
            sent_ids.push(snapshot_id);
            table = match table.commit_snapshot(snapshot_id, change, &table.board().await?).await? {
                Sent::Landed(table) => table,
                Sent::Unsure(doubt) => attempts.reload_after(doubt, &table).await?,
            };
        }
        Ok(table)
    }

    /// Expires the snapshots that are not whole, and so those before them. Returns how many went.
    pub async fn expire_damaged(&self, damage: &Damage) -> Result<usize> {
        let Some(last) = damage.last_broken else { return Ok(0) };
        // Expiry keeps the ancestry back to Frazil's newest snapshot.
        let table = if self.last_commit() > last { self.clone() } else { self.fence().await? };
        Ok(table.expire(Some(last + 1)).await?.1)
    }
}
