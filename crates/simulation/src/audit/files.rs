//! Which files a table needs. It follows the metadata with the Iceberg library, and not with the
//! code that cleanup relies on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use frazil_lake::Table;
use frazil_lake::catalog::TableName;
use iceberg::spec::{FormatVersion, Manifest, ManifestList};

use crate::cloud::{Cloud, ROOT};
use crate::plan::{GRACE_MS, MAX_SKEW_MS, NAMESPACE};

#[derive(Default)]
pub struct Files {
    /// The manifests of each manifest list, and the live files of each manifest.
    children: BTreeMap<String, Vec<String>>,
    reachable: BTreeMap<TableName, BTreeSet<String>>,
    unreachable_since_ms: BTreeMap<String, i64>,
}

impl Files {
    /// Every file of every snapshot must exist.
    pub async fn check_version(&mut self, table: &Table) -> Result<()> {
        let (metadata, storage) = (table.metadata(), table.storage());
        let mut reachable = BTreeSet::from([table.loaded().metadata_location.clone()]);
        reachable.extend(metadata.metadata_log().iter().map(|log| log.metadata_file.clone()));
        for list in metadata.snapshots().map(|snapshot| snapshot.manifest_list()) {
            reachable.insert(list.to_owned());
            for manifest in self.children_of(table, list).await?.to_vec() {
                if reachable.insert(manifest.clone()) {
                    reachable.extend(self.children_of(table, &manifest).await?.iter().cloned());
                }
            }
        }
        let before = self.reachable.remove(table.name()).unwrap_or_default();
        for uri in reachable.difference(&before) {
            ensure!(storage.get(uri).await?.is_some(), "it needs {uri}, which does not exist");
        }
        let now_ms = table.env().now_ms();
        let released = before.difference(&reachable).map(|uri| (uri.clone(), now_ms));
        self.unreachable_since_ms.extend(released);
        self.reachable.insert(table.name().clone(), reachable);
        Ok(())
    }

    async fn children_of(&mut self, table: &Table, uri: &str) -> Result<&[String]> {
        if !self.children.contains_key(uri) {
            let avro = table.storage().get_existing(uri).await?;
            let children = if uri.contains("/snap-") {
                let list = ManifestList::parse_with_version(&avro, FormatVersion::V2)?;
                list.entries().iter().map(|manifest| manifest.manifest_path.clone()).collect()
            } else {
                let manifest = Manifest::parse_avro(&avro)?;
                let live = manifest.entries().iter().filter(|entry| entry.is_alive());
                live.map(|entry| entry.file_path().to_owned()).collect()
            };
            self.children.insert(uri.to_owned(), children);
        }
        Ok(&self.children[uri])
    }

    pub fn check_deletions(&self, cloud: &Cloud) -> Result<()> {
        for uri in std::mem::take(&mut *cloud.deleted.lock()) {
            ensure!(!self.is_reachable(&uri), "{uri} was deleted while a table needs it");
            if let Some(since_ms) = self.unreachable_since_ms.get(&uri) {
                let waited_ms = cloud.now_ms() - since_ms;
                ensure!(
                    waited_ms >= GRACE_MS - MAX_SKEW_MS,
                    "{uri} was deleted only {waited_ms} ms after it became unreachable"
                );
            }
        }
        Ok(())
    }

    fn is_reachable(&self, uri: &str) -> bool {
        self.reachable.values().any(|files| files.contains(uri))
    }

    pub async fn strays(
        &self,
        cloud: &Cloud,
        tables: &BTreeMap<TableName, Table>,
    ) -> Result<Vec<String>> {
        // An attempt to create a table can leave its one file in a folder that no table owns.
        let is_failed_creation = |uri: &str| {
            let is_in =
                |table: &Table| uri.starts_with(&format!("{}/", table.metadata().location()));
            uri.contains("/metadata/00000-") && !tables.values().any(is_in)
        };
        let objects = cloud.direct.storage().list(&format!("{ROOT}/{NAMESPACE}/")).await?;
        let uris = objects.into_iter().map(|object| object.uri);
        Ok(uris.filter(|uri| !self.is_reachable(uri) && !is_failed_creation(uri)).collect())
    }
}
