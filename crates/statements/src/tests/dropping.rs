//! What DROP leaves, for how long, and what UNDROP brings back.

use std::sync::Arc;

use frazil_base::ManualClock;
use frazil_compact::{Options, merge_all, sweep};
use frazil_lake::Kind;
use frazil_lake::catalog::{
    Catalog, MemoryCatalog, MemoryPointers, Pointer, PointerStore, TableName,
};
use frazil_streams::{Consumer, Start, list_consumers};

use super::*;

const GRACE_MS: i64 = 2 * 3_600_000;
const RECORDS: [&str; 3] = [r#"{"id":0}"#, r#"{"id":"broken"}"#, r#"{"id":2}"#];
const CHANGES: [&str; 3] = [
    r#"{"op":"c","after":{"id":1,"status":"new"}}"#,
    r#"{"op":"c","after":{"id":2,"status":"new"}}"#,
    r#"{"op":"u","after":{"id":1,"status":"paid"}}"#,
];
const DROP_EVENTS: &str = "DROP PIPELINE p; DROP TABLE web.events;";

async fn lived_in() -> (Arc<ManualClock>, Lake) {
    let (clock, env) = ManualClock::at(1_800_000_000_000);
    let lake = Lake::in_memory(env);
    apply(&lake, &[SOURCE, PIPELINE, KEYED].concat()).await;
    deliver(&lake, "p", &RECORDS).await;
    deliver(&lake, "orders_in", &CHANGES[..2]).await;
    merge_all(lake.existing_table(&orders()).await.unwrap()).await.unwrap();
    deliver(&lake, "orders_in", &CHANGES).await;
    for table in [events(), orders()] {
        Consumer::open(&lake, &table, "c", Start::Earliest, false).await.unwrap();
    }
    (clock, lake)
}

fn events() -> TableName {
    TableName::new("web", "events")
}

fn orders() -> TableName {
    TableName::new("shop", "orders")
}

async fn stored(lake: &Lake, below: &str) -> Vec<String> {
    let all = lake.storage().list(&format!("{}/{below}", lake.root())).await.unwrap();
    all.into_iter().map(|object| object.uri).collect()
}

async fn swept(lake: &Lake) -> usize {
    sweep(lake, &Options::default()).await.unwrap().0.len()
}

#[tokio::test]
async fn all_that_was_dropped_goes_after_the_grace_period_and_not_before() {
    let (clock, lake) = lived_in().await;
    clock.advance(30 * GRACE_MS);
    let files = [stored(&lake, "web/").await, stored(&lake, "shop/").await];
    assert_eq!(lake.objects(Kind::Report).await.unwrap().len(), 2);
    sql(&lake, &format!("{DROP_EVENTS} DROP PIPELINE orders_in; DROP TABLE shop.orders")).await;
    assert_eq!(lake.objects(Kind::Report).await.unwrap().len(), 0);

    clock.advance(GRACE_MS - 1);
    assert_eq!(swept(&lake).await, 0);
    clock.advance(1);
    let dry_run = Options { dry_run: true, ..Options::default() };
    assert_eq!(sweep(&lake, &dry_run).await.unwrap().0.len(), 3);
    assert_eq!([stored(&lake, "web/").await, stored(&lake, "shop/").await], files);

    assert_eq!(swept(&lake).await, 3);
    let mut left = stored(&lake, "").await;
    left.retain(|uri| !uri.contains("/definitions/"));
    assert_eq!(left, [lake.path(Kind::Home, "")]);
    assert_has(&refusal(&lake, "UNDROP TABLE web.events").await, "there is no dropped table");
}

#[tokio::test]
async fn a_keyed_table_comes_back_with_its_unmerged_changes_and_its_consumers() {
    let (clock, lake) = lived_in().await;
    sql(&lake, "DROP PIPELINE orders_in; DROP TABLE shop.orders").await;
    clock.advance(GRACE_MS - 1);
    assert_eq!(sql(&lake, "UNDROP TABLE shop.orders").await, ["table shop.orders: restored"]);
    clock.advance(10 * GRACE_MS);
    assert_eq!(swept(&lake).await, 0);

    let rows =
        async |table| sql(&lake, &format!("SELECT id, status FROM {table} ORDER BY 1")).await;
    assert_eq!(rows("shop.orders").await, ["1,new", "2,new"]);
    assert_eq!(rows("shop.orders_live").await, ["1,paid", "2,new"]);
    assert_eq!(list_consumers(&lake, &orders()).await.unwrap()[0].lag, Some(3));
    merge_all(lake.existing_table(&orders()).await.unwrap()).await.unwrap();
    assert_eq!(rows("shop.orders").await, ["1,paid", "2,new"]);
}

#[tokio::test]
async fn a_pipeline_of_another_name_goes_on_in_a_table_that_came_back() {
    let (_, lake) = lived_in().await;
    let successor = PIPELINE.replace(" p ", " q ");
    sql(&lake, &format!("{DROP_EVENTS} UNDROP TABLE web.events; {successor}")).await;
    deliver(&lake, "q", &RECORDS).await;
    assert_eq!(sql(&lake, "SELECT id FROM web.events ORDER BY 1").await, ["0", "2"]);
    assert_eq!(ingestor(&lake, "q").await.dead_letters(9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_table_that_took_the_name_keeps_its_files_and_its_consumers_are_told() {
    let (clock, lake) = lived_in().await;
    sql(&lake, &[DROP_EVENTS, PIPELINE].concat()).await;
    deliver(&lake, "p", &RECORDS[..1]).await;
    assert_has(&refusal(&lake, "UNDROP TABLE web.events").await, "another table has its name");
    clock.advance(GRACE_MS);
    assert_eq!(swept(&lake).await, 1);
    assert_eq!(stored(&lake, "web/events/").await, [""; 0]);
    assert_eq!(sql(&lake, "SELECT id FROM web.events").await, ["0"]);
    assert!(list_consumers(&lake, &events()).await.unwrap()[0].history_lost);
}

#[tokio::test]
async fn the_end_of_one_drop_leaves_the_consumers_of_a_later_one() {
    let (clock, lake) = lived_in().await;
    sql(&lake, &[DROP_EVENTS, PIPELINE].concat()).await;
    Consumer::open(&lake, &events(), "d", Start::Earliest, false).await.unwrap();
    clock.advance(GRACE_MS - 1);
    sql(&lake, DROP_EVENTS).await;
    clock.advance(1);
    assert_eq!(swept(&lake).await, 1);
    sql(&lake, "UNDROP TABLE web.events").await;
    assert_eq!(list_consumers(&lake, &events()).await.unwrap()[1].name, "d");
}

#[tokio::test]
async fn files_stay_that_are_registered_again_or_not_the_tables_to_delete() {
    let (clock, lake) = lived_in().await;
    let kept = [("gc.enabled".to_owned(), Some("false".to_owned()))].into();
    lake.existing_table(&orders()).await.unwrap().set_properties(kept).await.unwrap();
    let theirs = format!("{}/shop/orders_changelog/notes.parquet", lake.root());
    lake.storage().put(&theirs, "x".into()).await.unwrap();
    let files = [stored(&lake, "web/").await, stored(&lake, "shop/orders/").await];
    let last = lake.existing_table(&events()).await.unwrap();
    let raw = Arc::new(MemoryCatalog::new(lake.root(), lake.storage().clone(), lake.env().clone()));
    let other =
        Lake::from_parts(lake.root(), lake.storage().clone(), raw.clone(), lake.env().clone());
    sql(&lake, &format!("{DROP_EVENTS} DROP PIPELINE orders_in; DROP TABLE shop.orders")).await;
    let renamed = TableName::new("web", "kept");
    raw.point(&renamed, None, &last.loaded().metadata_location).await.unwrap();

    clock.advance(GRACE_MS);
    let ripe = lake.dropped_tables().await.unwrap();
    assert_eq!(lake.delete_dropped(&[lake.clone(), other], ripe).await.unwrap().len(), 2);
    assert_eq!([stored(&lake, "web/").await, stored(&lake, "shop/orders/").await], files);
    assert_eq!(stored(&lake, "shop/orders_changelog/").await, [theirs]);
    assert_eq!(lake.objects(Kind::DeadLetters).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_cleanup_that_an_undrop_overtook_deletes_nothing_and_the_reverse_is_refused() {
    let (clock, lake) = lived_in().await;
    let catalogs = [lake.clone()];
    sql(&lake, DROP_EVENTS).await;
    clock.advance(GRACE_MS);
    let seen_by_cleanup = lake.dropped_tables().await.unwrap();
    sql(&lake, "UNDROP TABLE web.events; DROP TABLE web.events").await;
    assert!(lake.delete_dropped(&catalogs, seen_by_cleanup).await.unwrap().is_empty());
    sql(&lake, "UNDROP TABLE web.events").await;
    assert_eq!(sql(&lake, "SELECT count(id) FROM web.events").await, ["2"]);

    sql(&lake, "DROP TABLE web.events").await;
    let seen_by_undrop = lake.restorable(&events()).await.unwrap();
    clock.advance(GRACE_MS);
    assert_eq!(swept(&lake).await, 1);
    lake.undrop(&seen_by_undrop).await.unwrap_err();
    assert!(lake.table(&events()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_copy_deletes_and_brings_back_only_its_own_files() {
    let (clock, lake) = lived_in().await;
    sql(&lake, &format!("{DROP_EVENTS} DROP PIPELINE orders_in; DROP TABLE shop.orders")).await;
    let (storage, env, original) = (lake.storage(), lake.env(), stored(&lake, "").await);
    for uri in &original {
        let content = storage.get_existing(uri).await.unwrap();
        storage.put(&uri.replace("://lake/", "://copy/"), content).await.unwrap();
    }
    let catalog = Arc::new(MemoryCatalog::new("memory://copy", storage.clone(), env.clone()));
    let copy = Lake::from_parts("memory://copy", storage.clone(), catalog, env.clone());
    clock.advance(GRACE_MS);
    assert_has(&sweep(&copy, &Options::default()).await.unwrap_err().to_string(), "relocate");

    crate::relocate(&copy, false).await.unwrap();
    sql(&copy, "UNDROP TABLE shop.orders").await;
    assert_eq!(swept(&copy).await, 1);
    assert_eq!(stored(&lake, "").await, original);
    storage.delete(&original).await.unwrap();
    assert_eq!(
        sql(&copy, "SELECT status FROM shop.orders_live ORDER BY id").await,
        ["paid", "new"]
    );
}

#[tokio::test]
async fn a_table_whose_metadata_is_empty_can_be_dropped() {
    for every_version in [false, true] {
        let (_, lake) = lived_in().await;
        let table = lake.existing_table(&events()).await.unwrap();
        let mut versions = stored(&lake, "web/events/metadata/").await;
        versions.retain(|it| it.ends_with(".json"));
        versions.retain(|it| every_version || *it == table.loaded().metadata_location);
        let (storage, env) = (lake.storage().clone(), lake.env().clone());
        // Another process, which has not seen the table.
        let pointers = MemoryPointers::default();
        let location = &table.loaded().metadata_location;
        pointers.insert(&events(), Pointer { location, metadata: table.metadata() }).await.unwrap();
        pointers.create_namespace("web").await.unwrap();
        for uri in versions {
            storage.put(&uri, Default::default()).await.unwrap();
        }
        let catalog =
            Arc::new(MemoryCatalog::over(pointers, lake.root(), storage.clone(), env.clone()));
        let lake = Lake::from_parts(lake.root(), storage, catalog, env);
        assert_has(&refusal(&lake, "SELECT * FROM web.events").await, location);
        assert_eq!(sql(&lake, DROP_EVENTS).await[1], "table web.events: dropped");
        assert!(lake.table(&events()).await.unwrap().is_none());
    }
}
