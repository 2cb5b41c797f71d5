//! A catalog in this process's memory, for tests and simulation.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use frazil_base::{Env, Result};
use parking_lot::Mutex;

use super::{Pointer, PointerCatalog, PointerStore, Pointers, TableName};
use crate::storage::Storage;

pub type MemoryCatalog = PointerCatalog<MemoryPointers>;

impl MemoryCatalog {
    pub fn new(root: impl Into<String>, storage: Arc<dyn Storage>, env: Env) -> Self {
        Self::over(MemoryPointers::default(), root, storage, env)
    }
}

/// Clones share their pointers, as the processes that use one catalog do.
#[derive(Clone, Default)]
pub struct MemoryPointers {
    tables: Arc<Mutex<Pointers>>,
    namespaces: Arc<Mutex<BTreeSet<String>>>,
}

impl MemoryPointers {
    fn replace(&self, name: &TableName, from: Option<&str>, to: Pointer<'_>) -> bool {
        let mut tables = self.tables.lock();
        let unmoved = tables.get(name).map(String::as_str) == from;
        if unmoved {
            tables.insert(name.clone(), to.location.to_owned());
        }
        unmoved
    }
}

#[async_trait]
impl PointerStore for MemoryPointers {
    async fn get(&self, name: &TableName) -> Result<Option<String>> {
        Ok(self.tables.lock().get(name).cloned())
    }

    async fn insert(&self, name: &TableName, to: Pointer<'_>) -> Result<bool> {
        Ok(self.replace(name, None, to))
    }

    async fn swap(&self, name: &TableName, from: &str, to: Pointer<'_>) -> Result<bool> {
        Ok(self.replace(name, Some(from), to))
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        self.tables.lock().remove(name);
        Ok(())
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        self.namespaces.lock().insert(namespace.to_owned());
        Ok(())
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        Ok(self.namespaces.lock().iter().cloned().collect())
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        Ok(self.tables.lock().keys().filter(|name| name.namespace == namespace).cloned().collect())
    }

    async fn list_pointers(&self, namespace: &str) -> Result<Option<Pointers>> {
        let mut tables = self.tables.lock().clone();
        tables.retain(|name, _| name.namespace == namespace);
        Ok(Some(tables))
    }
}
