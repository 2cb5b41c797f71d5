//! Stands before every catalog. It lets nothing be written from a lake that is not at its home, and
//! takes no table that the catalog has lost for one that never existed.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::{Error, ErrorKind, Result};
use iceberg::{TableRequirement, TableUpdate};

use super::home::TableLocation;
use super::{Home, Records};
use crate::ancestry::POSITION_KEY;
use crate::catalog::metadata::version_of;
use crate::catalog::{
    Capabilities, Catalog, CommitOutcome, LoadedTable, NewTable, Pointers, PublishedView, TableName,
};
use crate::storage::{ObjectInfo, Storage};

pub(crate) struct Guard {
    pub catalog: Arc<dyn Catalog>,
    /// Reaches the catalog's tables.
    pub storage: Arc<dyn Storage>,
    /// Set for a catalog in a SQLite file.
    pub file: Option<PathBuf>,
    pub records: Records,
}

impl Guard {
    fn home(&self) -> &Home {
        &self.records.home
    }

    fn guarded(&self, table: LoadedTable) -> LoadedTable {
        let (location, home) = (location_of(&table), self.records.home.clone());
        let storage = GuardedStorage { storage: table.storage, location, home };
        LoadedTable { storage: Arc::new(storage), ..table }
    }

    async fn check(&self, table: &LoadedTable) -> Result<()> {
        self.home().check_table(&location_of(table), &*table.storage).await
    }

    /// Says how it is known that a table which the catalog lacks should be there.
    async fn sign_of_loss(&self, name: &TableName) -> Result<Option<String>> {
        // Such a service deletes a table's files with it, and has no state to restore.
        if self.capabilities().maintains_tables {
            return Ok(None);
        }
        if let Some(record) = self.records.get(name).await? {
            self.home().check().await?;
            let remains = match self.storage.list(&format!("{}/metadata/", record.location)).await {
                Err(error) if error.kind() == ErrorKind::Denied => true,
                files => files?.iter().any(|file| version_of(&file.uri).is_some()),
            };
            // A table that is being dropped loses its record first. A slow writer may put it back and die.
            let is_lost = remains
                && self.records.get(name).await?.is_some()
                && !self.home().has_dropped(record.uuid).await?;
            return Ok(is_lost.then(|| format!("its files are in {}", record.location)));
        }
        Ok(self.has_lost_all().await?.then(|| "the lake has tables".to_owned()))
    }

    /// For a lake from before the records.
    async fn has_lost_all(&self) -> Result<bool> {
        Ok(self.records.catalog.is_none()
            && self.home().recorded().await?.is_none()
            && self.list_namespaces().await?.is_empty()
            && !self.home().own_tables().await?.is_empty()
            && self.list_namespaces().await?.is_empty())
    }
}

#[async_trait]
impl Catalog for Guard {
    async fn load_table(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        if let Some(table) = self.catalog.load_table(name).await? {
            return Ok(Some(self.guarded(table)));
        }
        let Some(sign) = self.sign_of_loss(name).await? else { return Ok(None) };
        let file = self.file.as_ref().map(|file| format!(" {}", file.display()));
        let file = file.unwrap_or_default();
        // It may have been created meanwhile.
        match self.catalog.load_table(name).await? {
            Some(table) => Ok(Some(self.guarded(table))),
            None => Err(Error::needs_repair(format_args!(
                "the catalog{file} has no table {name}, though {sign}. If this is the lake's \
                 catalog, and it was lost or restored, run `frazil repair`. If another engine \
                 dropped or renamed the table, run `frazil repair {name} --accept`."
            ))),
        }
    }

    async fn create_table(&self, name: &TableName, table: NewTable) -> Result<LoadedTable> {
        if let Some(existing) = self.load_table(name).await? {
            return Ok(existing);
        }
        self.home().check().await?;
        Ok(self.guarded(self.catalog.create_table(name, table).await?))
    }

    async fn commit(
        &self,
        base: &LoadedTable,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> CommitOutcome {
        if let Err(error) = self.check(base).await {
            return CommitOutcome::Rejected(error);
        }
        match self.catalog.commit(base, requirements, updates).await {
            // A catalog may hand back the storage of `base`, which is guarded already.
            CommitOutcome::Committed(table) if !Arc::ptr_eq(&table.storage, &base.storage) => {
                CommitOutcome::Committed(self.guarded(table))
            }
            outcome => outcome,
        }
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.home().check().await?;
        let table = self.catalog.load_table(name).await?;
        let Some(table) = table else { return self.records.forget(name, None).await };
        self.check(&table).await?;
        self.records.forget(name, Some(table.metadata.uuid())).await?;
        self.catalog.drop_table(name).await?;
        if !table.metadata.properties().contains_key(POSITION_KEY) {
            return Ok(());
        }
        // Its files stay a while, so a restored catalog would lead writers back to it.
        let mark = self.home().drop_mark(table.metadata.uuid());
        if let Err(error) = self.home().storage.put(&mark, Bytes::new()).await {
            tracing::warn!(%error, "cannot mark table {name} as dropped");
        }
        Ok(())
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        if self.has_lost_all().await? {
            return Err(Error::needs_repair(
                "the catalog is empty, though the lake has tables. Run `frazil repair`.",
            ));
        }
        self.home().check().await?;
        self.catalog.create_namespace(namespace).await
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        self.catalog.list_namespaces().await
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        self.catalog.list_tables(namespace).await
    }

    async fn list_pointers(&self, namespace: &str) -> Result<Option<Pointers>> {
        self.catalog.list_pointers(namespace).await
    }

    async fn publish_view(&self, name: &TableName, view: &PublishedView) -> Result<bool> {
        self.home().check().await?;
        self.catalog.publish_view(name, view).await
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        self.home().check().await?;
        self.catalog.drop_view(name).await
    }

    fn capabilities(&self) -> Capabilities {
        self.catalog.capabilities()
    }
}

fn location_of(table: &LoadedTable) -> TableLocation {
    TableLocation { uuid: table.metadata.uuid(), location: table.metadata.location().to_owned() }
}

struct GuardedStorage {
    storage: Arc<dyn Storage>,
    location: TableLocation,
    home: Arc<Home>,
}

impl GuardedStorage {
    async fn check(&self) -> Result<()> {
        self.home.check_table(&self.location, &*self.storage).await
    }
}

#[async_trait]
impl Storage for GuardedStorage {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        self.storage.get(uri).await
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        self.storage.get_range(uri, range).await
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        self.check().await?;
        self.storage.put(uri, content).await
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        self.check().await?;
        self.storage.put_if_absent(uri, content).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        self.storage.list(folder).await
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        self.check().await?;
        self.storage.delete(uris).await
    }
}
