//! Rows in memory, compared by value. NULL equals NULL.

use std::collections::HashMap;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use frazil_base::{Context, Result};
use frazil_lake::encode_rows;

const FAILED: &str = "cannot compare rows";

/// How often each row occurs. It is only ever asked, never walked.
#[derive(Default)]
pub(crate) struct Bag(HashMap<Box<[u8]>, usize>);

impl Bag {
    pub fn of_rows(batches: &[RecordBatch]) -> Result<Self> {
        let mut bag = Self::default();
        for batch in batches {
            for row in &encode_rows(batch.columns()).or_internal(FAILED)? {
                *bag.0.entry(row.data().into()).or_default() += 1;
            }
        }
        Ok(bag)
    }

    /// Takes out one equal row for each of `columns`, and says for which there was one.
    pub fn take(&mut self, columns: &[ArrayRef]) -> Result<BooleanArray> {
        let take = |row: arrow::row::Row| {
            let count = self.0.get_mut(row.data()).filter(|count| **count > 0);
            count.map(|count| *count -= 1).is_some()
        };
        Ok(encode_rows(columns).or_internal(FAILED)?.iter().map(take).collect::<Vec<_>>().into())
    }
}

/// Each side without the rows that the other has as well.
pub(crate) fn cancel(
    added: &[RecordBatch],
    removed: &[RecordBatch],
) -> Result<(Vec<RecordBatch>, Vec<RecordBatch>)> {
    let without = |own: &[RecordBatch], others: &[RecordBatch]| {
        let mut others = Bag::of_rows(others)?;
        let rest = own.iter().map(|batch| {
            let is_own = arrow::compute::not(&others.take(batch.columns())?);
            is_own.and_then(|is_own| filter_record_batch(batch, &is_own)).or_internal(FAILED)
        });
        rest.collect::<Result<Vec<_>>>()
    };
    Ok((without(added, removed)?, without(removed, added)?))
}

pub(crate) fn renamed(batch: &RecordBatch, names: &[String]) -> Result<RecordBatch> {
    let columns = names.iter().zip(batch.columns()).map(|(name, it)| (name, it.clone(), true));
    RecordBatch::try_from_iter_with_nullable(columns).or_internal("cannot name a view's columns")
}
