use std::sync::Arc;

use async_trait::async_trait;
use frazil_base::Result;
use frazil_ingest::EmbeddedBroker;
use frazil_lake::catalog::{
    Catalog, CommitOutcome, LoadedTable, NewTable, PublishedView, TableName,
};
use iceberg::{TableRequirement, TableUpdate};

use super::*;
use crate::doctor;

/// Tells the loser of a race that it won.
struct Lossy(Arc<dyn Catalog>);

#[async_trait]
impl Catalog for Lossy {
    async fn commit(
        &self,
        base: &LoadedTable,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> CommitOutcome {
        match self.0.commit(base, requirements, updates).await {
            CommitOutcome::Conflict => CommitOutcome::Committed(base.clone()),
            outcome => outcome,
        }
    }

    async fn load_table(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        self.0.load_table(name).await
    }

    async fn create_table(&self, name: &TableName, table: NewTable) -> Result<LoadedTable> {
        self.0.create_table(name, table).await
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.0.drop_table(name).await
    }

    async fn create_namespace(&self, _: &str) -> Result<()> {
        unreachable!()
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        self.0.list_namespaces().await
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        self.0.list_tables(namespace).await
    }

    async fn publish_view(&self, _: &TableName, _: &PublishedView) -> Result<bool> {
        unreachable!()
    }

    async fn drop_view(&self, _: &TableName) -> Result<()> {
        unreachable!()
    }
}

#[tokio::test]
async fn a_sound_lake_passes_and_is_left_as_it_was() {
    let broker = EmbeddedBroker::start().unwrap();
    broker.create_topic("events", 1).unwrap();
    let lake = lake_with(&(SOURCE.replace("127.0.0.1:9", broker.address()) + PIPELINE)).await;
    let objects = async || lake.storage().list(&format!("{}/", lake.root())).await.unwrap().len();
    let before = objects().await;
    let checks = doctor(&lake).await;
    let passed: Vec<_> =
        checks.into_iter().map(|check| check.outcome.map(|_| check.subject).unwrap()).collect();
    assert_eq!(
        passed,
        ["storage memory://lake", "default catalog", "pipeline p", "secrets", "stored objects"]
    );
    assert_eq!(objects().await, before);
    assert_eq!(lake.catalog().list_tables("web").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_missing_topic_fails() {
    let broker = EmbeddedBroker::start().unwrap();
    let lake = lake_with(&(SOURCE.replace("127.0.0.1:9", broker.address()) + PIPELINE)).await;
    assert_has(&doctor(&lake).await.remove(2).outcome.unwrap_err().to_string(), "'events'");
}

#[tokio::test]
async fn a_catalog_that_loses_commits_fails() {
    let sound = empty_lake();
    let catalog = Arc::new(Lossy(sound.catalog().clone()));
    let lake =
        Lake::from_parts(sound.root(), sound.storage().clone(), catalog, sound.env().clone());
    let failure = doctor(&lake).await.remove(1).outcome.unwrap_err();
    assert_has(&failure.to_string(), "lost 70 of 80 commits");
}
