//! Changes as JSON.
//!
//! Invariant: a `null` is a real NULL. A value that a change does not carry, as in a delete with
//! only its key or an unchanged TOAST column, is left out. An envelope marks the latter as Debezium
//! does, since its readers take a missing member for NULL.

use std::fmt::Write;
use std::str::FromStr;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type, TimestampMicrosecondType};
use frazil_base::{Error, Result};
use frazil_lake::TableKind;
use frazil_lake::columns::{EVENT_TIME, INGESTED_AT, OFFSET, PARTITION, UNCHANGED, is_bookkeeping};
use frazil_query::output::{JsonRows, column_names};
use serde_json::json;

use crate::{Op, Origin};

const UNCHANGED_IN_ENVELOPE: &str = "__debezium_unavailable_value";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// The row's columns beside `_op`.
    #[default]
    Jsonl,
    /// Debezium's envelope, without a schema.
    DebeziumJson,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().replace('-', "_").as_str() {
            "jsonl" | "json" => Ok(Self::Jsonl),
            "debezium_json" => Ok(Self::DebeziumJson),
            _ => Err(Error::invalid(format_args!(
                "{text:?} is not a format for changes. Write jsonl or debezium_json."
            ))),
        }
    }
}

struct Column {
    index: usize,
    name: String,
    /// The name as a JSON string, and a colon.
    label: String,
    /// True of every column where there is no key.
    is_key: bool,
}

/// Writes the changes of one batch.
pub(crate) struct Lines<'a> {
    format: Format,
    origin: &'a Origin,
    changes: &'a RecordBatch,
    ops: Vec<Op>,
    values: JsonRows,
    is_changelog: bool,
    data: Vec<Column>,
    bookkeeping: Vec<Column>,
}

impl<'a> Lines<'a> {
    pub fn new(format: Format, origin: &'a Origin, changes: &'a RecordBatch) -> Result<Self> {
        let (kind, key) = (origin.table.kind(), origin.table.key());
        let has_bookkeeping = kind.is_log() || kind == TableKind::Keyed;
        let is_own = |name: &str| has_bookkeeping && is_bookkeeping(name);
        let column = |(index, name): (usize, String)| {
            let in_source = format == Format::DebeziumJson && is_own(&name);
            let label = if in_source { name.trim_start_matches('_') } else { &name };
            Column {
                index,
                label: format!("{}:", json!(label)),
                is_key: key.is_empty() || key.contains(&name),
                name,
            }
        };
        let columns = column_names(&changes.schema()).into_iter().enumerate().skip(1).map(column);
        let (bookkeeping, data) = columns.partition(|column| is_own(&column.name));
        let values = match format {
            Format::Jsonl => JsonRows::new(changes)?,
            Format::DebeziumJson => JsonRows::with_base64(changes)?,
        };
        let (ops, is_changelog) = (Op::of_each(changes)?, kind == TableKind::Changelog);
        Ok(Self { format, origin, changes, ops, values, is_changelog, data, bookkeeping })
    }

    pub fn op(&self, row: usize) -> Op {
        self.ops[row]
    }

    /// The partition and offset of a row of an append table.
    pub fn record_offset(&self, row: usize) -> Option<(i32, i64)> {
        let changes = (self.origin.table.kind() == TableKind::Append).then_some(self.changes)?;
        let partitions = changes.column_by_name(PARTITION)?.as_primitive_opt::<Int32Type>()?;
        let offsets = changes.column_by_name(OFFSET)?.as_primitive_opt::<Int64Type>()?;
        Some((partitions.value(row), offsets.value(row)))
    }

    /// One JSON object. An `update_before` has none in an envelope, since its update holds it.
    pub fn line(&self, row: usize) -> Option<String> {
        match (self.format, self.op(row)) {
            (Format::Jsonl, _) => Some(self.flat(row)),
            (Format::DebeziumJson, Op::UpdateBefore) => None,
            (Format::DebeziumJson, _) => Some(self.envelope(row)),
        }
    }

    fn flat(&self, row: usize) -> String {
        let mut out = format!(r#"{{"_op":"{}""#, self.op(row).as_str());
        self.write_members(self.carried(row).chain(self.known(row)), row, &mut out);
        out + "}"
    }

    fn envelope(&self, row: usize) -> String {
        let (letter, before, after) = match self.op(row) {
            Op::Insert if self.origin.is_snapshot => ('r', None, Some(row)),
            Op::Insert => ('c', None, Some(row)),
            Op::Update => ('u', None, Some(row)),
            Op::UpdateAfter => ('u', row.checked_sub(1), Some(row)),
            Op::Delete | Op::UpdateBefore => ('d', Some(row), None),
            Op::Truncate => ('t', None, None),
        };
        let name = self.origin.table.name();
        let table = name.name.strip_suffix("_changelog").filter(|_| self.is_changelog);
        let mut out = format!(
            r#"{{"before":{},"after":{},"source":{{"connector":"frazil","schema":{},"table":{}"#,
            self.image(before),
            self.image(after),
            json!(name.namespace),
            json!(table.unwrap_or(&name.name)),
        );
        self.write_members(self.known(row), row, &mut out);
        let _ = write!(out, r#"}},"op":"{letter}","ts_ms":{}}}"#, json!(self.time_ms(row)));
        out
    }

    fn image(&self, row: Option<usize>) -> String {
        let Some(row) = row else { return "null".into() };
        let mut out = String::from("{");
        self.write_members(self.carried(row), row, &mut out);
        if self.is_changelog && self.op(row) != Op::Delete {
            for name in self.unchanged(row) {
                let comma = if out.len() > 1 { "," } else { "" };
                let _ = write!(out, r#"{comma}{}:"{UNCHANGED_IN_ENVELOPE}""#, json!(name));
            }
        }
        out + "}"
    }

    fn write_members<'c>(
        &self,
        columns: impl Iterator<Item = &'c Column>,
        row: usize,
        out: &mut String,
    ) {
        for column in columns {
            if out.len() > 1 {
                out.push(',');
            }
            out.push_str(&column.label);
            self.values.write_value(column.index, row, out);
        }
    }

    /// The table's own columns that have a value in this change.
    fn carried(&self, row: usize) -> impl Iterator<Item = &Column> {
        let (op, unchanged) = (self.op(row), self.unchanged(row));
        self.data.iter().filter(move |column| match op {
            _ if !self.is_changelog => true,
            Op::Truncate => false,
            Op::Delete => column.is_key,
            _ => !unchanged.contains(&column.name),
        })
    }

    fn known(&self, row: usize) -> impl Iterator<Item = &Column> {
        self.bookkeeping
            .iter()
            .filter(move |column| self.changes.column(column.index).is_valid(row))
    }

    fn unchanged(&self, row: usize) -> Vec<String> {
        let names = || {
            let lists = self.changes.column_by_name(UNCHANGED)?.as_list_opt::<i32>()?;
            let names = lists.is_valid(row).then(|| lists.value(row))?;
            Some(names.as_string_opt::<i32>()?.iter().flatten().map(String::from).collect())
        };
        names().unwrap_or_default()
    }

    fn time_ms(&self, row: usize) -> Option<i64> {
        let in_column = |name| {
            let times = self.changes.column_by_name(name)?;
            let times = times.as_primitive_opt::<TimestampMicrosecondType>()?;
            times.is_valid(row).then(|| times.value(row).div_euclid(1000))
        };
        let committed = || self.origin.table.snapshot().map(|snapshot| snapshot.timestamp_ms());
        in_column(EVENT_TIME).or_else(|| in_column(INGESTED_AT)).or_else(committed)
    }
}
