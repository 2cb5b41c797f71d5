//! Makes one attempt at a snapshot: its manifests, its list, its position, and the catalog's answer.
//!
//! Manifests merge as they go, eight of a size into one, so that a commit costs the same however
//! many came before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_base::stored::Stored;
use frazil_base::{Result, SnapshotId};
use futures::future::try_join_all;
use iceberg::TableUpdate;
use iceberg::spec::{
    DataContentType, DataFile, ManifestContentType, ManifestFile, Operation, Snapshot,
};

use super::alter::property_update;
use super::board::Board;
use super::summary::Tally;
use super::{Doubt, Sent};
use crate::ancestry::POSITION_KEY;
use crate::catalog::main_branch;
use crate::manifests::{Entry, Line, NewSnapshot, Upload, live_count};
use crate::scan::id_of_file;
use crate::{NewFile, Position, Table};

const MERGE_FAN_IN: u64 = 8;
/// A manifest with this many files is left alone.
const FULL_MANIFEST: u64 = 512;

pub(super) struct Change {
    pub position: Position,
    pub added: Vec<NewFile>,
    /// By [`id_of_file`].
    pub removed: BTreeSet<String>,
    pub keeps_rows: bool,
    pub is_barrier: bool,
    pub properties: BTreeMap<String, Option<String>>,
    /// For added data files, where it is not the commit's own.
    pub data_sequence: Option<i64>,
    /// The files that stay, where the current snapshot cannot be read to tell.
    pub kept: Option<Vec<Arc<Entry>>>,
}

impl Change {
    pub(super) fn append(position: Position) -> Self {
        Self {
            position,
            added: Vec::new(),
            removed: BTreeSet::new(),
            keeps_rows: false,
            is_barrier: false,
            properties: BTreeMap::new(),
            data_sequence: None,
            kept: None,
        }
    }
}

/// A manifest holds data files or delete files, of one partition spec.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shelf {
    spec_id: i32,
    holds_deletes: bool,
}

impl Shelf {
    fn for_file(file: &DataFile, spec_id: i32) -> Self {
        Self { spec_id, holds_deletes: file.content_type() != DataContentType::Data }
    }

    fn of(manifest: &ManifestFile) -> Self {
        let holds_deletes = manifest.content == ManifestContentType::Deletes;
        Self { spec_id: manifest.partition_spec_id, holds_deletes }
    }
}

#[derive(Default)]
struct Layout {
    untouched: Vec<ManifestFile>,
    to_write: Vec<(Shelf, Vec<Line>)>,
}

impl Table {
    pub(super) fn new_snapshot_id(&self) -> SnapshotId {
        SnapshotId((self.env().random() >> 1).max(1) as i64)
    }

    pub(super) async fn commit_snapshot(
        &self,
        snapshot_id: SnapshotId,
        change: Change,
        board: &Board,
    ) -> Result<Sent> {
        if self.is_passed(board).await? {
            return Ok(Sent::Unsure(Doubt::Conflict));
        }
        let metadata = self.metadata();
        let new = NewSnapshot { snapshot_id, sequence: metadata.next_sequence_number() };
        let layout = self.lay_out(&change).await?;
        let tally = Tally::of(layout.to_write.iter().flat_map(|(_, lines)| lines));
        let (manifests, mut uploads) = self.encode(new, layout).await?;
        let parent = self.snapshot().filter(|_| change.kept.is_none());
        let mut summary = tally.summary(change.keeps_rows, &manifests, parent);
        if change.kept.is_some() {
            summary.operation = Operation::Overwrite;
        }
        let first_row_id = self.is_format_3().then(|| metadata.next_row_id());
        let parent = metadata.current_snapshot_id().map(SnapshotId);
        let (list, row_ids) =
            self.encode_manifest_list(new, parent, manifests, first_row_id).await?;
        let list_uri = list.uri.clone();
        uploads.push(list);
        let puts = try_join_all(
            uploads.iter().map(|file| self.storage().put(&file.uri, file.content.clone())),
        );
        let (_, expiry) = futures::try_join!(puts, self.expiry_in_commit())?;
        let (schema_id, mut updates) = self.next_schema()?;

        let mut position = change.position;
        if change.is_barrier {
            (position.resumed_at, position.resumed_from) = (new.sequence, position.sequence);
            position.barrier_ms = self.env().now_ms();
        }
        let is_retraction = position.retractions != self.position().retractions;
        if self.kind().is_log()
            && (is_retraction
                || matches!(summary.operation, Operation::Overwrite | Operation::Delete))
        {
            if !position.has_foreign_changes() {
                position.own_epoch = new.sequence;
            }
            position.epoch = new.sequence;
        }
        if position.first_sequence == 0 {
            position.first_sequence = new.sequence;
        }
        (position.sequence, position.snapshot) = (new.sequence, snapshot_id);
        let position = position.to_json()?;
        summary.additional_properties.insert(POSITION_KEY.to_owned(), position.clone());
        let snapshot = Snapshot::builder()
            .with_snapshot_id(snapshot_id.0)
            .with_parent_snapshot_id(metadata.current_snapshot_id())
            .with_sequence_number(new.sequence)
            .with_timestamp_ms(
                self.env().now_ms().max(self.snapshot().map_or(0, |s| s.timestamp_ms())),
            )
            .with_manifest_list(list_uri)
            .with_summary(summary)
            .with_schema_id(schema_id);
        let snapshot = match first_row_id {
            Some(first) => snapshot.with_row_range(first, row_ids).build(),
            None => snapshot.build(),
        };
        updates.extend(change.properties.into_iter().map(property_update));
        updates.extend([
            TableUpdate::AddSnapshot { snapshot },
            main_branch(snapshot_id.0),
            TableUpdate::SetProperties { updates: [(POSITION_KEY.to_owned(), position)].into() },
        ]);
        if expiry.count > 0 {
            tracing::debug!(count = expiry.count, "a commit expires old snapshots");
        }
        updates.extend(expiry.updates);
        let sent = self.send(self.requirements(), updates).await?;
        if let Sent::Landed(table) = &sent {
            futures::join!(
                table.leave_receipt(board.landed.is_none()),
                table.take_down(&board.spent)
            );
        }
        Ok(sent)
    }

    async fn lay_out(&self, change: &Change) -> Result<Layout> {
        let mut layout = Layout::default();
        let mut lines: BTreeMap<Shelf, Vec<Line>> = BTreeMap::new();
        for NewFile { file, spec_id, .. } in &change.added {
            let shelf = Shelf::for_file(file, *spec_id);
            let sequence = change.data_sequence.filter(|_| !shelf.holds_deletes);
            lines.entry(shelf).or_default().push(Line::Added(Box::new(file.clone()), sequence));
        }
        for entry in change.kept.iter().flatten() {
            let shelf = Shelf::for_file(&entry.file, entry.spec_id);
            lines.entry(shelf).or_default().push(Line::Kept(entry.clone()));
        }
        layout.to_write.extend(lines);
        if change.kept.is_some() {
            return Ok(layout);
        }

        let mut by_size: BTreeMap<(Shelf, u32), Vec<ManifestFile>> = BTreeMap::new();
        let mut losing_files: BTreeMap<Shelf, Vec<ManifestFile>> = BTreeMap::new();
        for manifest in self.manifests_of(self.snapshot()).await?.iter().cloned() {
            let loses_files = !change.removed.is_empty()
                && self
                    .entries_of(&manifest)
                    .await?
                    .iter()
                    .any(|e| change.removed.contains(&*id_of_file(&e.file)));
            let shelf = Shelf::of(&manifest);
            match live_count(&manifest) {
                _ if loses_files => losing_files.entry(shelf).or_default().push(manifest),
                Some(0) => {}
                Some(count @ ..FULL_MANIFEST) => {
                    by_size.entry((shelf, count.ilog(MERGE_FAN_IN))).or_default().push(manifest)
                }
                _ => layout.untouched.push(manifest),
            }
        }
        let mut to_merge = Vec::from_iter(losing_files);
        for ((shelf, _), manifests) in by_size {
            match manifests.len() as u64 >= MERGE_FAN_IN {
                true => to_merge.push((shelf, manifests)),
                false => layout.untouched.extend(manifests),
            }
        }
        for (shelf, manifests) in to_merge {
            let entries = self.all_entries(manifests).await?;
            let (gone, kept): (Vec<_>, Vec<_>) = entries
                .into_iter()
                .partition(|entry| change.removed.contains(&*id_of_file(&entry.file)));
            // Removals get manifests of their own, which the next commit drops unread.
            layout.to_write.push((shelf, gone.into_iter().map(Line::Removed).collect()));
            for part in kept.chunks(4 * FULL_MANIFEST as usize) {
                layout.to_write.push((shelf, part.iter().cloned().map(Line::Kept).collect()));
            }
        }
        Ok(layout)
    }

    async fn encode(
        &self,
        new: NewSnapshot,
        layout: Layout,
    ) -> Result<(Vec<ManifestFile>, Vec<Upload>)> {
        let (mut manifests, mut uploads) = (Vec::new(), Vec::new());
        for (shelf, lines) in layout.to_write.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            let content = if shelf.holds_deletes {
                ManifestContentType::Deletes
            } else {
                ManifestContentType::Data
            };
            let (manifest, upload) =
                self.encode_manifest(new, shelf.spec_id, content, lines).await?;
            manifests.push(manifest);
            uploads.push(upload);
        }
        manifests.extend(layout.untouched);
        manifests.sort_by_key(|manifest| std::cmp::Reverse(manifest.sequence_number));
        Ok((manifests, uploads))
    }
}
