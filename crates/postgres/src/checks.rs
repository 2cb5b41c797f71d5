//! Which settings and grants a database lacks. Nothing here writes to it.

use frazil_base::Result;
use serde::Deserialize;

use crate::catalog::{Catalog, LeftOut};
use crate::database::{Database, SlotNames};
use crate::settings::{QualifiedName, Settings};
use crate::wire::{Connection, Session, literal, quoted};

#[derive(Debug, Default)]
pub struct Checkup {
    /// The server's major version.
    pub version: u32,
    /// What stops a run, each with its remedy.
    pub problems: Vec<String>,
    pub advice: Vec<String>,
    /// Those that can be read, each with an estimate of its rows.
    pub tables: Vec<(QualifiedName, u64)>,
    pub left_out: Vec<LeftOut>,
}

/// A pipeline that has run gives the names of what it made, and the exclusions that it checked.
pub async fn check(settings: &Settings, known: Option<(&SlotNames, &[String])>) -> Result<Checkup> {
    let (names, exclusions) = known.unzip();
    let mut database = Database::connect(settings, names).await?;
    let catalog = database.catalog().await?;
    let mut checkup = examine(&mut database, &catalog, exclusions.unwrap_or_default()).await?;
    if checkup.problems.is_empty() {
        match Connection::open(&settings.address, Session::Replication).await {
            Ok(connection) => connection.close().await,
            Err(error) => checkup.problems.push(format!(
                "For replication, {error}. Connect to the server itself, and not to a pooler."
            )),
        }
    }
    database.connection.close().await;
    Ok(checkup)
}

pub(crate) async fn examine(
    database: &mut Database,
    catalog: &Catalog,
    known_exclusions: &[String],
) -> Result<Checkup> {
    let query = FACTS.replace("{slot}", &literal(&database.names.slot));
    let facts: Facts = database.connection.one(&query).await?.json(0)?;
    let settings = &database.settings;
    let mut problems = facts.problems(settings, catalog.publication.is_some());
    if catalog.tables.is_empty() {
        let reasons: String = catalog.left_out.iter().map(|it| format!(" The {it}")).collect();
        problems.push(match reasons.is_empty() {
            true => format!("The {} has no table that the source names.", settings.address),
            false => format!("No table can be read.{reasons}"),
        });
    }
    problems.extend(unknown_exclusions(settings, catalog, known_exclusions));
    Ok(Checkup {
        version: database.connection.version,
        problems,
        advice: facts.advice(database.connection.version),
        tables: catalog.tables.values().map(|table| (table.name.clone(), table.rows)).collect(),
        left_out: catalog.left_out.clone(),
    })
}

/// A slip in a name would let the values land. The `known` ones may have been dropped or renamed.
pub(crate) fn unknown_exclusions(
    settings: &Settings,
    catalog: &Catalog,
    known: &[String],
) -> Vec<String> {
    let names_one = |entry: &String| {
        let mut columns = catalog.tables.values().flat_map(|table| {
            table.attributes.iter().map(move |attribute| (&table.name, &attribute.name))
        });
        columns.any(|(table, column)| table.has_column_named(column, entry))
    };
    let unknown =
        settings.excluded.iter().filter(|entry| !known.contains(entry) && !names_one(entry));
    unknown
        .map(|it| format!("exclude_columns has {it}, which no table that is read has."))
        .collect()
}

const FACTS: &str = "SELECT row_to_json(facts) FROM (SELECT \
    pg_is_in_recovery() AS is_standby, \
    current_setting('wal_level') AS wal_level, \
    current_setting('rds.logical_replication', true) IS NOT NULL \
      OR to_regrole('rds_replication') IS NOT NULL AS is_rds, \
    (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user) \
      OR coalesce(pg_has_role(to_regrole('rds_replication'), 'USAGE'), false) AS may_replicate, \
    has_database_privilege(current_database(), 'CREATE') AS may_publish, \
    current_setting('max_replication_slots')::int \
      > (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> {slot}) AS has_free_slot, \
    current_setting('max_wal_senders')::int > 0 AS has_senders, \
    current_setting('max_slot_wal_keep_size') <> '-1' AS limits_slots, \
    EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical') \
      OR current_setting('synchronous_standby_names') <> '' AS has_standby, \
    coalesce(current_setting('synchronized_standby_slots', true), '') <> '' AS waits_for_standby \
    ) facts";

#[derive(Default, Deserialize)]
struct Facts {
    is_standby: bool,
    wal_level: String,
    is_rds: bool,
    may_replicate: bool,
    may_publish: bool,
    has_free_slot: bool,
    has_senders: bool,
    limits_slots: bool,
    has_standby: bool,
    waits_for_standby: bool,
}

impl Facts {
    fn how_to_set(&self, setting: &str) -> String {
        match self.is_rds {
            true => format!("Set {setting} in its parameter group"),
            false => format!("Run `ALTER SYSTEM SET {setting}`"),
        }
    }

    fn problems(&self, settings: &Settings, has_publication: bool) -> Vec<String> {
        let (user, database) = (quoted(&settings.address.user), quoted(&settings.address.database));
        let restarted = |setting| format!("{}, and restart the server.", self.how_to_set(setting));
        let (logical, grant) = match self.is_rds {
            true => ("rds.logical_replication = 1", format!("GRANT rds_replication TO {user}")),
            false => ("wal_level = logical", format!("ALTER ROLE {user} REPLICATION")),
        };
        let all = [
            (self.is_standby, "The server is a standby. Connect to the primary.".into()),
            (
                self.wal_level != "logical",
                format!("wal_level is {}. {}", self.wal_level, restarted(logical)),
            ),
            (
                !self.has_senders,
                format!("max_wal_senders is 0. {}", restarted("max_wal_senders = 10")),
            ),
            (
                !self.has_free_slot,
                format!(
                    "No replication slot is free. Drop one that is not used, or raise the limit: {}",
                    restarted("max_replication_slots = …")
                ),
            ),
            (!self.may_replicate, format!("The user may not replicate. Run `{grant}`.")),
            (
                !self.may_publish && !has_publication,
                format!(
                    "The user may not make a publication. Run `GRANT CREATE ON DATABASE {database} \
                     TO {user}`, or name an existing one with the option `publication`."
                ),
            ),
        ];
        all.into_iter().filter_map(|(applies, problem)| applies.then_some(problem)).collect()
    }

    fn advice(&self, version: u32) -> Vec<String> {
        let mut advice = Vec::new();
        if !self.limits_slots {
            advice.push(format!(
                "While no run reads the slot, nothing limits the log that it holds. {}.",
                self.how_to_set("max_slot_wal_keep_size = …")
            ));
        }
        if self.has_standby && !self.waits_for_standby {
            advice.push(match version {
                ..17 => "Before PostgreSQL 17, a failover loses the slot.".into(),
                _ => {
                    "A failover keeps the slot only with synchronized_standby_slots on the primary \
                      and sync_replication_slots on the standby."
                        .into()
                }
            });
        }
        advice
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::against_postgres::settings_for;

    #[test]
    fn the_remedies_on_rds_are_its_own() {
        let settings = settings_for("postgres://app@127.0.0.1/shop");
        let problems = |is_rds| {
            let facts = Facts { is_rds, wal_level: "replica".into(), ..Facts::default() };
            facts.problems(&settings, false).join("\n")
        };
        let (on_rds, elsewhere) = (problems(true), problems(false));
        assert!(on_rds.contains("rds.logical_replication = 1 in its parameter group"), "{on_rds}");
        assert!(on_rds.contains("GRANT rds_replication TO \"app\"") && !on_rds.contains("ALTER"));
        assert!(elsewhere.contains("ALTER SYSTEM SET wal_level = logical"), "{elsewhere}");
        assert!(elsewhere.contains("ALTER ROLE \"app\" REPLICATION") && !elsewhere.contains("rds"));
    }
}
