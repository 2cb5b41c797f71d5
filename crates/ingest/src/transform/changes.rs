//! Runs the query over change events, and gives the rows of a changelog.
//!
//! A delete carries only its key, so it skips the query. An update that fails the WHERE becomes a
//! delete. Unchanged TOAST values are followed through the query by lineage.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, ListBuilder, RecordBatch, StringArray,
    StringBuilder, StructArray, TimestampMicrosecondArray, UInt32Array,
};
use arrow::compute::{filter_record_batch, nullif, take};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use frazil_base::{Context, Error, Result};
use frazil_formats::{Change, Op};
use frazil_lake::columns::{
    EVENT_TIME, LOG_NAME, LOG_POSITION, OP, OTHER_KEY, ROW_HASH, UNCHANGED, VERSION,
};

use super::outputs::Output;
use super::rows::batch_of;
use super::{Envelope, Evaluator, Rows, SourceLayout, Transform, UTC};

const FAILED: &str = "cannot assemble changes";

/// Decoded change events, one a row of `rows`.
pub(crate) struct Events<'a> {
    pub rows: &'a RecordBatch,
    pub changes: &'a [Change],
    /// In the value's columns.
    pub other_keys: &'a RecordBatch,
    pub layout: &'a SourceLayout,
    pub envelope: Envelope<'a>,
    /// A create may replace a row, as in `upsert-kafka`.
    pub is_upsert: bool,
}

/// One row of the changelog to be.
struct Entry {
    event: u32,
    op: Op,
    /// Its row in the query's result.
    result: Option<u32>,
    /// The source columns that the event leaves unchanged.
    unchanged: BTreeSet<usize>,
}

impl Transform {
    pub(crate) fn change_fields(key: &[Field]) -> Vec<Field> {
        let optional = |name, data_type| Field::new(name, data_type, true);
        let mut fields = vec![
            optional(OP, DataType::Utf8),
            optional(VERSION, DataType::Int64),
            optional(EVENT_TIME, DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))),
            optional(LOG_NAME, DataType::Utf8),
            optional(LOG_POSITION, DataType::Int64),
            optional(UNCHANGED, DataType::new_list(DataType::Utf8, true)),
        ];
        fields.extend(
            (!key.is_empty()).then(|| optional(OTHER_KEY, DataType::Struct(key.to_vec().into()))),
        );
        fields
    }

    fn has_source_key(&self) -> bool {
        !self.key.is_empty() && self.added_key != Some(ROW_HASH)
    }

    pub(crate) fn apply_to_changes(&self, evaluator: &Evaluator, events: &Events) -> Result<Rows> {
        // With no key, a delete has nothing but its old values to say which row it means.
        let has_values = |op| op != Op::Truncate && (op != Op::Delete || !self.has_source_key());
        let with_values: BooleanArray =
            events.changes.iter().map(|change| Some(has_values(change.op))).collect();
        let result = self.apply(
            evaluator,
            &filter_record_batch(events.rows, &with_values).or_internal(FAILED)?,
        )?;
        let entries = self.entries(events, &with_values, &result.input_rows)?;

        let mut columns = Vec::new();
        for (output, values) in self.outputs.iter().zip(result.batch.columns()) {
            let column =
                match output.lineage.copy_of.filter(|_| self.key.contains(output.field.name())) {
                    Some(source) => output.typed(&taken(
                        events.rows.column(source),
                        entries.iter().map(|e| Some(e.event)),
                    )?)?,
                    None => {
                        let blank: BooleanArray = entries
                            .iter()
                            .map(|e| Some(!output.lineage.reads.is_disjoint(&e.unchanged)))
                            .collect();
                        output.check_computable(&entries)?;
                        nullif(&taken(values, entries.iter().map(|entry| entry.result))?, &blank)
                            .or_internal(FAILED)?
                    }
                };
            output.check_required(&column, &entries)?;
            columns.push((output.field.name().as_str(), column));
        }
        columns.extend(self.describe(events, &entries)?);
        let input_rows = entries.iter().map(|entry| entry.event).collect();
        Ok(Rows { batch: batch_of(columns, entries.len())?, input_rows })
    }

    fn entries(
        &self,
        events: &Events,
        with_values: &BooleanArray,
        passed: &[u32],
    ) -> Result<Vec<Entry>> {
        let mut passed = (0..).zip(passed).peekable();
        let (mut entries, mut queried) = (Vec::with_capacity(events.changes.len()), 0);
        for ((event, change), was_queried) in (0..).zip(events.changes).zip(with_values.values()) {
            let unchanged: BTreeSet<_> =
                change.unchanged.iter().filter_map(|c| events.layout.place_of(*c)).collect();
            let mut entry = Entry { event, op: change.op, result: None, unchanged };
            if was_queried {
                if let Some(column) = self.steps.filtered_by.intersection(&entry.unchanged).next() {
                    return Err(Error::invalid(format_args!(
                        "the WHERE needs {}, and the source left out its unchanged TOAST value. Set \
                         REPLICA IDENTITY FULL on the source table, or filter in a view.",
                        events.rows.schema_ref().field(*column).name()
                    )));
                }
                entry.result =
                    passed.next_if(|(_, row)| **row == queried).map(|(result, _)| result);
                queried += 1;
                if entry.result.is_none() {
                    let is_new = change.op == Op::Create
                        && change.other_key_row.is_none()
                        && !events.is_upsert;
                    if is_new || !self.has_source_key() {
                        continue;
                    }
                    entry.op = Op::Delete;
                }
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    fn describe(
        &self,
        events: &Events,
        entries: &[Entry],
    ) -> Result<Vec<(&'static str, ArrayRef)>> {
        let changes = || entries.iter().map(|entry| &events.changes[entry.event as usize]);
        let Envelope { records, record_of_row, .. } = events.envelope;
        let times = entries.iter().zip(changes()).map(|(entry, change)| {
            let record = &records[record_of_row[entry.event as usize] as usize];
            change.event_time_us.or_else(|| record.timestamp_ms?.checked_mul(1000))
        });
        let mut unchanged = ListBuilder::new(StringBuilder::new());
        for entry in entries {
            let outputs = self.outputs.iter().filter(|output| output.is_unchanged(entry));
            let names: Vec<_> = outputs.map(|output| Some(output.field.name())).collect();
            unchanged.append_option(Some(names).filter(|names| !names.is_empty()));
        }
        let places = || changes().map(|change| change.place.as_ref());
        let mut columns: Vec<(_, ArrayRef)> = vec![
            (
                OP,
                Arc::new(StringArray::from_iter_values(
                    entries.iter().map(|entry| letter(entry.op)),
                )),
            ),
            (EVENT_TIME, Arc::new(TimestampMicrosecondArray::from_iter(times).with_timezone(UTC))),
            (LOG_NAME, Arc::new(StringArray::from_iter(places().map(|it| it?.log.as_deref())))),
            (LOG_POSITION, Arc::new(Int64Array::from_iter(places().map(|it| Some(it?.position))))),
            (UNCHANGED, Arc::new(unchanged.finish())),
        ];
        let added_key = self.added_key.map(|name| {
            let values = changes().map(|change| change.added_key.as_deref());
            (name, Arc::new(StringArray::from_iter(values)) as ArrayRef)
        });
        columns.extend(added_key.clone());
        if !self.key.is_empty() && changes().any(|change| change.other_key_row.is_some()) {
            let rows = changes().map(|change| change.other_key_row).collect();
            columns.push((OTHER_KEY, self.other_keys(events, rows, added_key)?));
        }
        Ok(columns)
    }

    fn other_keys(
        &self,
        events: &Events,
        rows: UInt32Array,
        added_key: Option<(&str, ArrayRef)>,
    ) -> Result<ArrayRef> {
        let part = |output: &Output| {
            let source =
                output.lineage.copy_of.map(|index| events.rows.schema_ref().field(index).name());
            let values = source.and_then(|name| events.other_keys.column_by_name(name));
            let values = output
                .typed(&taken(values.ok_or_else(|| Error::internal(FAILED))?, rows.iter())?)?;
            Ok((Field::new(output.field.name(), values.data_type().clone(), true), values))
        };
        let keys = self.outputs.iter().filter(|output| self.key.contains(output.field.name()));
        // A key changes within its shard.
        let added_key =
            added_key.map(|(name, it)| Ok((Field::new(name, DataType::Utf8, true), it)));
        let (fields, parts): (Vec<_>, _) =
            keys.map(part).chain(added_key).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        Ok(Arc::new(
            StructArray::try_new(Fields::from(fields), parts, rows.nulls().cloned())
                .or_internal(FAILED)?,
        ))
    }
}

impl Output {
    /// A changelog's columns all take NULL, for deletes, so its table cannot check this.
    fn check_required(&self, column: &ArrayRef, entries: &[Entry]) -> Result<()> {
        let lacks_value = |(row, entry): (usize, &Entry)| {
            let is_given =
                entry.result.is_some() && self.lineage.reads.is_disjoint(&entry.unchanged);
            is_given && entry.op != Op::Delete && column.is_null(row)
        };
        if !self.field.is_nullable() && entries.iter().enumerate().any(lacks_value) {
            let name = self.field.name();
            return Err(Error::invalid(format_args!(
                "column {name} is NULL, and the sink forbids that"
            )));
        }
        Ok(())
    }

    fn check_computable(&self, entries: &[Entry]) -> Result<()> {
        let mixes = |entry: &Entry| {
            entry.result.is_some()
                && !self.lineage.reads.is_disjoint(&entry.unchanged)
                && !self.is_unchanged(entry)
        };
        match entries.iter().any(mixes) {
            false => Ok(()),
            true => Err(Error::invalid(format_args!(
                "column {} mixes others with an unchanged TOAST value, which the source left out. Set \
                 REPLICA IDENTITY FULL on the source table, or compute the column in a view.",
                self.field.name()
            ))),
        }
    }

    fn is_unchanged(&self, entry: &Entry) -> bool {
        !entry.unchanged.is_empty()
            && !self.lineage.reads.is_empty()
            && self.lineage.reads.is_subset(&entry.unchanged)
    }
}

fn taken(values: &ArrayRef, rows: impl Iterator<Item = Option<u32>>) -> Result<ArrayRef> {
    let rows: UInt32Array = rows.collect();
    if values.is_empty() {
        return Ok(arrow::array::new_null_array(values.data_type(), rows.len()));
    }
    if rows.null_count() == 0 && rows.values().iter().copied().eq(0..values.len() as u32) {
        return Ok(values.clone());
    }
    take(values, &rows, None).or_internal(FAILED)
}

fn letter(op: Op) -> &'static str {
    match op {
        Op::Create => "c",
        Op::Update => "u",
        Op::Read => "r",
        Op::Delete => "d",
        Op::Truncate => "t",
    }
}
