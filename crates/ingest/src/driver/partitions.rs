//! A running copy of a table's position, and all that follows from it for a partition's rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Int32Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use frazil_base::{Offset, Result};
use frazil_lake::{Advance, PartitionPosition, Position, SourceId, Table};

use crate::dead_letters::{Chain, DeadLetter};
use crate::provenance::store_origins;
use crate::transform::UTC;

/// Readers that work in bounded steps can only stop where `_ingested_at` changes.
pub(crate) const ROWS_AN_INSTANT: usize = 100_000;

pub(super) struct Partitions {
    /// The position when the commit began, which every advance starts from.
    pub start: Position,
    running: BTreeMap<(String, i32), Partition>,
}

pub(super) struct Partition {
    pub at: Option<PartitionPosition>,
    /// Not stored yet.
    pub dead_letters: Vec<DeadLetter>,
    /// Nor are these offsets of a replay, each with its record's.
    pub replayed: Vec<(Offset, Offset)>,
    number: i32,
    ingested_ms: i64,
    /// How many rows have that time.
    rows_then: usize,
    /// `_source` is often the largest column of a batch, so one copy serves many.
    source: StringArray,
}

impl Partitions {
    pub fn new(start: Position) -> Self {
        Self { start, running: BTreeMap::new() }
    }

    pub fn get(&mut self, source: &SourceId, number: i32, now_ms: i64) -> &mut Partition {
        self.running.entry((source.to_string(), number)).or_insert_with_key(|(source, _)| {
            let at = self.start.partition(source, number).cloned();
            let ingested_ms = now_ms.max(at.as_ref().map_or(0, |at| at.ingested_ms));
            let source = StringArray::new_repeated(source, 1);
            let (dead_letters, replayed) = Default::default();
            Partition { at, dead_letters, replayed, number, ingested_ms, rows_then: 0, source }
        })
    }

    /// The position names their files, so that the letters exist exactly when the commit does.
    pub async fn store_dead_letters(&mut self, table: &Table) -> Result<()> {
        for ((source, number), partition) in &mut self.running {
            let replayed = std::mem::take(&mut partition.replayed);
            if !replayed.is_empty() {
                store_origins(table, partition.position(), replayed).await?;
            }
            let letters = std::mem::take(&mut partition.dead_letters);
            if !letters.is_empty() {
                Chain::extend(table, source, *number, partition.position(), letters).await?;
            }
        }
        Ok(())
    }

    /// Of the partitions that moved.
    pub fn advances(&self) -> Vec<Advance> {
        let advance = |((source, partition), running): (&(String, i32), &Partition)| {
            let from = self.start.partition(source, *partition).cloned();
            let at = running.at.clone().filter(|at| Some(at) != from.as_ref())?;
            let to = PartitionPosition { ingested_ms: running.ingested_ms, ..at };
            Some(Advance { source: source.clone(), partition: *partition, from, to })
        };
        self.running.iter().filter_map(advance).collect()
    }
}

impl Partition {
    pub fn position(&mut self) -> &mut PartitionPosition {
        self.at.get_or_insert_default()
    }

    /// Takes so many offsets, and gives the first.
    pub fn take_offsets(&mut self, count: usize) -> Offset {
        let at = self.position();
        let first = at.next;
        at.next = first + count as i64;
        first
    }

    /// The columns that say where the next rows came from.
    pub fn origin_columns(&mut self, offsets: Int64Array, now_ms: i64) -> [ArrayRef; 4] {
        let rows = offsets.len();
        if self.rows_then >= ROWS_AN_INSTANT {
            (self.ingested_ms, self.rows_then) = (now_ms.max(self.ingested_ms + 1), 0);
        }
        self.rows_then += rows;
        if self.source.len() < rows {
            self.source = StringArray::new_repeated(self.source.value(0), rows);
        }
        let times = TimestampMicrosecondArray::from_value(self.ingested_ms * 1000, rows);
        [
            Arc::new(self.source.slice(0, rows)),
            Arc::new(Int32Array::from_value(self.number, rows)),
            Arc::new(offsets),
            Arc::new(times.with_timezone(UTC)),
        ]
    }
}
