//! The catalog for every service that only keeps a pointer to each table's metadata file.
//!
//! Invariant: a commit lands only if the pointer still names the file that it was built on. No two
//! files share a name, so an unchanged pointer means unchanged metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use frazil_base::{Env, Error, ErrorKind, Result};
use iceberg::spec::TableMetadata;
use iceberg::{TableRequirement, TableUpdate};
use parking_lot::Mutex;

use super::{
    Catalog, CommitOutcome, LoadedTable, NewTable, Pointers, PublishedView, TableName, metadata,
};
use crate::storage::Storage;

/// A metadata file, and what is in it.
#[derive(Clone, Copy)]
pub struct Pointer<'a> {
    pub location: &'a str,
    pub metadata: &'a TableMetadata,
}

/// Maps the names of tables to the locations of their metadata files.
#[async_trait]
pub trait PointerStore: Send + Sync {
    async fn get(&self, name: &TableName) -> Result<Option<String>>;

    /// Returns `false` if the name is taken.
    async fn insert(&self, name: &TableName, to: Pointer<'_>) -> Result<bool>;

    /// Moves the pointer in one atomic step, or returns `false` if it is not at `from`. An error
    /// leaves the outcome open, unless its kind is `Denied`, `Invalid` or `NotFound`.
    async fn swap(&self, name: &TableName, from: &str, to: Pointer<'_>) -> Result<bool>;

    /// A missing table is no error.
    async fn remove(&self, name: &TableName) -> Result<()>;

    /// An existing namespace is no error.
    async fn create_namespace(&self, namespace: &str) -> Result<()>;

    async fn list_namespaces(&self) -> Result<Vec<String>>;

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>>;

    async fn list_pointers(&self, _namespace: &str) -> Result<Option<Pointers>> {
        Ok(None)
    }

    async fn publish_view(&self, _name: &TableName, _view: &PublishedView) -> Result<bool> {
        Ok(false)
    }

    async fn view_pointers(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn drop_view(&self, _name: &TableName) -> Result<()> {
        Ok(())
    }
}

/// Where a catalog puts the files of new tables and views.
#[derive(Clone)]
pub(super) struct Warehouse {
    pub root: String,
    pub storage: Arc<dyn Storage>,
    pub env: Env,
}

impl Warehouse {
    /// `{root}/{namespace}/{name}`, or a folder beside it.
    pub async fn unused_location(&self, name: &TableName) -> Result<String> {
        let usual = format!("{}/{}", self.root, name.path());
        Ok(super::instead_of_folder(&usual, &*self.storage, &self.env).await?.unwrap_or(usual))
    }
}

pub struct PointerCatalog<P> {
    pointers: P,
    warehouse: Warehouse,
    last_seen: Mutex<BTreeMap<TableName, LoadedTable>>,
}

impl<P: PointerStore> PointerCatalog<P> {
    /// New tables go to `{root}/{namespace}/{table}`.
    pub fn over(pointers: P, root: impl Into<String>, storage: Arc<dyn Storage>, env: Env) -> Self {
        let warehouse = Warehouse { root: root.into(), storage, env };
        Self { pointers, warehouse, last_seen: Mutex::default() }
    }

    fn remember(&self, name: &TableName, location: String, metadata: TableMetadata) -> LoadedTable {
        let table = LoadedTable {
            name: name.clone(),
            metadata: Arc::new(metadata),
            metadata_location: location,
            storage: self.warehouse.storage.clone(),
        };
        self.last_seen.lock().insert(name.clone(), table.clone());
        table
    }

    /// `None` if the file does not exist.
    async fn read(&self, name: &TableName, location: &str) -> Result<Option<LoadedTable>> {
        let seen = self.last_seen.lock().get(name).cloned();
        if let Some(table) = seen.filter(|table| table.metadata_location == location) {
            return Ok(Some(table));
        }
        let Some(content) = self.warehouse.storage.get(location).await? else { return Ok(None) };
        Ok(Some(self.remember(name, location.to_owned(), metadata::parse(location, &content)?)))
    }

    async fn write(&self, metadata: &TableMetadata, previous: Option<&str>) -> Result<String> {
        let uri = metadata::new_file_uri(metadata.location(), previous, &self.warehouse.env);
        metadata::write(&*self.warehouse.storage, &uri, metadata).await?;
        Ok(uri)
    }

    async fn try_commit(
        &self,
        base: &LoadedTable,
        updates: Vec<TableUpdate>,
    ) -> Result<CommitOutcome> {
        let metadata = metadata::next_version(base, updates, self.warehouse.env.now_ms())?;
        let location = self.write(&metadata, Some(&base.metadata_location)).await?;
        let to = Pointer { location: &location, metadata: &metadata };
        match self.pointers.swap(&base.name, &base.metadata_location, to).await {
            Ok(true) => Ok(CommitOutcome::Committed(self.remember(&base.name, location, metadata))),
            Ok(false) => Ok(CommitOutcome::Conflict),
            Err(error) => match error.kind() {
                ErrorKind::Denied | ErrorKind::Invalid | ErrorKind::NotFound => Err(error),
                _ => Ok(CommitOutcome::Unknown(error)),
            },
        }
    }
}

#[async_trait]
impl<P: PointerStore> Catalog for PointerCatalog<P> {
    async fn load_table(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        let mut missing = None;
        loop {
            let Some(location) = self.pointers.get(name).await? else { return Ok(None) };
            if missing.as_ref() == Some(&location) {
                return Err(Error::needs_repair(format_args!(
                    "the catalog has {name} at {location}, which does not exist. If the lake was \
                     moved, run `frazil relocate`. Otherwise run `frazil repair`."
                )));
            }
            match self.read(name, &location).await? {
                Some(table) => return Ok(Some(table)),
                // Cleanup may have removed the file since the pointer was read.
                None => missing = Some(location),
            }
        }
    }

    async fn create_table(&self, name: &TableName, table: NewTable) -> Result<LoadedTable> {
        if let Some(existing) = self.load_table(name).await? {
            return Ok(existing);
        }
        let folder = self.warehouse.unused_location(name).await?;
        let metadata = metadata::first_version(table, folder, &self.warehouse.env)?;
        self.pointers.create_namespace(&name.namespace).await?;
        let location = self.write(&metadata, None).await?;
        if self.pointers.insert(name, Pointer { location: &location, metadata: &metadata }).await? {
            return Ok(self.remember(name, location, metadata));
        }
        self.load_table(name).await?.ok_or_else(|| super::name_taken(name))
    }

    async fn commit(
        &self,
        base: &LoadedTable,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> CommitOutcome {
        // The swap proves that `base` is still current, so checking against it is enough.
        if requirements.iter().any(|requirement| requirement.check(Some(&base.metadata)).is_err()) {
            return CommitOutcome::Conflict;
        }
        self.try_commit(base, updates).await.unwrap_or_else(CommitOutcome::Rejected)
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.last_seen.lock().remove(name);
        self.pointers.remove(name).await
    }

    async fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        self.pointers.get(name).await
    }

    async fn point(&self, name: &TableName, from: Option<&str>, location: &str) -> Result<bool> {
        let content = self.warehouse.storage.get_existing(location).await?;
        let to = Pointer { location, metadata: &metadata::parse(location, &content)? };
        if let Some(from) = from {
            return self.pointers.swap(name, from, to).await;
        }
        self.pointers.create_namespace(&name.namespace).await?;
        self.pointers.insert(name, to).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        self.pointers.create_namespace(namespace).await
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        self.pointers.list_namespaces().await.map(super::sorted)
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        self.pointers.list_tables(namespace).await.map(super::sorted)
    }

    async fn list_pointers(&self, namespace: &str) -> Result<Option<Pointers>> {
        self.pointers.list_pointers(namespace).await
    }

    async fn publish_view(&self, name: &TableName, view: &PublishedView) -> Result<bool> {
        self.pointers.publish_view(name, view).await
    }

    async fn view_pointers(&self) -> Result<Vec<String>> {
        self.pointers.view_pointers().await
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        self.pointers.drop_view(name).await
    }
}
