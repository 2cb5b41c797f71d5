//! Builds, writes and reads table metadata files.
//!
//! Invariant: a table's timestamps never fall. Iceberg libraries refuse a table whose times step
//! back by over a minute, so one fast clock would otherwise lock out every correct one.

use std::io::Read;

use frazil_base::{Context, Env, ErrorKind, Result};
use iceberg::TableUpdate;
use iceberg::spec::{
    FormatVersion, Operation, Snapshot, Summary, TableMetadata, TableMetadataBuilder,
};
use serde_json::Value;
use uuid::Uuid;

use super::{LoadedTable, NewTable};
use crate::settings::FORMAT_VERSION;
use crate::storage::{Storage, damaged};

/// In an update: the id of what the same request added. Iceberg's Java catalogs refuse it where that
/// equals something that they had, so such a thing must be named by its own id.
pub(crate) const LAST_ADDED: i32 = -1;

pub(super) fn first_version(table: NewTable, location: String, env: &Env) -> Result<TableMetadata> {
    let NewTable { schema, partition_spec, sort_order, mut properties } = table;
    let is_3 = properties.remove(FORMAT_VERSION).is_some_and(|version| version == "3");
    TableMetadataBuilder::new(
        schema,
        partition_spec,
        sort_order,
        location,
        if is_3 { FormatVersion::V3 } else { FormatVersion::V2 },
        properties,
    )
    .and_then(|builder| dated(builder.assign_uuid(env.uuid()), env.now_ms(), 0, 0))
    .and_then(TableMetadataBuilder::build)
    .map(|built| built.metadata)
    .or_invalid("Iceberg does not allow this table")
}

pub(crate) fn next_version(
    base: &LoadedTable,
    mut updates: Vec<TableUpdate>,
    now_ms: i64,
) -> Result<TableMetadata> {
    let refused = format!("Iceberg does not allow this change to {}", base.name);
    let old = &*base.metadata;
    keep_time_rising(old, &mut updates)?;
    let mut builder = old.clone().into_builder(Some(base.metadata_location.clone()));
    if !updates.iter().any(|update| matches!(update, TableUpdate::AddSnapshot { .. })) {
        let time_ms = now_ms.max(latest_time_ms(old));
        builder = dated(builder, time_ms, old.last_sequence_number(), old.next_row_id())
            .or_invalid(&refused)?;
    }
    for update in updates {
        builder = update.apply(builder).or_invalid(&refused)?;
    }
    Ok(builder.build().or_invalid(&refused)?.metadata)
}

/// Moves the time of each new snapshot forward to the table's latest, if it lies behind.
pub(super) fn keep_time_rising(base: &TableMetadata, updates: &mut [TableUpdate]) -> Result<()> {
    let mut latest_ms = latest_time_ms(base);
    for update in updates {
        let TableUpdate::AddSnapshot { snapshot } = update else { continue };
        latest_ms = latest_ms.max(snapshot.timestamp_ms());
        if snapshot.timestamp_ms() < latest_ms {
            // A snapshot has no setters, and its JSON form keeps every field.
            let mut json =
                serde_json::to_value(&*update).or_internal("cannot encode a snapshot")?;
            json["snapshot"]["timestamp-ms"] = latest_ms.into();
            *update = serde_json::from_value(json).or_internal("cannot redate a snapshot")?;
        }
    }
    Ok(())
}

fn latest_time_ms(metadata: &TableMetadata) -> i64 {
    let snapshot = metadata.history().last().map(|entry| entry.timestamp_ms);
    let file = metadata.metadata_log().last().map(|entry| entry.timestamp_ms);
    [snapshot, file].into_iter().flatten().fold(metadata.last_updated_ms(), i64::max)
}

/// The builder takes its time from an added snapshot, or else from the system clock. To give it
/// ours, add a snapshot that changes no counter, and remove it again.
fn dated(
    builder: TableMetadataBuilder,
    time_ms: i64,
    last_sequence_number: i64,
    next_row_id: u64,
) -> iceberg::Result<TableMetadataBuilder> {
    const PASSING_ID: i64 = i64::MIN;
    let snapshot = Snapshot::builder()
        .with_snapshot_id(PASSING_ID)
        .with_sequence_number(last_sequence_number)
        .with_timestamp_ms(time_ms)
        .with_manifest_list("")
        .with_summary(Summary { operation: Operation::Append, additional_properties: [].into() })
        .with_row_range(next_row_id, 0)
        .build();
    Ok(builder.add_snapshot(snapshot)?.remove_snapshots(&[PASSING_ID]))
}

/// A fresh name of the form that every engine uses: `metadata/00007-<uuid>.metadata.json`.
pub(crate) fn new_file_uri(location: &str, previous: Option<&str>, env: &Env) -> String {
    let version = previous.and_then(version_of).map_or(0, |number| number.saturating_add(1));
    format!("{location}/metadata/{version:05}-{}.metadata.json", env.uuid())
}

pub(crate) fn file_name(uri: &str) -> &str {
    uri.rsplit('/').next().unwrap_or(uri)
}

/// The number in such a name.
pub(crate) fn version_of(uri: &str) -> Option<u32> {
    let (number, _) = file_name(uri).strip_suffix(".metadata.json")?.split_once('-')?;
    // A name that is a bare UUID may begin with eight digits.
    number.parse().ok().filter(|_| file_name(uri).matches('-').count() != 4)
}

pub(crate) async fn write(
    storage: &dyn Storage,
    uri: &str,
    metadata: &TableMetadata,
) -> Result<()> {
    let json = serde_json::to_vec(metadata).or_internal("cannot encode table metadata")?;
    storage.put(uri, json.into()).await
}

pub(crate) fn parse<T: serde::de::DeserializeOwned>(uri: &str, content: &[u8]) -> Result<T> {
    const UNREADABLE: &str = "it is no Iceberg metadata";
    let unzipped = || {
        let mut json = Vec::new();
        flate2::read::GzDecoder::new(content).read_to_end(&mut json).or_internal(UNREADABLE)?;
        serde_json::from_slice(&json).or_internal(UNREADABLE)
    };
    let parsed = match content.starts_with(&[0x1f, 0x8b]) {
        true => unzipped(),
        false => serde_json::from_slice(content).or_internal(UNREADABLE),
    };
    parsed.map_err(|cause| match serde_json::from_slice::<Value>(content) {
        // It is whole, and says what this release does not know.
        Ok(json) if json.get("format-version").is_some() => cause.during(uri),
        _ => damaged(uri, cause),
    })
}

impl dyn Storage + '_ {
    /// Whether a metadata file says that it is of a view, or of a table other than `uuid`.
    pub async fn is_metadata_of_another(&self, uri: &str, uuid: Uuid) -> Result<bool> {
        /// Every engine puts a table's UUID this near the start.
        const HEAD_BYTES: u64 = 2_048;
        let head = match self.get_range(uri, 0..HEAD_BYTES).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            head => head?,
        };
        let head = String::from_utf8_lossy(&head);
        let is_named = head.contains("\"table-uuid\"") || head.contains("\"view-uuid\"");
        Ok(is_named && !head.contains(&uuid.to_string()))
    }
}
