//! Writes the files again that need a fill, so that every engine reads what Frazil reads.

use std::collections::BTreeSet;

use frazil_base::stored::Stored;
use frazil_base::{Deadline, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Operation, Rewrite, Rewriting};
use crate::{Alteration, Read, ScanFile, Table, fills};

const BYTES_A_COMMIT: u64 = 256 << 20;
/// What a file costs besides its size, since each takes requests.
const FILE_OVERHEAD: u64 = 256 << 10;
const OPEN_AT_ONCE: usize = 16;
const MAX_RACES: usize = 10;

fn cost(file: &ScanFile) -> u64 {
    file.bytes() + FILE_OVERHEAD
}

impl Table {
    /// Whether other engines may still see NULL in the older rows of a column.
    pub fn has_pending_fills(&self) -> bool {
        self.fills().is_pending()
    }

    /// Like [`Table::write_out_fills`], if one commit can do it.
    pub async fn write_out_fills_if_small(&self) -> Result<Table> {
        if !self.has_pending_fills()
            || self.files().await?.iter().map(cost).sum::<u64>() > BYTES_A_COMMIT
        {
            return Ok(self.clone());
        }
        self.write_out_fills(Deadline::NEVER).await
    }

    /// What is left at the deadline stays pending.
    pub async fn write_out_fills(&self, deadline: Deadline) -> Result<Table> {
        let (mut table, mut races, mut filled) = (self.clone(), 0, BTreeSet::new());
        while table.has_pending_fills() && races < MAX_RACES && !deadline.has_passed() {
            let before = table.fills().clone();
            let (files, has_default) = table.next_to_fill(&mut filled).await?;
            table = match files.is_empty() {
                true => table.close_fills().await?,
                false => match table.fill(files, has_default).await? {
                    Rewriting::Committed(table) => table,
                    Rewriting::Superseded(table) => {
                        races += 1;
                        table
                    }
                },
            };
            if *table.fills() != before {
                filled.clear();
            }
        }
        Ok(table)
    }

    /// Adds to `filled` the paths of the files that need nothing.
    async fn next_to_fill(&self, filled: &mut BTreeSet<String>) -> Result<(Vec<ScanFile>, bool)> {
        let mut files = self.files().await?;
        files.retain(|file| !filled.contains(file.path()));
        let table = self.clone();
        let needs = move |file: ScanFile| {
            let table = table.clone();
            async move {
                let open = table.open(&ScanFile { deletes: Vec::new(), ..file.clone() }).await?;
                Result::<_>::Ok((open.fills(table.schema().as_struct().fields()), file))
            }
        };
        let mut opened = stream::iter(files).map(needs).buffered(OPEN_AT_ONCE).boxed();
        let (mut next, mut has_default, mut bytes) = (Vec::new(), false, 0);
        while bytes < BYTES_A_COMMIT
            && let Some((fills, file)) = opened.try_next().await?
        {
            if fills.is_empty() {
                filled.insert(file.path().to_owned());
                continue;
            }
            has_default |= fills.iter().any(|(_, fill)| fill.default.is_some());
            bytes += cost(&file);
            next.push(file);
        }
        Ok((next, has_default))
    }

    async fn fill(&self, files: Vec<ScanFile>, has_default: bool) -> Result<Rewriting> {
        let moving = self.for_moving_rows()?;
        let mut writer = moving.writer();
        for file in &files {
            let mut batches = moving.read(file, Read::default());
            while let Some(batch) = batches.try_next().await? {
                writer.write(&batch).await?;
            }
        }
        let changes_rows = has_default && !self.kind().is_log();
        let operation = if changes_rows { Operation::Overwrite } else { Operation::Replace };
        let added = writer.finish().await?;
        self.rewrite(&Rewrite { added, removed: files, ..Rewrite::new(operation) }, |_| true).await
    }

    /// Drops the replaced columns, which keeps out the files that still have them. Only the next
    /// call, after another look at the files, ends the work.
    async fn close_fills(&self) -> Result<Table> {
        let done = self.fills().clone().written_out().to_json()?;
        let dropped = BTreeSet::from_iter(self.replaced_columns().map(|field| field.name.clone()));
        let wanted = |table: &Table| {
            let mut alteration = Alteration::default();
            if table.fills() == self.fills() && dropped.is_empty() {
                alteration.properties.insert(fills::PROPERTY.to_owned(), Some(done.clone()));
            } else if table.fills() == self.fills() {
                alteration.dropped.clone_from(&dropped);
            }
            Ok(alteration)
        };
        self.alter(wanted).await
    }
}
