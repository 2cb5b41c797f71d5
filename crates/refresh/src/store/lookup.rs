//! Brings stored rows into memory by value, with where they lie.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, filter_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use frazil_base::{Context, Error, Result};
use frazil_lake::batches::{bytes_held, row_positions};
use frazil_lake::{KeyId, Locator, OpenFile, Read, ScanFile, Table};
use futures::TryStreamExt;

use super::rows::Bag;
use crate::execute::Executor;

const FAILED: &str = "cannot select rows";

pub(crate) struct Lookup<'a> {
    pub table: &'a Table,
    pub executor: &'a Executor,
    /// The columns to give. They include those of any key.
    pub columns: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Found {
    pub rows: Vec<RecordBatch>,
    /// For each of `rows`: its file, and each row's position there. A file's batches are adjacent.
    pub places: Vec<(ScanFile, Vec<u64>)>,
}

impl Found {
    pub fn count(&self) -> usize {
        self.rows.iter().map(RecordBatch::num_rows).sum()
    }

    /// Takes a batch with row positions, and returns the bytes that it now holds more.
    fn add(&mut self, file: &ScanFile, mut rows: RecordBatch) -> Result<usize> {
        if rows.num_rows() > 0 {
            self.places.push((file.clone(), row_positions(&rows)?.to_vec()));
            rows.remove_column(rows.num_columns() - 1);
            self.rows.push(rows.clone());
        }
        Ok(bytes_held(&rows))
    }

    /// One of these rows for each in `wanted`.
    pub fn only(self, mut wanted: Bag) -> Result<Vec<(ScanFile, Vec<u64>)>> {
        let mut places = Vec::new();
        for (rows, (file, positions)) in self.rows.iter().zip(self.places) {
            let taken = wanted.take(rows.columns())?;
            let positions = Vec::from_iter(taken.values().set_indices().map(|row| positions[row]));
            places.extend((!positions.is_empty()).then_some((file, positions)));
        }
        Ok(places)
    }
}

impl Lookup<'_> {
    pub async fn everything(&self) -> Result<Found> {
        let (mut found, mut meter) = (Found::default(), self.executor.meter());
        let (files, memory_bytes) = (self.table.files().await?, self.executor.held_bytes);
        let read = Read { row_positions: true, ..Read::columns(&self.columns) };
        let digest = |file, rows| Ok((file, rows));
        let mut batches =
            self.table.scan(files.clone(), memory_bytes, move |_, _| read.clone(), digest);
        while let Some((file, rows)) = batches.try_next().await? {
            meter(found.add(&files[file], rows)?)?;
        }
        Ok(found)
    }

    /// Every row with one of `keys`, which come in pieces of one array for each column of `key`.
    pub async fn with_keys(&self, key: &[String], keys: &[Vec<ArrayRef>]) -> Result<Found> {
        self.with_keys_from(key, keys, None).await
    }

    /// With a `floor`, only those whose time in that column is not below it.
    pub async fn with_keys_from(
        &self,
        key: &[String],
        keys: &[Vec<ArrayRef>],
        floor: Option<(&str, i64)>,
    ) -> Result<Found> {
        self.search(key, keys, floor, |_| true).await
    }

    /// Where one stored row lies for each of `rows`.
    pub async fn each_of(&self, rows: &[RecordBatch]) -> Result<Vec<(ScanFile, Vec<u64>)>> {
        let keys: Vec<_> = rows.iter().map(|batch| batch.columns().to_vec()).collect();
        let take_one = |left: &mut usize| left.checked_sub(1).map(|fewer| *left = fewer).is_some();
        let found = self.search(&self.columns, &keys, None, take_one).await?;
        match found.count() == rows.iter().map(RecordBatch::num_rows).sum::<usize>() {
            true => Ok(found.places),
            false => Err(Error::history_lost("it lacks rows that its inputs once gave")),
        }
    }

    /// `takes` decides about each row that matches, from how often its key was asked for.
    async fn search(
        &self,
        key: &[String],
        keys: &[Vec<ArrayRef>],
        floor: Option<(&str, i64)>,
        takes: impl Fn(&mut usize) -> bool,
    ) -> Result<Found> {
        let (mut found, mut meter) = (Found::default(), self.executor.meter());
        if keys.iter().flatten().all(|column| column.is_empty()) {
            return Ok(found);
        }
        let (locator, mut counts) = Locator::of_values(self.table, key, keys)?;
        let (files, read) = (self.table.files().await?, Read::columns(&self.columns));
        let matching = |file: usize, batch: RecordBatch, matches: Vec<(usize, KeyId)>| {
            let rows = UInt32Array::from_iter_values(matches.iter().map(|(row, _)| *row as u32));
            Ok((file, take_record_batch(&batch, &rows).or_internal(FAILED)?, matches))
        };
        let time = floor.map(|(name, _)| self.table.column(name).cloned()).transpose()?;
        let lowest = floor.map_or(i64::MIN, |(_, lowest)| lowest);
        let reaches =
            move |bounds: Option<(i64, i64)>| bounds.is_none_or(|(_, last)| last >= lowest);
        let numbered = files.iter().cloned().enumerate();
        let numbered =
            Vec::from_iter(numbered.filter(|(_, file)| {
                reaches(time.as_ref().and_then(|it| file.bounds(it).integers()))
            }));
        let choose = move |_: &ScanFile, open: &OpenFile| {
            let bounds =
                |group| time.as_ref().and_then(|it| open.group_bounds(group, it).integers());
            let groups = (0..open.row_groups().len()).filter(|group| reaches(bounds(*group)));
            Read { row_groups: Some(groups.collect()), ..read.clone() }
        };
        let mut batches = Arc::new(locator).scan(self.table, numbered, choose, matching);
        while let Some((file, rows, matches)) = batches.try_next().await? {
            let times = floor
                .map(|(name, _)| cast(&rows[name], &DataType::Int64))
                .transpose()
                .or_internal(FAILED)?;
            let times = times.as_ref().map(|it| it.as_primitive::<Int64Type>());
            let is_late_enough =
                |row: usize| times.is_none_or(|it| it.is_valid(row) && it.value(row) >= lowest);
            let taken = matches.iter().enumerate().map(|(row, (_, key))| {
                Some(is_late_enough(row) && takes(&mut counts[*key as usize]))
            });
            let rows = filter_record_batch(&rows, &BooleanArray::from_iter(taken));
            meter(found.add(&files[file], rows.or_internal(FAILED)?)?)?;
        }
        Ok(found)
    }
}
