//! Makes the tables of a moved or copied lake lead to the files where they now lie.
//!
//! The lake's home names its origin until the last table is done, so nothing else writes meanwhile.

use frazil_base::{Error, Result};

use super::Mended;
use super::inventory::Listed;
use super::rewrite::Move;
use super::versions::no_version_in;
use crate::catalog::TableName;
use crate::catalog::metadata::file_name;
use crate::custody::split_location;
use crate::registry::OnMove;
use crate::storage::canonical_uri;
use crate::{Lake, Table};

impl Lake {
    /// The root that this lake was moved or copied from, until it has been relocated.
    pub async fn origin(&self) -> Result<Option<String>> {
        self.home().origin().await
    }

    /// Fails if relocating would take a table from another lake, or share one with it.
    pub async fn check_is_apart(&self, origin: Option<&str>) -> Result<()> {
        for (name, listed) in self.inventory().await? {
            let other = match self.whereabouts(&name, &listed, origin).await? {
                Whereabouts::Moved { root, .. } => {
                    Some(root).filter(|_| listed.pointer.is_some() && !self.holds_its_catalog())
                }
                Whereabouts::Outside => {
                    origin.filter(|_| listed.record.is_some()).map(str::to_owned)
                }
                Whereabouts::Here(_) => None,
            };
            if let Some(other) = other
                && self.home().may_remain_at(&other).await
            {
                return Err(Error::needs_repair(format_args!(
                    "the lake at {other} may still use table {name}, since its catalog or its files \
                     lie outside this copy. Give the copy an empty catalog of its own. If nothing \
                     else uses the table any more, add --take-over."
                )));
            }
        }
        Ok(())
    }

    /// A lake with no origin may still have a catalog from before it was relocated.
    pub async fn relocate(&self, origin: Option<&str>) -> Result<Vec<Mended>> {
        if let Some(origin) = origin {
            self.home().record(origin).await?;
        }
        let mut mended = Vec::new();
        for (name, listed) in self.inventory().await? {
            let to = match self.whereabouts(&name, &listed, origin).await? {
                Whereabouts::Moved { to, .. } => to,
                // A run that was killed may have left it half done.
                Whereabouts::Here(folder) if origin.is_some() => folder,
                _ => continue,
            };
            let outcome = self.relocate_table(&name, &listed, &to).await;
            if outcome.map_err(|error| error.during(format_args!("table {name}")))? {
                mended.push(Mended::new(name, "relocated"));
            }
        }
        Ok(mended)
    }

    /// To be called once the tables of every catalog are relocated.
    pub async fn make_home(&self) -> Result<()> {
        self.remove(|kind| kind.spec().on_move == OnMove::Deleted, |_| true).await?;
        self.home().record(self.root()).await
    }

    /// Returns whether this run moved it.
    async fn relocate_table(&self, name: &TableName, listed: &Listed, to: &str) -> Result<bool> {
        let mut uuid = listed.record.as_ref().map(|record| record.uuid);
        let mut found = None;
        if let Some(pointer) = &listed.pointer {
            let uri = format!("{to}/metadata/{}", file_name(pointer));
            let pointed = self.version_in(name, &uri).await?.ok_or_else(|| no_version_in(to))?;
            uuid = Some(pointed.uuid());
            found = (!self.has_later_version(&pointed, to).await?).then_some(pointed);
        }
        if found.is_none() {
            found = self.newest_version(name, to, uuid).await?;
        }
        let table = self.rewritten_for(found.ok_or_else(|| no_version_in(to))?, to).await?;
        let uri = &table.loaded().metadata_location;
        let is_moved = listed.pointer.as_deref().map(canonical_uri) != Some(canonical_uri(uri));
        if is_moved {
            self.repoint(name, listed, uri).await?;
        }
        if table.last_commit() > 0 {
            self.records().put(&table.record()).await?;
        }
        Ok(is_moved)
    }

    /// The table as it leads to its files in `folder`. The catalog does not know that version yet.
    pub(crate) async fn rewritten_for(&self, table: Table, folder: &str) -> Result<Table> {
        if table.folder() == canonical_uri(folder) {
            return Ok(table);
        }
        let uri = Box::pin(Move::write(&table, folder)).await?;
        self.version_in(table.name(), &uri).await?.ok_or_else(|| no_version_in(folder))
    }

    async fn whereabouts(
        &self,
        name: &TableName,
        listed: &Listed,
        origin: Option<&str>,
    ) -> Result<Whereabouts> {
        let Some(folder) = listed.folder() else { return Ok(Whereabouts::Outside) };
        let here = canonical_uri(self.root());
        let below = |root: &str| folder.strip_prefix(&format!("{}/", canonical_uri(root)));
        match (origin.zip(origin.and_then(below)), below(&here)) {
            // One root may lie inside the other, so the longer one decides.
            (Some((root, old)), new) if new.is_none_or(|new| old.len() < new.len()) => {
                return Ok(Whereabouts::Moved {
                    root: root.to_owned(),
                    to: format!("{here}/{old}"),
                });
            }
            (_, Some(_)) => return Ok(Whereabouts::Here(folder.clone())),
            _ => {}
        }
        // It may be of a root before the last. Then its files are here as well.
        let Some((root, below)) = split_location(&folder) else { return Ok(Whereabouts::Outside) };
        let to = format!("{here}/{below}");
        let has_twin = match (&listed.pointer, &listed.record) {
            (Some(pointer), _) => self
                .storage()
                .get(&format!("{to}/metadata/{}", file_name(pointer)))
                .await?
                .is_some(),
            (None, Some(record)) => {
                self.newest_version(name, &to, Some(record.uuid)).await?.is_some()
            }
            (None, None) => false,
        };
        Ok(if has_twin { Whereabouts::Moved { root, to } } else { Whereabouts::Outside })
    }
}

enum Whereabouts {
    /// From under `root`, to the folder that its files are in now.
    Moved {
        root: String,
        to: String,
    },
    Here(String),
    Outside,
}
