//! Typed access to a batch of changelog rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, ListArray, RecordBatch,
    StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow::compute::filter_record_batch;
use frazil_base::{Context, Offset, Result, Version};
use frazil_lake::batches::{columns_of, row_positions, typed};
use frazil_lake::columns::{
    CHANGE, EVENT_TIME, LOG_NAME, LOG_POSITION, OFFSET, OP, OTHER_KEY, PARTITION, SHARD, SOURCE,
    UNCHANGED, VERSION,
};
use frazil_lake::schema::arrow_type;
use frazil_lake::{Amendment, KeyId, KeyIndex, Read, ScanFile, Table};

use crate::fold::{Event, Gaps, Op, Origin, Rank, RowId, Truncation};
use crate::keeping::{Keeping, Merits};

/// What a change costs besides its values: its event and its old row's, and its key in the index.
pub(crate) const BYTES_PER_CHANGE: usize = 280;

pub(crate) struct Changes {
    pub batch: RecordBatch,
    sources: StringArray,
    partitions: Int32Array,
    pub offsets: Int64Array,
    ops: StringArray,
    versions: Int64Array,
    /// Checksums of names. Empty where no log has one.
    logs: Vec<u32>,
    log_positions: Int64Array,
    times: TimestampMicrosecondArray,
    shards: Option<StringArray>,
    unchanged: ListArray,
    other_keys: StructArray,
}

impl Changes {
    /// The columns of such batches, and `more`.
    pub fn columns<'a>(
        changelog: &'a Table,
        more: impl IntoIterator<Item = &'a String>,
    ) -> Vec<&'a str> {
        let mut names =
            Vec::from_iter([SOURCE, PARTITION, OFFSET, SHARD].into_iter().chain(CHANGE));
        names.retain(|name| ![LOG_NAME, SHARD].contains(name) || changelog.column(name).is_ok());
        let mut taken = BTreeSet::from_iter(names.iter().copied());
        let order_by =
            Keeping::of(changelog).order_by.and_then(|name| changelog.column(&name).ok());
        let more = more.into_iter().chain(order_by.map(|column| &column.name));
        names.extend(more.map(String::as_str).filter(|name| taken.insert(*name)));
        names
    }

    pub fn read<'a>(changelog: &'a Table, more: impl IntoIterator<Item = &'a String>) -> Read {
        Read::columns(Self::columns(changelog, more))
    }

    pub fn new(batch: RecordBatch) -> Result<Self> {
        let names = batch.column_by_name(LOG_NAME).filter(|it| it.null_count() < it.len());
        let names = names.map(|_| typed::<StringArray>(&batch, LOG_NAME)).transpose()?;
        let mut last = ("", 0);
        let logs = names.iter().flatten().map(|name| {
            let name = name.unwrap_or_default();
            if name != last.0 {
                last = (name, crc32fast::hash(name.as_bytes()));
            }
            last.1
        });
        Ok(Self {
            sources: typed(&batch, SOURCE)?,
            partitions: typed(&batch, PARTITION)?,
            offsets: typed(&batch, OFFSET)?,
            ops: typed(&batch, OP)?,
            versions: typed(&batch, VERSION)?,
            logs: logs.collect(),
            log_positions: typed(&batch, LOG_POSITION)?,
            times: typed(&batch, EVENT_TIME)?,
            shards: shards_in(&batch).cloned(),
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
        let (fields, columns, _) = self.other_keys.clone().into_parts();
        let fields = fields.iter().map(|field| field.name()).zip(columns);
        columns_of(&RecordBatch::try_from_iter(fields).or_internal(OTHER_KEY)?, key)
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
        Op::of(self.ops.value(row))
    }

    pub fn rank(&self, row: usize) -> Rank {
        Rank {
            version: Version(self.versions.value(row)),
            log: self.logs.get(row).copied().unwrap_or(0),
            log_position: self.log_positions.is_valid(row).then(|| self.log_positions.value(row)),
            time_us: if self.has_time(row) { self.times.value(row) } else { 0 },
        }
    }

    pub fn has_time(&self, row: usize) -> bool {
        self.times.is_valid(row)
    }

    /// The source, the partition and the offset.
    pub fn origin(&self, row: usize) -> (&str, i32, Offset) {
        (self.sources.value(row), self.partitions.value(row), Offset(self.offsets.value(row)))
    }

    /// Each with its row and its shard.
    pub fn truncations(&self) -> impl Iterator<Item = (usize, Option<String>, Truncation)> {
        (0..self.len()).filter(|row| self.op(*row).is_none()).map(|row| {
            let ((source, partition, _), rank) = (self.origin(row), self.rank(row));
            let truncation = Truncation { source: source.to_owned(), partition, rank };
            (row, self.shard(row).map(str::to_owned), truncation)
        })
    }

    pub fn carries(&self) -> Result<Self> {
        let wanted = Vec::from_iter((0..self.len()).map(|row| self.is_carry(row)));
        Self::new(self.batch.clone())?.filter(&wanted.into())
    }

    pub fn shard(&self, row: usize) -> Option<&str> {
        self.shards.as_ref().filter(|shards| shards.is_valid(row)).map(|shards| shards.value(row))
    }
}

pub(crate) fn shards_in(batch: &RecordBatch) -> Option<&StringArray> {
    batch.column_by_name(SHARD)?.as_string_opt()
}

/// Makes events of the rows of one batch.
pub(crate) struct EventMaker<'a> {
    changes: &'a Changes,
    /// The columns being folded. Others do not count as unchanged.
    columns: &'a [String],
    other_keys: Vec<(usize, KeyId)>,
    /// Neighbouring changes mostly lack the same columns, and then share one list.
    last_gaps: Arc<Gaps>,
    merits: Merits,
}

impl<'a> EventMaker<'a> {
    pub fn new(
        changes: &'a Changes,
        columns: &'a [String],
        key: &[String],
        index: &KeyIndex,
        keeping: &Keeping,
    ) -> Result<Self> {
        let mut other_keys = Vec::new();
        if changes.has_key_changes() {
            other_keys = index.find(&changes.other_keys(key)?)?;
            other_keys.retain(|(row, _)| changes.is_key_change(*row));
        }
        let merits = keeping.merits(&changes.batch)?;
        Ok(Self { changes, columns, other_keys, last_gaps: Arc::default(), merits })
    }

    /// `None` for a TRUNCATE.
    pub fn event(&mut self, row: usize, key: KeyId, origin: Origin, id: RowId) -> Option<Event> {
        let (op, gaps) = (self.changes.op(row)?, self.gaps(row));
        let mut event =
            Event::new(key, self.changes.rank(row), origin, op, id).with_merit(self.merits.of(row));
        event.gaps = gaps;
        if op != Op::Write && event.log_position.is_none() {
            event.amendment = Amendment::of(self.changes.sources.value(row));
        }
        Some(event)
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
            let column = |item: i32| {
                let name = names.value(item as usize);
                self.columns.iter().position(|column| column == name)
            };
            gaps.unchanged.extend((ends[row]..ends[row + 1]).filter_map(column));
        }
        if *self.last_gaps != gaps {
            self.last_gaps = Arc::new(gaps);
        }
        Some(self.last_gaps.clone())
    }
}

pub(crate) fn key_index(changelog: &Table, key: &[String]) -> Result<KeyIndex> {
    let key_type = |name: &String| arrow_type(&changelog.column(name)?.field_type);
    KeyIndex::new(key.iter().map(key_type).collect::<Result<_>>()?)
}

pub(crate) fn may_have_key_changes(table: &Table, file: &ScanFile, key: &[String]) -> bool {
    let other_key = table.schema().field_by_name(&format!("{OTHER_KEY}.{}", key[0]));
    table.column(OTHER_KEY).is_ok()
        && other_key.is_none_or(|column| file.bounds(column).nulls != Some(file.rows()))
}

/// A row of a batch that was read with row positions.
pub(crate) fn row_in_file(batch: &RecordBatch, input: usize, row: usize) -> Result<RowId> {
    RowId::new(input, row_positions(batch)?[row])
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
