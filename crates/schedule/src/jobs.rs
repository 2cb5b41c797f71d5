//! What runs on a cron schedule.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use frazil_base::Result;
use frazil_definitions::{Definitions, Job, Schedule, TableRef, TableSettings};
use frazil_lake::catalog::{Pointers, TableName};
use frazil_lake::columns::{CHANGELOG_SUFFIX, HISTORY_SUFFIX};
use frazil_lake::{Lake, TableKind};

/// How long a table's schedule is believed although the table may have changed.
const REMEMBER_MS: i64 = 600_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Scheduled {
    pub table: TableRef,
    pub work: Work,
    pub schedule: Schedule,
    /// Changes with each commit that can give it work. `None` where no listing shows that.
    pub version: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Compact,
    Refresh,
}

impl Scheduled {
    pub fn job(&self) -> Job {
        match self.work {
            Work::Compact => Job::Compact(self.table.clone()),
            Work::Refresh => Job::Refresh(self.table.clone()),
        }
    }
}

pub fn refreshes(definitions: &Definitions) -> Vec<Scheduled> {
    let views = definitions.materialized_views.values();
    let scheduled = views.map(|view| Scheduled {
        table: view.table.clone(),
        work: Work::Refresh,
        schedule: view.schedule.clone(),
        version: None,
    });
    scheduled.collect()
}

/// Finds Frazil's tables in the namespaces that the definitions write to.
#[derive(Default)]
pub struct Compactions {
    known: BTreeMap<TableRef, Known>,
    definitions_version: u64,
}

struct Known {
    /// `None` for a table that has no compaction of its own.
    schedule: Option<Schedule>,
    version: Option<u64>,
    at_ms: i64,
}

impl Compactions {
    /// A defined table that cannot be read is listed all the same, so that its run fails and says why.
    pub async fn list(&mut self, lake: &Lake, definitions: &Definitions) -> Vec<Scheduled> {
        if self.definitions_version != definitions.version {
            *self = Self { definitions_version: definitions.version, ..Self::default() };
        }
        let mut all = Vec::new();
        for ((catalog, namespace), written) in written_tables(definitions) {
            match self.in_namespace(lake, definitions, catalog, &namespace, &written).await {
                Ok(found) => all.extend(found),
                Err(error) => {
                    tracing::warn!(%error, namespace, "cannot list the tables to compact");
                    let unlisted = |table| compaction(table, Schedule::every_five_minutes(), None);
                    all.extend(written.into_iter().map(unlisted));
                }
            }
        }
        all
    }

    async fn in_namespace(
        &mut self,
        lake: &Lake,
        definitions: &Definitions,
        catalog: Option<&str>,
        namespace: &str,
        written: &BTreeSet<TableRef>,
    ) -> Result<Vec<Scheduled>> {
        let lake = definitions.lake_for(lake, catalog).await?;
        let (mut found, now_ms) = (Vec::new(), lake.env().now_ms());
        let pointers = lake.catalog().list_pointers(namespace).await?;
        let listed = match &pointers {
            Some(pointers) => pointers.keys().cloned().collect(),
            None => lake.catalog().list_tables(namespace).await?,
        };
        for table in written.iter().filter(|it| !listed.contains(&it.name)) {
            // One that the catalog has lost, unlike one that is yet to be made, fails to load.
            if !table.name.name.contains('{') && lake.table(&table.name).await.is_err() {
                found.push(compaction(table.clone(), Schedule::every_five_minutes(), None));
            }
        }
        for name in listed {
            let version = pointers.as_ref().map(|pointers| version_of(&name, pointers));
            let table = TableRef { catalog: catalog.map(String::from), name };
            let holds = |known: &Known| {
                version.is_some() && known.version == version || now_ms - known.at_ms <= REMEMBER_MS
            };
            if !self.known.get(&table).is_some_and(holds) {
                self.known.remove(&table);
                match schedule_of(&lake, &table.name).await {
                    Ok(schedule) => {
                        self.known
                            .insert(table.clone(), Known { schedule, version, at_ms: now_ms });
                    }
                    Err(error) => tracing::warn!(%error, %table, "cannot read the table"),
                }
            }
            let is_written = || definitions.defined_tables().any(|defined| *defined == table);
            let schedule = match self.known.get(&table) {
                Some(known) => known.schedule.clone(),
                None => is_written().then(Schedule::every_five_minutes),
            };
            found.extend(schedule.map(|schedule| compaction(table, schedule, version)));
        }
        Ok(found)
    }
}

fn compaction(table: TableRef, schedule: Schedule, version: Option<u64>) -> Scheduled {
    Scheduled { table, work: Work::Compact, schedule, version }
}

/// A keyed table, its changelog and its history are compacted together.
fn version_of(name: &TableName, pointers: &Pointers) -> u64 {
    let keyed =
        name.name.strip_suffix(CHANGELOG_SUFFIX).map(|it| TableName::new(&name.namespace, it));
    let own = ["", CHANGELOG_SUFFIX, HISTORY_SUFFIX].map(|suffix| name.with_suffix(suffix));
    let files = Vec::from_iter(own.iter().chain(&keyed).map(|name| pointers.get(name)));
    BuildHasherDefault::<DefaultHasher>::default().hash_one(files)
}

/// By catalog and namespace.
fn written_tables(
    definitions: &Definitions,
) -> BTreeMap<(Option<&str>, String), BTreeSet<TableRef>> {
    let of_sinks = definitions.sinks.values().map(|sink| sink.target.table());
    let of_views = definitions.materialized_views.values().map(|view| &view.table);
    let mut tables = BTreeMap::<_, BTreeSet<_>>::new();
    for table in of_sinks.chain(of_views) {
        let place = (table.catalog.as_deref(), table.name.namespace.clone());
        tables.entry(place).or_default().insert(table.clone());
    }
    for view in definitions.materialized_views.values().map(|view| &view.table) {
        tables
            .entry((view.catalog.as_deref(), TableName::helper_namespace(&view.name.namespace)))
            .or_default();
    }
    tables
}

async fn schedule_of(lake: &Lake, name: &TableName) -> Result<Option<Schedule>> {
    let table = lake.existing_table(name).await?;
    if table.kind() == TableKind::Foreign || frazil_keyed::keyed_table_of(&table).await?.is_some() {
        return Ok(None);
    }
    let settings = TableSettings::from_properties(table.metadata().properties())?;
    Ok(Some(settings.schedule.unwrap_or_else(Schedule::every_five_minutes)))
}
