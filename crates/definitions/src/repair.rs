//! Finds and mends missing and damaged versions of the definitions.

use frazil_base::{Error, Result};
use frazil_lake::storage::{is_damage, unless_damaged};
use frazil_lake::{Lake, Mended};

use crate::Definitions;
use crate::store::{PURGED, copy_uri, load_version, newest, uri};

impl Definitions {
    /// By version.
    pub async fn faults(lake: &Lake) -> Result<Vec<(u64, Error)>> {
        let mut faults = Vec::new();
        for version in 1..=newest(lake).await? {
            match load_version(lake, version).await {
                Err(fault) if is_damage(&fault) => faults.push((version, fault)),
                other => drop(other?),
            }
        }
        Ok(faults)
    }

    pub async fn repair(lake: &Lake) -> Result<Vec<Mended>> {
        let (newest, mut mended) = (newest(lake).await?, Vec::new());
        for (version, _) in Self::faults(lake).await? {
            let (uri, copy) = (uri(lake, version), copy_uri(lake, version));
            lake.keep_copy(&uri).await?;
            if version == newest
                && unless_damaged(lake.load_existing::<Self>(&copy).await)?.is_some()
            {
                lake.storage().put(&uri, lake.storage().get_existing(&copy).await?).await?;
                mended.push(Mended::new(uri, "written again from its copy. Nothing is lost."));
                continue;
            }
            let how = match version == newest {
                true => format!(
                    "the definitions go back to version {}, and what was changed since is gone. \
                     Apply your SQL files again, and repeat any DROP, STOP or RESET SOURCE.",
                    go_back(lake, version).await?
                ),
                false => "this earlier version is gone. The current one is whole.".to_owned(),
            };
            lake.storage().put(&uri, PURGED.into()).await?;
            mended.push(Mended::new(uri, how));
        }
        let current = Self::load(lake).await?;
        let copy = copy_uri(lake, current.version);
        if current.version > 0 && lake.storage().get(&copy).await?.is_none() {
            lake.store(&copy, &current).await?;
        }
        Ok(mended)
    }
}

/// Stores the last whole version again after `lost`, and gives its number.
async fn go_back(lake: &Lake, lost: u64) -> Result<u64> {
    let mut whole = Definitions::default();
    for version in (1..lost).rev() {
        if let Some(found) = unless_damaged(load_version(lake, version).await)?.flatten() {
            whole = found;
            break;
        }
    }
    let number = std::mem::replace(&mut whole.version, lost);
    whole.store(lake).await.map(|_| number)
}
