use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use frazil_base::{Deadline, ErrorKind};
use frazil_keyed::{Live, LiveScan, RowVersions};
use frazil_lake::catalog::TableName;
use frazil_lake::{Operation, Read};
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::fixture::{Change, HOUR_MS, Shop, rows};
use crate::{Options, Progress, compact, due};

#[tokio::test(start_paused = true)]
async fn a_merge_writes_new_rows_and_deletes_old_ones_by_position() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..20)).await;
    shop.compact().await;
    shop.ingest(0, &[Change::update(30, 1, "paid"), Change::delete(31, 2)]).await;
    let report = shop.compact().await;

    let stored = shop.stored().await;
    assert_eq!((stored.len(), stored.get(&2)), (19, None));
    assert_eq!(stored[&1], ("paid".to_owned(), Some("body 1".to_owned())));
    assert_eq!(shop.table().await.snapshot().unwrap().summary().operation, Operation::Overwrite);
    let text = report.to_string();
    assert!(
        text.starts_with("shop.orders: merged 2 changes (1 row written, 2 removed); 1 file ("),
        "{text}"
    );
    assert!(text.contains("-> 2 files + 1 delete file ("), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_late_change_does_not_bring_back_a_key_whose_delete_was_merged() {
    let shop = Shop::keyed(0).await;
    shop.ingest(1, &[Change::delete(5, 1)]).await;
    shop.compact().await;
    shop.ingest(0, &[Change::create(1, 1, "new", "a")]).await;
    assert_eq!(shop.live().await, rows(&[]));
    shop.compact().await;
    assert_eq!(shop.stored().await, rows(&[]));
}

#[tokio::test(start_paused = true)]
async fn a_restarted_connector_does_not_take_rows_back_in_time() {
    let shop = Shop::keyed(0).await;
    let tombstone = Change { log_position: None, ..Change::delete(5, 2) };
    let sent = [
        vec![Change::create(1, 1, "new", "a")],
        vec![Change::delete(2, 1)],
        vec![Change::create(3, 2, "first", "b")],
        vec![Change::delete(4, 2), tombstone],
        vec![Change::create(6, 2, "second", "c")],
        vec![Change::update(7, 2, "paid")],
    ];
    shop.ingest(0, &sent.concat()).await;
    shop.compact().await;
    for mut again in sent {
        again.iter_mut().for_each(|change| change.version += 10);
        shop.ingest(0, &again).await;
        shop.compact().await;
        assert_eq!(shop.stored().await, rows(&[(2, "paid", "c")]), "after {again:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_live_view_opens_no_file_that_a_query_rules_out() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..5)).await;
    shop.compact().await;
    let file = shop.table().await.files().await.unwrap()[0].path().to_owned();
    shop.lake.storage().delete(&[file]).await.unwrap();
    shop.ingest(0, &[Change::create(9, 1, "paid", "b")]).await;
    assert_eq!(shop.live_with_status("paid").await, rows(&[(1, "paid", "b")]));
}

#[tokio::test(start_paused = true)]
async fn a_value_follows_its_key_whichever_half_of_the_change_is_merged_first() {
    for order in [[0, 1], [1, 0]] {
        let shop = Shop::keyed(0).await;
        shop.ingest(0, &[Change::create(1, 1, "new", "large")]).await;
        shop.compact().await;
        for half in order {
            shop.ingest(half as i32, &Change::move_key(2, 1, 2, "moved")[half..=half]).await;
            shop.force().await;
        }
        assert_eq!(shop.stored().await, rows(&[(2, "moved", "large")]), "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_nobody_knows_is_null_and_reported_until_it_arrives() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &[Change::update(1, 1, "paid")]).await;
    let report = shop.compact().await;
    assert_eq!(shop.stored().await[&1], ("paid".to_owned(), None));
    assert!(report.to_string().contains("REPLICA IDENTITY FULL"), "{report}");

    shop.ingest(0, &[Change { op: "r", ..Change::create(2, 1, "paid", "large") }]).await;
    assert_eq!(shop.compact().await.tables[0].notes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_truncate_that_arrives_late_spares_what_came_after_it_and_catches_what_lags() {
    let shop = Shop::keyed(0).await;
    shop.ingest(1, &[Change::create(1, 1, "before", "a"), Change::create(5, 3, "after", "c")])
        .await;
    shop.compact().await;
    shop.ingest(0, &[Change::truncate(4)]).await;
    shop.compact().await;
    shop.ingest(2, &[Change { version: 9, ..Change::create(2, 2, "before", "b") }]).await;
    shop.compact().await;
    assert_eq!(shop.stored().await, rows(&[(3, "after", "c")]));
}

#[tokio::test(start_paused = true)]
async fn a_truncate_with_no_log_position_stops_the_merge_at_an_older_change_of_another_partition() {
    let unplaced = |change| [Change { log_position: None, ..change }];
    for is_merged_between in [false, true] {
        let shop = Shop::keyed(0).await;
        shop.ingest(0, &unplaced(Change::truncate(5))).await;
        shop.ingest(1, &unplaced(Change::create(6, 1, "later", "a"))).await;
        if is_merged_between {
            shop.compact().await;
            assert_eq!(shop.stored().await, rows(&[(1, "later", "a")]));
        }
        shop.ingest(2, &unplaced(Change::create(4, 2, "unknown", "b"))).await;
        let error = compact(&shop.lake, &shop.name, &Options::default()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NeedsRepair, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_reaches_its_deadline_keeps_its_rounds_and_the_next_goes_on() {
    let shop = Shop::keyed(0).await;
    for first in (0..120).step_by(20) {
        shop.ingest(0, &Change::creates(first..first + 20)).await;
    }
    let lines = Arc::new(Mutex::new(Vec::new()));
    let told = lines.clone();
    let progress: Progress = Arc::new(move |line| told.lock().push(line.to_owned()));
    let options = Options { memory_bytes: 25_000, progress: Some(progress), ..Options::default() };
    let deadline = Deadline::after(Duration::from_millis(200));
    let first = shop.compact_with(&Options { deadline, ..options.clone() }).await;
    assert!(!first.finished && (1..120).contains(&shop.stored().await.len()), "{first}");
    assert_eq!(lines.lock()[0], "shop.orders: merged 0 of 120 changes");

    let second = shop.compact_with(&options).await;
    assert!(second.finished);
    assert_eq!(first.merged_changes() + second.merged_changes(), 120);
    assert_eq!(shop.stored().await.len(), 120);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_names_the_work_and_writes_nothing() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..3)).await;
    let before = shop.lake.storage().list("memory://lake/").await.unwrap();
    let report =
        shop.compact_with(&Options { dry_run: true, force: true, ..Options::default() }).await;
    assert!(report.to_string().contains("would merge 3 changes"), "{report}");
    assert_eq!(shop.lake.storage().list("memory://lake/").await.unwrap(), before);
}

#[tokio::test(start_paused = true)]
async fn a_small_merge_waits_for_the_end_of_its_period_unless_it_is_the_first() {
    let shop = Shop::keyed(0).await;
    let can_wait = async |period_ms| {
        let due = due(&shop.table().await).await.unwrap().unwrap();
        due.can_wait(period_ms, shop.lake.env().now_ms())
    };
    shop.wait(HOUR_MS - shop.lake.env().now_ms() % HOUR_MS);
    shop.ingest(0, &Change::creates(0..3)).await;
    assert!(!can_wait(HOUR_MS).await);
    shop.compact().await;
    assert_eq!(crate::settled_until_ms(&shop.table().await).await.unwrap(), i64::MAX);

    shop.ingest(0, &Change::creates(3..6)).await;
    assert_eq!((can_wait(HOUR_MS).await, can_wait(0).await), (true, false));
    shop.wait(HOUR_MS);
    assert!(!can_wait(HOUR_MS).await);
}

#[tokio::test(start_paused = true)]
async fn with_nothing_due_no_data_is_read_and_nothing_is_committed() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..3)).await;
    let ingested_ms = shop.lake.env().now_ms();
    shop.wait(HOUR_MS);
    let waiting = due(&shop.table().await).await.unwrap().unwrap();
    assert_eq!((waiting.since_ms, waiting.work.as_str()), (ingested_ms, "3 changes to merge"));
    shop.compact().await;
    assert_eq!(due(&shop.table().await).await.unwrap(), None);

    let (data, metadata): (Vec<_>, Vec<_>) =
        shop.objects().await.into_iter().partition(|uri| uri.ends_with(".parquet"));
    shop.lake.storage().delete(&data).await.unwrap();
    assert!(shop.compact().await.did_nothing() && shop.force().await.did_nothing());
    assert_eq!(shop.objects().await, metadata);
}

#[tokio::test(start_paused = true)]
async fn a_changelog_stands_for_its_table_and_other_engines_tables_are_refused() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..3)).await;
    let options = Options::default();
    let report = compact(&shop.lake, &TableName::new("shop", "orders_changelog"), &options).await;
    assert_eq!(report.unwrap().merged_changes(), 3);

    let foreign = Shop::appended(|table| table.properties.clear()).await;
    let error = compact(&foreign.lake, &foreign.name, &options).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn wide_rows_pass_through_in_batches_and_row_groups_of_bounded_bytes() {
    const MEGABYTE: usize = 1 << 20;
    let shop = Shop::keyed(0).await;
    let body = |id: i64| format!("{id:04}").repeat(MEGABYTE / 4);
    let creates = (0..64).map(|id| Change::create(id + 1, id, "new", &body(id)));
    let updates = (0..64).map(|id| Change::update(id + 100, id, "paid"));
    shop.ingest(0, &Vec::from_iter(creates.chain(updates))).await;

    let live = Live::open(shop.table().await).await.unwrap();
    let scan =
        LiveScan { columns: vec![0, 1, 2], partitions: 1, memory_bytes: 8 * MEGABYTE, keep: None };
    let batches: Vec<_> = live.scan(scan).remove(0).try_collect().await.unwrap();
    assert!(batches.iter().all(|batch| batch.num_rows() <= 8));
    shop.compact_with(&Options { memory_bytes: 8 * MEGABYTE, ..Options::default() }).await;
    let expected = (0..64).map(|id| (id, ("paid".to_owned(), Some(body(id)))));
    assert!(shop.stored().await.into_iter().eq(expected));

    let (table, log) = (shop.table().await, shop.log().await);
    let first = log.open(&log.files().await.unwrap()[0]).await.unwrap().row_groups().remove(0);
    assert!(first.end <= 32, "{first:?}");
    let files = table.files().await.unwrap();
    assert_eq!(table.rows_per_batch(&files, &Read::default()).await.unwrap(), Some(7));
    assert_eq!(table.rows_per_batch(&files, &Read::columns(["status"])).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn the_tombstone_of_a_repeated_delete_removes_nothing_after_a_merge_between_them() {
    let shop = Shop::keyed(0).await;
    let (delete, again) = (Change::delete(1, 1), |version, change| Change { version, ..change });
    shop.ingest(0, &[delete.clone(), Change::create(2, 1, "new", "b"), again(3, delete.clone())])
        .await;
    shop.compact().await;
    shop.ingest(0, &[Change { log_position: None, ..again(4, delete) }]).await;
    assert_eq!(shop.live().await, rows(&[(1, "new", "b")]));
    shop.compact().await;
    assert_eq!(shop.stored().await, rows(&[(1, "new", "b")]));
}

#[tokio::test(start_paused = true)]
async fn a_key_change_onto_a_row_whose_truncate_is_late_brings_its_own_value() {
    let shop = Shop::keyed(0).await;
    let creates = [Change::create(1, 1, "new", "truncated"), Change::create(3, 2, "new", "moved")];
    shop.ingest(1, &[creates, Change::move_key(4, 2, 1, "new")].concat()).await;
    assert_eq!(shop.live().await, rows(&[(1, "new", "moved")]));
}

#[tokio::test(start_paused = true)]
async fn every_version_has_an_unchanged_value_whose_change_has_expired() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &[Change::create(1, 1, "a", "stays"), Change::create(2, 2, "a", "moves")]).await;
    shop.compact().await;
    shop.wait(9 * 24 * HOUR_MS);
    shop.compact().await;
    let [departure, arrival] = Change::move_key(5, 2, 3, "b");
    shop.ingest(0, &[Change::update(3, 1, "b"), Change::update(4, 1, "c"), departure]).await;
    shop.compact().await;
    shop.ingest(1, &[arrival]).await;

    let versions = RowVersions::new(&shop.table().await, shop.log().await).unwrap();
    let read = versions.read(versions.schema().clone(), None, 1 << 30);
    let batches: Vec<_> = read.try_collect().await.unwrap();
    let bodies = Vec::from_iter(batches[0]["body"].as_string::<i32>().iter().flatten());
    assert_eq!(bodies.iter().filter(|body| **body == "stays").count(), 2, "{bodies:?}");
    assert!(bodies.contains(&"moves"), "{bodies:?}");
}
