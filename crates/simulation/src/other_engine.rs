//! What another engine does to a table. It knows nothing of positions, claims or holds.

use anyhow::{Result, ensure};
use frazil_lake::catalog::CommitOutcome;
use frazil_lake::{Operation, Read, Table};
use futures::TryStreamExt;
use iceberg::TableUpdate;
use iceberg::io::FileIO;
use iceberg::spec::{
    MAIN_BRANCH, ManifestListWriter, ManifestWriterBuilder, Snapshot, SnapshotReference,
    SnapshotRetention, Summary,
};
use tracing::debug;

use crate::world::World;

const POSITION: &str = "frazil.position";

/// Writes all rows anew, into files that take the commit's own sequence number.
pub async fn rewrite(world: &World, table: &Table) -> Result<()> {
    let Some(parent) = table.snapshot() else { return Ok(()) };
    let mut writer = table.writer();
    for file in table.files().await? {
        let mut batches = table.read(&file, Read::default());
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch).await?;
        }
    }
    let files = writer.finish().await?;
    let records: u64 = files.iter().map(|file| file.file.record_count()).sum();

    let (metadata, scratch) = (table.metadata(), FileIO::new_with_memory());
    let (id, sequence) = (world.dice().between(1..=i64::MAX), metadata.next_sequence_number());
    let [manifest_uri, list_uri] =
        ["m", "snap"].map(|kind| format!("{}/metadata/{kind}-{id}.avro", metadata.location()));
    let (output, spec) = (scratch.new_output(&manifest_uri)?, metadata.default_partition_spec());
    let mut manifest =
        ManifestWriterBuilder::new(output, Some(id), table.schema().clone(), (**spec).clone())
            .build_v2_data();
    for file in files {
        manifest.add_file(file.file, sequence)?;
    }
    let output = scratch.new_output(&list_uri)?.writer().await?;
    let mut list = ManifestListWriter::v2(output, id, Some(parent.snapshot_id()), sequence);
    list.add_manifests([manifest.write_manifest_file().await?].into_iter())?;
    list.close().await?;
    for uri in [&manifest_uri, &list_uri] {
        table.storage().put(uri, scratch.new_input(uri)?.read().await?).await?;
    }

    let additional_properties = [("total-records".to_owned(), records.to_string())].into();
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(Some(parent.snapshot_id()))
        .with_sequence_number(sequence)
        .with_timestamp_ms(world.cloud.now_ms())
        .with_manifest_list(list_uri)
        .with_summary(Summary { operation: Operation::Replace, additional_properties })
        .with_schema_id(metadata.current_schema_id())
        .build();
    debug!("another engine rewrote a table");
    commit(world, table, vec![TableUpdate::AddSnapshot { snapshot }, set_main(id)]).await
}

/// Keeps only the current snapshot, which erases the trace of any rollback.
pub async fn expire(world: &World, table: &Table) -> Result<()> {
    let metadata = table.metadata();
    let ids = metadata.snapshots().map(|snapshot| snapshot.snapshot_id());
    let snapshot_ids = ids.filter(|id| Some(*id) != metadata.current_snapshot_id()).collect();
    commit(world, table, vec![TableUpdate::RemoveSnapshots { snapshot_ids }]).await
}

/// Makes any other of Frazil's snapshots the current one, even one that a rollback had abandoned.
pub async fn roll_back(world: &World, table: &Table) -> Result<()> {
    let mut targets = Vec::from_iter(table.metadata().snapshots());
    targets.retain(|snapshot| {
        Some(*snapshot) != table.snapshot()
            && snapshot.summary().additional_properties.contains_key(POSITION)
    });
    if targets.is_empty() {
        return Ok(());
    }
    targets.sort_by_key(|snapshot| snapshot.sequence_number());
    if *table.name() == world.plan.log() {
        world.topic.borrow_mut().note_rollback();
    }
    debug!("another engine rolled a table back");
    commit(world, table, vec![set_main(world.dice().pick(&targets).snapshot_id())]).await
}

fn set_main(id: i64) -> TableUpdate {
    let reference = SnapshotReference::new(id, SnapshotRetention::branch(None, None, None));
    TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.to_owned(), reference }
}

async fn commit(world: &World, table: &Table, updates: Vec<TableUpdate>) -> Result<()> {
    tracing::trace!(table = %table.name(), ?updates, "another engine commits");
    let outcome = table.lake().catalog().commit(table.loaded(), Vec::new(), updates).await;
    ensure!(matches!(outcome, CommitOutcome::Committed(_)), "the other engine could not commit");
    world.audited().await.map(drop)
}
