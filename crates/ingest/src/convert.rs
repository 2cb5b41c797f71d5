//! Turns records into rows. It is pure CPU work, so several chunks run at once.
//!
//! When a step fails, the rows are halved until the failing ones stand alone. Their records become
//! dead letters whole, and the rest go on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::Int64Type;
use frazil_base::{Context, Error, ErrorKind, Result, Version};
use frazil_formats::{Change, Decoded, Op, Shape};
use frazil_keyed::DroppedChanges;
use frazil_lake::Table;
use frazil_lake::columns::VERSION;

use crate::chunk::Chunk;
use crate::transform::{Envelope, Evaluator, Events, Rows, SourceLayout, Transform};

pub(crate) const MAY_RESURRECT: &str = "the changelog has dropped a delete that may have come after \
    this record, so it could bring back a deleted row or delete a newer one. Discard it. Then snapshot \
    the row again at its source, or DELETE it if it is gone there";
const FAILED: &str = "cannot join rows";

/// How one shape of a source becomes rows.
pub(crate) struct Plan {
    pub shape: Shape,
    /// The present name for each that a column of the table had.
    pub renamed: BTreeMap<String, String>,
    pub layout: SourceLayout,
    /// `None` while no record has shown a column.
    pub transform: Option<Transform>,
    pub is_keyed: bool,
    pub is_keyed_by_sink: bool,
    pub is_upsert: bool,
    /// The first changes will show whether the source has a key.
    pub awaits_key: bool,
}

#[derive(Default)]
pub(crate) struct Converted {
    pub rows: Option<RecordBatch>,
    pub record_of_row: Vec<u32>,
    pub rejected: BTreeMap<u32, String>,
    /// By record: the times that count in the place of Kafka's.
    pub sent_ms: BTreeMap<u32, i64>,
    pub ignored_fields: BTreeSet<String>,
    /// A TRUNCATE that the source gave no place in its log.
    pub has_unplaced_truncate: bool,
}

impl Plan {
    /// `None` if the records may show something that the plan does not know.
    pub(crate) fn convert_if_known(
        &self,
        chunk: &Chunk,
        table: &Table,
        now_ms: i64,
    ) -> Result<Option<Converted>> {
        if chunk.stated.is_some() {
            return self.convert(chunk, table, now_ms).map(Some);
        }
        let (decoder, shape) = (&chunk.origin.decoder, &self.shape);
        let (typed, records) = chunk.parts(shape)?;
        let Ok(None) = decoder.widen(shape, &records) else { return Ok(None) };
        let Ok(decoded) = decoder.decode(shape, &records) else { return Ok(None) };
        if decoded.wants_survey && decoder.survey(shape, &records)?.is_some() {
            return Ok(None);
        }
        self.convert_decoded(chunk, decoded.joined_with(typed)?, table, now_ms).map(Some)
    }

    /// The rows are made to fit the table.
    pub(crate) fn convert(&self, chunk: &Chunk, table: &Table, now_ms: i64) -> Result<Converted> {
        if let Some(decoded) = chunk.decoded() {
            return self.convert_decoded(chunk, decoded, table, now_ms);
        }
        let (typed, records) = chunk.parts(&self.shape)?;
        let decoded = chunk.origin.decoder.decode(&self.shape, &records)?;
        self.convert_decoded(chunk, decoded.joined_with(typed)?, table, now_ms)
    }

    fn convert_decoded(
        &self,
        chunk: &Chunk,
        mut decoded: Decoded,
        table: &Table,
        now_ms: i64,
    ) -> Result<Converted> {
        if self.is_keyed && decoded.changes.is_none() {
            if self.transform.as_ref().is_some_and(|it| it.added_key.is_some()) {
                return Err(Error::invalid(
                    "the table has shards or no key, and only changes can say where a row belongs. \
                     Have the source send the rows with a snapshot.",
                ));
            }
            // A row that the query leaves out then deletes nothing.
            let op = if self.is_keyed_by_sink { Op::Create } else { Op::Read };
            decoded.changes = Some(vec![Change::new(op); decoded.record_of_row.len()]);
        }
        let is_unplaced = |change: &Change| change.op == Op::Truncate && change.place.is_none();
        let changes = decoded.record_of_row.iter().zip(decoded.changes.iter().flatten());
        let mut converted = Converted {
            sent_ms: changes.filter_map(|(record, it)| Some((*record, it.sent_ms?))).collect(),
            rejected: std::mem::take(&mut decoded.rejected).into_iter().collect(),
            ignored_fields: std::mem::take(&mut decoded.ignored_fields),
            has_unplaced_truncate: decoded.changes.iter().flatten().any(is_unplaced),
            ..Converted::default()
        };
        let Some(transform) = &self.transform else {
            let reason = "the record has no field with a value, and the source has no columns yet";
            let is_truncate = |row: usize| {
                decoded.changes.as_ref().is_some_and(|changes| changes[row].op == Op::Truncate)
            };
            let records =
                decoded.record_of_row.iter().enumerate().filter(|(row, _)| !is_truncate(*row));
            converted.rejected.extend(records.map(|(_, record)| (*record, reason.to_owned())));
            return Ok(converted);
        };
        let evaluator = transform.evaluator(now_ms)?;
        let work =
            Work { plan: self, transform, evaluator: &evaluator, chunk, decoded: &decoded, table };
        let mut batches = Vec::new();
        work.isolate(0..decoded.record_of_row.len(), &mut batches, &mut converted)?;
        converted.keep_whole_records(batches)?;
        Ok(converted)
    }
}

struct Work<'a> {
    plan: &'a Plan,
    transform: &'a Transform,
    evaluator: &'a Evaluator,
    chunk: &'a Chunk,
    decoded: &'a Decoded,
    table: &'a Table,
}

impl Work<'_> {
    fn isolate(
        &self,
        rows: Range<usize>,
        batches: &mut Vec<RecordBatch>,
        converted: &mut Converted,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let records = &self.decoded.record_of_row[rows.clone()];
        match self.run(rows.clone()) {
            Ok(Rows { batch, input_rows }) => {
                converted.record_of_row.extend(input_rows.iter().map(|row| records[*row as usize]));
                batches.push(batch);
            }
            // Only a value that does not fit is the record's fault.
            Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
            Err(error) if rows.len() == 1 => {
                converted.rejected.entry(records[0]).or_insert_with(|| error.to_string());
            }
            Err(_) => {
                let middle = rows.start + rows.len() / 2;
                self.isolate(rows.start..middle, batches, converted)?;
                self.isolate(middle..rows.end, batches, converted)?;
            }
        }
        Ok(())
    }

    fn run(&self, range: Range<usize>) -> Result<Rows> {
        let Self { plan, chunk, decoded, .. } = self;
        let envelope = Envelope {
            topic: &chunk.origin.topic,
            partition: chunk.origin.partition,
            records: &chunk.records,
            record_of_row: &decoded.record_of_row[range.clone()],
        };
        let input = plan.layout.rows(&decoded.rows.slice(range.start, range.len()), envelope)?;
        let mut rows = match &decoded.changes {
            None => self.transform.apply(self.evaluator, &input)?,
            Some(changes) => {
                let (layout, other_keys, is_upsert) =
                    (&plan.layout, &decoded.other_keys, plan.is_upsert);
                let events = Events {
                    rows: &input,
                    changes: &changes[range],
                    other_keys,
                    layout,
                    envelope,
                    is_upsert,
                };
                self.transform.apply_to_changes(self.evaluator, &events)?
            }
        };
        rows.batch = self.table.fit(&rows.batch)?;
        Ok(rows)
    }
}

impl Converted {
    /// Joins the pieces, without the other rows of a record that has a rejected one.
    fn keep_whole_records(&mut self, mut batches: Vec<RecordBatch>) -> Result<()> {
        let rows = match batches.len() {
            0 => return Ok(()),
            1 => batches.remove(0),
            _ => concat_batches(batches[0].schema_ref(), &batches).or_internal(FAILED)?,
        };
        self.rows = Some(self.without_rejected(rows)?);
        Ok(())
    }

    pub(crate) fn without_rows(&mut self, goes: &[bool]) -> Result<()> {
        let stays = BooleanArray::from_iter(goes.iter().map(|goes| Some(!goes)));
        let rows = self.rows.take().map(|rows| filter_record_batch(&rows, &stays));
        self.rows = rows.transpose().or_internal(FAILED)?;
        let mut goes = goes.iter();
        self.record_of_row.retain(|_| goes.next() == Some(&false));
        Ok(())
    }

    /// These records give neither rows nor dead letters.
    pub(crate) fn leave_out(&mut self, records: &BTreeSet<u32>) -> Result<()> {
        self.rejected.extend(records.iter().map(|record| (*record, String::new())));
        self.rows = self.rows.take().map(|rows| self.without_rejected(rows)).transpose()?;
        self.rejected.retain(|record, _| !records.contains(record));
        Ok(())
    }

    fn without_rejected(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        if self.rejected.is_empty() {
            return Ok(rows);
        }
        let is_kept = |record: &u32| !self.rejected.contains_key(record);
        let kept: BooleanArray = self.record_of_row.iter().map(|it| Some(is_kept(it))).collect();
        self.record_of_row.retain(is_kept);
        filter_record_batch(&rows, &kept).or_internal(FAILED)
    }

    /// Takes out of `changes` the records that come too late, and gives the version of each.
    pub(crate) fn reject_late(
        &mut self,
        changes: &mut RecordBatch,
        dropped: &DroppedChanges,
    ) -> Result<BTreeMap<u32, Version>> {
        let late = dropped.too_late(changes)?;
        let versions =
            changes.column_by_name(VERSION).and_then(|it| it.as_primitive_opt::<Int64Type>());
        let Some(versions) = versions.filter(|_| !late.is_empty()) else {
            return Ok(BTreeMap::new());
        };
        let late =
            late.iter().rev().map(|row| (self.record_of_row[*row], Version(versions.value(*row))));
        let late = BTreeMap::from_iter(late);
        self.rejected.extend(late.keys().map(|record| (*record, MAY_RESURRECT.to_owned())));
        *changes = self.without_rejected(changes.clone())?;
        Ok(late)
    }
}
