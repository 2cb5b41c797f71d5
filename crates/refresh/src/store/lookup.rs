//! Finds stored rows by value, and where they lie.
//!
//! Bounds rule out files and row groups. Of the rest one column is read, and whole rows only where
//! that column matches.

use std::slice;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Expr, ident, lit};
use datafusion::scalar::ScalarValue;
use frazil_base::{Context, Error, Result};
use frazil_lake::{OpenFile, Read, ScanFile, Table};
use frazil_query::scan::Pruner;
use futures::{StreamExt, TryStreamExt};

use super::rows::Bag;
use crate::execute::Executor;

/// A file this small is read whole at once.
const PROBE_ABOVE_ROWS: u64 = 10_000;

const FEW_VALUES: usize = 16;

pub(crate) struct Lookup<'a> {
    pub table: &'a Table,
    pub executor: &'a Executor,
    /// The columns to give. They include those of the key.
    pub columns: Vec<String>,
    pub key: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Found {
    pub rows: Vec<RecordBatch>,
    /// For each of `rows`: its file, and each row's position there. A file's batches are adjacent.
    pub places: Vec<(ScanFile, Vec<u64>)>,
}

impl Found {
    fn add(
        &mut self,
        file: &ScanFile,
        rows: &RecordBatch,
        positions: &[u64],
        wanted: &BooleanArray,
    ) -> Result<()> {
        if wanted.true_count() > 0 {
            self.rows.push(filter_record_batch(rows, wanted).or_internal("cannot select rows")?);
            self.places.push((
                file.clone(),
                wanted.values().set_indices().map(|row| positions[row]).collect(),
            ));
        }
        Ok(())
    }

    /// One of these rows for each in `wanted`.
    pub fn only(self, mut wanted: Bag) -> Result<Self> {
        let mut found = Self::default();
        for (rows, (file, positions)) in self.rows.iter().zip(&self.places) {
            found.add(file, rows, positions, &wanted.take(rows.columns())?)?;
        }
        Ok(found)
    }
}

fn row_count(batches: &[RecordBatch]) -> usize {
    batches.iter().map(RecordBatch::num_rows).sum()
}

impl Lookup<'_> {
    pub async fn everything(&self) -> Result<Found> {
        self.search(&[], None, |rows| Ok(vec![true; rows.num_rows()].into())).await
    }

    /// Every row with one of `keys`, which come in pieces of one array a key column.
    pub async fn with_keys(&self, keys: Vec<Vec<ArrayRef>>) -> Result<Found> {
        let bag = Bag::of(keys.iter().map(Vec::as_slice))?;
        let matches = |rows: &RecordBatch| {
            let columns = self.key.iter().filter_map(|name| rows.column_by_name(name).cloned());
            bag.contains(&columns.collect::<Vec<_>>())
        };
        self.search_for(&keys, matches).await
    }

    /// One stored row for each of `rows`. The key must be all columns.
    pub async fn each_of(&self, rows: &[RecordBatch]) -> Result<Found> {
        let keys: Vec<_> = rows.iter().map(|batch| batch.columns().to_vec()).collect();
        let mut bag = Bag::of_rows(rows)?;
        let found = self.search_for(&keys, |rows| bag.take(rows.columns())).await?;
        match row_count(&found.rows) == row_count(rows) {
            true => Ok(found),
            false => Err(Error::history_lost("it lacks rows that its inputs once gave")),
        }
    }

    async fn search_for(
        &self,
        keys: &[Vec<ArrayRef>],
        matches: impl FnMut(&RecordBatch) -> Result<BooleanArray> + Send,
    ) -> Result<Found> {
        if keys.iter().flatten().all(|column| column.is_empty()) {
            return Ok(Found::default());
        }
        let (mut ranges, mut probe) = (Vec::new(), None::<(&String, Bag)>);
        for (index, name) in self.key.iter().enumerate() {
            let pieces: Vec<&ArrayRef> = keys.iter().map(|piece| &piece[index]).collect();
            if pieces.iter().any(|piece| piece.data_type().is_nested()) {
                continue;
            }
            ranges.extend(covering(name, &pieces));
            let values = Bag::of(pieces.into_iter().map(slice::from_ref))?;
            if probe.as_ref().is_none_or(|(_, best)| values.distinct_rows() > best.distinct_rows())
            {
                probe = Some((name, values));
            }
        }
        self.search(&ranges, probe, matches).await
    }

    async fn search(
        &self,
        ranges: &[Expr],
        probe: Option<(&String, Bag)>,
        mut matches: impl FnMut(&RecordBatch) -> Result<BooleanArray> + Send,
    ) -> Result<Found> {
        let pruner = Pruner::new(self.table, ranges, &self.executor.state);
        let mut files = self.table.files().await?;
        pruner.retain_files(&mut files, |file| file);
        let (mut found, mut meter) = (Found::default(), self.executor.meter());
        let table = self.table.clone();
        let opening = futures::stream::iter(files).map(move |file| {
            let table = table.clone();
            async move { table.open(&file).await.map(|opened| (file, opened)) }
        });
        let mut opening = opening.buffered(8).boxed();
        while let Some((file, opened)) = opening.try_next().await? {
            let row_groups = Some(pruner.row_groups(&file, &opened));
            let mut read = Read { row_positions: true, row_groups, ..Read::columns(&self.columns) };
            if let Some((name, values)) = probe.as_ref().filter(|_| file.rows() > PROBE_ABOVE_ROWS)
            {
                let narrow = Read { columns: Some(vec![name.to_string()]), ..read.clone() };
                read.only = Some(candidates(&opened, &narrow, values).await?.into());
            }
            let mut batches = opened.read(&read)?;
            while let Some(batch) = batches.try_next().await? {
                let ((rows, positions), before) = (split_positions(batch), found.rows.len());
                found.add(&file, &rows, &positions, &matches(&rows)?)?;
                meter(found.rows[before..].iter().map(RecordBatch::get_array_memory_size).sum())?;
            }
        }
        Ok(found)
    }
}

fn split_positions(mut batch: RecordBatch) -> (RecordBatch, Vec<u64>) {
    let positions = batch.remove_column(batch.num_columns() - 1);
    (batch, positions.as_primitive::<UInt64Type>().values().to_vec())
}

/// The positions at which the one column of `read` has one of `values`.
async fn candidates(file: &OpenFile, read: &Read, values: &Bag) -> Result<Vec<u64>> {
    let (mut batches, mut found) = (file.read(read)?, Vec::new());
    while let Some(batch) = batches.try_next().await? {
        let (column, positions) = split_positions(batch);
        found.extend(
            values.contains(column.columns())?.values().set_indices().map(|row| positions[row]),
        );
    }
    Ok(found)
}

/// A condition on column `name` that every one of the values meets, and few others.
pub(crate) fn covering(name: &str, pieces: &[&ArrayRef]) -> Option<Expr> {
    let data_type = pieces.first()?.data_type();
    if data_type.is_floating() || data_type.is_nested() {
        return None;
    }
    let extreme = |mut extreme: Box<dyn Accumulator>| {
        pieces.iter().try_for_each(|piece| extreme.update_batch(slice::from_ref(*piece))).ok()?;
        extreme.evaluate().ok().map(lit)
    };
    let mut conditions: Vec<Expr> = match few_values(pieces) {
        Some(values) => values.into_iter().map(|value| ident(name).eq(lit(value))).collect(),
        None => {
            let lowest = extreme(Box::new(MinAccumulator::try_new(data_type).ok()?))?;
            let highest = extreme(Box::new(MaxAccumulator::try_new(data_type).ok()?))?;
            vec![ident(name).gt_eq(lowest).and(ident(name).lt_eq(highest))]
        }
    };
    if pieces.iter().any(|piece| piece.null_count() > 0) {
        conditions.push(ident(name).is_null());
    }
    conditions.into_iter().reduce(Expr::or)
}

/// The distinct values besides NULL, if they are few. One late row then does not widen a range.
fn few_values(pieces: &[&ArrayRef]) -> Option<Vec<ScalarValue>> {
    let mut values = Vec::new();
    for piece in pieces {
        for row in (0..piece.len()).filter(|row| piece.is_valid(*row)) {
            let value = ScalarValue::try_from_array(piece, row).ok()?;
            match values.contains(&value) {
                true => {}
                false if values.len() < FEW_VALUES => values.push(value),
                false => return None,
            }
        }
    }
    Some(values)
}
