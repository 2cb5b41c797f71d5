//! Finds the rows that a log has lost among the files in its folder that no manifest leads to: those
//! of a lost manifest, and the inputs of a packing. A row says which record it is of, so a record
//! is taken from one file only, however many attempts wrote it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int32Type, Int64Type};
use frazil_base::{Context, Error, ErrorKind, Offset, Result, SnapshotId};
use futures::TryStreamExt;
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat, PrimitiveLiteral};

use super::damage::Loss;
use crate::columns::{OFFSET, PARTITION, SOURCE};
use crate::manifests::Entry;
use crate::storage::{ObjectInfo, canonical_uri, is_damage};
use crate::{NewFile, Read, ScanFile, Table, offset_of};

/// The offsets whose rows may be lost: by source and partition, the end of each range by its start.
#[derive(Default)]
pub struct Gaps(BTreeMap<String, BTreeMap<i32, BTreeMap<Offset, Offset>>>);

impl Gaps {
    /// Each partition that has any, with them in rising order.
    pub fn each(&self) -> Vec<(&str, i32, Vec<Range<Offset>>)> {
        let mut all = Vec::new();
        for (source, partitions) in &self.0 {
            for (partition, ranges) in partitions.iter().filter(|(_, it)| !it.is_empty()) {
                let ranges = ranges.iter().map(|(start, end)| *start..*end);
                all.push((source.as_str(), *partition, ranges.collect()));
            }
        }
        all
    }

    fn around(&self, (source, partition, offset): Origin) -> Option<Range<Offset>> {
        let (start, end) = self.0.get(source)?.get(&partition)?.range(..=offset).next_back()?;
        (offset < *end).then_some(*start..*end)
    }

    fn close(&mut self, origin: Origin) {
        let ((source, partition, offset), gap) = (origin, self.around(origin));
        let ranges = self.0.get_mut(source).and_then(|it| it.get_mut(&partition));
        let (Some(gap), Some(ranges)) = (gap, ranges) else { return };
        ranges.remove(&gap.start);
        let parts = [gap.start..offset, offset.next()..gap.end];
        ranges.extend(parts.into_iter().filter(|it| !it.is_empty()).map(|it| (it.start, it.end)));
    }
}

type Origin<'a> = (&'a str, i32, Offset);

/// `None` for a row that another engine added.
fn origins(batch: &RecordBatch) -> Result<Vec<Option<Origin<'_>>>> {
    let columns = || {
        let sources = batch.column_by_name(SOURCE)?.as_string_opt::<i32>()?;
        let partitions = batch.column_by_name(PARTITION)?.as_primitive_opt::<Int32Type>()?;
        let offsets = batch.column_by_name(OFFSET)?.as_primitive_opt::<Int64Type>()?;
        let rows = sources.iter().zip(partitions).zip(offsets);
        Some(rows.map(|((source, part), at)| Some((source?, part?, Offset(at?)))).collect())
    };
    columns()
        .ok_or_else(|| Error::invalid("the columns that say where rows came from have changed"))
}

fn origin_columns() -> Read {
    Read { keep_deleted: true, ..Read::columns([SOURCE, PARTITION, OFFSET]) }
}

impl Table {
    /// Some may never have had a row.
    pub async fn gaps(&self, loss: &Loss) -> Result<Gaps> {
        let mut gaps = Gaps::default();
        for (source, partition, at) in self.position().partitions() {
            let mut start = at.first.max(offset_of(&self.position().floor, source, partition));
            let mut end = at.next;
            if !loss.cuts_off_files {
                let spans = loss.files.iter().filter_map(|it| self.span(it, source, partition));
                let hull = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
                let Some(hull) = hull else { continue };
                (start, end) = (start.max(hull.start), end.min(hull.end));
            }
            if start < end {
                let ranges = BTreeMap::from([(start, end)]);
                gaps.0.entry(source.to_owned()).or_default().insert(partition, ranges);
            }
        }
        let whole =
            Vec::from_iter(gaps.each().into_iter().map(|(source, partition, ranges)| {
                (source.to_owned(), partition, ranges[0].clone())
            }));
        for file in &loss.kept_files {
            let may_overlap = whole.iter().any(|(source, partition, gap)| {
                let span = self.span(file, source, *partition);
                span.is_some_and(|span| span.start < gap.end && gap.start < span.end)
            });
            if may_overlap {
                self.close_gaps(&mut gaps, file).await?;
            }
        }
        Ok(gaps)
    }

    /// Writes the rows that it finds again, and closes their gaps.
    pub async fn salvage(&self, loss: &Loss, gaps: &mut Gaps) -> Result<Vec<NewFile>> {
        let known = loss.kept_files.iter().chain(&loss.files).map(|it| canonical_uri(it.path()));
        let known = BTreeSet::from_iter(known);
        let mut strays = self.storage().list(&self.uri("data/")).await?;
        strays
            .retain(|it| it.uri.ends_with(".parquet") && !known.contains(&canonical_uri(&it.uri)));
        // Older ones may hold rows that were rewound or erased, under the same offsets.
        strays.retain(|file| file.modified_ms > self.position().barrier_ms);
        // An attempt that failed came before the one that was committed.
        strays.sort_by_key(|file| std::cmp::Reverse(file.modified_ms));
        let mut found = Vec::new();
        for stray in strays {
            match self.rows_in_gaps(gaps, &self.unlisted(&stray)?).await {
                // It is damaged too, or no data file.
                Err(error) if is_damage(&error) || error.kind() == ErrorKind::Internal => {}
                files => {
                    let files = files?;
                    self.close_gaps_with(gaps, &files).await?;
                    found.extend(files);
                }
            }
        }
        Ok(found)
    }

    pub async fn close_gaps_with(&self, gaps: &mut Gaps, files: &[NewFile]) -> Result<()> {
        for file in self.readable(files)? {
            self.close_gaps(gaps, &file).await?;
        }
        Ok(())
    }

    /// The data files that the table will have, once it has those that were `found`.
    pub fn survivors(&self, loss: &Loss, found: &[NewFile]) -> Result<Vec<ScanFile>> {
        Ok([loss.kept_files.clone(), self.readable(found)?].concat())
    }

    fn readable(&self, files: &[NewFile]) -> Result<Vec<ScanFile>> {
        let readable = |NewFile { file, .. }: &NewFile| {
            let (uri, size) = (file.file_path().to_owned(), file.file_size_in_bytes());
            self.unlisted(&ObjectInfo { uri, size, modified_ms: 0 })
        };
        files.iter().map(readable).collect()
    }

    async fn close_gaps(&self, gaps: &mut Gaps, file: &ScanFile) -> Result<()> {
        let mut batches = self.read(file, origin_columns());
        while let Some(batch) = batches.try_next().await? {
            origins(&batch)?.into_iter().flatten().for_each(|origin| gaps.close(origin));
        }
        Ok(())
    }

    async fn rows_in_gaps(&self, gaps: &Gaps, file: &ScanFile) -> Result<Vec<NewFile>> {
        let in_gaps = |batch: &RecordBatch| {
            let is_lost = |it: Option<Origin>| Some(it.and_then(|it| gaps.around(it)).is_some());
            Result::<_>::Ok(BooleanArray::from_iter(origins(batch)?.into_iter().map(is_lost)))
        };
        let (mut batches, mut has_any) = (self.read(file, origin_columns()), false);
        while !has_any && let Some(batch) = batches.try_next().await? {
            has_any = in_gaps(&batch)?.true_count() > 0;
        }
        let (mut batches, mut writer) = (self.read(file, Read::default()), self.writer());
        while has_any && let Some(batch) = batches.try_next().await? {
            let rows = filter_record_batch(&batch, &in_gaps(&batch)?);
            writer.write(&rows.or_internal("cannot select lost rows")?).await?;
        }
        writer.finish().await
    }

    /// The offsets of a partition that a file may hold, by its bounds.
    fn span(&self, file: &ScanFile, source: &str, partition: i32) -> Option<Range<Offset>> {
        let bounds = |name| self.column(name).ok().map(|column| file.bounds(column));
        let integers = |name| bounds(name).and_then(|it| it.integers());
        let sources = bounds(SOURCE).and_then(|it| it.lower.zip(it.upper));
        if let Some((lower, upper)) = sources
            && let (PrimitiveLiteral::String(lower), PrimitiveLiteral::String(upper)) =
                (lower.literal(), upper.literal())
            && !(lower.as_str()..=upper.as_str()).contains(&source)
        {
            return None;
        }
        let (first, last) = integers(PARTITION).unwrap_or((i64::MIN, i64::MAX));
        let (start, end) = integers(OFFSET).unwrap_or((i64::MIN, i64::MAX));
        (first..=last).contains(&partition.into()).then(|| Offset(start)..Offset(end).next())
    }

    fn unlisted(&self, object: &ObjectInfo) -> Result<ScanFile> {
        let spec_id = self.metadata().default_partition_spec_id();
        let file = DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path(object.uri.clone())
            .file_format(DataFileFormat::Parquet)
            .file_size_in_bytes(object.size)
            .record_count(0)
            .partition_spec_id(spec_id)
            .build()
            .or_internal("cannot describe a file")?;
        let snapshot_id = SnapshotId::default();
        let entry = Entry { file, spec_id, snapshot_id, sequence: 0, file_sequence: 0 };
        Ok(ScanFile { entry: Arc::new(entry), deletes: Vec::new() })
    }
}
