//! Finds the position that belongs to a snapshot.
//!
//! The newest ancestor that carries one is the truth, so a rollback rewinds it. The table property
//! mirrors the last commit, and counts only where expiry has cut the ancestry.

use frazil_base::stored::Stored;
use frazil_base::{Result, SnapshotId};
use iceberg::spec::{Operation, SnapshotRef, TableMetadata};

use crate::position::{Position, each_offset, offset_of, raise_offset};

/// The key in both the snapshot summary and the table properties.
pub(crate) const POSITION_KEY: &str = "frazil.position";
/// The epoch that a rollback begins is at least this. Any other is a sequence number, far below.
pub(crate) const ROLLBACK_EPOCH: i64 = 1 << 32;

/// `head`, its parent, and so on as far as expiry has left them.
pub(crate) fn ancestors<'a>(
    metadata: &'a TableMetadata,
    head: Option<&'a SnapshotRef>,
) -> impl Iterator<Item = &'a SnapshotRef> {
    let parent = |child: &&SnapshotRef| metadata.snapshot_by_id(child.parent_snapshot_id()?);
    std::iter::successors(head, parent).take(metadata.snapshots().len() + 1)
}

#[derive(Clone)]
pub(crate) enum Found {
    Known(Position),
    /// From the property, though a rollback may lie in the part of the ancestry that has expired.
    Unproven(Position),
    /// A rollback and an expiry together have made the position unknowable.
    Unknown,
}

/// The position of Frazil's last commit, which no rollback rewinds.
pub(crate) fn mirror_in(metadata: &TableMetadata) -> Result<Option<Position>> {
    metadata
        .properties()
        .get(POSITION_KEY)
        .map(|json| Position::from_json(json.as_bytes()))
        .transpose()
}

/// `line` is a snapshot and its ancestors, as far as they are known.
pub(crate) fn position_along<'a>(
    metadata: &TableMetadata,
    mirror: Option<&Position>,
    line: impl IntoIterator<Item = &'a SnapshotRef>,
) -> Result<Found> {
    let mut line = line.into_iter().peekable();
    let is_current = line.peek().map(|head| head.snapshot_id()) == metadata.current_snapshot_id();
    let mut foreign = Vec::new();
    let mut own = None;
    for snapshot in line {
        match snapshot.summary().additional_properties.get(POSITION_KEY) {
            Some(json) => {
                own = Some(Position::from_json(json.as_bytes())?);
                break;
            }
            None => foreign.push(snapshot),
        }
    }

    let mut hidden_writes = None;
    let mut position = match (own, mirror, foreign.last()) {
        (Some(own), ..) => own,
        (None, Some(mirror), Some(oldest)) if oldest.sequence_number() > mirror.first_sequence => {
            let next_in_line = oldest.sequence_number() == mirror.sequence + 1;
            let has_other_parent = parent_of(oldest).is_some_and(|id| id != mirror.snapshot);
            if oldest.sequence_number() < mirror.sequence || (next_in_line && has_other_parent) {
                return Ok(Found::Unknown);
            }
            tracing::debug!("expiry has cut the ancestry, so the property gives the position");
            let follows = parent_of(oldest) == Some(mirror.snapshot);
            hidden_writes = (!follows).then(|| oldest.sequence_number());
            mirror.clone()
        }
        _ => Position::default(),
    };

    let foreign_write = foreign.iter().find(|s| s.summary().operation != Operation::Replace);
    if let Some(sequence) = foreign_write.map(|s| s.sequence_number()).or(hidden_writes) {
        position.epoch = sequence;
    }
    if let Some(mirror) = mirror.filter(|mirror| is_current && mirror.sequence > position.sequence)
    {
        note_rollback(&mut position, mirror, metadata.next_sequence_number());
    }
    Ok(if hidden_writes.is_some() { Found::Unproven(position) } else { Found::Known(position) })
}

fn note_rollback(position: &mut Position, last_committed: &Position, next_sequence: i64) {
    // Two rollbacks with no commit between them differ only in where they lead.
    position.epoch = next_sequence + (position.sequence + 1) * ROLLBACK_EPOCH;
    (position.resumed_at, position.resumed_from) = (next_sequence, position.sequence);
    position.retractions.count = last_committed.retractions.count;
    let (now, before) = (position.offsets(), last_committed.offsets());
    for (source, partition, highest) in
        each_offset(&before).chain(each_offset(&last_committed.rolled_back_from))
    {
        if highest > offset_of(&now, source, partition) {
            raise_offset(&mut position.rolled_back_from, source, partition, highest);
        }
    }
}

pub fn id_of(snapshot: &SnapshotRef) -> SnapshotId {
    SnapshotId(snapshot.snapshot_id())
}

pub fn parent_of(snapshot: &SnapshotRef) -> Option<SnapshotId> {
    snapshot.parent_snapshot_id().map(SnapshotId)
}
