//! Finds a table's newest version among the metadata files in its folder.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::{Error, Result};
use iceberg::spec::TableMetadata;
use uuid::Uuid;

use crate::catalog::metadata::{file_name, parse, version_of};
use crate::catalog::{LoadedTable, TableName};
use crate::storage::unless_damaged;
use crate::{Lake, Table};

impl Lake {
    /// The table as one metadata file has it, past the guard. `None` unless that is whole.
    pub(crate) async fn version_in(&self, name: &TableName, uri: &str) -> Result<Option<Table>> {
        let storage = self.table_storage().clone();
        let Some(content) = storage.get(uri).await? else { return Ok(None) };
        let parsed = unless_damaged(parse::<TableMetadata>(uri, &content))?;
        let Some(metadata) = parsed.map(Arc::new) else { return Ok(None) };
        let loaded = LoadedTable {
            name: name.clone(),
            metadata,
            metadata_location: uri.to_owned(),
            storage,
        };
        Table::untraced(self, loaded).map(Some)
    }

    /// The highest version may be one whose writer died before its swap. Taking it is the same as
    /// that commit landing late, which every writer allows for.
    pub(crate) async fn newest_version(
        &self,
        name: &TableName,
        folder: &str,
        uuid: Option<Uuid>,
    ) -> Result<Option<Table>> {
        for uris in self.versions_in(folder).await?.into_values().rev() {
            let rivals = self.whole_among(name, &uris, uuid).await?;
            if let Some(winner) = self.winner_among(rivals).await? {
                return Ok(Some(winner));
            }
        }
        Ok(None)
    }

    /// The metadata files of each number.
    pub(super) async fn versions_in(&self, folder: &str) -> Result<BTreeMap<u32, Vec<String>>> {
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        for file in self.table_storage().list(&format!("{folder}/metadata/")).await? {
            if let Some(version) = version_of(&file.uri) {
                versions.entry(version).or_default().push(file.uri);
            }
        }
        Ok(versions)
    }

    pub(super) async fn whole_among(
        &self,
        name: &TableName,
        uris: &[String],
        uuid: Option<Uuid>,
    ) -> Result<Vec<Table>> {
        let mut whole = Vec::new();
        for uri in uris {
            whole.extend(self.version_in(name, uri).await?);
        }
        whole.retain(|table| uuid.is_none_or(|uuid| table.uuid() == uuid));
        Ok(whole)
    }

    /// Writers that raced leave files of one version, of which the catalog took one.
    async fn winner_among(&self, mut rivals: Vec<Table>) -> Result<Option<Table>> {
        let Some(first) = rivals.first() else { return Ok(None) };
        if let Some(receipt) = self.newest_receipt(first.uuid()).await? {
            let is_named =
                |it: &&Table| file_name(&it.loaded().metadata_location) == receipt.metadata_file;
            if let Some(named) = rivals.iter().find(is_named) {
                return Ok(Some(named.clone()));
            }
            rivals.retain(|rival| rival.last_commit() >= receipt.sequence);
        }
        let head = |table: &Table| table.metadata().current_snapshot_id();
        match rivals.iter().find(|rival| rivals.first().map(head) != Some(head(rival))) {
            None => Ok(rivals.pop()),
            Some(other) => Err(Error::needs_repair(format_args!(
                "it is unknown whether {} or {} was committed. Move away the one that was not, and \
                 try again.",
                rivals[0].loaded().metadata_location,
                other.loaded().metadata_location
            ))),
        }
    }

    /// Whether a receipt or the folder shows a later version than this one.
    pub(super) async fn has_later_version(&self, table: &Table, folder: &str) -> Result<bool> {
        let receipt = self.newest_receipt(table.uuid()).await?;
        let files = self.table_storage().list(&format!("{folder}/metadata/")).await?;
        Ok(receipt.is_some_and(|receipt| receipt.sequence > table.last_commit())
            || table.later_version_among(&files).await?.is_some())
    }
}

pub(super) fn no_version_in(folder: &str) -> Error {
    Error::needs_repair(format_args!(
        "its newest metadata is not in {folder}. Restore that folder, and try again. Or give the \
         table up with `frazil repair TABLE --accept`."
    ))
}
