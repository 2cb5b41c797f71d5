//! Reading on all cores, with results in a fixed order. A deterministic `Env` spawns nothing.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use frazil_base::Result;
use frazil_lake::{OpenFile, Read, ScanFile, Table};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

/// Opening a file is mostly waiting for storage.
const OPEN_AT_ONCE: usize = 16;

/// Reads `files` a row group at a time, and gives what `digest` makes of each batch, in order.
///
/// `choose` says what to read of a file. `digest` gets the index of the batch's file.
pub fn scan<T: Send + 'static>(
    table: &Table,
    files: Vec<ScanFile>,
    choose: impl Fn(&ScanFile, &OpenFile) -> Read + Send + Sync + 'static,
    digest: impl Fn(usize, RecordBatch) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let (table, env) = (table.clone(), table.env().clone());
    let (choose, digest) = (Arc::new(choose), Arc::new(digest));
    let groups_of = move |(index, file): (usize, ScanFile)| {
        let (reader, choose) = (table.clone(), choose.clone());
        table.env().spawn(async move {
            let open = reader.open(&file).await?;
            let read = choose(&file, &open);
            let groups = read.row_groups.clone();
            let groups = groups.unwrap_or_else(|| (0..open.row_groups().len()).collect());
            let one = move |group| Read { row_groups: Some(vec![group]), ..read.clone() };
            Ok(stream::iter(groups).map(move |group| Ok((index, open.clone(), one(group)))).boxed())
        })
    };
    let at_once = env.parallelism() + 1;
    let read_group = move |(index, open, read): (usize, OpenFile, Read)| {
        let digest = digest.clone();
        env.spawn(async move {
            let digests = open.read(&read)?.map(|batch| digest(index, batch?));
            Ok(stream::iter(digests.try_collect::<Vec<_>>().await?).map(Ok).boxed())
        })
    };
    let groups = stream::iter(files).enumerate().map(groups_of).buffered(OPEN_AT_ONCE);
    groups.try_flatten().map_ok(read_group).try_buffered(at_once).try_flatten().boxed()
}

/// The memory that a batch keeps alive.
pub fn bytes_held(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.get_array_memory_size()).sum()
}
