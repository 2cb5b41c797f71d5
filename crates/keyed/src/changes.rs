//! Typed access to a batch of changelog rows.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, ListArray, RecordBatch,
    StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use frazil_base::{Context, Error, Result};
use frazil_lake::columns::{
    CHANGE, EVENT_TIME, LOG_POSITION, OFFSET, OP, OTHER_KEY, PARTITION, ROW_POSITION, SOURCE,
    UNCHANGED, VERSION,
};
use frazil_lake::{Read, ScanFile, Table};

use crate::history::{Event, Gaps, Op, Origin, Place};
use crate::keys::{KeyId, KeyIndex};
use crate::truncate::Stamp;

pub(crate) struct Changes {
    pub batch: RecordBatch,
    pub sources: StringArray,
    pub partitions: Int32Array,
    pub offsets: Int64Array,
    ops: StringArray,
    versions: Int64Array,
    log_positions: Int64Array,
    times: TimestampMicrosecondArray,
    unchanged: ListArray,
    other_keys: StructArray,
}

impl Changes {
    /// The read that gives such batches, with `more` columns.
    pub fn read<'a>(more: impl IntoIterator<Item = &'a String>) -> Read {
        let mut names = Vec::from_iter([SOURCE, PARTITION, OFFSET].into_iter().chain(CHANGE));
        for name in more {
            if !names.contains(&name.as_str()) {
                names.push(name);
            }
        }
        Read::columns(names)
    }

    pub fn new(batch: RecordBatch) -> Result<Self> {
        Ok(Self {
            sources: typed(&batch, SOURCE)?,
            partitions: typed(&batch, PARTITION)?,
            offsets: typed(&batch, OFFSET)?,
            ops: typed(&batch, OP)?,
            versions: typed(&batch, VERSION)?,
            log_positions: typed(&batch, LOG_POSITION)?,
            times: typed(&batch, EVENT_TIME)?,
            unchanged: typed(&batch, UNCHANGED)?,
            other_keys: typed(&batch, OTHER_KEY)?,
            batch,
        })
    }

    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn filter(self, wanted: &BooleanArray) -> Result<Self> {
        if wanted.true_count() == self.len() {
            return Ok(self);
        }
        Self::new(filter_record_batch(&self.batch, wanted).or_internal("selecting changes")?)
    }

    pub fn other_keys(&self, key: &[String]) -> Result<Vec<ArrayRef>> {
        let column = |name: &String| self.other_keys.column_by_name(name).cloned();
        key.iter().map(|name| column(name).ok_or_else(|| damaged(OTHER_KEY))).collect()
    }

    pub fn has_key_changes(&self) -> bool {
        self.other_keys.null_count() < self.len()
    }

    pub fn is_key_change(&self, row: usize) -> bool {
        self.other_keys.is_valid(row)
    }

    /// Whether a row is the second half of a key change, and needs values of the old key.
    pub fn is_carry(&self, row: usize) -> bool {
        self.is_key_change(row) && self.lacks_values(row)
    }

    fn lacks_values(&self, row: usize) -> bool {
        self.unchanged.is_valid(row) && self.unchanged.value_length(row) > 0
    }

    /// `None` for a TRUNCATE.
    pub fn op(&self, row: usize) -> Option<Op> {
        match self.ops.value(row) {
            "t" => None,
            "d" => Some(Op::Delete),
            "r" => Some(Op::Read),
            _ => Some(Op::Write),
        }
    }

    pub fn stamp(&self, row: usize) -> Stamp {
        let value = |array: &Int64Array| array.is_valid(row).then(|| array.value(row));
        Stamp {
            version: self.versions.value(row),
            log_position: value(&self.log_positions),
            time_us: if self.times.is_valid(row) { self.times.value(row) } else { 0 },
        }
    }
}

/// Makes events of the rows of one batch.
pub(crate) struct EventMaker<'a> {
    changes: &'a Changes,
    /// The columns being folded. Others do not count as unchanged.
    columns: &'a [String],
    other_keys: Vec<(usize, KeyId)>,
    /// Neighbouring changes mostly lack the same columns, and then share one list.
    last_gaps: Arc<Gaps>,
}

impl<'a> EventMaker<'a> {
    pub fn new(
        changes: &'a Changes,
        columns: &'a [String],
        key: &[String],
        index: &KeyIndex,
    ) -> Result<Self> {
        let mut other_keys = Vec::new();
        if changes.has_key_changes() {
            other_keys = index.find(&changes.other_keys(key)?)?;
            other_keys.retain(|(row, _)| changes.is_key_change(*row));
        }
        Ok(Self { changes, columns, other_keys, last_gaps: Arc::default() })
    }

    /// `None` for a TRUNCATE.
    pub fn event(&mut self, row: usize, key: KeyId, origin: Origin, place: Place) -> Option<Event> {
        let Stamp { version, log_position, time_us } = self.changes.stamp(row);
        let (op, gaps) = (self.changes.op(row)?, self.gaps(row));
        Some(Event { key, version, origin, op, place, log_position, time_us, gaps })
    }

    fn gaps(&mut self, row: usize) -> Option<Arc<Gaps>> {
        if !self.changes.lacks_values(row) && !self.changes.is_key_change(row) {
            return None;
        }
        let found = self.other_keys.binary_search_by_key(&row, |(row, _)| *row).ok();
        let other_key = found.map(|index| self.other_keys[index].1);
        let mut gaps = Gaps { unchanged: Vec::new(), other_key };
        if self.changes.lacks_values(row) {
            let (lists, ends) = (&self.changes.unchanged, self.changes.unchanged.value_offsets());
            let names = lists.values().as_string_opt::<i32>()?;
            let column =
                |item: i32| self.columns.iter().position(|c| c == names.value(item as usize));
            gaps.unchanged.extend((ends[row]..ends[row + 1]).filter_map(column));
        }
        if *self.last_gaps != gaps {
            self.last_gaps = Arc::new(gaps);
        }
        Some(self.last_gaps.clone())
    }
}

pub(crate) fn columns_of(batch: &RecordBatch, names: &[String]) -> Result<Vec<ArrayRef>> {
    let column = |name: &String| batch.column_by_name(name).cloned().ok_or_else(|| damaged(name));
    names.iter().map(column).collect()
}

/// The place of a row of a batch that was read with row positions.
pub(crate) fn place_in_file(batch: &RecordBatch, source: usize, row: usize) -> Result<Place> {
    let positions = batch.columns().last().and_then(|last| last.as_primitive_opt::<UInt64Type>());
    let position = positions.ok_or_else(|| damaged(ROW_POSITION))?.value(row);
    let row = u32::try_from(position).or_invalid("a data file has over 4 billion rows")?;
    Ok(Place { source: source as u32, row })
}

/// The bounds of a whole-number column in a file. Unknown ones are as wide as can be.
pub(crate) fn span(table: &Table, file: &ScanFile, column: &str) -> (i64, i64) {
    let bounds = table.column(column).map(|column| file.bounds(column));
    match bounds {
        Ok(bounds) if bounds.nulls == Some(bounds.rows) => (i64::MAX, i64::MIN),
        Ok(bounds) => bounds.integers().unwrap_or((i64::MIN, i64::MAX)),
        Err(_) => (i64::MIN, i64::MAX),
    }
}

pub(crate) fn typed<A: Array + Clone + 'static>(batch: &RecordBatch, name: &str) -> Result<A> {
    let column = batch.column_by_name(name).and_then(|column| column.as_any().downcast_ref());
    column.cloned().ok_or_else(|| damaged(name))
}

fn damaged(column: &str) -> Error {
    Error::needs_repair(format_args!(
        "column {column} is missing or has another type than Frazil gave it. Restore it."
    ))
}
