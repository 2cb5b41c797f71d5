//! Reading on all cores, with results in a fixed order. A deterministic `Env` spawns nothing.

use std::sync::Arc;

use arrow::array::RecordBatch;
use frazil_base::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};

use super::{BatchStream, OpenFile, Read, ScanFile};
use crate::Table;
use crate::batches::bytes_held;

/// Opening a file is mostly waiting for storage.
const OPEN_AT_ONCE: usize = 16;
/// How much of a row group is read before its turn. It is all of one that Frazil wrote.
const AHEAD_BYTES: usize = 48 << 20;

impl Table {
    /// Reads `files` a row group at a time, and gives what `digest` makes of each batch, in order.
    ///
    /// `choose` says what to read of a file. `digest` gets the index of the batch's file. As many
    /// row groups are read side by side as the cores and `memory_bytes` allow, and two at least.
    pub fn scan<T: Send + 'static>(
        &self,
        files: Vec<ScanFile>,
        memory_bytes: usize,
        choose: impl Fn(&ScanFile, &OpenFile) -> Read + Send + Sync + 'static,
        digest: impl Fn(usize, RecordBatch) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let read = |open: OpenFile, read| future::ready(open.read(&read));
        self.scan_with(files, memory_bytes, choose, read, digest)
    }

    /// `read` gives the batches of one row group.
    pub(super) fn scan_with<T: Send + 'static, F>(
        &self,
        files: Vec<ScanFile>,
        memory_bytes: usize,
        choose: impl Fn(&ScanFile, &OpenFile) -> Read + Send + Sync + 'static,
        read: impl Fn(OpenFile, Read) -> F + Send + 'static,
        digest: impl Fn(usize, RecordBatch) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>>
    where
        F: Future<Output = Result<BatchStream>> + Send + 'static,
    {
        let (table, env) = (self.clone(), self.env().clone());
        let (choose, digest) = (Arc::new(choose), Arc::new(digest));
        let groups_of = move |(index, file): (usize, ScanFile)| {
            let (reader, choose) = (table.clone(), choose.clone());
            table.env().spawn(async move {
                let open = reader.open(&file).await?;
                let mut read = choose(&file, &open);
                let groups = read.row_groups.take();
                let groups = groups.unwrap_or_else(|| (0..open.row_groups().len()).collect());
                let one = move |group| Read { row_groups: Some(vec![group]), ..read.clone() };
                let part = move |group| Ok((index, open.clone(), one(group)));
                Ok(stream::iter(groups).map(part).boxed())
            })
        };
        let at_once = (memory_bytes / AHEAD_BYTES).clamp(2, env.parallelism() + 1);
        let read_group = move |(index, open, group): (usize, OpenFile, Read)| {
            let (batches, digest) = (read(open, group), digest.clone());
            env.spawn(async move {
                let (mut batches, mut ahead, mut bytes) = (batches.await?, Vec::new(), 0);
                while bytes < AHEAD_BYTES {
                    let Some(batch) = batches.try_next().await? else {
                        return Ok(stream::iter(ahead).boxed());
                    };
                    bytes += bytes_held(&batch);
                    ahead.push(digest(index, batch));
                }
                let rest = batches.map(move |batch| digest(index, batch?));
                Ok(stream::iter(ahead).chain(rest).boxed())
            })
        };
        let groups = stream::iter(files).enumerate().map(groups_of).buffered(OPEN_AT_ONCE);
        groups.try_flatten().map_ok(read_group).try_buffered(at_once).try_flatten().boxed()
    }
}
