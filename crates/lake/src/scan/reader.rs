//! Reads a data file as the table's present columns, matched by field id, less its deleted rows.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, UInt64Array,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use frazil_base::{Context, Error, Result};
use futures::future::{BoxFuture, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use iceberg::spec::{NestedField, NestedFieldRef};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};

use super::{Bounds, ScanFile};
use crate::batches::BATCH_BYTES;
use crate::fills::Fill;
use crate::renames::with_present_names;
use crate::row_ids::{Inheritance, is_lineage};
use crate::schema::{Matching, arrow_field, conform_columns};
use crate::storage::Storage;
use crate::{Table, columns};

pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

const UNREADABLE: &str = "it does not read as Parquet";
const BATCH_ROWS: usize = 8192;
/// A file this small is fetched in one request, and a gap this small is read through.
const ONE_REQUEST_BYTES: u64 = 512 << 10;

#[derive(Clone, Debug, Default)]
pub struct Read {
    /// Top-level columns, in the order wanted. `None` reads all.
    pub columns: Option<Vec<String>>,
    /// Adds [`columns::ROW_POSITION`], a `UInt64`, as the last column.
    pub row_positions: bool,
    /// Reads only these row groups, given in rising order.
    pub row_groups: Option<Vec<usize>>,
    /// Reads only these rows, given in rising order.
    pub only: Option<Arc<[u64]>>,
    pub keep_deleted: bool,
}

impl Read {
    pub fn columns(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..Self::default() }
    }
}

/// A data file whose footer and deletes are loaded.
#[derive(Clone)]
pub struct OpenFile {
    table: Table,
    source: ParquetObject,
    footer: ArrowReaderMetadata,
    deleted: Arc<[u64]>,
    inheritance: Inheritance,
}

impl Table {
    pub async fn open(&self, file: &ScanFile) -> Result<OpenFile> {
        let footer = async {
            let (storage, uri) = (self.storage().clone(), file.path().to_owned());
            let held = match file.bytes() <= ONE_REQUEST_BYTES {
                true => Some((0, self.fetch(&uri).await?)),
                false => None,
            };
            let mut source = ParquetObject { storage, uri, size: file.bytes(), held };
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let footer = ArrowReaderMetadata::load_async(&mut source, options).await;
            let footer = footer.or_internal(UNREADABLE);
            Ok((source, footer.map_err(|error| self.damaged(file.path(), error))?))
        };
        let ((source, footer), deleted) = futures::try_join!(footer, self.deleted_positions(file))?;
        let (deleted, inheritance) = (deleted.into(), Inheritance::of(file));
        Ok(OpenFile { table: self.clone(), source, footer, deleted, inheritance })
    }

    /// Opens the file when the stream is first polled. Rows come in the file's order.
    pub fn read(&self, file: &ScanFile, read: Read) -> BatchStream {
        let (table, file) = (self.clone(), file.clone());
        stream::once(async move { table.open(&file).await?.read(&read) }).try_flatten().boxed()
    }

    /// The schema of the batches that `read` gives.
    pub fn read_schema(&self, read: &Read) -> Result<SchemaRef> {
        let mut fields =
            self.wanted(read)?.iter().map(|f| arrow_field(f)).collect::<Result<Vec<_>>>()?;
        if read.row_positions {
            fields.push(Field::new(columns::ROW_POSITION, DataType::UInt64, false));
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    /// A top-level column by its exact name.
    pub fn column(&self, name: &str) -> Result<&NestedFieldRef> {
        let missing = || Error::invalid(format_args!("table {} has no column {name}", self.name()));
        self.schema().as_struct().field_by_name(name).ok_or_else(missing)
    }

    fn wanted(&self, read: &Read) -> Result<Vec<NestedFieldRef>> {
        match &read.columns {
            Some(names) => names.iter().map(|name| self.column(name).cloned()).collect(),
            None => Ok(self.schema().as_struct().fields().to_vec()),
        }
    }
}

impl OpenFile {
    pub fn table(&self) -> &Table {
        &self.table
    }

    pub(crate) fn footer(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    /// This file with a row group in memory, and the bytes of that group's chunks.
    pub(crate) async fn holding(mut self, group: usize) -> Result<(Self, Vec<Bytes>)> {
        let chunks = self.footer().row_group(group).columns().iter().map(|it| it.byte_range());
        let ranges = Vec::from_iter(chunks.map(|(start, length)| start..start + length));
        let start = ranges.iter().map(|range| range.start).min().unwrap_or(0);
        let end = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        let content = self.source.fetch(start..end).await.or_internal(UNREADABLE);
        let content = content.map_err(|error| self.table.damaged(&self.source.uri, error))?;
        let cut =
            |it: Range<u64>| content.slice((it.start - start) as usize..(it.end - start) as usize);
        let chunks = ranges.into_iter().map(cut).collect();
        self.source.held = Some((start, content));
        Ok((self, chunks))
    }

    /// The row positions of each row group.
    pub fn row_groups(&self) -> Vec<Range<u64>> {
        let mut end = 0;
        let range = |rows: i64| {
            end += rows as u64;
            end - rows as u64..end
        };
        self.footer
            .metadata()
            .row_groups()
            .iter()
            .map(|group| group.num_rows())
            .map(range)
            .collect()
    }

    /// The bounds of a column in each row group.
    pub fn bounds(&self, column: &NestedField) -> Vec<Bounds> {
        let groups = 0..self.footer.metadata().num_row_groups();
        groups.map(|group| self.group_bounds(group, column)).collect()
    }

    pub fn group_bounds(&self, group: usize, column: &NestedField) -> Bounds {
        let leaf = self.footer.parquet_schema().columns().iter().position(|leaf| {
            let info = leaf.self_type().get_basic_info();
            info.has_id() && info.id() == column.id && leaf.max_rep_level() == 0
        });
        let group = self.footer.metadata().row_group(group);
        match leaf.zip(column.field_type.as_primitive_type()) {
            Some((leaf, kind)) => Bounds::of_chunk(group, leaf, kind),
            None => Bounds::unknown(group.num_rows() as u64),
        }
    }

    pub fn deleted_positions(&self) -> &[u64] {
        &self.deleted
    }

    /// Reads as if these rows, given in any order, were deleted too.
    pub fn without(self, rows: &[u64]) -> Self {
        let mut deleted = [&self.deleted, rows].concat();
        deleted.sort();
        deleted.dedup();
        Self { deleted: deleted.into(), ..self }
    }

    pub fn read(&self, read: &Read) -> Result<BatchStream> {
        let wanted = self.table.wanted(read)?;
        let fills = self.fills(&wanted);
        let projection = self.projection(&wanted);
        let plan = Plan::new(&self.row_groups(), read);
        let row_bytes = self.widest_group(&projection, plan.groups.iter().copied());
        let mut builder = ParquetRecordBatchStreamBuilder::new_with_metadata(
            self.source.clone(),
            self.footer.clone(),
        )
        .with_projection(projection)
        .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS))
        .with_row_groups(plan.groups);
        if let Some(selection) = plan.selection {
            builder = builder.with_row_selection(selection);
        }
        let (table, uri) = (self.table.clone(), self.source.uri.clone());
        let batches = builder.build().or_internal(format_args!("cannot read {uri}"))?;

        let mut finisher = Finisher {
            schema: self.table.read_schema(read)?,
            renamed: self.renamed_among_unchanged(&wanted),
            inheritance: wanted.iter().any(|it| is_lineage(it.id)).then_some(self.inheritance),
            wanted,
            fills,
            positions: plan.rows.into(),
            with_positions: read.row_positions,
            deleted: if read.keep_deleted { Arc::default() } else { self.deleted.clone() },
        };
        let batches = batches.map(move |batch| {
            finisher.finish(&batch.or_internal(UNREADABLE).map_err(|it| table.damaged(&uri, it))?)
        });
        Ok(batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed())
    }

    /// Those that this file needs, each with the index of its column.
    pub(crate) fn fills(&self, columns: &[NestedFieldRef]) -> Vec<(usize, Fill)> {
        let needed = |(index, column): (usize, &NestedFieldRef)| {
            let fill = self.table.fills().for_column(column)?;
            fill.applies_to(self.footer.schema().fields()).then(|| (index, fill.clone()))
        };
        columns.iter().enumerate().filter_map(needed).collect()
    }

    /// A change names the columns that it left out as they were called when it was written.
    fn renamed_among_unchanged(
        &self,
        columns: &[NestedFieldRef],
    ) -> Option<(usize, BTreeMap<String, String>)> {
        let index = columns.iter().position(|column| column.name == columns::UNCHANGED)?;
        Some((index, self.table.former_names())).filter(|(_, names)| !names.is_empty())
    }

    fn projection(&self, wanted: &[NestedFieldRef]) -> ProjectionMask {
        let (stored, fills) = (self.footer.schema().fields(), self.fills(wanted));
        let roots = Matching::Id.places(stored, wanted).into_iter().flatten();
        let roots = roots.chain(fills.iter().flat_map(|(_, fill)| fill.sources(stored)));
        ProjectionMask::roots(self.footer.parquet_schema(), roots)
    }

    /// The bytes of a row that `read` gives, on average in the row group where that is most.
    pub(super) fn row_bytes(&self, read: &Read) -> Result<usize> {
        let projection = self.projection(&self.table.wanted(read)?);
        Ok(self.widest_group(&projection, 0..self.footer.metadata().num_row_groups()))
    }

    fn widest_group(&self, leaves: &ProjectionMask, groups: impl Iterator<Item = usize>) -> usize {
        let row_bytes = |group| {
            let group = self.footer.metadata().row_group(group);
            let read = group.columns().iter().enumerate().filter(|it| leaves.leaf_included(it.0));
            // A dictionary stores once what a batch has in every row.
            let decoded = read.map(|(_, chunk)| {
                chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0))
            });
            decoded.sum::<i64>() / group.num_rows().max(1)
        };
        groups.map(row_bytes).fold(1, i64::max) as usize
    }
}

/// The row groups to decode, the rows to take from them, and those rows' positions in the file.
struct Plan {
    groups: Vec<usize>,
    selection: Option<RowSelection>,
    rows: Vec<Range<u64>>,
}

impl Plan {
    fn new(all_groups: &[Range<u64>], read: &Read) -> Self {
        let (mut groups, mut rows, mut selected, mut decoded) =
            (Vec::new(), Vec::new(), Vec::new(), 0);
        for (index, group) in all_groups.iter().enumerate() {
            if read.row_groups.as_ref().is_some_and(|wanted| wanted.binary_search(&index).is_err())
            {
                continue;
            }
            let runs = match &read.only {
                Some(only) => within(only, group)
                    .chunk_by(|a, b| a + 1 == *b)
                    .map(|run| run[0]..run[0] + run.len() as u64)
                    .collect(),
                None => vec![group.clone()],
            };
            if runs.is_empty() {
                continue;
            }
            let shift = |row: u64| (row - group.start + decoded) as usize;
            selected.extend(runs.iter().map(|run| shift(run.start)..shift(run.end)));
            decoded += group.end - group.start;
            groups.push(index);
            rows.extend(runs);
        }
        let select =
            || RowSelection::from_consecutive_ranges(selected.into_iter(), decoded as usize);
        Self { groups, selection: read.only.is_some().then(select), rows }
    }
}

fn within<'a>(sorted: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    let below = |limit: u64| sorted.partition_point(|row| *row < limit);
    &sorted[below(range.start)..below(range.end)]
}

struct Finisher {
    schema: SchemaRef,
    wanted: Vec<NestedFieldRef>,
    fills: Vec<(usize, Fill)>,
    renamed: Option<(usize, BTreeMap<String, String>)>,
    inheritance: Option<Inheritance>,
    /// Of the rows still to come.
    positions: VecDeque<Range<u64>>,
    with_positions: bool,
    deleted: Arc<[u64]>,
}

impl Finisher {
    fn finish(&mut self, stored: &RecordBatch) -> Result<RecordBatch> {
        let (fields, rows) = (stored.schema_ref().fields(), stored.num_rows());
        let mut columns =
            conform_columns(fields, stored.columns(), rows, &self.wanted, Matching::Id)?;
        for (index, fill) in &self.fills {
            columns[*index] = fill.values(&self.wanted[*index], stored, &columns[*index])?;
        }
        if let Some((index, names)) = &self.renamed {
            columns[*index] = with_present_names(&columns[*index], names);
        }
        let mut alive = None;
        if self.with_positions || !self.deleted.is_empty() || self.inheritance.is_some() {
            let positions = self.next_positions(rows);
            for (column, field) in columns.iter_mut().zip(&self.wanted) {
                if let Some(inheritance) = self.inheritance.filter(|_| is_lineage(field.id)) {
                    *column = inheritance.complete(field.id, column, &positions);
                }
            }
            alive = self.alive(&positions);
            if self.with_positions {
                columns.push(Arc::new(UInt64Array::from(positions)));
            }
        }
        const FAILED: &str = "a data file does not fit its table";
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options);
        match alive {
            Some(alive) => batch.and_then(|batch| filter_record_batch(&batch, &alive)),
            None => batch,
        }
        .or_internal(FAILED)
    }

    fn next_positions(&mut self, rows: usize) -> Vec<u64> {
        let mut positions = Vec::with_capacity(rows);
        while positions.len() < rows
            && let Some(run) = self.positions.pop_front()
        {
            let end = run.end.min(run.start + (rows - positions.len()) as u64);
            positions.extend(run.start..end);
            if end < run.end {
                self.positions.push_front(end..run.end);
            }
        }
        positions
    }

    fn alive(&self, positions: &[u64]) -> Option<BooleanArray> {
        let span = *positions.first()?..positions.last()? + 1;
        let deleted = Some(within(&self.deleted, &span)).filter(|deleted| !deleted.is_empty())?;
        let is_dense = span.end - span.start == positions.len() as u64;
        let mut alive = BooleanBufferBuilder::new(positions.len());
        alive.append_n(positions.len(), true);
        for row in deleted {
            let index = if is_dense {
                Ok((row - span.start) as usize)
            } else {
                positions.binary_search(row)
            };
            if let Ok(index) = index {
                alive.set_bit(index, false);
            }
        }
        Some(BooleanArray::new(alive.finish(), None))
    }
}

#[derive(Clone)]
struct ParquetObject {
    storage: Arc<dyn Storage>,
    uri: String,
    size: u64,
    /// A part that is in memory, after its offset.
    held: Option<(u64, Bytes)>,
}

impl ParquetObject {
    async fn fetch(&self, range: Range<u64>) -> parquet::errors::Result<Bytes> {
        let content = match &self.held {
            Some((start, held))
                if *start <= range.start && range.end <= start + held.len() as u64 =>
            {
                held.slice((range.start - start) as usize..(range.end - start) as usize)
            }
            _ => self
                .storage
                .get_range(&self.uri, range.clone())
                .await
                .map_err(|e| ParquetError::External(e.into()))?,
        };
        match content.len() as u64 == range.end - range.start {
            true => Ok(content),
            false => Err(ParquetError::EOF("the file is shorter than its table says".into())),
        }
    }
}

impl AsyncFileReader for ParquetObject {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        self.fetch(range).boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, parquet::errors::Result<Vec<Bytes>>> {
        let mut requests = ranges.clone();
        requests.sort_by_key(|range| range.start);
        requests.dedup_by(|next, kept| {
            let is_near = next.start <= kept.end + ONE_REQUEST_BYTES;
            if is_near {
                kept.end = kept.end.max(next.end);
            }
            is_near
        });
        async move {
            let fetches: Vec<_> = requests.iter().map(|range| self.fetch(range.clone())).collect();
            let contents = try_join_all(fetches).await?;
            let cut = |range: &Range<u64>| {
                let index = requests.partition_point(|request| request.start <= range.start) - 1;
                let start = requests[index].start;
                contents[index].slice((range.start - start) as usize..(range.end - start) as usize)
            };
            Ok(ranges.iter().map(cut).collect())
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, parquet::errors::Result<Arc<ParquetMetaData>>> {
        let size = self.size;
        // In full, since a chunk that is copied to another file takes them along.
        let counts_of_pages = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
        let reader = ParquetMetaDataReader::new()
            .with_prefetch_hint(Some(64 << 10))
            .with_metadata_options(Some(counts_of_pages));
        async move { reader.load_and_finish(self, size).await.map(Arc::new) }.boxed()
    }
}
