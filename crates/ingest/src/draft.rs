//! One commit in the making.
//!
//! Records are admitted against a running copy of the position, converted on several threads, and
//! written in their order. Dead letters are stored before the commit, and the position names their
//! file, so that they exist exactly when the commit does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int64Array, RecordBatch};
use bytes::Bytes;
use frazil_base::{Computing, Context, Error, Offset, Result, Version};
use frazil_definitions::BadData;
use frazil_formats::Record;
use frazil_keyed::{DroppedChanges, InPosition};
use frazil_lake::columns::{ORIGIN, VERSION};
use frazil_lake::{
    Advance, Appending, Batch, DataWriter, InputAdvance, PartitionPosition, Position, Table,
    offset_of,
};
use tokio::time::Instant;

use crate::admission::{Delivery, Place, admit};
use crate::convert::{Chunk, Converted, Plan};
use crate::dead_letters::{Chain, DeadLetter};
use crate::lane::Lane;
use crate::stamps::{SourceColumn, Versions, origin_columns};
use crate::{Summary, sources};

/// Enough to be worth a thread, and little enough to spread one Lambda event over several.
pub(crate) const CHUNK_BYTES: usize = 512 << 10;
/// Readers that work in bounded steps can only stop where `_ingested_at` changes.
pub(crate) const ROWS_A_STAMP: usize = 100_000;
const DEAD_LETTER_BYTES: usize = 8 << 20;

pub(crate) struct Draft<'a> {
    lane: &'a Lane,
    /// The position when the draft began, which every advance starts from.
    start: Position,
    began_on: Option<Table>,
    table: Option<Table>,
    plan: Option<Arc<Plan>>,
    writer: Option<DataWriter>,
    batch: Batch,
    partitions: BTreeMap<(String, i32), Progress>,
    converting: VecDeque<Converting>,
    summary: Summary,
    ignored_fields: BTreeSet<String>,
    dead_letter_bytes: usize,
    records_taken: u64,
    began: Instant,
    /// The topic is known to have more than one partition.
    pub has_several_partitions: bool,
}

struct Progress {
    at: Option<PartitionPosition>,
    ingested_ms: i64,
    /// How many rows have that time.
    stamped_rows: usize,
    source: SourceColumn,
    dead_letters: Vec<DeadLetter>,
}

impl Progress {
    /// The `_ingested_at` of the next rows.
    fn stamp(&mut self, rows: usize, now_ms: i64) -> i64 {
        if self.stamped_rows >= ROWS_A_STAMP {
            (self.ingested_ms, self.stamped_rows) = (now_ms.max(self.ingested_ms + 1), 0);
        }
        self.stamped_rows += rows;
        self.ingested_ms
    }
}

struct Converting {
    chunk: Chunk,
    /// For a replay: the letters that the records come from.
    letters: Option<Vec<DeadLetter>>,
    plan: Arc<Plan>,
    work: Computing<Option<Converted>>,
}

pub(crate) enum Outcome {
    Committed(Summary, Option<Table>),
    /// Nothing of the draft counts. Begin again from this table.
    Stale(Table),
}

impl<'a> Draft<'a> {
    pub(crate) fn new(lane: &'a Lane, table: Option<Table>) -> Result<Self> {
        table.as_ref().map(Table::check_writable).transpose()?;
        Ok(Self {
            lane,
            start: table.as_ref().map(|table| table.position().clone()).unwrap_or_default(),
            began_on: table.clone(),
            table,
            plan: None,
            writer: None,
            batch: Batch::default(),
            partitions: BTreeMap::new(),
            converting: VecDeque::new(),
            summary: Summary::default(),
            ignored_fields: BTreeSet::new(),
            dead_letter_bytes: 0,
            records_taken: 0,
            began: Instant::now(),
            has_several_partitions: false,
        })
    }

    fn progress(&mut self, source: &str, partition: i32) -> &mut Progress {
        self.partitions.entry((source.to_owned(), partition)).or_insert_with(|| {
            let at = self.start.partition(source, partition).cloned();
            let ingested_ms =
                self.lane.env().now_ms().max(at.as_ref().map_or(0, |at| at.ingested_ms));
            let source = SourceColumn::new(source);
            Progress { at, ingested_ms, stamped_rows: 0, source, dead_letters: Vec::new() }
        })
    }

    /// The running position of a partition, for a source that moves it by itself.
    pub(crate) fn position(&mut self, source: &str, partition: i32) -> &mut PartitionPosition {
        self.progress(source, partition).at.get_or_insert_default()
    }

    pub(crate) fn advance_input(&mut self, advance: InputAdvance) {
        self.batch.inputs.push(advance);
    }

    /// Whether it holds so much that it should be committed now.
    pub(crate) fn is_full(&self) -> bool {
        self.dead_letter_bytes >= DEAD_LETTER_BYTES || self.batch.files.len() >= 256
    }

    /// Whether it is full, or its first record has waited for the checkpoint interval.
    pub(crate) fn is_due(&self) -> bool {
        let interval =
            Duration::from_millis(self.lane.spec.pipeline.settings.checkpoint_interval_ms);
        self.is_full() || (self.records_taken > 0 && self.began.elapsed() >= interval)
    }

    pub(crate) fn records_taken(&self) -> u64 {
        self.records_taken
    }

    pub(crate) fn next_offset(&mut self, source: &str, partition: i32) -> Option<i64> {
        self.progress(source, partition).at.as_ref().map(|at| at.next.0)
    }

    /// Gives a position to a partition that has none, so that a later loss to retention shows.
    pub(crate) fn begin_at(&mut self, source: &str, partition: i32, next: i64) {
        if self.table.is_some() {
            let begun =
                PartitionPosition { first: Offset(next), next: Offset(next), ..Default::default() };
            self.progress(source, partition).at.get_or_insert(begun);
        }
    }

    /// Moves past offsets that the log is known to have no records for. Otherwise their removal by
    /// retention would look like a loss.
    pub(crate) fn pass_over(&mut self, source: &str, partition: i32, next: i64) {
        if let Some(at) = self.progress(source, partition).at.as_mut().filter(|at| at.next.0 < next)
        {
            at.gaps += (next - at.next.0) as u64;
            at.next = Offset(next);
        }
    }

    /// Takes records of a source that has no offsets of its own, and numbers them.
    pub(crate) async fn admit_values(&mut self, chunk: &Chunk, values: Vec<Bytes>) -> Result<()> {
        let next = self.next_offset(&chunk.source, chunk.partition).unwrap_or(0);
        let record = |(offset, value)| Record { offset, value: Some(value), ..Record::default() };
        self.admit(chunk.clone(), (next..).zip(values).map(record).collect(), Delivery::Pulled)
            .await
    }

    /// Takes the records that the position does not cover.
    pub(crate) async fn admit(
        &mut self,
        mut chunk: Chunk,
        mut records: Vec<Record>,
        delivery: Delivery,
    ) -> Result<()> {
        self.has_several_partitions |= chunk.partition > 0;
        while !records.is_empty() {
            let rolled_back_from =
                offset_of(&self.start.rolled_back_from, &chunk.source, chunk.partition);
            let place = Place {
                pipeline: self.lane.name(),
                topic: &chunk.topic,
                partition: chunk.partition,
                rolled_back_from: rolled_back_from.0,
            };
            let admitted = admit(
                &mut self.progress(&chunk.source, chunk.partition).at,
                records,
                &place,
                delivery,
            )?;
            if delivery == Delivery::Pushed {
                self.summary.already_covered += admitted.covered;
            }
            for records in split_by_size(admitted.new) {
                self.convert(Chunk { records: records.into(), ..chunk.clone() }, None).await?;
            }
            records = admitted.earlier;
            chunk.source.push_str(sources::EARLIER);
        }
        Ok(())
    }

    /// Starts on a chunk that the position has already been moved past.
    pub(crate) async fn convert(
        &mut self,
        chunk: Chunk,
        letters: Option<Vec<DeadLetter>>,
    ) -> Result<()> {
        self.records_taken += chunk.records.len() as u64;
        chunk.decoder.fetch_schemas(&chunk.records).await?;
        let (plan, table) = match self.plan.clone().zip(self.table.clone()) {
            Some(settled) => settled,
            None => self.settle(&chunk).await?,
        };
        let (records, now_ms) = (chunk.clone(), self.lane.env().now_ms());
        let used = plan.clone();
        let work = self.lane.env().compute(move || used.convert_if_known(&records, &table, now_ms));
        self.converting.push_back(Converting { chunk, letters, plan, work });
        while self.converting.len() > 2 * self.lane.threads() {
            self.finish_oldest().await?;
        }
        Ok(())
    }

    /// Gives the table and the plan for a chunk, and changes the table's columns if it must.
    pub(crate) async fn settle(&mut self, chunk: &Chunk) -> Result<(Arc<Plan>, Table)> {
        let (plan, table) =
            self.lane.settle(self.table.clone(), chunk, self.plan.is_some()).await?;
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
        let Some(Converting { chunk, letters, plan, work }) = self.converting.pop_front() else {
            return Ok(());
        };
        let converted = match work.await {
            Ok(Some(converted)) if self.is_current(&plan) => converted,
            Err(error) if self.is_current(&plan) => return Err(error),
            _ => {
                let (plan, table) = self.settle(&chunk).await?;
                let (records, now_ms) = (chunk.clone(), self.lane.env().now_ms());
                self.lane
                    .env()
                    .compute(move || plan.convert(&records, Some(&table), now_ms))
                    .await?
            }
        };
        self.write(&chunk, converted, letters).await
    }

    /// Adds a converted chunk. Chunks of one partition must come in order.
    pub(crate) async fn write(
        &mut self,
        chunk: &Chunk,
        mut converted: Converted,
        letters: Option<Vec<DeadLetter>>,
    ) -> Result<()> {
        self.check_truncate(chunk, &converted)?;
        self.take_notes(&mut converted);
        let (versions, mut dead_versions) = match &letters {
            _ if !self.plan.as_ref().is_some_and(|plan| plan.is_keyed) => (None, BTreeMap::new()),
            Some(letters) => {
                (Some(replayed_versions(letters, &converted.record_of_row)), BTreeMap::new())
            }
            None => self.give_versions(chunk, &converted),
        };
        let rows = converted
            .rows
            .take()
            .map(|rows| self.stamp(chunk, rows, &converted, letters.as_deref(), versions));
        let mut rows = rows.transpose()?;
        if let Some(changes) = rows.as_mut().filter(|_| self.lane.spec.is_keyed()) {
            dead_versions
                .extend(converted.reject_late(changes, &DroppedChanges::load(&self.start)?)?);
        }
        for (record, reason) in std::mem::take(&mut converted.rejected) {
            let letter = match &letters {
                Some(letters) => letters[record as usize].with_reason(reason),
                None => DeadLetter::new(
                    chunk,
                    record,
                    reason,
                    dead_versions.get(&record).copied(),
                    self.lane.env().now_ms(),
                ),
            };
            let bad_data = if letters.is_some() {
                BadData::DeadLetter
            } else {
                self.lane.spec.pipeline.settings.bad_data
            };
            self.reject(chunk, letter, bad_data)?;
        }
        self.summary.records += chunk.records.len() as u64;
        self.summary.bytes +=
            chunk.records.iter().map(|record| size_of_record(record) as u64).sum::<u64>();
        self.summary.rows += converted.record_of_row.len() as u64;

        let Some(rows) = rows else { return Ok(()) };
        let writer = self.writer.as_mut();
        writer.ok_or_else(|| Error::internal("rows came before their table"))?.write(&rows).await
    }

    /// Says of each row where it came from, and gives it its version.
    fn stamp(
        &mut self,
        chunk: &Chunk,
        rows: RecordBatch,
        converted: &Converted,
        letters: Option<&[DeadLetter]>,
        versions: Option<Int64Array>,
    ) -> Result<RecordBatch> {
        let offset_of_row = |record: &u32| match letters {
            Some(letters) => letters[*record as usize].replay_offset,
            None => chunk.records[*record as usize].offset,
        };
        let offsets = converted.record_of_row.iter().map(offset_of_row).collect();
        let now_ms = self.lane.env().now_ms();
        let progress = self.progress(&chunk.source, chunk.partition);
        let ingested_ms = progress.stamp(rows.num_rows(), now_ms);
        let origin = ORIGIN.into_iter().zip(origin_columns(
            &mut progress.source,
            chunk.partition,
            offsets,
            ingested_ms,
        ));
        let mut columns = rows.columns().to_vec();
        for (name, column) in
            origin.chain(versions.map(|versions| (VERSION, Arc::new(versions) as _)))
        {
            columns[rows.schema_ref().index_of(name).or_internal("the table lacks a column")?] =
                column;
        }
        RecordBatch::try_new(rows.schema(), columns).or_internal("cannot stamp rows")
    }

    fn give_versions(
        &mut self,
        chunk: &Chunk,
        converted: &Converted,
    ) -> (Option<Int64Array>, BTreeMap<u32, i64>) {
        let last = self.position(&chunk.source, chunk.partition).last_version;
        let mut versions = Versions::new(&self.start, &chunk.source, chunk.partition, last.0);
        let now_ms = self.lane.env().now_ms();
        let time_of = |record: u32| {
            converted.sent_ms.get(&record).copied().or(chunk.records[record as usize].timestamp_ms)
        };
        let mut dead = converted.rejected.keys().copied().peekable();
        let (mut of_rows, mut of_dead) =
            (Vec::with_capacity(converted.record_of_row.len()), BTreeMap::new());
        for record in converted.record_of_row.iter().copied().map(Some).chain([None]) {
            while let Some(dead) = dead.next_if(|dead| record.is_none_or(|record| *dead < record)) {
                of_dead.insert(dead, versions.for_dead_letter(time_of(dead), now_ms));
            }
            of_rows.extend(record.map(|record| versions.for_row(time_of(record), now_ms)));
        }
        self.position(&chunk.source, chunk.partition).last_version = Version(versions.last());
        (Some(of_rows.into()), of_dead)
    }

    fn reject(&mut self, chunk: &Chunk, letter: DeadLetter, bad_data: BadData) -> Result<()> {
        match bad_data {
            BadData::Fail => {
                return Err(Error::needs_repair(format_args!(
                    "offset {} of {} partition {} cannot become a row: {}. The pipeline has \
                     bad_data = 'fail': mend its definition, or set bad_data = 'dead_letter'.",
                    letter.offset, letter.source, letter.partition, letter.reason
                )));
            }
            BadData::Drop => {
                self.position(&chunk.source, chunk.partition).dropped += 1;
                self.summary.dropped += 1;
            }
            BadData::DeadLetter => self.keep_dead(&chunk.source, letter),
        }
        Ok(())
    }

    fn keep_dead(&mut self, source: &str, letter: DeadLetter) {
        self.dead_letter_bytes += letter.size();
        self.progress(source, letter.partition).dead_letters.push(letter);
        self.summary.dead_letters += 1;
    }

    /// Puts a letter back without trying it.
    pub(crate) fn refuse(&mut self, source: &str, letter: DeadLetter) {
        self.summary.records += 1;
        self.keep_dead(source, letter);
    }

    fn check_truncate(&self, chunk: &Chunk, converted: &Converted) -> Result<()> {
        let has_others = self.has_several_partitions
            || self
                .start
                .sources
                .get(&chunk.source)
                .is_some_and(|known| known.keys().any(|p| *p != chunk.partition));
        if converted.has_unplaced_truncate && has_others && !self.lane.spec.sink.append_only {
            return Err(Error::needs_repair(format_args!(
                "topic {} has a TRUNCATE with no position in the source's log, and several \
                 partitions, so it is unknown which rows it removes. Write to a new table from a \
                 new snapshot of the source, or use a topic with one partition.",
                chunk.topic
            )));
        }
        Ok(())
    }

    fn take_notes(&mut self, converted: &mut Converted) {
        const NAMED: usize = 20;
        if !converted.ignored_fields.is_subset(&self.ignored_fields)
            && self.ignored_fields.len() < NAMED
        {
            self.ignored_fields.append(&mut converted.ignored_fields);
            let names =
                self.ignored_fields.iter().take(NAMED).cloned().collect::<Vec<_>>().join(", ");
            let remedy = "Declare them, or set schema_evolution = 'add' on the source.";
            self.lane.note(
                "ignored fields",
                format!("Records have fields that are not declared: {names}. {remedy}"),
            );
        }
    }

    async fn close_writer(&mut self) -> Result<()> {
        if let Some(writer) = self.writer.take() {
            self.batch.files.extend(writer.finish().await?);
        }
        Ok(())
    }

    /// Commits unless nothing moved. A draft with no rows still commits its position.
    pub(crate) async fn commit(mut self) -> Result<Outcome> {
        while !self.converting.is_empty() {
            self.finish_oldest().await?;
        }
        self.close_writer().await?;
        for ((source, partition), progress) in std::mem::take(&mut self.partitions) {
            let from = self.start.partition(&source, partition).cloned();
            let Some(mut to) = progress.at.filter(|at| Some(at) != from.as_ref()) else { continue };
            to.ingested_ms = progress.ingested_ms;
            if let Some(table) = self.table.as_ref().filter(|_| !progress.dead_letters.is_empty()) {
                Chain::of(table, &source, partition).extend(&mut to, progress.dead_letters).await?;
            }
            self.batch.advances.push(Advance { source, partition, from, to });
        }
        if self.batch.advances.is_empty() && self.batch.inputs.is_empty() {
            return Ok(Outcome::Committed(self.summary, self.table));
        }
        let (table, began_on) = self
            .table
            .zip(self.began_on)
            .ok_or_else(|| Error::internal("a position came before its table"))?;
        let was_rolled_back = table.position().last_rollback() != self.start.last_rollback();
        if table.uuid() != began_on.uuid() || was_rolled_back {
            return Ok(Outcome::Stale(table));
        }
        Ok(match table.append(&self.batch).await? {
            Appending::Committed(table) => {
                let table = filled(table).await;
                Outcome::Committed(Summary { commits: 1, ..self.summary }, Some(table))
            }
            Appending::Stale(table) => Outcome::Stale(table),
        })
    }
}

/// The rows are committed, so a failure here only leaves the work to compaction.
async fn filled(table: Table) -> Table {
    Box::pin(table.write_out_fills_if_small()).await.unwrap_or_else(|error| {
        tracing::warn!(table = %table.name(), %error, "cannot fill a column in older files");
        table
    })
}

fn replayed_versions(letters: &[DeadLetter], record_of_row: &[u32]) -> Int64Array {
    let of_record = |rows: &[u32]| {
        let version = letters[rows[0] as usize].version.unwrap_or(0);
        (0..rows.len() as i64).map(move |index| Versions::replayed(version, index))
    };
    record_of_row.chunk_by(|a, b| a == b).flat_map(of_record).collect()
}

pub(crate) fn size_of_record(record: &Record) -> usize {
    [&record.key, &record.value].into_iter().flatten().map(Bytes::len).sum()
}

fn split_by_size(records: Vec<Record>) -> Vec<Vec<Record>> {
    let total: usize = records.iter().map(size_of_record).sum();
    let pieces = (total / CHUNK_BYTES).clamp(1, records.len().max(1));
    let each = records.len().div_ceil(pieces);
    if pieces == 1 {
        return Vec::from_iter((!records.is_empty()).then_some(records));
    }
    let mut records = records.into_iter();
    let pieces = std::iter::repeat_with(|| records.by_ref().take(each).collect::<Vec<_>>());
    pieces.take_while(|piece| !piece.is_empty()).collect()
}

/// Bounds how often a run begins again because other writers moved the position first.
#[derive(Default)]
pub(crate) struct Restarts(u32);

impl Restarts {
    pub(crate) async fn allow(&mut self, lane: &Lane) -> Result<()> {
        const MAX_IN_A_ROW: u32 = 30;
        self.0 += 1;
        if self.0 > MAX_IN_A_ROW {
            return Err(Error::unavailable(format_args!(
                "pipeline {}: other runs keep committing the same partitions first. Nothing is \
                 lost: the next run goes on from the table's position.",
                lane.name()
            )));
        }
        if self.0 > 1 {
            lane.env().back_off(self.0 / 2).await;
        }
        Ok(())
    }
}
