//! What the driver asks of an input. The inputs themselves are in `sources`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use frazil_base::{Offset, Result};
use frazil_formats::{Change, Record};
use frazil_lake::{Cursor, Position, SourceId};

use crate::chunk::{Origin, Stated};
use crate::dead_letters::DeadLetter;
use crate::ledger::Ledger;

/// Gives batches past a position. It knows nothing of the tables that it feeds, or of commits.
#[async_trait]
pub(crate) trait Source: Send {
    /// Its identity in each table that it feeds, in the order of the driver's routes.
    fn ids(&self) -> Vec<SourceId>;

    /// Goes to just past `position`: at first, after [`Then::Seek`], and when another run has moved
    /// a position first. With several tables, it holds what each has of this source.
    async fn seek(&mut self, position: &Position) -> Result<()>;

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)>;

    /// Just before a commit: what to store with the batches polled since the last one.
    async fn checkpoint(&mut self) -> Result<Vec<(SourceId, Move)>> {
        Ok(Vec::new())
    }

    /// Every table has committed all that was polled. A preview acknowledges nothing.
    async fn acknowledge(&mut self, _position: &Position, _is_last: bool) -> Result<()> {
        Ok(())
    }
}

/// What may follow a poll.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Then {
    /// Another poll: the source cannot resume from here.
    More,
    MayCommit,
    /// A commit, and then a seek.
    Seek,
    End,
}

pub(crate) struct SourceBatch {
    pub origin: Origin,
    pub content: Content,
}

pub(crate) enum Content {
    /// No records. The table is to exist all the same.
    Columns,
    /// Read from the position onwards, in order of offset. What it covers is dropped.
    Pulled(Vec<Record>),
    /// Handed over by a trigger, which may have moved on without the table.
    Pushed(Vec<Record>),
    /// All new, and to be numbered from the position.
    Unnumbered(Vec<Record>),
    /// The same for typed rows.
    Rows(RecordBatch),
    /// The same for changes, one a row. An `other_key_row` is one of these rows.
    Changes(Arc<Stated>, RecordBatch, Vec<Change>),
    Letters(Vec<DeadLetter>),
}

/// A change of position that no record shows.
pub(crate) enum Move {
    /// Gives a position to a partition that has none, so that a later loss to retention shows.
    Begin { partition: i32, next: Offset },
    /// Passes offsets that the log has no records for. Otherwise their removal by retention would
    /// look like a loss.
    Pass { partition: i32, next: Offset },
    /// What else the source needs to find its place.
    Mark { partition: i32, mark: String },
    /// A mark of partition 0 that is too large for the position, which then only names it.
    Ledger(Ledger),
    /// The place in a table that is read.
    Cursor { from: Option<Box<Cursor>>, to: Box<Cursor> },
    /// The commit holds only while this other source has no position, nor any after a reset.
    Unless(SourceId),
}
