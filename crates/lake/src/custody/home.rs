//! Where a lake's tables were written, in `_frazil/home.json`.
//!
//! Invariant: a lake that lies anywhere else changes no table and no catalog. Iceberg records absolute
//! locations, so its writes would go to the original.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{TableFolder, split_location, table_folders};
use crate::registry::Kind;
use crate::storage::{Storage, canonical_uri, root_uri};

/// An empty object on the board of a table that Frazil has dropped.
pub(crate) const DROPPED: &str = "dropped";

pub(crate) struct Home {
    pub root: String,
    pub storage: Arc<dyn Storage>,
    is_recorded_here: AtomicBool,
    /// The locations of tables outside the root that no other lake was found to own.
    unclaimed: Mutex<BTreeSet<String>>,
}

/// Which table a write is for.
pub(super) struct TableLocation {
    pub uuid: Uuid,
    pub location: String,
}

#[derive(Serialize, Deserialize)]
struct Marker {
    root: String,
}

impl Stored for Marker {
    const NAME: &'static str = "record of the lake's home";
    const FORMAT: u32 = Kind::Home.format();
}

fn board_folder(root: &str, table: Uuid) -> String {
    Kind::CommitReceipt.uri(root, format_args!("{table}/"))
}

impl Home {
    pub fn new(root: String, storage: Arc<dyn Storage>) -> Self {
        Self {
            root,
            storage,
            is_recorded_here: AtomicBool::new(false),
            unclaimed: Mutex::default(),
        }
    }

    pub fn drop_mark(&self, table: Uuid) -> String {
        self.board_folder(table) + DROPPED
    }

    pub async fn has_dropped(&self, table: Uuid) -> Result<bool> {
        Ok(self.storage.get(&self.drop_mark(table)).await?.is_some())
    }

    pub fn board_folder(&self, table: Uuid) -> String {
        board_folder(&self.root, table)
    }

    /// A link may lead from a former root to this one.
    fn is_root(&self, root: &str) -> bool {
        let real = root_uri(root).unwrap_or_else(|_| root.to_owned());
        canonical_uri(&real) == canonical_uri(&self.root)
    }

    pub async fn recorded(&self) -> Result<Option<String>> {
        if self.is_recorded_here.load(Ordering::Relaxed) {
            return Ok(Some(self.root.clone()));
        }
        let marker = self.storage.load(&Kind::Home.uri(&self.root, "")).await?;
        let Some(Marker { root }) = marker else { return Ok(None) };
        self.is_recorded_here.store(root == self.root, Ordering::Relaxed);
        Ok(Some(root))
    }

    pub async fn record(&self, root: &str) -> Result<()> {
        let json = Marker { root: root.to_owned() }.to_json()?;
        self.storage.put(&Kind::Home.uri(&self.root, ""), json.into()).await?;
        self.is_recorded_here.store(root == self.root, Ordering::Relaxed);
        Ok(())
    }

    /// The root that this lake was moved or copied from, until it has been relocated.
    pub async fn origin(&self) -> Result<Option<String>> {
        let is_elsewhere = |root: &String| !self.is_root(root);
        if let Some(root) = self.recorded().await? {
            return Ok(Some(root).filter(is_elsewhere));
        }
        let root_of = |table: TableFolder| Some(split_location(&table.location)?.0);
        Ok(self.own_tables().await?.into_iter().filter_map(root_of).find(is_elsewhere))
    }

    /// The tables under the root that Frazil made. A new lake has none, and its root is not listed.
    pub async fn own_tables(&self) -> Result<Vec<TableFolder>> {
        if !self.has_definitions(&self.root).await? {
            return Ok(Vec::new());
        }
        let mut tables = table_folders(&*self.storage, &self.root).await?;
        tables.retain(|table| table.is_frazils);
        Ok(tables)
    }

    /// To be called before each write. The first one records the home.
    pub async fn check(&self) -> Result<()> {
        if let Some(origin) = self.origin().await? {
            return Err(Error::needs_repair(format_args!(
                "the lake at {} was moved or copied from {origin}, and its tables still lead there. \
                 Run `frazil relocate` to make it whole where it now lies.",
                self.root
            )));
        }
        match self.is_recorded_here.load(Ordering::Relaxed) {
            true => Ok(()),
            false => self.record(&self.root).await,
        }
    }

    /// Also fails for a table that lies in another lake, which writes it. The original's catalog
    /// leads a relocated copy to such tables.
    pub(super) async fn check_table(
        &self,
        table: &TableLocation,
        storage: &dyn Storage,
    ) -> Result<()> {
        self.check().await?;
        let TableLocation { uuid, location } = table;
        if location.starts_with(&format!("{}/", self.root))
            || self.unclaimed.lock().contains(location)
        {
            return Ok(());
        }
        if let Some((root, _)) = split_location(location).filter(|(root, _)| !self.is_root(root)) {
            // A catalog's credentials may reach nothing but the table's own folder.
            let board = board_folder(&root, *uuid);
            if storage.list(&board).await.is_ok_and(|objects| !objects.is_empty()) {
                return Err(Error::needs_repair(format_args!(
                    "the catalog leads to {location}, which belongs to the lake at {root}, and not \
                     to the one at {}. Name this lake's own catalog, or run `frazil relocate`. If \
                     that lake no longer writes the table, delete {board}.",
                    self.root
                )));
            }
        }
        self.unclaimed.lock().insert(location.clone());
        Ok(())
    }

    /// Whether a lake is still at `origin`. One that cannot be reached may be.
    pub async fn may_remain_at(&self, origin: &str) -> bool {
        !self.has_definitions(origin).await.is_ok_and(|has_any| !has_any)
    }

    async fn has_definitions(&self, root: &str) -> Result<bool> {
        Ok(!self.storage.list(&Kind::Definitions.uri(root, "")).await?.is_empty())
    }
}
