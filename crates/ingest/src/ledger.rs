//! Says how far each of many files is loaded. It is an immutable object that the position names, so
//! it changes exactly when rows are committed, and the position stays small.

use std::collections::BTreeMap;

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_lake::storage::unless_damaged;
use frazil_lake::{Kind, Lake, Mended, Position, SourceId, Table};
use serde::{Deserialize, Serialize};

use crate::digest::digest;

/// A file that was forgotten could be loaded twice, so a full ledger refuses new ones instead.
const MOST_FILES: usize = 100_000;
/// How long a ledger stays after the next one, for a rollback that names it again.
const GRACE_MS: i64 = 7 * 86_400_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    files: BTreeMap<String, Loaded>,
    /// The ledger of the files that were loaded until then was lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    forgot_until_ms: Option<i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Loaded {
    pub size: u64,
    /// Of the file's bytes. An entry from before these were taken has none.
    pub crc32: Option<u32>,
    /// For an object on S3, whose time no one can set: while it has this one, it is unchanged.
    pub modified_ms: Option<i64>,
    pub records: u64,
    pub is_done: bool,
    /// For a file that may grow: of those records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

impl Stored for Ledger {
    const NAME: &'static str = "backfill ledger";
    const FORMAT: u32 = Kind::Backfill.format();
}

fn uri(lake: &Lake, mark: &str) -> String {
    lake.path(Kind::Backfill, format_args!("{mark}.json"))
}

impl Ledger {
    pub(crate) async fn load(lake: &Lake, position: &Position, source: &SourceId) -> Result<Self> {
        match position.partition(&source.to_string(), 0).and_then(|at| at.mark.as_ref()) {
            Some(mark) => lake.load_existing(&uri(lake, mark)).await,
            None => Ok(Self::default()),
        }
    }

    /// An earlier ledger is of no use: it may be of a commit that failed.
    pub(crate) async fn repair(table: &Table, source: &SourceId) -> Result<Option<Mended>> {
        let (lake, position) = (table.lake(), table.position());
        let at = position.partition(&source.to_string(), 0);
        let Some((at, uri)) = at.and_then(|at| Some((at, uri(lake, at.mark.as_ref()?)))) else {
            return Ok(None);
        };
        if unless_damaged(lake.load_existing::<Self>(&uri).await)?.is_some() {
            return Ok(None);
        }
        lake.keep_copy(&uri).await?;
        lake.store(&uri, &Self { forgot_until_ms: Some(at.ingested_ms), ..Self::default() })
            .await?;
        let how = format!(
            "it is no longer known which files {source} has loaded. Their rows are in the table. \
             Files from before its last load are refused from now on."
        );
        Ok(Some(Mended::new(uri, how)))
    }

    pub(crate) fn get(&self, file: &str) -> Option<&Loaded> {
        self.files.get(file)
    }

    /// Fails for a file, there since `since_ms`, of which it cannot tell whether it is loaded.
    pub(crate) fn check_knows(&self, file: &str, since_ms: i64) -> Result<()> {
        if self.get(file).is_none() && Some(since_ms) <= self.forgot_until_ms {
            return Err(Error::needs_repair(
                "it may have been loaded, since the list of loaded files was lost. Leave it out, \
                 or copy it to a new file to load all of it as new rows.",
            ));
        }
        Ok(())
    }

    pub(crate) fn set(&mut self, file: &str, loaded: Loaded) -> Result<()> {
        if self.files.len() >= MOST_FILES && !self.files.contains_key(file) {
            return Err(Error::invalid(format_args!(
                "the pipeline has loaded {MOST_FILES} files, which is as many as it can remember. \
                 Load new files through another pipeline into the same table."
            )));
        }
        self.files.insert(file.to_owned(), loaded);
        Ok(())
    }

    /// Stores it in the place of the one that `mark` names, and deletes those long superseded.
    pub(crate) async fn store(
        &self,
        table: &Table,
        source: &str,
        mark: &mut Option<String>,
    ) -> Result<()> {
        let (lake, env) = (table.lake(), table.env());
        let new = format!("{}/{}/{}_{}", table.uuid(), digest(source), env.now_ms(), env.uuid());
        let new_uri = uri(lake, &new);
        if let Some(current) = mark.replace(new) {
            let folder = new_uri.trim_end_matches(|letter| letter != '/');
            let is_old = |uri: &String| {
                let stored_ms = uri.strip_prefix(folder).and_then(|it| it.split('_').next());
                stored_ms
                    .and_then(|it| it.parse().ok())
                    .is_some_and(|stored_ms: i64| env.now_ms().saturating_sub(stored_ms) > GRACE_MS)
            };
            let stored = lake.storage().list(folder).await?.into_iter();
            let mut old = Vec::from_iter(stored.map(|object| object.uri).filter(is_old));
            // The last of them was superseded only lately, if at all.
            old.sort();
            old.pop();
            old.retain(|other| *other != uri(lake, &current));
            lake.storage().delete(&old).await?;
        }
        lake.store(&new_uri, self).await
    }
}
