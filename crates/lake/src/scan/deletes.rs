//! Which rows of a data file are deleted.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use frazil_base::{Context, Error, Result};
use futures::future::try_join_all;
use iceberg::spec::{DataFile, NestedField, PrimitiveType, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::file::{DeleteFile, PATH_FIELD_ID, ScanFile};
use crate::{Table, vectors};

const POSITION_FIELD_ID: i32 = 2_147_483_545;

pub(crate) fn delete_schema() -> Result<SchemaRef> {
    let path = NestedField::required(PATH_FIELD_ID, "file_path", PrimitiveType::String.into());
    let position = NestedField::required(POSITION_FIELD_ID, "pos", PrimitiveType::Long.into());
    let schema = Schema::builder().with_fields([path.into(), position.into()]).build();
    schema.or_internal("the schema of delete files").map(Arc::new)
}

/// The positions of a deletion vector, which is read from `uri`. `None` for another kind of file.
pub(crate) async fn vector_in(
    table: &Table,
    uri: &str,
    file: &DataFile,
) -> Result<Option<Vec<u64>>> {
    let Some((start, bytes)) = file.content_offset().zip(file.content_size_in_bytes()) else {
        return Ok(None);
    };
    let range = start.unsigned_abs()..start.unsigned_abs() + bytes.unsigned_abs();
    let positions = table.storage().get_range(uri, range).await.and_then(|it| vectors::decode(&it));
    positions.map(Some).map_err(|error| table.damaged(uri, error))
}

impl DeleteFile {
    async fn positions_in(&self, table: &Table, path: &str) -> Result<Vec<u64>> {
        if let Some(positions) = vector_in(table, self.file().file_path(), self.file()).await? {
            return Ok(positions);
        }
        let load = || async {
            let (uri, only_target) = (self.file().file_path(), self.only_target());
            let content = table.fetch(uri).await?;
            let parsed = table.env().compute(|| parse(content, only_target)).await;
            parsed.map_err(|error| table.damaged(uri, error))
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

/// The path takes most of a row's bytes, so it is not read where `only_target` gives it.
pub(crate) fn parse(
    content: Bytes,
    only_target: Option<String>,
) -> Result<HashMap<String, Vec<u64>>> {
    const FAILED: &str = "cannot read it as Parquet";
    let lacking = || Error::internal("it lacks file_path or pos");
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(content, options)
        .or_internal(FAILED)?;
    let columns = only_target.is_none().then_some("file_path").into_iter().chain(["pos"]);
    let columns = ProjectionMask::columns(builder.parquet_schema(), columns);
    let batches = builder.with_projection(columns).with_batch_size(8192).build();
    let mut deleted: HashMap<String, Vec<u64>> = HashMap::new();
    let mut add = |path: &str, rows: &[i64]| {
        deleted.entry(path.to_owned()).or_default().extend(rows.iter().map(|row| *row as u64));
    };
    for batch in batches.or_internal(FAILED)? {
        let batch = batch.or_internal(FAILED)?;
        let rows = batch.column_by_name("pos").and_then(|c| c.as_primitive_opt::<Int64Type>());
        let rows = rows.ok_or_else(lacking)?.values();
        if let Some(path) = &only_target {
            add(path, rows);
            continue;
        }
        let paths = batch.column_by_name("file_path").and_then(|c| c.as_string_opt::<i32>());
        let paths = paths.ok_or_else(lacking)?;
        let mut start = 0;
        while start < rows.len() {
            let path = paths.value(start);
            let end =
                (start..rows.len()).find(|row| paths.value(*row) != path).unwrap_or(rows.len());
            add(path, &rows[start..end]);
            start = end;
        }
    }
    Ok(deleted)
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
    use parquet::arrow::ArrowWriter;

    use super::*;

    /// With the deleted row's values, which other engines may add.
    fn delete_file(paths: [&str; 3]) -> Bytes {
        let columns: [(_, ArrayRef); 3] = [
            ("file_path", Arc::new(StringArray::from(paths.to_vec()))),
            ("pos", Arc::new(Int64Array::from(vec![1, 4, 7]))),
            ("row", Arc::new(Int64Array::from(vec![0; 3]))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap().into()
    }

    #[test]
    fn positions_go_to_their_data_files() {
        let of_one = parse(delete_file(["a", "a", "a"]), Some("a".into())).unwrap();
        assert_eq!(of_one, [("a".into(), vec![1, 4, 7])].into());
        let of_two = parse(delete_file(["a", "a", "b"]), None).unwrap();
        assert_eq!(of_two, [("a".into(), vec![1, 4]), ("b".into(), vec![7])].into());
    }
}
