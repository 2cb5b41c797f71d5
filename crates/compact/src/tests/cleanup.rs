use std::collections::BTreeSet;

use frazil_lake::{Appending, Lake};

use super::fixture::{Change, DAY_MS, HOUR_MS, Shop, rows_of};
use crate::{Spared, purge, spared};

const GRACE_MS: i64 = 2 * HOUR_MS;

async fn compact_hourly(shop: &Shop, hours: usize) {
    for _ in 0..hours {
        shop.wait(HOUR_MS);
        shop.compact().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_file_stays_for_the_grace_period_after_it_became_unreachable() {
    let shop = Shop::appended(|_| {}).await;
    for ids in [0..2, 2..4] {
        shop.ingest(0, &Change::creates(ids)).await;
    }
    shop.wait(30 * DAY_MS);
    let (query, expected) = (shop.table().await, shop.stored().await);
    let report = shop.force().await;
    assert_eq!((report.tables[0].rewritten_files, report.tables[0].expired_snapshots), (2, 2));

    shop.wait(GRACE_MS - 1);
    assert_eq!(shop.force().await.tables[0].deleted_files, 0);
    assert_eq!(rows_of(&query).await, expected);

    shop.wait(1);
    assert!(shop.force().await.tables[0].deleted_bytes > 0);
    assert_eq!(shop.objects().await.iter().filter(|uri| uri.ends_with(".parquet")).count(), 1);
    assert_eq!(shop.stored().await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_suspended_writer_is_fenced_before_the_grace_period_of_its_file_begins() {
    let shop = Shop::appended(|_| {}).await;
    shop.ingest(0, &Change::creates(0..2)).await;
    let (stale, batch) = shop.write(0, &Change::creates(2..4)).await;
    let orphan = batch.files[0].file.file_path().to_owned();
    compact_hourly(&shop, 1).await;
    assert_eq!(shop.table().await.cursor(), stale.cursor());

    compact_hourly(&shop, 1).await;
    // The writer may be past every check, so only the fence can stop its commit.
    assert_ne!(shop.table().await.cursor().snapshot, stale.cursor().snapshot);
    compact_hourly(&shop, 1).await;
    assert!(shop.objects().await.contains(&orphan));

    compact_hourly(&shop, 1).await;
    assert!(!shop.objects().await.contains(&orphan));
    assert!(matches!(stale.append(&batch).await.unwrap(), Appending::Stale(_)));
}

#[tokio::test(start_paused = true)]
async fn an_idle_table_comes_to_rest_with_only_reachable_files() {
    let shop = Shop::appended(|_| {}).await;
    for id in 0..12 {
        shop.ingest(0, &Change::creates(id..id + 1)).await;
    }
    for _ in 0..5 {
        compact_hourly(&shop, 5).await;
        shop.wait(DAY_MS);
    }
    let at_rest = shop.objects().await;
    assert_eq!(
        BTreeSet::from_iter(at_rest.clone()),
        shop.table().await.reachable_files().await.unwrap()
    );
    compact_hourly(&shop, 5).await;
    assert_eq!(shop.objects().await, at_rest);
    assert_eq!(shop.stored().await.len(), 12);
}

#[tokio::test(start_paused = true)]
async fn files_that_no_table_writer_makes_are_left_alone() {
    let shop = Shop::appended(|_| {}).await;
    shop.ingest(0, &Change::creates(0..2)).await;
    let theirs = [
        "orders/notes.parquet",
        "orders/data/README.txt",
        "orders/data/lake/data/a.parquet",
        "orders/metadata/version-hint.text",
        "orders_old/data/a.parquet",
    ];
    let uri = |path: &str| format!("memory://lake/shop/{path}");
    for path in theirs.into_iter().chain(["orders/data/day=1/orphan.parquet"]) {
        shop.lake.storage().put(&uri(path), "x".into()).await.unwrap();
    }
    compact_hourly(&shop, 6).await;
    let objects = shop.objects().await;
    assert!(theirs.iter().all(|path| objects.contains(&uri(path))));
    assert!(!objects.contains(&uri("orders/data/day=1/orphan.parquet")));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_deleted_from_a_folder_that_another_table_shares() {
    let shop = Shop::appended(|_| {}).await;
    shop.ingest(0, &Change::creates(0..2)).await;
    let metadata = format!(r#"{{"table-uuid":"{}"}}"#, shop.lake.env().uuid());
    for (path, content) in
        [("metadata/00003-a.metadata.json", metadata), ("data/a.parquet", "x".into())]
    {
        let uri = format!("memory://lake/shop/orders/{path}");
        shop.lake.storage().put(&uri, content.into()).await.unwrap();
    }
    let before = shop.objects().await;
    compact_hourly(&shop, 6).await;
    assert_eq!(shop.objects().await, before);
    assert!(shop.compact().await.to_string().contains("another table"));

    let other = "memory://lake/shop/orders/metadata/00003-a.metadata.json".to_owned();
    let purged = purge(&shop.table().await, true).await.unwrap();
    assert_eq!(purged, Some(Spared::SharesFolder(other)));
    assert_eq!(spared(&shop.table().await).await.unwrap(), purged);
    let after = shop.objects().await;
    assert!(before.iter().all(|uri| after.contains(uri)));
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_a_lake_deletes_nothing_from_the_original() {
    let mut shop = Shop::appended(|_| {}).await;
    shop.ingest(0, &Change::creates(0..2)).await;
    let (storage, catalog) = (shop.lake.storage().clone(), shop.lake.catalog().clone());
    for uri in storage.list("memory://lake/").await.unwrap().into_iter().map(|it| it.uri) {
        let content = storage.get_existing(&uri).await.unwrap();
        storage.put(&uri.replace("://lake/", "://copy/"), content).await.unwrap();
    }
    storage.put("memory://lake/shop/orders/data/newer.parquet", "x".into()).await.unwrap();
    shop.lake = Lake::from_parts("memory://copy", storage, catalog, shop.lake.env().clone());

    let before = shop.objects().await;
    let (name, options) = (shop.table().await.name().clone(), crate::Options::default());
    for _ in 0..6 {
        shop.wait(HOUR_MS);
        let error = crate::compact(&shop.lake, &name, &options).await.err().unwrap();
        assert!(error.to_string().contains("frazil relocate"), "{error}");
    }
    assert_eq!(shop.objects().await, before);
}
