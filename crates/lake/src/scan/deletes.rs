//! Which rows of a data file are deleted.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use frazil_base::{Context, Error, Result};
use futures::future::try_join_all;
use iceberg::spec::{
    DataFile, Datum, NestedField, PrimitiveLiteral, PrimitiveType, Schema, SchemaRef,
};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use tokio::sync::OnceCell;

use super::ScanFile;
use crate::Table;
use crate::manifests::Entry;
use crate::partition_values::are_equal;

const PATH_FIELD_ID: i32 = 2_147_483_546;
const POSITION_FIELD_ID: i32 = 2_147_483_545;

pub(crate) fn delete_schema() -> Result<SchemaRef> {
    let path = NestedField::required(PATH_FIELD_ID, "file_path", PrimitiveType::String.into());
    let position = NestedField::required(POSITION_FIELD_ID, "pos", PrimitiveType::Long.into());
    let schema = Schema::builder().with_fields([path.into(), position.into()]).build();
    schema.or_internal("the schema of delete files").map(Arc::new)
}

#[derive(Debug)]
pub struct DeleteFile {
    entry: Arc<Entry>,
    /// Kept only where several data files share this one, so that it is read once.
    shared: OnceCell<HashMap<String, Vec<u64>>>,
}

impl DeleteFile {
    pub(super) fn new(entry: Arc<Entry>) -> Self {
        Self { entry, shared: OnceCell::new() }
    }

    pub fn file(&self) -> &DataFile {
        &self.entry.file
    }

    /// The data file that it covers, if it covers just one.
    pub fn only_target(&self) -> Option<String> {
        let bounded = self.path_bounds().filter(|(lower, upper)| lower == upper);
        self.file().referenced_data_file().or_else(|| bounded.map(|(path, _)| path.to_owned()))
    }

    pub(super) fn may_apply_to(&self, data: &Entry) -> bool {
        let path = data.file.file_path();
        let same_partition = self.entry.spec_id == data.spec_id
            && are_equal(self.file().partition(), data.file.partition());
        self.entry.sequence >= data.sequence
            && (same_partition || self.only_target().is_some())
            && self.path_bounds().is_none_or(|(lower, upper)| (lower..=upper).contains(&path))
    }

    fn path_bounds(&self) -> Option<(&str, &str)> {
        fn path(bounds: &HashMap<i32, Datum>) -> Option<&str> {
            match bounds.get(&PATH_FIELD_ID)?.literal() {
                PrimitiveLiteral::String(path) => Some(path),
                _ => None,
            }
        }
        path(self.file().lower_bounds()).zip(path(self.file().upper_bounds()))
    }

    async fn positions_in(&self, table: &Table, path: &str) -> Result<Vec<u64>> {
        let load = || async {
            let uri = self.file().file_path();
            let content = table.storage().get_existing(uri).await?;
            let parsed = table.env().compute(|| parse(content)).await;
            parsed.map_err(|error| error.during(format_args!("delete file {uri}")))
        };
        let positions = match self.only_target() {
            Some(_) => load().await?.remove(path),
            None => self.shared.get_or_try_init(load).await?.get(path).cloned(),
        };
        Ok(positions.unwrap_or_default())
    }
}

impl Table {
    /// In rising order, each once.
    pub async fn deleted_positions(&self, file: &ScanFile) -> Result<Vec<u64>> {
        let reads: Vec<_> =
            file.deletes.iter().map(|d| d.positions_in(self, file.path())).collect();
        let mut positions = try_join_all(reads).await?.concat();
        positions.sort();
        positions.dedup();
        Ok(positions)
    }
}

fn parse(content: Bytes) -> Result<HashMap<String, Vec<u64>>> {
    const FAILED: &str = "cannot read it as Parquet";
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(content, options);
    let mut deleted: HashMap<String, Vec<u64>> = HashMap::new();
    for batch in
        builder.and_then(|builder| builder.with_batch_size(8192).build()).or_internal(FAILED)?
    {
        let batch = batch.or_internal(FAILED)?;
        let paths = batch.column_by_name("file_path").and_then(|c| c.as_string_opt::<i32>());
        let rows = batch.column_by_name("pos").and_then(|c| c.as_primitive_opt::<Int64Type>());
        let (paths, rows) =
            paths.zip(rows).ok_or_else(|| Error::internal("it lacks file_path or pos"))?;
        let mut start = 0;
        while start < rows.len() {
            let path = paths.value(start);
            let end =
                (start..rows.len()).find(|row| paths.value(*row) != path).unwrap_or(rows.len());
            let positions = rows.values()[start..end].iter().map(|row| *row as u64);
            deleted.entry(path.to_owned()).or_default().extend(positions);
            start = end;
        }
    }
    Ok(deleted)
}
