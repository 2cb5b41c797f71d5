//! Pointers in SQLite or PostgreSQL. A swap is one `UPDATE … WHERE metadata_location = old`.

mod database;

use async_trait::async_trait;
use frazil_base::Result;

use super::pointer::Warehouse;
use super::{CatalogConfig, Pointer, PointerStore, PublishedView, TableName, metadata, view};
use crate::settings::HOUR_MS;
use crate::storage::unless_damaged;
use database::Database;
pub(crate) use database::check_sqlite;
use serde_json::Value;

const DEFAULT_CATALOG_NAME: &str = "frazil";
const IS_NAMED: &str = "catalog_name = $1 AND table_namespace = $2 AND table_name = $3";

pub(super) struct SqlPointers {
    database: Database,
    catalog_name: String,
    warehouse: Warehouse,
}

/// Tables and views share one SQL table, and so one set of names.
#[derive(Clone, Copy)]
enum Entry {
    Table,
    View,
}

impl Entry {
    fn condition(self) -> &'static str {
        match self {
            Self::Table => "(iceberg_type = 'TABLE' OR iceberg_type IS NULL)",
            Self::View => "iceberg_type = 'VIEW'",
        }
    }
}

impl SqlPointers {
    pub fn new(config: &CatalogConfig, warehouse: Warehouse) -> Result<Self> {
        let catalog_name = config.option("catalog-name").unwrap_or(DEFAULT_CATALOG_NAME).to_owned();
        Ok(Self { database: Database::new(config)?, catalog_name, warehouse })
    }

    /// The values for `IS_NAMED`, then `more`.
    fn values<'a>(&'a self, name: &'a TableName, more: &[&'a str]) -> Vec<&'a str> {
        [&[&*self.catalog_name, &*name.namespace, &*name.name], more].concat()
    }

    async fn get_entry(&self, entry: Entry, name: &TableName) -> Result<Option<String>> {
        let Some(tables) = self.database.existing().await? else { return Ok(None) };
        let is_entry = entry.condition();
        let sql =
            format!("SELECT metadata_location FROM iceberg_tables WHERE {IS_NAMED} AND {is_entry}");
        Ok(tables.select(&sql, &self.values(name, &[])).await?.pop())
    }

    async fn insert_entry(&self, entry: Entry, name: &TableName, location: &str) -> Result<bool> {
        let sql = "INSERT INTO iceberg_tables
                   (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
                   VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let kind = if matches!(entry, Entry::Table) { "TABLE" } else { "VIEW" };
        self.database.created().await?.change(sql, &self.values(name, &[location, kind])).await
    }

    async fn swap_entry(&self, name: &TableName, from: &str, to: &str) -> Result<bool> {
        let sql = format!(
            "UPDATE iceberg_tables SET metadata_location = $5, previous_metadata_location = $4
             WHERE {IS_NAMED} AND metadata_location = $4"
        );
        self.database.created().await?.change(&sql, &self.values(name, &[from, to])).await
    }

    async fn remove_entry(&self, entry: Entry, name: &TableName) -> Result<()> {
        let Some(tables) = self.database.existing().await? else { return Ok(()) };
        let sql = format!("DELETE FROM iceberg_tables WHERE {IS_NAMED} AND {}", entry.condition());
        tables.change(&sql, &self.values(name, &[])).await.map(drop)
    }

    /// Returns `false` if another writer got there first.
    async fn try_publish(&self, name: &TableName, published: &PublishedView) -> Result<bool> {
        let Warehouse { storage, env, .. } = &self.warehouse;
        let from = self.get_entry(Entry::View, name).await?;
        let folder = from.as_deref().and_then(|uri| self.own_folder(uri));
        let old: Option<Value> = match from.as_ref().filter(|_| folder.is_some()) {
            Some(uri) => unless_damaged(
                storage.get_existing(uri).await.and_then(|json| metadata::parse(uri, &json)),
            )?,
            None => None,
        };
        let wanted = view::Definition::new(name, published, env)?;
        if old.as_ref().is_some_and(|old| wanted.is_current_in(old)) {
            return Ok(true);
        }
        let location = match folder {
            Some(location) => location.to_owned(),
            None => self.warehouse.unused_location(name).await?,
        };
        let to = metadata::new_file_uri(&location, from.as_deref(), env);
        storage
            .put(&to, wanted.into_metadata(old.as_ref(), &location, env).to_string().into())
            .await?;
        let Some(from) = &from else { return self.insert_entry(Entry::View, name, &to).await };
        let is_swapped = self.swap_entry(name, from, &to).await?;
        if is_swapped {
            self.delete_view_files(from, env.now_ms() - 2 * HOUR_MS, true).await;
        }
        Ok(is_swapped)
    }

    /// `None` for a view elsewhere. That is of a lake's original, which is never written to.
    fn own_folder<'a>(&self, uri: &'a str) -> Option<&'a str> {
        let (folder, _) = uri.rsplit_once("/metadata/")?;
        folder.starts_with(&format!("{}/", self.warehouse.root)).then_some(folder)
    }

    /// Those beside `last` that were written by `cutoff_ms`. A view is derived, so none is needed.
    async fn delete_view_files(&self, last: &str, cutoff_ms: i64, keeps_last: bool) {
        let (storage, Some(folder)) = (&self.warehouse.storage, self.own_folder(last)) else {
            return;
        };
        let delete = async {
            for file in storage.list(&format!("{folder}/metadata/")).await? {
                if file.modified_ms <= cutoff_ms
                    && !(keeps_last && file.uri == last)
                    && let Some(json) = storage.get(&file.uri).await?
                    && let Ok(Value::Object(view)) = serde_json::from_slice(&json)
                    && view.contains_key("view-uuid")
                {
                    storage.delete(&[file.uri]).await?;
                }
            }
            storage.remove_if_empty(folder).await;
            Result::<_>::Ok(())
        };
        if let Err(error) = delete.await {
            tracing::warn!(folder, %error, "cannot delete a view's old metadata");
        }
    }
}

#[async_trait]
impl PointerStore for SqlPointers {
    async fn get(&self, name: &TableName) -> Result<Option<String>> {
        self.get_entry(Entry::Table, name).await
    }

    async fn insert(&self, name: &TableName, to: Pointer<'_>) -> Result<bool> {
        self.insert_entry(Entry::Table, name, to.location).await
    }

    async fn swap(&self, name: &TableName, from: &str, to: Pointer<'_>) -> Result<bool> {
        self.swap_entry(name, from, to.location).await
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        self.remove_entry(Entry::Table, name).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        let sql = "INSERT INTO iceberg_namespace_properties
                   (catalog_name, namespace, property_key, property_value)
                   VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING";
        self.database.created().await?.change(sql, &[&self.catalog_name, namespace]).await.map(drop)
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        let Some(tables) = self.database.existing().await? else { return Ok(Vec::new()) };
        let sql = "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1
                   UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = $1";
        tables.select(sql, &[&self.catalog_name]).await
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        let Some(tables) = self.database.existing().await? else { return Ok(Vec::new()) };
        let sql = format!(
            "SELECT table_name FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND {}",
            Entry::Table.condition()
        );
        let names = tables.select(&sql, &[&self.catalog_name, namespace]).await?;
        Ok(names.into_iter().map(|name| TableName::new(namespace, name)).collect())
    }

    async fn publish_view(&self, name: &TableName, view: &PublishedView) -> Result<bool> {
        if self.get(name).await?.is_some() {
            return Err(super::name_taken(name));
        }
        self.create_namespace(&name.namespace).await?;
        for _ in 0..super::VIEW_ATTEMPTS {
            if self.try_publish(name, view).await? {
                return Ok(true);
            }
        }
        Err(super::view_contended(name))
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        let Some(last) = self.get_entry(Entry::View, name).await? else { return Ok(()) };
        let dropped_ms = self.warehouse.env.now_ms();
        self.remove_entry(Entry::View, name).await?;
        self.delete_view_files(&last, dropped_ms, false).await;
        Ok(())
    }

    async fn view_pointers(&self) -> Result<Vec<String>> {
        let Some(tables) = self.database.existing().await? else { return Ok(Vec::new()) };
        let sql = "SELECT metadata_location FROM iceberg_tables
                   WHERE catalog_name = $1 AND iceberg_type = 'VIEW'";
        tables.select(sql, &[&self.catalog_name]).await
    }
}
