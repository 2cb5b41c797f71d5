//! What changed in a live view since an earlier place in its changelog, found by key.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use frazil_base::{Context, Error, Result};
use frazil_lake::batches::columns_of;
use frazil_lake::{
    BatchStream, Cursor, Locator, OpenFile, ScanFile, Table, each_offset, offset_of,
};
use futures::{StreamExt, stream};

use crate::changes::{Changes, may_have_key_changes};
use crate::live::{Live, LiveScan};
use crate::pin::fold_state;
use crate::window::Pruning;

impl Live {
    /// Where the view stands in its changelog.
    pub fn end(&self) -> &Cursor {
        self.pin.unmerged.end()
    }

    /// Every key whose row may be another than at `since`, with repeats, in the key's columns.
    /// It fails with `HistoryLost` where that could be any key.
    pub async fn changed_keys(&self, since: &Cursor) -> Result<BatchStream> {
        let (changelog, key, end) = (self.changelog(), self.key().to_vec(), self.end());
        let name = self.table().name().clone();
        let lost = move |cause: &str| Error::history_lost(format_args!("{name} {cause}"));
        let is_past_end =
            |(source, partition, next)| next > offset_of(&end.offsets, source, partition);
        if (since.table, since.epoch, since.retractions) != (end.table, end.epoch, end.retractions)
            || changelog.is_rebuilt_since(since)
            || each_offset(&since.offsets).any(is_past_end)
        {
            return Err(lost("was changed by retention, a rewind, a rebuild or a rollback"));
        }
        let read = Changes::read(changelog, &key);
        let checked = move |batch: Result<RecordBatch>| {
            let changes = Changes::new(batch?)?;
            let is_truncated = changes.truncations().next().is_some();
            if is_truncated { Err(lost("was truncated")) } else { Ok(changes.batch) }
        };
        let new = changelog.appended_since(since).await?.read(read.clone()).map(checked);

        // A late change can reach another key through a key change that carried its values.
        let mut files = match fold_state(self.table(), changelog)?.last_carry {
            Some(_) => changelog.files().await?,
            None => self.unmerged_files().to_vec(),
        };
        files.retain(|file| may_have_key_changes(changelog, file, &key));
        let carries = |_, batch: RecordBatch| Ok(Changes::new(batch)?.carries()?.batch);
        let carried = changelog.scan(files, usize::MAX, move |_, _| read.clone(), carries);
        let only_key = move |batch: Result<RecordBatch>| {
            let columns = key.iter().zip(columns_of(&batch?, &key)?);
            RecordBatch::try_from_iter(columns).or_internal("cannot select keys")
        };
        Ok(new.chain(carried).map(only_key).boxed())
    }

    /// The rows with `keys`, which come in pieces of one array a column. `columns` include the key.
    pub fn rows_with(
        &self,
        keys: &[Vec<ArrayRef>],
        columns: Vec<usize>,
        memory_bytes: usize,
    ) -> Result<BatchStream> {
        let (table, key) = (self.table().clone(), self.key().to_vec());
        let sought = Arc::new(Sought { locator: Locator::of_keys(&table, &key, keys)?, table });
        let scan = LiveScan { columns, partitions: 1, memory_bytes, keep: Some(sought.clone()) };
        let only_sought = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let wanted = sought.locator.has(&columns_of(&batch, &key)?)?;
            filter_record_batch(&batch, &wanted).or_internal("cannot select rows")
        };
        Ok(stream::select_all(self.scan(scan)).map(only_sought).boxed())
    }
}

struct Sought {
    locator: Locator,
    table: Table,
}

impl Pruning for Sought {
    fn keeps(&self, file: &ScanFile) -> bool {
        self.locator.may_be_in(&self.table, file)
    }

    fn row_groups(&self, _: &ScanFile, open: &OpenFile) -> Vec<usize> {
        (0..open.row_groups().len())
            .filter(|group| self.locator.may_be_in_group(open, *group))
            .collect()
    }

    fn keeps_keys(&self, key: &[ArrayRef]) -> Option<BooleanArray> {
        self.locator.has(key).ok()
    }
}
