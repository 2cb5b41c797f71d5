//! Writes rows that no record gave, as a source of their own.

use arrow::array::{Int64Array, RecordBatch};
use frazil_base::{Context, Result};
use frazil_lake::columns::ORIGIN;
use frazil_lake::{Amendment, Batch, DataWriter, Input, SourceId, Table};

use super::partitions::Partitions;

pub struct AmendmentRows {
    table: Table,
    source: SourceId,
    partitions: Partitions,
    writer: DataWriter,
    pub count: u64,
}

impl AmendmentRows {
    /// `pipeline` is the name of a position, or empty.
    pub fn new(table: &Table, pipeline: &str, amendment: Amendment) -> Self {
        Self {
            source: SourceId::new(pipeline, 0, Input::Amendment(amendment)),
            partitions: Partitions::new(table.position().clone()),
            writer: table.writer(),
            table: table.clone(),
            count: 0,
        }
    }

    pub async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let (count, now_ms) = (rows.num_rows(), self.table.env().now_ms());
        if count == 0 {
            return Ok(());
        }
        let partition = self.partitions.get(&self.source, 0, now_ms);
        let first = partition.take_offsets(count).0;
        let origins = partition
            .origin_columns(Int64Array::from_iter_values(first..first + count as i64), now_ms);
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let values =
            names.zip(rows.columns().iter().cloned()).filter(|(name, _)| !ORIGIN.contains(name));
        let rows = RecordBatch::try_from_iter(values.chain(ORIGIN.into_iter().zip(origins)));
        self.count += count as u64;
        self.writer.write(&rows.or_internal("cannot place rows")?).await
    }

    pub async fn finish(self) -> Result<Batch> {
        Ok(Batch {
            files: self.writer.finish().await?,
            advances: self.partitions.advances(),
            ..Batch::default()
        })
    }
}
