//! The two kinds of catalog, as a process reaches them.

use std::sync::Arc;

use async_trait::async_trait;
use frazil_base::{Env, Result};
use frazil_lake::Lake;
use frazil_lake::catalog::{
    Catalog, CommitOutcome, LoadedTable, NewTable, Pointer, PointerCatalog, PointerStore,
    PublishedView, TableName,
};
use iceberg::{TableRequirement, TableUpdate};

use super::process::Request;
use super::{Cloud, Fault, Process, ROOT};

#[derive(Clone, Copy, Debug)]
pub enum CatalogStyle {
    /// Swaps a pointer if it has not moved at all, as SQL catalogs and Glue do.
    Pointer,
    /// Applies a commit to the newest metadata if its requirements hold, as REST catalogs do.
    Rest,
}

impl Process {
    /// A new process, and the lake as it sees it.
    pub fn start(cloud: &Arc<Cloud>, style: CatalogStyle, skew_ms: i64) -> (Self, Lake) {
        let (process, env) = Self::new(cloud, skew_ms);
        let catalog = style.connect(&process, &env);
        (process.clone(), Lake::from_parts(ROOT, Arc::new(process), catalog, env))
    }
}

impl CatalogStyle {
    fn connect(self, process: &Process, env: &Env) -> Arc<dyn Catalog> {
        let storage = Arc::new(process.clone());
        match self {
            Self::Pointer => {
                Arc::new(PointerCatalog::over(process.clone(), ROOT, storage, env.clone()))
            }
            Self::Rest => Arc::new(Rest(process.clone())),
        }
    }
}

impl Process {
    async fn move_pointer(
        &self,
        name: &TableName,
        from: Option<String>,
        to: Pointer<'_>,
    ) -> Result<bool> {
        let (cloud, name) = (self.cloud.clone(), name.clone());
        let (location, metadata) = (to.location.to_owned(), to.metadata.clone());
        let swap = async move {
            let to = Pointer { location: &location, metadata: &metadata };
            match from {
                Some(from) => cloud.pointers.swap(&name, &from, to).await,
                None => cloud.pointers.insert(&name, to).await,
            }
        };
        Ok(self.send(Request::Swap, to.location, swap).await? && !self.meets(Fault::FalseConflict))
    }
}

#[async_trait]
impl PointerStore for Process {
    async fn get(&self, name: &TableName) -> Result<Option<String>> {
        let (cloud, key) = (self.cloud.clone(), name.clone());
        self.send(Request::Load, &name.name, async move { cloud.pointers.get(&key).await }).await
    }

    async fn insert(&self, name: &TableName, to: Pointer<'_>) -> Result<bool> {
        self.move_pointer(name, None, to).await
    }

    async fn swap(&self, name: &TableName, from: &str, to: Pointer<'_>) -> Result<bool> {
        self.move_pointer(name, Some(from.to_owned()), to).await
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        self.cloud.pointers.remove(name).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        self.cloud.pointers.create_namespace(namespace).await
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        self.cloud.pointers.list_namespaces().await
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        self.cloud.pointers.list_tables(namespace).await
    }
}

struct Rest(Process);

impl Rest {
    fn server(&self) -> Arc<dyn Catalog> {
        self.0.cloud.direct.catalog().clone()
    }

    fn received(&self, table: LoadedTable) -> LoadedTable {
        LoadedTable { storage: Arc::new(self.0.clone()), ..table }
    }
}

#[async_trait]
impl Catalog for Rest {
    async fn load_table(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        let (server, key) = (self.server(), name.clone());
        let load = async move { server.load_table(&key).await };
        Ok(self.0.send(Request::Load, &name.name, load).await?.map(|table| self.received(table)))
    }

    async fn create_table(&self, name: &TableName, table: NewTable) -> Result<LoadedTable> {
        let (server, key) = (self.server(), name.clone());
        let create = async move { server.create_table(&key, table).await };
        Ok(self.received(self.0.send(Request::Swap, &name.name, create).await?))
    }

    async fn commit(
        &self,
        base: &LoadedTable,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> CommitOutcome {
        let (server, name) = (self.server(), base.name.clone());
        let commit = async move {
            let Some(newest) = server.load_table(&name).await? else {
                return Ok(CommitOutcome::Conflict);
            };
            // After a rollback the requirements can hold again, but the number is spent.
            let is_spent = |update: &TableUpdate| {
                matches!(update, TableUpdate::AddSnapshot { snapshot }
                    if snapshot.sequence_number() <= newest.metadata.last_sequence_number())
            };
            Ok(match updates.iter().any(is_spent) {
                true => CommitOutcome::Conflict,
                false => server.commit(&newest, requirements, updates).await,
            })
        };
        match self.0.send(Request::Swap, &base.name.name, commit).await {
            Ok(CommitOutcome::Committed(_)) if self.0.meets(Fault::FalseConflict) => {
                CommitOutcome::Conflict
            }
            Ok(CommitOutcome::Committed(table)) => CommitOutcome::Committed(self.received(table)),
            Ok(refusal) => refusal,
            Err(error) => CommitOutcome::Unknown(error),
        }
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.server().drop_table(name).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        self.server().create_namespace(namespace).await
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        self.server().list_namespaces().await
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        self.server().list_tables(namespace).await
    }

    async fn publish_view(&self, name: &TableName, view: &PublishedView) -> Result<bool> {
        self.server().publish_view(name, view).await
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        self.server().drop_view(name).await
    }
}
