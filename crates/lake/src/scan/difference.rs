//! Reads any table by the difference of two snapshots. It needs both, but none between them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::datatypes::UInt64Type;
use arrow::error::ArrowError;
use frazil_base::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::{BatchStream, Read, ScanFile, encode_rows};
use crate::{Cursor, Table};

/// Some rows of a file: those listed, or else all that are not deleted.
#[derive(Clone, Debug)]
pub struct Slice {
    pub file: ScanFile,
    pub rows: Option<Arc<[u64]>>,
}

/// The old table, less `removed`, plus `added`, is the new one. A row that only moved to another
/// file is in both, until [`Difference::net`] takes it out.
#[derive(Clone)]
pub struct Difference {
    table: Table,
    pub removed: Vec<Slice>,
    pub added: Vec<Slice>,
}

impl Table {
    pub async fn changed_since(&self, cursor: &Cursor) -> Result<Difference> {
        self.check_same_table(cursor)?;
        let mut difference =
            Difference { table: self.clone(), removed: Vec::new(), added: Vec::new() };
        if cursor.snapshot == self.cursor().snapshot {
            return Ok(difference);
        }
        let mut before = BTreeMap::new();
        if let Some(id) = cursor.snapshot {
            let old = self.surviving(id).await?;
            let old = old.ok_or_else(|| self.history_lost("the snapshot last read has expired"))?;
            before
                .extend(old.files().await?.into_iter().map(|file| (file.path().to_owned(), file)));
        }
        for file in self.files().await? {
            match before.remove(file.path()) {
                None => difference.added.push(Slice { file, rows: None }),
                Some(old) if old.delete_paths() == file.delete_paths() => {}
                Some(old) => {
                    let (was, is) = futures::try_join!(
                        self.deleted_positions(&old),
                        self.deleted_positions(&file)
                    )?;
                    difference.removed.extend(Slice::listed(old, without(&is, &was)));
                    difference.added.extend(Slice::listed(file, without(&was, &is)));
                }
            }
        }
        difference.removed.extend(before.into_values().map(|file| Slice { file, rows: None }));
        Ok(difference)
    }
}

fn without(rows: &[u64], others: &[u64]) -> Vec<u64> {
    rows.iter().copied().filter(|row| others.binary_search(row).is_err()).collect()
}

impl Slice {
    fn listed(file: ScanFile, rows: Vec<u64>) -> Option<Self> {
        (!rows.is_empty()).then(|| Self { file, rows: Some(rows.into()) })
    }

    /// No fewer than there are.
    pub fn estimated_rows(&self) -> u64 {
        self.rows.as_ref().map_or(self.file.rows(), |rows| rows.len() as u64)
    }
}

/// A 128-bit digest of a row's values, the slice that it is in, and its position there.
type Fingerprint = ([u64; 2], u32, u32);

/// About 100 MB.
const FINGERPRINTS_A_PASS: u64 = 4_000_000;

impl Difference {
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The reader's place once it has this difference.
    pub fn end(&self) -> Cursor {
        self.table.cursor()
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    pub fn read_removed(&self, read: Read) -> BatchStream {
        self.read_all(self.removed.clone(), read)
    }

    pub fn read_added(&self, read: Read) -> BatchStream {
        self.read_all(self.added.clone(), read)
    }

    pub fn read_slice(&self, slice: &Slice, read: Read) -> BatchStream {
        self.table.read(&slice.file, Read { only: slice.rows.clone(), ..read })
    }

    fn read_all(&self, slices: Vec<Slice>, read: Read) -> BatchStream {
        let difference = self.clone();
        stream::iter(slices)
            .flat_map(move |slice| difference.read_slice(&slice, read.clone()))
            .boxed()
    }

    /// Without the rows that are equal on both sides.
    pub async fn net(self) -> Result<Self> {
        self.net_in_passes(FINGERPRINTS_A_PASS).await
    }

    /// Each pass reads both sides, and compares a part of the rows, chosen by their digests.
    pub(crate) async fn net_in_passes(self, rows_a_pass: u64) -> Result<Self> {
        if self.removed.is_empty() || self.added.is_empty() {
            return Ok(self);
        }
        let rows: u64 = self.removed.iter().chain(&self.added).map(Slice::estimated_rows).sum();
        let passes = rows.div_ceil(rows_a_pass);
        let (mut gone, mut new) = (Unmatched::of(&self.removed), Unmatched::of(&self.added));
        for pass in 0..passes {
            let removed = self.fingerprints(&self.removed, pass, passes).await?;
            let added = self.fingerprints(&self.added, pass, passes).await?;
            gone.add(&removed, &added);
            new.add(&added, &removed);
        }
        let (removed, added) = (gone.within(self.removed), new.within(self.added));
        Ok(Self { removed, added, table: self.table })
    }

    async fn fingerprints(
        &self,
        slices: &[Slice],
        pass: u64,
        passes: u64,
    ) -> Result<Vec<Fingerprint>> {
        let mut fingerprints = Vec::new();
        for (index, slice) in (0..).zip(slices) {
            let mut batches =
                self.read_slice(slice, Read { row_positions: true, ..Read::default() });
            while let Some(batch) = batches.try_next().await? {
                let all = fingerprint(batch, index).or_internal("cannot compare rows")?;
                fingerprints.extend(all.into_iter().filter(|it| it.0[0] % passes == pass));
            }
        }
        fingerprints.sort_unstable();
        Ok(fingerprints)
    }
}

fn fingerprint(mut batch: RecordBatch, slice: u32) -> Result<Vec<Fingerprint>, ArrowError> {
    let positions = batch.remove_column(batch.num_columns() - 1);
    let rows = encode_rows(batch.columns())?;
    let describe = |(row, position): (arrow::row::Row, &u64)| {
        let digest = [0u8, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            (half, row.as_ref()).hash(&mut hasher);
            hasher.finish()
        });
        (digest, slice, *position as u32)
    };
    Ok(rows.iter().zip(positions.as_primitive::<UInt64Type>().values()).map(describe).collect())
}

/// For each slice, a bit for each row of its file, and whether any row had its equal.
struct Unmatched(Vec<(BooleanBufferBuilder, bool)>);

impl Unmatched {
    fn of(slices: &[Slice]) -> Self {
        Self(slices.iter().map(|_| (BooleanBufferBuilder::new(0), false)).collect())
    }

    /// Marks the rows of `own` left over when each of `others` has cancelled one equal row.
    fn add(&mut self, own: &[Fingerprint], others: &[Fingerprint]) {
        let mut others = others.iter().peekable();
        for (digest, slice, position) in own {
            let ((rows, has_match), position) = (&mut self.0[*slice as usize], *position as usize);
            while others.next_if(|other| other.0 < *digest).is_some() {}
            if others.next_if(|other| other.0 == *digest).is_some() {
                *has_match = true;
            } else {
                rows.append_n((position + 1).saturating_sub(rows.len()), false);
                rows.set_bit(position, true);
            }
        }
    }

    fn within(self, slices: Vec<Slice>) -> Vec<Slice> {
        let left = |(slice, (mut rows, has_match)): (Slice, (BooleanBufferBuilder, bool))| {
            if !has_match {
                return (!rows.is_empty()).then_some(slice);
            }
            Slice::listed(slice.file, rows.finish().set_indices().map(|row| row as u64).collect())
        };
        slices.into_iter().zip(self.0).filter_map(left).collect()
    }
}
