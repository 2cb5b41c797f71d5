//! Reads JSON, CSV or Parquet off the runtime's threads, a chunk at a time.

use std::fs::File;
use std::io::{Read, Seek};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::Fields;
use frazil_base::{Context, Env, Error, Result};
use frazil_formats::files::{self, Conventions, Records};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use crate::chunk::{CHUNK_BYTES, MOST_CHUNK_BYTES, chunk_bytes, size_of_record};
use crate::route::Route;
use crate::source::Content;

const NOT_PARQUET: &str = "it is not readable as Parquet";
const MOST_ROWS: usize = 8192;

pub(super) struct FileReader {
    format: Format,
    /// How many records it has given.
    pub count: u64,
}

enum Format {
    /// With the CRC-32 and the length of the records so far.
    Text(Box<Records>, crc32fast::Hasher, u32),
    /// With the rows that the last call had no room for.
    Parquet(ParquetRecordBatchReader, Option<RecordBatch>),
}

impl FileReader {
    /// CSV by its name, and otherwise JSON.
    pub async fn of_text(file: File, name: &str, route: &Route, csv: Conventions) -> Result<Self> {
        let (is_csv, columns) = (files::is_csv(name), route.spec.value_fields());
        let rewound = move || {
            let again = file.try_clone().and_then(|mut again| again.rewind().map(|()| again));
            again.or_invalid("cannot read it")
        };
        let open = move || match is_csv {
            true => files::open_csv(rewound, &columns, csv),
            false => files::open_json(rewound()?),
        };
        let records = blocking(route.env(), open).await?;
        Ok(Self { format: Format::Text(records.into(), Default::default(), 0), count: 0 })
    }

    /// With the file's columns. `None` for any other format.
    pub fn of_parquet(mut file: &File) -> Result<Option<(Self, Fields)>> {
        let mut magic = Vec::new();
        file.rewind()
            .and_then(|()| file.take(4).read_to_end(&mut magic))
            .or_invalid("cannot read it")?;
        if magic != b"PAR1" {
            return Ok(None);
        }
        let file = file.try_clone().or_invalid("cannot read it")?;
        let builder = ParquetRecordBatchReaderBuilder::try_new(file).or_invalid(NOT_PARQUET)?;
        let widest = builder.metadata().row_groups().iter().map(row_bytes).fold(1, usize::max);
        let rows = (chunk_bytes(builder.schema().fields().len()) / widest).clamp(1, MOST_ROWS);
        let batches = builder.with_batch_size(rows).build().or_invalid(NOT_PARQUET)?;
        let columns = batches.schema().fields().clone();
        Ok(Some((Self { format: Format::Parquet(batches, None), count: 0 }, columns)))
    }

    /// Passes so many records, or all that there are.
    pub async fn skip(mut self, env: &Env, records: u64) -> Result<Self> {
        blocking(env, move || {
            while self.count < records && self.read((records - self.count) as usize)?.is_some() {}
            Ok(self)
        })
        .await
    }

    /// Gives nothing at the end.
    pub async fn next(mut self, env: &Env) -> Result<(Option<Content>, Self)> {
        blocking(env, move || Ok((self.read(usize::MAX)?, self))).await
    }

    fn read(&mut self, most: usize) -> Result<Option<Content>> {
        let (count, content) = match &mut self.format {
            Format::Text(all, crc, length) => {
                let (mut records, mut bytes) = (Vec::new(), 0);
                // Long records may be rows of many columns.
                let enough = |count: usize| if count < 64 { MOST_CHUNK_BYTES } else { CHUNK_BYTES };
                while bytes < enough(records.len()) && records.len() < most {
                    let Some(record) = all.next().transpose()? else { break };
                    let size = size_of_record(&record);
                    crc.update(record.value.as_deref().unwrap_or_default());
                    (*length, bytes) = (length.wrapping_add(size as u32), bytes + size + 1);
                    records.push(record);
                }
                (records.len(), Content::Unnumbered(records))
            }
            Format::Parquet(batches, left) => {
                let next = left.take().map(Ok).or_else(|| batches.next());
                let Some(rows) = next.transpose().or_invalid(NOT_PARQUET)? else { return Ok(None) };
                let count = rows.num_rows().min(most);
                *left =
                    (count < rows.num_rows()).then(|| rows.slice(count, rows.num_rows() - count));
                (count, Content::Rows(rows.slice(0, count)))
            }
        };
        self.count += count as u64;
        Ok((count > 0).then_some(content))
    }

    /// Of the text records so far.
    pub fn fingerprint(&self) -> Option<String> {
        let Format::Text(_, crc, length) = &self.format else { return None };
        Some(format!("{:08x}{length:08x}", crc.clone().finalize()))
    }

    pub fn unfinished_line(&self) -> Option<u64> {
        let Format::Text(records, ..) = &self.format else { return None };
        records.unfinished_line()
    }
}

/// What a row of the group takes in memory, where a dictionary no longer shortens it.
fn row_bytes(group: &RowGroupMetaData) -> usize {
    let bytes = |it: &ColumnChunkMetaData| {
        let plain = it.unencoded_byte_array_data_bytes().unwrap_or(0);
        plain.max(it.uncompressed_size()).max(it.num_values().saturating_mul(8))
    };
    let total = group.columns().iter().map(bytes).fold(0, i64::saturating_add);
    (total / group.num_rows().max(1)).max(0) as usize
}

/// Beside the threads that convert, which it keeps fed. With only one, there is no beside.
pub(super) async fn blocking<T: Send + 'static>(
    env: &Env,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match env.parallelism() {
        1 => env.compute(work).await,
        _ => tokio::task::spawn_blocking(work).await.or_invalid("the file is damaged")?,
    }
}

pub(super) fn check_conventions_apply<'a>(
    conventions: Conventions,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    if conventions == Conventions::default() || names.into_iter().any(files::is_csv) {
        return Ok(());
    }
    Err(Error::invalid("--decimal-separator and --date-order are for files named *.csv or *.tsv."))
}
