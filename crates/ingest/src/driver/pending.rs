//! One commit in the making.
//!
//! Records are admitted against a running copy of the position, converted on several threads, and
//! written in their order. Dead letters are stored before the commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use frazil_base::{Computing, Error, Offset, Result};
use frazil_definitions::TableSettings;
use frazil_formats::Record;
use frazil_keyed::{DroppedChanges, InPosition};
use frazil_lake::{
    Appending, Batch, DataWriter, Input, InputAdvance, PartitionPosition, SourceId, Table,
    offset_of,
};
use tokio::time::Instant;

use super::Pull;
use super::account::Account;
use super::admission::{Delivery, TopicPartition, admit};
use super::branching::Branches;
use crate::chunk::{Chunk, Origin, Stated};
use crate::convert::{Converted, MAY_RESURRECT, Plan};
use crate::dead_letters::DeadLetter;
use crate::route::Route;
use crate::source::{Content, Move, SourceBatch};
use crate::summary::Summary;

const CONVERTING_BYTES: usize = 32 << 20;
const DEAD_LETTER_BYTES: usize = 8 << 20;
const MOST_FILES: usize = 256;

pub(super) struct PendingCommit {
    route: Arc<Route>,
    account: Account,
    began_on: Option<Table>,
    table: Option<Table>,
    plan: Option<Arc<Plan>>,
    stated: Option<Arc<Stated>>,
    writer: Option<DataWriter>,
    batch: Batch,
    converting: VecDeque<Converting>,
    has_stored_letters: bool,
    began: Instant,
    branches: Branches,
}

struct Converting {
    chunk: Arc<Chunk>,
    /// For a replay: the offset of the first record there, and the letters that they come from.
    replay: Option<(Offset, Vec<DeadLetter>)>,
    plan: Arc<Plan>,
    work: Computing<Option<Converted>>,
}

impl PendingCommit {
    pub fn new(route: &Arc<Route>, table: Option<Table>) -> Result<Self> {
        table.as_ref().map(Table::check_writable).transpose()?;
        let start = table.as_ref().map(|table| table.position().clone()).unwrap_or_default();
        Ok(Self {
            route: route.clone(),
            account: Account::new(route, start),
            began_on: table.clone(),
            table,
            plan: None,
            stated: None,
            writer: None,
            batch: Batch::default(),
            converting: VecDeque::new(),
            has_stored_letters: false,
            began: Instant::now(),
            branches: Branches::default(),
        })
    }

    /// Whether it is full, or its first record has waited for the checkpoint interval.
    pub fn is_due(&self) -> bool {
        let interval_ms = self.route.spec.pipeline.settings.checkpoint_interval_ms;
        let has_waited = self.began.elapsed() >= Duration::from_millis(interval_ms);
        (self.has_stored_letters || self.batch.files.len() >= MOST_FILES || self.branches.is_full())
            || (self.account.summary.records + self.branches.records > 0 && has_waited)
    }

    /// Takes the records that the position does not cover, as far as there is `room` for them.
    pub async fn add(
        &mut self,
        batch: SourceBatch,
        pull: &Pull,
        room: &mut Option<u64>,
    ) -> Result<()> {
        let SourceBatch { origin, content } = batch;
        let (mut records, rows) = match content {
            Content::Columns => {
                return self.settle(&Chunk::new(origin, Vec::new())).await.map(drop);
            }
            Content::Pulled(records) => {
                return self.admit(origin, records, false, pull, room).await;
            }
            Content::Letters(letters) => return self.replay(origin, letters).await,
            _ if self.route.spec.routing.is_some() => {
                return Err(Error::invalid(format_args!(
                    "pipeline {} routes by a field, and so takes records only by reading its topic.",
                    self.route.name()
                )));
            }
            Content::Pushed(records) => return self.admit(origin, records, true, pull, room).await,
            Content::Changes(stated, rows, changes) => {
                let first = self
                    .account
                    .partition(&origin.source, origin.partition)
                    .take_offsets(changes.len());
                return self
                    .take_changes(Chunk::of_changes(origin, stated, rows, changes, first))
                    .await;
            }
            Content::Unnumbered(records) => (records, None),
            Content::Rows(rows) => (vec![Record::default(); rows.num_rows()], Some(rows)),
        };
        if origin.source.input == Input::Backfill
            && DroppedChanges::load(&self.account.partitions.start)?.has_deletes()
        {
            return Err(Error::needs_repair(format_args!(
                "{}: the changelog has dropped deletes, so its rows could bring back deleted ones. \
                 Have the source send them with a snapshot, or write to a new table.",
                origin.topic
            )));
        } else if !records.is_empty() {
            let first = self
                .account
                .partition(&origin.source, origin.partition)
                .take_offsets(records.len());
            (0..).zip(&mut records).for_each(|(index, record)| record.offset = first + index);
        }
        self.take(&origin, records, rows, room).await
    }

    /// Earlier changes are written in their own columns first.
    async fn take_changes(&mut self, chunk: Chunk) -> Result<()> {
        if self.stated.as_ref().map(Arc::as_ptr) != chunk.stated.as_ref().map(Arc::as_ptr) {
            while !self.converting.is_empty() {
                self.finish_oldest().await?;
            }
            self.settle(&chunk).await?;
            self.stated = chunk.stated.clone();
        }
        if chunk.records.is_empty() { Ok(()) } else { self.convert(chunk, None).await }
    }

    async fn admit(
        &mut self,
        mut origin: Origin,
        mut records: Vec<Record>,
        is_pushed: bool,
        pull: &Pull,
        room: &mut Option<u64>,
    ) -> Result<()> {
        let route = self.route.clone();
        while !records.is_empty() {
            let delivery = match is_pushed {
                true => {
                    Delivery::Pushed { rolled_back_from: self.account.rolled_back_from(&origin) }
                }
                false => Delivery::Pulled,
            };
            let Origin { source, topic, partition, .. } = &origin;
            let place = TopicPartition { pipeline: route.name(), topic, partition: *partition };
            let at = &mut self.account.partition(source, *partition).at;
            let admitted = admit(at, records, &place, delivery)?;
            self.account.summary.already_covered += if is_pushed { admitted.covered } else { 0 };
            let own = self.own_records(&origin, admitted.new, pull, room).await?;
            self.take(&origin, own, None, room).await?;
            records = admitted.earlier;
            origin.source.earlier += 1;
        }
        Ok(())
    }

    /// Where a field routes, a trunk hands the others to their tables, and a branch passes over them.
    async fn own_records(
        &mut self,
        origin: &Origin,
        records: Vec<Record>,
        pull: &Pull,
        room: &mut Option<u64>,
    ) -> Result<Vec<Record>> {
        let route = self.route.clone();
        if route.spec.routing.is_none() || records.is_empty() {
            return Ok(records);
        }
        let table = match self.table.clone() {
            Some(table) => table,
            None => self.settle(&Chunk::new(origin.clone(), Vec::new())).await?.1,
        };
        if route.routing().is_none() {
            return route.own_records(records).await;
        }
        let (own, table) =
            self.branches.take((&route, &table), origin, records, pull, room).await?;
        // The plan may not know the columns of a newer version.
        self.plan.take_if(|_| self.table.as_ref().is_some_and(|it| it.schema() != table.schema()));
        self.table = Some(table);
        Ok(own)
    }

    /// For a branch: records that its trunk has admitted.
    pub async fn take_routed(
        &mut self,
        origin: Origin,
        records: Vec<Record>,
        room: &mut Option<u64>,
    ) -> Result<()> {
        let Origin { source, topic, partition, .. } = &origin;
        let place = TopicPartition { pipeline: self.route.name(), topic, partition: *partition };
        let at = &mut self.account.partition(source, *partition).at;
        let admitted = admit(at, records, &place, Delivery::Pulled)?;
        self.take(&origin, admitted.new, None, room).await
    }

    async fn take(
        &mut self,
        origin: &Origin,
        mut records: Vec<Record>,
        rows: Option<RecordBatch>,
        room: &mut Option<u64>,
    ) -> Result<()> {
        if let Some(room) = room {
            records.truncate(*room as usize);
            *room -= records.len() as u64;
        }
        let columns = self.table.as_ref().map_or(0, |table| table.arrow_schema().fields().len());
        for chunk in Chunk::cut(origin, records, rows, columns) {
            self.convert(chunk, None).await?;
        }
        Ok(())
    }

    async fn replay(&mut self, origin: Origin, letters: Vec<DeadLetter>) -> Result<()> {
        let (letters, mut refused) = self.route.replayable(letters).await?;
        let (late, letters): (Vec<_>, Vec<_>) =
            letters.into_iter().partition(|letter| self.may_resurrect(&origin, letter));
        refused.extend(late.iter().map(|letter| letter.with_reason(MAY_RESURRECT.to_owned())));
        for letter in refused {
            self.account.summary.records += 1;
            self.account.keep_dead(&origin, letter);
        }
        // A reader may be past the offsets that a rollback took, and would skip their new rows.
        let rolled_back_from = self.account.rolled_back_from(&origin);
        let partition = self.account.partition(&origin.source, origin.partition);
        partition.position().next = rolled_back_from.max(partition.position().next);
        let first = partition.take_offsets(letters.len());
        partition
            .replayed
            .extend((0..).zip(&letters).map(|(index, it)| (first + index, it.offset)));
        if letters.is_empty() {
            return Ok(());
        }
        let chunk = Chunk::new(origin, letters.iter().map(DeadLetter::to_record).collect());
        self.convert(chunk, Some((first, letters))).await
    }

    /// Whether a delete that came after the letter may have left the changelog.
    fn may_resurrect(&self, origin: &Origin, letter: &DeadLetter) -> bool {
        let (floor, Some(table)) = (&self.account.partitions.start.floor, &self.table) else {
            return false;
        };
        if letter.version.is_none() || self.route.spec.sink.append_only || floor.is_empty() {
            return false;
        }
        let retention_ms = TableSettings::from_properties(table.metadata().properties())
            .map_or(0, |settings| settings.changelog_retention().as_millis() as i64);
        offset_of(floor, &letter.source, letter.partition) > letter.offset
            || origin.source.input == Input::Backfill
            || table.env().now_ms().saturating_sub(letter.failed_at_ms) > retention_ms
    }

    /// Without a table, there is no position to move.
    pub async fn make_move(&mut self, source: &SourceId, step: Move) -> Result<()> {
        let Some(table) = self.table.clone() else { return Ok(()) };
        match step {
            Move::Begin { partition, next } => {
                let begun = PartitionPosition { first: next, next, ..Default::default() };
                self.account.partition(source, partition).at.get_or_insert(begun);
            }
            Move::Pass { partition, next } => {
                let at = self.account.partition(source, partition).at.as_mut();
                if let Some(at) = at.filter(|at| at.next < next) {
                    (at.gaps, at.next) = (at.gaps + (next - at.next) as u64, next);
                }
            }
            Move::Mark { partition, mark } => {
                self.account.partition(source, partition).position().mark = Some(mark);
            }
            Move::Ledger(ledger) => {
                let mark = &mut self.account.partition(source, 0).position().mark;
                ledger.store(&table, &source.to_string(), mark).await?;
            }
            Move::Cursor { from, to } => {
                let (input, from) = (source.to_string(), from.map(|from| *from));
                self.batch.inputs.push(InputAdvance { input, from, to: *to });
            }
            Move::Unless(other) => self.batch.absent.push(other.to_string()),
        }
        Ok(())
    }

    /// Starts on a chunk that the position has already been moved past.
    async fn convert(
        &mut self,
        chunk: Chunk,
        replay: Option<(Offset, Vec<DeadLetter>)>,
    ) -> Result<()> {
        self.account.summary.records += chunk.records.len() as u64;
        self.account.summary.bytes += chunk.bytes as u64;
        chunk.origin.decoder.fetch_schemas(&chunk.records).await?;
        self.route.fetch_hash_key().await?;
        let (plan, table) = match self.plan.clone().zip(self.table.clone()) {
            Some(settled) => settled,
            None => self.settle(&chunk).await?,
        };
        let (chunk, env) = (Arc::new(chunk), self.route.env());
        let (used, records, now_ms) = (plan.clone(), chunk.clone(), env.now_ms());
        let work = env.compute(move || used.convert_if_known(&records, &table, now_ms));
        self.converting.push_back(Converting { chunk, replay, plan, work });
        while self.converting.len() > 2 * self.route.threads()
            || self.converting.iter().map(|it| it.chunk.bytes).sum::<usize>() > CONVERTING_BYTES
        {
            self.finish_oldest().await?;
        }
        Ok(())
    }

    /// Gives the table and the plan for a chunk, and changes the table's columns if it must.
    async fn settle(&mut self, chunk: &Chunk) -> Result<(Arc<Plan>, Table)> {
        let (plan, table) =
            self.route.settle(self.table.clone(), chunk, self.plan.is_some()).await?;
        let is_same =
            |it: &Table| it.loaded().metadata_location == table.loaded().metadata_location;
        if self.is_current(&plan) && self.table.as_ref().is_some_and(is_same) {
            return Ok((plan, table));
        }
        self.close_writer().await?;
        self.began_on.get_or_insert_with(|| table.clone());
        (self.plan, self.table, self.writer) =
            (Some(plan.clone()), Some(table.clone()), Some(table.writer()));
        Ok((plan, table))
    }

    fn is_current(&self, plan: &Arc<Plan>) -> bool {
        self.plan.as_ref().is_some_and(|current| Arc::ptr_eq(current, plan))
    }

    async fn finish_oldest(&mut self) -> Result<()> {
        let Some(Converting { chunk, replay, plan, work }) = self.converting.pop_front() else {
            return Ok(());
        };
        let mut converted = match work.await {
            Ok(Some(converted)) if self.is_current(&plan) => converted,
            Err(error) if self.is_current(&plan) => return Err(error),
            _ => {
                let (plan, table) = self.settle(&chunk).await?;
                let (records, env) = (chunk.clone(), self.route.env());
                let now_ms = env.now_ms();
                env.compute(move || plan.convert(&records, &table, now_ms)).await?
            }
        };
        if let Some(table) = &self.table {
            self.route.leave_out_erased(table, &chunk, &mut converted).await?;
        }
        if let Some(rows) = self.account.enter(&chunk, converted, replay)? {
            let writer = self.writer.as_mut();
            writer
                .ok_or_else(|| Error::internal("rows came before their table"))?
                .write(&rows)
                .await?;
        }
        if let Some(table) =
            self.table.as_ref().filter(|_| self.account.dead_letter_bytes >= DEAD_LETTER_BYTES)
        {
            (self.account.dead_letter_bytes, self.has_stored_letters) = (0, true);
            self.account.partitions.store_dead_letters(table).await?;
        }
        Ok(())
    }

    async fn close_writer(&mut self) -> Result<()> {
        if let Some(writer) = self.writer.take() {
            self.batch.files.extend(writer.finish().await?);
        }
        Ok(())
    }

    async fn finish_files(&mut self) -> Result<()> {
        while !self.converting.is_empty() {
            self.finish_oldest().await?;
        }
        self.close_writer().await
    }

    /// Commits unless nothing moved, also with no rows. Gives what it added, or `None` if it is
    /// stale and nothing of it counts, and the newest table.
    pub async fn commit(mut self) -> Result<(Option<Summary>, Option<Table>)> {
        let Some(routed) = std::mem::take(&mut self.branches).commit().await? else {
            return Ok((None, self.route.table().await?));
        };
        let (mut summary, table) = self.commit_own().await?;
        summary.iter_mut().for_each(|it| *it += &routed);
        Ok((summary, table))
    }

    /// Without its branches.
    pub async fn commit_own(mut self) -> Result<(Option<Summary>, Option<Table>)> {
        self.finish_files().await?;
        let Some((table, began_on)) = self.table.zip(self.began_on) else {
            return Ok((Some(self.account.summary), None));
        };
        self.account.partitions.store_dead_letters(&table).await?;
        self.batch.advances = self.account.partitions.advances();
        let was_rolled_back =
            table.position().last_rollback() != self.account.partitions.start.last_rollback();
        if self.batch.advances.is_empty() && self.batch.inputs.is_empty() {
            return Ok((Some(self.account.summary), Some(table)));
        } else if table.uuid() != began_on.uuid() || was_rolled_back {
            return Ok((None, Some(table)));
        }
        Ok(match table.append(&self.batch).await? {
            Appending::Committed(table) => {
                (Some(Summary { commits: 1, ..self.account.summary }), Some(filled(table).await))
            }
            Appending::Stale(table) => (None, Some(table)),
        })
    }
}

/// The rows are committed, so a failure here only leaves the work to compaction.
async fn filled(table: Table) -> Table {
    let outcome = Box::pin(table.write_out_fills_if_small()).await;
    let newer = outcome.unwrap_or_else(|error| {
        tracing::warn!(table = %table.name(), %error, "cannot fill a column in older files");
        table.clone()
    });
    // The source goes on without a seek, so its next commit must start from what it committed.
    let (own, now) = (table.position(), newer.position());
    let is_unmoved = own.sources == now.sources && own.last_rollback() == now.last_rollback();
    if is_unmoved { newer } else { table }
}
