//! Encodes one row group of a top-level text column, where most of a writer's time goes.
//!
//! Parquet's own encoder compares every value with the bounds, even in a dictionary, and must be
//! told whether to build one before it has seen a row. The pages here are the same plain and
//! dictionary pages of version 1, which every engine reads.

mod dictionary;
mod pages;
mod runs;
mod statistics;
#[cfg(test)]
mod tests;

use std::ops::Range;

use arrow::array::{Array, StringArray};
use parquet::basic::Encoding;
use parquet::errors::Result;
use parquet::schema::types::ColumnDescPtr;

use self::dictionary::Dictionary;
use self::pages::Pages;
use self::statistics::Extremes;
use super::chunks::Chunk;

/// As far back as zstd looks at level 1.
const PAGE_BYTES: usize = 512 << 10;
const PAGE_ROWS: usize = 32 << 10;
const LENGTH_BYTES: usize = 4;

pub(super) struct TextColumn {
    pub descriptor: ColumnDescPtr,
    pub zstd_level: i32,
    pub longest_bound: Option<usize>,
}

impl TextColumn {
    pub fn encode(&self, arrays: &[&StringArray]) -> Result<Chunk> {
        let mut pages = Pages::new(self.descriptor.clone(), self.zstd_level)?;
        let (mut extremes, mut text_bytes) = (Extremes::default(), 0);
        let mut body = Vec::new();
        match Dictionary::of(arrays) {
            Some(dictionary) => {
                dictionary.entries.iter().for_each(|entry| extremes.include(entry));
                dictionary.entries.iter().for_each(|entry| write_plain(entry, &mut body));
                pages.add_dictionary(dictionary.entries.len(), &body)?;
                let last = dictionary.entries.len() as u32 - 1;
                let (width, mut rest) = (last.max(1).ilog2() as u8 + 1, &dictionary.indexes[..]);
                for page in paged(arrays, usize::MAX) {
                    let (rows, present) = self.begin(&page, &mut body);
                    let indexes;
                    (indexes, rest) = rest.split_at(present);
                    body.push(width);
                    runs::write(indexes, width, &mut body);
                    pages.add_data(rows, Encoding::RLE_DICTIONARY, &body)?;
                }
                text_bytes = dictionary.text_bytes;
            }
            None => {
                for page in paged(arrays, PAGE_BYTES) {
                    let (rows, _) = self.begin(&page, &mut body);
                    for (array, range) in page {
                        for row in range.filter(|row| array.is_valid(*row)) {
                            let value = array.value(row).as_bytes();
                            extremes.include(value);
                            text_bytes += value.len();
                            write_plain(value, &mut body);
                        }
                    }
                    pages.add_data(rows, Encoding::PLAIN, &body)?;
                }
            }
        }
        let nulls = arrays.iter().map(|array| array.null_count()).sum();
        pages.finish(extremes.statistics(nulls, self.longest_bound), text_bytes)
    }

    /// Starts `body` anew with which rows have a value. Gives how many rows, and how many values.
    fn begin(&self, page: &Page, body: &mut Vec<u8>) -> (usize, usize) {
        body.clear();
        let rows = page.iter().map(|(_, range)| range.len()).sum();
        if self.descriptor.max_def_level() == 0 {
            return (rows, rows);
        }
        body.extend([0; LENGTH_BYTES]);
        let mut present = rows;
        if page.iter().all(|(array, _)| array.null_count() == 0) {
            runs::write_repeated(1, rows, 1, body);
        } else {
            let mut levels = Vec::with_capacity(rows);
            for (array, range) in page {
                levels.extend(range.clone().map(|row| u32::from(array.is_valid(row))));
            }
            present = levels.iter().sum::<u32>() as usize;
            runs::write(&levels, 1, body);
        }
        let length = (body.len() - LENGTH_BYTES) as u32;
        body[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        (rows, present)
    }
}

/// Rows of several arrays.
type Page<'a> = Vec<(&'a StringArray, Range<usize>)>;

/// A page ends with the row that fills it.
fn paged<'a>(arrays: &[&'a StringArray], page_bytes: usize) -> Vec<Page<'a>> {
    let (mut pages, mut rows_left, mut bytes_left) = (Vec::<Page>::new(), 0, 0);
    for array in arrays {
        let mut start = 0;
        while start < array.len() {
            if rows_left == 0 || bytes_left == 0 {
                pages.push(Page::new());
                (rows_left, bytes_left) = (PAGE_ROWS, page_bytes);
            }
            let offsets = &array.value_offsets()[start..=array.len().min(start + rows_left)];
            let fitting = offsets.partition_point(|at| ((at - offsets[0]) as usize) < bytes_left);
            let rows = fitting.min(offsets.len() - 1);
            pages.last_mut().into_iter().for_each(|page| page.push((array, start..start + rows)));
            bytes_left = bytes_left.saturating_sub((offsets[rows] - offsets[0]) as usize);
            (start, rows_left) = (start + rows, rows_left - rows);
        }
    }
    pages
}

fn write_plain(value: &[u8], body: &mut Vec<u8>) {
    body.extend_from_slice(&(value.len() as u32).to_le_bytes());
    body.extend_from_slice(value);
}
