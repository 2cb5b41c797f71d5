//! Brings a catalog that was lost or restored up to the tables' files, and one that leads to
//! a damaged metadata file on to a whole one.

use frazil_base::{Error, Result};
use uuid::Uuid;

use super::Mended;
use super::inventory::Listed;
use super::versions::no_version_in;
use crate::catalog::TableName;
use crate::catalog::metadata::version_of;
use crate::storage::canonical_uri;
use crate::{Lake, Table};

impl Lake {
    /// One outcome for each table that needed it. One that fails does not stop the others.
    pub async fn repair(&self, only: Option<&TableName>) -> Result<Vec<Result<Mended>>> {
        self.check_is_home().await?;
        let (all, mut outcomes) = (self.inventory().await?, Vec::new());
        for (name, listed) in all.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)) {
            let Some(folder) = listed.folder().filter(|_| self.is_own(listed)) else { continue };
            let is_renamed =
                |other: &Listed| other.pointer.is_some() && other.folder() == listed.folder();
            let outcome = match listed.pointer.is_none() && all.values().any(is_renamed) {
                true => self.forget(name).await.map(Some),
                false => self.repair_table(name, listed, &folder).await,
            };
            let outcome = outcome.map_err(|error| error.during(format_args!("table {name}")));
            outcomes.extend(outcome.transpose());
        }
        Ok(outcomes)
    }

    async fn repair_table<'a>(
        &self,
        name: &TableName,
        listed: &'a Listed,
        mut folder: &'a str,
    ) -> Result<Option<Mended>> {
        let mut uuid = listed.record.as_ref().map(|record| record.uuid);
        let mut present = None;
        if let Some(pointer) = &listed.pointer {
            present = self.version_in(name, pointer).await?;
        }
        if let Some(table) = &present
            && table.was_dropped().await?
        {
            let successor = listed.record.as_ref().filter(|record| record.uuid != table.uuid());
            folder = &successor.ok_or_else(|| was_dropped(name))?.location;
            present = None;
        }
        if let Some(table) = &present {
            let is_behind = self.has_later_version(table, folder).await?;
            // A table that is being written moves on, and only looks behind.
            if !is_behind || self.unguarded().pointer(name).await? != listed.pointer {
                let lacks_hint =
                    uuid.is_none() || self.newest_receipt(table.uuid()).await?.is_none();
                if lacks_hint && table.last_commit() > 0 {
                    table.leave_receipt(true).await;
                }
                return Ok(None);
            }
            uuid = Some(table.uuid());
        }
        if listed.pointer.is_none() && self.table(name).await.is_ok() {
            return Ok(None);
        }
        let newest = self.newest_version(name, folder, uuid).await?;
        let version = newest.as_ref().and_then(|it| version_of(&it.loaded().metadata_location));
        let lost = self.lost_version(name, listed, folder, uuid).await?;
        let (newest, how) = match (lost.filter(|lost| version_of(lost) >= version), newest) {
            (Some(lost), None) if version_of(&lost) == Some(0) && listed.record.is_none() => {
                return self.abandon(name).await.map(Some);
            }
            (Some(lost), _) => self.remake_version(name, folder, uuid, &lost).await?,
            (None, None) => return Err(no_version_in(folder)),
            (None, Some(newest)) if listed.pointer.is_some() => {
                (newest, "brought up to its newest version".to_owned())
            }
            (None, Some(newest)) => (newest, "added to the catalog again".to_owned()),
        };
        if let Some(table) = &present {
            check_has_not_forked(table, &newest)?;
        }
        self.repoint(name, listed, &newest.loaded().metadata_location).await?;
        if newest.last_commit() > 0 {
            newest.leave_receipt(true).await;
        }
        Ok(Some(Mended::new(name, how)))
    }

    /// The latest metadata file that is known to have been committed, if it is not whole.
    async fn lost_version(
        &self,
        name: &TableName,
        listed: &Listed,
        folder: &str,
        uuid: Option<Uuid>,
    ) -> Result<Option<String>> {
        let mut known = Vec::from_iter(
            listed
                .pointer
                .clone()
                .filter(|uri| canonical_uri(uri).starts_with(&format!("{folder}/"))),
        );
        if let Some(uuid) = uuid
            && let Some(receipt) = self.newest_receipt(uuid).await?
        {
            known.push(format!("{folder}/metadata/{}", receipt.metadata_file));
        }
        let Some(last) = known.into_iter().max_by_key(|uri| version_of(uri)) else {
            return Ok(None);
        };
        Ok(self.version_in(name, &last).await?.is_none().then_some(last))
    }
}

fn was_dropped(name: &TableName) -> Error {
    Error::needs_repair(format_args!(
        "it was dropped, and is in the catalog again. Drop it once more, or keep it with `frazil \
         repair {name} --accept`."
    ))
}

/// Going forward would drop what was committed after the catalog went back.
fn check_has_not_forked(present: &Table, newest: &Table) -> Result<()> {
    let is_later = |snapshot: &&iceberg::spec::SnapshotRef| {
        snapshot.timestamp_ms() > newest.metadata().last_updated_ms()
    };
    match present.snapshot().filter(is_later) {
        None => Ok(()),
        Some(snapshot) => Err(Error::needs_repair(format_args!(
            "snapshot {} was committed after the catalog went back, and {} lacks it. Copy the rows \
             that it added, roll the table back to before it, and try again. Or give up that \
             version with --accept.",
            snapshot.snapshot_id(),
            newest.loaded().metadata_location
        ))),
    }
}
