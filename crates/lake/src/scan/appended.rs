//! Reads an append table or a changelog by position: the rows at or past a reader's offsets, in
//! files newer than its sequence number. Expiry and file packing do not disturb it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, AsArray, BooleanArray, Int32Array, Int64Array, RecordBatch, StringArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::TimestampMicrosecondType;
use frazil_base::{Context, Error, Offset, Result};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{NestedField, PrimitiveLiteral};

use super::{BatchStream, Bounds, OpenFile, Read, ScanFile};
use crate::ancestry::ROLLBACK_EPOCH;
use crate::columns::{INGESTED_AT, OFFSET, ORIGIN, PARTITION, SOURCE};
use crate::position::{Cursor, Offsets, PartialRead, each_offset, offset_of, raise_offset};
use crate::source_id::is_replay;
use crate::{Table, id_of};

/// The rows between two places in a table. They come in no particular order.
#[derive(Clone)]
pub struct Appended {
    table: Table,
    start: Arc<Cursor>,
    end: Arc<Cursor>,
    /// No such row was ingested after this.
    last_micros: i64,
    /// The files that may hold such rows. A caller may drop those that it can rule out.
    pub files: Vec<ScanFile>,
}

impl Table {
    /// It [follows](Table::followed) what was taken out of the table.
    pub async fn appended_since(&self, cursor: &Cursor) -> Result<Appended> {
        self.check_same_table(cursor)?;
        let cursor = &self.followed(cursor);
        self.check_history(cursor)?;
        let mut start = cursor.clone();
        let may_be_abandoned =
            start.sequence < self.position().resumed_at || start.epoch >= ROLLBACK_EPOCH;
        if (start.epoch != self.position().epoch && may_be_abandoned)
            || self.reuses_number_of(cursor)
        {
            // A rollback, or its undoing, can bring back older files that this reader never saw.
            (start.sequence, start.partial) = (0, None);
        }
        let mut files = self.files_after(start.sequence).await?;
        let (start, end) = (Arc::new(start), Arc::new(self.cursor()));
        let mut appended =
            Appended { table: self.clone(), start, end, last_micros: i64::MAX, files: Vec::new() };
        files.retain(|file| !appended.was_read(file, |column| file.bounds(column)));
        appended.files = files;
        Ok(appended)
    }

    /// A table that was restored from a backup gives the same sequence numbers to other commits.
    fn reuses_number_of(&self, cursor: &Cursor) -> bool {
        let metadata = self.metadata();
        let namesake = metadata.snapshots().find(|it| it.sequence_number() == cursor.sequence);
        cursor.sequence > metadata.last_sequence_number()
            || namesake.zip(cursor.snapshot).is_some_and(|(now, read)| id_of(now) != read)
    }

    pub(super) fn check_same_table(&self, cursor: &Cursor) -> Result<()> {
        match cursor.table.is_some_and(|uuid| uuid != self.uuid()) {
            true => Err(self.history_lost("it was dropped and made again")),
            false => Ok(()),
        }
    }

    pub(crate) fn history_lost(&self, cause: impl std::fmt::Display) -> Error {
        Error::history_lost(format_args!("cannot go on reading table {}: {cause}", self.name()))
    }

    fn check_history(&self, cursor: &Cursor) -> Result<()> {
        if let Some(missing) = ORIGIN.iter().find(|name| self.column(name).is_err()) {
            return Err(Error::invalid(format_args!(
                "table {} cannot be read as a stream: it has no column {missing}. \
                 Only tables that a pipeline writes have one.",
                self.name()
            )));
        }
        self.check_origin_is_clear()?;
        self.check_position_is_known()?;
        let offsets = self.position().offsets();
        for (source, partition, next) in each_offset(&cursor.offsets) {
            // A replay may never come that far again, and its reader misses nothing.
            if next > offset_of(&offsets, source, partition) && !is_replay(source) {
                return Err(self.history_lost(format_args!(
                    "it was rolled back to before offset {next} of {source} partition {partition}"
                )));
            }
        }
        let began_before = cursor.table.is_some() && cursor.epoch < self.position().lost_at;
        for (source, partition, lost) in each_offset(&self.position().lost) {
            if began_before && offset_of(&cursor.offsets, source, partition) < lost {
                return Err(self.history_lost(format_args!(
                    "a damaged file held unread rows below offset {lost} of {source} partition {partition}"
                )));
            }
        }
        for (source, partition, floor) in each_offset(&self.position().floor) {
            if cursor.table.is_some() && offset_of(&cursor.offsets, source, partition) < floor {
                return Err(self.history_lost(format_args!(
                    "retention removed unread rows below offset {floor} of {source} partition {partition}"
                )));
            }
        }
        Ok(())
    }
}

impl Appended {
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The reader's place once it has these rows.
    pub fn end(&self) -> &Cursor {
        &self.end
    }

    /// Whether these rows reach the end of the table.
    pub fn is_complete(&self) -> bool {
        self.end.partial.is_none()
    }

    /// Whether the table also changed in a way that these rows do not show: by another engine's
    /// write, a rollback or retention.
    pub fn rows_changed(&self) -> bool {
        self.start.table.is_some() && self.start.epoch != self.end.epoch
    }

    /// No fewer than there are.
    pub fn estimated_rows(&self) -> u64 {
        let in_files: u64 = self.files.iter().map(ScanFile::rows).sum();
        if self.start.table.is_some() && self.end.offsets == self.start.offsets {
            0
        } else {
            in_files
        }
    }

    /// The rows below `offsets` only. A partition that it leaves out gives none.
    pub fn up_to(&self, offsets: &Offsets) -> Self {
        let mut end = self.stopping_short();
        for (source, partition, next) in each_offset(&self.end.offsets) {
            let next = next.min(offset_of(offsets, source, partition));
            raise_offset(&mut end.offsets, source, partition, next);
        }
        if end.offsets == self.end.offsets {
            return self.clone();
        }
        Self { end: Arc::new(end), ..self.clone() }
    }

    /// About the first `max_rows`, in order of ingest: a prefix of every partition, cut between
    /// batches. It holds at least one batch, however large.
    pub async fn first(&self, max_rows: u64) -> Result<Self> {
        if self.estimated_rows() <= max_rows {
            return Ok(self.clone());
        }
        let mut files = self.files.clone();
        files.sort_by_key(|file| self.ingested(file).0);
        let mut batches: BTreeMap<i64, (u64, Offsets)> = BTreeMap::new();
        let mut cut = None;
        for (index, file) in files.iter().enumerate() {
            self.count_batches(file, &mut batches).await?;
            let unseen_from = files.get(index + 1).map_or(i64::MAX, |next| self.ingested(next).0);
            let mut rows = 0;
            cut = batches.range(..unseen_from).find_map(|(micros, (count, _))| {
                rows += count;
                (rows >= max_rows).then_some(*micros)
            });
            if cut.is_some() {
                break;
            }
        }
        let Some(ingested_micros) = cut else { return Ok(self.clone()) };

        let mut end = self.stopping_short();
        for (_, offsets) in batches.range(..=ingested_micros).map(|(_, batch)| batch) {
            each_offset(offsets)
                .for_each(|(s, p, next)| raise_offset(&mut end.offsets, s, p, next));
        }
        if end.offsets == self.end.offsets {
            // Else a reader with nothing left to read would stay behind, and hold back retention.
            return Ok(self.clone());
        }
        if self.is_complete() {
            end.partial = Some(PartialRead { sequence: self.end.sequence, ingested_micros });
        }
        Ok(Self { end: Arc::new(end), files, ..self.clone() }.ingested_by(ingested_micros))
    }

    /// The same rows again as an earlier read from the same start gave.
    pub fn ending_at(&self, end: &Cursor) -> Self {
        // A read that was held back by offsets hands on its start's time, which bounds none of its rows.
        let own = end.partial.filter(|_| end.partial != self.stopping_short().partial);
        let last_micros = own.map_or(i64::MAX, |last| last.ingested_micros);
        self.up_to(&end.offsets).ingested_by(last_micros)
    }

    fn ingested_by(self, last_micros: i64) -> Self {
        let mut files = self.files.clone();
        files.retain(|file| self.ingested(file).0 <= last_micros);
        Self { last_micros: last_micros.min(self.last_micros), files, ..self }
    }

    /// The row groups of a file that may hold some of the rows.
    pub fn row_groups(&self, file: &ScanFile, open: &OpenFile) -> Vec<usize> {
        let may_hold = |group: &usize| {
            let bounds = |column: &NestedField| open.group_bounds(*group, column);
            self.times(bounds).0 <= self.last_micros && !self.was_read(file, bounds)
        };
        (0..open.row_groups().len()).filter(may_hold).collect()
    }

    /// The start, as the end of a read that does not catch up.
    fn stopping_short(&self) -> Cursor {
        let nothing = PartialRead { sequence: 0, ingested_micros: i64::MIN };
        let mut end = Cursor {
            table: self.end.table,
            epoch: self.end.epoch,
            partial: self.start.partial.or(Some(nothing)),
            ..(*self.start).clone()
        };
        for (source, partition, floor) in each_offset(&self.table.position().floor) {
            raise_offset(&mut end.offsets, source, partition, floor);
        }
        end
    }

    async fn count_batches(
        &self,
        file: &ScanFile,
        batches: &mut BTreeMap<i64, (u64, Offsets)>,
    ) -> Result<()> {
        let mut stream = self.read_file(file, Read::columns(ORIGIN));
        while let Some(batch) = stream.try_next().await? {
            let origins = Origins::of(&batch)?;
            let times = batch
                .column(3)
                .as_primitive_opt::<TimestampMicrosecondType>()
                .ok_or_else(damaged)?;
            let key = |row: usize| (times.value(row), origins.partition_of(row));
            let mut start = 0;
            while start < batch.num_rows() {
                let end = (start..batch.num_rows())
                    .find(|row| key(*row) != key(start))
                    .unwrap_or(batch.num_rows());
                let (micros, (source, partition)) = key(start);
                let last = origins.offsets.values()[start..end].iter().max().copied().unwrap_or(0);
                let (count, offsets) = batches.entry(micros).or_default();
                *count += (end - start) as u64;
                if origins.offsets.is_valid(start) {
                    raise_offset(offsets, source, partition, Offset(last).next());
                }
                start = end;
            }
        }
        Ok(())
    }

    /// One file after another.
    pub fn read(&self, read: Read) -> BatchStream {
        let appended = self.clone();
        let files = stream::iter(self.files.clone());
        files.flat_map(move |file| appended.read_file(&file, read.clone())).boxed()
    }

    pub fn read_file(&self, file: &ScanFile, read: Read) -> BatchStream {
        let (appended, file) = (self.clone(), file.clone());
        let rows = |mut read: Read| async move {
            let open = appended.table.open(&file).await?;
            read.row_groups.get_or_insert_with(|| appended.row_groups(&file, &open));
            open.read(&read)
        };
        self.select(read, |read| stream::once(rows(read)).try_flatten().boxed())
    }

    /// The new rows of a file that the caller reads, for example one that is open already.
    pub fn select(&self, mut read: Read, rows: impl FnOnce(Read) -> BatchStream) -> BatchStream {
        if self.start.table.is_none() && self.start.offsets.is_empty() && self.is_complete() {
            return rows(read);
        }
        let mut helpers = 0..0;
        if let Some(columns) = &mut read.columns {
            helpers.start = columns.len();
            let lacking: Vec<_> =
                ORIGIN[..3].iter().filter(|name| !columns.iter().any(|c| c == *name)).collect();
            columns.extend(lacking.into_iter().map(|name| (*name).to_owned()));
            helpers.end = columns.len();
        }
        let (start, end) = (self.start.clone(), self.end.clone());
        let keep_new = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let between = Origins::of(&batch)?.between(&start.offsets, &end.offsets);
            let asked: Vec<_> =
                (0..batch.num_columns()).filter(|index| !helpers.contains(index)).collect();
            let rows =
                batch.project(&asked).and_then(|batch| filter_record_batch(&batch, &between));
            rows.or_internal("cannot select new rows")
        };
        let batches = rows(read).map(keep_new);
        batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed()
    }

    fn ingested(&self, file: &ScanFile) -> (i64, i64) {
        self.times(|column| file.bounds(column))
    }

    fn times(&self, bounds: impl Fn(&NestedField) -> Bounds) -> (i64, i64) {
        let known = self.table.column(INGESTED_AT).ok().and_then(|time| bounds(time).integers());
        known.unwrap_or((i64::MIN, i64::MAX))
    }

    /// Whether the reader has every row of the part of a file that has these bounds.
    fn was_read(&self, file: &ScanFile, bounds: impl Fn(&NestedField) -> Bounds) -> bool {
        let of = |name| self.table.column(name).ok().map(|column| bounds(column));
        let by_time = |partial: PartialRead| {
            file.sequence() <= partial.sequence && self.times(&bounds).1 <= partial.ingested_micros
        };
        let by_offset = || {
            let sources = of(SOURCE)?;
            let source = sources.lower.filter(|lower| Some(lower) == sources.upper.as_ref())?;
            let PrimitiveLiteral::String(source) = source.literal() else { return None };
            let ((first, last), (_, highest)) =
                (of(PARTITION)?.integers()?, of(OFFSET)?.integers()?);
            Some(
                (first..=last)
                    .all(|p| offset_of(&self.start.offsets, source, p as i32) > Offset(highest)),
            )
        };
        self.start.partial.is_some_and(by_time) || by_offset() == Some(true)
    }
}

struct Origins<'a> {
    sources: &'a StringArray,
    partitions: &'a Int32Array,
    offsets: &'a Int64Array,
}

fn damaged() -> Error {
    Error::internal("the columns that say where rows came from have the wrong types")
}

impl<'a> Origins<'a> {
    fn of(batch: &'a RecordBatch) -> Result<Self> {
        let column = |name| batch.column_by_name(name).ok_or_else(damaged);
        Ok(Self {
            sources: column(SOURCE)?.as_string_opt().ok_or_else(damaged)?,
            partitions: column(PARTITION)?.as_primitive_opt().ok_or_else(damaged)?,
            offsets: column(OFFSET)?.as_primitive_opt().ok_or_else(damaged)?,
        })
    }

    fn partition_of(&self, row: usize) -> (&'a str, i32) {
        (self.sources.value(row), self.partitions.value(row))
    }

    /// Rows that another engine added have no offset, and are never between two.
    fn between(&self, start: &Offsets, end: &Offsets) -> BooleanArray {
        let mut known = (None, Offset(0)..Offset(0));
        let is_between = |row: usize| {
            let (source, partition) = self.partition_of(row);
            if known.0 != Some((source, partition)) {
                let range = offset_of(start, source, partition)..offset_of(end, source, partition);
                known = (Some((source, partition)), range);
            }
            self.offsets.is_valid(row) && known.1.contains(&Offset(self.offsets.value(row)))
        };
        BooleanArray::new(
            arrow::buffer::BooleanBuffer::collect_bool(self.offsets.len(), is_between),
            None,
        )
    }
}
