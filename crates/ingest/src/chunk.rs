//! The unit of conversion: records of one partition, in order, as bytes or as Arrow.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use bytes::Bytes;
use frazil_base::{Context, Offset, Result};
use frazil_formats::{Change, Decoded, Decoder, Record, Shape, TypedRows};
use frazil_lake::SourceId;
use frazil_query::output::JsonRows;

/// Enough to be worth a thread, and little enough to spread one Lambda event over several.
pub(crate) const CHUNK_BYTES: usize = 512 << 10;
pub(crate) const MOST_CHUNK_BYTES: usize = 8 << 20;
/// A row has a value in every column, however short its record is.
const CHUNK_VALUES: usize = 4 << 20;

/// Each chunk costs something for every column, so a wide table takes larger ones.
pub(crate) fn chunk_bytes(columns: usize) -> usize {
    (columns << 10).clamp(CHUNK_BYTES, MOST_CHUNK_BYTES)
}

/// Where records come from, and what reads them.
#[derive(Clone)]
pub(crate) struct Origin {
    pub source: SourceId,
    /// The topic, file or table.
    pub topic: String,
    pub partition: i32,
    /// The topic is known to have other partitions.
    pub has_siblings: bool,
    pub decoder: Arc<Decoder>,
}

impl Origin {
    pub(crate) fn new(source: SourceId, topic: &str, decoder: Arc<Decoder>) -> Self {
        Self { source, topic: topic.to_owned(), partition: 0, has_siblings: false, decoder }
    }
}

/// The columns of a source that knows them, and how they differ from those before.
pub(crate) struct Stated {
    pub shape: Shape,
    pub renamed: BTreeMap<String, String>,
    pub dropped: BTreeSet<String>,
    pub retyped: BTreeSet<String>,
    /// What the table's property says before it takes these columns, and after.
    pub follows: Option<String>,
    pub text: String,
}

pub(crate) struct Chunk {
    pub origin: Origin,
    /// With `rows`, they hold only the offsets.
    pub records: Vec<Record>,
    rows: Option<RecordBatch>,
    /// One for each of `rows`, which then need no decoder.
    changes: Vec<Change>,
    pub stated: Option<Arc<Stated>>,
    pub bytes: usize,
}

impl Chunk {
    pub(crate) fn new(origin: Origin, records: Vec<Record>) -> Self {
        let (bytes, changes) = (records.iter().map(size_of_record).sum(), Vec::new());
        Self { origin, bytes, records, rows: None, changes, stated: None }
    }

    pub(crate) fn of_changes(
        origin: Origin,
        stated: Arc<Stated>,
        rows: RecordBatch,
        changes: Vec<Change>,
        first: Offset,
    ) -> Self {
        let record = |index| Record { offset: first + index, ..Record::default() };
        let records = (0..changes.len() as i64).map(record).collect();
        Self {
            origin,
            records,
            bytes: size_of_rows(&rows),
            rows: Some(rows),
            changes,
            stated: Some(stated),
        }
    }

    /// `None` unless it came as changes.
    pub(crate) fn decoded(&self) -> Option<Decoded> {
        let rows = self.rows.clone().filter(|_| self.stated.is_some())?;
        Some(Decoded {
            record_of_row: (0..rows.num_rows() as u32).collect(),
            changes: Some(self.changes.clone()),
            other_keys: rows.clone(),
            rows,
            rejected: Vec::new(),
            ignored_fields: BTreeSet::new(),
            wants_survey: false,
        })
    }

    /// Chunks of about equal size, for a table of so many columns.
    pub(crate) fn cut(
        origin: &Origin,
        records: Vec<Record>,
        rows: Option<RecordBatch>,
        columns: usize,
    ) -> Vec<Self> {
        let row_bytes = rows.as_ref().map_or(0, |it| size_of_rows(it) / it.num_rows().max(1));
        let size = |record: &Record| size_of_record(record) + row_bytes;
        let total: usize = records.iter().map(size).sum();
        let each = total.div_ceil((total / chunk_bytes(columns)).max(1)).max(1);
        let (mut chunks, mut start, mut rest) = (Vec::new(), 0, records.into_iter());
        while rest.len() > 0 {
            let (mut count, mut bytes) = (0, 0);
            while count < rest.len() && bytes < each && count * columns < CHUNK_VALUES {
                (count, bytes) = (count + 1, bytes + size(&rest.as_slice()[count]));
            }
            let records = match count == rest.len() {
                true => std::mem::take(&mut rest).collect(),
                false => rest.by_ref().take(count).collect(),
            };
            let rows = rows.as_ref().map(|rows| rows.slice(start, count));
            chunks.push(Self { records, rows, bytes, ..Self::new(origin.clone(), Vec::new()) });
            start += count;
        }
        chunks
    }

    /// The rows that are in `shape` as they are, and the records that the decoder must read.
    pub(crate) fn parts(&self, shape: &Shape) -> Result<(Option<TypedRows>, Cow<'_, [Record]>)> {
        let Some(rows) = &self.rows else { return Ok((None, Cow::Borrowed(&self.records))) };
        let typed = self.origin.decoder.take_rows(shape, rows);
        let all = || (0..rows.num_rows() as u32).collect();
        let unread = typed.as_ref().map_or_else(all, |typed| typed.doubtful().to_vec());
        Ok((typed, self.records_at(unread)?.into()))
    }

    /// The records that could change `known` in a way that the decoder does not foresee.
    pub(crate) fn sample(&self, known: &Shape) -> Result<Cow<'_, [Record]>> {
        let stated = self.rows.as_ref().map(|_| self.origin.decoder.widen(known, &[]));
        Ok(self.parts(stated.transpose()?.flatten().as_ref().unwrap_or(known))?.1)
    }

    /// Typed rows become JSON objects.
    pub(crate) fn records_at(&self, indexes: Vec<u32>) -> Result<Vec<Record>> {
        let mut records = Vec::from_iter(indexes.iter().map(|i| self.records[*i as usize].clone()));
        if let Some(rows) = self.rows.as_ref().filter(|_| !indexes.is_empty()) {
            let rows = take_record_batch(rows, &UInt32Array::from(indexes));
            let json = JsonRows::with_base64(&rows.or_internal("cannot select rows")?)?;
            for (row, record) in records.iter_mut().enumerate() {
                let mut text = String::new();
                json.write_object(row, &mut text);
                record.value = Some(text.into());
            }
        }
        Ok(records)
    }
}

pub(crate) fn size_of_record(record: &Record) -> usize {
    let headers = record.headers.iter().map(|(_, value)| value);
    [&record.key, &record.value].into_iter().chain(headers).flatten().map(Bytes::len).sum()
}

fn size_of_rows(rows: &RecordBatch) -> usize {
    let size = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0);
    rows.columns().iter().map(size).sum()
}
