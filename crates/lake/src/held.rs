//! Snapshots that have expired while a reader holds them.
//!
//! Iceberg could keep one only with every snapshot after it, which has no bound. So it moves into a
//! table property, where Frazil's readers and its cleanup find it and other engines do not.

use std::collections::{BTreeSet, HashMap};

use frazil_base::stored::Stored;
use frazil_base::{ErrorKind, Result, SnapshotId};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::TableUpdate;
use iceberg::spec::{Snapshot, SnapshotRef, Summary, TableMetadata};
use serde::{Deserialize, Serialize};

use crate::{Table, id_of};

pub(crate) const HELD_KEY: &str = "frazil.held-snapshots";
const CHECKS_AT_ONCE: usize = 16;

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

impl Table {
    /// The update that keeps what readers hold, among `expiring` and the snapshots kept before.
    pub(crate) async fn keep_held(&self, expiring: &[&SnapshotRef]) -> Result<Option<TableUpdate>> {
        let before = self.held_snapshots();
        // A log is read by position, which needs no old snapshot.
        if self.kind().is_log() || (expiring.is_empty() && before.is_empty()) {
            return Ok(None);
        }
        let holds = self.holds().await?;
        let wanted: BTreeSet<_> = holds.iter().filter_map(|hold| hold.cursor.snapshot).collect();
        let all = before.iter().chain(expiring.iter().copied());
        let kept = Vec::from_iter(all.filter(|snapshot| wanted.contains(&id_of(snapshot))));
        if kept.iter().copied().eq(before) {
            return Ok(None);
        }
        if kept.is_empty() {
            return Ok(Some(TableUpdate::RemoveProperties { removals: vec![HELD_KEY.to_owned()] }));
        }
        tracing::debug!("a held snapshot outlives its expiry");
        let json = HeldSnapshots::of(kept).to_json()?;
        let updates = HashMap::from([(HELD_KEY.to_owned(), json)]);
        Ok(Some(TableUpdate::SetProperties { updates }))
    }

    /// The table at a snapshot, or `None` if that is gone. Another engine's cleanup does not know
    /// of a held snapshot, so this looks whether its files are still there.
    pub async fn surviving(&self, id: SnapshotId) -> Result<Option<Table>> {
        let Ok(old) = self.at_snapshot(id) else { return Ok(None) };
        if self.metadata().snapshot_by_id(id.0).is_some() {
            return Ok(Some(old));
        }
        let check = async {
            let live = self.live_paths().await?;
            let mut paths = old.live_paths().await?;
            paths.retain(|path| !live.contains(path));
            let look = |path: String| async move { self.storage().get_range(&path, 0..1).await };
            let looks = stream::iter(paths).map(look).buffered(CHECKS_AT_ONCE);
            looks.map_ok(drop).try_collect::<()>().await
        };
        match check.await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            checked => checked.map(|()| Some(old)),
        }
    }

    async fn live_paths(&self) -> Result<BTreeSet<String>> {
        let manifests = self.manifests_of(self.snapshot()).await?.to_vec();
        let entries = self.all_entries(manifests).await?;
        Ok(entries.iter().map(|entry| entry.file.file_path().to_owned()).collect())
    }
}
