//! A dropped table keeps its files and records for its grace period. Until they go, it can be
//! brought back.
//!
//! Invariant: a drop has one outcome. Deleting and bringing back both begin by creating the same
//! object, and only the one that it names goes on. No writer needs a fence: its pointer is gone.

use std::collections::BTreeSet;

use frazil_base::stored::Stored;
use frazil_base::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::catalog::TableName;
use crate::catalog::metadata::file_name;
use crate::columns::{CHANGELOG_SUFFIX, HISTORY_SUFFIX};
use crate::registry::{Kind, Owner, is_table_file, job_segment};
use crate::settings::DECLARED;
use crate::storage::{ObjectInfo, canonical_uri};
use crate::{Lake, Table, TableKind};

const DELETED: &str = "deleted";
const RESTORED: &str = "restored";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DroppedTable {
    pub name: TableName,
    pub catalog: Option<String>,
    pub uuid: Uuid,
    pub kind: TableKind,
    /// What the definitions knew of it.
    pub definitions: Option<Value>,
    dropped_ms: i64,
    grace_ms: i64,
    /// Relative to the root if it lies inside, so that it holds in a copy of the lake.
    folder: String,
    metadata_file: String,
    owns_files: bool,
    /// It is on its way to this name, and so is never deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) renamed_to: Option<TableName>,
    /// Counted from the later of what the writer's clock and the storage's said.
    #[serde(skip)]
    pub kept_until_ms: i64,
}

impl Stored for DroppedTable {
    const NAME: &'static str = "record of a dropped table";
    const FORMAT: u32 = Kind::DroppedTable.format();
}

impl DroppedTable {
    /// Whether it was a table of its own, and not a part of a view.
    pub fn can_return(&self) -> bool {
        !matches!(self.kind, TableKind::View | TableKind::ViewState)
    }

    /// With its catalog, as statements name it.
    pub fn full_name(&self) -> String {
        let catalog = self.catalog.as_ref().map(|name| format!("{name}."));
        format!("{}{}", catalog.unwrap_or_default(), self.name)
    }
}

impl Lake {
    /// `definitions` is kept for whoever brings it back. A missing table is no error.
    pub async fn drop_table(&self, name: &TableName, definitions: Option<Value>) -> Result<()> {
        self.drop_for(name, definitions, None).await
    }

    pub(crate) async fn drop_for(
        &self,
        name: &TableName,
        definitions: Option<Value>,
        renamed_to: Option<TableName>,
    ) -> Result<()> {
        let Some(table) = self.table(name).await? else { return Ok(()) };
        self.check_is_home().await?;
        let (folder, root) = (table.folder(), format!("{}/", canonical_uri(self.root())));
        let inside = folder.strip_prefix(&root);
        let is_own = table.kind() != TableKind::Foreign || table.property(DECLARED).is_some();
        let dropped = DroppedTable {
            name: name.clone(),
            catalog: self.catalog_name().map(str::to_owned),
            uuid: table.uuid(),
            kind: table.kind(),
            definitions,
            dropped_ms: self.env().now_ms(),
            grace_ms: table.grace_ms(),
            folder: inside.unwrap_or(&folder).to_owned(),
            metadata_file: file_name(&table.loaded().metadata_location).to_owned(),
            owns_files: inside.is_some() && is_own && table.allows_cleanup(),
            kept_until_ms: 0,
            renamed_to,
        };
        self.store(&self.record_uri(&dropped), &dropped).await?;
        // First, since a repeated drop no longer finds the table.
        let job = job_segment(&dropped.full_name());
        self.remove_owned(Owner::Job, |object| object.owner == job).await?;
        self.catalog().drop_table(name).await?;
        // The grace period counts from now, however long this process was suspended.
        self.store(&self.record_uri(&dropped), &dropped).await
    }

    /// Drops a table of scratch copies, whose rows go at once. So do those that runs wrote after an
    /// earlier drop of it.
    pub async fn discard_table(&self, name: &TableName) -> Result<()> {
        let is_earlier = |it: &&DroppedTable| {
            (&it.name, it.catalog.as_deref()) == (name, self.catalog_name())
                && it.owns_files
                && it.definitions.is_none()
        };
        let dropped = self.dropped_tables().await?;
        let mut folders =
            BTreeSet::from_iter(dropped.iter().filter(is_earlier).map(|it| self.folder_of(it)));
        folders
            .extend(self.table(name).await?.map(|it| it.folder()).filter(|it| self.has_inside(it)));
        // Listed first, so that none is of a table that takes the name afterwards.
        let mut files = Vec::new();
        for folder in folders {
            let listed =
                self.storage().list(&format!("{folder}/")).await?.into_iter().map(|it| it.uri);
            files.extend(
                listed.filter(|uri| {
                    is_table_file(&uri[folder.len() + 1..]) && !uri.ends_with(".json")
                }),
            );
        }
        self.drop_table(name, None).await?;
        self.storage().delete(&files).await
    }

    /// Of every catalog, oldest first.
    pub async fn dropped_tables(&self) -> Result<Vec<DroppedTable>> {
        let mut all = Vec::new();
        for object in self.objects(Kind::DroppedTable).await? {
            if let Some(dropped) = self.load::<DroppedTable>(&object.info.uri).await? {
                let since_ms = dropped.dropped_ms.max(object.info.modified_ms);
                let kept_until_ms = since_ms.saturating_add(dropped.grace_ms);
                all.push(DroppedTable { kept_until_ms, ..dropped });
            }
        }
        all.sort_by_key(|dropped| dropped.dropped_ms);
        Ok(all)
    }

    /// The last table that was dropped under this name, and then its changelog and history, if any.
    /// Fails unless they can be brought back.
    pub async fn restorable(&self, name: &TableName) -> Result<Vec<DroppedTable>> {
        let all = self.dropped_tables().await?;
        let last = |name: &TableName| {
            let is_it = |it: &&DroppedTable| {
                it.name == *name && it.catalog.as_deref() == self.catalog_name()
            };
            all.iter().rfind(is_it).cloned().ok_or_else(|| no_longer_kept(name))
        };
        let mut parts = vec![last(name)?];
        if parts[0].kind == TableKind::Keyed {
            parts.push(last(&name.with_suffix(CHANGELOG_SUFFIX))?);
            let history = last(&name.with_suffix(HISTORY_SUFFIX)).ok();
            // It is dropped between the two. Any other is of an earlier table.
            let since_ms = parts[1].dropped_ms;
            parts.extend(
                history.filter(|it| it.kind == TableKind::History && it.dropped_ms >= since_ms),
            );
        }
        for part @ DroppedTable { name, uuid, .. } in &parts {
            let present = self.catalog().load_table(name).await?;
            let refusal = if present.is_some_and(|it| it.metadata.uuid() != *uuid) {
                "another table has its name now. Only the last one that was dropped comes back"
            } else if !part.can_return() {
                "it belonged to a materialized view. Create the view again"
            } else if self.catalog().capabilities().maintains_tables {
                "its catalog deleted its files with it"
            } else {
                continue;
            };
            return Err(Error::invalid(format_args!("{name} cannot be brought back: {refusal}.")));
        }
        Ok(parts)
    }

    /// It may be killed, and repeated.
    pub async fn undrop(&self, parts: &[DroppedTable]) -> Result<()> {
        self.check_is_home().await?;
        for dropped in parts.iter().rev() {
            if !self.decide(dropped, RESTORED).await? {
                return Err(no_longer_kept(&dropped.name));
            }
        }
        for dropped in parts.iter().rev() {
            let DroppedTable { name, uuid, .. } = dropped;
            let table = self.last_version(dropped).await?.ok_or_else(|| no_longer_kept(name))?;
            let table = self.rewritten_for(table, &self.folder_of(dropped)).await?;
            self.storage().delete(&[self.home().drop_mark(*uuid)]).await?;
            if self.unguarded().pointer(name).await?.is_none() {
                self.unguarded().point(name, None, &table.loaded().metadata_location).await?;
            }
            let table = self.existing_table(name).await?;
            if table.uuid() != *uuid {
                return Err(Error::invalid(format_args!("another table has taken {name}.")));
            }
            table.keep_record().await;
        }
        for dropped in parts {
            self.forget_drop(dropped).await?;
        }
        Ok(())
    }

    /// Deletes the files and records of the tables whose grace period has passed, and gives the
    /// files of each. `catalogs` are all that the lake has.
    pub async fn delete_dropped(
        &self,
        catalogs: &[Lake],
        ripe: Vec<DroppedTable>,
    ) -> Result<Vec<(DroppedTable, Vec<ObjectInfo>)>> {
        self.check_is_home().await?;
        let mut doomed = Vec::new();
        for dropped in ripe {
            let is_decided = dropped.renamed_to.is_none() && self.decide(&dropped, DELETED).await?;
            let files = match is_decided && dropped.owns_files {
                true => self.files_of(&dropped).await?,
                false => Vec::new(),
            };
            doomed.push((dropped, files, is_decided));
        }
        // Taken after the listings, so that it has every table that wrote a listed file.
        let live = self.live_tables(catalogs, doomed.iter().map(|it| &it.0).collect()).await?;
        let (records, mut deleted) = (self.dropped_tables().await?, Vec::new());
        for (dropped, mut files, is_decided) in doomed {
            if live.uuids.contains(&dropped.uuid) {
                // Its drop failed, or another engine has registered it again. But an UNDROP that
                // was killed after the changelog needs that one's record to be repeated.
                let owns_it = |it: &DroppedTable| {
                    [CHANGELOG_SUFFIX, HISTORY_SUFFIX]
                        .iter()
                        .any(|part| it.name.with_suffix(part) == dropped.name)
                };
                if is_decided || !records.iter().any(owns_it) {
                    self.forget_drop(&dropped).await?;
                }
            } else if is_decided {
                files.retain(|file| !live.files.contains(&canonical_uri(&file.uri)));
                // Metadata goes last, since a repeated run needs it.
                files.sort_by_key(|file| file.uri.ends_with(".json"));
                let uris = Vec::from_iter(files.iter().map(|file| file.uri.clone()));
                self.storage().delete(&uris).await?;
                deleted.push((dropped, files));
            }
        }
        let uuids = BTreeSet::from_iter(deleted.iter().map(|it| it.0.uuid.to_string()));
        self.remove_owned(Owner::Table, |object| uuids.contains(&object.owner)).await?;
        let is_taken = |name: &TableName| {
            let may_return =
                |it: &DroppedTable| it.name == *name && !uuids.contains(&it.uuid.to_string());
            live.names.contains(name) || records.iter().any(may_return)
        };
        let free = deleted.iter().map(|it| &it.0.name).filter(|name| !is_taken(name));
        let names = BTreeSet::from_iter(free.map(TableName::path));
        self.remove_owned(Owner::Name, |object| names.contains(&object.owner)).await?;
        for (dropped, _) in &deleted {
            let records = Kind::internal().filter(|kind| kind.spec().owner == Owner::Table);
            let folders = records.map(|kind| self.path(kind, dropped.uuid));
            let own = dropped.owns_files.then(|| self.folder_of(dropped));
            for folder in Vec::from_iter(folders.chain(own)) {
                self.storage().remove_if_empty(&folder).await;
            }
            self.forget_drop(dropped).await?;
        }
        Ok(deleted)
    }

    fn record_uri(&self, dropped: &DroppedTable) -> String {
        self.path(Kind::DroppedTable, format_args!("{}.json", dropped.uuid))
    }

    fn outcome_uri(&self, DroppedTable { uuid, dropped_ms, .. }: &DroppedTable) -> String {
        self.path(Kind::DropOutcome, format_args!("{uuid}-{dropped_ms}.outcome"))
    }

    fn folder_of(&self, dropped: &DroppedTable) -> String {
        match dropped.folder.contains("://") {
            true => dropped.folder.clone(),
            false => format!("{}/{}", canonical_uri(self.root()), dropped.folder),
        }
    }

    /// Whether the drop still stands, and has this outcome.
    async fn decide(&self, dropped: &DroppedTable, outcome: &'static str) -> Result<bool> {
        let uri = self.outcome_uri(dropped);
        self.storage().put_if_absent(&uri, outcome.into()).await?;
        // Anything else keeps the files, which is safe however the word was damaged.
        let is_deleted = self.storage().get(&uri).await?.is_some_and(|word| word == DELETED);
        let record = self.load::<DroppedTable>(&self.record_uri(dropped)).await?;
        if record.is_none_or(|record| record.dropped_ms != dropped.dropped_ms) {
            return self.storage().delete(&[uri]).await.map(|()| false);
        }
        Ok(is_deleted == (outcome == DELETED))
    }

    /// The record goes first, or a slow process could give the drop a second outcome.
    async fn forget_drop(&self, dropped: &DroppedTable) -> Result<()> {
        self.storage().delete(&[self.record_uri(dropped)]).await?;
        self.storage().delete(&[self.outcome_uri(dropped)]).await
    }

    /// A commit may have landed between the look at the table and its drop.
    async fn last_version(&self, dropped: &DroppedTable) -> Result<Option<Table>> {
        let (name, folder) = (&dropped.name, self.folder_of(dropped));
        match self.newest_version(name, &folder, Some(dropped.uuid)).await {
            Ok(Some(newest)) => return Ok(Some(newest)),
            Err(error) if !matches!(error.kind(), ErrorKind::Denied | ErrorKind::Invalid) => {
                return Err(error);
            }
            _ => {}
        }
        self.version_in(name, &format!("{folder}/metadata/{}", dropped.metadata_file)).await
    }

    /// All that is in its folder. Where another table has been there too, only what it leads to.
    async fn files_of(&self, dropped: &DroppedTable) -> Result<Vec<ObjectInfo>> {
        let folder = format!("{}/", self.folder_of(dropped));
        let mut files = self.storage().list(&folder).await?;
        files.retain(|file| file.uri.strip_prefix(&folder).is_some_and(is_table_file));
        let (mut own, mut is_shared) = (BTreeSet::new(), false);
        for file in files.iter().filter(|file| file.uri.ends_with(".json")) {
            match self.storage().is_metadata_of_another(&file.uri, dropped.uuid).await? {
                true => is_shared = true,
                false => drop(own.insert(file.uri.clone())),
            }
        }
        if is_shared {
            let reachable = match self.last_version(dropped).await? {
                Some(table) => table.reachable_files().await,
                None => Ok(BTreeSet::new()),
            };
            // A run that was killed may have deleted its manifests.
            let reachable = crate::storage::unless_damaged(reachable)?.unwrap_or_default();
            own.extend(reachable.iter().map(|uri| canonical_uri(uri)));
            files.retain(|file| own.contains(&file.uri));
        }
        Ok(files)
    }

    async fn live_tables(&self, catalogs: &[Lake], dropped: Vec<&DroppedTable>) -> Result<Live> {
        let folders = BTreeSet::from_iter(dropped.iter().map(|it| self.folder_of(it)));
        let mut live = Live::default();
        for catalog in catalogs {
            for (name, listed) in catalog.inventory().await? {
                let Some(folder) = listed.folder() else { continue };
                live.names.insert(name.clone());
                if !folders.contains(&folder) && !self.has_inside(&folder) {
                    // A shared catalog has tables that this lake may not read, or cannot.
                    match borrowed_files(catalog, &name, &folders).await {
                        Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                        files => live.files.extend(files.unwrap_or_default()),
                    }
                    continue;
                }
                // This fails for a table that its catalog has lost, whose files are unknown.
                let Some(table) = catalog.table(&name).await? else { continue };
                live.uuids.insert(table.uuid());
                // Frazil adds no file from outside a table's folder. Another engine may.
                let is_foreign =
                    table.kind() == TableKind::Foreign || table.position().has_foreign_changes();
                if is_foreign || folders.contains(&folder) {
                    let files = table.reachable_files().await?;
                    live.files.extend(files.iter().map(|uri| canonical_uri(uri)));
                }
            }
        }
        Ok(live)
    }
}

#[derive(Default)]
struct Live {
    names: BTreeSet<TableName>,
    uuids: BTreeSet<Uuid>,
    /// Of the tables that could use a dropped table's.
    files: BTreeSet<String>,
}

/// The files in those folders that a table elsewhere holds now, as after Spark's `add_files`.
async fn borrowed_files(
    lake: &Lake,
    name: &TableName,
    folders: &BTreeSet<String>,
) -> Result<Vec<String>> {
    let Some(table) = lake.table(name).await? else { return Ok(Vec::new()) };
    let entries = table.live_entries().await?;
    let mut uris = Vec::from_iter(entries.iter().map(|it| canonical_uri(it.file.file_path())));
    uris.retain(|uri| folders.iter().any(|folder| uri.starts_with(folder.as_str())));
    Ok(uris)
}

fn no_longer_kept(name: &TableName) -> Error {
    Error::not_found(format_args!(
        "there is no dropped table {name}. One is kept for its `cleanup.grace`, and `frazil \
         status` lists those that are."
    ))
}
