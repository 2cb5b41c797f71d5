use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::Int64Type;
use frazil_lake::{Operation, Read};
use frazil_query::sorted;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{NullOrder, SortDirection, SortField, SortOrder, Transform};

use super::fixture::{Change, HOUR_MS, Shop, collect, partition_by};
use crate::due;

async fn file_count(shop: &Shop) -> usize {
    shop.table().await.files().await.unwrap().len()
}

async fn ids_of_only_file(shop: &Shop) -> Vec<i64> {
    let table = shop.table().await;
    let [file] = &table.files().await.unwrap()[..] else { panic!("not one file") };
    let batch = table.read(file, Read::default()).try_next().await.unwrap().unwrap();
    batch["id"].as_primitive::<Int64Type>().values().to_vec()
}

#[tokio::test(start_paused = true)]
async fn a_few_small_files_are_packed_only_once_their_partition_is_quiet() {
    let shop = Shop::appended(|table| partition_by(table, "status", Transform::Identity)).await;
    for id in [0, 2, 4] {
        shop.ingest(
            0,
            &[Change::create(1, id, "new", "a"), Change::create(1, id + 1, "paid", "b")],
        )
        .await;
    }
    let before = shop.stored().await;
    assert!(shop.compact().await.did_nothing());
    let settled_until_ms = crate::settled_until_ms(&shop.table().await).await.unwrap();
    assert!(settled_until_ms <= shop.lake.env().now_ms() + HOUR_MS);

    shop.wait(HOUR_MS + 1);
    assert_eq!(due(&shop.table().await).await.unwrap().unwrap().work, "6 files to rewrite");
    assert_eq!(shop.compact().await.tables[0].rewritten_files, 6);
    assert_eq!((file_count(&shop).await, shop.stored().await), (2, before));
    assert_eq!(shop.table().await.snapshot().unwrap().summary().operation, Operation::Replace);
    assert!(shop.force().await.did_nothing());
}

#[tokio::test(start_paused = true)]
async fn a_busy_partition_does_not_rewrite_a_large_file_for_a_few_small_ones() {
    let shop = Shop::appended(|_| {}).await;
    let bulky = |id| Change::create(1, id, "new", &shop.lake.env().uuid().to_string());
    shop.ingest(0, &Vec::from_iter((100..3_000).map(bulky))).await;
    for id in 0..8 {
        shop.ingest(0, &Change::creates(id..id + 1)).await;
    }
    assert_eq!(shop.compact().await.tables[0].rewritten_files, 8);
    assert_eq!(file_count(&shop).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_pack_copies_the_pages_of_its_files() {
    let shop = Shop::appended(|_| {}).await;
    for first in [0, 1_000] {
        shop.ingest(0, &Change::creates(first..first + 1_000)).await;
    }
    let content = async |index: usize| {
        let files = shop.table().await.files().await.unwrap();
        shop.lake.storage().get_existing(files[index].path()).await.unwrap()
    };
    let (before, second) = (shop.stored().await, content(1).await);
    shop.force().await;
    assert_eq!((file_count(&shop).await, shop.stored().await), (1, before));
    // From after the magic number: the header and the first bytes of the page of ids.
    assert!(content(0).await.windows(200).any(|bytes| bytes == &second[4..204]));
}

#[tokio::test(start_paused = true)]
async fn a_reader_goes_on_by_position_after_packing() {
    let shop = Shop::appended(|_| {}).await;
    shop.ingest(0, &Change::creates(0..2)).await;
    let cursor = shop.table().await.cursor();
    shop.ingest(0, &Change::creates(2..4)).await;
    shop.force().await;
    let appended = shop.table().await.appended_since(&cursor).await.unwrap();
    assert_eq!(Vec::from_iter(collect(appended.read(Read::default())).await.into_keys()), [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn packed_files_follow_the_declared_order() {
    let shop = Shop::appended(|table| {
        let field = SortField {
            source_id: table.schema.field_id_by_name("id").unwrap(),
            transform: Transform::Identity,
            direction: SortDirection::Descending,
            null_order: NullOrder::Last,
        };
        let mut order = SortOrder::builder();
        table.sort_order =
            order.with_sort_field(field).with_order_id(1).build(&table.schema).unwrap();
    })
    .await;
    for ids in [2..4, 0..2, 4..6] {
        shop.ingest(0, &Change::creates(ids)).await;
    }
    shop.force().await;
    assert_eq!(ids_of_only_file(&shop).await, [5, 4, 3, 2, 1, 0]);
    assert_eq!(shop.table().await.files().await.unwrap()[0].file().sort_order_id(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_keyed_table_is_packed_in_order_of_key() {
    for merges in [[[4, 5], [0, 1], [2, 3]], [[1, 5], [0, 3], [2, 4]]] {
        let shop = Shop::keyed(0).await;
        for ids in merges {
            shop.ingest(0, &ids.map(|id| Change::create(id + 1, id, "new", "a"))).await;
            shop.compact().await;
        }
        shop.force().await;
        assert_eq!(ids_of_only_file(&shop).await, [0, 1, 2, 3, 4, 5]);
    }
}

#[tokio::test]
async fn a_sort_larger_than_its_memory_spills() {
    const ROWS: i64 = 200_000;
    let batch_from = |first: i64| {
        let values = Int64Array::from_iter_values((first..first + 2_000).map(|n| n * 7_919 % ROWS));
        RecordBatch::try_from_iter([("n", Arc::new(values) as _)]).unwrap()
    };
    let rows = stream::iter((0..ROWS).step_by(2_000).map(batch_from).map(Ok)).boxed();
    let rows = sorted(rows, &batch_from(0).schema(), &[(0, SortOptions::default())], 1 << 20, None);
    let batches: Vec<_> = rows.unwrap().try_collect().await.unwrap();
    let values =
        batches.iter().flat_map(|batch| batch["n"].as_primitive::<Int64Type>().values().to_vec());
    assert!(values.eq(0..ROWS));
}

#[tokio::test(start_paused = true)]
async fn delete_files_are_joined_and_a_file_is_rewritten_once_enough_of_it_is_deleted() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..20)).await;
    shop.compact().await;
    let mut sizes = Vec::new();
    for id in 0..6 {
        shop.ingest(0, &[Change::delete(100 + id, id)]).await;
        let after = shop.compact().await.tables[0].after;
        sizes.push((after.data_files, after.delete_files));
        assert_eq!(Vec::from_iter(shop.stored().await.into_keys()), Vec::from_iter(id + 1..20));
    }
    assert_eq!(sizes, [(1, 1), (1, 2), (1, 3), (1, 1), (1, 2), (1, 0)]);
}
