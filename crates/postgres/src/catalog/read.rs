//! Reads the catalog, and judges each table.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use frazil_base::Result;

use super::entries::{Identity, IndexEntry, Publication, TableEntry};
use super::table::{Table, Types};
use crate::lsn::Snapshot;
use crate::pgoutput::Oid;
use crate::settings::{QualifiedName, Settings};
use crate::wire::{Connection, literal, quoted};

const ALL_TABLES: &str = "SELECT c.oid, nspname, relname \
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't' \
    AND nspname NOT IN ('pg_catalog', 'information_schema')";
/// The first version that can publish generated columns, and that fails updates for want of them.
const GENERATED_SINCE: u32 = 18;

/// A selected table that is not read.
#[derive(Clone, Debug, PartialEq)]
pub struct LeftOut {
    pub table: QualifiedName,
    /// With the remedy.
    pub reason: String,
}

impl Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "table {} is left out: {}", self.table, self.reason)
    }
}

#[derive(Debug)]
pub(crate) struct Catalog {
    pub snapshot: Snapshot,
    pub publication: Option<Publication>,
    /// Whether we made the publication, or will. We alter no other.
    pub owns_publication: bool,
    pub tables: BTreeMap<QualifiedName, Arc<Table>>,
    pub left_out: Vec<LeftOut>,
}

impl Catalog {
    pub async fn read(
        connection: &mut Connection,
        settings: &Settings,
        publication: &str,
        our_comment: &str,
    ) -> Result<Self> {
        let mut oids = Vec::new();
        for row in connection.query(ALL_TABLES).await? {
            if settings.tables.has(&QualifiedName { schema: row.get(1)?, table: row.get(2)? }) {
                oids.push(row.get::<String>(0)?);
            }
        }
        let query = include_str!("tables.sql")
            .replace("{oids}", &format!("'{{{}}}'::oid[]", oids.join(",")))
            .replace("{publication}", &literal(publication));
        let row = connection.one(&query).await?;
        let found: Option<Publication> = row.json(1)?;
        let types = Types { money_scale: row.get(2)?, entries: row.json(3)? };
        let judge = Judge {
            settings,
            version: connection.version,
            name: publication,
            foreign: found.as_ref().filter(|it| it.comment.as_deref() != Some(our_comment)),
            indexes: row.json::<Option<_>>(4)?.unwrap_or_default(),
        };
        let (mut tables, mut left_out) = (BTreeMap::new(), Vec::new());
        let entries: Vec<TableEntry> = row.json(5)?;
        for entry in entries.iter().filter(|entry| settings.tables.has(&entry.name)) {
            match judge.key_of(entry) {
                Ok(key) => {
                    let table = Table::new(entry, key, &types, found.as_ref());
                    tables.insert(entry.name.clone(), Arc::new(table));
                }
                Err(reason) => left_out.push(LeftOut { table: entry.name.clone(), reason }),
            }
        }
        left_out.sort_by(|a, b| a.table.cmp(&b.table));
        let (snapshot, owns_publication) = (row.get(0)?, judge.foreign.is_none());
        Ok(Self { snapshot, publication: found, owns_publication, tables, left_out })
    }
}

struct Judge<'a> {
    settings: &'a Settings,
    version: u32,
    /// Of the publication.
    name: &'a str,
    /// The publication, if it is not ours.
    foreign: Option<&'a Publication>,
    indexes: BTreeMap<Oid, Vec<IndexEntry>>,
}

impl Judge<'_> {
    /// The key's columns, or why the table is left out.
    fn key_of(&self, entry: &TableEntry) -> Result<&[String], String> {
        let (table, user) = (entry.name.sql(), quoted(&self.settings.address.user));
        let Some(key) = self.identity(entry.oid, entry.identity) else {
            return Err(match entry.identity {
                Identity::PrimaryKey | Identity::Full => format!(
                    "it has no primary key, or a deferrable one. Add one, or name a unique index \
                     with `ALTER TABLE {table} REPLICA IDENTITY USING INDEX …`."
                ),
                Identity::Index | Identity::Nothing => format!(
                    "it has no replica identity, so publishing it would make its updates fail. Run \
                     `ALTER TABLE {table} REPLICA IDENTITY DEFAULT`, with a primary key."
                ),
            });
        };
        let sends_key = |oid, identity| {
            let has_key =
                |own: &[String]| own.len() == key.len() && key.iter().all(|it| own.contains(it));
            identity == Identity::Full || self.identity(oid, identity).is_some_and(has_key)
        };
        let is_excluded = |name: &str| self.settings.exclusion(&entry.name, name).is_some();
        let has_full_identity = entry.identity == Identity::Full
            || entry.leaves.iter().any(|leaf| leaf.identity == Identity::Full);
        let streams_stored =
            self.foreign.map_or(self.version >= GENERATED_SINCE, |it| it.has_generated);
        let unsent = entry.attributes.iter().filter(|attribute| {
            attribute.generation.as_ref().is_some_and(|it| !(it.is_stored && streams_stored))
        });
        let in_identity = |name: &String| {
            key.contains(name) || has_full_identity && self.version >= GENERATED_SINCE
        };
        let is_denied = entry.attributes.iter().any(|it| !it.is_readable && !is_excluded(&it.name));

        if !entry.is_logged || entry.leaves.iter().any(|leaf| !leaf.is_logged) {
            Err("it or a partition is unlogged or foreign, so the log has none of its changes. Run \
                 `ALTER TABLE … SET LOGGED`."
                .into())
        } else if let Some(leaf) = entry.leaves.iter().find(|it| !sends_key(it.oid, it.identity)) {
            Err(format!(
                "a partition, `SELECT {}::regclass`, has another replica identity. Give it the \
                 table's.",
                leaf.oid
            ))
        } else if let Some(name) = unsent.map(|it| &it.name).find(|name| in_identity(name)) {
            Err(format!(
                "its replica identity has the generated column {name}, which this server does not \
                 publish. Use `ALTER TABLE {table} REPLICA IDENTITY` to name a key without it."
            ))
        } else if let Some(name) = key.iter().find(|name| is_excluded(name)) {
            Err(format!("exclude_columns has {name}, which is part of its key. Take it off."))
        } else if !entry.is_readable || is_denied {
            let schema = quoted(&entry.name.schema);
            Err(format!(
                "it cannot be read. Run `GRANT USAGE ON SCHEMA {schema} TO {user}; GRANT SELECT ON \
                 {table} TO {user}`."
            ))
        } else if entry.has_policies {
            Err(format!("row-level security would hide rows. Run `ALTER ROLE {user} BYPASSRLS`."))
        } else {
            self.obstacle_to_publishing(entry).map_or(Ok(key), Err)
        }
    }

    fn obstacle_to_publishing(&self, entry: &TableEntry) -> Option<String> {
        let (table, publication) = (entry.name.sql(), quoted(self.name));
        let add = format!("`ALTER PUBLICATION {publication} ADD TABLE ONLY {table}`");
        Some(match (self.foreign, &entry.membership) {
            (_, Some(membership)) if membership.is_partial => format!(
                "publication {publication} has a row filter or a column list for it. Publish all \
                 of it, and filter in the pipeline."
            ),
            (Some(foreign), _) if entry.is_partitioned && !foreign.is_by_root => format!(
                "it is partitioned. Run `ALTER PUBLICATION {publication} SET \
                 (publish_via_partition_root = true)`."
            ),
            (Some(_), _) if !entry.is_published => format!("it is not published. Run {add}."),
            (None, None) if !entry.is_owned => format!(
                "only its owner can publish it. Make {} a member of the owner's role, or have the \
                 owner make a publication and give its name as the option `publication`.",
                self.settings.address.user
            ),
            _ => return None,
        })
    }

    /// With `Full`, any unique index serves, since the stream has all old values.
    fn identity(&self, oid: Oid, identity: Identity) -> Option<&[String]> {
        let indexes = self.indexes.get(&oid)?;
        let primary = indexes.iter().find(|index| index.is_primary);
        let index = match identity {
            Identity::PrimaryKey => primary,
            Identity::Index => indexes.iter().find(|index| index.is_identity),
            Identity::Full => primary.or(indexes.first()),
            Identity::Nothing => None,
        };
        Some(&index?.columns)
    }
}
