//! Which table each name of a catalog led to when Frazil last wrote to it, in
//! `_frazil/tables/{namespace}/{table}/{catalog}.json`. A record goes when Frazil drops its table.

use std::sync::Arc;

use frazil_base::Result;
use frazil_base::stored::Stored;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Home;
use crate::catalog::TableName;
use crate::registry::Kind;
use crate::storage::path_segment;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableRecord {
    pub name: TableName,
    pub uuid: Uuid,
    pub location: String,
}

impl Stored for TableRecord {
    const NAME: &'static str = "record of a table";
    const FORMAT: u32 = Kind::TableRecord.format();
}

#[derive(Clone)]
pub(crate) struct Records {
    pub home: Arc<Home>,
    /// The catalog's name in the definitions. `None` is the default one.
    pub catalog: Option<String>,
}

impl Records {
    fn folder(&self, name: &TableName) -> String {
        Kind::TableRecord.uri(&self.home.root, format_args!("{}/", name.path()))
    }

    fn file_name(&self) -> String {
        let named = self.catalog.as_deref().map(|name| format!("catalog-{}", path_segment(name)));
        format!("{}.json", named.as_deref().unwrap_or("default"))
    }

    fn uri(&self, name: &TableName) -> String {
        self.folder(name) + &self.file_name()
    }

    async fn read(&self, uri: &str) -> Result<Option<TableRecord>> {
        self.home.storage.load(uri).await
    }

    pub async fn get(&self, name: &TableName) -> Result<Option<TableRecord>> {
        self.read(&self.uri(name)).await
    }

    pub async fn put(&self, record: &TableRecord) -> Result<()> {
        self.home.storage.put(&self.uri(&record.name), record.to_json()?.into()).await
    }

    pub async fn all(&self) -> Result<Vec<TableRecord>> {
        let (own, mut records) = (format!("/{}", self.file_name()), Vec::new());
        for object in self.home.storage.list(&Kind::TableRecord.uri(&self.home.root, "")).await? {
            if object.uri.ends_with(&own) {
                records.extend(self.read(&object.uri).await?);
            }
        }
        Ok(records)
    }

    /// Also removes the records of `table` under other names of its catalog.
    pub async fn forget(&self, name: &TableName, table: Option<Uuid>) -> Result<()> {
        let mut uris = vec![self.uri(name)];
        for object in self.home.storage.list(&self.folder(name)).await? {
            if self.read(&object.uri).await?.is_some_and(|record| Some(record.uuid) == table) {
                uris.push(object.uri);
            }
        }
        uris.sort();
        uris.dedup();
        self.home.storage.delete(&uris).await
    }
}
