//! Turns records into rows and changes. A record gives all of its rows, or none and a reason.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use frazil_base::{Context, Result};

use crate::cells::{Dialect, Object, Pass};
use crate::decoder::Rules;
use crate::envelope::{Envelopes, Event, Message, NEW_KEY_HEADER, OLD_KEY_HEADER};
use crate::fault::{Fault, Outcome};
use crate::json::Members;
use crate::payload::{Opener, Schemas};
use crate::schema::Source;
use crate::settings::Tool;
use crate::{Record, Shape};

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
    /// Fields that no column reads, and columns in which a value could only be NULL.
    pub ignored_fields: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Create,
    Update,
    /// A row of a snapshot.
    Read,
    /// The row has only its key, unless the source has none.
    Delete,
    /// The row is all nulls.
    Truncate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub op: Op,
    /// When the source committed it.
    pub event_time_ms: Option<i64>,
    /// Its place in the source's log, which orders it against a truncate.
    pub log_position: Option<i64>,
    /// Columns that keep their old value. They are NULL in the row.
    pub unchanged: Vec<u32>,
    /// In a key change, the row of `other_keys` with the new key (on the delete) or the old one.
    pub other_key_row: Option<u32>,
}

pub(crate) fn decode(
    rules: &Rules,
    schemas: &Schemas,
    shape: &Shape,
    records: &[Record],
) -> Result<Decoded> {
    let mut writer = RowWriter {
        rules,
        shape,
        opener: Opener::new(rules, schemas),
        envelopes: Envelopes::new(&rules.settings),
        rows: Object::top_level(shape, rules, records.len()),
        other_keys: Object::top_level(shape, rules, 0),
        changes: Vec::new(),
        bound: (None, Dialect::Standard),
    };
    let mut record_of_row = Vec::with_capacity(records.len());
    let mut rejected = Vec::new();
    let mut just_deleted = None;
    for (index, record) in (0..).zip(records) {
        // Debezium follows each delete with a tombstone, which says nothing new.
        if just_deleted.take() == Some(&record.key) && record.value.is_none() {
            continue;
        }
        match writer.write_whole(record) {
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
    Ok(Decoded {
        rows: writer.rows.into_batch(&mut ignored_fields).or_internal("building columns")?,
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

struct RowWriter<'d> {
    rules: &'d Rules,
    shape: &'d Shape,
    opener: Opener<'d>,
    envelopes: Envelopes<'d>,
    rows: Object<'d>,
    other_keys: Object<'d>,
    changes: Vec<Change>,
    /// What the columns expect of the next row.
    bound: (Option<Arc<Source>>, Dialect),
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
        self.rows.read(&payload.json, Pass::Row)?;
        self.rows.finish_row(Pass::Row)
    }

    #[inline]
    fn bind(&mut self, schema: Option<&Arc<Source>>, dialect: Dialect) {
        let (bound, bound_dialect) = &self.bound;
        if schema.map(Arc::as_ptr) != bound.as_ref().map(Arc::as_ptr) || dialect != *bound_dialect {
            self.rows.bind(schema.map(AsRef::as_ref), dialect, Pass::Row);
            self.other_keys.bind(schema.map(AsRef::as_ref), dialect, Pass::Key);
            self.bound = (schema.cloned(), dialect);
        }
    }

    fn write_changes(&mut self, record: &Record) -> Outcome {
        let Some(payload) = self.opener.value(record)? else { return self.write_tombstone(record) };
        let message = self.envelopes.read(&payload)?;
        for event in &message.events {
            self.bind(message.schema.as_ref(), message.dialect);
            self.write_event(record, &message, event)?;
        }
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
        match (op, event.row) {
            (Op::Truncate, _) => self.rows.fill_row(),
            (Op::Delete, row) => {
                self.write_deleted_key(record, row)?;
                other_key_row = self.other_key_in_header(record, NEW_KEY_HEADER);
            }
            (_, row) => {
                let row = row.unwrap_or(b"{}");
                other_key_row = match &event.old {
                    Some(old) if op == Op::Update && self.changes_key(old, row)? => {
                        op = Op::Create;
                        Some(self.delete_old_key(message, old, row)?)
                    }
                    _ => self.other_key_in_header(record, OLD_KEY_HEADER),
                };
                self.rows.read(row, Pass::Row)?;
                if self.rows.lacks_key() && (message.may_lack_key || self.rows.has_unchanged()) {
                    self.read_kafka_key(record)?;
                }
                self.rows.finish_row(Pass::Row)?;
            }
        }
        self.push_change(message, op, other_key_row);
        Ok(())
    }

    fn push_change(&mut self, message: &Message<'_>, op: Op, other_key_row: Option<u32>) {
        self.changes.push(Change {
            op,
            event_time_ms: message.event_time_ms,
            log_position: message.log_position,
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
        let (bound, dialect) = &self.bound;
        let Some(schema) = &key.schema else { return self.rows.read(&key.json, Pass::Key) };
        self.rows.bind(Some(schema), *dialect, Pass::Key);
        let read = self.rows.read(&key.json, Pass::Key);
        self.rows.bind(bound.as_deref(), *dialect, Pass::Key);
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
    fn delete_old_key(&mut self, message: &Message<'_>, old: &[u8], new: &[u8]) -> Outcome<u32> {
        write_key(&mut self.rows, &[old, new])?;
        let new_key = write_key(&mut self.other_keys, &[new])?;
        self.push_change(message, Op::Delete, Some(new_key));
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
fn write_key(table: &mut Object<'_>, objects: &[&[u8]]) -> Outcome<u32> {
    let row = table.rows() as u32;
    objects.iter().try_for_each(|object| table.read(object, Pass::Key))?;
    table.finish_row(Pass::Key)?;
    Ok(row)
}
