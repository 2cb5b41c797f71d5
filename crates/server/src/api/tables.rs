//! `/v1/tables`, and compacting or refreshing one now.

use axum::Json;
use axum::extract::State;
use frazil_keyed::Live;
use frazil_lake::{ScanFile, TableKind};
use frazil_query::RelationKind;
use frazil_refresh::Refresher;
use iceberg::spec::SnapshotRef;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Answer, Path, Query};
use super::rows::columns;
use super::state::{Api, message};

const MAX_SNAPSHOTS: usize = 500;
const SIZE_BUCKETS: [u64; 5] = [100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Flags {
    force: bool,
    full: bool,
}

pub(super) async fn list(State(api): State<Api>) -> Answer<Json<Value>> {
    let (engine, definitions) = (api.engine().await?, api.definitions().await?);
    let mut relations = engine.relations(None).await?;
    for catalog in definitions.catalog_names() {
        match engine.relations(Some(catalog)).await {
            Ok(more) => relations.extend(more),
            Err(error) => tracing::warn!(catalog, %error, "cannot list tables"),
        }
    }
    relations
        .retain(|relation| !matches!(relation.kind, RelationKind::Table(TableKind::ViewState)));
    let tables = relations.iter().map(|relation| {
        json!({
            "name": relation.name.to_string(),
            "kind": relation.kind.as_str(),
            "key": relation.key,
            "columns": columns(&relation.schema),
        })
    });
    Ok(Json(json!({ "tables": tables.collect::<Vec<_>>() })))
}

pub(super) async fn describe(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    let (name, table) = api.table(&name).await?;
    let (metadata, files) = (table.metadata(), table.files().await?);
    let unmerged = match table.kind() {
        TableKind::Keyed => Some(Live::open(table.clone()).await?.unmerged_rows()),
        _ => None,
    };
    let mut snapshots: Vec<_> = metadata.snapshots().collect();
    snapshots.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
    snapshots.drain(..snapshots.len().saturating_sub(MAX_SNAPSHOTS));
    let partitions = metadata.default_partition_spec().fields().iter();
    Ok(Json(json!({
        "name": name.to_string(),
        "kind": table.kind().as_str(),
        "columns": columns(table.arrow_schema()),
        "key": table.key(),
        "partitioned_by": partitions.map(|field| &field.name).collect::<Vec<_>>(),
        "location": metadata.location(),
        "rows": table.snapshot().map_or(0, live_rows),
        "files": files.len(),
        "bytes": files.iter().map(ScanFile::bytes).sum::<u64>(),
        "last_commit_ms": table.snapshot().map(|snapshot| snapshot.timestamp_ms()),
        "unmerged_changes": unmerged,
        "snapshots": snapshots.into_iter().map(describe_snapshot).collect::<Vec<_>>(),
        "file_sizes": size_histogram(&files),
    })))
}

fn figure(snapshot: &SnapshotRef, name: &str) -> u64 {
    snapshot
        .summary()
        .additional_properties
        .get(name)
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

fn live_rows(snapshot: &SnapshotRef) -> u64 {
    figure(snapshot, "total-records").saturating_sub(figure(snapshot, "total-position-deletes"))
}

fn describe_snapshot(snapshot: &SnapshotRef) -> Value {
    json!({
        "id": snapshot.snapshot_id().to_string(),
        "at_ms": snapshot.timestamp_ms(),
        "operation": snapshot.summary().operation.as_str(),
        "added_rows": figure(snapshot, "added-records"),
        "added_files": figure(snapshot, "added-data-files"),
        "added_bytes": figure(snapshot, "added-files-size"),
        "total_rows": live_rows(snapshot),
        "total_files": figure(snapshot, "total-data-files"),
        "total_bytes": figure(snapshot, "total-files-size"),
    })
}

fn size_histogram(files: &[ScanFile]) -> Vec<Value> {
    let mut counts = [0_u64; SIZE_BUCKETS.len() + 1];
    for file in files {
        counts[SIZE_BUCKETS.partition_point(|limit| *limit < file.bytes())] += 1;
    }
    let bucket = |(index, files)| json!({ "up_to_bytes": SIZE_BUCKETS.get(index), "files": files });
    counts.iter().enumerate().map(bucket).collect()
}

pub(super) async fn compact(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(Flags { force, .. }): Query<Flags>,
) -> Answer<Json<Value>> {
    let (name, _) = api.table(&name).await?;
    let (deadline, memory_bytes) = (api.job_deadline(), api.limits.memory_bytes);
    let options = frazil_compact::Options { force, deadline, memory_bytes, ..Default::default() };
    let definitions = api.definitions().await?;
    Ok(message(frazil_compact::compact_and_record(&api.lake, &definitions, &name, &options).await?))
}

pub(super) async fn refresh(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(Flags { full, .. }): Query<Flags>,
) -> Answer<Json<Value>> {
    let definitions = api.definitions().await?;
    let view = &definitions.find_materialized_view(&name)?.table;
    let (deadline, memory_bytes) = (api.job_deadline(), Some(api.limits.memory_bytes));
    let options =
        frazil_refresh::Options { full, deadline, memory_bytes, passes_assertions: false };
    Ok(message(
        Refresher::new(api.lake.clone(), definitions.clone()).refresh(view, &options).await?,
    ))
}
