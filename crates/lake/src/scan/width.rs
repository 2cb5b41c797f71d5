//! Which files have wide rows, and how many such rows a batch may have.
//!
//! Manifests give only compressed sizes, and a megabyte can shrink to a hundred bytes. So the name of
//! a file with wide rows says how wide they are.

use frazil_base::Result;

use super::{Read, ScanFile};
use crate::Table;
use crate::batches::BATCH_BYTES;

/// A batch of the usual number of narrower rows does no harm.
const WIDE_ROW_BYTES: usize = 4 << 10;
const SUFFIX: &str = "-kb";
const FILES_SAMPLED: usize = 4;

/// What follows the id in the name of a data file.
pub(crate) fn width_suffix(row_bytes: usize) -> String {
    if row_bytes < WIDE_ROW_BYTES { String::new() } else { format!("{SUFFIX}{}", row_bytes >> 10) }
}

impl ScanFile {
    /// From metadata alone, which may tell too little of a file that has no width in its name.
    fn row_bytes(&self) -> usize {
        let named = self.path().strip_suffix(".parquet").and_then(|it| it.rsplit_once(SUFFIX));
        let named = named.and_then(|(_, kilobytes)| kilobytes.parse::<usize>().ok());
        let full_groups = self.file().split_offsets().map_or(0, |it| it.len().saturating_sub(1));
        let at_least =
            (self.bytes() as usize).saturating_sub(1 << 20).max(full_groups * BATCH_BYTES);
        named.map_or(at_least / self.rows().max(1) as usize, |it| it.saturating_mul(1 << 10))
    }

    pub fn has_wide_rows(&self) -> bool {
        self.row_bytes() >= WIDE_ROW_BYTES
    }

    /// About the memory that all its rows take if they are wide, and else 0.
    pub fn bytes_if_wide(&self) -> usize {
        if self.has_wide_rows() { self.row_bytes().saturating_mul(self.rows() as usize) } else { 0 }
    }
}

impl Table {
    /// How many of the rows that `read` gives of `files` may be put in one batch. `None` if they are
    /// too narrow or too few to matter, which mostly takes no request to tell.
    pub async fn rows_per_batch(&self, files: &[ScanFile], read: &Read) -> Result<Option<usize>> {
        let mut wide = Vec::from_iter(files.iter().filter(|file| file.has_wide_rows()));
        let bytes = wide.iter().map(|file| file.bytes_if_wide());
        if bytes.fold(0, usize::saturating_add) <= 2 * BATCH_BYTES {
            return Ok(None);
        }
        wide.sort_by_key(|file| std::cmp::Reverse(file.row_bytes()));
        let mut widest = 0;
        for file in wide.into_iter().take(FILES_SAMPLED) {
            widest = widest.max(self.open(file).await?.row_bytes(read)?);
        }
        Ok((widest >= WIDE_ROW_BYTES).then(|| (BATCH_BYTES / widest).max(1)))
    }
}
