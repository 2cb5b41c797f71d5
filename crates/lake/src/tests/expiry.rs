//! Metadata stays bounded, and what a reader needs stays.

use std::ops::Range;
use std::time::Duration;

use frazil_base::{ErrorKind, SnapshotId};
use iceberg::TableUpdate;
use iceberg::spec::{SnapshotReference, SnapshotRetention};
use tokio::time::sleep;

use super::site::*;
use crate::settings::SNAPSHOTS_MAX_AGE_MS;
use crate::{Kind, Operation, Read, Rewrite, Rewriting, Table, TableKind};

async fn metadata_bytes(table: &Table) -> usize {
    table.storage().get_existing(&table.loaded().metadata_location).await.unwrap().len()
}

/// The sequence numbers of all snapshots.
fn sequences(table: &Table) -> Vec<i64> {
    let mut all = Vec::from_iter(table.metadata().snapshots().map(|it| it.sequence_number()));
    all.sort();
    all
}

async fn deliver_each(mut table: Table, offsets: Range<i64>, pause: Duration) -> Table {
    for offset in offsets {
        sleep(pause).await;
        table = deliver(&table, 0, offset..offset + 1).await;
    }
    table
}

#[tokio::test(start_paused = true)]
async fn commits_merge_manifests_and_expire_their_oldest_snapshots_as_they_go() {
    let site = Site::new();
    let (mut table, mut sizes) = (site.numbers(TableKind::Append).await, Vec::new());
    for offset in 0..160 {
        table = deliver_each(table, offset..offset + 1, HOUR / 12).await;
        assert!(table.manifest_count().await.unwrap() <= 20);
        let kept = sequences(&table);
        assert_eq!(kept, span(kept[0]..offset + 2));
        assert!((100.min(offset as usize)..=108).contains(&kept.len()));
        sizes.push(metadata_bytes(&table).await);
    }
    assert!(sizes[159] < sizes[103] * 21 / 20, "{sizes:?}");
    let board =
        table.lake().storage().list(&table.lake().path(Kind::CommitClaim, "")).await.unwrap();
    assert!(board.len() <= 30);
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
    assert_eq!((count, sequences(&table)), (2, vec![3, 4]));
    assert!(
        !table.reachable_files().await.unwrap().contains(first.snapshot().unwrap().manifest_list())
    );
    assert_eq!(ids(&table.at_snapshot(SnapshotId(head(&held))).unwrap()).await, [0, 1]);

    sleep(7 * 24 * HOUR).await;
    let (table, _) = table.expire_snapshots().await.unwrap();
    assert!(table.at_snapshot(SnapshotId(head(&held))).is_err());
    assert_eq!(ids(&table.at_snapshot(SnapshotId(head(&tagged))).unwrap()).await, span(0..3));
    assert_eq!(ids(&table).await, span(0..4));
}

#[tokio::test(start_paused = true)]
async fn a_declared_retention_keeps_more_snapshots_up_to_a_size() {
    let table = Site::new().numbers(TableKind::Append).await;
    let week = [(SNAPSHOTS_MAX_AGE_MS.to_owned(), Some((7 * 24 * 3_600_000).to_string()))];
    let table = table.set_properties(week.into()).await.unwrap();
    let mut table = deliver_each(table, 0..120, HOUR).await;
    assert_eq!(sequences(&table), span(1..121));

    for _ in 0..16 {
        let swell = |position: &mut crate::Position| {
            position.state.insert("wide".into(), "x".repeat(300_000));
            true
        };
        let swollen = table.rewrite(&Rewrite::new(Operation::Replace), swell).await.unwrap();
        let (Rewriting::Committed(next) | Rewriting::Superseded(next)) = swollen;
        table = next;
    }
    assert_eq!(sequences(&table), span(123..137));
}

#[tokio::test(start_paused = true)]
async fn a_commit_or_an_expiry_removes_the_snapshots_beyond_a_hole_and_their_reader_goes_on() {
    for commits in [true, false] {
        let held = deliver_each(Site::new().numbers(TableKind::Keyed).await, 0..2, HOUR).await;
        let thinned = deliver(&held, 0, 2..3).await;
        let table = deliver_each(thinned.clone(), 3..5, HOUR).await;
        table.hold("reader", &held.cursor()).await.unwrap();
        let hole = TableUpdate::RemoveSnapshots { snapshot_ids: vec![head(&thinned)] };
        let table = foreign::update(&table, vec![hole]).await;

        let (table, end) = match commits {
            true => (deliver(&table, 0, 5..6).await, 6),
            false => (table.expire_snapshots().await.unwrap().0, 5),
        };
        assert_eq!(sequences(&table), span(4..end + 1));
        let difference = table.changed_since(&held.cursor()).await.unwrap();
        assert_eq!(ids_in(difference.read_added(Read::default())).await, span(2..end));
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_snapshot_keeps_its_files_from_our_cleanup_and_tells_when_another_took_them() {
    let held = deliver_each(Site::new().numbers(TableKind::Keyed).await, 0..2, HOUR).await;
    held.hold("reader", &held.cursor()).await.unwrap();
    let table = commit(&held, &packing(&held).await).await;
    sleep(25 * HOUR).await;
    let (table, _) = table.expire_snapshots().await.unwrap();
    let file = held.files().await.unwrap()[0].path().to_owned();
    assert_eq!(sequences(&table), [3]);
    assert!(table.reachable_files().await.unwrap().contains(&file));

    table.storage().delete(&[file]).await.unwrap();
    let error = table.changed_since(&held.cursor()).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::HistoryLost);
}
