//! Keeps definitions in the lake as `_frazil/definitions/N.json`, one whole object a version.
//!
//! Invariant: version N+1 is made from version N and written with a create-only put, so of two
//! racing changes one is stored and the other is made again on top of it. Versions are never
//! deleted: a freed number could be taken by a slow writer, whose change would then be lost.
//! The newest one has a copy beside it, for `repair`.

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_lake::storage::{damaged, lost};
use frazil_lake::{Kind, Lake};

use crate::Definitions;

/// Takes the place of a version's content. The object stays, so that its number is never free.
pub(crate) const PURGED: &[u8] = br#"{"purged":true}"#;
const MAX_ATTEMPTS: u32 = 50;

pub(crate) fn uri(lake: &Lake, version: u64) -> String {
    lake.path(Kind::Definitions, format_args!("{version:020}.json"))
}

pub(crate) fn copy_uri(lake: &Lake, version: u64) -> String {
    lake.path(Kind::DefinitionsCopy, format_args!("{version:020}.copy"))
}

/// 0 if there is none. A copy counts, so that a lost version is not taken for one that never was.
pub(crate) async fn newest(lake: &Lake) -> Result<u64> {
    let objects = lake.storage().list(&lake.path(Kind::Definitions, "")).await?;
    let version_of = |uri: &str| uri.rsplit('/').next()?.split_once('.')?.0.parse::<u64>().ok();
    Ok(objects.iter().filter_map(|object| version_of(&object.uri)).max().unwrap_or(0))
}

/// `None` for one that was emptied.
pub(crate) async fn load_version(lake: &Lake, version: u64) -> Result<Option<Definitions>> {
    let uri = uri(lake, version);
    let json = lake.storage().get(&uri).await?.ok_or_else(|| lost(&uri))?;
    let read = || Definitions::from_json(&json).map_err(|cause| damaged(&uri, cause));
    (json != PURGED).then(read).transpose()
}

impl Definitions {
    /// The newest version, or an empty set.
    pub async fn load(lake: &Lake) -> Result<Self> {
        match newest(lake).await? {
            0 => Ok(Self::default()),
            version => lake.load_existing(&uri(lake, version)).await,
        }
    }

    /// The newest version if it is not this one. While nothing changes, this costs one GET.
    pub async fn newer(&self, lake: &Lake) -> Result<Option<Self>> {
        match lake.storage().get(&uri(lake, self.version + 1)).await? {
            Some(_) => Self::load(lake).await.map(Some),
            None => Ok(None),
        }
    }

    /// Stores this as the version after the one that it was made from, and takes that number.
    /// Returns `false` if another change got there first.
    pub async fn store(&mut self, lake: &Lake) -> Result<bool> {
        let next = Self { version: self.version + 1, ..self.clone() };
        let (uri, json) = (uri(lake, next.version), next.to_json()?);
        // A put that was retried may find its own object.
        let stored = lake.storage().put_if_absent(&uri, json.clone().into()).await?
            || lake.storage().get_existing(&uri).await? == json;
        if stored {
            let before = [copy_uri(lake, std::mem::replace(&mut self.version, next.version))];
            // The change is made, whatever becomes of its copy.
            if lake.storage().put(&copy_uri(lake, next.version), json.into()).await.is_ok() {
                lake.storage().delete(&before).await.ok();
            }
        }
        Ok(stored)
    }

    /// Applies `change` to the newest version, again after each lost race. Stores nothing if it
    /// changes nothing.
    pub async fn update(lake: &Lake, change: impl Fn(&mut Self) -> Result<()>) -> Result<Self> {
        for attempt in 0..MAX_ATTEMPTS {
            let before = Self::load(lake).await?;
            let mut after = before.clone();
            change(&mut after)?;
            if after == before || after.store(lake).await? {
                return Ok(after);
            }
            lake.env().back_off(attempt).await;
        }
        Err(Error::unavailable("others keep changing the definitions. Try again."))
    }

    /// The lake as seen through each of its catalogs, the default one first.
    pub async fn each_catalog(&self, lake: &Lake) -> Result<Vec<Lake>> {
        let mut catalogs = vec![lake.clone()];
        for name in self.catalog_names() {
            catalogs.push(self.lake_for(lake, Some(name)).await?);
        }
        Ok(catalogs)
    }

    /// The lake as seen through one of its catalogs. `None` is the default one.
    pub async fn lake_for(&self, lake: &Lake, catalog: Option<&str>) -> Result<Lake> {
        let Some(name) = catalog else { return Ok(lake.clone()) };
        let options = self
            .catalog_options(name)
            .ok_or_else(|| Error::not_found(format_args!("there is no catalog named '{name}'.")))?;
        let opened = lake.with_catalog(name, &options.catalog_config()?).await;
        opened.map_err(|error| error.during(format_args!("catalog '{name}'")))
    }
}
