//! What a REST catalog says of a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::Result;
use iceberg::spec::TableMetadata;
use serde::Deserialize;

use super::client::RestClient;
use crate::catalog::{LoadedTable, TableName};
use crate::storage::Storage;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LoadResponse {
    pub metadata_location: Option<String>,
    pub metadata: TableMetadata,
    pub config: Option<BTreeMap<String, String>>,
    pub storage_credentials: Option<Vec<StorageCredential>>,
}

#[derive(Deserialize)]
pub(super) struct StorageCredential {
    pub prefix: String,
    pub config: BTreeMap<String, String>,
}

impl LoadResponse {
    pub fn into_table(self, name: &TableName, storage: Arc<dyn Storage>) -> LoadedTable {
        let metadata_location = self.metadata_location.unwrap_or_default();
        LoadedTable {
            name: name.clone(),
            metadata: Arc::new(self.metadata),
            metadata_location,
            storage,
        }
    }
}

pub(super) async fn load(client: &RestClient, name: &TableName) -> Result<Option<LoadResponse>> {
    client.get(client.service().await?.entry("tables", name)?).await
}
