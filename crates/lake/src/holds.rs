//! Holds ask expiry and retention to wait for a reader.
//!
//! They are courtesies with an age limit: a reader whose hold is lost gets an error, never a gap.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use frazil_base::stored::Stored;
use frazil_base::{Result, SnapshotId};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::TableUpdate;
use iceberg::spec::SnapshotRef;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::held::{HELD_KEY, HeldSnapshots};
use crate::manifests::Entry;
use crate::storage::{path_segment, unless_damaged};
use crate::{Cursor, Kind, Lake, Table, id_of};

const CHECKS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub reader: String,
    pub cursor: Cursor,
    pub updated_ms: i64,
}

impl Stored for Hold {
    const NAME: &'static str = "reader's hold";
    const FORMAT: u32 = Kind::Hold.format();
}

impl Table {
    /// Keeps what `reader` needs to go on from `cursor`, until [`Table::hold_max_age_ms`] from now.
    pub async fn hold(&self, reader: &str, cursor: &Cursor) -> Result<()> {
        let updated_ms = self.env().now_ms();
        let hold = Hold { reader: reader.to_owned(), cursor: cursor.clone(), updated_ms };
        self.lake().store(&self.lake().hold_uri(self.uuid(), reader), &hold).await
    }

    pub async fn release(&self, reader: &str) -> Result<()> {
        self.lake().release(self.uuid(), reader).await
    }

    /// Deletes the holds that are past their age limit, whose readers may be gone.
    pub async fn release_lapsed_holds(&self) -> Result<()> {
        let (lake, max_age_ms) = (self.lake(), self.hold_max_age_ms());
        let mut holds = lake.storage().list(&lake.holds_folder(self.uuid())).await?;
        holds.retain(|hold| self.env().now_ms() - hold.modified_ms > max_age_ms);
        lake.storage().delete(&Vec::from_iter(holds.into_iter().map(|hold| hold.uri))).await
    }

    /// The holds that are still within their age limit.
    pub async fn holds(&self) -> Result<Vec<Hold>> {
        let lake = self.lake();
        let objects = lake.storage().list(&lake.holds_folder(self.uuid())).await?;
        let holds = try_join_all(objects.iter().map(|object| lake.load::<Hold>(&object.uri)));
        let oldest_ms = self.env().now_ms().saturating_sub(self.hold_max_age_ms());
        Ok(holds.await?.into_iter().flatten().filter(|hold| hold.updated_ms >= oldest_ms).collect())
    }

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
            let live = self.live_entries().await?;
            let live = BTreeSet::from_iter(live.iter().map(|entry| entry.file.file_path()));
            let mut entries = old.live_entries().await?;
            entries.retain(|entry| !live.contains(entry.file.file_path()));
            let look = |entry: Arc<Entry>| async move {
                self.check_length(entry.file.file_path(), entry.file.file_size_in_bytes()).await
            };
            let looks = stream::iter(entries).map(look).buffered(CHECKS_AT_ONCE).boxed();
            looks.try_collect::<()>().await
        };
        Ok(unless_damaged(check.await)?.map(|()| old))
    }
}

impl Lake {
    /// Like [`Table::release`], for a table that may be gone.
    pub async fn release(&self, table: Uuid, reader: &str) -> Result<()> {
        self.storage().delete(&[self.hold_uri(table, reader)]).await
    }

    fn holds_folder(&self, table: Uuid) -> String {
        self.path(Kind::Hold, format_args!("{table}/"))
    }

    fn hold_uri(&self, table: Uuid, reader: &str) -> String {
        format!("{}{}.json", self.holds_folder(table), path_segment(reader))
    }
}
