//! The tables that a catalog has, or should have.

use std::collections::BTreeMap;

use frazil_base::{Error, ErrorKind, Result};

use crate::Lake;
use crate::catalog::TableName;
use crate::custody::{TableFolder, TableRecord, table_folders};
use crate::storage::{canonical_uri, path_segment};

#[derive(Default)]
pub(crate) struct Listed {
    pub pointer: Option<String>,
    pub record: Option<TableRecord>,
}

impl Listed {
    /// The table's folder, by the catalog if that has it.
    pub fn folder(&self) -> Option<String> {
        let pointed = self.pointer.as_ref().and_then(|uri| uri.rsplit_once("/metadata/"));
        let recorded = self.record.as_ref().map(|record| record.location.as_str());
        pointed.map(|(folder, _)| folder).or(recorded).map(canonical_uri)
    }
}

impl Lake {
    pub(crate) async fn inventory(&self) -> Result<BTreeMap<TableName, Listed>> {
        let (catalog, mut all) = (self.unguarded(), BTreeMap::<_, Listed>::new());
        for namespace in catalog.list_namespaces().await? {
            for name in unless_denied(catalog.list_tables(&namespace).await)? {
                let pointer = unless_denied(catalog.pointer(&name).await)?;
                all.insert(name, Listed { pointer, record: None });
            }
        }
        for record in self.records().all().await? {
            let name = record.name.clone();
            all.entry(name).or_default().record = Some(record);
        }
        Ok(all)
    }

    /// Where the default catalog is empty, gives a record to each table that lies in the lake without
    /// one, and that none of the `others` has. Once a lake keeps records, only `defined` tables
    /// count, since any other may have been dropped.
    pub async fn record_strays(&self, others: &[Lake], defined: &[TableName]) -> Result<()> {
        let own = self.inventory().await?;
        if own.values().any(|listed| listed.pointer.is_some()) {
            return Ok(());
        }
        let mut taken = Vec::new();
        for other in others {
            taken.extend(other.inventory().await?.values().filter_map(Listed::folder));
        }
        let takes_all = self.home().recorded().await?.is_none();
        let mut folders = table_folders(&**self.storage(), self.root()).await?;
        let dropped = Vec::from_iter(self.dropped_tables().await?.into_iter().map(|it| it.uuid));
        folders.retain(|it| {
            !taken.contains(&canonical_uri(&it.location)) && !dropped.contains(&it.uuid)
        });
        // Of a table that was dropped and made again, the last one wins.
        folders.sort_by_key(|folder| folder.modified_ms);
        let mut strays = BTreeMap::new();
        for folder in folders {
            match name_of(&folder, defined) {
                Some(name) if takes_all || is_defined(&name, defined) => {
                    strays.insert(name, folder);
                }
                Some(_) => {}
                None => tracing::warn!(folder = folder.location, "no definition names this table"),
            }
        }
        strays.retain(|name, _| !own.contains_key(name));
        for (name, TableFolder { uuid, location, .. }) in strays {
            self.records().put(&TableRecord { name, uuid, location }).await?;
        }
        Ok(())
    }

    /// The tables in the catalog that lie in this lake or that it has written, and those that
    /// the catalog has lost.
    pub async fn own_tables(&self) -> Result<Vec<TableName>> {
        let mut all = self.inventory().await?;
        all.retain(|_, listed| self.is_own(listed));
        Ok(all.into_keys().collect())
    }

    pub(super) fn is_own(&self, listed: &Listed) -> bool {
        listed.record.is_some() || listed.folder().is_some_and(|folder| self.has_inside(&folder))
    }

    /// Moves the table's pointer from where `listed` found it.
    pub(super) async fn repoint(&self, name: &TableName, listed: &Listed, to: &str) -> Result<()> {
        match self.unguarded().point(name, listed.pointer.as_deref(), to).await? {
            true => Ok(()),
            false => Err(Error::unavailable("another process changed it meanwhile. Try again.")),
        }
    }
}

/// A shared catalog may have others' tables, which this lake may not see.
fn unless_denied<T: Default>(result: Result<T>) -> Result<T> {
    result.or_else(
        |error| if error.kind() == ErrorKind::Denied { Ok(T::default()) } else { Err(error) },
    )
}

/// The names of a view's helper tables start with its own.
fn is_defined(name: &TableName, defined: &[TableName]) -> bool {
    defined.iter().any(|known| {
        let rest = name.name.strip_prefix(&known.name);
        known.namespace == name.user_namespace()
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("__"))
    })
}

/// A folder has its table's name or a hash of it, and then a suffix if that folder was taken.
fn name_of(folder: &TableFolder, defined: &[TableName]) -> Option<TableName> {
    const SUFFIX_DIGITS: usize = 12;
    let name = match folder.name.rsplit_once('.') {
        Some((name, suffix)) if suffix.len() == SUFFIX_DIGITS => name,
        _ => &folder.name,
    };
    let plain = TableName::new(&folder.namespace, name);
    let lies_here = |it: &&TableName| {
        path_segment(&it.namespace) == folder.namespace && path_segment(&it.name) == name
    };
    defined.iter().chain([&plain]).find(lies_here).cloned()
}
