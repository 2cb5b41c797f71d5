//! Finds the damaged objects under `_frazil/` and a damaged catalog file, and sets them aside.

use frazil_base::{Context, Error, ErrorKind, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Depth, Mended};
use crate::Lake;
use crate::catalog::check_sqlite;
use crate::objects::Object;
use crate::registry::{Format, OnDamage};
use crate::storage::{damaged, is_damage};

const READS_AT_ONCE: usize = 32;

#[derive(Deserialize)]
struct Tagged {
    #[serde(rename = "format")]
    _format: u32,
}

impl Lake {
    /// A fault for each object that `repair` would set aside. A quick look leaves out the many
    /// hints of commits.
    pub async fn object_faults(&self, depth: Depth) -> Result<Vec<(Object, Error)>> {
        let mut objects = self.all_objects().await?;
        objects.retain(|object| {
            let spec = object.kind.spec();
            matches!(spec.format, Format::Json(_))
                && !matches!(spec.on_damage, OnDamage::Mended)
                && (depth > Depth::Current || !spec.path.starts_with("commits/"))
        });
        let look = |object: Object| async move {
            let fault = self.json_fault(&object.info.uri).await?;
            Result::<_>::Ok(fault.map(|fault| (object, fault)))
        };
        let looks = stream::iter(objects).map(look).buffered(READS_AT_ONCE).boxed();
        Ok(looks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn json_fault(&self, uri: &str) -> Result<Option<Error>> {
        let Some(json) = self.storage().get(uri).await? else { return Ok(None) };
        let parsed = serde_json::from_slice::<Tagged>(&json).or_internal("it is no whole record");
        Ok(parsed.err().map(|cause| damaged(uri, cause)))
    }

    pub async fn repair_objects(&self) -> Result<Vec<Mended>> {
        let mut mended = Vec::new();
        for (Object { kind, info, .. }, _) in self.object_faults(Depth::History).await? {
            let cost = match kind.spec().on_damage {
                OnDamage::Mended => continue,
                OnDamage::SetAside(cost) => self.set_aside(&info.uri).await.map(|()| cost)?,
                OnDamage::Emptied(cost) => {
                    self.keep_copy(&info.uri).await?;
                    let empty = serde_json::json!({ "format": kind.format() }).to_string();
                    self.storage().put(&info.uri, empty.into()).await.map(|()| cost)?
                }
            };
            let name = kind.spec().name;
            mended.push(Mended::new(info.uri, format!("this {name} is set aside. {cost}")));
        }
        Ok(mended)
    }

    /// Fails if the catalog is a SQLite file that is not whole.
    pub async fn check_catalog_file(&self) -> Result<()> {
        match self.catalog_file() {
            Some(file) => check_sqlite(file).await,
            None => Ok(()),
        }
    }

    /// To be called before the catalog is first used. The next write makes an empty one.
    pub async fn repair_catalog_file(&self) -> Result<Option<Mended>> {
        let (Err(fault), Some(file)) = (self.check_catalog_file().await, self.catalog_file())
        else {
            return Ok(None);
        };
        if fault.kind() != ErrorKind::NeedsRepair {
            return Err(fault);
        } else if !self.holds_its_catalog() {
            return Err(Error::needs_repair(format_args!(
                "the catalog {} is damaged, and lies outside the lake. Move it away, and run \
                 `frazil repair` again.",
                file.display()
            )));
        }
        let uri = crate::storage::canonical_uri(&file.display().to_string());
        for suffix in ["-journal", "-wal", "-shm", ""] {
            self.set_aside(&format!("{uri}{suffix}")).await?;
        }
        let how = "this catalog is set aside. Frazil's tables are registered again from their \
                   folders. Register those of other engines with their own tools.";
        Ok(Some(Mended::new(uri, how)))
    }

    /// For each view whose metadata other engines cannot read. Publishing it again mends it.
    pub async fn view_faults(&self) -> Result<Vec<(String, Error)>> {
        let mut faults = Vec::new();
        for uri in self.unguarded().view_pointers().await? {
            let content = self.table_storage().get_existing(&uri).await;
            let parsed = content.map_err(|error| damaged(&uri, error)).and_then(|content| {
                crate::catalog::metadata::parse::<IgnoredAny>(&uri, &content).map(drop)
            });
            match parsed {
                Err(fault) if is_damage(&fault) && self.has_inside(&uri) => {
                    faults.push((uri, fault));
                }
                Err(error) if self.has_inside(&uri) => return Err(error),
                _ => {}
            }
        }
        Ok(faults)
    }
}
