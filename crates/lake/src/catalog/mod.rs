//! Catalogs: where a table's name leads to its current metadata, and where commits are decided.

mod config;
mod connect;
mod glue;
mod memory;
pub(crate) mod metadata;
mod pointer;
mod rehearsal;
mod rest;
mod sql;
mod view;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use frazil_base::{Env, Error, Result};
use iceberg::spec::{
    MAIN_BRANCH, Schema, SnapshotReference, SnapshotRetention, SortOrder, TableMetadata,
    UnboundPartitionSpec,
};
use iceberg::{TableRequirement, TableUpdate};
use serde::{Deserialize, Serialize};

use crate::storage::{Storage, path_segment};

pub use config::{CatalogConfig, CatalogKind, OptionError};
pub(crate) use connect::connect;
pub use memory::{MemoryCatalog, MemoryPointers};
pub use pointer::{Pointer, PointerCatalog, PointerStore};
pub(crate) use rehearsal::Rehearsal;
pub(crate) use sql::check_sqlite;

pub const HELPER_SUFFIX: &str = "__frazil";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub namespace: String,
    pub name: String,
}

impl TableName {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// As two folders.
    pub fn path(&self) -> String {
        format!("{}/{}", path_segment(&self.namespace), path_segment(&self.name))
    }

    /// The namespace of the helper tables of the views in `namespace`.
    pub fn helper_namespace(namespace: &str) -> String {
        format!("{namespace}{HELPER_SUFFIX}")
    }

    /// The namespace that users know it by.
    pub fn user_namespace(&self) -> &str {
        self.namespace.strip_suffix(HELPER_SUFFIX).unwrap_or(&self.namespace)
    }

    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self::new(&self.namespace, format!("{}{suffix}", self.name))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.namespace, self.name)
    }
}

/// The metadata file of each table. While that stays the same, so does the table.
pub type Pointers = BTreeMap<TableName, String>;

/// One version of a table, as its catalog gave it.
#[derive(Clone)]
pub struct LoadedTable {
    pub name: TableName,
    pub metadata: Arc<TableMetadata>,
    pub metadata_location: String,
    /// Reaches the table's files, with vended credentials where the catalog gives them.
    pub storage: Arc<dyn Storage>,
}

#[derive(Clone, Debug)]
pub struct NewTable {
    pub schema: Schema,
    pub partition_spec: UnboundPartitionSpec,
    pub sort_order: SortOrder,
    pub properties: HashMap<String, String>,
}

/// After anything but `Committed`, reload and judge by the table: even a conflict can hide a success.
pub enum CommitOutcome {
    Committed(LoadedTable),
    Conflict,
    Unknown(Error),
    Rejected(Error),
}

#[derive(Clone, Debug)]
pub struct PublishedView {
    pub schema: Schema,
    /// The query by dialect: `trino`, `spark`, `duckdb`.
    pub sql: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// The service packs files, expires snapshots and deletes orphans itself, as S3 Tables does.
    pub maintains_tables: bool,
}

#[async_trait]
pub trait Catalog: Send + Sync {
    async fn load_table(&self, name: &TableName) -> Result<Option<LoadedTable>>;

    /// Creates a table and its namespace. Returns the existing table if there is one.
    async fn create_table(&self, name: &TableName, table: NewTable) -> Result<LoadedTable>;

    /// Applies `updates` if `requirements` hold. Never rebases, and never deletes a file.
    async fn commit(
        &self,
        base: &LoadedTable,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> CommitOutcome;

    /// Forgets the table. Its files stay, unless the service insists on removing them.
    async fn drop_table(&self, name: &TableName) -> Result<()>;

    /// In one step. Returns `false` if the catalog has no such step.
    async fn rename_table(&self, _from: &TableName, _to: &TableName) -> Result<bool> {
        Ok(false)
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()>;

    async fn list_namespaces(&self) -> Result<Vec<String>>;

    /// Tables only, not views. A missing namespace has none.
    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>>;

    /// `None`, at no request, if the catalog's listing does not tell them.
    async fn list_pointers(&self, _namespace: &str) -> Result<Option<Pointers>> {
        Ok(None)
    }

    /// Creates or replaces a view for other engines. Returns `false` if the catalog has no views.
    async fn publish_view(&self, name: &TableName, view: &PublishedView) -> Result<bool>;

    async fn drop_view(&self, name: &TableName) -> Result<()>;

    /// For recovery: the table's metadata file, which need not exist.
    async fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        Ok(self.load_table(name).await?.map(|table| table.metadata_location))
    }

    /// For recovery: makes `to` the table's metadata file. Returns `false` if that is not `from`.
    async fn point(&self, _name: &TableName, _from: Option<&str>, to: &str) -> Result<bool> {
        Err(cannot_point(to))
    }

    /// For recovery: the metadata files of the views, where Frazil writes those itself.
    async fn view_pointers(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }
}

/// Makes a snapshot the current one.
pub fn main_branch(snapshot_id: i64) -> TableUpdate {
    let reference =
        SnapshotReference::new(snapshot_id, SnapshotRetention::branch(None, None, None));
    TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.to_owned(), reference }
}

fn cannot_point(to: &str) -> Error {
    Error::needs_repair(format_args!(
        "Frazil cannot tell this catalog where a table is. Register {to} with the catalog's own \
         tools, or with another engine's register_table, and try again."
    ))
}

/// Another folder, if a dropped or renamed table, or another catalog's, has files in `usual`. Were two
/// tables to share one, neither could be cleaned up.
async fn instead_of_folder(
    usual: &str,
    storage: &dyn Storage,
    env: &Env,
) -> Result<Option<String>> {
    let is_used = !storage.list(&format!("{usual}/metadata/")).await?.is_empty();
    Ok(is_used.then(|| format!("{usual}.{:012x}", env.random() >> 16)))
}

fn name_taken(name: &TableName) -> Error {
    Error::invalid(format_args!(
        "the catalog already has something else named {name}. Drop that, or choose another name."
    ))
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// How often to try publishing a view that others are publishing too.
const VIEW_ATTEMPTS: u32 = 5;

fn view_contended(name: &TableName) -> Error {
    Error::unavailable(format_args!("other writers keep changing the view {name}"))
}
