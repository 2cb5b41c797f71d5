//! Takes the rows that pass a test out of their files, one file at a time, and leaves no byte of
//! them in the files that stay.

use arrow::array::{Array, BooleanArray, RecordBatch};
use frazil_base::Result;
use futures::TryStreamExt;

use super::{DataWriter, Removal};
use crate::batches::row_positions;
use crate::{Operation, Read, Rewrite, ScanFile, Table};

pub struct RowRemover {
    table: Table,
    /// `None` only counts.
    writer: Option<DataWriter>,
    removed: Vec<ScanFile>,
    /// How many of them were not deleted already.
    pub rows: u64,
}

impl RowRemover {
    pub fn new(table: &Table, only_counts: bool) -> Result<Self> {
        let writer = table.for_moving_rows()?.writer();
        let writer = (!only_counts).then_some(writer);
        Ok(Self { table: table.clone(), writer, removed: Vec::new(), rows: 0 })
    }

    /// The files that lose rows.
    pub fn files(&self) -> usize {
        self.removed.len()
    }

    /// `goes` sees the batches of `read`, with row positions as their last column.
    pub async fn remove(
        &mut self,
        file: &ScanFile,
        read: Read,
        mut goes: impl FnMut(&RecordBatch) -> Result<BooleanArray> + Send,
    ) -> Result<()> {
        let (open, mut positions) = (self.table.open(file).await?, Vec::new());
        let mut batches = open.read(&Read { row_positions: true, ..read })?;
        while let Some(batch) = batches.try_next().await? {
            let (gone, places) = (goes(&batch)?, row_positions(&batch)?);
            let rows = gone.values().set_indices().filter(|row| gone.is_valid(*row));
            positions.extend(rows.map(|row| places[row]));
        }
        if positions.is_empty() {
            return Ok(());
        }
        let deleted = open.deleted_positions();
        let live = positions.iter().filter(|row| deleted.binary_search(row).is_err()).count();
        self.rows += live as u64;
        self.removed.push(file.clone());
        if let Some(writer) = &mut self.writer
            && ((live + deleted.len()) as u64) < file.rows()
        {
            let rows = vec![(file.clone(), positions, Removal::CopyOnWrite)];
            self.table.remove_rows(rows, writer).await?;
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<Rewrite> {
        let added = match self.writer {
            Some(writer) => writer.finish().await?,
            None => Vec::new(),
        };
        Ok(Rewrite { added, removed: self.removed, ..Rewrite::new(Operation::Overwrite) })
    }
}
