//! Maintenance removes only what it read, and its snapshots tell the truth.

use futures::future::join_all;

use super::site::*;
use crate::{Operation, Rewrite, Rewriting, Table, TableKind};

async fn two_files(site: &Site) -> Table {
    deliver(&deliver(&site.numbers(TableKind::Keyed).await, 0, 0..5).await, 0, 5..10).await
}

async fn is_superseded(table: &Table, rewrite: &Rewrite) -> bool {
    matches!(table.rewrite(rewrite, |_| true).await.unwrap(), Rewriting::Superseded(_))
}

#[tokio::test(start_paused = true)]
async fn deletes_hide_rows_and_leave_with_their_file() {
    let site = Site::new();
    let table = two_files(&site).await;
    commit(&table, &deleting(&table, &[3, 1, 3]).await).await;
    let table = site.load().await;
    assert_eq!(ids(&table).await, [0, 2, 4, 5, 6, 7, 8, 9]);
    assert_eq!(table.snapshot().unwrap().summary().operation, Operation::Delete);
    assert_eq!(summary(&table, "total-position-deletes"), "2");

    commit(&table, &packing(&table).await).await;
    let table = site.load().await;
    assert_eq!(ids(&table).await, [0, 2, 4, 5, 6, 7, 8, 9]);
    assert_eq!(table.snapshot().unwrap().summary().operation, Operation::Replace);
    let totals = ["records", "data-files", "delete-files", "position-deletes", "files-size"]
        .map(|name| summary(&table, &format!("total-{name}")).parse::<u64>().unwrap());
    assert_eq!(totals, [8, 1, 0, 0, table.files().await.unwrap()[0].bytes()]);
}

#[tokio::test(start_paused = true)]
async fn work_on_files_that_changed_meanwhile_is_superseded() {
    let table = two_files(&Site::new()).await;
    let pack = packing(&table).await;
    let table = commit(&table, &deleting(&table, &[0]).await).await;
    assert!(is_superseded(&table, &pack).await, "it would bring a deleted row back");

    let (pack, rival, delete) =
        (packing(&table).await, packing(&table).await, deleting(&table, &[1]).await);
    commit(&table, &rival).await;
    assert!(is_superseded(&table, &pack).await, "it would double the rows");
    assert!(is_superseded(&table, &delete).await, "it would delete nothing");
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_that_lands_and_reports_failure_is_not_repeated() {
    for answer in false_answers() {
        let site = Site::new();
        let table = two_files(&site).await;
        site.answer_next_landed_swap(answer);
        assert_eq!(ids(&commit(&table, &packing(&table).await).await).await, span(0..10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_landed_unseen_and_expired_does_not_come_back_as_its_own_descendant() {
    let site = Site::new();
    let table = two_files(&site).await;
    site.answer_next_landed_swap(Ok(false));
    let (fenced, expired) = tokio::join!(table.fence(), async {
        tokio::time::sleep(std::time::Duration::from_millis(150)).await;
        let landed = site.load().await;
        foreign::expire_all_but_head(&foreign::snapshot(&landed, Operation::Replace).await).await;
        head(&landed)
    });
    assert_ne!(expired, head(&table), "the first attempt had landed");
    assert!(fenced.unwrap().metadata().snapshot_by_id(expired).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_appends_does_not_starve_a_rewrite() {
    let site = Site::new();
    let table = two_files(&site).await;
    let pack = packing(&table).await;
    let append = async |partition| {
        let mut table = site.load().await;
        for offset in 0..12 {
            table = deliver(&table, partition, offset..offset + 1).await;
        }
    };
    let (_, packed) = tokio::join!(join_all((1..4).map(append)), async {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        commit(&table, &pack).await
    });
    assert!(packed.snapshot().unwrap().sequence_number() < 8, "it waited for the appends to end");
    assert_eq!(ids(&site.load().await).await.len(), 10 + 3 * 12);
}
