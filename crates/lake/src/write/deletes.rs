//! Takes rows out of data files. A position delete file covers one data file, so that readers open
//! only what they need.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use frazil_base::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat, Operation, Struct};

use super::encoding::FileEncoder;
use super::{DataWriter, NewFile};
use crate::scan::delete_schema;
use crate::{Read, Rewrite, ScanFile, Table, schema, vectors};

const DELETE_FILES_AT_ONCE: usize = 8;
/// A file this small is written anew without its removed rows, which costs less than a delete file.
const REWRITE_UP_TO_ROWS: u64 = 20_000;

/// How a data file loses rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// The one way in which several tasks of a commit can take rows from the same file.
    AddDeleteFile,
    /// One delete file takes the place of those that the file has.
    JoinDeleteFiles,
    CopyOnWrite,
}

impl Removal {
    /// A file's delete files are worth joining when there are this many.
    pub const WORTH_JOINING: usize = 4;

    /// The way that costs writer and readers least, when `file` loses that many rows.
    pub fn cheapest(file: &ScanFile, rows: usize) -> Self {
        let deleted: u64 = file.deletes.iter().map(|it| it.file().record_count()).sum();
        let is_small = file.rows() <= REWRITE_UP_TO_ROWS && !file.has_wide_rows();
        if is_small || 2 * (deleted + rows as u64) > file.rows() {
            Self::CopyOnWrite
        } else if file.own_deletes().count() >= Self::WORTH_JOINING {
            Self::JoinDeleteFiles
        } else {
            Self::AddDeleteFile
        }
    }
}

impl Table {
    /// The rewrite that takes the rows at some positions out of each file. Rows that are copied go
    /// to `writer`, which is one of [`Table::for_moving_rows`], and whose files the caller adds.
    /// Where the table's settings forbid a way of removal, it takes the next.
    pub async fn remove_rows(
        &self,
        rows: Vec<(ScanFile, Vec<u64>, Removal)>,
        writer: &mut DataWriter,
    ) -> Result<Rewrite> {
        let (mut rewrite, mut deletes) = (Rewrite::new(Operation::Overwrite), Vec::new());
        for (file, positions, removal) in rows {
            let removal = match removal {
                _ if self.is_copy_on_write() => Removal::CopyOnWrite,
                Removal::AddDeleteFile if self.is_format_3() => Removal::JoinDeleteFiles,
                removal => removal,
            };
            if removal == Removal::CopyOnWrite {
                let mut staying =
                    writer.table().open(&file).await?.without(&positions).read(&Read::default())?;
                while let Some(batch) = staying.try_next().await? {
                    writer.write(&batch).await?;
                }
                rewrite.removed.push(file);
                continue;
            }
            if removal == Removal::JoinDeleteFiles {
                rewrite.removed_deletes.extend(file.own_deletes().map(str::to_owned));
            }
            rewrite.depends_on.push(file.clone());
            deletes.push((file, positions, removal));
        }
        let table = self.clone();
        let write = move |(file, mut positions, removal): (ScanFile, Vec<u64>, Removal)| {
            let own = table.clone();
            table.env().spawn(async move {
                if removal == Removal::JoinDeleteFiles {
                    positions.extend(own.deleted_positions(&file).await?);
                }
                let (path, partition) = (file.path().to_owned(), file.file().partition().clone());
                match own.is_format_3() {
                    true => own.write_vector(path, &positions, file.spec_id(), partition).await,
                    false => {
                        own.write_deletes([(path, positions)].into(), file.spec_id(), partition)
                            .await
                    }
                }
            })
        };
        let written = stream::iter(deletes).map(write).buffered(DELETE_FILES_AT_ONCE).boxed();
        rewrite.added = written.try_collect().await?;
        Ok(rewrite)
    }

    pub(crate) async fn write_vector(
        &self,
        data_file: String,
        positions: &[u64],
        spec_id: i32,
        partition: Struct,
    ) -> Result<NewFile> {
        let puffin = vectors::encode(&data_file, positions)?;
        let file = DataFileBuilder::default()
            .content(DataContentType::PositionDeletes)
            .file_path(self.uri(format_args!("data/{}-deletes.puffin", self.env().uuid())))
            .file_format(DataFileFormat::Puffin)
            .file_size_in_bytes(puffin.content.len() as u64)
            .record_count(puffin.rows)
            .partition_spec_id(spec_id)
            .partition(partition)
            .referenced_data_file(Some(data_file))
            .content_offset(Some(puffin.blob_offset as i64))
            .content_size_in_bytes(Some(puffin.blob_bytes as i64))
            .build();
        self.put_file(
            file.or_internal("cannot describe a deletion vector")?,
            spec_id,
            puffin.content,
        )
        .await
    }

    /// `deleted` has the positions of each data file.
    pub(crate) async fn write_deletes(
        &self,
        deleted: BTreeMap<String, Vec<u64>>,
        spec_id: i32,
        partition: Struct,
    ) -> Result<NewFile> {
        let iceberg_schema = delete_schema()?;
        let arrow_schema = schema::to_arrow(&iceberg_schema)?;
        let mut batches = Vec::new();
        for (path, mut positions) in deleted {
            positions.sort_unstable();
            positions.dedup();
            let paths = StringArray::new_repeated(path, positions.len().min(8192));
            for positions in positions.chunks(8192) {
                let paths = Arc::new(paths.slice(0, positions.len()));
                let rows = Int64Array::from_iter_values(positions.iter().map(|row| *row as i64));
                let batch = RecordBatch::try_new(arrow_schema.clone(), vec![paths, Arc::new(rows)]);
                batches.push(batch.or_internal("cannot list deleted rows")?);
            }
        }
        let sample = batches.first().cloned().unwrap_or(RecordBatch::new_empty(arrow_schema));
        let content = DataContentType::PositionDeletes;
        let mut encoder = FileEncoder::new(self, &iceberg_schema, &sample, content)?;
        encoder.add_row_group(self.env(), batches).await?;
        encoder.upload(self, spec_id, partition, None).await
    }
}
