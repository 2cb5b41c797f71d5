//! Compresses the pages of one column chunk, and describes it.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, EncodingMask, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use crate::write::chunks::Chunk;

pub(super) struct Pages {
    descriptor: ColumnDescPtr,
    level: i32,
    compressor: Compressor<'static>,
    content: TrackedWrite<Vec<u8>>,
    counts: Vec<PageEncodingStats>,
    dictionary_bytes: Option<usize>,
    uncompressed_bytes: usize,
    rows: usize,
}

impl Pages {
    pub fn new(descriptor: ColumnDescPtr, level: i32) -> Result<Self> {
        Ok(Self {
            descriptor,
            level,
            compressor: Compressor::new(level)?,
            content: TrackedWrite::new(Vec::new()),
            counts: Vec::new(),
            dictionary_bytes: None,
            uncompressed_bytes: 0,
            rows: 0,
        })
    }

    pub fn add_dictionary(&mut self, entries: usize, body: &[u8]) -> Result<()> {
        let (buf, num_values) = (self.compressor.compress(body)?.into(), entries as u32);
        let encoding = Encoding::PLAIN;
        self.add(Page::DictionaryPage { buf, num_values, encoding, is_sorted: false }, body)?;
        self.dictionary_bytes = Some(self.content.bytes_written());
        Ok(())
    }

    pub fn add_data(&mut self, rows: usize, encoding: Encoding, body: &[u8]) -> Result<()> {
        self.rows += rows;
        let page = Page::DataPage {
            buf: self.compressor.compress(body)?.into(),
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.add(page, body)
    }

    fn add(&mut self, page: Page, body: &[u8]) -> Result<()> {
        let (page_type, encoding) = (page.page_type(), page.encoding());
        match self.counts.last_mut().filter(|last| last.page_type == page_type) {
            Some(last) => last.count += 1,
            None => self.counts.push(PageEncodingStats { page_type, encoding, count: 1 }),
        }
        let page = CompressedPage::new(page, body.len());
        let written = SerializedPageWriter::new(&mut self.content).write_page(page)?;
        self.uncompressed_bytes += written.uncompressed_size;
        Ok(())
    }

    pub fn finish(self, statistics: Statistics, text_bytes: usize) -> Result<Chunk> {
        let content = Bytes::from(self.content.into_inner()?);
        let encodings = self.counts.iter().map(|it| &it.encoding).chain(&[Encoding::RLE]);
        let metadata = ColumnChunkMetaData::builder(self.descriptor)
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(self.level)?))
            .set_encodings_mask(EncodingMask::new_from_encodings(encodings))
            .set_page_encoding_stats(self.counts)
            .set_total_compressed_size(content.len() as i64)
            .set_total_uncompressed_size(self.uncompressed_bytes as i64)
            .set_num_values(self.rows as i64)
            .set_dictionary_page_offset(self.dictionary_bytes.map(|_| 0))
            .set_data_page_offset(self.dictionary_bytes.unwrap_or(0) as i64)
            .set_statistics(statistics)
            .set_unencoded_byte_array_data_bytes(Some(text_bytes as i64))
            .build()?;
        Ok(Chunk { content, metadata })
    }
}
