//! A lake in memory with a clock that tests move, and tables written as ingest writes them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, ListBuilder, RecordBatch,
    StringArray, StringBuilder, StructArray, TimestampMicrosecondArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Fields, Int64Type};
use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::{Clock, Env, Ids, Offset, Result};
use frazil_keyed::{Live, LiveScan, Pruning, RowVersions};
use frazil_lake::catalog::{NewTable, PointerCatalog, TableName};
use frazil_lake::columns::*;
use frazil_lake::settings::key_property;
use frazil_lake::storage::{MemoryStorage, ObjectInfo, Storage};
use frazil_lake::{
    Advance, Appending, Batch, BatchStream, Bounds, Lake, OpenFile, PartitionPosition, Read,
    ScanFile, Table, TableKind, schema,
};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{Datum, SortOrder, Transform, UnboundPartitionSpec};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use super::publishing::WithViews;
use crate::{Options, Report, compact};

pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;
pub const TOPIC: &str = "pipeline:topic";

/// By id: `status`, and `body`, which a change may leave out as unchanged.
pub type Rows = BTreeMap<i64, (String, Option<String>)>;

pub fn rows(rows: &[(i64, &str, &str)]) -> Rows {
    rows.iter()
        .map(|(id, status, body)| (*id, (status.to_string(), Some(body.to_string()))))
        .collect()
}

#[derive(Clone, Debug, Default)]
pub struct Change {
    pub op: &'static str,
    pub id: Option<i64>,
    pub status: Option<String>,
    /// `None` in a create or an update is an unchanged value.
    pub body: Option<String>,
    pub other_key: Option<i64>,
    pub log_position: Option<i64>,
    pub version: i64,
}

impl Change {
    /// `at` is both its log position and its version.
    fn new(op: &'static str, at: i64, id: Option<i64>) -> Self {
        Self { op, id, log_position: Some(at), version: at, ..Self::default() }
    }

    pub fn create(at: i64, id: i64, status: &str, body: &str) -> Self {
        Self { op: "c", body: Some(body.into()), ..Self::update(at, id, status) }
    }

    pub fn update(at: i64, id: i64, status: &str) -> Self {
        Self { status: Some(status.into()), ..Self::new("u", at, Some(id)) }
    }

    pub fn delete(at: i64, id: i64) -> Self {
        Self::new("d", at, Some(id))
    }

    pub fn truncate(at: i64) -> Self {
        Self::new("t", at, None)
    }

    /// The delete and the create. The second takes version `at + 1`.
    pub fn move_key(at: i64, from: i64, to: i64, status: &str) -> [Self; 2] {
        let arrival = Self { op: "c", version: at + 1, ..Self::update(at, to, status) };
        [
            Self { other_key: Some(to), ..Self::delete(at, from) },
            Self { other_key: Some(from), ..arrival },
        ]
    }

    pub fn creates(ids: Range<i64>) -> Vec<Self> {
        ids.map(|id| Self::create(id + 1, id, "new", &format!("body {id}"))).collect()
    }

    fn lacks_body(&self) -> bool {
        self.body.is_none() && matches!(self.op, "c" | "u")
    }
}

struct World {
    now_ms: AtomicI64,
    random: Mutex<StdRng>,
}

impl Clock for World {
    fn now_ms(&self) -> i64 {
        self.now_ms.load(Ordering::Relaxed)
    }
}

impl Ids for World {
    fn random(&self) -> u64 {
        self.random.lock().next_u64()
    }
}

/// Takes a random while over each call, so that concurrent runs interleave. Tests pause time.
struct Slow(MemoryStorage, Env);

impl Slow {
    async fn later(&self) -> &MemoryStorage {
        tokio::time::sleep(Duration::from_millis(self.1.random() % 40)).await;
        &self.0
    }
}

#[async_trait]
impl Storage for Slow {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        self.later().await.get(uri).await
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        self.later().await.get_range(uri, range).await
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        self.later().await.put(uri, content).await
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        self.later().await.put_if_absent(uri, content).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        self.later().await.list(folder).await
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        self.later().await.delete(uris).await
    }
}

struct WithStatus(Table, Datum);

impl WithStatus {
    fn allows(&self, bounds: &Bounds) -> bool {
        (bounds.lower.as_ref()..=bounds.upper.as_ref()).contains(&Some(&self.1))
    }
}

impl Pruning for WithStatus {
    fn keeps(&self, file: &ScanFile) -> bool {
        self.allows(&file.bounds(self.0.column("status").unwrap()))
    }

    fn row_groups(&self, _: &ScanFile, open: &OpenFile) -> Vec<usize> {
        let bounds = open.bounds(self.0.column("status").unwrap());
        (0..bounds.len()).filter(|group| self.allows(&bounds[*group])).collect()
    }

    fn keeps_keys(&self, _: &[ArrayRef]) -> Option<BooleanArray> {
        None
    }
}

struct WithEvenId;

impl Pruning for WithEvenId {
    fn keeps(&self, _: &ScanFile) -> bool {
        true
    }

    fn row_groups(&self, _: &ScanFile, open: &OpenFile) -> Vec<usize> {
        (0..open.row_groups().len()).collect()
    }

    fn keeps_keys(&self, key: &[ArrayRef]) -> Option<BooleanArray> {
        Some(BooleanArray::from_unary(key[0].as_primitive::<Int64Type>(), |id| id % 2 == 0))
    }
}

pub struct Shop {
    pub lake: Lake,
    pub name: TableName,
    pub views: WithViews,
    /// The table that changes are appended to.
    log_name: TableName,
    world: Arc<World>,
}

impl Shop {
    /// A keyed table and its changelog.
    pub async fn keyed(seed: u64) -> Self {
        Self::keyed_with(seed, |_| {}).await
    }

    pub async fn keyed_with(seed: u64, adjust: impl FnOnce(&mut NewTable)) -> Self {
        let shop = Self::empty(seed, CHANGELOG_SUFFIX);
        let all = batch_of(&[], 0, 0, 0).schema();
        let own = all.fields().iter().filter(|f| f.name() == VERSION || !is_bookkeeping(f.name()));
        let mut keyed = definition(TableKind::Keyed, &own.cloned().collect());
        adjust(&mut keyed);
        shop.lake.create_table(&shop.name, keyed).await.unwrap();
        let mut changelog = definition(TableKind::Changelog, all.fields());
        partition_by(&mut changelog, INGESTED_AT, Transform::Day);
        shop.lake.create_table(&shop.log_name, changelog).await.unwrap();
        shop
    }

    /// An append table.
    pub async fn appended(adjust: impl FnOnce(&mut NewTable)) -> Self {
        let shop = Self::empty(0, "");
        let all = batch_of(&[], 0, 0, 0).schema();
        let own = all.fields().iter().filter(|field| !CHANGE.contains(&field.name().as_str()));
        let mut table = definition(TableKind::Append, &own.cloned().collect());
        adjust(&mut table);
        shop.lake.create_table(&shop.name, table).await.unwrap();
        shop
    }

    fn empty(seed: u64, log_suffix: &str) -> Self {
        let (now_ms, random) = ((20_000 * DAY_MS).into(), StdRng::seed_from_u64(seed).into());
        let world = Arc::new(World { now_ms, random });
        let (root, env) = ("memory://lake", Env::deterministic(world.clone(), world.clone()));
        let storage = Arc::new(Slow(MemoryStorage::new(env.clone()), env.clone()));
        let views = WithViews::default();
        let catalog =
            Arc::new(PointerCatalog::over(views.clone(), root, storage.clone(), env.clone()));
        let (lake, name) =
            (Lake::from_parts(root, storage, catalog, env), TableName::new("shop", "orders"));
        Self { lake, log_name: name.with_suffix(log_suffix), name, views, world }
    }

    pub fn wait(&self, milliseconds: i64) {
        self.world.now_ms.fetch_add(milliseconds, Ordering::Relaxed);
    }

    pub async fn table(&self) -> Table {
        self.lake.existing_table(&self.name).await.unwrap()
    }

    pub async fn log(&self) -> Table {
        self.lake.existing_table(&self.log_name).await.unwrap()
    }

    pub async fn ingest(&self, partition: i32, changes: &[Change]) {
        let (log, batch) = self.write(partition, changes).await;
        assert!(matches!(log.append(&batch).await.unwrap(), Appending::Committed(_)));
    }

    /// Writes the files of a batch, and does not commit them.
    pub async fn write(&self, partition: i32, changes: &[Change]) -> (Table, Batch) {
        self.wait(1);
        let (log, ingested_ms) = (self.log().await, self.world.now_ms());
        let from = log.position().partition(TOPIC, partition).cloned();
        let first = from.as_ref().map_or(0, |at| at.next.0);
        let mut writer = log.writer();
        writer.write(&batch_of(changes, partition, first, ingested_ms)).await.unwrap();
        let to = PartitionPosition {
            next: Offset(first + changes.len() as i64),
            ingested_ms,
            ..Default::default()
        };
        let advances = vec![Advance { source: TOPIC.into(), partition, from, to }];
        (log, Batch { files: writer.finish().await.unwrap(), advances, ..Batch::default() })
    }

    pub async fn compact(&self) -> Report {
        self.compact_with(&Options::default()).await
    }

    pub async fn force(&self) -> Report {
        self.compact_with(&Options { force: true, ..Options::default() }).await
    }

    pub async fn compact_with(&self, options: &Options) -> Report {
        compact(&self.lake, &self.name, options).await.unwrap()
    }

    /// What any engine reads from the table.
    pub async fn stored(&self) -> Rows {
        rows_of(&self.table().await).await
    }

    pub async fn live(&self) -> Rows {
        self.live_within(1 << 30).await
    }

    pub async fn live_within(&self, memory_bytes: usize) -> Rows {
        self.scan_live(memory_bytes, None).await
    }

    /// As a query that asks for one status reads it.
    pub async fn live_with_status(&self, status: &str) -> Rows {
        let pruning = WithStatus(self.table().await, Datum::string(status));
        let mut rows = self.scan_live(1 << 30, Some(Arc::new(pruning))).await;
        rows.retain(|_, row| row.0 == status);
        rows
    }

    /// As a query with a filter on the key reads it.
    pub async fn live_with_even_id(&self) -> Rows {
        let mut rows = self.scan_live(1 << 30, Some(Arc::new(WithEvenId))).await;
        rows.retain(|id, _| id % 2 == 0);
        rows
    }

    /// The versions whose span has no end.
    pub async fn current_versions(&self, memory_bytes: usize) -> Rows {
        let versions = RowVersions::new(&self.table().await, self.log().await).unwrap();
        let current = |all: RecordBatch| {
            let ops = all[OP].as_string::<i32>().iter().enumerate();
            let is_current =
                ops.map(|(row, op)| all[VALID_TO].is_null(row) && !matches!(op, Some("d" | "t")));
            filter_record_batch(&all, &Vec::from_iter(is_current).into()).unwrap()
        };
        collect(
            versions.read(versions.schema().clone(), None, memory_bytes).map_ok(current).boxed(),
        )
        .await
    }

    async fn scan_live(&self, memory_bytes: usize, keep: Option<Arc<dyn Pruning>>) -> Rows {
        let live = Live::open(self.table().await).await.unwrap();
        let scan = LiveScan { columns: vec![0, 1, 2], partitions: 2, memory_bytes, keep };
        collect(stream::iter(live.scan(scan)).flatten().boxed()).await
    }

    /// Every object in the lake but Frazil's hints and lists.
    pub async fn objects(&self) -> Vec<String> {
        let objects = self.lake.storage().list("memory://lake/shop/").await.unwrap();
        objects.into_iter().map(|object| object.uri).collect()
    }
}

pub async fn rows_of(table: &Table) -> Rows {
    let files = table.files().await.unwrap();
    let reads: Vec<_> = files.iter().map(|file| table.read(file, Read::default())).collect();
    collect(stream::iter(reads).flatten().boxed()).await
}

/// Fails on an id that comes twice.
pub async fn collect(mut batches: BatchStream) -> Rows {
    let mut rows = Rows::new();
    while let Some(batch) = batches.try_next().await.unwrap() {
        let ids = batch["id"].as_primitive::<Int64Type>().iter();
        let (statuses, bodies) =
            (batch["status"].as_string::<i32>(), batch["body"].as_string::<i32>());
        for (id, (status, body)) in ids.zip(statuses.iter().zip(bodies)) {
            let row = (status.unwrap_or_default().to_owned(), body.map(str::to_owned));
            assert_eq!(rows.insert(id.unwrap(), row), None, "id {id:?} is there twice");
        }
    }
    rows
}

pub fn partition_by(table: &mut NewTable, column: &str, transform: Transform) {
    let id = table.schema.field_id_by_name(column).unwrap();
    let spec = UnboundPartitionSpec::builder().add_partition_field(id, "part", transform);
    table.partition_spec = spec.unwrap().build();
}

pub fn set(table: &mut NewTable, property: &str, value: i64) {
    table.properties.insert(property.to_owned(), value.to_string());
}

fn definition(kind: TableKind, columns: &Fields) -> NewTable {
    let key = (kind != TableKind::Append).then(|| key_property(&["id".to_owned()]));
    NewTable {
        schema: schema::from_arrow(columns).unwrap(),
        partition_spec: UnboundPartitionSpec::builder().build(),
        sort_order: SortOrder::unsorted_order(),
        properties: key.into_iter().chain([kind.property()]).collect(),
    }
}

fn batch_of(
    changes: &[Change],
    partition: i32,
    first_offset: i64,
    ingested_ms: i64,
) -> RecordBatch {
    let longs = |of: fn(&Change) -> Option<i64>| Int64Array::from_iter(changes.iter().map(of));
    let texts = |of: fn(&Change) -> Option<&str>| StringArray::from_iter(changes.iter().map(of));
    let times =
        |micros: Vec<Option<i64>>| TimestampMicrosecondArray::from(micros).with_timezone("+00:00");
    let mut unchanged = ListBuilder::new(StringBuilder::new());
    for change in changes {
        unchanged.append_option(change.lacks_body().then_some([Some("body")]));
    }
    let (other_ids, count) = (longs(|change| change.other_key), changes.len());
    let has_other_key = other_ids.nulls().cloned();
    let key = Fields::from(vec![Field::new("id", DataType::Int64, true)]);
    let columns: [(_, ArrayRef); 13] = [
        ("id", Arc::new(longs(|change| change.id))),
        ("status", Arc::new(texts(|change| change.status.as_deref()))),
        ("body", Arc::new(texts(|change| change.body.as_deref()))),
        (OP, Arc::new(texts(|change| Some(change.op)))),
        (VERSION, Arc::new(longs(|change| Some(change.version)))),
        (EVENT_TIME, Arc::new(times(changes.iter().map(|change| change.log_position).collect()))),
        (LOG_POSITION, Arc::new(longs(|change| change.log_position))),
        (UNCHANGED, Arc::new(unchanged.finish())),
        (OTHER_KEY, Arc::new(StructArray::new(key, vec![Arc::new(other_ids)], has_other_key))),
        (SOURCE, Arc::new(texts(|_| Some(TOPIC)))),
        (PARTITION, Arc::new(Int32Array::from_value(partition, count))),
        (OFFSET, Arc::new(Int64Array::from_iter_values(first_offset..first_offset + count as i64))),
        (INGESTED_AT, Arc::new(times(vec![Some(ingested_ms * 1000); count]))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .unwrap()
}
