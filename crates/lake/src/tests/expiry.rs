//! Metadata stays bounded, and what a reader needs stays.

use iceberg::TableUpdate;
use iceberg::spec::{SnapshotReference, SnapshotRetention};
use tokio::time::sleep;

use super::site::*;
use crate::{Table, TableKind};

async fn metadata_bytes(table: &Table) -> usize {
    table.storage().get_existing(&table.loaded().metadata_location).await.unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn commits_merge_manifests_and_thin_snapshots_as_they_go() {
    let site = Site::new();
    let (mut table, mut sizes) = (site.numbers(TableKind::Append).await, Vec::new());
    for offset in 0..160 {
        table = deliver(&table, 0, offset..offset + 1).await;
        assert!(table.manifest_count().await.unwrap() <= 20);
        assert!(table.metadata().snapshots().len() <= 34);
        sizes.push(metadata_bytes(&table).await);
    }
    assert!(sizes[159] < sizes[47] * 21 / 20, "{sizes:?}");
    let board = table.lake().storage().list(&table.lake().internal("commits/")).await.unwrap();
    assert!(board.len() <= 20);
    let table = site.load().await;
    assert_eq!(ids(&table).await, span(0..160));
    let sequences: Vec<_> = table.files().await.unwrap().iter().map(|f| f.sequence()).collect();
    assert_eq!(sequences, span(1..161));
}

#[tokio::test(start_paused = true)]
async fn expiry_spares_the_head_tags_and_young_holds() {
    let first = deliver(&Site::new().numbers(TableKind::Keyed).await, 0, 0..1).await;
    let held = deliver(&first, 0, 1..2).await;
    let tagged = deliver(&held, 0, 2..3).await;
    let reference =
        SnapshotReference::new(head(&tagged), SnapshotRetention::Tag { max_ref_age_ms: None });
    let tag = TableUpdate::SetSnapshotRef { ref_name: "audit".into(), reference };
    let table = deliver(&foreign::update(&tagged, vec![tag]).await, 0, 3..4).await;
    table.hold("reader", &held.cursor()).await.unwrap();
    assert_eq!(table.expire_snapshots().await.unwrap().1, 0);

    sleep(25 * HOUR).await;
    let (table, count) = table.expire_snapshots().await.unwrap();
    assert_eq!(count, 1);
    assert!(
        !table.reachable_files().await.unwrap().contains(first.snapshot().unwrap().manifest_list())
    );
    assert_eq!(ids(&table.at_time(held.snapshot().unwrap().timestamp_ms()).unwrap()).await, [0, 1]);

    sleep(7 * 24 * HOUR).await;
    let (table, _) = table.expire_snapshots().await.unwrap();
    assert!(table.at_snapshot(head(&held)).is_err());
    assert_eq!(ids(&table.at_snapshot(head(&tagged)).unwrap()).await, span(0..3));
    assert_eq!(ids(&table).await, span(0..4));
}
