//! Writes again every file of a table that holds a location: position deletes, manifests, manifest
//! lists and the metadata. Data files stay as they are, and snapshots keep their ids.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result, SnapshotId};
use iceberg::spec::{
    DataContentType, DataFile, FormatVersion, ManifestFile, ManifestStatus, Snapshot, SnapshotRef,
};
use serde_json::{Value, json};

use crate::catalog::LoadedTable;
use crate::catalog::metadata::new_file_uri;
use crate::held::{HELD_KEY, HeldSnapshots};
use crate::manifests::{Entry, Line, NewSnapshot, Upload, parse_entries};
use crate::partition_values::copy_of;
use crate::scan::{id_of_file, parse_deletes, vector_in};
use crate::storage::{canonical_uri, is_damage};
use crate::{Table, id_of};

const FAILED: &str = "cannot rewrite its metadata";
const TOTAL_BYTES: &str = "total-files-size";
/// Where other engines put a table's new files.
const PATH_PROPERTIES: [&str; 2] = ["write.data.path", "write.metadata.path"];

pub(super) struct Move {
    /// Both end in `/`.
    from: String,
    to: String,
    /// The table with its new location, for writing files there.
    target: Table,
    present: BTreeSet<String>,
    deletes: BTreeMap<String, DataFile>,
    /// Each with the bytes that its live files gained.
    manifests: BTreeMap<String, (ManifestFile, i64)>,
}

impl Move {
    /// Returns the location of the new metadata file, which is written last.
    pub async fn write(table: &Table, folder: &str) -> Result<String> {
        if table.metadata().format_version() == FormatVersion::V1 {
            return Err(Error::invalid(
                "Iceberg format 1 cannot be relocated. Drop it from this lake's catalog with the \
                 engine that wrote it, and try again.",
            ));
        }
        let mut json = serde_json::to_value(table.metadata()).or_internal(FAILED)?;
        (json["location"], json["metadata-log"]) = (folder.into(), json!([]));
        let metadata = Arc::new(serde_json::from_value(json.clone()).or_internal(FAILED)?);
        let files = table.storage().list(&format!("{folder}/")).await?;
        let mut moving = Self {
            from: format!("{}/", table.folder()),
            to: format!("{folder}/"),
            target: Table::untraced(
                table.lake(),
                LoadedTable { metadata, ..table.loaded().clone() },
            )?,
            present: files.iter().map(|file| canonical_uri(&file.uri)).collect(),
            deletes: BTreeMap::new(),
            manifests: BTreeMap::new(),
        };
        for stored in json["snapshots"].as_array_mut().into_iter().flatten() {
            let id = stored["snapshot-id"].as_i64().unwrap_or_default();
            let Some(snapshot) = table.metadata().snapshot_by_id(id) else { continue };
            let moved = moving.snapshot(snapshot).await?;
            stored["manifest-list"] = moved.manifest_list().into();
            stored["summary"] = serde_json::to_value(moved.summary()).or_internal(FAILED)?;
        }
        moving.held_snapshots(table, &mut json).await?;
        moving.other_paths(&mut json);
        let uri = new_file_uri(folder, Some(&table.loaded().metadata_location), table.env());
        table.storage().put(&uri, json.to_string().into()).await?;
        Ok(uri)
    }

    /// One whose files another engine's cleanup took is left out, and its reader is told so.
    async fn held_snapshots(&mut self, table: &Table, json: &mut Value) -> Result<()> {
        let mut held = Vec::new();
        for snapshot in table.held_snapshots() {
            match self.snapshot(snapshot).await {
                Err(error) if is_damage(&error) => {}
                moved => held.push(moved?),
            }
        }
        if let Some(property) = json.pointer_mut(&format!("/properties/{HELD_KEY}")) {
            *property = HeldSnapshots::of(&held).to_json()?.into();
        }
        Ok(())
    }

    fn other_paths(&self, json: &mut Value) {
        let moved = |path: &mut Value| *path = self.moved(path.as_str().unwrap_or_default()).into();
        for list in ["statistics", "partition-statistics"] {
            let files = json.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            files.for_each(|file| moved(&mut file["statistics-path"]));
        }
        for name in PATH_PROPERTIES {
            json.pointer_mut(&format!("/properties/{name}")).into_iter().for_each(moved);
        }
    }

    /// A file outside the table's folder stays where it is.
    fn moved(&self, uri: &str) -> String {
        let below = canonical_uri(uri).strip_prefix(&self.from).map(str::to_owned);
        below.map_or_else(|| uri.to_owned(), |below| format!("{}{below}", self.to))
    }

    fn existing(&self, uri: &str) -> Result<String> {
        let moved = self.moved(uri);
        if moved.starts_with(&self.to) && !self.present.contains(&moved) {
            return Err(Error::not_found(format_args!(
                "{moved} is missing, so the copy is not complete. Copy the lake again while \
                 nothing writes to it."
            )));
        }
        Ok(moved)
    }

    async fn snapshot(&mut self, snapshot: &SnapshotRef) -> Result<SnapshotRef> {
        let (mut manifests, mut gained) = (Vec::new(), 0);
        let list = self.existing(snapshot.manifest_list())?;
        for manifest in self.target.manifests_in(&list).await?.iter() {
            if !self.manifests.contains_key(&manifest.manifest_path) {
                let moved = self.manifest(manifest).await?;
                self.manifests.insert(manifest.manifest_path.clone(), moved);
            }
            let (moved, bytes) = &self.manifests[&manifest.manifest_path];
            manifests.push(moved.clone());
            gained += bytes;
        }
        let new =
            NewSnapshot { snapshot_id: id_of(snapshot), sequence: snapshot.sequence_number() };
        let parent = snapshot.parent_snapshot_id();
        let (parent, first_row_id) = (parent.map(SnapshotId), snapshot.first_row_id());
        let (list, _) =
            self.target.encode_manifest_list(new, parent, manifests, first_row_id).await?;
        let list = self.upload(list);
        let mut summary = snapshot.summary().clone();
        if let Some(total) = summary.additional_properties.get_mut(TOTAL_BYTES)
            && let Ok(bytes) = total.parse::<i64>()
        {
            *total = (bytes + gained).to_string();
        }
        let moved = Snapshot::builder()
            .with_snapshot_id(new.snapshot_id.0)
            .with_sequence_number(new.sequence)
            .with_timestamp_ms(snapshot.timestamp_ms())
            .with_manifest_list(list.await?)
            .with_summary(summary)
            .with_schema_id(snapshot.schema_id().unwrap_or(self.target.schema().schema_id()));
        Ok(moved.build().into())
    }

    async fn manifest(&mut self, manifest: &ManifestFile) -> Result<(ManifestFile, i64)> {
        let uri = self.existing(&manifest.manifest_path)?;
        let content = self.target.storage().get_existing(&uri).await?;
        let (mut lines, mut gained) = (Vec::new(), 0);
        for (status, entry) in parse_entries(&content, manifest)? {
            let file = match self.file(&entry).await {
                // A file that a snapshot removed need not exist.
                Err(error)
                    if status == ManifestStatus::Deleted
                        && error.kind() == frazil_base::ErrorKind::NotFound =>
                {
                    self.renamed(&entry)?
                }
                file => file?,
            };
            if status != ManifestStatus::Deleted {
                let bytes = |it: &DataFile| {
                    it.content_size_in_bytes().unwrap_or(it.file_size_in_bytes() as i64)
                };
                gained += bytes(&file) - bytes(&entry.file);
            }
            lines.push(match status {
                ManifestStatus::Added => Line::Added(Box::new(file), Some(entry.sequence)),
                ManifestStatus::Existing => Line::Kept(Arc::new(Entry { file, ..entry })),
                ManifestStatus::Deleted => Line::Removed(Arc::new(Entry { file, ..entry })),
            });
        }
        let new = NewSnapshot {
            snapshot_id: SnapshotId(manifest.added_snapshot_id),
            sequence: manifest.sequence_number,
        };
        let (spec_id, content) = (manifest.partition_spec_id, manifest.content);
        let (moved, upload) = self.target.encode_manifest(new, spec_id, content, lines).await?;
        self.upload(upload).await?;
        Ok((ManifestFile { first_row_id: manifest.first_row_id, ..moved }, gained))
    }

    async fn file(&mut self, entry: &Entry) -> Result<DataFile> {
        let path = self.existing(entry.file.file_path())?;
        if entry.file.content_type() != DataContentType::PositionDeletes {
            return self.renamed(entry);
        }
        let id = id_of_file(&entry.file).into_owned();
        if !self.deletes.contains_key(&id) {
            let (target, partition) = (&self.target, entry.file.partition().clone());
            let written = match vector_in(target, &path, &entry.file).await? {
                Some(rows) => {
                    let data_file =
                        self.moved(&entry.file.referenced_data_file().unwrap_or_default());
                    target.write_vector(data_file, &rows, entry.spec_id, partition).await?
                }
                None => {
                    let deleted = parse_deletes(target.storage().get_existing(&path).await?, None)?;
                    let moved = deleted.into_iter().map(|(file, rows)| (self.moved(&file), rows));
                    target.write_deletes(moved.collect(), entry.spec_id, partition).await?
                }
            };
            self.deletes.insert(id.clone(), written.file);
        }
        Ok(self.deletes[&id].clone())
    }

    fn renamed(&self, entry: &Entry) -> Result<DataFile> {
        let mut file = copy_of(&entry.file, entry.spec_id);
        file.file_path(self.moved(entry.file.file_path())).build().or_internal(FAILED)
    }

    async fn upload(&self, Upload { uri, content }: Upload) -> Result<String> {
        self.target.storage().put(&uri, content).await.map(|()| uri)
    }
}
