//! A catalog and a storage that read through to real ones and keep every write in memory, so that
//! the real code can try a change before it is made.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::{Env, Result};
use iceberg::{TableRequirement, TableUpdate};
use parking_lot::Mutex;

use super::{
    Capabilities, Catalog, CommitOutcome, LoadedTable, MemoryCatalog, NewTable, PublishedView,
    TableName, metadata, sorted,
};
use crate::storage::{MemoryStorage, ObjectInfo, Storage, canonical_uri};

#[derive(Clone)]
pub(crate) struct Rehearsal {
    written: Arc<MemoryStorage>,
    /// Real objects that count as gone.
    deleted: Arc<Mutex<BTreeSet<String>>>,
    env: Env,
}

impl Rehearsal {
    pub fn new(env: Env) -> Self {
        Self { written: Arc::new(MemoryStorage::new(env.clone())), deleted: Arc::default(), env }
    }

    pub fn storage(&self, real: Arc<dyn Storage>) -> Arc<dyn Storage> {
        Arc::new(RehearsedStorage {
            real,
            written: self.written.clone(),
            deleted: self.deleted.clone(),
        })
    }

    pub fn catalog(
        &self,
        real: Arc<dyn Catalog>,
        storage: Arc<dyn Storage>,
        file: Option<&Path>,
    ) -> Arc<dyn Catalog> {
        let file = file.map(|file| canonical_uri(&file.display().to_string()));
        Arc::new(RehearsedCatalog {
            real,
            storage,
            file,
            rehearsal: self.clone(),
            changed: Mutex::default(),
        })
    }
}

struct RehearsedCatalog {
    real: Arc<dyn Catalog>,
    /// Reaches its tables.
    storage: Arc<dyn Storage>,
    /// Where the real one is kept, if in a file.
    file: Option<String>,
    rehearsal: Rehearsal,
    /// `None` for a dropped table.
    changed: Mutex<BTreeMap<TableName, Option<LoadedTable>>>,
}

impl RehearsedCatalog {
    fn real(&self) -> Arc<dyn Catalog> {
        let Rehearsal { written, deleted, env } = &self.rehearsal;
        match self.file.as_ref().is_some_and(|file| deleted.lock().contains(file)) {
            true => {
                Arc::new(MemoryCatalog::new("memory://rehearsal", written.clone(), env.clone()))
            }
            false => self.real.clone(),
        }
    }

    fn keep(&self, table: LoadedTable) -> LoadedTable {
        self.changed.lock().insert(table.name.clone(), Some(table.clone()));
        table
    }
}

#[async_trait]
impl Catalog for RehearsedCatalog {
    async fn load_table(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        if let Some(table) = self.changed.lock().get(name) {
            return Ok(table.clone());
        }
        let table = self.real().load_table(name).await?;
        Ok(table
            .map(|table| LoadedTable { storage: self.rehearsal.storage(table.storage), ..table }))
    }

    async fn create_table(&self, name: &TableName, table: NewTable) -> Result<LoadedTable> {
        if let Some(existing) = self.load_table(name).await? {
            return Ok(existing);
        }
        let Rehearsal { written, env, .. } = &self.rehearsal;
        let location = format!("memory://rehearsal/{}", env.uuid());
        Ok(self.keep(LoadedTable {
            name: name.clone(),
            metadata_location: metadata::new_file_uri(&location, None, env),
            metadata: Arc::new(metadata::first_version(table, location, env)?),
            storage: written.clone(),
        }))
    }

    /// A rehearsal has one writer, so requirements hold.
    async fn commit(
        &self,
        base: &LoadedTable,
        _: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> CommitOutcome {
        let env = &self.rehearsal.env;
        match metadata::next_version(base, updates, env.now_ms()) {
            Ok(next) => CommitOutcome::Committed(self.keep(LoadedTable {
                metadata_location: metadata::new_file_uri(
                    next.location(),
                    Some(&base.metadata_location),
                    env,
                ),
                metadata: Arc::new(next),
                ..base.clone()
            })),
            Err(error) => CommitOutcome::Rejected(error),
        }
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        let changed = self.changed.lock().insert(name.clone(), None).flatten();
        // An UNDROP looks for it there.
        let Some(LoadedTable { metadata, metadata_location: uri, .. }) = changed else {
            return Ok(());
        };
        metadata::write(&*self.rehearsal.written, &uri, &metadata).await
    }

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<bool> {
        if let Some(table) = self.load_table(from).await? {
            self.changed.lock().insert(from.clone(), None);
            self.keep(LoadedTable { name: to.clone(), ..table });
        }
        Ok(true)
    }

    async fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        if let Some(table) = self.changed.lock().get(name) {
            return Ok(table.as_ref().map(|table| table.metadata_location.clone()));
        }
        self.real().pointer(name).await
    }

    async fn point(&self, name: &TableName, _: Option<&str>, to: &str) -> Result<bool> {
        let metadata = metadata::parse(to, &self.storage.get_existing(to).await?)?;
        self.keep(LoadedTable {
            name: name.clone(),
            metadata: Arc::new(metadata),
            metadata_location: to.to_owned(),
            storage: self.storage.clone(),
        });
        Ok(true)
    }

    async fn view_pointers(&self) -> Result<Vec<String>> {
        self.real().view_pointers().await
    }

    async fn create_namespace(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        let mut namespaces = self.real().list_namespaces().await?;
        namespaces.extend(self.changed.lock().keys().map(|name| name.namespace.clone()));
        namespaces.sort();
        namespaces.dedup();
        Ok(namespaces)
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        let mut names = self.real().list_tables(namespace).await?;
        let changed = self.changed.lock();
        names.retain(|name| !changed.contains_key(name));
        let kept = changed.values().flatten().map(|table| table.name.clone());
        names.extend(kept.filter(|name| name.namespace == namespace));
        Ok(sorted(names))
    }

    async fn publish_view(&self, _: &TableName, _: &PublishedView) -> Result<bool> {
        Ok(true)
    }

    async fn drop_view(&self, _: &TableName) -> Result<()> {
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        self.real.capabilities()
    }
}

struct RehearsedStorage {
    real: Arc<dyn Storage>,
    written: Arc<MemoryStorage>,
    deleted: Arc<Mutex<BTreeSet<String>>>,
}

#[async_trait]
impl Storage for RehearsedStorage {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        match self.written.get(uri).await? {
            None if !self.deleted.lock().contains(uri) => self.real.get(uri).await,
            written => Ok(written),
        }
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        match self.written.get(uri).await? {
            None => self.real.get_range(uri, range).await,
            Some(_) => self.written.get_range(uri, range).await,
        }
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        self.written.put(uri, content).await
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        self.written.put_if_absent(uri, content).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let mut real = self.real.list(folder).await?;
        real.retain(|object| !self.deleted.lock().contains(&object.uri));
        let objects = real.into_iter().chain(self.written.list(folder).await?);
        let by_uri: BTreeMap<_, _> = objects.map(|object| (object.uri.clone(), object)).collect();
        Ok(by_uri.into_values().collect())
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        self.deleted.lock().extend(uris.iter().cloned());
        self.written.delete(uris).await
    }
}
