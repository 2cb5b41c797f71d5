//! Gives letters to their pipeline again.

use std::sync::Arc;

use frazil_base::{Offset, Result};
use frazil_definitions::TableSettings;
use frazil_lake::{Table, offset_of};

use super::{DeadLetter, Queue};
use crate::convert::{Chunk, MAY_RESURRECT};
use crate::draft::{Draft, Outcome, Restarts};
use crate::lane::Lane;
use crate::{Ingestor, Summary, sources};

impl Ingestor {
    /// Gives every waiting letter to the pipeline as it is defined now. Those that fail again stay,
    /// and are counted in `dead_letters`.
    pub async fn replay(&self) -> Result<Summary> {
        let mut summary = Summary::default();
        for lane in self.known_lanes().await? {
            let Some(table) = lane.table().await? else { continue };
            for queue in Queue::all(&table, &lane.spec.pipeline) {
                if queue.waiting() > 0 {
                    summary += &self.replay_queue(&lane, &table, &queue).await?;
                }
            }
        }
        Ok(summary)
    }

    async fn replay_queue(&self, lane: &Lane, table: &Table, at_start: &Queue) -> Result<Summary> {
        let (mut summary, mut restarts) = (Summary::default(), Restarts::default());
        let mut table = table.reload().await?;
        'again: loop {
            let mut queue = at_start.in_version(&table);
            let mut draft = Draft::new(lane, Some(table.clone()))?;
            let mut is_cut_short = false;
            'chains: for chain in 0..queue.chains.len() {
                for id in queue.chains[chain].waiting_files(at_start.chains[chain].count).await? {
                    is_cut_short = draft.is_full() || draft.records_taken() >= 1_000_000;
                    if is_cut_short {
                        break 'chains;
                    }
                    let letters = queue.chains[chain].waiting_in(&id).await?;
                    queue.chains[chain].settled += letters.len() as u64;
                    self.replay_letters(lane, &mut draft, &table, &queue, letters).await?;
                }
            }
            match draft.commit().await? {
                Outcome::Committed(committed, newer) => {
                    summary += &committed;
                    match newer.filter(|_| is_cut_short) {
                        Some(newer) => table = newer,
                        None => break 'again Ok(summary),
                    }
                }
                Outcome::Stale(newer) => {
                    table = newer;
                    restarts.allow(lane).await?;
                }
            }
        }
    }

    async fn replay_letters(
        &self,
        lane: &Lane,
        draft: &mut Draft<'_>,
        table: &Table,
        queue: &Queue,
        mut letters: Vec<DeadLetter>,
    ) -> Result<()> {
        let (source, partition) = (&queue.replay_source, queue.partition);
        let at = draft.position(source, partition);
        at.mark = Some(queue.mark());
        // A reader may be past the offsets that a rollback took, and would skip their new rows.
        at.next = at.next.max(offset_of(&table.position().rolled_back_from, source, partition));
        for letter in &mut letters {
            letter.replay_offset = at.next.0;
            at.next = at.next.next();
        }
        let decoder = if sources::is_backfill(source) || sources::is_csv_file(source) {
            lane.backfill_decoder()?
        } else if sources::is_table(source) {
            lane.upstream_decoder(&self.existing_upstream().await?)?
        } else {
            lane.decoder().await?
        };
        let (unsafe_letters, letters): (Vec<_>, Vec<_>) =
            letters.into_iter().partition(|letter| lane.may_resurrect(table, letter));
        for letter in unsafe_letters {
            draft.refuse(source, letter.with_reason(MAY_RESURRECT.to_owned()));
        }
        for letters in letters.chunk_by(|a, b| a.topic == b.topic) {
            let (topic, records) =
                (letters[0].topic.clone(), letters.iter().map(DeadLetter::to_record).collect());
            let chunk = Chunk {
                source: source.clone(),
                topic,
                partition,
                records: Arc::new(records),
                decoder: decoder.clone(),
            };
            draft.convert(chunk, Some(letters.to_vec())).await?;
        }
        Ok(())
    }
}

impl Lane {
    /// Whether a delete that came after the letter may have left the changelog.
    fn may_resurrect(&self, table: &Table, letter: &DeadLetter) -> bool {
        let floor = &table.position().floor;
        if letter.version.is_none() || self.spec.sink.append_only || floor.is_empty() {
            return false;
        }
        let retention_ms = TableSettings::from_properties(table.metadata().properties())
            .map_or(0, |settings| settings.changelog_retention().as_millis() as i64);
        let age_ms = self.env().now_ms().saturating_sub(letter.failed_at_ms);
        offset_of(floor, &letter.source, letter.partition) > Offset(letter.offset)
            || sources::is_backfill(&letter.source)
            || age_ms > retention_ms
    }
}
