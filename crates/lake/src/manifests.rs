//! Reads and writes manifests and manifest lists.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use frazil_base::{Context, Error, Result, SnapshotId};
use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, Manifest, ManifestContentType, ManifestFile, ManifestList, ManifestListWriter,
    ManifestStatus, ManifestWriterBuilder, PartitionSpec, SchemaRef, SnapshotRef,
};

use crate::Table;
use crate::ancestry::POSITION_KEY;
pub(crate) use crate::manifest_cache::Entry;
use crate::partition_values::{copy_of, widened, with_avro_names};

/// What a manifest about to be written says of a file.
pub(crate) enum Line {
    /// With the data sequence number, where it is not the commit's own.
    Added(Box<DataFile>, Option<i64>),
    Kept(Arc<Entry>),
    Removed(Arc<Entry>),
}

/// The snapshot that manifests are being written for.
#[derive(Clone, Copy)]
pub(crate) struct NewSnapshot {
    pub snapshot_id: SnapshotId,
    pub sequence: i64,
}

pub(crate) struct Upload {
    pub uri: String,
    pub content: Bytes,
}

pub(crate) fn live_count(manifest: &ManifestFile) -> Option<u64> {
    Some(u64::from(manifest.added_files_count?) + u64::from(manifest.existing_files_count?))
}

impl Table {
    pub(crate) async fn manifests_of(
        &self,
        snapshot: Option<&SnapshotRef>,
    ) -> Result<Arc<[ManifestFile]>> {
        let Some(snapshot) = snapshot else { return Ok(Arc::default()) };
        let (uri, summary) = (snapshot.manifest_list(), &snapshot.summary().additional_properties);
        let manifests = self.manifests_in(uri).await?;
        // Avro that is cut between two blocks reads as if it ended there.
        let total = |name: &str| summary.get(name)?.parse::<u64>().ok();
        let stated = total("total-data-files").zip(total("total-delete-files"));
        let listed = manifests.iter().map(live_count).sum::<Option<u64>>();
        if let Some(((data, deletes), listed)) = stated.zip(listed)
            && summary.contains_key(POSITION_KEY)
            && listed < data + deletes
        {
            return Err(self.damaged(uri, Error::internal("it lacks manifests")));
        }
        Ok(manifests)
    }

    pub(crate) async fn manifests_in(&self, uri: &str) -> Result<Arc<[ManifestFile]>> {
        let cache = &self.lake().manifest_cache().lists;
        if let Some(manifests) = cache.get(uri) {
            return Ok(manifests);
        }
        let content = self.fetch(uri).await?;
        let list = ManifestList::parse_with_version(&content, self.metadata().format_version())
            .or_internal("it is no manifest list")
            .map_err(|error| self.damaged(uri, error))?;
        Ok(cache.put(uri, list.consume_entries().into_iter().collect()))
    }

    pub(crate) async fn entries_of(&self, manifest: &ManifestFile) -> Result<Arc<[Arc<Entry>]>> {
        if live_count(manifest) == Some(0) {
            return Ok(Arc::default());
        }
        let cache = &self.lake().manifest_cache().manifests;
        // What its files inherit is known only once a list has numbered its rows.
        let key = match manifest.first_row_id {
            Some(first) => Cow::from(format!("{}#{first}", manifest.manifest_path)),
            None => Cow::from(&manifest.manifest_path),
        };
        if let Some(entries) = cache.get(&key) {
            return Ok(entries);
        }
        let (uri, bytes) = (&manifest.manifest_path, manifest.manifest_length.unsigned_abs());
        let (content, parent) = (self.fetch(uri).await?, manifest.clone());
        if (content.len() as u64) < bytes {
            return Err(self.too_short(uri, bytes));
        }
        let entries = self.env().compute(move || parse_manifest(&content, &parent)).await;
        Ok(cache.put(&key, entries.map_err(|error| self.damaged(uri, error))?))
    }

    /// Encodes a manifest. The caller uploads it.
    pub(crate) async fn encode_manifest(
        &self,
        new: NewSnapshot,
        spec_id: i32,
        content: ManifestContentType,
        lines: Vec<Line>,
    ) -> Result<(ManifestFile, Upload)> {
        const FAILED: &str = "cannot write a manifest";
        let uri = self.uri(format_args!("metadata/{}-m0.avro", self.env().uuid()));
        let (schema, spec) = self.schema_for_spec(spec_id)?;
        let partition_type = spec.partition_type(&schema).or_internal(FAILED)?;
        let scratch = FileIO::new_with_memory();
        let output = scratch.new_output(&uri).or_internal(FAILED)?;
        let builder = ManifestWriterBuilder::new(output, Some(new.snapshot_id.0), schema, spec);
        let mut writer = match (content, self.is_format_3()) {
            (ManifestContentType::Data, false) => builder.build_v2_data(),
            (ManifestContentType::Data, true) => builder.build_v3_data(),
            (ManifestContentType::Deletes, false) => builder.build_v2_deletes(),
            (ManifestContentType::Deletes, true) => builder.build_v3_deletes(),
        };
        let mut live = Vec::new();
        for line in lines {
            match line {
                Line::Added(file, sequence) => {
                    let file = widened(&file, spec_id, &partition_type)?;
                    live.push(Arc::new(Entry {
                        file: file.clone(),
                        spec_id,
                        snapshot_id: new.snapshot_id,
                        sequence: sequence.unwrap_or(new.sequence),
                        file_sequence: new.sequence,
                    }));
                    writer.add_file(file, sequence.unwrap_or(-1))
                }
                Line::Kept(entry) => {
                    live.push(entry.clone());
                    let Entry { snapshot_id, sequence, file_sequence, .. } = *entry;
                    writer.add_existing_file(
                        widened(&entry.file, spec_id, &partition_type)?,
                        snapshot_id.0,
                        sequence,
                        Some(file_sequence),
                    )
                }
                Line::Removed(entry) => writer.add_delete_file(
                    widened(&entry.file, spec_id, &partition_type)?,
                    entry.sequence,
                    Some(entry.file_sequence),
                ),
            }
            .or_internal(FAILED)?;
        }
        let mut manifest = writer.write_manifest_file().await.or_internal(FAILED)?;
        manifest.sequence_number = new.sequence;
        manifest.min_sequence_number =
            live.iter().map(|e| e.sequence).min().unwrap_or(new.sequence);
        self.lake().manifest_cache().manifests.put(&uri, live.into());
        let content = read_scratch(&scratch, &uri).await.or_internal(FAILED)?;
        Ok((manifest, Upload { uri, content }))
    }

    /// With a `first_row_id` it is of format 3, and also gives how many row ids it has taken.
    pub(crate) async fn encode_manifest_list(
        &self,
        new: NewSnapshot,
        parent: Option<SnapshotId>,
        manifests: Vec<ManifestFile>,
        first_row_id: Option<u64>,
    ) -> Result<(Upload, u64)> {
        let (NewSnapshot { snapshot_id, sequence }, parent) = (new, parent.map(|id| id.0));
        let uri =
            self.uri(format_args!("metadata/snap-{snapshot_id}-1-{}.avro", self.env().uuid()));
        let scratch = FileIO::new_with_memory();
        let encoded = async {
            let output = scratch.new_output(&uri)?.writer().await?;
            let mut writer = match first_row_id {
                Some(_) => {
                    ManifestListWriter::v3(output, snapshot_id.0, parent, sequence, first_row_id)
                }
                None => ManifestListWriter::v2(output, snapshot_id.0, parent, sequence),
            };
            writer.add_manifests(manifests.iter().cloned())?;
            let row_ids =
                writer.next_row_id().zip(first_row_id).map_or(0, |(end, first)| end - first);
            writer.close().await?;
            read_scratch(&scratch, &uri).await.map(|content| (content, row_ids))
        };
        let (content, row_ids) = encoded.await.or_internal("cannot write a manifest list")?;
        // The writer keeps to itself which ids it gave to each manifest.
        if first_row_id.is_none() {
            self.lake().manifest_cache().lists.put(&uri, manifests.into());
        }
        Ok((Upload { uri, content }, row_ids))
    }

    /// The newest schema that still has the columns of a partition spec.
    fn schema_for_spec(&self, spec_id: i32) -> Result<(SchemaRef, PartitionSpec)> {
        let metadata = self.metadata();
        let found = metadata.partition_spec_by_id(spec_id).and_then(|spec| {
            let fitting =
                metadata.schemas_iter().filter(|schema| spec.partition_type(schema).is_ok());
            let rank = |id| (id == self.schema().schema_id(), id);
            let schema = fitting.max_by_key(|schema| rank(schema.schema_id()))?;
            Some((schema.clone(), spec))
        });
        let (schema, spec) =
            found.ok_or_else(|| Error::internal("a manifest's partition spec is unknown"))?;
        Ok((schema, with_avro_names(spec)?))
    }
}

async fn read_scratch(scratch: &FileIO, uri: &str) -> iceberg::Result<Bytes> {
    scratch.new_input(uri)?.read().await
}

fn parse_manifest(content: &[u8], parent: &ManifestFile) -> Result<Arc<[Arc<Entry>]>> {
    let all = parse_entries(content, parent)?.into_iter();
    let live = all.filter(|(status, _)| *status != ManifestStatus::Deleted);
    Ok(live.map(|(_, entry)| Arc::new(entry)).collect())
}

/// Also those of the files that the manifest's snapshot removed.
pub(crate) fn parse_entries(
    content: &[u8],
    parent: &ManifestFile,
) -> Result<Vec<(ManifestStatus, Entry)>> {
    let manifest = Manifest::parse_avro(content)
        .or_internal(format_args!("cannot read the manifest {}", parent.manifest_path))?;
    let mut next_row_id = parent.first_row_id;
    let inherit = |mut entry: iceberg::spec::ManifestEntry| {
        if let Some(next) = &mut next_row_id
            && entry.is_alive()
            && entry.data_file.first_row_id().is_none()
        {
            let mut numbered = copy_of(&entry.data_file, parent.partition_spec_id);
            let numbered = numbered.first_row_id(Some(*next as i64)).build();
            entry.data_file = numbered.or_internal("cannot number a file's rows")?;
            *next += entry.data_file.record_count();
        }
        let inherited = Entry {
            spec_id: parent.partition_spec_id,
            snapshot_id: SnapshotId(entry.snapshot_id.unwrap_or(parent.added_snapshot_id)),
            sequence: entry.sequence_number.unwrap_or(parent.sequence_number),
            file_sequence: entry.file_sequence_number.unwrap_or(parent.sequence_number),
            file: entry.data_file,
        };
        Ok((entry.status, inherited))
    };
    manifest.into_parts().0.into_iter().map(Arc::unwrap_or_clone).map(inherit).collect()
}
