//! Position delete files. Each covers one data file, so that readers open only what they need.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use frazil_base::{Context, Result};
use iceberg::spec::DataContentType;

use super::NewFile;
use super::encoding::FileEncoder;
use crate::scan::delete_schema;
use crate::{ScanFile, Table, schema};

impl Table {
    /// Writes a file that deletes the rows of `target` at `positions`, which must not be empty.
    pub async fn write_position_deletes(
        &self,
        target: &ScanFile,
        mut positions: Vec<u64>,
    ) -> Result<NewFile> {
        positions.sort_unstable();
        positions.dedup();
        let iceberg_schema = delete_schema()?;
        let arrow_schema = schema::to_arrow(&iceberg_schema)?;
        let paths = StringArray::new_repeated(target.path(), positions.len().min(8192));
        let batch_of = |positions: &[u64]| {
            let paths = Arc::new(paths.slice(0, positions.len()));
            let positions = Int64Array::from_iter_values(positions.iter().map(|row| *row as i64));
            RecordBatch::try_new(arrow_schema.clone(), vec![paths, Arc::new(positions)])
                .or_internal("cannot list deleted rows")
        };
        let batches = positions.chunks(8192).map(batch_of).collect::<Result<Vec<_>>>()?;
        let sample = batches.first().cloned().map_or_else(|| batch_of(&[]), Ok)?;
        let content = DataContentType::PositionDeletes;
        let mut encoder = FileEncoder::new(self, &iceberg_schema, &sample, content)?;
        encoder.add_row_group(self.env(), batches).await?;
        encoder.upload(self, target.spec_id(), target.file().partition().clone(), None).await
    }
}
