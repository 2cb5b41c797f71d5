//! Builds one Parquet file in memory. The columns of a row group are encoded side by side, while
//! the caller gathers the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Fields, Float32Type, Float64Type};
use arrow::row::{RowConverter, SortField};
use frazil_base::{Computing, Context, Env, Result};
use futures::future::try_join_all;
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, PrimitiveType, SchemaRef, Struct,
};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::basic::{Compression, LogicalType, Type as PhysicalType, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type as ParquetType, TypePtr};

use super::chunks::Chunk;
use super::text::TextColumn;
use super::{NewFile, metrics};
use crate::batches::bytes_of;
use crate::scan::width_suffix;
use crate::{Table, settings};

const FAILED: &str = "cannot encode Parquet";
/// Below this, handing columns to other threads costs more than it saves.
const PARALLEL_BYTES: usize = 256 << 10;

pub(super) struct FileEncoder {
    schema: SchemaRef,
    content: DataContentType,
    file: SerializedFileWriter<Vec<u8>>,
    column_writers: ArrowRowGroupWriterFactory,
    fields: Fields,
    zstd_level: i32,
    nan_counts: HashMap<i32, u64>,
    /// The last row group, until it is settled.
    encoding: Vec<Computing<Vec<EncodedColumn>>>,
    unsettled_rows: usize,
    /// Sizes of rows as they were in memory.
    unsettled_bytes: usize,
    settled_bytes: usize,
    /// On average, in the row group where that is most.
    row_bytes: usize,
}

/// With the index of its top-level column.
type EncodedColumn = (usize, Chunks);

enum Chunks {
    Own(Vec<Chunk>),
    OfLibrary(Vec<ArrowColumnChunk>),
}

/// One top-level column of a row group.
pub(super) enum ColumnInput {
    Values(Vec<ArrayRef>),
    /// For each of its leaves.
    Encoded(Vec<Chunk>),
}

impl ColumnInput {
    fn values(&self) -> &[ArrayRef] {
        match self {
            Self::Values(arrays) => arrays,
            Self::Encoded(_) => &[],
        }
    }

    fn bytes_to_encode(&self) -> usize {
        self.values().iter().map(|array| bytes_of(array)).sum()
    }
}

/// A column, with a writer for each of its leaves.
struct ColumnWork {
    index: usize,
    field: FieldRef,
    input: ColumnInput,
    leaves: Vec<ArrowColumnWriter>,
    /// It takes their place.
    text: Option<TextColumn>,
}

impl FileEncoder {
    pub(super) fn new(
        table: &Table,
        schema: &SchemaRef,
        sample: &RecordBatch,
        content: DataContentType,
    ) -> Result<Self> {
        let with_ids = iceberg::arrow::schema_to_arrow_schema(schema).or_internal(FAILED)?;
        let converted = ArrowSchemaConverter::new().convert(&with_ids).or_internal(FAILED)?;
        let zstd_level = table.setting(settings::COMPRESSION_LEVEL).unwrap_or(1);
        let level = ZstdLevel::try_new(zstd_level).or_invalid(settings::COMPRESSION_LEVEL)?;
        // Readers match a delete file to its data file by the whole path.
        let longest_bound = (content == DataContentType::Data).then_some(64);
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(level))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_statistics_truncate_length(longest_bound)
            // Readers find pages by a column index, and there is none.
            .set_offset_index_disabled(true)
            .set_write_batch_size(8192);
        for (field, column) in sample.schema_ref().fields().iter().zip(sample.columns()) {
            if rarely_repeats(column) {
                properties =
                    properties.set_column_dictionary_enabled(field.name().as_str().into(), false);
            }
        }

        let root =
            as_iceberg_specifies(&converted.root_schema_ptr(), schema).or_internal(FAILED)?;
        let file = SerializedFileWriter::new(Vec::new(), root, Arc::new(properties.build()));
        let file = file.or_internal(FAILED)?;
        let column_writers = ArrowRowGroupWriterFactory::new(&file, sample.schema());
        Ok(Self {
            schema: schema.clone(),
            content,
            file,
            column_writers,
            fields: sample.schema_ref().fields().clone(),
            zstd_level,
            nan_counts: HashMap::new(),
            encoding: Vec::new(),
            row_bytes: 0,
            unsettled_rows: 0,
            unsettled_bytes: 0,
            settled_bytes: 0,
        })
    }

    /// Counts an unsettled row group as it was in memory.
    pub(super) fn size(&self) -> usize {
        self.file.bytes_written() + self.unsettled_bytes
    }

    /// Expects an unsettled row group to shrink as those before it did.
    pub(super) fn likely_size(&self) -> usize {
        let written = self.file.bytes_written();
        let unsettled = (self.unsettled_bytes * written).checked_div(self.settled_bytes);
        written + unsettled.unwrap_or(self.unsettled_bytes)
    }

    /// Spares the copies of a growing buffer. Pages that stay untouched take no memory.
    pub(super) fn expect_size(&mut self, bytes: usize) {
        let content = self.file.inner_mut();
        content.reserve(bytes.saturating_sub(content.len()));
    }

    pub(super) async fn add_row_group(
        &mut self,
        env: &Env,
        batches: Vec<RecordBatch>,
    ) -> Result<()> {
        if batches.is_empty() {
            return Ok(());
        }
        let values = |index| batches.iter().map(|batch| batch.column(index).clone()).collect();
        let columns = Vec::from_iter((0..self.fields.len()).map(values).map(ColumnInput::Values));
        let bytes = columns.iter().map(ColumnInput::bytes_to_encode).sum();
        let rows = batches.into_iter().map(|batch| batch.num_rows()).sum();
        self.add_columns(env, columns, rows, bytes).await
    }

    /// Adds a row group whose rows take `bytes` in memory.
    pub(super) async fn add_columns(
        &mut self,
        env: &Env,
        columns: Vec<ColumnInput>,
        rows: usize,
        bytes: usize,
    ) -> Result<()> {
        self.row_bytes = self.row_bytes.max(bytes / rows.max(1));
        let shares = spread(self.column_work(columns)?, env.parallelism());
        let encode = |share: Vec<ColumnWork>| {
            env.compute(|| {
                share
                    .into_iter()
                    .map(encode_column)
                    .collect::<Result<Vec<_>, _>>()
                    .or_internal(FAILED)
            })
        };
        // Started before the last group is awaited, so that no core idles while its slowest share ends.
        let shares = shares.into_iter().map(encode).collect();
        self.settle().await?;
        (self.encoding, self.unsettled_rows, self.unsettled_bytes) = (shares, rows, bytes);
        Ok(())
    }

    /// Waits until the last row group is in the file.
    pub(super) async fn settle(&mut self) -> Result<()> {
        if self.encoding.is_empty() {
            return Ok(());
        }
        let encoded = try_join_all(std::mem::take(&mut self.encoding)).await?;
        self.settled_bytes += std::mem::take(&mut self.unsettled_bytes);
        let mut columns: Vec<_> = encoded.into_iter().flatten().collect();
        columns.sort_by_key(|(index, _)| *index);

        let mut group = self.file.next_row_group().or_internal(FAILED)?;
        for (_, chunks) in columns {
            match chunks {
                Chunks::Own(chunks) => chunks
                    .into_iter()
                    .try_for_each(|chunk| chunk.append_to(&mut group, self.unsettled_rows)),
                Chunks::OfLibrary(chunks) => {
                    chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))
                }
            }
            .or_internal(FAILED)?;
        }
        group.close().or_internal(FAILED).map(drop)
    }

    /// Whether a file has the same columns, by name, id and type, and is by the same library.
    pub(super) fn is_like(&self, footer: &ParquetMetaData) -> bool {
        let (file, own) = (footer.file_metadata(), self.file.schema_descr().root_schema());
        file.schema().get_fields() == own.get_fields()
            && file.created_by().is_some_and(|name| name.starts_with("parquet-rs "))
    }

    /// For a file whose values were not all seen.
    pub(super) fn set_nan_counts(&mut self, counts: HashMap<i32, u64>) {
        self.nan_counts = counts;
    }

    fn column_work(&mut self, columns: Vec<ColumnInput>) -> Result<Vec<ColumnWork>> {
        let group = self.file.flushed_row_groups().len() + usize::from(!self.encoding.is_empty());
        let writers = self.column_writers.create_column_writers(group);
        let mut work: Vec<_> = (self.fields.iter().cloned().zip(columns).enumerate())
            .map(|(index, (field, input))| ColumnWork {
                index,
                field,
                input,
                leaves: Vec::new(),
                text: None,
            })
            .collect();
        for (leaf, writer) in writers.or_internal(FAILED)?.into_iter().enumerate() {
            let column = &mut work[self.file.schema_descr().get_column_root_idx(leaf)];
            if column.field.data_type() == &DataType::Utf8 {
                column.text = Some(TextColumn {
                    descriptor: self.file.schema_descr().column(leaf),
                    zstd_level: self.zstd_level,
                    longest_bound: self.file.properties().statistics_truncate_length(),
                });
            }
            column.leaves.push(writer);
        }
        for (column, field) in work.iter().zip(self.schema.as_struct().fields()) {
            if let Some(count) = column.input.values().iter().map(count_nans).sum::<Option<u64>>() {
                *self.nan_counts.entry(field.id).or_default() += count;
            }
        }
        Ok(work)
    }

    pub(super) async fn upload(
        mut self,
        table: &Table,
        spec_id: i32,
        partition: Struct,
        sort_order: Option<i32>,
    ) -> Result<NewFile> {
        self.settle().await?;
        let footer = self.file.finish().or_internal(FAILED)?;
        let content = std::mem::take(self.file.inner_mut());
        let suffix = match self.content {
            DataContentType::Data => width_suffix(self.row_bytes),
            _ => "-deletes".to_owned(),
        };
        let uri = table.uri(format_args!("data/{}{suffix}.parquet", table.env().uuid()));

        let mut file = DataFileBuilder::default();
        file.content(self.content)
            .file_path(uri)
            .file_format(DataFileFormat::Parquet)
            .file_size_in_bytes(content.len() as u64)
            .partition_spec_id(spec_id)
            .partition(partition);
        if let Some(sort_order) = sort_order {
            file.sort_order_id(sort_order);
        }
        metrics::describe(&mut file, &footer, &self.schema, self.nan_counts);
        table.put_file(file.build().or_internal(FAILED)?, spec_id, content).await
    }
}

/// Deals the columns, largest first, to the share that has least.
fn spread(columns: Vec<ColumnWork>, threads: usize) -> Vec<Vec<ColumnWork>> {
    let size = |column: &ColumnWork| column.input.bytes_to_encode();
    let mut sized: Vec<_> = columns.into_iter().map(|column| (size(&column), column)).collect();
    sized.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    let total: usize = sized.iter().map(|(bytes, _)| bytes).sum();
    let count = if total < PARALLEL_BYTES { 1 } else { threads };
    let mut shares: Vec<_> = (0..count).map(|_| (0, Vec::new())).collect();
    for (bytes, column) in sized {
        if let Some((load, share)) = shares.iter_mut().min_by_key(|(load, _)| *load) {
            *load += bytes;
            share.push(column);
        }
    }
    shares.into_iter().map(|(_, share)| share).collect()
}

fn encode_column(mut work: ColumnWork) -> Result<EncodedColumn, ParquetError> {
    let arrays = match work.input {
        ColumnInput::Values(arrays) => arrays,
        ColumnInput::Encoded(chunks) => return Ok((work.index, Chunks::Own(chunks))),
    };
    if let Some(text) = work.text {
        let arrays = Vec::from_iter(arrays.iter().map(|array| array.as_string()));
        return Ok((work.index, Chunks::Own(vec![text.encode(&arrays)?])));
    }
    for array in arrays {
        for (writer, leaf) in work.leaves.iter_mut().zip(compute_leaves(&work.field, &array)?) {
            writer.write(&leaf)?;
        }
    }
    let chunks = work.leaves.into_iter().map(ArrowColumnWriter::close).collect::<Result<_, _>>()?;
    Ok((work.index, Chunks::OfLibrary(chunks)))
}

/// Whether a dictionary would be built only to be thrown away, judged by the first rows.
fn rarely_repeats(column: &ArrayRef) -> bool {
    const SAMPLE_ROWS: usize = 512;
    let kind = column.data_type();
    if column.len() < SAMPLE_ROWS || kind.is_nested() || kind == &DataType::Utf8 {
        return false;
    }
    let sample = column.slice(0, SAMPLE_ROWS);
    let present = SAMPLE_ROWS - sample.null_count();
    let converter = RowConverter::new(vec![SortField::new(column.data_type().clone())]);
    converter
        .and_then(|converter| converter.convert_columns(&[sample]))
        .is_ok_and(|rows| rows.iter().collect::<HashSet<_>>().len() * 100 >= present * 97)
}

fn count_nans(column: &ArrayRef) -> Option<u64> {
    let count = match column.data_type() {
        DataType::Float32 => {
            column.as_primitive::<Float32Type>().iter().flatten().filter(|v| v.is_nan()).count()
        }
        DataType::Float64 => {
            column.as_primitive::<Float64Type>().iter().flatten().filter(|v| v.is_nan()).count()
        }
        _ => return None,
    };
    Some(count as u64)
}

/// Mends the two places where Arrow's Parquet types are not Iceberg's: UUID and one-digit decimals.
fn as_iceberg_specifies(node: &TypePtr, schema: &SchemaRef) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    let id = info.has_id().then(|| info.id());
    if node.is_group() {
        let children = node.get_fields().iter().map(|child| as_iceberg_specifies(child, schema));
        let mut group = ParquetType::group_type_builder(info.name())
            .with_fields(children.collect::<Result<_, _>>()?)
            .with_logical_type(info.logical_type_ref().cloned())
            .with_id(id);
        if info.has_repetition() {
            group = group.with_repetition(info.repetition());
        }
        return group.build().map(Arc::new);
    }
    let leaf = |physical| {
        ParquetType::primitive_type_builder(info.name(), physical)
            .with_repetition(info.repetition())
            .with_id(id)
    };
    let field = id.and_then(|id| schema.field_by_id(id));
    let mended = match field.and_then(|field| field.field_type.as_primitive_type()) {
        Some(PrimitiveType::Uuid) => leaf(PhysicalType::FIXED_LEN_BYTE_ARRAY)
            .with_length(16)
            .with_logical_type(Some(LogicalType::Uuid)),
        Some(PrimitiveType::Decimal { precision: 1, .. }) => leaf(PhysicalType::INT32)
            .with_logical_type(info.logical_type_ref().cloned())
            .with_precision(1)
            .with_scale(node.get_scale()),
        _ => return Ok(node.clone()),
    };
    mended.build().map(Arc::new)
}
