//! Cuts a table's changes into steps.
//!
//! Invariant: a step holds exactly the changes between its start and its `end`. Where the table no
//! longer has them all, the result is `HistoryLost`, never a shorter step.

use frazil_base::{Error, Result, SnapshotId};
use frazil_keyed::{Keeping, Live, LiveScan, changelog_of};
use frazil_lake::catalog::TableName;
use frazil_lake::{Appended, BatchStream, Cursor, Lake, Table, TableKind};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::change::{MEMORY_BYTES, Op, Origin, all_as};
use crate::{Start, difference, log};

/// A step of a table that is read by position ends at the first batch of ingest past this.
const STEP_ROWS: u64 = 200_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamPosition {
    /// Before the current rows, whichever those are when they are read.
    Snapshot,
    After(Cursor),
}

pub struct Step {
    /// Batches whose first column is `_op`; see [`Op`].
    pub changes: BatchStream,
    pub origin: Origin,
    pub end: Cursor,
    /// Whether `end` is the end of the table as the reader last loaded it.
    pub is_last: bool,
}

/// One version of a table, and the way in which its changes are read.
pub struct ChangeReader {
    /// The table that cursors point into: the changelog, where `keyed` is set.
    pub(crate) table: Table,
    pub(crate) keyed: Option<Table>,
    retract: bool,
}

impl ChangeReader {
    pub async fn open(lake: &Lake, name: &TableName, retract: bool) -> Result<Self> {
        let table = lake.existing_table(name).await?;
        match (table.kind(), retract) {
            // Where a change may lose to an earlier one, only the table tells which counted.
            (TableKind::Keyed, false) if !Keeping::of(&table).is_ranked() => {
                let changelog = changelog_of(&table).await?;
                Ok(Self { table: changelog, keyed: Some(table), retract })
            }
            (TableKind::Changelog, true) => Err(Error::invalid(format_args!(
                "{name} is a changelog, which has no rows from before a change. \
                 Read its keyed table with --retract."
            ))),
            _ => Ok(Self { table, keyed: None, retract }),
        }
    }

    /// Sees what was committed since the reader was opened.
    pub async fn reload(&mut self) -> Result<()> {
        let name = self.keyed.as_ref().unwrap_or(&self.table).name();
        *self = Self::open(self.table.lake(), name, self.retract).await?;
        Ok(())
    }

    pub(crate) fn by_position(&self) -> bool {
        self.table.kind().is_log()
    }

    pub async fn place_of(&self, start: Start) -> Result<StreamPosition> {
        let table = &self.table;
        Ok(match start {
            Start::Latest => StreamPosition::After(table.cursor()),
            Start::Snapshot if self.keyed.is_some() => StreamPosition::Snapshot,
            // A fixed place, so that retention cannot move the start under a reader.
            Start::Snapshot | Start::Earliest if self.by_position() => {
                StreamPosition::After(table.earliest_cursor())
            }
            Start::Time(ms) if self.by_position() => {
                StreamPosition::After(log::cursor_at(table, ms).await?)
            }
            Start::Time(ms) if !began_after(table, ms) => {
                StreamPosition::After(table.at_time(ms)?.cursor())
            }
            Start::Snapshot | Start::Earliest | Start::Time(_) => StreamPosition::Snapshot,
        })
    }

    /// The changes that follow `place`. It has no rows if there are none.
    pub async fn step(&self, place: &StreamPosition) -> Result<Step> {
        match (place, &self.keyed) {
            (StreamPosition::Snapshot, Some(keyed)) => live_rows(keyed).await,
            _ => self.step_of_about(STEP_ROWS, place).await,
        }
    }

    pub(crate) async fn step_of_about(&self, rows: u64, place: &StreamPosition) -> Result<Step> {
        if !self.by_position() {
            return self.difference(&self.table, place).await;
        }
        let appended = self.appended(place).await?.first(rows).await?;
        Ok(Step {
            changes: log::changes(&appended)?,
            origin: Origin { table: self.table.clone(), is_snapshot: false },
            end: appended.end().clone(),
            is_last: appended.is_complete(),
        })
    }

    /// The step from `place` that once ended at `end`, with its changes in the same order. Live rows
    /// cannot be pinned: they come as they are now, and then every change since `end`.
    pub(crate) async fn step_again(&self, place: &StreamPosition, end: &Cursor) -> Result<Step> {
        if let (StreamPosition::Snapshot, Some(keyed)) = (place, &self.keyed) {
            return Ok(Step { end: end.clone(), is_last: false, ..live_rows(keyed).await? });
        }
        if !self.by_position() {
            let step = self.difference(&pinned(&self.table, end.snapshot)?, place).await?;
            return Ok(Step { is_last: false, ..step });
        }
        let appended = self.appended(place).await?;
        // Part of that step was handed on, and may be among what was taken out.
        self.table.check_not_retracted(end)?;
        self.table.check_not_erased(end)?;
        if self.table.followed(end).offsets != end.offsets {
            return Err(Error::history_lost(format_args!(
                "table {} was rewound in mid-step",
                self.table.name()
            )));
        }
        Ok(Step {
            changes: log::changes(&appended.ending_at(end))?,
            origin: Origin { table: self.table.clone(), is_snapshot: false },
            end: end.clone(),
            is_last: false,
        })
    }

    pub(crate) async fn difference(&self, table: &Table, place: &StreamPosition) -> Result<Step> {
        let since = match place {
            StreamPosition::Snapshot => &Cursor::default(),
            StreamPosition::After(cursor) => cursor,
        };
        Ok(Step {
            changes: difference::changes(table, since, self.retract).await?,
            origin: Origin {
                table: table.clone(),
                is_snapshot: *place == StreamPosition::Snapshot,
            },
            end: table.cursor(),
            is_last: true,
        })
    }

    pub(crate) async fn appended(&self, place: &StreamPosition) -> Result<Appended> {
        let cursor = self.cursor_of(place);
        self.table.check_not_retracted(&cursor)?;
        self.table.check_not_erased(&cursor)?;
        self.table.appended_since(&cursor).await
    }

    pub(crate) fn cursor_of(&self, place: &StreamPosition) -> Cursor {
        match place {
            StreamPosition::Snapshot => self.table.earliest_cursor(),
            StreamPosition::After(cursor) => cursor.clone(),
        }
    }
}

pub(crate) fn pinned(table: &Table, snapshot: Option<SnapshotId>) -> Result<Table> {
    snapshot.map_or_else(|| Ok(table.clone()), |id| table.at_snapshot(id))
}

fn began_after(table: &Table, time_ms: i64) -> bool {
    let mut snapshots = table.metadata().snapshots();
    let first = snapshots.find(|snapshot| snapshot.parent_snapshot_id().is_none());
    table.snapshot().is_none() || first.is_some_and(|first| first.timestamp_ms() > time_ms)
}

/// A keyed table's rows with its unmerged changes, and the changelog's place just after those.
async fn live_rows(keyed: &Table) -> Result<Step> {
    let live = Live::open(keyed.clone()).await?;
    let columns = (0..live.schema().fields().len()).collect();
    let scan = LiveScan { columns, partitions: 1, memory_bytes: MEMORY_BYTES, keep: None };
    Ok(Step {
        changes: all_as(Op::Insert, stream::iter(live.scan(scan)).flatten().boxed()),
        origin: Origin { table: keyed.clone(), is_snapshot: true },
        end: live.changelog().cursor(),
        is_last: true,
    })
}
