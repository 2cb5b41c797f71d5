//! Finds rows by the values of some columns, and says where they lie.
//!
//! Bounds rule out files and row groups, and only the rest is read.

use std::slice;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use frazil_base::Result;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use iceberg::spec::NestedFieldRef;

use super::keys::{KeyId, KeyIndex, SortedKeys};
use super::{BatchStream, OpenFile, Read, ScanFile};
use crate::Table;
use crate::batches::{bytes_of, columns_of, row_positions};
use crate::schema::arrow_type;

/// A file this small is read whole at once.
const PROBE_ABOVE_ROWS: u64 = 10_000;
/// Longer values are not worth a second copy, and their bounds are cut short.
const BOUNDED_VALUE_BYTES: usize = 256;

/// A search for some keys.
pub struct Locator {
    key: Vec<String>,
    index: Arc<KeyIndex>,
    /// By the number of the key.
    wanted: Vec<bool>,
    /// The columns whose bounds are tested, each with the values that are sought in it.
    bounded: Vec<(String, Arc<SortedKeys>)>,
    /// A column that is read first, so that the others are read only where it matches.
    probe: Option<(String, KeyIndex)>,
}

impl Locator {
    /// For the keys of `index` that `sorted` has.
    pub fn new(key: &[String], index: Arc<KeyIndex>, sorted: Arc<SortedKeys>) -> Self {
        let mut wanted = vec![false; index.count()];
        sorted.ids.iter().for_each(|id| wanted[*id as usize] = true);
        let bounded = Vec::from_iter(key.first().cloned().zip(Some(sorted)));
        Self { key: key.to_vec(), index, wanted, bounded, probe: None }
    }

    /// For reading no columns but the key's. The keys come in pieces of one array a column.
    pub fn of_keys(table: &Table, key: &[String], pieces: &[Vec<ArrayRef>]) -> Result<Self> {
        let types = key.iter().map(|name| arrow_type(&table.column(name)?.field_type));
        let mut index = KeyIndex::new(types.collect::<Result<_>>()?)?;
        pieces.iter().try_for_each(|piece| index.insert(piece).map(drop))?;
        let sorted = Arc::new(index.sorted(|_| true)?);
        Ok(Self::new(key, Arc::new(index), sorted))
    }

    /// For each row, whether it has one of the keys.
    pub fn has(&self, key: &[ArrayRef]) -> Result<BooleanArray> {
        let mut has = vec![false; key.first().map_or(0, |column| column.len())];
        self.index.find(key)?.iter().for_each(|(row, id)| has[*row] = self.wanted[*id as usize]);
        Ok(has.into())
    }

    /// For keys that come in pieces of one array a column. It also tells how often each occurs.
    pub fn of_values(
        table: &Table,
        key: &[String],
        pieces: &[Vec<ArrayRef>],
    ) -> Result<(Self, Vec<usize>)> {
        let types = key.iter().map(|name| arrow_type(&table.column(name)?.field_type));
        let types = types.collect::<Result<Vec<_>>>()?;
        let (mut index, mut counts) = (KeyIndex::new(types.clone())?, Vec::new());
        for piece in pieces {
            let ids = index.insert(piece)?;
            counts.resize(index.count(), 0);
            ids.iter().for_each(|id| counts[*id as usize] += 1);
        }
        let (mut bounded, mut probe) = (Vec::new(), None::<(String, KeyIndex)>);
        for (column, (name, data_type)) in key.iter().zip(types).enumerate() {
            let arrays = pieces.iter().map(|piece| &piece[column]);
            let bytes: usize = arrays.clone().map(|array| bytes_of(array)).sum();
            if data_type.is_nested() || bytes > BOUNDED_VALUE_BYTES * counts.iter().sum::<usize>() {
                continue;
            }
            let mut values = KeyIndex::new(vec![data_type])?;
            for array in arrays {
                values.insert(slice::from_ref(array))?;
            }
            bounded.push((name.clone(), Arc::new(values.sorted(|_| true)?)));
            if probe.as_ref().is_none_or(|(_, best)| values.count() > best.count()) {
                probe = Some((name.clone(), values));
            }
        }
        let (key, wanted) = (key.to_vec(), vec![true; counts.len()]);
        Ok((Self { key, index: Arc::new(index), wanted, bounded, probe }, counts))
    }

    pub fn may_be_in(&self, table: &Table, file: &ScanFile) -> bool {
        self.index.count() > 0
            && self.tests(table).all(|(column, values)| values.may_be_within(&file.bounds(column)))
    }

    /// Whether a row group may hold one of the keys.
    pub fn may_be_in_group(&self, open: &OpenFile, group: usize) -> bool {
        let mut tests = self.tests(open.table());
        tests.all(|(column, values)| values.may_be_within(&open.group_bounds(group, column)))
    }

    fn tests<'a>(
        &'a self,
        table: &'a Table,
    ) -> impl Iterator<Item = (&'a NestedFieldRef, &'a SortedKeys)> {
        self.bounded.iter().filter_map(|(name, values)| Some((table.column(name).ok()?, &**values)))
    }

    /// Like [`Table::scan`], over files that the caller has numbered. `choose` must read the key.
    /// `digest` gets batches with row positions, and the rows in them that match, with their keys.
    pub fn scan<T: Send + 'static>(
        self: &Arc<Self>,
        table: &Table,
        files: impl IntoIterator<Item = (usize, ScanFile)>,
        choose: impl Fn(&ScanFile, &OpenFile) -> Read + Send + Sync + 'static,
        digest: impl Fn(usize, RecordBatch, Vec<(usize, KeyId)>) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let files = files.into_iter().filter(|(_, file)| self.may_be_in(table, file));
        let (numbers, files): (Vec<_>, Vec<_>) = files.unzip();
        let this = self.clone();
        let choose = move |file: &ScanFile, open: &OpenFile| {
            let read = choose(file, open);
            let mut groups = read.row_groups.unwrap_or((0..open.row_groups().len()).collect());
            groups.retain(|group| this.may_be_in_group(open, *group));
            Read { row_positions: true, row_groups: Some(groups), ..read }
        };
        let this = self.clone();
        let read = move |open, read| this.clone().read_candidates(open, read);
        let this = self.clone();
        let digest = move |file: usize, batch: RecordBatch| {
            let found = this.find(&batch)?;
            digest(numbers[file], batch, found)
        };
        table.scan_with(files, usize::MAX, choose, read, digest)
    }

    async fn read_candidates(self: Arc<Self>, open: OpenFile, read: Read) -> Result<BatchStream> {
        let is_large = |_: &_| open.row_groups().last().is_some_and(|it| it.end > PROBE_ABOVE_ROWS);
        let Some((name, values)) = self.probe.as_ref().filter(is_large) else {
            return open.read(&read);
        };
        let mut batches = open.read(&Read { columns: Some(vec![name.clone()]), ..read.clone() })?;
        let mut candidates = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let (found, positions) = (values.find(&batch.columns()[..1])?, row_positions(&batch)?);
            candidates.extend(found.iter().map(|(row, _)| positions[*row]));
        }
        open.read(&Read { only: Some(candidates.into()), ..read })
    }

    fn find(&self, batch: &RecordBatch) -> Result<Vec<(usize, KeyId)>> {
        let keys = columns_of(batch, &self.key)?;
        if let ([_], [(_, sorted)]) = (keys.as_slice(), self.bounded.as_slice())
            && let Some(found) = sorted.find_in_ascending(&keys)
        {
            return Ok(found);
        }
        let mut found = self.index.find(&keys)?;
        found.retain(|(_, key)| self.wanted[*key as usize]);
        Ok(found)
    }
}
