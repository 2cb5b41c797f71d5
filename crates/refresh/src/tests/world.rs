//! A lake in memory with an append table, `events`, and a keyed table, `customers`.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::{Clock, Env, Ids, Offset, Result};
use frazil_definitions::{Definitions, Scope, TableRef};
use frazil_lake::catalog::{MemoryCatalog, NewTable, TableName};
use frazil_lake::settings::{SNAPSHOTS_MAX_AGE_MS, key_property};
use frazil_lake::storage::{MemoryStorage, ObjectInfo, Storage};
use frazil_lake::{Advance, Appending, Batch, Lake, PartitionPosition, Table, TableKind, schema};
use frazil_query::QueryEngine;
use frazil_query::output::{Format, render};
use futures::TryStreamExt;
use iceberg::spec::{SortOrder, UnboundPartitionSpec};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::{Options, Outcome, Refresher, Report};

const EVENTS: &str = "1 id, 1 customer, '' kind, CAST(0 AS DECIMAL(9,2)) amount, 5e-1 score, \
    CAST(0 AS TIMESTAMPTZ) ts";
const CUSTOMERS: &str = "1 id, '' region, CAST(0 AS INT) credit, 5e-1 rate, 1 _version";
const CHANGE: &str = "'' _op, CAST(0 AS TIMESTAMPTZ) _event_time, 1 _log_position, \
    [''] _unchanged, {'id': 1} _other_key";
const ORIGIN: &str =
    "'' _source, CAST(0 AS INT) _source_partition, 1 _offset, CAST(0 AS TIMESTAMPTZ) _ingested_at";

/// Time, chance and storage, as a test controls them.
pub struct Machine {
    now_ms: AtomicI64,
    chance: Mutex<StdRng>,
    storage: std::sync::OnceLock<MemoryStorage>,
    pub data_reads: AtomicU64,
    pub writes: AtomicU64,
    /// The call to storage at which this reaches zero never returns, and notifies `died`.
    pub calls_left: AtomicI64,
    pub died: Notify,
}

impl Clock for Machine {
    fn now_ms(&self) -> i64 {
        self.now_ms.load(Relaxed)
    }
}

impl Ids for Machine {
    fn random(&self) -> u64 {
        self.chance.lock().random()
    }
}

impl Machine {
    /// Lets other tasks run for a while, so that each seed interleaves them differently.
    async fn call(&self) -> &MemoryStorage {
        if self.calls_left.fetch_sub(1, Relaxed) == 0 {
            self.died.notify_one();
            std::future::pending::<()>().await;
        }
        for _ in 0..self.random() % 8 {
            tokio::task::yield_now().await;
        }
        self.storage.get().unwrap()
    }

    async fn read(&self, uri: &str) -> &MemoryStorage {
        self.data_reads.fetch_add(uri.ends_with(".parquet").into(), Relaxed);
        self.call().await
    }

    async fn write(&self) -> &MemoryStorage {
        self.writes.fetch_add(1, Relaxed);
        self.call().await
    }
}

#[async_trait]
impl Storage for Machine {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        self.read(uri).await.get(uri).await
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        self.read(uri).await.get_range(uri, range).await
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        self.write().await.put(uri, content).await
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        self.write().await.put_if_absent(uri, content).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        self.call().await.list(folder).await
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        self.write().await.delete(uris).await
    }
}

pub struct World {
    pub lake: Lake,
    pub machine: Arc<Machine>,
    pub definitions: Arc<Definitions>,
}

pub fn name(table: &str) -> TableRef {
    TableRef::in_default_catalog(TableName::new("default", table))
}

impl World {
    pub async fn new(seed: u64) -> Self {
        let machine = Arc::new(Machine {
            now_ms: 1_767_225_600_000.into(),
            chance: Mutex::new(StdRng::seed_from_u64(seed)),
            storage: Default::default(),
            data_reads: 0.into(),
            writes: 0.into(),
            calls_left: i64::MAX.into(),
            died: Notify::new(),
        });
        let (root, env) = ("memory://lake", Env::deterministic(machine.clone(), machine.clone()));
        machine.storage.get_or_init(|| MemoryStorage::new(env.clone()));
        let catalog = Arc::new(MemoryCatalog::new(root, machine.clone(), env.clone()));
        let lake = Lake::from_parts(root, machine.clone(), catalog, env);
        let world = Self { lake, machine, definitions: Arc::default() };
        world.create("events", TableKind::Append, &format!("{EVENTS}, {ORIGIN}")).await;
        world.create("customers", TableKind::Keyed, CUSTOMERS).await;
        let changes = format!("{CUSTOMERS}, {CHANGE}, {ORIGIN}");
        world.create("customers_changelog", TableKind::Changelog, &changes).await;
        world
    }

    /// The table has the columns of `SELECT {sample}`, and keeps snapshots for an hour.
    pub async fn create(&self, table: &str, kind: TableKind, sample: &str) {
        let columns = self.engine().columns(&format!("SELECT {sample}"), &Scope::default()).await;
        let columns = columns.unwrap();
        let columns = columns.fields().iter().map(|it| (**it).clone().with_nullable(true));
        let key = table.starts_with("customers").then(|| key_property(&["id".into()]));
        let retention = (SNAPSHOTS_MAX_AGE_MS.to_owned(), "3600000".to_owned());
        let new = NewTable {
            schema: schema::from_arrow(&columns.collect()).unwrap(),
            partition_spec: UnboundPartitionSpec::builder().build(),
            sort_order: SortOrder::unsorted_order(),
            properties: [kind.property(), retention].into_iter().chain(key).collect(),
        };
        self.lake.create_table(&name(table).name, new).await.unwrap();
    }

    /// Replaces all definitions. A view's name may be followed by its options.
    pub fn define(&mut self, views: &[(&str, &str)]) {
        let create =
            |(view, query): &(&str, &str)| format!("CREATE MATERIALIZED VIEW {view} AS {query};");
        let script: Vec<_> = views.iter().map(create).collect();
        let definitions = Definitions::from_script(&script.join("\n")).unwrap();
        self.definitions =
            Arc::new(Definitions { version: self.definitions.version + 1, ..definitions });
    }

    pub fn pass_hours(&self, hours: i64) {
        self.machine.now_ms.fetch_add(hours * 3_600_000, Relaxed);
    }

    pub async fn table(&self, table: &str) -> Table {
        self.lake.existing_table(&name(table).name).await.unwrap()
    }

    /// Commits `rows`, a JSON array, as a pipeline would.
    pub async fn append(&self, table: &str, rows: Value) {
        let now_ms = self.machine.now_ms.fetch_add(1000, Relaxed);
        let table = self.table(table).await;
        let from = table.position().partition("topic", 0).cloned();
        let (first, mut rows) =
            (from.as_ref().map_or(0, |at| at.next.0), rows.as_array().unwrap().clone());
        for (row, offset) in rows.iter_mut().zip(first..) {
            (row["_source"], row["_source_partition"], row["_offset"]) =
                ("topic".into(), 0.into(), offset.into());
            (row["_ingested_at"], row["_version"]) =
                (json!(now_ms * 1000), json!(now_ms * 1_000_000 + offset));
        }
        let decoder = arrow::json::ReaderBuilder::new(table.arrow_schema().clone());
        let mut decoder = decoder.with_batch_size(rows.len()).build_decoder().unwrap();
        let lines: Vec<_> = rows.iter().map(Value::to_string).collect();
        decoder.decode(lines.join("\n").as_bytes()).unwrap();
        let mut writer = table.writer();
        writer.write(&decoder.flush().unwrap().unwrap()).await.unwrap();
        let next = first + rows.len() as i64;
        let to =
            PartitionPosition { next: Offset(next), ingested_ms: now_ms, ..Default::default() };
        let advances = vec![Advance { source: "topic".into(), partition: 0, from, to }];
        let batch = Batch { files: writer.finish().await.unwrap(), advances, ..Batch::default() };
        assert!(matches!(table.append(&batch).await.unwrap(), Appending::Committed(_)));
    }

    /// Adds changes to the changelog of `customers`. One with no `_op` is an update.
    pub async fn log(&self, mut changes: Value) {
        for change in changes.as_array_mut().unwrap().iter_mut().filter(|it| it["_op"].is_null()) {
            change["_op"] = "u".into();
        }
        self.append("customers_changelog", changes).await;
    }

    /// Logs changes and merges them.
    pub async fn change(&self, changes: Value) {
        self.log(changes).await;
        self.compact("customers").await;
    }

    /// With helper tables.
    pub async fn table_names(&self) -> Vec<TableName> {
        let mut names = Vec::new();
        for namespace in self.lake.catalog().list_namespaces().await.unwrap() {
            names.extend(self.lake.catalog().list_tables(&namespace).await.unwrap());
        }
        names
    }

    pub async fn compact(&self, table: &str) {
        self.compact_table(&name(table).name).await;
    }

    pub async fn compact_table(&self, table: &TableName) {
        let options = frazil_compact::Options { force: true, ..Default::default() };
        frazil_compact::compact(&self.lake, table, &options).await.unwrap();
    }

    pub fn refresher(&self) -> Refresher {
        Refresher::new(self.lake.clone(), self.definitions.clone())
    }

    pub async fn refresh(&self, view: &str) -> Report {
        self.refresher().refresh(&name(view), &Options::default()).await.unwrap()
    }

    /// Refreshes a view, which must follow its changes, and gives its rows.
    pub async fn follow(&self, view: &str) -> Vec<String> {
        let report = self.refresh(view).await;
        assert_eq!(report.outcome, Outcome::Incremental, "{report}");
        self.rows(&format!("FROM {view}")).await
    }

    fn engine(&self) -> QueryEngine {
        QueryEngine::new(self.lake.clone(), self.definitions.clone())
    }

    /// As lines of CSV, in order.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let rows = self.engine().query(sql, &Scope::default()).await;
        let rows = rows.unwrap_or_else(|error| panic!("{sql}: {error}"));
        let schema = rows.schema().clone();
        let batches: Vec<RecordBatch> = rows.try_collect().await.unwrap();
        let text = render(Format::Csv, &schema, &batches).unwrap();
        let mut lines: Vec<_> = text.lines().skip(1).map(str::to_owned).collect();
        lines.sort();
        lines
    }

    /// Whether the view holds what its query gives when it is simply run.
    pub async fn assert_equals_query(&self, view: &str, context: &str) {
        let query = &self.definitions.materialized_view(&name(view)).unwrap().query;
        assert_eq!(
            self.rows(&format!("FROM {view}")).await,
            self.rows(query).await,
            "{context}: {query}"
        );
    }
}
