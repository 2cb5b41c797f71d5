//! The live view that the catalog holds for other engines.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use frazil_base::Result;
use frazil_keyed::Live;
use frazil_lake::Alteration;
use frazil_lake::catalog::{MemoryPointers, Pointer, PointerStore, PublishedView, TableName};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::fixture::{Change, Shop};

#[derive(Clone, Default)]
pub struct WithViews {
    pointers: MemoryPointers,
    published: Arc<Mutex<Vec<PublishedView>>>,
}

#[async_trait]
impl PointerStore for WithViews {
    async fn get(&self, name: &TableName) -> Result<Option<String>> {
        self.pointers.get(name).await
    }

    async fn insert(&self, name: &TableName, to: Pointer<'_>) -> Result<bool> {
        self.pointers.insert(name, to).await
    }

    async fn swap(&self, name: &TableName, from: &str, to: Pointer<'_>) -> Result<bool> {
        self.pointers.swap(name, from, to).await
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        self.pointers.remove(name).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        self.pointers.create_namespace(namespace).await
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        self.pointers.list_namespaces().await
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        self.pointers.list_tables(namespace).await
    }

    async fn publish_view(&self, _: &TableName, view: &PublishedView) -> Result<bool> {
        sleep(Duration::from_millis(40)).await;
        self.published.lock().push(view.clone());
        Ok(true)
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_compaction_publishes_the_view_that_a_killed_one_did_not() {
    for killed_after_ms in (0..).step_by(20) {
        let shop = Shop::keyed(0).await;
        shop.ingest(0, &Change::creates(0..3)).await;
        shop.compact().await;
        shop.ingest(0, &Change::creates(3..6)).await;
        let added = vec![Field::new("added", DataType::Int64, true)].into();
        shop.log().await.evolve(&added).await.unwrap();

        let outcome = timeout(Duration::from_millis(killed_after_ms), shop.compact()).await;
        shop.compact().await;
        let wanted = Live::open(shop.table().await).await.unwrap().published().unwrap();
        let published = shop.views.published.lock().pop().unwrap();
        assert_eq!(published.sql, wanted.sql, "after {killed_after_ms} ms");
        if outcome.is_ok() {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_view_is_published_again_after_a_column_has_come_and_gone() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..3)).await;
    shop.compact().await;
    let added = vec![Field::new("brief", DataType::Int64, true)].into();
    let dropping = Alteration { dropped: ["brief".to_owned()].into(), ..Alteration::default() };
    for table in [shop.log().await, shop.table().await] {
        table.evolve(&added).await.unwrap().alter(|_| Ok(dropping.clone())).await.unwrap();
    }
    shop.compact().await;
    assert_eq!(shop.views.published.lock().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_view_that_stays_the_same_is_published_once() {
    let shop = Shop::keyed(0).await;
    shop.compact().await;
    for first in [0, 3, 6] {
        shop.ingest(0, &Change::creates(first..first + 3)).await;
        shop.compact().await;
        shop.compact().await;
    }
    assert_eq!(shop.views.published.lock().len(), 1);
}
