//! A lake: a root folder or S3 prefix, and the catalog that names its tables.
//!
//! Opening one contacts nothing and creates nothing. Clients start when they are first used.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::{Env, Error, Result, resolve_references};
use parking_lot::Mutex;

use crate::catalog::{Catalog, CatalogConfig, MemoryCatalog, Rehearsal, connect};
use crate::manifests::ManifestCache;
use crate::storage::{Confined, MemoryStorage, Router, S3Settings, Storage, local_path, root_uri};

/// Under the root, this folder holds everything that is not a table.
pub(crate) const INTERNAL_FOLDER: &str = "_frazil";

#[derive(Clone)]
pub struct Lake {
    shared: Arc<Shared>,
    catalog: Arc<dyn Catalog>,
}

/// What does not change with the catalog.
struct Shared {
    root: String,
    storage: Arc<dyn Storage>,
    env: Env,
    manifests: ManifestCache,
    catalogs: Mutex<BTreeMap<CatalogConfig, Arc<dyn Catalog>>>,
    /// Set in a rehearsal, with the lake that it reads through to.
    rehearsed: Option<(Rehearsal, Lake)>,
}

impl Lake {
    /// `location` is a folder or `s3://bucket/prefix`. For `catalog`, see
    /// [`CatalogConfig::from_url`]; without one, a folder uses its own `catalog.db`.
    pub async fn open(location: &str, catalog: Option<&str>) -> Result<Self> {
        Self::open_with_env(location, catalog, Env::system()).await
    }

    pub async fn open_with_env(location: &str, catalog: Option<&str>, env: Env) -> Result<Self> {
        let root = root_uri(location)?;
        let config = match (catalog.filter(|url| !url.is_empty()), local_path(&root)) {
            (Some(url), _) => CatalogConfig::from_url(&resolve_references(url).await?)?,
            (None, Some(folder)) => CatalogConfig::sqlite(&folder.join("catalog.db")),
            (None, None) => {
                return Err(Error::invalid(format_args!(
                    "the lake at {root} needs a catalog. Set --catalog or FRAZIL_CATALOG to \
                     `glue`, a postgres:// URL or the URL of a REST catalog."
                )));
            }
        };
        let storage: Arc<dyn Storage> = Arc::new(Router::new(config.s3_settings()));
        let catalog = connect(&config, &root, storage.clone(), &env)?;
        Ok(Self::from_parts(root, storage, catalog, env))
    }

    pub fn from_parts(
        root: impl Into<String>,
        storage: Arc<dyn Storage>,
        catalog: Arc<dyn Catalog>,
        env: Env,
    ) -> Self {
        let root = root.into().trim_end_matches('/').to_owned();
        Self {
            shared: Arc::new(Shared {
                root,
                storage,
                env,
                manifests: ManifestCache::default(),
                catalogs: Mutex::default(),
                rehearsed: None,
            }),
            catalog,
        }
    }

    pub fn in_memory(env: Env) -> Self {
        let root = "memory://lake";
        let storage = Arc::new(MemoryStorage::new(env.clone()));
        let catalog = Arc::new(MemoryCatalog::new(root, storage.clone(), env.clone()));
        Self::from_parts(root, storage, catalog, env)
    }

    pub(crate) fn manifest_cache(&self) -> &ManifestCache {
        &self.shared.manifests
    }

    pub fn env(&self) -> &Env {
        &self.shared.env
    }

    /// A URI with no `/` at its end.
    pub fn root(&self) -> &str {
        &self.shared.root
    }

    /// Reaches any folder or bucket with the lake's own credentials. A table's files are reached
    /// through the table, whose catalog may supply others.
    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.shared.storage
    }

    pub fn catalog(&self) -> &Arc<dyn Catalog> {
        &self.catalog
    }

    /// The URI of one of Frazil's own objects. Pass names that users chose through
    /// [`path_segment`](crate::storage::path_segment).
    pub fn internal(&self, path: &str) -> String {
        format!("{}/{INTERNAL_FOLDER}/{path}", self.root())
    }

    /// The same lake, with its tables in another catalog.
    pub async fn with_catalog(&self, config: &CatalogConfig) -> Result<Self> {
        // Clients are kept by resolved options, so that a rotated secret starts a new one.
        let catalog = self.connected(config.resolved().await?)?;
        Ok(Self { shared: self.shared.clone(), catalog })
    }

    fn connected(&self, config: CatalogConfig) -> Result<Arc<dyn Catalog>> {
        let mut catalogs = self.shared.catalogs.lock();
        if let Some(catalog) = catalogs.get(&config) {
            return Ok(catalog.clone());
        }
        let catalog = match &self.shared.rehearsed {
            Some((rehearsal, real)) => rehearsal.catalog(real.connected(config.clone())?),
            None => connect(&config, self.root(), self.storage_of(&config), self.env())?,
        };
        catalogs.insert(config, catalog.clone());
        Ok(catalog)
    }

    fn storage_of(&self, config: &CatalogConfig) -> Arc<dyn Storage> {
        let storage = match config.s3_settings() {
            settings if settings == S3Settings::default() => self.storage().clone(),
            settings => Arc::new(Router::new(settings)),
        };
        if config.is_confined() { Arc::new(Confined(storage)) } else { storage }
    }

    /// This lake as it is, in every catalog, except that whatever is written stays in memory.
    pub fn rehearsal(&self) -> Self {
        let rehearsal = Rehearsal::new(self.env().clone());
        Self {
            catalog: rehearsal.catalog(self.catalog.clone()),
            shared: Arc::new(Shared {
                root: self.root().to_owned(),
                storage: rehearsal.storage(self.storage().clone()),
                env: self.env().clone(),
                manifests: ManifestCache::default(),
                catalogs: Mutex::default(),
                rehearsed: Some((rehearsal, self.clone())),
            }),
        }
    }
}

impl std::fmt::Debug for Lake {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Lake").field(&self.root()).finish()
    }
}
