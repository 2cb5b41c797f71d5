//! The files that change a stage's table.

use frazil_base::Result;
use frazil_lake::{BatchStream, DataWriter, Operation, Read, Rewrite, ScanFile, Table};
use futures::TryStreamExt;

use super::Found;

/// A file this small is written anew without its removed rows, which costs less than a delete file.
const REWRITE_UP_TO_ROWS: u64 = 20_000;
/// A file's delete files are merged into one when there are this many.
const MERGE_DELETE_FILES: usize = 4;

pub(crate) struct Edit {
    pub rewrite: Rewrite,
    pub added: u64,
    pub removed: u64,
}

impl Edit {
    fn new() -> Self {
        Self { rewrite: Rewrite::new(Operation::Overwrite), added: 0, removed: 0 }
    }

    pub async fn replacing_all(table: &Table, rows: BatchStream) -> Result<Self> {
        let mut edit = Self::changing(table, Found::default(), rows).await?;
        edit.rewrite.removed = table.files().await?;
        for file in &edit.rewrite.removed {
            edit.removed += file.rows() - table.deleted_positions(file).await?.len() as u64;
        }
        Ok(edit)
    }

    pub async fn changing(table: &Table, removed: Found, added: BatchStream) -> Result<Self> {
        let (mut edit, mut writer) = (Self::new(), table.writer());
        for places in removed.places.chunk_by(|a, b| a.0.path() == b.0.path()) {
            let positions = places.iter().flat_map(|(_, positions)| positions.iter().copied());
            edit.remove(table, &places[0].0, positions.collect(), &mut writer).await?;
        }
        edit.added = write_all(added, &mut writer).await?;
        edit.rewrite.added.extend(writer.finish().await?);
        Ok(edit)
    }

    async fn remove(
        &mut self,
        table: &Table,
        file: &ScanFile,
        mut positions: Vec<u64>,
        writer: &mut DataWriter,
    ) -> Result<()> {
        self.removed += positions.len() as u64;
        let deleted: u64 = file.deletes.iter().map(|it| it.file().record_count()).sum();
        if file.rows() <= REWRITE_UP_TO_ROWS || 2 * (deleted + positions.len() as u64) > file.rows()
        {
            let staying = (0..file.rows()).filter(|row| positions.binary_search(row).is_err());
            let read = Read { only: Some(staying.collect()), ..Read::default() };
            write_all(table.read(file, read), writer).await?;
            self.rewrite.removed.push(file.clone());
            return Ok(());
        }
        let covers_only_this = file.deletes.iter().all(|it| it.only_target().is_some());
        if file.deletes.len() >= MERGE_DELETE_FILES && covers_only_this {
            positions.extend(table.deleted_positions(file).await?);
            let merged = file.deletes.iter().map(|it| it.file().file_path().to_owned());
            self.rewrite.removed_deletes.extend(merged);
        }
        self.rewrite.added.push(table.write_position_deletes(file, positions).await?);
        self.rewrite.depends_on.push(file.clone());
        Ok(())
    }
}

async fn write_all(mut batches: BatchStream, writer: &mut DataWriter) -> Result<u64> {
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows() as u64;
        writer.write(&batch).await?;
    }
    Ok(rows)
}
