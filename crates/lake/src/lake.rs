//! A lake: a root folder or S3 prefix, and the catalog that names its tables.
//!
//! Opening one contacts nothing and creates nothing. Clients start when they are first used.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use frazil_base::{Env, Error, Result, resolve_references};
use parking_lot::Mutex;

use crate::catalog::{Catalog, CatalogConfig, MemoryCatalog, Rehearsal, connect};
use crate::custody::{Guard, Home, Records};
use crate::manifest_cache::ManifestCache;
use crate::storage::{
    Confined, MemoryStorage, Router, S3Settings, Storage, canonical_uri, local_path, root_uri,
};

#[derive(Clone)]
pub struct Lake {
    shared: Arc<Shared>,
    /// The client's catalog behind its guard.
    catalog: Arc<dyn Catalog>,
    client: Client,
    records: Records,
}

#[derive(Clone)]
struct Client {
    catalog: Arc<dyn Catalog>,
    /// Reaches the catalog's tables.
    storage: Arc<dyn Storage>,
    /// Set for a catalog in a SQLite file.
    file: Option<PathBuf>,
}

/// What does not change with the catalog.
struct Shared {
    home: Arc<Home>,
    env: Env,
    manifests: ManifestCache,
    clients: Mutex<BTreeMap<CatalogConfig, Client>>,
    /// Set in a rehearsal, with the lake that it reads through to.
    rehearsed: Option<(Rehearsal, Lake)>,
}

impl Shared {
    fn new(home: Home, env: Env, rehearsed: Option<(Rehearsal, Lake)>) -> Arc<Self> {
        let (manifests, clients) = Default::default();
        Arc::new(Self { home: Arc::new(home), env, manifests, clients, rehearsed })
    }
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
        let client = Client { catalog, storage: storage.clone(), file: config.sqlite_file()? };
        Ok(Self::over(Shared::new(Home::new(root, storage), env, None), client, None))
    }

    pub fn from_parts(
        root: impl Into<String>,
        storage: Arc<dyn Storage>,
        catalog: Arc<dyn Catalog>,
        env: Env,
    ) -> Self {
        let root = root.into().trim_end_matches('/').to_owned();
        let shared = Shared::new(Home::new(root, storage.clone()), env, None);
        Self::over(shared, Client { catalog, storage, file: None }, None)
    }

    fn over(shared: Arc<Shared>, client: Client, name: Option<&str>) -> Self {
        let records = Records { home: shared.home.clone(), catalog: name.map(str::to_owned) };
        let Client { catalog, storage, file } = client.clone();
        let catalog = Arc::new(Guard { catalog, storage, file, records: records.clone() });
        Self { shared, catalog, client, records }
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
        &self.shared.home.root
    }

    /// Reaches any folder or bucket with the lake's own credentials. A table's files are reached
    /// through the table, whose catalog may supply others.
    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.shared.home.storage
    }

    pub fn catalog(&self) -> &Arc<dyn Catalog> {
        &self.catalog
    }

    /// The catalog's name in the definitions. `None` is the default one.
    pub fn catalog_name(&self) -> Option<&str> {
        self.records.catalog.as_deref()
    }

    pub(crate) fn unguarded(&self) -> &Arc<dyn Catalog> {
        &self.client.catalog
    }

    pub(crate) fn table_storage(&self) -> &Arc<dyn Storage> {
        &self.client.storage
    }

    pub(crate) fn catalog_file(&self) -> Option<&Path> {
        self.client.file.as_deref()
    }

    pub(crate) fn has_inside(&self, uri: &str) -> bool {
        canonical_uri(uri).starts_with(&format!("{}/", canonical_uri(self.root())))
    }

    /// Whether the catalog is a file under the root, which a copy of the lake has its own of.
    pub(crate) fn holds_its_catalog(&self) -> bool {
        let places = self.client.file.as_ref().zip(local_path(self.root()));
        places.is_some_and(|(file, root)| file.canonicalize().is_ok_and(|it| it.starts_with(root)))
    }

    pub(crate) fn records(&self) -> &Records {
        &self.records
    }

    pub(crate) fn home(&self) -> &Home {
        &self.shared.home
    }

    /// Fails for a lake that was moved or copied, and has not been relocated.
    pub async fn check_is_home(&self) -> Result<()> {
        self.home().check().await
    }

    /// The same lake, with its tables in another catalog.
    pub async fn with_catalog(&self, name: &str, config: &CatalogConfig) -> Result<Self> {
        // Clients are kept by resolved options, so that a rotated secret starts a new one.
        self.connected(name, config.resolved().await?)
    }

    fn connected(&self, name: &str, config: CatalogConfig) -> Result<Self> {
        let mut clients = self.shared.clients.lock();
        let client = match (clients.get(&config), &self.shared.rehearsed) {
            (Some(client), _) => client.clone(),
            (None, Some((rehearsal, real))) => {
                real.connected(name, config.clone())?.rehearsed(rehearsal)
            }
            (None, None) => {
                let storage = self.storage_of(&config);
                let catalog = connect(&config, self.root(), storage.clone(), self.env())?;
                Client { catalog, storage, file: config.sqlite_file()? }
            }
        };
        clients.insert(config, client.clone());
        Ok(Self::over(self.shared.clone(), client, Some(name)))
    }

    fn rehearsed(&self, rehearsal: &Rehearsal) -> Client {
        let Client { catalog, storage, file } = self.client.clone();
        let storage = rehearsal.storage(storage);
        Client {
            catalog: rehearsal.catalog(catalog, storage.clone(), file.as_deref()),
            storage,
            file,
        }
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
        let home = Home::new(self.root().to_owned(), rehearsal.storage(self.storage().clone()));
        let client = self.rehearsed(&rehearsal);
        let shared = Shared::new(home, self.env().clone(), Some((rehearsal, self.clone())));
        Self::over(shared, client, self.catalog_name())
    }
}

impl std::fmt::Debug for Lake {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Lake").field(&self.root()).finish()
    }
}
