//! Appends a batch, as one of a group when writers race.
//!
//! The writer that claims the next sequence number commits its own batch, then each note that the
//! others left, one at a time against the running position. The others poll until the table shows
//! their batch, or the next number is free. A writer that sees no sign of another makes no claim.

use std::time::Duration;

use frazil_base::{Error, Result};
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::batch::Batch;
use super::board::{Board, Claim, SILENCE};
use super::snapshot::Change;
use super::{Attempts, Sent};
use crate::Table;

/// After this many silent claims on one number, a writer commits without one. Else the claims of
/// dead writers could pile up until no run lives long enough to pass them all.
const LAST_ROUND: u32 = 3;
/// A writer that no group has taken in after this long gives up.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Each holds the newest version of the table that was seen.
pub enum Appending {
    Committed(Table),
    /// The batch no longer fits: the position moved, the table was rolled back, a column went, or
    /// its files are too old. It may also have landed and been passed. Cut the records again by the
    /// table's position.
    Stale(Table),
}

impl Table {
    pub async fn append(&self, batch: &Batch) -> Result<Appending> {
        if batch.advances.is_empty() && batch.inputs.is_empty() {
            return Err(Error::internal("a batch must move the position"));
        }
        let mut writer = Writer { table: self.clone(), batch, note: None, claim: None };
        let outcome = writer.run().await;
        let table = match &outcome {
            Ok(Appending::Committed(table) | Appending::Stale(table)) => table,
            Err(_) => &writer.table,
        };
        table.give_up_turn(writer.claim).await;
        outcome
    }

    fn admits(&self, batch: &Batch, position: &crate::Position) -> bool {
        batch.extends(position)
            && batch.files.iter().all(|file| self.is_young(file) && self.accepts(file))
    }
}

struct Writer<'a> {
    table: Table,
    batch: &'a Batch,
    /// Where this writer's note is, and how long storage took to accept it.
    note: Option<(String, Duration)>,
    claim: Option<Claim>,
}

impl Writer<'_> {
    async fn run(&mut self) -> Result<Appending> {
        let (uuid, started) = (self.table.uuid(), Instant::now());
        // A batch may rest on more than the partitions that it moves, as a replay rests on its
        // dead letters. Only a rollback can take that away.
        let last_rollback = self.table.position().last_rollback();
        let mut attempts = Attempts::default();
        let (mut lost, mut is_first) = (None::<(Claim, Instant)>, true);
        loop {
            let table = self.table.clone();
            table.check_writable()?;
            if table.uuid() == uuid && self.batch.ends_at(table.position()) {
                match attempts.last {
                    Some(_) => {
                        debug!("a batch landed though its commit reported failure");
                        table.leave_receipt(true).await;
                    }
                    None => debug!("another writer committed the batch"),
                }
                return Ok(Appending::Committed(table));
            }
            if table.uuid() != uuid
                || table.position().last_rollback() != last_rollback
                || !table.admits(self.batch, table.position())
            {
                debug!("a batch no longer fits the table");
                return Ok(Appending::Stale(table));
            }
            attempts.allow_another(&table)?;

            let mut board = match std::mem::take(&mut is_first) {
                true => self.board_if_alone().await?,
                false => None,
            };
            if board.is_none() && self.has_next_number(&mut lost).await {
                board = Some(table.board().await?);
            }
            if let Some(board) = board {
                match self.lead(board).await? {
                    Sent::Landed(table) => return Ok(Appending::Committed(table)),
                    Sent::Unsure(doubt) => {
                        self.table = attempts.reload_after(doubt, &table).await?
                    }
                }
            } else if started.elapsed() > LONGEST_WAIT {
                return Err(Error::unavailable(format_args!(
                    "cannot commit to table {}: other writers hold it and do not finish. \
                     Nothing is lost: the next run tries again.",
                    table.name()
                )));
            } else {
                self.follow(lost.map_or(Duration::ZERO, |(_, since)| since.elapsed())).await?;
            }
        }
    }

    /// `None` if a commit has only just landed, or another writer is about to make one.
    async fn board_if_alone(&self) -> Result<Option<Board>> {
        let (table, metadata) = (&self.table, self.table.metadata());
        if table.env().now_ms() - metadata.last_updated_ms() < SILENCE.as_millis() as i64 {
            return Ok(None);
        }
        let board = table.board().await?;
        let newest = board.claimed.max(board.landed).unwrap_or(0);
        Ok((newest < metadata.next_sequence_number() && board.notes.is_empty()).then_some(board))
    }

    async fn has_next_number(&mut self, lost: &mut Option<(Claim, Instant)>) -> bool {
        let sequence = self.table.metadata().next_sequence_number();
        if self.claim.is_some_and(|claim| claim.sequence == sequence) {
            return true;
        }
        let round = match *lost {
            Some((claim, since)) if claim.sequence == sequence => {
                if since.elapsed() < SILENCE
                    || since.elapsed() < self.table.patience_for(claim).await
                {
                    return false;
                }
                debug!("taking over a silent claim");
                if claim.round == LAST_ROUND {
                    return true;
                }
                claim.round + 1
            }
            _ => 0,
        };
        let claim = Claim { sequence, round };
        let won = self.table.claim(claim, SILENCE.as_millis() as u64).await;
        match won {
            true => self.claim = Some(claim),
            false => *lost = Some((claim, Instant::now())),
        }
        won
    }

    async fn lead(&self, mut board: Board) -> Result<Sent> {
        let table = &self.table;
        let notes = table.read_notes(&board.notes).await;
        let mut change = Change::append(table.position().clone());
        let mut take = |batch: &Batch| {
            let is_admitted = table.admits(batch, &change.position);
            if is_admitted {
                batch.apply_to(&mut change.position);
                change.added.extend(batch.files.iter().cloned());
            }
            is_admitted
        };
        if !take(self.batch) {
            // Its files grew too old while this writer was suspended.
            return Ok(Sent::Unsure(super::Doubt::Conflict));
        }
        for (uri, json) in notes {
            // A note that does not fit goes too: its writer finds that out from the table.
            if !Batch::from_note(&json, table).is_ok_and(|batch| take(&batch)) {
                debug!("a note does not fit the running position");
            }
            board.spent.push(uri);
        }
        table.commit_snapshot(table.new_snapshot_id(), change, &board).await
    }

    /// Leaves a note, and looks again about when the leader should be done.
    async fn follow(&mut self, waited: Duration) -> Result<()> {
        match &self.note {
            None => {
                let started = Instant::now();
                let uri = self.table.post_note(self.batch.to_note(&self.table)).await;
                self.note = Some((uri, started.elapsed()));
            }
            Some((_, put_time)) => {
                let pause = (*put_time * 3).max(waited / 4);
                sleep(pause.clamp(Duration::from_millis(5), SILENCE / 4)).await;
            }
        }
        self.table = self.table.reload().await?;
        Ok(())
    }
}
