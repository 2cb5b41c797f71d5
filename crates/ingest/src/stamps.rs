//! `_version`, and the columns that say where a row came from.
//!
//! A version is a time in nanoseconds whose lowest ten bits name the partition. So it rises with
//! the offset whatever the clocks say, follows record time across partitions, and is unique.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Int32Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Field, TimeUnit};
use frazil_lake::Position;
use frazil_lake::columns::{INGESTED_AT, OFFSET, PARTITION, SOURCE};

use crate::sources;

pub(crate) const UTC: &str = "+00:00";
const STEP: i64 = 1024;
/// Streamed changes lie above this, and what must lose to them below.
const STREAMED: i64 = 1 << 50;
const EARLIER_BAND: i64 = 1 << 42;
const BACKFILLED_BELOW: i64 = STREAMED / 2;
/// A dead letter keeps room for this many rows, in case its replay gives several.
const ROWS_OF_A_DEAD_LETTER: i64 = 64;

pub(crate) struct Versions {
    last: i64,
    lane: i64,
    follows_time: bool,
}

impl Versions {
    /// `last` is the partition's last version, or 0 if it has given none.
    pub(crate) fn new(table: &Position, source: &str, partition: i32, last: i64) -> Self {
        let depth = source.matches(sources::EARLIER).count() as i64;
        let others = table
            .partitions()
            .filter(|(other, ..)| *other != source)
            .map(|(.., at)| at.last_version.0);
        let follows_time = depth == 0 && !sources::is_backfill(source);
        let last = match last {
            // A new source begins above all before it, so that its changes win.
            0 if follows_time => others.fold(STREAMED, i64::max),
            0 if depth == 0 => {
                others.filter(|version| *version < BACKFILLED_BELOW).fold(0, i64::max)
            }
            0 => (STREAMED - depth * EARLIER_BAND).max(BACKFILLED_BELOW),
            last => last,
        };
        let salt = source.bytes().fold(0, |sum, byte| (sum * 31 + i64::from(byte)) % STEP);
        Self { last, lane: (salt + i64::from(partition)).rem_euclid(STEP), follows_time }
    }

    pub(crate) fn last(&self) -> i64 {
        self.last
    }

    pub(crate) fn for_row(&mut self, record_ms: Option<i64>, now_ms: i64) -> i64 {
        let time_ns = record_ms.unwrap_or(now_ms).min(now_ms).saturating_mul(1_000_000);
        let step = (self.last / STEP + 1).max(if self.follows_time { time_ns / STEP } else { 0 });
        self.last = step * STEP + self.lane;
        self.last
    }

    pub(crate) fn for_dead_letter(&mut self, record_ms: Option<i64>, now_ms: i64) -> i64 {
        let version = self.for_row(record_ms, now_ms);
        self.last += (ROWS_OF_A_DEAD_LETTER - 1) * STEP;
        version
    }

    /// The version of row `index` of a replayed record. It stays below the next record's.
    pub(crate) fn replayed(version: i64, index: i64) -> i64 {
        let spaced = index.min(ROWS_OF_A_DEAD_LETTER - 1);
        version + spaced * STEP + (index - spaced)
    }
}

pub(crate) fn origin_fields() -> [Field; 4] {
    [
        Field::new(SOURCE, DataType::Utf8, true),
        Field::new(PARTITION, DataType::Int32, true),
        Field::new(OFFSET, DataType::Int64, true),
        Field::new(INGESTED_AT, DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())), true),
    ]
}

/// `_source` is often the largest column of a batch, so one copy serves many.
pub(crate) struct SourceColumn(StringArray);

impl SourceColumn {
    pub(crate) fn new(source: &str) -> Self {
        Self(StringArray::new_repeated(source, 1))
    }

    fn rows(&mut self, rows: usize) -> ArrayRef {
        if self.0.len() < rows {
            self.0 = StringArray::new_repeated(self.0.value(0), rows);
        }
        Arc::new(self.0.slice(0, rows))
    }
}

pub(crate) fn origin_columns(
    source: &mut SourceColumn,
    partition: i32,
    offsets: Int64Array,
    ingested_ms: i64,
) -> [ArrayRef; 4] {
    let rows = offsets.len();
    [
        source.rows(rows),
        Arc::new(Int32Array::from_value(partition, rows)),
        Arc::new(offsets),
        Arc::new(
            TimestampMicrosecondArray::from_value(ingested_ms * 1000, rows).with_timezone(UTC),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000_000;

    fn versions(source: &str, partition: i32) -> Versions {
        Versions::new(&Position::default(), source, partition, 0)
    }

    #[test]
    fn versions_rise_in_a_partition_whatever_the_clocks_say() {
        let mut versions = versions("p:t", 0);
        let times = [Some(NOW - 5), Some(NOW - 9), None, Some(i64::MAX), Some(i64::MIN), Some(0)];
        let given = times.map(|time| versions.for_row(time, NOW));
        assert!(given.is_sorted_by(|a, b| a < b), "{given:?}");
        assert!(given[5] < (NOW + 1) * 1_000_000, "a record from the future moved the versions");
    }

    #[test]
    fn partitions_follow_record_time_and_never_tie() {
        let at = |partition, time| versions("p:t", partition).for_row(Some(time), NOW);
        assert_ne!(at(0, NOW - 1), at(1, NOW - 1));
        assert!(at(7, NOW - 2) < at(0, NOW - 1));
    }

    #[test]
    fn backfilled_and_earlier_rows_lose_to_any_streamed_one() {
        let first = |source| versions(source, 0).for_row(Some(NOW), NOW);
        let streamed = versions("p:t", 0).for_row(Some(0), NOW);
        assert!(
            [first("p:backfill:f"), first("p:t~earlier~earlier"), first("p:t~earlier"), streamed]
                .is_sorted()
        );
    }
}
