//! A table that went back in time heals or stops.

use frazil_base::{ErrorKind, Offset, Result};

use super::site::*;
use crate::{Kind, Operation, Read, Table, TableKind, offset_of};

/// Offsets 0 to 5, then 5 to 10.
async fn two_versions(site: &Site, kind: TableKind) -> (Table, Table) {
    let first = deliver(&site.numbers(kind).await, 0, 0..5).await;
    (first.clone(), deliver(&first, 0, 5..10).await)
}

async fn hide_ancestry(mut table: Table, commits: usize) -> Table {
    for _ in 0..commits {
        table = foreign::snapshot(&table, Operation::Replace).await;
    }
    foreign::expire_all_but_head(&table).await
}

async fn without_earlier_metadata(table: &Table) -> Table {
    let earlier = table.metadata().metadata_log().iter().map(|log| log.metadata_file.clone());
    table.storage().delete(&Vec::from_iter(earlier)).await.unwrap();
    table.reload().await.unwrap()
}

async fn clear_board(table: &Table) {
    let storage = table.lake().storage();
    let board = storage.list(&table.lake().path(Kind::CommitReceipt, "")).await.unwrap();
    storage.delete(&Vec::from_iter(board.into_iter().map(|it| it.uri))).await.unwrap();
}

#[track_caller]
fn assert_stops<T>(outcome: Result<T>, remedy: &str) {
    let error = outcome.err().expect("it went on");
    assert_eq!(error.kind(), ErrorKind::NeedsRepair, "{error}");
    assert!(error.to_string().contains(remedy), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_rollback_that_expiry_has_hidden_is_found_in_earlier_metadata() {
    for commits in [1, 2, 25] {
        let (first, second) = two_versions(&Site::new(), TableKind::Append).await;
        let table = hide_ancestry(foreign::roll_back(&second, head(&first)).await, commits).await;
        assert_eq!(table.position().offsets(), first.position().offsets());
        assert_eq!(offset_of(&table.position().rolled_back_from, SOURCE, 0), Offset(10));
        assert_eq!(ids(&deliver(&table, 0, 0..15).await).await, span(0..15));
    }
}

#[tokio::test(start_paused = true)]
async fn without_earlier_metadata_the_rows_decide() {
    let (_, second) = two_versions(&Site::new(), TableKind::Append).await;
    let table = without_earlier_metadata(&hide_ancestry(second, 2).await).await;
    assert_eq!(ids(&deliver(&table, 0, 0..15).await).await, span(0..15));

    for kind in [TableKind::Append, TableKind::Keyed] {
        let (first, second) = two_versions(&Site::new(), kind).await;
        let table = hide_ancestry(foreign::roll_back(&second, head(&first)).await, 2).await;
        let table = without_earlier_metadata(&table).await;
        assert_stops(table.check_writable(), "repair n.t --accept");
        assert_stops(table.appended_since(&table.earliest_cursor()).await, "--accept");

        table.lake().accept(table.name()).await.unwrap().unwrap();
        let table = deliver(&table.reload().await.unwrap(), 0, 0..12).await;
        assert_eq!(ids(&table).await, [0, 1, 2, 3, 4, 10, 11]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_catalog_stops_writers_and_cleanup_until_it_is_repaired() {
    let site = Site::new();
    let (first, _) = two_versions(&site, TableKind::Append).await;
    site.set_pointer(Some(&first)).await;
    let table = site.load().await;
    assert_stops(table.append(&cut(&table, 0, 10..15).await.unwrap()).await, "frazil repair");
    assert_stops(table.fence().await, "frazil repair");
    assert_stops(table.check_is_newest(&[]).await, "frazil repair");

    assert!(table.lake().repair(None).await.unwrap().remove(0).is_ok());
    assert!(table.lake().repair(None).await.unwrap().is_empty());
    assert_eq!(ids(&deliver(&site.load().await, 0, 10..15).await).await, span(0..15));
}

#[tokio::test(start_paused = true)]
async fn another_engines_commits_are_not_lost_on_either_side_of_a_restore() {
    let site = Site::new();
    let (first, second) = two_versions(&site, TableKind::Append).await;
    let theirs = hide_ancestry(second.clone(), 1).await;
    site.set_pointer(Some(&second)).await;
    let files = second.storage().list("memory://lake/n/t/metadata/").await.unwrap();
    assert_stops(site.load().await.check_is_newest(&files).await, "frazil repair");
    first.lake().repair(None).await.unwrap().remove(0).unwrap();
    assert_eq!(head(&site.load().await), head(&theirs));

    site.set_pointer(Some(&first)).await;
    tokio::time::sleep(HOUR).await;
    foreign::snapshot(&site.load().await, Operation::Append).await;
    assert_stops(first.lake().repair(None).await.unwrap().remove(0), "after the catalog went back");
}

#[tokio::test(start_paused = true)]
async fn a_table_that_the_catalog_lost_is_not_made_anew_unless_that_is_accepted() {
    let site = Site::new();
    let (first, _) = two_versions(&site, TableKind::Append).await;
    let create = async || site.try_create(&rows(0, 0..0, 0), TableKind::Append, None).await;
    site.set_pointer(None).await;
    assert_stops(create().await, "frazil repair");
    first.lake().repair(None).await.unwrap().remove(0).unwrap();
    assert_eq!(ids(&site.load().await).await, span(0..10));

    site.set_pointer(None).await;
    first.lake().accept(first.name()).await.unwrap();
    assert!(create().await.unwrap().snapshot().is_none());
}

#[tokio::test(start_paused = true)]
async fn an_old_version_that_is_accepted_goes_on() {
    let site = Site::new();
    let (first, second) = two_versions(&site, TableKind::Append).await;
    deliver(&second, 0, 10..15).await;
    assert!(first.lake().accept(first.name()).await.unwrap().is_none());
    assert_eq!(ids(&site.load().await).await, span(0..15));

    site.set_pointer(Some(&first)).await;
    first.lake().accept(first.name()).await.unwrap().unwrap();
    let files = first.storage().list("memory://lake/n/t/metadata/").await.unwrap();
    site.load().await.check_is_newest(&files).await.unwrap();
    assert_eq!(ids(&deliver(&site.load().await, 0, 0..7).await).await, span(0..7));
}

#[tokio::test(start_paused = true)]
async fn a_position_remembers_that_another_engine_changed_rows() {
    let (_, table) = two_versions(&Site::new(), TableKind::Append).await;
    let table = commit(&table, &deleting(&table, &[0]).await).await;
    assert!(table.position().epoch != 0 && !table.position().has_foreign_changes());
    let table = foreign::snapshot(&table, Operation::Overwrite).await;
    let table = commit(&table, &deleting(&table, &[1]).await).await;
    assert!(table.position().has_foreign_changes());
}

#[tokio::test(start_paused = true)]
async fn without_receipts_the_folder_shows_a_restore() {
    let site = Site::new();
    let (first, second) = two_versions(&site, TableKind::Append).await;
    deliver(&second, 0, 10..15).await;
    site.set_pointer(Some(&first)).await;
    clear_board(&first).await;
    assert_stops(site.load().await.fence().await, "is a later version");
}

#[tokio::test(start_paused = true)]
async fn a_catalog_from_before_a_drop_does_not_lead_writers_to_the_dropped_table() {
    let site = Site::new();
    let (_, dropped) = two_versions(&site, TableKind::Append).await;
    dropped.lake().catalog().drop_table(dropped.name()).await.unwrap();
    deliver(&site.numbers(TableKind::Append).await, 0, 0..15).await;
    site.set_pointer(Some(&dropped)).await;
    assert_stops(site.load().await.fence().await, "it was dropped");
    dropped.lake().repair(None).await.unwrap().remove(0).unwrap();
    assert_eq!(ids(&deliver(&site.load().await, 0, 15..20).await).await, span(0..20));
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_a_drop_overtook_does_not_make_the_table_look_lost() {
    let (table, _) = two_versions(&Site::new(), TableKind::Append).await;
    let (lake, name) = (table.lake(), table.name());
    lake.catalog().drop_table(name).await.unwrap();
    lake.records().put(&table.record()).await.unwrap();
    assert!(lake.table(name).await.unwrap().is_none());

    table.leave_receipt(true).await;
    assert!(lake.repair(None).await.unwrap().is_empty());
    assert!(lake.table(name).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn such_a_writer_leaves_its_record_to_a_table_that_has_taken_the_name() {
    let site = Site::new();
    let (table, _) = two_versions(&site, TableKind::Append).await;
    table.lake().catalog().drop_table(table.name()).await.unwrap();
    let successor = deliver(&site.numbers(TableKind::Append).await, 0, 0..1).await;

    table.leave_receipt(true).await;
    let record = table.lake().records().get(table.name()).await.unwrap();
    assert_eq!(record.map(|record| record.uuid), Some(successor.uuid()));
}

#[tokio::test(start_paused = true)]
async fn a_reader_misses_nothing_when_a_sequence_number_is_given_twice() {
    let site = Site::new();
    let (first, second) = two_versions(&site, TableKind::Append).await;
    site.set_pointer(Some(&first)).await;
    clear_board(&first).await;

    let table = deliver(&site.load().await, 0, 5..15).await;
    let appended = table.appended_since(&second.cursor()).await.unwrap();
    assert_eq!(ids_in(appended.read(Read::default())).await, span(10..15));
}
