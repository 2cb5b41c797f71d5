//! A lake that several processes share, and short ways to write and read a table of numbers.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::Int64Type;
use async_trait::async_trait;
use frazil_base::{Clock, Env, Error, Offset, Result};
use futures::TryStreamExt;
use iceberg::TableUpdate;
use iceberg::spec::{
    MAIN_BRANCH, Snapshot, SnapshotReference, SnapshotRetention, SortOrder, Summary, Transform,
    UnboundPartitionSpec,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::catalog::{
    CommitOutcome, MemoryPointers, NewTable, Pointer, PointerCatalog, PointerStore, TableName,
};
use crate::columns::ORIGIN;
use crate::storage::MemoryStorage;
use crate::{
    Advance, Appending, Batch, BatchStream, Lake, NewFile, Operation, PartitionPosition, Read,
    Rewrite, Rewriting, Table, TableKind, schema,
};

pub const SOURCE: &str = "p:t";
pub const HOUR: Duration = Duration::from_secs(3600);

struct PausedClock(Instant);

impl Clock for PausedClock {
    fn now_ms(&self) -> i64 {
        1_800_000_000_000 + self.0.elapsed().as_millis() as i64
    }
}

/// Swaps take 100 ms. One that lands gives the next of `answers` instead of the truth, 400 ms later.
#[derive(Clone, Default)]
struct SlowPointers {
    pointers: MemoryPointers,
    answers: Arc<Mutex<VecDeque<Result<bool>>>>,
}

#[async_trait]
impl PointerStore for SlowPointers {
    async fn get(&self, name: &TableName) -> Result<Option<String>> {
        self.pointers.get(name).await
    }

    async fn insert(&self, name: &TableName, to: Pointer<'_>) -> Result<bool> {
        self.pointers.insert(name, to).await
    }

    async fn swap(&self, name: &TableName, from: &str, to: Pointer<'_>) -> Result<bool> {
        sleep(Duration::from_millis(100)).await;
        if !self.pointers.swap(name, from, to).await? {
            return Ok(false);
        }
        let Some(answer) = self.answers.lock().pop_front() else { return Ok(true) };
        sleep(Duration::from_millis(400)).await;
        answer
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        self.pointers.remove(name).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        self.pointers.create_namespace(namespace).await
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        self.pointers.list_namespaces().await
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        self.pointers.list_tables(namespace).await
    }
}

pub struct Site {
    env: Env,
    storage: Arc<MemoryStorage>,
    pointers: SlowPointers,
}

impl Site {
    pub fn new() -> Self {
        let env = Env::system().with_clock(Arc::new(PausedClock(Instant::now())));
        let storage = Arc::new(MemoryStorage::new(env.clone()));
        Self { env, storage, pointers: SlowPointers::default() }
    }

    pub fn new_process(&self) -> Lake {
        let (root, storage, env) = ("memory://lake", &self.storage, &self.env);
        let catalog =
            PointerCatalog::over(self.pointers.clone(), root, storage.clone(), env.clone());
        Lake::from_parts(root, storage.clone(), Arc::new(catalog), env.clone())
    }

    /// The table as a new process sees it, with nothing cached.
    pub async fn load(&self) -> Table {
        self.new_process().existing_table(&TableName::new("n", "t")).await.unwrap()
    }

    pub async fn try_create(
        &self,
        like: &RecordBatch,
        kind: TableKind,
        partition: Option<(&str, Transform)>,
    ) -> Result<Table> {
        let schema = schema::from_arrow(like.schema_ref().fields())?;
        let mut spec = UnboundPartitionSpec::builder();
        if let Some((column, transform)) = partition {
            let id = schema.field_id_by_name(column).unwrap();
            spec = spec.add_partition_field(id, format!("{column}_part"), transform).unwrap();
        }
        let table = NewTable {
            schema,
            partition_spec: spec.build(),
            sort_order: SortOrder::unsorted_order(),
            properties: [kind.property()].into(),
        };
        self.new_process().create_table(&TableName::new("n", "t"), table).await
    }

    pub async fn numbers(&self, kind: TableKind) -> Table {
        self.try_create(&rows(0, 0..0, 0), kind, None).await.unwrap()
    }

    /// As a restore of the catalog does. With `None`, the catalog loses the table.
    pub async fn set_pointer(&self, table: Option<&Table>) {
        let (pointers, name) = (&self.pointers.pointers, TableName::new("n", "t"));
        pointers.remove(&name).await.unwrap();
        if let Some(table) = table {
            let (location, metadata) = (&table.loaded().metadata_location, table.metadata());
            pointers.insert(&name, Pointer { location, metadata }).await.unwrap();
        }
    }

    pub fn answer_next_landed_swap(&self, answer: Result<bool>) {
        self.pointers.answers.lock().push_back(answer);
    }
}

pub fn false_answers() -> [Result<bool>; 3] {
    [Err(Error::unavailable("504")), Ok(false), Err(Error::denied("403"))]
}

/// A row for each offset, whose `id` is a thousand times the partition plus the offset.
pub fn rows(partition: i32, offsets: Range<i64>, now_ms: i64) -> RecordBatch {
    let count = offsets.clone().count();
    let ids = offsets.clone().map(|offset| 1000 * i64::from(partition) + offset);
    let columns: [ArrayRef; 5] = [
        Arc::new(Int64Array::from_iter_values(ids)),
        Arc::new(StringArray::new_repeated(SOURCE, count)),
        Arc::new(Int32Array::from_value(partition, count)),
        Arc::new(Int64Array::from_iter_values(offsets)),
        Arc::new(TimestampMicrosecondArray::from_value(now_ms * 1000, count).with_timezone_utc()),
    ];
    batch_of(["id"].into_iter().chain(ORIGIN).zip(columns))
}

pub fn batch_of<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    let columns = columns.into_iter().map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

pub async fn write(table: &Table, batches: &[RecordBatch]) -> Vec<NewFile> {
    let mut writer = table.writer();
    for batch in batches {
        writer.write(batch).await.unwrap();
    }
    writer.finish().await.unwrap()
}

/// The part of `offsets` that the table lacks, as a batch.
pub async fn cut(table: &Table, partition: i32, offsets: Range<i64>) -> Option<Batch> {
    let from = table.position().partition(SOURCE, partition).cloned();
    let new = offsets.start.max(from.as_ref().map_or(0, |at| at.next.0))..offsets.end;
    if new.is_empty() {
        return None;
    }
    let ingested_ms = table.env().now_ms();
    let files = write(table, &[rows(partition, new, ingested_ms)]).await;
    let to = PartitionPosition { next: Offset(offsets.end), ingested_ms, ..Default::default() };
    let advances = vec![Advance { source: SOURCE.into(), partition, from, to }];
    Some(Batch { files, advances, ..Batch::default() })
}

pub async fn deliver(table: &Table, partition: i32, offsets: Range<i64>) -> Table {
    let mut table = table.clone();
    while let Some(batch) = cut(&table, partition, offsets.clone()).await {
        match table.append(&batch).await.unwrap() {
            Appending::Committed(table) => return table,
            Appending::Stale(newer) => table = newer,
        }
    }
    table
}

pub async fn commit(table: &Table, rewrite: &Rewrite) -> Table {
    match table.rewrite(rewrite, |_| true).await.unwrap() {
        Rewriting::Committed(table) => table,
        Rewriting::Superseded(_) => panic!("the rewrite was superseded"),
    }
}

pub async fn add(table: &Table, batch: RecordBatch) -> Table {
    let added = write(table, &[batch]).await;
    commit(table, &Rewrite { added, ..Rewrite::new(Operation::Append) }).await
}

pub async fn packing(table: &Table) -> Rewrite {
    let (added, removed) =
        (write(table, &read_all(table).await).await, table.files().await.unwrap());
    Rewrite { added, removed, ..Rewrite::new(Operation::Replace) }
}

/// Deletes rows of the oldest file.
pub async fn deleting(table: &Table, positions: &[u64]) -> Rewrite {
    let file = table.files().await.unwrap().remove(0);
    let rows = vec![(file, positions.to_vec(), crate::Removal::AddDeleteFile)];
    table.remove_rows(rows, &mut table.writer()).await.unwrap()
}

pub async fn read_all(table: &Table) -> Vec<RecordBatch> {
    let mut batches = Vec::new();
    for file in table.files().await.unwrap() {
        batches.extend(table.read(&file, Read::default()).try_collect::<Vec<_>>().await.unwrap());
    }
    batches
}

fn sorted_ids(batches: &[RecordBatch]) -> Vec<i64> {
    let columns = batches.iter().map(|batch| batch["id"].as_primitive::<Int64Type>());
    let mut ids: Vec<_> = columns.flat_map(|ids| ids.values().to_vec()).collect();
    ids.sort();
    ids
}

pub async fn ids(table: &Table) -> Vec<i64> {
    sorted_ids(&read_all(table).await)
}

pub async fn ids_in(batches: BatchStream) -> Vec<i64> {
    sorted_ids(&batches.try_collect::<Vec<_>>().await.unwrap())
}

pub fn span(ids: Range<i64>) -> Vec<i64> {
    ids.collect()
}

pub fn head(table: &Table) -> i64 {
    table.snapshot().unwrap().snapshot_id()
}

pub fn summary<'a>(table: &'a Table, key: &str) -> &'a str {
    &table.snapshot().unwrap().summary().additional_properties[key]
}

/// What another engine does to a table. None of it knows of positions.
pub mod foreign {
    use super::*;

    pub async fn update(table: &Table, updates: Vec<TableUpdate>) -> Table {
        let outcome = table.lake().catalog().commit(table.loaded(), Vec::new(), updates).await;
        assert!(matches!(outcome, CommitOutcome::Committed(_)));
        table.reload().await.unwrap()
    }

    fn set_main(id: i64) -> TableUpdate {
        let reference = SnapshotReference::new(id, SnapshotRetention::branch(None, None, None));
        TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference }
    }

    pub async fn roll_back(table: &Table, id: i64) -> Table {
        update(table, vec![set_main(id)]).await
    }

    /// A snapshot with the same files.
    pub async fn snapshot(table: &Table, operation: Operation) -> Table {
        let (parent, id) = (table.snapshot().unwrap(), table.env().random() as i64 & i64::MAX);
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(Some(parent.snapshot_id()))
            .with_sequence_number(table.metadata().next_sequence_number())
            .with_timestamp_ms(table.env().now_ms())
            .with_manifest_list(parent.manifest_list())
            .with_summary(Summary { operation, additional_properties: [].into() })
            .build();
        update(table, vec![TableUpdate::AddSnapshot { snapshot }, set_main(id)]).await
    }

    pub async fn expire_all_but_head(table: &Table) -> Table {
        let ids = table.metadata().snapshots().map(|snapshot| snapshot.snapshot_id());
        let snapshot_ids = ids.filter(|id| *id != head(table)).collect();
        update(table, vec![TableUpdate::RemoveSnapshots { snapshot_ids }]).await
    }
}
