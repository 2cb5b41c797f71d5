//! The files that change a stage's table.

use frazil_base::Result;
use frazil_lake::{BatchStream, Removal, Rewrite, ScanFile, Table};
use futures::TryStreamExt;

pub(crate) struct Edit {
    pub rewrite: Rewrite,
    pub added: u64,
    pub removed: u64,
}

impl Edit {
    pub async fn replacing_all(table: &Table, rows: BatchStream) -> Result<Self> {
        let mut edit = Self::changing(table, Vec::new(), rows).await?;
        edit.rewrite.removed = table.files().await?;
        for file in &edit.rewrite.removed {
            edit.removed += file.rows() - table.deleted_positions(file).await?.len() as u64;
        }
        Ok(edit)
    }

    /// `removed` has positions in files. Those of one file are adjacent.
    pub async fn changing(
        table: &Table,
        removed: Vec<(ScanFile, Vec<u64>)>,
        mut rows: BatchStream,
    ) -> Result<Self> {
        let of_file = |places: &[(ScanFile, Vec<u64>)]| {
            let positions = Vec::from_iter(places.iter().flat_map(|place| &place.1).copied());
            let removal = Removal::cheapest(&places[0].0, positions.len());
            (places[0].0.clone(), positions, removal)
        };
        let by_file =
            Vec::from_iter(removed.chunk_by(|a, b| a.0.path() == b.0.path()).map(of_file));
        let removed = by_file.iter().map(|(_, positions, _)| positions.len() as u64).sum();
        let (mut writer, mut added) = (table.for_moving_rows()?.writer(), 0);
        let mut rewrite = table.remove_rows(by_file, &mut writer).await?;
        while let Some(batch) = rows.try_next().await? {
            added += batch.num_rows() as u64;
            writer.write(&batch).await?;
        }
        rewrite.added.extend(writer.finish().await?);
        Ok(Self { rewrite, added, removed })
    }
}
