//! The pages of one leaf column in one row group, already encoded and compressed.

use bytes::Bytes;
use frazil_base::{Context, Result};
use parquet::basic::{Compression, Encoding, EncodingMask, SortOrder, Type as PhysicalType};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::SerializedRowGroupWriter;

const PLAIN: [Encoding; 2] = [Encoding::PLAIN, Encoding::RLE];

#[derive(Clone)]
pub(super) struct Chunk {
    pub content: Bytes,
    /// Its offsets may be those of any file.
    pub metadata: ColumnChunkMetaData,
}

impl Chunk {
    /// Whether their pages, one after another, make a chunk whose statistics are known.
    pub fn can_join(chunks: &[&ColumnChunkMetaData]) -> bool {
        let is_plain = |chunk: &&ColumnChunkMetaData| {
            // The bytes of a large decimal are not in the order of its values.
            let is_decimal = chunk.column_type() == PhysicalType::FIXED_LEN_BYTE_ARRAY
                && chunk.column_descr().sort_order() == SortOrder::SIGNED;
            let is_known = |it: &Statistics| {
                let has_bounds = it.min_bytes_opt().and(it.max_bytes_opt()).is_some();
                it.null_count_opt()
                    .is_some_and(|nulls| has_bounds || nulls == chunk.num_values() as u64)
            };
            matches!(chunk.compression(), Compression::ZSTD(_))
                && chunk.dictionary_page_offset().is_none()
                && chunk.encodings().all(|encoding| PLAIN.contains(&encoding))
                && chunk.statistics().is_some_and(is_known)
                && !is_decimal
        };
        chunks.len() == 1 || chunks.iter().all(is_plain)
    }

    /// For those that [`Self::can_join`].
    pub fn join<'a>(chunks: impl Iterator<Item = &'a Self>) -> Result<Self> {
        let chunks = Vec::from_iter(chunks);
        if let [only] = chunks[..] {
            return Ok(only.clone());
        }
        let content = Vec::from_iter(chunks.iter().map(|chunk| &chunk.content[..])).concat();
        let described = || chunks.iter().map(|chunk| &chunk.metadata);
        let (first, all) = (&chunks[0].metadata, described().filter_map(|it| it.statistics()));
        let is_signed = first.column_descr().sort_order().is_signed();
        macro_rules! joined {
            ($($kind:ident),*) => {
                match first.statistics() {
                    $(Some(Statistics::$kind(_)) => Some(Statistics::$kind(
                        covering(all.filter_map(|it| match it {
                            Statistics::$kind(it) => Some(it),
                            _ => None,
                        }))
                        .with_backwards_compatible_min_max(is_signed),
                    )),)*
                    _ => None,
                }
            };
        }
        let mut metadata = ColumnChunkMetaData::builder(first.column_descr_ptr())
            .set_compression(first.compression())
            .set_encodings_mask(EncodingMask::new_from_encodings(PLAIN.iter()))
            .set_total_compressed_size(content.len() as i64)
            .set_total_uncompressed_size(described().map(|it| it.uncompressed_size()).sum())
            .set_num_values(described().map(|it| it.num_values()).sum())
            .set_unencoded_byte_array_data_bytes(
                described().map(|it| it.unencoded_byte_array_data_bytes()).sum(),
            );
        let statistics =
            joined!(Boolean, Int32, Int64, Float, Double, ByteArray, FixedLenByteArray);
        if let Some(statistics) = statistics {
            metadata = metadata.set_statistics(statistics);
        }
        let metadata = metadata.build().or_internal("cannot join pages")?;
        Ok(Self { content: content.into(), metadata })
    }

    pub fn append_to(
        self,
        group: &mut SerializedRowGroupWriter<Vec<u8>>,
        rows: usize,
    ) -> Result<(), ParquetError> {
        let Self { content, metadata } = self;
        let data_offset = metadata.data_page_offset() - metadata.byte_range().0 as i64;
        let dictionary_offset = metadata.dictionary_page_offset().map(|_| 0);
        let metadata = metadata.into_builder().set_dictionary_page_offset(dictionary_offset);
        let closed = ColumnCloseResult {
            bytes_written: content.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.set_data_page_offset(data_offset).build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        group.append_column(&content, closed)
    }
}

fn covering<'a, T: PartialOrd + Clone + 'a>(
    all: impl Iterator<Item = &'a ValueStatistics<T>> + Clone,
) -> ValueStatistics<T> {
    let lower = all.clone().filter_map(|it| Some((it.min_opt()?, it.min_is_exact())));
    let upper = all.clone().filter_map(|it| Some((it.max_opt()?, it.max_is_exact())));
    let (lower, is_least) = lower.reduce(|a, b| if b.0 < a.0 { b } else { a }).unzip();
    let (upper, is_greatest) = upper.reduce(|a, b| if b.0 > a.0 { b } else { a }).unzip();
    let nulls = all.map(|it| it.null_count_opt()).sum();
    ValueStatistics::new(lower.cloned(), upper.cloned(), None, nulls, false)
        .with_min_is_exact(is_least == Some(true))
        .with_max_is_exact(is_greatest == Some(true))
}
