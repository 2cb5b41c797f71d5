//! Tries what a run will need: storage, catalogs and brokers. It removes what it writes.
//! It then checks that the lake is whole.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use arrow::datatypes::{DataType, Field};
use frazil_base::{Error, Result};
use frazil_definitions::{DEFAULT_NAMESPACE, Definitions};
use frazil_ingest::{Ingestor, Preview};
use frazil_lake::catalog::{CommitOutcome, LoadedTable, NewTable, TableName, main_branch};
use frazil_lake::{Depth, Kind, Lake, schema};
use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use iceberg::spec::{MAIN_BRANCH, Operation, Snapshot, SortOrder, Summary, UnboundPartitionSpec};
use iceberg::{TableRequirement, TableUpdate};

use crate::status::in_order;

const WRITERS: usize = 8;
const SAMPLED_RECORDS: usize = 100;
const ROUNDS: usize = 10;
const BROKER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Check {
    pub subject: String,
    /// What was found to work, or why it does not.
    pub outcome: Result<String>,
}

pub async fn doctor(lake: &Lake) -> Vec<Check> {
    let check = |subject: String, outcome| Check { subject, outcome };
    let mut checks = vec![check(format!("storage {}", lake.root()), check_storage(lake).await)];
    let all = Definitions::load(lake).await.unwrap_or_else(|error| {
        checks.push(check("definitions".into(), Err(error)));
        Definitions::default()
    });
    // A namespace cannot be dropped, so the scratch table goes in one that is needed anyway.
    let mut namespaces = BTreeMap::from([(None, DEFAULT_NAMESPACE)]);
    namespaces
        .extend(all.defined_tables().map(|it| (it.catalog.as_deref(), it.name.namespace.as_str())));
    for (catalog, namespace) in namespaces {
        let outcome = async { check_catalog(&all.lake_for(lake, catalog).await?, namespace).await };
        let subject = catalog.map_or("default catalog".into(), |name| format!("catalog {name}"));
        checks.push(check(subject, outcome.await));
    }
    let sources = all.pipelines.keys().map(|name| check_source(lake, &all, name).boxed()).collect();
    let outcomes = all.pipelines.keys().zip(in_order(sources).await);
    checks.extend(outcomes.map(|(name, outcome)| check(format!("pipeline {name}"), outcome)));
    let secrets = all.check_secrets(lake).await.map(|()| "the lake holds none".into());
    checks.push(check("secrets".into(), secrets));
    let mut whole =
        Vec::from_iter(crate::faults(lake, &all, Depth::History).await.into_iter().map(Err));
    whole.extend(whole.is_empty().then(|| Ok("none is missing or cut short".into())));
    checks.extend(whole.into_iter().map(|outcome| check("stored objects".into(), outcome)));
    checks
}

async fn check_source(lake: &Lake, all: &Definitions, pipeline: &str) -> Result<String> {
    let ingestor = Ingestor::open(lake, all, pipeline).await?;
    if ingestor.spec().postgres().is_some() {
        return check_database(&ingestor).await;
    }
    let lags = ingestor.lags(BROKER_TIMEOUT).await?;
    if ingestor.spec().has_topic_pattern() {
        check_none_is_stuck(&ingestor, &lags).await?;
    }
    let lag: u64 = lags.values().sum();
    // A preview needs the topic, the right to read it, and the schema registry.
    let mut found = format!("its source answers, and has {lag} unread records");
    for previewed in ingestor.preview(Preview::Next, SAMPLED_RECORDS).await? {
        found.extend(previewed.doubts.iter().map(|it| format!("\n  {}: {it}", previewed.table)));
    }
    Ok(found)
}

async fn check_none_is_stuck(ingestor: &Ingestor, lags: &BTreeMap<String, u64>) -> Result<()> {
    let stuck = Vec::from_iter(ingestor.progress().await?.into_iter().filter_map(|it| {
        let (lag, failure) = (lags.get(&it.source).filter(|lag| **lag > 0)?, it.report.last_error?);
        Some(format!("{} is {lag} records behind, and failed: {}", it.table, failure.message))
    }));
    if stuck.is_empty() { Ok(()) } else { Err(Error::needs_repair(stuck.join("\n  "))) }
}

async fn check_database(ingestor: &Ingestor) -> Result<String> {
    let checkup = ingestor.check_database().await?;
    if !checkup.problems.is_empty() {
        return Err(Error::invalid(checkup.problems.join("\n  ")));
    }
    let (version, count) = (checkup.version, checkup.tables.len());
    let plural = if count == 1 { "" } else { "s" };
    let mut found =
        vec![format!("PostgreSQL {version} answers, and has {count} table{plural} to read")];
    found.extend(ingestor.slot().await?.map(|slot| slot.to_string()));
    found.extend(checkup.left_out.iter().map(ToString::to_string).chain(checkup.advice));
    Ok(found.join("\n  "))
}

async fn check_storage(lake: &Lake) -> Result<String> {
    let (storage, folder) = (lake.storage(), lake.path(Kind::Probe, ""));
    let uri = format!("{folder}{}", lake.env().uuid());
    let tried = async {
        let puts =
            (0..WRITERS).map(|writer| storage.put_if_absent(&uri, writer.to_string().into()));
        let winners = try_join_all(puts).await?.into_iter().filter(|won| *won).count();
        if winners > 1 {
            return Err(Error::needs_repair(format_args!(
                "{winners} writers all created one object, so this store ignores If-None-Match, and \
                 changes to definitions can be lost. Use one that has conditional puts."
            )));
        }
        storage.get_existing(&uri).await?;
        match storage.list(&folder).await?.iter().any(|object| object.uri == uri) {
            true => {
                Ok("reads, writes, lists and deletes, and its conditional put is atomic".into())
            }
            false => Err(Error::needs_repair("a new object is missing from its folder's listing.")),
        }
    };
    let outcome = tried.await;
    let deleted = storage.delete(&[uri]).await;
    outcome.and_then(|found| deleted.map(|()| found))
}

async fn check_catalog(lake: &Lake, namespace: &str) -> Result<String> {
    let name = TableName::new(namespace, format!("frazil_doctor_{:016x}", lake.env().random()));
    let new = NewTable {
        schema: schema::from_arrow(&vec![Field::new("id", DataType::Int64, true)].into())?,
        partition_spec: UnboundPartitionSpec::builder().build(),
        sort_order: SortOrder::unsorted_order(),
        properties: HashMap::new(),
    };
    let table = lake.catalog().create_table(&name, new).await?;
    let outcome = race(lake, table.clone()).await;
    let removed = async {
        lake.catalog().drop_table(&name).await?;
        // Some services keep a table's files to themselves, and remove them with it.
        let files = table.storage.list(&format!("{}/", table.metadata.location())).await;
        let own = files.into_iter().flatten().filter(|file| file.uri.contains(&name.name));
        table.storage.delete(&own.map(|file| file.uri).collect::<Vec<_>>()).await
    };
    let removed = removed.await.map_err(|error| error.during(format_args!("cannot remove {name}")));
    outcome.and_then(|found| removed.map(|()| found))
}

/// In each round all writers build on one version, so an atomic catalog accepts at most one.
async fn race(lake: &Lake, mut table: LoadedTable) -> Result<String> {
    let (mut accepted, mut lost) = (0, 0);
    for _ in 0..ROUNDS {
        let commits = join_all((0..WRITERS).map(|_| commit_snapshot(lake, &table))).await;
        let reloaded = lake.catalog().load_table(&table.name).await?;
        table = reloaded
            .ok_or_else(|| Error::needs_repair("a new table vanished from the catalog."))?;
        let ids = commits.into_iter().collect::<Result<Vec<_>>>()?;
        for id in ids.into_iter().flatten() {
            accepted += 1;
            lost += usize::from(table.metadata.current_snapshot_id() != Some(id));
        }
    }
    match (accepted, lost) {
        (0, _) => Err(Error::unavailable("it accepted no commit.")),
        (_, 0) => Ok(format!("lost no commit in {ROUNDS} races of {WRITERS} writers")),
        _ => Err(Error::needs_repair(format_args!(
            "it lost {lost} of {accepted} commits that it had accepted, so it is not atomic. Use \
             another catalog, or give each table one writer at a time, compaction included."
        ))),
    }
}

/// Gives the snapshot's id if the catalog accepts it. Nothing reads the snapshot, so it has no files.
async fn commit_snapshot(lake: &Lake, base: &LoadedTable) -> Result<Option<i64>> {
    let (metadata, id) = (&base.metadata, (lake.env().random() >> 1).cast_signed());
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(metadata.current_snapshot_id())
        .with_sequence_number(metadata.last_sequence_number() + 1)
        .with_timestamp_ms(lake.env().now_ms().max(metadata.last_updated_ms()))
        .with_manifest_list(format!(
            "{}/metadata/snap-{id}-0-{}.avro",
            metadata.location(),
            lake.env().uuid()
        ))
        .with_summary(Summary {
            operation: Operation::Append,
            additional_properties: HashMap::new(),
        })
        .with_schema_id(metadata.current_schema_id())
        .build();
    let unmoved = TableRequirement::RefSnapshotIdMatch {
        r#ref: MAIN_BRANCH.into(),
        snapshot_id: metadata.current_snapshot_id(),
    };
    let updates = vec![TableUpdate::AddSnapshot { snapshot }, main_branch(id)];
    match lake.catalog().commit(base, vec![unmoved], updates).await {
        CommitOutcome::Committed(_) => Ok(Some(id)),
        CommitOutcome::Conflict | CommitOutcome::Unknown(_) => Ok(None),
        CommitOutcome::Rejected(error) => Err(error),
    }
}
