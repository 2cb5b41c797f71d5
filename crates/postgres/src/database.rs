//! The connection for queries, beside the stream.

use std::time::Duration;

use frazil_base::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Table};
use crate::lsn::{Lsn, Snapshot, Xid};
use crate::settings::Settings;
use crate::wire::{Connection, Session, literal, quoted};

/// Gives a place past every commit so far, which the stream is sure to reach. The stream ends at
/// what is flushed, so a commit of our own flushes the rest.
pub(crate) const FENCE: &str = "SELECT CASE \
    WHEN pg_current_wal_flush_lsn() >= pg_current_wal_insert_lsn() THEN pg_current_wal_flush_lsn() \
    ELSE pg_logical_emit_message(true, 'frazil', '') END";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotNames {
    pub slot: String,
    pub publication: String,
}

impl SlotNames {
    /// `known` is what the pipeline has made. It stays when the lake moves.
    pub(crate) fn of(settings: &Settings, known: Option<&Self>) -> Self {
        let name = |given: &Option<String>, known: Option<&String>| {
            given.as_ref().or(known).cloned().unwrap_or_else(|| settings.default_name())
        };
        Self {
            slot: name(&settings.slot, known.map(|known| &known.slot)),
            publication: name(&settings.publication, known.map(|known| &known.publication)),
        }
    }

    /// Tells our publication from one of the same name that somebody else made.
    pub(crate) fn comment(&self) -> String {
        format!("Made by Frazil for the replication slot {}.", self.slot)
    }
}

pub(crate) struct Database {
    pub connection: Connection,
    pub settings: Settings,
    pub names: SlotNames,
}

impl Database {
    pub async fn connect(settings: &Settings, known: Option<&SlotNames>) -> Result<Self> {
        let connection = Connection::open(&settings.address, Session::Queries).await?;
        Ok(Self { connection, settings: settings.clone(), names: SlotNames::of(settings, known) })
    }

    pub async fn catalog(&mut self) -> Result<Catalog> {
        let Self { connection, settings, names } = self;
        Catalog::read(connection, settings, &names.publication, &names.comment()).await
    }

    pub async fn fence(&mut self) -> Result<Lsn> {
        self.connection.one(FENCE).await?.get(0)
    }

    pub async fn snapshot(&mut self) -> Result<Snapshot> {
        self.connection.one("SELECT pg_current_snapshot()").await?.get(0)
    }

    /// A commit is streamed before it is visible, and for long if it waits for a standby.
    pub async fn wait_until_visible(&mut self, xid: Xid) -> Result<()> {
        for _ in 0..600 {
            if self.snapshot().await?.sees(xid) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Err(Error::unavailable(format_args!(
            "transaction {xid} has committed, and still waits for a synchronous standby"
        )))
    }

    /// The open transactions that may have written to a table.
    pub async fn writers(&mut self, table: &Table) -> Result<Vec<Xid>> {
        let oids = table.leaves.iter().map(|leaf| leaf.oid).chain([table.oid]);
        let query = format!(
            "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted) \
             SELECT transactionid FROM locks \
             WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND virtualtransaction IN ( \
               SELECT virtualtransaction FROM locks WHERE relation IN ({}) \
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
               AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock'))",
            Vec::from_iter(oids.map(|oid| oid.to_string())).join(", ")
        );
        self.connection.query(&query).await?.iter().map(|row| row.get(0)).collect()
    }

    /// It lists its tables one by one. One for all tables would break the updates of a later table
    /// that has no key.
    pub async fn create_publication(&mut self) -> Result<()> {
        let (name, comment) = (quoted(&self.names.publication), literal(&self.names.comment()));
        let options = self.publication_options();
        let sql = format!(
            "CREATE PUBLICATION {name} WITH ({options}); COMMENT ON PUBLICATION {name} IS {comment}"
        );
        self.connection.query(&sql).await.map(drop)
    }

    fn publication_options(&self) -> String {
        let generated =
            if self.connection.version >= 18 { ", publish_generated_columns = stored" } else { "" };
        format!(
            "publish = 'insert, update, delete, truncate', publish_via_partition_root = true{generated}"
        )
    }

    /// Reads the catalog, once our publication has exactly the tables that can be read.
    pub async fn published_catalog(&mut self) -> Result<Catalog> {
        const ATTEMPTS: usize = 5;
        let mut last_refusal = None;
        for _ in 0..ATTEMPTS {
            let catalog = self.catalog().await?;
            let statements = self.changes_to_publication(&catalog)?;
            if statements.is_empty() {
                return Ok(catalog);
            }
            // One at a time, so that none holds a table's lock while it waits for another's.
            for statement in statements {
                last_refusal = self.connection.attempt(&statement).await?.err().or(last_refusal);
            }
        }
        let error =
            last_refusal.map_or(Error::unavailable("its tables keep changing"), Error::from);
        Err(error
            .during(format_args!("cannot keep publication {} up to date", self.names.publication)))
    }

    fn changes_to_publication(&self, catalog: &Catalog) -> Result<Vec<String>> {
        let name = quoted(&self.names.publication);
        let Some(publication) = &catalog.publication else {
            return Err(Error::needs_repair(format_args!(
                "publication {name} was dropped, so changes are missing. {}",
                self.settings.reset_remedy()
            )));
        };
        if !catalog.owns_publication {
            return match publication.is_whole {
                true => Ok(Vec::new()),
                false => Err(Error::needs_repair(format_args!(
                    "publication {name} leaves changes out. Run `ALTER PUBLICATION {name} SET \
                     (publish = 'insert, update, delete, truncate')`."
                ))),
            };
        }
        let mut changes = Vec::new();
        let lacks_generated = self.connection.version >= 18 && !publication.has_generated;
        if !publication.is_whole || !publication.is_by_root || lacks_generated {
            changes.push(format!("SET ({})", self.publication_options()));
        }
        for (oid, table) in &publication.tables {
            if catalog.tables.values().all(|it| it.oid != *oid) {
                changes.push(format!("DROP TABLE ONLY {table}"));
            }
        }
        for table in catalog.tables.values() {
            if publication.tables.iter().all(|(oid, _)| *oid != table.oid) {
                changes.push(format!("ADD TABLE ONLY {}", table.name.sql()));
            }
        }
        Ok(changes.iter().map(|change| format!("ALTER PUBLICATION {name} {change}")).collect())
    }
}
