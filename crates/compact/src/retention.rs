//! Removes old rows from changelogs and append tables, and records the lowest position that stays.
//!
//! A changelog loses whole days, oldest first, once they have been merged for its retention. Other
//! logs lose rows by the time of ingest. Neither loses what a reader's hold still needs.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int32Type, Int64Type, TimestampMicrosecondType};
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Offset, Result};
use frazil_definitions::TableSettings;
use frazil_keyed::{DroppedChanges, InPosition, awaited_history, is_counted, merged_cursor};
use frazil_lake::columns::{INGESTED_AT, OFFSET, ORIGIN, PARTITION, SOURCE};
use frazil_lake::{
    Cursor, Offsets, Operation, Position, Read, Rewrite, Rewriting, ScanFile, Table, each_offset,
    raise_offset,
};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::report::{TableReport, count};

const DAY_MS: i64 = 86_400_000;
/// Rows may stay this fraction of their retention longer, which spares most rewrites and marks.
pub(crate) const SLACK: i64 = 8;
const FILES_PER_COMMIT: usize = 2_000;

/// When a keyed table had merged how much of its changelog, at a few points in time.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct MergeTimes {
    /// A time, and a sequence number of the changelog. Oldest first.
    marks: Vec<(i64, i64)>,
}

impl Stored for MergeTimes {
    const NAME: &'static str = "merge times";
    const FORMAT: u32 = 1;
}

impl InPosition for MergeTimes {
    const KEY: &'static str = "merged";
}

impl MergeTimes {
    fn add(&mut self, now_ms: i64, sequence: i64, retention_ms: i64) {
        let period = |time_ms: i64| time_ms / (retention_ms / SLACK).max(1);
        let last = self.marks.pop_if(|(time_ms, _)| period(*time_ms) >= period(now_ms));
        self.marks.push((last.map_or(now_ms, |(time_ms, _)| time_ms.max(now_ms)), sequence));
        let past = self.marks.partition_point(|(time_ms, _)| now_ms - time_ms >= retention_ms);
        self.marks.drain(..past.saturating_sub(1));
    }

    /// The files of the changelog up to this sequence number were merged by `time_ms`.
    fn merged_by(&self, time_ms: i64) -> i64 {
        self.marks.iter().rfind(|mark| mark.0 <= time_ms).map_or(-1, |mark| mark.1)
    }
}

pub(crate) fn settings(table: &Table) -> Result<TableSettings> {
    TableSettings::from_properties(table.metadata().properties())
}

fn changelog_retention_ms(keyed: &Table) -> Result<i64> {
    Ok(settings(keyed)?.changelog_retention().as_millis().try_into().unwrap_or(i64::MAX))
}

/// To be called for the position of each merge, which reaches `end` in the changelog.
pub(crate) fn note_merge(keyed: &Table, end: &Cursor, position: &mut Position) -> Result<()> {
    let mut times = MergeTimes::load(position)?;
    times.add(keyed.env().now_ms(), end.sequence, changelog_retention_ms(keyed)?);
    times.store(position)
}

/// When the first and the last row of a file were ingested.
pub(crate) fn ingested_ms(table: &Table, file: &ScanFile) -> Option<(i64, i64)> {
    let (first, last) = file.bounds(table.column(INGESTED_AT).ok()?).integers()?;
    Some((first / 1000, last / 1000))
}

/// Files that lose their rows from before `cutoff_ms`.
#[derive(Default)]
struct Plan {
    files: Vec<ScanFile>,
    cutoff_ms: i64,
}

async fn plan(table: &Table, keyed: Option<&Table>, force: bool) -> Result<Plan> {
    if let Some(keyed) = keyed {
        return Ok(Plan { files: merged_days(table, keyed).await?, cutoff_ms: i64::MAX });
    }
    let Some(retention_ms) = settings(table)?.retention_ms.filter(|_| table.kind().is_log()) else {
        return Ok(Plan::default());
    };
    let retention_ms = i64::try_from(retention_ms).unwrap_or(i64::MAX);
    let cutoff_ms = table.env().now_ms().saturating_sub(retention_ms);
    let overdue_ms = cutoff_ms.saturating_sub(if force { 0 } else { retention_ms / SLACK });
    let mut files = table.files().await?;
    files.retain(|file| {
        ingested_ms(table, file).is_some_and(|(first, last)| last < cutoff_ms || first < overdue_ms)
    });
    if !files.is_empty() {
        let read_by_all = read_by_all(table).await?;
        files.retain(|file| file.sequence() <= read_by_all);
    }
    Ok(Plan { files, cutoff_ms })
}

async fn merged_days(changelog: &Table, keyed: &Table) -> Result<Vec<ScanFile>> {
    let cutoff_ms = keyed.env().now_ms().saturating_sub(changelog_retention_ms(keyed)?);
    let merged = MergeTimes::load(keyed.position())?.merged_by(cutoff_ms);
    // Counting needs every change.
    let cursor = changelog.followed(&merged_cursor(keyed));
    if merged < 0 || cursor.table != Some(changelog.uuid()) || is_counted(keyed) {
        return Ok(Vec::new());
    }
    let awaited = awaited_history(keyed).await?.into_iter().map(|cursor| cursor.sequence);
    let free = awaited.fold(merged.min(read_by_all(changelog).await?), i64::min);
    let mut days = BTreeMap::<i64, Vec<ScanFile>>::new();
    for file in changelog.files().await? {
        let first_ms = ingested_ms(changelog, &file).map_or(i64::MAX, |(first, _)| first);
        days.entry(first_ms / DAY_MS).or_default().push(file);
    }
    let is_free = |files: &Vec<ScanFile>| files.iter().all(|file| file.sequence() <= free);
    Ok(days.into_values().take_while(is_free).flatten().collect())
}

/// The sequence number up to which every reader with a hold has read.
async fn read_by_all(table: &Table) -> Result<i64> {
    Ok(table.holds().await?.iter().map(|hold| hold.cursor.sequence).fold(i64::MAX, i64::min))
}

/// When the oldest row that is waiting to go passed its retention.
pub(crate) async fn due_since_ms(table: &Table) -> Result<Option<i64>> {
    let Plan { files, cutoff_ms } = plan(table, None, false).await?;
    let retention_ms = table.env().now_ms() - cutoff_ms;
    let spans = files.iter().filter_map(|file| ingested_ms(table, file));
    Ok(spans.map(|(first, last)| last.min(first + retention_ms / SLACK) + retention_ms).min())
}

pub(crate) async fn run(
    mut table: Table,
    keyed: Option<&Table>,
    options: &Options,
    report: &mut TableReport,
) -> Result<Table> {
    let Plan { files, cutoff_ms } = plan(&table, keyed, options.force).await?;
    if options.dry_run {
        report.rows_past_retention = files.iter().map(ScanFile::rows).sum();
        return Ok(table);
    }
    let mut files = files.into_iter().peekable();
    while files.peek().is_some() && !options.deadline.has_passed() {
        options.tell(
            &table,
            format_args!("dropping old rows from {}", count(files.len() as u64, "file")),
        );
        let mut removal = Removal::new(cutoff_ms, keyed.is_some());
        for file in files.by_ref().take(FILES_PER_COMMIT) {
            removal.add(&table, file).await?;
            if options.deadline.has_passed() {
                break;
            }
        }
        match table
            .rewrite(&removal.rewrite, |position| removal.record_in(position).is_ok())
            .await?
        {
            Rewriting::Committed(newer) => table = newer,
            Rewriting::Superseded(newer) => {
                report.is_cut_short = true;
                return Ok(newer);
            }
        }
        report.rows_past_retention += removal.rows;
    }
    report.is_cut_short |= files.peek().is_some();
    Ok(table)
}

/// What one commit removes.
struct Removal {
    rewrite: Rewrite,
    cutoff_micros: i64,
    rows: u64,
    floor: Offsets,
    /// Kept for a changelog that is merged.
    changes: Option<DroppedChanges>,
}

impl Removal {
    fn new(cutoff_ms: i64, is_merged: bool) -> Self {
        Self {
            rewrite: Rewrite::new(Operation::Delete),
            cutoff_micros: cutoff_ms.saturating_mul(1000),
            rows: 0,
            floor: Offsets::new(),
            changes: is_merged.then(DroppedChanges::default),
        }
    }

    async fn add(&mut self, table: &Table, file: ScanFile) -> Result<()> {
        let table = &table.for_moving_rows()?;
        let times = file.bounds(table.column(INGESTED_AT)?);
        let is_all_old = times.integers().is_some_and(|(_, last)| last < self.cutoff_micros);
        let keeps_rows = self.changes.is_none() && !(is_all_old && times.nulls == Some(0));
        let read = match (&self.changes, keeps_rows) {
            (Some(_), _) => DroppedChanges::read(table),
            (None, true) => Read::default(),
            (None, false) => Read::columns(ORIGIN),
        };
        let (mut batches, mut writer) = (table.read(&file, read), table.writer());
        while let Some(mut batch) = batches.try_next().await? {
            if keeps_rows {
                let (old, young) = self.split(&batch)?;
                writer.write(&young).await?;
                batch = old;
            }
            self.raise_floor(&batch).ok_or_else(damaged)?;
            self.rows += batch.num_rows() as u64;
            if let Some(changes) = &mut self.changes {
                changes.add(batch)?;
            }
        }
        self.rewrite.added.extend(writer.finish().await?);
        self.rewrite.removed.push(file);
        Ok(())
    }

    /// A row that another engine added has no time of ingest, and stays.
    fn split(&self, batch: &RecordBatch) -> Result<(RecordBatch, RecordBatch)> {
        let times = batch.column_by_name(INGESTED_AT);
        let times = times.and_then(|times| times.as_primitive_opt::<TimestampMicrosecondType>());
        let times = times.ok_or_else(damaged)?;
        let those = |old: bool| {
            let is_old =
                times.iter().map(|time| time.is_some_and(|time| time < self.cutoff_micros));
            let wanted: BooleanArray = is_old.map(|is_old| Some(is_old == old)).collect();
            filter_record_batch(batch, &wanted).or_internal("cannot select old rows")
        };
        Ok((those(true)?, those(false)?))
    }

    fn raise_floor(&mut self, batch: &RecordBatch) -> Option<()> {
        let sources = batch.column_by_name(SOURCE)?.as_string_opt::<i32>()?;
        let partitions = batch.column_by_name(PARTITION)?.as_primitive_opt::<Int32Type>()?;
        let offsets = batch.column_by_name(OFFSET)?.as_primitive_opt::<Int64Type>()?;
        let mut highest = BTreeMap::new();
        for row in (0..batch.num_rows()).filter(|row| offsets.is_valid(*row)) {
            let offset = highest.entry((sources.value(row), partitions.value(row))).or_insert(0);
            *offset = offsets.value(row).max(*offset);
        }
        for ((source, partition), offset) in highest {
            raise_offset(&mut self.floor, source, partition, Offset(offset + 1));
        }
        Some(())
    }

    fn record_in(&self, position: &mut Position) -> Result<()> {
        for (source, partition, floor) in each_offset(&self.floor) {
            raise_offset(&mut position.floor, source, partition, floor);
        }
        self.changes.as_ref().map_or(Ok(()), |changes| changes.record_in(position))
    }
}

fn damaged() -> Error {
    Error::needs_repair("the columns that say where rows came from were changed. Restore them.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merge_times_stay_few_and_never_claim_an_earlier_merge_than_there_was() {
        let mut times = MergeTimes::default();
        for now in 0..5_000 {
            times.add(now, now, 800);
            assert!(times.marks.len() <= 11, "{times:?}");
            let merged = times.merged_by(now - 800);
            assert!(merged <= (now - 800).max(-1) && merged >= now - 900, "{merged} at {now}");
        }
    }
}
