//! Works out the versions of a table too large for memory, a share of its keys at a time.
//!
//! Every shard sees all truncations. The keys at both ends of a key change that leaves columns
//! unchanged are all in the first shard, since values pass between them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::error::ArrowError;
use frazil_base::{Context, Error, Result};
use frazil_lake::columns::{OP, UNCHANGED};
use frazil_lake::{BatchStream, Read, Table};
use futures::{StreamExt, TryStreamExt, stream};

use super::Versions;
use super::lineage::{Keys, column};

const FAILED: &str = "cannot divide a table's changes by key";
const BATCH_ROWS: usize = 8192;

impl Versions {
    /// All versions that the table, its changelog and `earlier` know of. It holds about four times
    /// `shard_bytes`, and reads the tables once more for each shard if there are several.
    pub fn read(&self, earlier: Option<Table>, shard_bytes: usize) -> BatchStream {
        let tables = [self.keyed.clone(), self.changelog.clone()].into_iter().chain(earlier);
        let source = Source { versions: self.clone(), tables: tables.collect() };
        let whole = stream::once(source.shards(shard_bytes.max(1))).try_flatten();
        let cut = |all: RecordBatch| {
            let starts = (0..all.num_rows()).step_by(BATCH_ROWS);
            stream::iter(starts)
                .map(move |start| Ok(all.slice(start, BATCH_ROWS.min(all.num_rows() - start))))
        };
        whole.map_ok(cut).try_flatten().boxed()
    }
}

struct Source {
    versions: Versions,
    tables: Vec<Table>,
}

impl Source {
    fn changes(&self) -> BatchStream {
        let rows = |table: Table| async move {
            let files = stream::iter(table.files().await?);
            Ok::<_, Error>(files.flat_map(move |file| table.read(&file, Read::default())).boxed())
        };
        let versions = self.versions.clone();
        let batches = stream::iter(self.tables.clone()).then(rows).try_flatten();
        batches.map(move |batch| versions.as_changes(&batch?)).boxed()
    }

    /// A batch of versions for each shard.
    async fn shards(self, shard_bytes: usize) -> Result<BatchStream> {
        let key = self.versions.keyed.key();
        let mut shards = Shards { key, count: 1, linked: BTreeSet::new() };
        let (mut changes, mut held, mut bytes) = (self.changes(), Vec::new(), 0);
        while let Some(batch) = changes.try_next().await? {
            let columns = batch.columns().iter();
            bytes += columns.flat_map(|it| it.to_data().get_slice_memory_size()).sum::<usize>();
            shards.note_links(&batch).or_internal(FAILED)?;
            match bytes <= shard_bytes {
                true => held.push(batch),
                false => held.clear(),
            }
        }
        if bytes <= shard_bytes {
            return Ok(stream::iter([self.versions.work_out(&held)]).boxed());
        }
        shards.count = bytes.div_ceil(shard_bytes) as u64;
        let (indexes, shared) = (0..shards.count, Arc::new((self, shards)));
        let shard = move |index| {
            let shared = shared.clone();
            async move { shared.0.shard(&shared.1, index).await }
        };
        Ok(stream::iter(indexes).then(shard).boxed())
    }

    async fn shard(&self, shards: &Shards, index: u64) -> Result<RecordBatch> {
        let (mut changes, mut held) = (self.changes(), Vec::new());
        while let Some(batch) = changes.try_next().await? {
            held.push(shards.select(&batch, index).or_internal(FAILED)?);
        }
        let versions = self.versions.work_out(&held)?;
        if index == 0 {
            return Ok(versions);
        }
        let ops = column(&versions, OP).or_internal(FAILED)?.as_string::<i32>();
        let is_own = BooleanArray::from_unary(ops, |op| op != "t");
        filter_record_batch(&versions, &is_own).or_internal(FAILED)
    }
}

struct Shards {
    key: Vec<String>,
    count: u64,
    /// The keys that belong to the first shard, whatever their hash.
    linked: BTreeSet<Vec<u8>>,
}

impl Shards {
    fn note_links(&mut self, changes: &RecordBatch) -> Result<(), ArrowError> {
        let unchanged = column(changes, UNCHANGED)?.as_list::<i32>();
        if unchanged.values().is_empty() {
            return Ok(());
        }
        let keys = Keys::of(changes, &self.key)?;
        for row in (0..changes.num_rows()).filter(|row| unchanged.value_length(*row) > 0) {
            if let Some(other) = keys.other(row) {
                self.linked.extend([keys.own(row), other].map(|key| key.data().to_vec()));
            }
        }
        Ok(())
    }

    fn select(&self, changes: &RecordBatch, index: u64) -> Result<RecordBatch, ArrowError> {
        let (keys, ops) = (Keys::of(changes, &self.key)?, column(changes, OP)?.as_string::<i32>());
        let shard_of = |key: &[u8]| match self.linked.contains(key) {
            true => 0,
            false => BuildHasherDefault::<DefaultHasher>::new().hash_one(key) % self.count,
        };
        let is_wanted = |row| ops.value(row) == "t" || shard_of(keys.own(row).data()) == index;
        let wanted: Vec<bool> = (0..changes.num_rows()).map(is_wanted).collect();
        filter_record_batch(changes, &wanted.into())
    }
}
