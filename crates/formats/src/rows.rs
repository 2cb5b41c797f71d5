//! Turns records into rows and changes. A record gives all of its rows, or none and a reason.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use frazil_base::{Context, Result};
use sha2::{Digest, Sha256};

use crate::builder::{Pass, StructBuilder};
use crate::envelope::{Envelopes, Event, Message, NEW_KEY_HEADER, OLD_KEY_HEADER};
use crate::fault::{Fault, Outcome};
use crate::json::Members;
use crate::opener::{Opener, Schemas};
use crate::rules::Rules;
use crate::schema::WriterType;
use crate::settings::Tool;
use crate::values::Dialect;
use crate::{AddedKey, Change, LogPlace, Op, Record, Shape};

#[derive(Clone, Debug)]
pub struct Decoded {
    /// The shape's columns, all nullable.
    pub rows: RecordBatch,
    /// For each row, the index of its record. It never falls.
    pub record_of_row: Vec<u32>,
    /// One for each row, for change formats and upserts.
    pub changes: Option<Vec<Change>>,
    /// Has the schema of `rows`, with only key columns set.
    pub other_keys: RecordBatch,
    /// The index of each record that cannot become rows, with the reason.
    pub rejected: Vec<(u32, String)>,
    /// Fields that no column reads.
    pub ignored_fields: BTreeSet<String>,
    /// The records may show something that the shape does not know. If a survey of them changes
    /// the shape, they must be decoded again.
    pub wants_survey: bool,
}

pub(crate) fn decode(
    rules: &Rules,
    schemas: &Schemas,
    shape: &Shape,
    records: &[Record],
) -> Result<Decoded> {
    let present = shape.profile.fields.present();
    let is_expected = |index: &usize| present.find(&shape.columns[*index].field).is_some();
    let mut writer = RowWriter {
        rules,
        shape,
        opener: Opener::new(rules, schemas),
        envelopes: Envelopes::new(rules, shape),
        rows: StructBuilder::top_level(shape, rules, records.len()),
        other_keys: StructBuilder::top_level(shape, rules, 0),
        changes: Vec::new(),
        bound: (None, Dialect::Standard),
        never_null: Vec::new(),
        expected: (0..shape.columns.len()).filter(is_expected).collect(),
        wants_survey: false,
        lacked_document: false,
    };
    writer.bind_anew(None, writer.usual_dialect());
    let mut record_of_row = Vec::with_capacity(records.len());
    let mut rejected = Vec::new();
    let mut just_deleted = None;
    for (index, record) in (0..).zip(records) {
        // Debezium follows each delete with a tombstone, which says nothing new.
        if just_deleted.take() == Some(&record.key) && record.value.is_none() {
            continue;
        }
        let is_deleted_later = || {
            records[index as usize..].iter().any(|it| it.key == record.key && it.value.is_none())
        };
        match writer.write_whole(record) {
            // The document was deleted before the connector looked it up.
            Err(_) if std::mem::take(&mut writer.lacked_document) && is_deleted_later() => {}
            Ok(()) if writer.rows.rows() == record_of_row.len() => {}
            Ok(()) => {
                record_of_row.resize(writer.rows.rows(), index);
                let is_delete = writer.changes.last().is_some_and(|change| change.op == Op::Delete);
                just_deleted = (is_delete && record.value.is_some()).then_some(&record.key);
            }
            Err(fault) => {
                let place = format_args!("the record at offset {}", record.offset);
                rejected.push((index, fault.into_reason().map_err(|error| error.during(place))?));
            }
        }
    }
    let mut ignored_fields = BTreeSet::new();
    let rows = writer.rows.into_batch(&mut ignored_fields).or_internal("building columns")?;
    Ok(Decoded {
        wants_survey: writer.wants_survey || !rejected.is_empty() || has_new_negative(shape, &rows),
        rows,
        other_keys: writer
            .other_keys
            .into_batch(&mut BTreeSet::new())
            .or_internal("building keys")?,
        changes: rules.is_keyed.then_some(writer.changes),
        record_of_row,
        rejected,
        ignored_fields,
    })
}

/// In MySQL it may be an unsigned number that wrapped.
fn has_new_negative(shape: &Shape, rows: &RecordBatch) -> bool {
    let columns = shape.columns.iter().zip(rows.columns());
    let unseen =
        columns.filter(|(column, _)| !shape.profile.doubts.negative.contains(&column.field));
    let mut longs = unseen.filter_map(|(_, values)| values.as_primitive_opt::<Int64Type>());
    shape.profile.dialect == Dialect::Mysql && longs.any(|it| it.values().iter().any(|n| *n < 0))
}

struct RowWriter<'d> {
    rules: &'d Rules,
    shape: &'d Shape,
    opener: Opener<'d>,
    envelopes: Envelopes<'d>,
    rows: StructBuilder<'d>,
    other_keys: StructBuilder<'d>,
    changes: Vec<Change>,
    /// What the columns expect of the next row.
    bound: (Option<Arc<WriterType>>, Dialect),
    /// The columns in which a NULL can only be an unchanged value that has no placeholder.
    never_null: Vec<usize>,
    /// The columns whose fields the source's last row had.
    expected: Vec<usize>,
    wants_survey: bool,
    lacked_document: bool,
}

impl RowWriter<'_> {
    fn write_whole(&mut self, record: &Record) -> Outcome {
        let (rows, other_keys) = (self.rows.rows(), self.other_keys.rows());
        let written =
            if self.rules.is_keyed { self.write_changes(record) } else { self.append(record) };
        if written.is_err() {
            self.rows.truncate(rows);
            self.other_keys.truncate(other_keys);
            self.changes.truncate(rows);
        }
        written
    }

    fn append(&mut self, record: &Record) -> Outcome {
        let Some(payload) = self.opener.value(record)? else {
            return Err(Fault::new(
                "it has no value. To read tombstones as deletes, use upsert-kafka",
            ));
        };
        self.bind(payload.schema.as_ref(), Dialect::Standard);
        match self.rules.excluded.has_nested() {
            true => self.rows.read(&self.rules.excluded.remove_from(&payload.json)?, Pass::Row)?,
            false => self.rows.read(&payload.json, Pass::Row)?,
        }
        self.rows.finish_row(Pass::Row)
    }

    #[inline]
    fn bind(&mut self, schema: Option<&Arc<WriterType>>, dialect: Dialect) {
        let (bound, bound_dialect) = &self.bound;
        if schema.map(Arc::as_ptr) != bound.as_ref().map(Arc::as_ptr) || dialect != *bound_dialect {
            self.bind_anew(schema, dialect);
        }
    }

    fn bind_anew(&mut self, schema: Option<&Arc<WriterType>>, dialect: Dialect) {
        let habits = self.shape.profile.habits(dialect);
        self.rows.bind(schema.map(AsRef::as_ref), habits, Pass::Row);
        self.other_keys.bind(schema.map(AsRef::as_ref), habits, Pass::Key);
        self.bound = (schema.cloned(), dialect);
        let fields = schema.into_iter().flat_map(|schema| schema.described());
        let fields = fields.filter(|(_, it, traits)| !traits.is_optional && it.lacks_placeholder());
        self.never_null = fields.filter_map(|(name, ..)| self.rows.column_of(name)).collect();
    }

    fn usual_dialect(&self) -> Dialect {
        self.rules.settings.tool.map_or(Dialect::Standard, |_| self.shape.profile.dialect)
    }

    fn write_changes(&mut self, record: &Record) -> Outcome {
        let Some(payload) = self.opener.value(record)? else { return self.write_tombstone(record) };
        let message = self.envelopes.read(&payload)?;
        for event in &message.events {
            self.bind(message.schema.as_ref(), message.dialect);
            self.wants_survey |= self.is_news(&message, event);
            match self.shape.added_key() {
                Some(AddedKey::RowHash) => self.write_counted(&message, event)?,
                _ => self.write_event(record, &message, event)?,
            }
        }
        Ok(())
    }

    fn is_news(&self, message: &Message<'_>, event: &Event<'_>) -> bool {
        let profile = &self.shape.profile;
        let is_first_of_its_kind = match event.op {
            Op::Read => !profile.beginning.has_snapshot,
            _ => profile.beginning.first_change_ms.is_none(),
        };
        self.rules.settings.tool == Some(Tool::Debezium)
            && (is_first_of_its_kind
                || message.dialect != profile.dialect
                || message.table.as_ref().is_some_and(|table| !profile.tables.contains_key(table)))
    }

    /// With no key, an update removes one copy of the old row and adds one of the new.
    fn write_counted(&mut self, message: &Message<'_>, event: &Event<'_>) -> Outcome {
        let profile = &self.shape.profile;
        if event.op == Op::Truncate {
            profile.truncated_shard(message.table.as_deref(), false)?;
            self.rows.fill_row();
            self.push_change(message, Op::Truncate, None, None);
            return Ok(());
        }
        // A snapshot that is taken again sends every row again.
        if message.begins_snapshot && profile.tables.len() < 2 {
            self.rows.fill_row();
            self.changes.push(Change {
                event_time_us: message
                    .event_time_ms
                    .and_then(|time| time.saturating_sub(1).checked_mul(1000)),
                sent_ms: message.sent_ms,
                place: Some(LogPlace { log: Some("snapshot".into()), position: 0 }),
                ..Change::new(Op::Truncate)
            });
        }
        let rows = match event.op {
            Op::Update => vec![(Op::Delete, &event.old), (Op::Create, &event.row)],
            op => vec![(op, &event.row)],
        };
        for (op, row) in rows {
            let row = row.as_deref().ok_or_else(|| Fault::new("it has no key, nor its old row"))?;
            self.read_row(row)?;
            self.rows.finish_row(Pass::Row)?;
            self.push_change(message, op, None, Some(self.hash_of(row)?));
        }
        Ok(())
    }

    /// Of the values that a row has had since before its table gained columns.
    fn hash_of(&self, row: &[u8]) -> Outcome<String> {
        let mut members = Members::of(row)?.0;
        members.retain(|(name, _)| !self.rules.hides(name));
        members.sort();
        let mut hash = Sha256::new();
        for (name, value) in members {
            let (first_name, initial) = self.shape.profile.fields.origin_of(&name);
            if value != initial {
                [first_name.as_bytes(), b"\0", value, b"\0"].iter().for_each(|it| hash.update(it));
            }
        }
        Ok(hex::encode(&hash.finalize()[..16]))
    }

    fn read_row(&mut self, row: &[u8]) -> Outcome {
        self.rows.read(row, Pass::Row)?;
        self.wants_survey |= self.expected.iter().any(|index| !self.rows.is_filled(*index));
        Ok(())
    }

    /// Even after an envelope a tombstone must delete: compaction may have removed the delete.
    fn write_tombstone(&mut self, record: &Record) -> Outcome {
        match self.rules.settings.tool {
            Some(Tool::Debezium) if self.shape.key.is_empty() => Ok(()),
            // Before the first row there is nothing to delete.
            None if self.shape.columns.is_empty() => Ok(()),
            Some(Tool::Debezium) | None => {
                self.write_event(record, &Message::default(), &Event::new(Op::Delete, None))
            }
            Some(_) => Err(Fault::new("it has no value")),
        }
    }

    fn write_event(
        &mut self,
        record: &Record,
        message: &Message<'_>,
        event: &Event<'_>,
    ) -> Outcome {
        let (mut op, mut other_key_row) = (event.op, None);
        let shard = self.shard(record, message, op)?;
        match (op, event.row.as_deref()) {
            (Op::Truncate, _) => self.rows.fill_row(),
            // Its delete follows, or the connector would have found it as it finds the others.
            (Op::Update, None) if self.shape.profile.looks_up_documents => return Ok(()),
            (Op::Create | Op::Update | Op::Read, None) => {
                self.lacked_document = true;
                return Err(Fault::new(
                    "it has no document. Set capture.mode=change_streams_update_full on the connector",
                ));
            }
            (Op::Delete, row) => {
                self.write_deleted_key(record, row)?;
                other_key_row = self.other_key_in_header(record, NEW_KEY_HEADER);
            }
            (_, Some(row)) => {
                other_key_row = match &event.old {
                    Some(old) if op == Op::Update && self.changes_key(old, row)? => {
                        op = Op::Create;
                        Some(self.delete_old_key(message, old, row, shard.clone())?)
                    }
                    _ => self.other_key_in_header(record, OLD_KEY_HEADER),
                };
                self.read_row(row)?;
                let is_update = event.op == Op::Update || other_key_row.is_some();
                for &index in self.never_null.iter().filter(|_| is_update) {
                    if self.rows.lacks_value(index) && self.rules.placeholder.is_some() {
                        self.rows.mark_unchanged(index);
                    }
                }
                if self.rows.lacks_key() && (message.may_lack_key || self.rows.has_unchanged()) {
                    self.read_kafka_key(record)?;
                }
                self.rows.finish_row(Pass::Row)?;
            }
        }
        self.push_change(message, op, other_key_row, shard);
        Ok(())
    }

    fn shard(&mut self, record: &Record, message: &Message<'_>, op: Op) -> Outcome<Option<String>> {
        let is_sharded = self.shape.added_key() == Some(AddedKey::Shard);
        if op == Op::Truncate {
            return self.shape.profile.truncated_shard(message.table.as_deref(), is_sharded);
        } else if !is_sharded {
            return Ok(None);
        }
        let shard =
            self.opener.key(record, self.shape)?.and_then(|key| self.rules.shard_in(&key.json));
        shard.map(Some).ok_or_else(|| Fault::new("its key names no shard, and the others do"))
    }

    fn push_change(
        &mut self,
        message: &Message<'_>,
        op: Op,
        other_key_row: Option<u32>,
        added_key: Option<String>,
    ) {
        self.changes.push(Change {
            op,
            event_time_us: message.event_time_ms.and_then(|time| time.checked_mul(1000)),
            sent_ms: message.sent_ms.filter(|_| self.shape.key.is_empty()),
            place: message.place.clone(),
            added_key,
            unchanged: self.rows.take_unchanged(),
            other_key_row,
        });
    }

    /// The Kafka key comes first, since the old row that Debezium sends may hold made-up values.
    fn write_deleted_key(&mut self, record: &Record, row: Option<&[u8]>) -> Outcome {
        if self.shape.key.is_empty() {
            let row =
                row.ok_or_else(|| Fault::new("it deletes a row, but the source has no key"))?;
            self.rows.read(row, Pass::Row)?;
            return self.rows.finish_row(Pass::Key);
        }
        if matches!(self.rules.settings.tool, Some(Tool::Debezium) | None) {
            match (self.read_kafka_key(record), row) {
                (Err(_), Some(_)) => self.rows.truncate(self.rows.rows()),
                (read, _) => read?,
            }
        }
        if let Some(row) = row.filter(|_| self.rows.lacks_key()) {
            self.rows.read(row, Pass::Key)?;
        }
        self.rows.finish_row(Pass::Key)
    }

    /// A key without a schema is encoded like the same columns in the values.
    fn read_kafka_key(&mut self, record: &Record) -> Outcome {
        let Some(key) = self.opener.key(record, self.shape)? else { return Ok(()) };
        let (bound, habits) = (&self.bound.0, self.shape.profile.habits(self.bound.1));
        let Some(schema) = &key.schema else { return self.rows.read(&key.json, Pass::Key) };
        self.rows.bind(Some(schema), habits, Pass::Key);
        let read = self.rows.read(&key.json, Pass::Key);
        self.rows.bind(bound.as_deref(), habits, Pass::Key);
        read
    }

    fn changes_key(&self, old: &[u8], new: &[u8]) -> Outcome<bool> {
        let (old, new) = (Members::of(old)?, Members::of(new)?);
        let is_real =
            |value: &&[u8]| !self.rules.placeholder.as_ref().is_some_and(|p| p.starts(value));
        Ok(self.shape.key_columns().any(|column| {
            let [old, new] = [&old, &new].map(|row| row.find(&column.field).filter(is_real));
            old.zip(new).is_some_and(|(old, new)| old != new)
        }))
    }

    /// Writes the delete that an update of the key implies, and returns the old key's row.
    fn delete_old_key(
        &mut self,
        message: &Message<'_>,
        old: &[u8],
        new: &[u8],
        shard: Option<String>,
    ) -> Outcome<u32> {
        write_key(&mut self.rows, &[old, new])?;
        let new_key = write_key(&mut self.other_keys, &[new])?;
        self.push_change(message, Op::Delete, Some(new_key), shard);
        write_key(&mut self.other_keys, &[old, new])
    }

    /// The link only serves to carry unchanged values over, so a bad one does not cost the row.
    fn other_key_in_header(&mut self, record: &Record, header: &str) -> Option<u32> {
        let header = record.header(header).filter(|_| !self.shape.key.is_empty())?;
        let key = self.opener.header_key(header);
        let rows = self.other_keys.rows();
        write_key(&mut self.other_keys, &[&key.json])
            .inspect_err(|_| self.other_keys.truncate(rows))
            .ok()
    }
}

/// Adds a row with each key column from the first object that has it, and returns its index.
fn write_key(table: &mut StructBuilder<'_>, objects: &[&[u8]]) -> Outcome<u32> {
    let row = table.rows() as u32;
    objects.iter().try_for_each(|object| table.read(object, Pass::Key))?;
    table.finish_row(Pass::Key)?;
    Ok(row)
}
