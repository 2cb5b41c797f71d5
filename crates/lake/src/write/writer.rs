//! Rows to data files, by partition and of the target size.

use arrow::array::RecordBatch;
use frazil_base::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use iceberg::spec::{DataContentType, Struct};

use super::encoding::FileEncoder;
use super::{NewFile, partitioning};
use crate::Table;
use crate::batches::{BATCH_BYTES, bytes_held, bytes_of, row_bytes, runs_within};
use crate::schema::conform_batch;

pub(super) const ROW_GROUP_BYTES: usize = 24 << 20;
pub(super) const ROW_GROUP_ROWS: usize = 512 * 1024;
/// What all partitions together may hold in memory, as rows and as unfinished files.
const MEMORY_BYTES: usize = 128 << 20;

impl Table {
    pub fn writer(&self) -> DataWriter {
        let (sort_order, open, closing, done) = Default::default();
        DataWriter { table: self.clone(), sort_order, open, closing, done }
    }
}

/// Splits rows by partition, keeps their order within each, and rolls files at the target size.
pub struct DataWriter {
    table: Table,
    sort_order: Option<i32>,
    open: Vec<OpenPartition>,
    /// A file that is uploaded while the next is written, and the memory that it holds.
    closing: Option<(BoxFuture<'static, Result<Option<NewFile>>>, usize)>,
    done: Vec<NewFile>,
}

struct OpenPartition {
    values: Struct,
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    waiting_bytes: usize,
    encoder: Option<FileEncoder>,
}

impl OpenPartition {
    fn encoded_bytes(&self) -> usize {
        self.encoder.as_ref().map_or(0, FileEncoder::size)
    }

    fn held_bytes(&self) -> usize {
        self.waiting_bytes + self.encoded_bytes()
    }
}

impl DataWriter {
    pub(super) fn table(&self) -> &Table {
        &self.table
    }

    /// Declares that the rows arrive in the table's sort order.
    pub fn sorted(mut self) -> Self {
        self.sort_order = i32::try_from(self.table.metadata().default_sort_order_id()).ok();
        self
    }

    /// Columns are matched by name and cast to the table's types. Missing ones are NULL.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = conform_batch(batch, self.table.schema())?;
        if bytes_held(&batch) <= ROW_GROUP_BYTES {
            return self.add(batch).await;
        }
        // A reader holds a row group at a time, so its size must not follow the caller's batches.
        for run in runs_within(BATCH_BYTES, row_bytes(&batch)) {
            self.add(batch.slice(run.start, run.len())).await?;
        }
        Ok(())
    }

    async fn add(&mut self, batch: RecordBatch) -> Result<()> {
        for (values, rows) in partitioning::split(&self.table, batch)? {
            let index = self.partition_index(values);
            let partition = &mut self.open[index];
            partition.waiting_rows += rows.num_rows();
            partition.waiting_bytes += rows.columns().iter().map(|c| bytes_of(c)).sum::<usize>();
            partition.waiting.push(rows);
            let group_bytes = ROW_GROUP_BYTES.min(self.table.target_file_bytes());
            if partition.waiting_bytes >= group_bytes || partition.waiting_rows >= ROW_GROUP_ROWS {
                encode_waiting(&self.table, partition).await?;
                if self.is_full(index).await? {
                    self.close(index).await?;
                }
            }
        }
        let limit = MEMORY_BYTES.max(self.table.target_file_bytes() + ROW_GROUP_BYTES);
        while self.held_bytes() > limit {
            if self.closing.is_some() {
                self.await_closing().await?;
                continue;
            }
            let largest = (0..self.open.len()).max_by_key(|index| self.open[*index].held_bytes());
            self.close(largest.unwrap_or(0)).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<NewFile>> {
        use futures::{StreamExt, TryStreamExt};
        let (table, sort_order) = (&self.table, self.sort_order);
        let closing = futures::stream::iter(std::mem::take(&mut self.open))
            .map(|partition| close_partition(table.clone(), partition, sort_order));
        let closed: Vec<_> = closing.buffered(8).try_collect().await?;
        self.await_closing().await?;
        self.done.extend(closed.into_iter().flatten());
        Ok(self.done)
    }

    fn held_bytes(&self) -> usize {
        let closing = self.closing.as_ref().map_or(0, |(_, bytes)| *bytes);
        closing + self.open.iter().map(OpenPartition::held_bytes).sum::<usize>()
    }

    fn partition_index(&mut self, values: Struct) -> usize {
        self.open.iter().position(|open| open.values == values).unwrap_or_else(|| {
            let (waiting, encoder) = (Vec::new(), None);
            self.open.push(OpenPartition {
                values,
                waiting,
                waiting_rows: 0,
                waiting_bytes: 0,
                encoder,
            });
            self.open.len() - 1
        })
    }

    async fn is_full(&mut self, index: usize) -> Result<bool> {
        let (target, is_alone) = (self.table.target_file_bytes(), self.open.len() == 1);
        let is_uploading = self.is_still_closing()?;
        let Some(encoder) = &mut self.open[index].encoder else { return Ok(false) };
        // Reserved after the last file's buffer is freed, so that the same pages serve again.
        if is_alone && !is_uploading {
            encoder.expect_size(target.min(MEMORY_BYTES) + ROW_GROUP_BYTES);
        }
        // With several partitions, the memory limit must go by true sizes.
        if encoder.likely_size() >= target || !is_alone {
            encoder.settle().await?;
        }
        Ok(encoder.likely_size() >= target)
    }

    async fn close(&mut self, index: usize) -> Result<()> {
        self.await_closing().await?;
        let partition = self.open.remove(index);
        let bytes = partition.held_bytes();
        let closing = close_partition(self.table.clone(), partition, self.sort_order);
        self.closing = Some((self.table.env().spawn(closing), bytes));
        // With one thread nothing runs behind the writer, and the file would only hold memory.
        if self.table.env().parallelism() == 1 {
            self.await_closing().await?;
        }
        Ok(())
    }

    fn is_still_closing(&mut self) -> Result<bool> {
        let Some((closing, _)) = &mut self.closing else { return Ok(false) };
        let Some(closed) = closing.now_or_never() else { return Ok(true) };
        self.closing = None;
        self.done.extend(closed?);
        Ok(false)
    }

    async fn await_closing(&mut self) -> Result<()> {
        if let Some((closing, _)) = self.closing.take() {
            self.done.extend(closing.await?);
        }
        Ok(())
    }
}

async fn encode_waiting(table: &Table, partition: &mut OpenPartition) -> Result<()> {
    let batches = std::mem::take(&mut partition.waiting);
    (partition.waiting_rows, partition.waiting_bytes) = (0, 0);
    let Some(sample) = batches.first() else { return Ok(()) };
    let encoder = match &mut partition.encoder {
        Some(encoder) => encoder,
        none => {
            none.insert(FileEncoder::new(table, table.schema(), sample, DataContentType::Data)?)
        }
    };
    encoder.add_row_group(table.env(), batches).await
}

async fn close_partition(
    table: Table,
    mut partition: OpenPartition,
    sort_order: Option<i32>,
) -> Result<Option<NewFile>> {
    encode_waiting(&table, &mut partition).await?;
    let Some(encoder) = partition.encoder else { return Ok(None) };
    let spec_id = table.metadata().default_partition_spec_id();
    encoder.upload(&table, spec_id, partition.values, sort_order).await.map(Some)
}
