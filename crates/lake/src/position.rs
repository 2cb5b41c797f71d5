//! How far a table has read its inputs. The position is committed with the rows, and is the only
//! record of progress that correctness depends on.

use std::collections::BTreeMap;

use frazil_base::stored::Stored;
use frazil_base::{Offset, SnapshotId, Version};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Retractions, SourceId};

/// An offset for each partition of each source.
pub type Offsets = BTreeMap<String, BTreeMap<i32, Offset>>;

/// The offset of a partition, or 0 where none is recorded.
pub fn offset_of(offsets: &Offsets, source: &str, partition: i32) -> Offset {
    offsets
        .get(source)
        .and_then(|partitions| partitions.get(&partition))
        .copied()
        .unwrap_or_default()
}

/// Raises the offset of a partition to at least `offset`.
pub fn raise_offset(offsets: &mut Offsets, source: &str, partition: i32, offset: Offset) {
    let known = offsets.entry(source.to_owned()).or_default().entry(partition).or_insert(offset);
    *known = offset.max(*known);
}

pub fn each_offset(offsets: &Offsets) -> impl Iterator<Item = (&str, i32, Offset)> {
    offsets.iter().flat_map(|(source, partitions)| {
        partitions.iter().map(move |(partition, offset)| (source.as_str(), *partition, *offset))
    })
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    #[serde(skip_serializing_if = "is_default")]
    pub sources: BTreeMap<String, BTreeMap<i32, PartitionPosition>>,
    /// How far this table has read other tables.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: BTreeMap<String, Cursor>,
    /// A step's own small state.
    #[serde(skip_serializing_if = "is_default")]
    pub state: BTreeMap<String, String>,
    /// One past the highest offset that retention removed from each partition.
    #[serde(skip_serializing_if = "is_default")]
    pub floor: Offsets,
    /// One past the highest offset of each partition whose rows damage took for good, and the
    /// sequence number of the repair that found so.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: Offsets,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) lost_at: i64,
    /// The highest `next` ever committed, for the partitions that a rollback left below it.
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_back_from: Offsets,
    /// Changes whenever rows changed in a way that offsets do not show: another engine's write,
    /// a rollback, or retention.
    #[serde(skip_serializing_if = "is_default")]
    pub epoch: i64,
    /// Follows `epoch` for as long as only Frazil's own commits have moved that.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) own_epoch: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub retractions: Retractions,
    /// Ingest waits until then, so that a rewind or a rebuild can commit. It is only a courtesy.
    #[serde(skip_serializing_if = "is_default")]
    pub paused_until_ms: i64,
    /// When the last [barrier](crate::Rewrite::is_barrier) was committed.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) barrier_ms: i64,
    /// What rewinds have added to the time in each new `_version`.
    #[serde(skip_serializing_if = "is_default")]
    pub version_shift: i64,
    /// The id of the list of what was erased, and must not be read again.
    #[serde(skip_serializing_if = "is_default")]
    pub erasures: Option<String>,
    /// When that list was committed.
    #[serde(skip_serializing_if = "is_default")]
    pub erasure_began_ms: i64,
    /// When erased rows last left the table. A file that is older and unreachable may hold some.
    #[serde(skip_serializing_if = "is_default")]
    pub erased_ms: i64,
    /// The first sequence number after the last rollback, or that of the last barrier. A reader's
    /// older one may be of a line of snapshots that was abandoned.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) resumed_at: i64,
    /// The sequence number that the last rollback led to.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) resumed_from: i64,
    /// The sequence numbers of the first and of this commit by Frazil, and this one's snapshot.
    pub(crate) first_sequence: i64,
    pub(crate) sequence: i64,
    pub(crate) snapshot: SnapshotId,
}

impl Stored for Position {
    const NAME: &'static str = "table position";
    const FORMAT: u32 = 2;
}

impl Position {
    pub fn partition(&self, source: &str, partition: i32) -> Option<&PartitionPosition> {
        self.sources.get(source)?.get(&partition)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&str, i32, &PartitionPosition)> {
        self.sources.iter().flat_map(|(source, partitions)| {
            partitions.iter().map(move |(partition, at)| (source.as_str(), *partition, at))
        })
    }

    pub fn source_ids(&self) -> impl Iterator<Item = SourceId> {
        self.sources.keys().filter_map(|source| source.parse().ok())
    }

    /// Whether another engine may ever have changed the rows, or rolled them back.
    pub fn has_foreign_changes(&self) -> bool {
        self.epoch != self.own_epoch
    }

    /// Differs between two positions that a rollback or a barrier separates.
    pub fn last_rollback(&self) -> (i64, i64) {
        (self.resumed_at, self.resumed_from)
    }

    /// The next offset of every partition.
    pub fn offsets(&self) -> Offsets {
        let mut offsets = Offsets::new();
        for (source, partition, at) in self.partitions() {
            raise_offset(&mut offsets, source, partition, at.next);
        }
        offsets
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionPosition {
    /// The first offset that the table does not cover.
    pub next: Offset,
    /// The lowest offset that it covers.
    #[serde(skip_serializing_if = "is_default")]
    pub first: Offset,
    /// When the last batch was written. It never falls, so `_ingested_at` follows the offsets.
    pub ingested_ms: i64,
    /// The newest record time seen.
    #[serde(skip_serializing_if = "is_default")]
    pub newest_ms: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_version: Version,
    /// Offsets that never arrived, such as transaction markers and compacted records.
    #[serde(skip_serializing_if = "is_default")]
    pub gaps: u64,
    /// Bad records passed under `bad_data = 'drop'`.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped: u64,
    /// How many dead letters this partition ever had, and the id of the newest file of them.
    #[serde(skip_serializing_if = "is_default")]
    pub dead_letters: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub dead_letter_file: Option<String>,
    /// Of a replay: the id of the newest file that says which records its rows came from.
    #[serde(skip_serializing_if = "is_default")]
    pub origins_file: Option<String>,
    /// What else the source needs to find its place, such as a fingerprint of a file.
    #[serde(skip_serializing_if = "is_default")]
    pub mark: Option<String>,
}

/// A reader's place in a table. The default is before everything that the table holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    pub table: Option<Uuid>,
    /// The snapshot last read in full.
    #[serde(skip_serializing_if = "is_default")]
    pub snapshot: Option<SnapshotId>,
    /// Files up to this sequence number hold nothing new. It advances only on catching up.
    pub sequence: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub offsets: Offsets,
    #[serde(skip_serializing_if = "is_default")]
    pub epoch: i64,
    /// How many of the table's [`Retractions`] came before it.
    #[serde(skip_serializing_if = "is_default")]
    pub retractions: u32,
    /// Set while catching up in steps, so that a step skips the files that earlier ones finished.
    #[serde(skip_serializing_if = "is_default")]
    pub partial: Option<PartialRead>,
}

/// In files up to `sequence`, every row ingested up to `ingested_micros` has been read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartialRead {
    pub sequence: i64,
    pub ingested_micros: i64,
}
