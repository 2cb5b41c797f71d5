//! Joins whole files into one, and copies their compressed pages wherever those stay valid.
//!
//! A chunk has at most one dictionary, so only columns that have one are decoded and encoded again.
//! A row group that is large enough by itself is copied whole.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use frazil_base::Result;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::DataContentType;

use super::NewFile;
use super::chunks::Chunk;
use super::encoding::{ColumnInput, FileEncoder};
use super::writer::{ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use crate::{OpenFile, Read, ScanFile, Table, settings};

/// Smaller pages would compress badly, and be slow to read.
const LEAST_ROWS_A_FILE: u64 = 1_000;
const READS_AT_ONCE: usize = 16;

/// A row group of an input.
#[derive(Clone)]
struct Part {
    open: OpenFile,
    group: usize,
}

impl Table {
    /// One file with the rows of `files` in their order. They are of one partition. `None` where the
    /// rows must be written anew, since some are deleted or the table has changed.
    pub async fn splice(&self, files: &[ScanFile]) -> Result<Option<NewFile>> {
        let Some(first) = files.first().filter(|_| self.may_splice(files)) else { return Ok(None) };
        let Some(sample) = self.read(first, Read::default()).try_next().await? else {
            return Ok(None);
        };
        let mut encoder = FileEncoder::new(self, self.schema(), &sample, DataContentType::Data)?;
        encoder.expect_size(files.iter().map(|file| file.bytes() as usize).sum());
        let table = self.clone();
        let open = move |file| {
            let own = table.clone();
            table.env().spawn(async move { own.open(&file).await })
        };
        let mut opened = stream::iter(files.to_vec()).map(open).buffered(READS_AT_ONCE).boxed();
        let (mut parts, mut bytes, mut rows) = (Vec::new(), 0, 0);
        while let Some(open) = opened.try_next().await? {
            let columns = self.schema().as_struct().fields();
            if !encoder.is_like(open.footer()) || !open.fills(columns).is_empty() {
                return Ok(None);
            }
            for group in 0..open.footer().num_row_groups() {
                let part = Part { open: open.clone(), group };
                (bytes, rows) = (bytes + part.decoded_bytes(), rows + part.rows());
                if bytes > ROW_GROUP_BYTES || rows > ROW_GROUP_ROWS {
                    self.add_group(&mut encoder, std::mem::take(&mut parts)).await?;
                    (bytes, rows) = (part.decoded_bytes(), part.rows());
                }
                parts.push(part);
            }
        }
        self.add_group(&mut encoder, parts).await?;
        encoder.set_nan_counts(nan_counts(files));
        let partition = first.file().partition().clone();
        encoder.upload(self, first.spec_id(), partition, None).await.map(Some)
    }

    fn may_splice(&self, files: &[ScanFile]) -> bool {
        let is_whole = |file: &ScanFile| {
            file.deletes.is_empty()
                && !file.has_wide_rows()
                && file.spec_id() == self.metadata().default_partition_spec_id()
        };
        // Rows of format 3 take their lineage along, and a level that is set holds for packed files.
        !self.is_format_3()
            && self.property(settings::COMPRESSION_LEVEL).is_none_or(|level| level == "1")
            && files.iter().all(is_whole)
            && files.iter().map(ScanFile::rows).sum::<u64>()
                >= LEAST_ROWS_A_FILE * files.len() as u64
    }

    async fn add_group(&self, encoder: &mut FileEncoder, parts: Vec<Part>) -> Result<()> {
        let Some(first) = parts.first() else { return Ok(()) };
        let (fields, leaves) = (
            self.schema().as_struct().fields(),
            first.open.footer().file_metadata().schema_descr(),
        );
        let mut columns = vec![Some(Vec::new()); fields.len()];
        for leaf in 0..leaves.num_columns() {
            let chunks = parts.iter().map(|it| it.open.footer().row_group(it.group).column(leaf));
            let column = &mut columns[leaves.get_column_root_idx(leaf)];
            *column = column.take().filter(|_| Chunk::can_join(&Vec::from_iter(chunks)));
            column.iter_mut().for_each(|own_leaves| own_leaves.push(leaf));
        }
        let decoded = fields.iter().zip(&columns).filter(|(_, leaves)| leaves.is_none());
        let read = Read::columns(decoded.map(|(field, _)| &field.name));
        let (env, rows) = (self.env().clone(), parts.iter().map(Part::rows).sum());
        let decoded_bytes = parts.iter().map(Part::decoded_bytes).sum();
        let load = move |part: Part| env.spawn(part.load(read.clone()));
        let loaded: Vec<_> =
            stream::iter(parts).map(load).buffered(READS_AT_ONCE).boxed().try_collect().await?;

        let input = |(name, leaves): (&String, Option<Vec<usize>>)| {
            let joined = |leaf: usize| Chunk::join(loaded.iter().map(|(chunks, _)| &chunks[leaf]));
            let batches = loaded.iter().flat_map(|(_, batches)| batches);
            Ok(match leaves {
                Some(leaves) => {
                    ColumnInput::Encoded(leaves.into_iter().map(joined).collect::<Result<_>>()?)
                }
                None => ColumnInput::Values(batches.map(|batch| batch[name].clone()).collect()),
            })
        };
        let inputs = fields.iter().map(|field| &field.name).zip(columns).map(input);
        let inputs = inputs.collect::<Result<_>>()?;
        drop(loaded);
        encoder.add_columns(self.env(), inputs, rows, decoded_bytes).await
    }
}

impl Part {
    fn rows(&self) -> usize {
        self.open.footer().row_group(self.group).num_rows() as usize
    }

    /// Not less than its rows take in memory, whatever their dictionaries save.
    fn decoded_bytes(&self) -> usize {
        let chunks = self.open.footer().row_group(self.group).columns().iter();
        let sizes = chunks.map(|chunk| {
            let width = i64::from(chunk.column_descr().type_length().max(8));
            let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            chunk.uncompressed_size().max(text + width * chunk.num_values())
        });
        sizes.sum::<i64>() as usize
    }

    /// The chunk of each leaf, and what `read` gives, from one request.
    async fn load(self, read: Read) -> Result<(Vec<Chunk>, Vec<RecordBatch>)> {
        let (open, contents) = self.open.holding(self.group).await?;
        let described = open.footer().row_group(self.group).columns().iter().cloned();
        let chunks = contents.into_iter().zip(described);
        let chunks = chunks.map(|(content, metadata)| Chunk { content, metadata }).collect();
        if read.columns.as_ref().is_some_and(Vec::is_empty) {
            return Ok((chunks, Vec::new()));
        }
        let batches = open.read(&Read { row_groups: Some(vec![self.group]), ..read })?;
        Ok((chunks, batches.try_collect().await?))
    }
}

/// Of the columns for which every file has one.
fn nan_counts(files: &[ScanFile]) -> HashMap<i32, u64> {
    let of_all = |id: &i32| {
        let counts = files.iter().map(|file| file.file().nan_value_counts().get(id));
        Some((*id, counts.sum::<Option<u64>>()?))
    };
    files[0].file().nan_value_counts().keys().filter_map(of_all).collect()
}
