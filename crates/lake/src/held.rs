//! Snapshots that have expired while a reader holds them.
//!
//! Iceberg could keep one only with every snapshot after it, which has no bound. So it moves into a
//! table property, where Frazil's readers and its cleanup find it and other engines do not.

use frazil_base::stored::Stored;
use frazil_base::{Result, SnapshotId};

use iceberg::spec::{Snapshot, SnapshotRef, Summary, TableMetadata};
use serde::{Deserialize, Serialize};

use crate::id_of;

pub(crate) const HELD_KEY: &str = "frazil.held-snapshots";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct HeldSnapshots {
    snapshots: Vec<Held>,
}

impl Stored for HeldSnapshots {
    const NAME: &'static str = "list of held snapshots";
    const FORMAT: u32 = 1;
}

#[derive(Serialize, Deserialize)]
struct Held {
    id: SnapshotId,
    sequence: i64,
    timestamp_ms: i64,
    schema_id: Option<i32>,
    manifest_list: String,
    summary: Summary,
}

impl HeldSnapshots {
    pub fn of<'a>(snapshots: impl IntoIterator<Item = &'a SnapshotRef>) -> Self {
        let held = |snapshot: &SnapshotRef| Held {
            id: id_of(snapshot),
            sequence: snapshot.sequence_number(),
            timestamp_ms: snapshot.timestamp_ms(),
            schema_id: snapshot.schema_id(),
            manifest_list: snapshot.manifest_list().to_owned(),
            summary: snapshot.summary().clone(),
        };
        Self { snapshots: snapshots.into_iter().map(held).collect() }
    }

    pub fn read(metadata: &TableMetadata) -> Result<Vec<SnapshotRef>> {
        let Some(json) = metadata.properties().get(HELD_KEY) else { return Ok(Vec::new()) };
        let snapshot = |held: Held| {
            let builder = Snapshot::builder()
                .with_snapshot_id(held.id.0)
                .with_sequence_number(held.sequence)
                .with_timestamp_ms(held.timestamp_ms)
                .with_manifest_list(held.manifest_list)
                .with_summary(held.summary);
            builder.with_schema_id(held.schema_id.unwrap_or(metadata.current_schema_id())).build()
        };
        Ok(Self::from_json(json.as_bytes())?
            .snapshots
            .into_iter()
            .map(snapshot)
            .map(Into::into)
            .collect())
    }
}
