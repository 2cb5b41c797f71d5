//! Finds, reads, writes and removes the objects of the [registry](crate::registry).

use std::fmt::Display;

use frazil_base::stored::Stored;
use frazil_base::{ErrorKind, Result};

use crate::registry::{End, INTERNAL_FOLDER, Kind, Owner};
use crate::settings::HOUR_MS;
use crate::storage::{ObjectInfo, canonical_uri};
use crate::{Lake, Table};

/// One of Frazil's own, under `_frazil/`.
pub struct Object {
    pub kind: Kind,
    /// As its path spells it.
    pub owner: String,
    pub info: ObjectInfo,
}

impl Lake {
    /// The URI of an object, or of a folder of them. Pass names that users chose through
    /// [`path_segment`](crate::storage::path_segment).
    pub fn path(&self, kind: Kind, rest: impl Display) -> String {
        kind.uri(self.root(), rest)
    }

    pub async fn load<T: Stored>(&self, uri: &str) -> Result<Option<T>> {
        self.storage().load(uri).await
    }

    /// For an object that something else names, so that its absence is damage.
    pub async fn load_existing<T: Stored>(&self, uri: &str) -> Result<T> {
        self.load(uri).await?.ok_or_else(|| crate::storage::lost(uri))
    }

    pub fn store<T: Stored>(&self, uri: &str, value: &T) -> impl Future<Output = Result<()>> {
        let json = value.to_json();
        async move { self.storage().put(uri, json?.into()).await }
    }

    pub async fn objects(&self, kind: Kind) -> Result<Vec<Object>> {
        let (uri, inside) = (self.path(kind, ""), format!("{}/{INTERNAL_FOLDER}/", self.root()));
        let listed =
            match uri.ends_with('/') {
                true => self.storage().list(&uri).await?,
                false => Vec::from_iter(self.storage().get(&uri).await?.map(|content| {
                    ObjectInfo { size: content.len() as u64, modified_ms: self.env().now_ms(), uri }
                })),
            };
        let of_kind = |info: ObjectInfo| {
            Some(Object { kind, owner: kind.owner_in(info.uri.strip_prefix(&inside)?)?, info })
        };
        Ok(listed.into_iter().filter_map(of_kind).collect())
    }

    /// Of every kind, those that the caller may list.
    pub async fn all_objects(&self) -> Result<Vec<Object>> {
        let mut all = Vec::new();
        for kind in Kind::internal() {
            match self.objects(kind).await {
                Err(error) if error.kind() == ErrorKind::Denied => {}
                objects => all.extend(objects?),
            }
        }
        Ok(all)
    }

    /// Deletes the objects that `is_gone`, among every kind that has such an owner.
    pub async fn remove_owned(
        &self,
        owner: Owner,
        is_gone: impl Fn(&Object) -> bool,
    ) -> Result<()> {
        self.remove(|kind| kind.spec().owner == owner, is_gone).await
    }

    /// Deletes what ends by age.
    pub async fn remove_aged(&self) -> Result<()> {
        let now_ms = self.env().now_ms();
        let hours = |kind: Kind| match kind.spec().end {
            End::Hours(hours) => Some(hours),
            End::When(_) => None,
        };
        let is_old = |it: &Object| {
            hours(it.kind).is_some_and(|hours| now_ms - it.info.modified_ms > hours * HOUR_MS)
        };
        self.remove(|kind| hours(kind).is_some(), is_old).await
    }

    pub(crate) async fn remove(
        &self,
        is_among: impl Fn(Kind) -> bool,
        is_gone: impl Fn(&Object) -> bool,
    ) -> Result<()> {
        for kind in Vec::from_iter(Kind::internal().filter(|kind| is_among(*kind))) {
            let gone = self.objects(kind).await?.into_iter().filter(&is_gone);
            let uris = Vec::from_iter(gone.map(|object| object.info.uri));
            self.storage().delete(&uris).await?;
        }
        Ok(())
    }

    /// Moves an object out of the way, and keeps it for a person to look at.
    pub async fn set_aside(&self, uri: &str) -> Result<()> {
        self.keep_copy(uri).await?;
        self.storage().delete(&[uri.to_owned()]).await
    }

    /// Deletes what was set aside of a table's files and records.
    pub async fn forget_set_aside(&self, table: &Table) -> Result<()> {
        let (uuid, folder) = (table.uuid().to_string(), format!("{}/", table.folder()));
        let below = folder.strip_prefix(&canonical_uri(self.root())).unwrap_or(&folder);
        let is_own = |it: &Object| it.info.uri.contains(&uuid) || it.info.uri.contains(below);
        self.remove(|kind| kind == Kind::SetAside, is_own).await
    }

    /// For a damaged object that is about to be written again.
    pub async fn keep_copy(&self, uri: &str) -> Result<()> {
        let Some(content) = self.storage().get(uri).await? else { return Ok(()) };
        let below = uri.strip_prefix(self.root()).unwrap_or(uri).trim_start_matches('/');
        let aside = self.path(Kind::SetAside, format_args!("{}/{below}", self.env().now_ms()));
        self.storage().put(&aside, content).await
    }
}
