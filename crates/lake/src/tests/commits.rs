//! Appends land once, whatever races them and whatever the catalog answers.

use std::time::Duration;

use bytes::Bytes;
use frazil_base::Offset;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::site::*;
use crate::{Appending, Kind, Operation, TableKind, offset_of};

#[tokio::test(start_paused = true)]
async fn overlapping_offsets_land_once_even_from_an_old_version_of_the_table() {
    let site = Site::new();
    let empty = site.numbers(TableKind::Append).await;
    for offsets in [0..10, 0..10, 5..15] {
        deliver(&empty, 0, offsets).await;
    }
    let table = site.load().await;
    assert_eq!(ids(&table).await, span(0..15));
    assert_eq!(table.snapshot().unwrap().summary().operation, Operation::Append);
    assert_eq!([summary(&table, "added-records"), summary(&table, "total-records")], ["5", "15"]);
}

#[tokio::test(start_paused = true)]
async fn racing_writers_commit_as_a_group_and_overlaps_land_once() {
    let site = Site::new();
    site.numbers(TableKind::Append).await;
    let batches = (0..8).flat_map(|partition| [0..10, 0..15, 0..4].map(|range| (partition, range)));
    let run = async |(partition, range)| deliver(&site.load().await, partition, range).await;
    join_all(batches.map(run)).await;

    let table = site.load().await;
    let expected: Vec<_> = (0..8).flat_map(|p| span(p * 1000..p * 1000 + 15)).collect();
    assert_eq!(ids(&table).await, expected);
    assert!(table.metadata().last_sequence_number() < 8, "the writers went one by one");
}

#[tokio::test(start_paused = true)]
async fn a_lone_writer_makes_no_claim_and_those_that_race_it_still_commit_as_a_group() {
    let site = Site::new();
    let lake = site.numbers(TableKind::Append).await.lake().clone();
    sleep(HOUR).await;
    deliver(&site.load().await, 0, 0..10).await;
    assert!(lake.objects(Kind::CommitClaim).await.unwrap().is_empty());

    sleep(HOUR).await;
    let run = async |partition| deliver(&site.load().await, partition, 0..10).await;
    join_all((1..16).map(run)).await;
    let table = site.load().await;
    let expected: Vec<_> = (0..16).flat_map(|p| span(p * 1000..p * 1000 + 10)).collect();
    assert_eq!(ids(&table).await, expected);
    assert!(table.metadata().last_sequence_number() < 6, "the writers went one by one");
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_lands_and_reports_failure_is_not_repeated() {
    for answer in false_answers() {
        let site = Site::new();
        let table = site.numbers(TableKind::Append).await;
        site.answer_next_landed_swap(answer);
        let outcome = table.append(&cut(&table, 0, 0..10).await.unwrap()).await.unwrap();
        assert!(matches!(outcome, Appending::Committed(_)));
        assert_eq!(ids(&site.load().await).await, span(0..10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_with_no_rows_commits_its_position() {
    let site = Site::new();
    let table = site.numbers(TableKind::Append).await;
    let mut batch = cut(&table, 0, 0..10).await.unwrap();
    batch.files.clear();
    table.append(&batch).await.unwrap();
    assert_eq!(ids(&deliver(&site.load().await, 0, 0..12).await).await, [10, 11]);
}

#[tokio::test(start_paused = true)]
async fn files_older_than_half_the_grace_period_are_not_committed() {
    let table = Site::new().numbers(TableKind::Append).await;
    let batch = cut(&table, 0, 0..10).await.unwrap();
    sleep(HOUR).await;
    assert!(matches!(table.append(&batch).await.unwrap(), Appending::Stale(_)));
}

#[tokio::test(start_paused = true)]
async fn a_batch_does_not_land_in_a_table_that_was_made_again() {
    let site = Site::new();
    let old = site.numbers(TableKind::Append).await;
    let batch = cut(&old, 0, 0..10).await.unwrap();
    old.lake().catalog().drop_table(old.name()).await.unwrap();
    site.numbers(TableKind::Append).await;
    assert!(matches!(old.append(&batch).await.unwrap(), Appending::Stale(_)));
    assert!(site.load().await.snapshot().is_none());
}

#[tokio::test(start_paused = true)]
async fn the_claims_and_damaged_notes_of_dead_writers_only_delay_a_commit() {
    let table = Site::new().numbers(TableKind::Append).await;
    let lake = table.lake();
    for name in (0..200).map(|round| format!("claim-1-{round}")).chain(["note-0-x".into()]) {
        let uri = lake.path(Kind::CommitNote, format_args!("{}/{name}", table.uuid()));
        lake.storage().put(&uri, Bytes::from("{")).await.unwrap();
    }
    let started = Instant::now();
    assert_eq!(ids(&deliver(&table, 0, 0..3).await).await, span(0..3));
    assert!(started.elapsed() < Duration::from_secs(6));
}

#[tokio::test(start_paused = true)]
async fn the_position_survives_another_engines_rewrite_and_expiry() {
    let site = Site::new();
    let mut table = deliver(&site.numbers(TableKind::Append).await, 0, 0..10).await;
    for _ in 0..2 {
        table = foreign::snapshot(&table, Operation::Replace).await;
        table = foreign::expire_all_but_head(&table).await;
        table = deliver(&table, 0, 0..10).await;
    }
    assert_eq!(ids(&deliver(&site.load().await, 0, 5..15).await).await, span(0..15));
}

#[tokio::test(start_paused = true)]
async fn a_rollback_rewinds_the_position_and_is_remembered_until_it_is_made_good() {
    let first = deliver(&Site::new().numbers(TableKind::Append).await, 0, 0..5).await;
    let table = foreign::roll_back(&deliver(&first, 0, 5..15).await, head(&first)).await;
    assert_eq!(table.position().offsets(), first.position().offsets());
    assert_ne!(table.position().epoch, first.position().epoch);

    let table = deliver(&table, 0, 0..10).await;
    assert_eq!(offset_of(&table.position().rolled_back_from, SOURCE, 0), Offset(15));
    let table = deliver(&table, 0, 0..15).await;
    assert!(table.position().rolled_back_from.is_empty());
    assert_eq!(ids(&table).await, span(0..15));
}

#[tokio::test(start_paused = true)]
async fn a_batch_from_before_a_rollback_is_stale_though_its_partition_did_not_move() {
    let first = deliver(&Site::new().numbers(TableKind::Append).await, 0, 0..5).await;
    let second = deliver(&first, 0, 5..10).await;
    let batch = cut(&second, 1, 0..3).await.unwrap();
    foreign::roll_back(&second, head(&first)).await;
    assert!(matches!(second.append(&batch).await.unwrap(), Appending::Stale(_)));
}

#[tokio::test(start_paused = true)]
async fn a_position_in_a_newer_format_is_refused() {
    let table = Site::new().numbers(TableKind::Append).await;
    let newer = [("frazil.position".to_owned(), Some(r#"{"format":99}"#.to_owned()))];
    let error = table.set_properties(newer.into()).await.err().unwrap();
    assert!(error.to_string().contains("upgrade"), "{error}");
}
