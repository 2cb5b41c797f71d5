//! The connection to a SQL catalog's database, and the layout of its two tables.
//!
//! The tables are those of Java's JdbcCatalog and PyIceberg's SqlCatalog, which share them.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use frazil_base::{Context, Error, ErrorKind, Result};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyPool, Column, ConnectOptions, Connection, Executor, Row, Statement};
use tokio::sync::OnceCell;
use url::Url;

use crate::catalog::CatalogConfig;
use crate::storage::damaged;

/// Few, since every running function holds its own.
const CONNECTIONS: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(40);
/// Without EXTRA, a power cut just after a commit can undo it.
const SQLITE_SETTINGS: &str = "PRAGMA busy_timeout = 30000; PRAGMA synchronous = EXTRA";

/// `iceberg_tables` comes last, so that whoever finds it has both.
const CREATE_TABLES: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key))",
    "CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name))",
];

pub(super) struct Database {
    options: AnyConnectOptions,
    sqlite_file: Option<PathBuf>,
    /// For messages: it has no password.
    label: String,
    open: OnceCell<Tables>,
}

pub(super) struct Tables {
    pool: AnyPool,
    label: String,
}

impl Database {
    pub fn new(config: &CatalogConfig) -> Result<Self> {
        let uri = config.option("uri").unwrap_or_default();
        let uri = uri.strip_prefix("jdbc:").unwrap_or(uri);
        let sqlite_file = config.sqlite_file()?;
        let (url, label) = match &sqlite_file {
            Some(file) => (sqlite_url(file)?, file.display().to_string()),
            None => {
                let url = postgres_url(uri, config)?;
                let host = url.host_str().unwrap_or("localhost");
                let label = format!("{host}:{}{}", url.port().unwrap_or(5432), url.path());
                (url, label)
            }
        };
        let options = AnyConnectOptions::from_str(url.as_str()).or_invalid("the catalog's URL")?;
        Ok(Self {
            options: options.disable_statement_logging(),
            sqlite_file,
            label,
            open: OnceCell::new(),
        })
    }

    /// For reading, which leaves no file behind: `None` if there is no SQLite file yet.
    pub async fn existing(&self) -> Result<Option<&Tables>> {
        let is_absent = |file: &PathBuf| matches!(file.try_exists(), Ok(false));
        if !self.open.initialized() && self.sqlite_file.as_ref().is_some_and(is_absent) {
            return Ok(None);
        }
        self.created().await.map(Some)
    }

    pub async fn created(&self) -> Result<&Tables> {
        self.open.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> Result<Tables> {
        sqlx::any::install_default_drivers();
        let mut pool =
            AnyPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(CONNECT_TIMEOUT);
        if let Some(folder) = self.sqlite_file.as_ref().and_then(|file| file.parent()) {
            tokio::fs::create_dir_all(folder)
                .await
                .or_invalid(format_args!("cannot create {}", self.label))?;
            // Connections are all busy while another process has the file's lock.
            pool = pool
                .acquire_timeout(STATEMENT_TIMEOUT)
                .test_before_acquire(false)
                .after_connect(|connection, _| {
                    Box::pin(async move {
                        match connection.execute(SQLITE_SETTINGS).await {
                            // The pool would try again until it timed out. Each statement says it.
                            Err(error) if failure("", &error).kind() == ErrorKind::NeedsRepair => {
                                Ok(())
                            }
                            outcome => outcome.map(drop),
                        }
                    })
                });
        }
        let pool = bounded(&self.label, pool.connect_with(self.options.clone())).await?;
        if !bounded(&self.label, find_or_create_tables(&pool)).await? {
            return Err(Error::invalid(format_args!(
                "the catalog database {} has the layout from before views. Run `ALTER TABLE \
                 iceberg_tables ADD COLUMN iceberg_type VARCHAR(5)` in it, which other engines take.",
                self.label
            )));
        }
        Ok(Tables { pool, label: self.label.clone() })
    }
}

/// Reads all of a SQLite file, on a connection of its own. A missing one is no error.
pub(crate) async fn check_sqlite(file: &Path) -> Result<()> {
    if !file.exists() {
        return Ok(());
    }
    sqlx::any::install_default_drivers();
    let options = AnyConnectOptions::from_str(sqlite_url(file)?.as_str());
    let check = async {
        let mut connection = options?.disable_statement_logging().connect().await?;
        let verdict = sqlx::query_scalar::<_, String>("PRAGMA quick_check(1)");
        let verdict = verdict.fetch_one(&mut connection).await;
        connection.close().await.and(verdict)
    };
    let label = file.display().to_string();
    match bounded(&label, check).await?.as_str() {
        "ok" => Ok(()),
        fault => Err(damaged(&label, Error::internal(fault))),
    }
}

impl Tables {
    /// The first column of each row, where it is not null.
    pub async fn select(&self, sql: &str, values: &[&str]) -> Result<Vec<String>> {
        let query = values.iter().fold(sqlx::query(sql), |query, value| query.bind(*value));
        let rows = bounded(&self.label, query.fetch_all(&self.pool)).await?;
        let texts = rows.iter().filter_map(|row| row.try_get::<Option<String>, _>(0).transpose());
        texts.collect::<Result<_, _>>().map_err(|error| failure(&self.label, &error))
    }

    /// Whether any row changed.
    pub async fn change(&self, sql: &str, values: &[&str]) -> Result<bool> {
        let query = values.iter().fold(sqlx::query(sql), |query, value| query.bind(*value));
        Ok(bounded(&self.label, query.execute(&self.pool)).await?.rows_affected() > 0)
    }
}

/// Returns whether they can hold views.
async fn find_or_create_tables(pool: &AnyPool) -> sqlx::Result<bool> {
    let describe = || pool.prepare("SELECT * FROM iceberg_tables");
    let statement = match describe().await {
        Ok(statement) => statement,
        Err(_) => {
            for create in CREATE_TABLES {
                // In PostgreSQL, IF NOT EXISTS fails when another process wins the race.
                if pool.execute(create).await.is_err() {
                    pool.execute(create).await?;
                }
            }
            describe().await?
        }
    };
    Ok(statement.columns().iter().any(|column| column.name().eq_ignore_ascii_case("iceberg_type")))
}

async fn bounded<T>(label: &str, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(STATEMENT_TIMEOUT, work).await;
    outcome.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map_err(|error| failure(label, &error))
}

fn failure(label: &str, error: &sqlx::Error) -> Error {
    let (kind, cause) = match error {
        sqlx::Error::Database(error) => {
            (kind_of_code(&error.code().unwrap_or_default()), error.message().to_owned())
        }
        sqlx::Error::Configuration(_) => (ErrorKind::Invalid, error.to_string()),
        sqlx::Error::PoolTimedOut => (
            ErrorKind::Unavailable,
            "no answer. Check that it is running and within reach.".to_owned(),
        ),
        _ => (ErrorKind::Unavailable, error.to_string()),
    };
    match kind {
        ErrorKind::NeedsRepair => damaged(label, Error::internal(cause)),
        kind => Error::new(kind, format_args!("the catalog database {label}: {cause}")),
    }
}

/// Only codes which prove that nothing was written may be `Denied` or `Invalid`.
fn kind_of_code(code: &str) -> ErrorKind {
    match code {
        // PostgreSQL: no login, wrong password, no privilege, read-only. SQLite: read-only.
        "28000" | "28P01" | "42501" | "25006" | "8" => ErrorKind::Denied,
        // PostgreSQL: no such database, name too long, NUL in a name.
        "3D000" | "22001" | "22021" => ErrorKind::Invalid,
        // SQLite: malformed, not a database.
        "11" | "26" => ErrorKind::NeedsRepair,
        _ => ErrorKind::Unavailable,
    }
}

impl CatalogConfig {
    pub(crate) fn sqlite_file(&self) -> Result<Option<PathBuf>> {
        let uri = self.option("uri").unwrap_or_default();
        uri.strip_prefix("jdbc:")
            .unwrap_or(uri)
            .strip_prefix("sqlite:")
            .map(sqlite_path)
            .transpose()
    }
}

/// Takes `sqlite:relative`, `sqlite:/absolute` and `sqlite:///absolute`.
fn sqlite_path(path: &str) -> Result<PathBuf> {
    std::path::absolute(path.strip_prefix("//").unwrap_or(path))
        .map(|path| path.components().collect())
        .or_invalid("the catalog's sqlite: URL must name a file")
}

fn sqlite_url(file: &Path) -> Result<Url> {
    let unusable = || Error::invalid(format_args!("cannot keep a catalog in {}", file.display()));
    let encoded = Url::from_file_path(file).map_err(|()| unusable())?;
    Url::parse(&format!("sqlite://{}?mode=rwc", encoded.path())).map_err(|_| unusable())
}

fn postgres_url(uri: &str, config: &CatalogConfig) -> Result<Url> {
    let (_, rest) = uri.split_once(':').unwrap_or_default();
    let mut url = Url::parse(&format!("postgres:{rest}")).map_err(|error| {
        Error::invalid(format_args!(
            "the catalog's URL is malformed ({error}). Percent-encode any symbols in its password."
        ))
    })?;
    for option in ["user", "password"] {
        if let Some(value) = config.option(option) {
            url.query_pairs_mut().append_pair(option, value);
        }
    }
    Ok(url)
}
