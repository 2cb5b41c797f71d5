//! Makes the client for a catalog. It contacts nothing until it is first used.

use std::sync::Arc;

use frazil_base::{Env, Error, Result};

use super::glue::GluePointers;
use super::pointer::Warehouse;
use super::rest::RestCatalog;
use super::sql::SqlPointers;
use super::{Catalog, CatalogConfig, CatalogKind, PointerCatalog};
use crate::storage::{Storage, local_path, root_uri};

/// `config` has its references resolved. New tables go under its `warehouse`, or else `lake_root`.
pub(crate) fn connect(
    config: &CatalogConfig,
    lake_root: &str,
    storage: Arc<dyn Storage>,
    env: &Env,
) -> Result<Arc<dyn Catalog>> {
    let env = env.clone();
    let root = || config.option("warehouse").map_or_else(|| Ok(lake_root.to_owned()), root_uri);
    Ok(match config.kind() {
        CatalogKind::Rest => Arc::new(RestCatalog::new(config, storage, env)?),
        CatalogKind::Sql => {
            let warehouse = Warehouse { root: root()?, storage: storage.clone(), env: env.clone() };
            Arc::new(PointerCatalog::over(
                SqlPointers::new(config, warehouse)?,
                root()?,
                storage,
                env,
            ))
        }
        CatalogKind::Glue if local_path(&root()?).is_some() => {
            return Err(Error::invalid(
                "Glue's tables must be on S3. Use a lake at s3://bucket/prefix, or give the \
                 catalog such a 'warehouse'.",
            ));
        }
        CatalogKind::Glue => {
            Arc::new(PointerCatalog::over(GluePointers::new(config), root()?, storage, env))
        }
    })
}
