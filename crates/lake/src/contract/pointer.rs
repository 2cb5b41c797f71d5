//! What only the pointer-swapping catalogs do.

use std::sync::Arc;

use frazil_base::{Env, ErrorKind};
use iceberg::TableUpdate;
use iceberg::spec::ViewMetadata;

use super::catalog::view;
use super::{
    ManualClock, append, append_at, committed, create, describe, history, new_table, reload,
};
use crate::Lake;
use crate::catalog::{Catalog, MemoryCatalog, MemoryPointers, PointerCatalog, TableName};
use crate::storage::{MemoryStorage, Storage};

const YEAR_MS: i64 = 365 * 86_400_000;

fn set_property() -> Vec<TableUpdate> {
    vec![TableUpdate::SetProperties { updates: [("a".into(), "b".into())].into() }]
}

#[tokio::test]
async fn clocks_that_disagree_by_years_never_wedge_a_table() {
    let (clock, env) = ManualClock::at(YEAR_MS);
    let catalog = Lake::in_memory(env.clone()).catalog().clone();
    let mut table = create(&*catalog).await;
    let mut times = vec![table.metadata.last_updated_ms() / YEAR_MS];
    for (id, step_years) in [(1, 1), (2, 200), (3, -150)] {
        clock.advance(step_years * YEAR_MS);
        table = committed(catalog.commit(&table, Vec::new(), set_property()).await);
        table = committed(append_at(&*catalog, &table, id, env.now_ms()).await);
        times.push(table.metadata.current_snapshot().unwrap().timestamp_ms() / YEAR_MS);
    }
    assert_eq!(times, [1, 2, 202, 202]);
    assert_eq!(history(&table), [1, 2, 3]);
}

#[tokio::test]
async fn any_change_since_the_base_is_a_conflict() {
    let catalog = Lake::in_memory(Env::system()).catalog().clone();
    let base = create(&*catalog).await;
    committed(catalog.commit(&base, Vec::new(), set_property()).await);
    assert_eq!(describe(&append(&*catalog, &base, 1).await), "conflict");
}

#[tokio::test]
async fn an_unchanged_pointer_is_not_read_again_and_a_lost_file_is_reported() {
    let (pointers, storage) =
        (MemoryPointers::default(), Arc::new(MemoryStorage::new(Env::system())));
    let process =
        || PointerCatalog::over(pointers.clone(), "memory://lake", storage.clone(), Env::system());
    let warm = process();
    let table = committed(append(&warm, &create(&warm).await, 1).await);
    storage.delete(std::slice::from_ref(&table.metadata_location)).await.unwrap();

    assert_eq!(history(&reload(&warm, &table).await), [1]);
    assert_eq!(
        process().load_table(&table.name).await.err().unwrap().kind(),
        ErrorKind::NeedsRepair
    );
}

#[tokio::test]
async fn two_catalogs_on_one_root_never_give_their_tables_the_same_folder() {
    let storage = Arc::new(MemoryStorage::new(Env::system()));
    let create = async || {
        let catalog = MemoryCatalog::new("memory://lake", storage.clone(), Env::system());
        let table = catalog.create_table(&TableName::new("a", "b"), new_table()).await.unwrap();
        table.metadata.location().to_owned()
    };
    assert_eq!(create().await, "memory://lake/a/b");
    assert!(create().await.starts_with("memory://lake/a/b."));
}

#[tokio::test]
async fn reading_a_new_folder_lake_creates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("lake");
    let lake = Lake::open(root.to_str().unwrap(), None).await.unwrap();
    assert!(lake.catalog().list_namespaces().await.unwrap().is_empty());
    assert!(lake.catalog().load_table(&TableName::new("a", "b")).await.unwrap().is_none());
    assert!(!root.exists());
}

#[tokio::test]
async fn a_sql_catalog_writes_a_view_in_icebergs_format_once_for_each_change() {
    let folder = tempfile::tempdir().unwrap();
    let lake = Lake::open(folder.path().to_str().unwrap(), None).await.unwrap();
    for sql in ["SELECT 1", "SELECT 1", "SELECT 2"] {
        lake.catalog().publish_view(&TableName::new("shop", "v"), &view(sql)).await.unwrap();
    }
    let files = lake.storage().list(&format!("{}/shop/v/", lake.root())).await.unwrap();
    assert_eq!(files.len(), 2);
    let json = lake.storage().get_existing(&files[1].uri).await.unwrap();
    assert_eq!(serde_json::from_slice::<ViewMetadata>(&json).unwrap().current_version_id(), 2);
}
