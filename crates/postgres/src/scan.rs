//! Reads a table's rows with no slot, for a preview or a comparison.

use std::sync::Arc;

use arrow::array::RecordBatch;
use frazil_base::stored::Stored;
use frazil_base::{Error, Result};

use crate::catalog::Table;
use crate::chunk::{ChunkReader, ChunkSize, Setback};
use crate::database::{Database, SlotNames};
use crate::settings::{QualifiedName, Selection, Settings};
use crate::table::{Columns, Key, Layout, Part, Progress, keys_of};
use crate::wire::{Connection, Session};

pub struct Scan {
    database: Database,
    table: Arc<Table>,
    layout: Layout,
    columns: Arc<Columns>,
    size: ChunkSize,
    /// Where the next range begins, if there is one.
    after: Option<Option<Key>>,
}

impl Scan {
    /// With the table's `mark`, the columns are those of its batches.
    pub async fn open(
        settings: &Settings,
        known: Option<&SlotNames>,
        name: &QualifiedName,
        mark: Option<&str>,
    ) -> Result<Self> {
        let settings = &Settings { tables: Selection::of_one(name)?, ..settings.clone() };
        let mut database = Database::connect(settings, known).await?;
        let mut catalog = database.catalog().await?;
        let table = catalog.tables.remove(name).ok_or_else(|| match catalog.left_out.first() {
            Some(left_out) => Error::invalid(left_out),
            None => Error::not_found(format_args!("{} has no table {name}", settings.address)),
        })?;
        let marked = mark.map(|mark| Progress::from_json(mark.as_bytes())).transpose()?;
        let layout = Layout::new(&table, settings, marked.as_ref().map(|it| &it.layout));
        let columns = Arc::new(layout.columns(Some(&table)));
        let size = ChunkSize::up_to(settings.chunk_rows);
        Ok(Self { database, table, layout, columns, size, after: Some(None) })
    }

    /// They widen when a value does not fit.
    pub fn columns(&self) -> &Arc<Columns> {
        &self.columns
    }

    pub fn rewind(&mut self) {
        self.after = Some(None);
    }

    /// The next chunk, in the order of the key.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(after) = self.after.clone() {
            let (reader, connection) = (self.reader().await?, &mut self.database.connection);
            let part = reader.range_after(connection, after, self.size.rows).await??;
            if let (Some(rows), Part::Range { through, .. }) = (self.read(&part).await?, part) {
                self.after = through.map(Some);
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }

    /// The rows of the first few `keys`, which it takes off the list.
    pub async fn rows_of(&mut self, keys: &mut &[Key]) -> Result<RecordBatch> {
        loop {
            let (first, rest) = keys.split_at(keys.len().min(self.size.rows).min(500));
            if let Some(rows) = self.read(&Part::Keys(first.to_vec())).await? {
                *keys = rest;
                return Ok(rows);
            }
        }
    }

    /// The key of each row, from the columns with these names.
    pub fn keys_of(rows: &RecordBatch, key: &[String]) -> Vec<Key> {
        keys_of(rows, key)
    }

    async fn reader(&mut self) -> Result<ChunkReader> {
        let (table, columns) = (self.table.clone(), self.columns.clone());
        ChunkReader::new(&mut self.database.connection, table, columns, &[]).await
    }

    /// `None` asks for another try.
    async fn read(&mut self, part: &Part) -> Result<Option<RecordBatch>> {
        match self.reader().await?.read(&mut self.database.connection, part).await? {
            Ok(chunk) => {
                self.size.learn(&chunk);
                return Ok(Some(chunk.rows));
            }
            Err(Setback::TooLarge) => self.size.shrink(),
            Err(Setback::Misfit(misfit)) => {
                self.layout.widen(misfit.0);
                self.columns = Arc::new(self.layout.columns(Some(&self.table)));
            }
            Err(Setback::Refused(error)) => {
                return Err(error.during(format_args!("cannot read {}", self.table.name)));
            }
        }
        let address = &self.database.settings.address;
        self.database.connection = Connection::open(address, Session::Queries).await?;
        Ok(None)
    }

    pub async fn close(self) {
        self.database.connection.close().await;
    }
}
