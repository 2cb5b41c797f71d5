//! Splits keys among tasks, and among the passes of a fold that does not fit in memory.
//!
//! Any split gives the same rows. One by ranges lets each task read only its part of the table's
//! keys, and write files that do not overlap those of the others.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use frazil_base::{Context, Result};
use frazil_lake::batches::columns_of;
use frazil_lake::{Key, KeyId, KeyIndex, Read, ScanFile, Table};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::changes::key_index;

const SAMPLES_A_RANGE: u64 = 256;

/// One of `count` parts of a range of keys, split by hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub index: u64,
    pub count: u64,
    range: Option<KeyRange>,
}

/// In ranks of keys, with both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct KeyRange {
    shared_bytes: usize,
    first: u64,
    last: u64,
}

impl Shard {
    pub fn all(count: u64) -> impl DoubleEndedIterator<Item = Self> {
        (0..count).map(move |index| Self { index, count, range: None })
    }

    /// Up to `count` shards with about as many of the rows of `files` each.
    pub async fn by_range(
        table: &Table,
        files: &[ScanFile],
        key: &[String],
        count: u64,
        memory_bytes: usize,
    ) -> Result<Vec<Self>> {
        let (mut index, mut sample) = (key_index(table, key)?, Vec::new());
        if count > 1 {
            let rows: u64 = files.iter().map(ScanFile::rows).sum();
            let step = (rows / count / SAMPLES_A_RANGE).max(1);
            let (read, mut next) = (Read::columns(key), 0);
            let whole = |_, batch: RecordBatch| Ok(batch);
            let mut batches =
                table.scan(files.to_vec(), memory_bytes, move |_, _| read.clone(), whole);
            while let Some(batch) = batches.try_next().await? {
                let rows = batch.num_rows() as u64;
                let chosen = UInt64Array::from_iter_values((next..rows).step_by(step as usize));
                next = next + chosen.len() as u64 * step - rows;
                let chosen =
                    take_record_batch(&batch, &chosen).or_internal("cannot sample keys")?;
                sample.extend(index.insert(&columns_of(&chosen, key)?)?);
            }
        }
        Ok(Self::splitting(&index, &sample, count))
    }

    /// By hash where the sample has too few distinct ranks.
    fn splitting(index: &KeyIndex, sample: &[KeyId], count: u64) -> Vec<Self> {
        let shared_bytes = index.shared_bytes();
        let by_number = index.map_keys(|key| key.rank(shared_bytes));
        let mut ranks = Vec::from_iter(sample.iter().map(|key| by_number[*key as usize]));
        ranks.sort_unstable();
        let cut = |part| ranks.get(part * ranks.len() / count as usize).copied().unwrap_or(0);
        let mut firsts = Vec::from_iter([0].into_iter().chain((1..count as usize).map(cut)));
        firsts.dedup();
        if count == 1 || firsts.len() as u64 <= count / 2 {
            return Self::all(count).collect();
        }
        let lasts = firsts[1..].iter().map(|next| next - 1).chain([u64::MAX]);
        let ranges =
            firsts.iter().zip(lasts).map(|(&first, last)| KeyRange { shared_bytes, first, last });
        ranges.map(|range| Self { index: 0, count: 1, range: Some(range) }).collect()
    }

    pub fn is_whole(self) -> bool {
        self.count == 1 && self.range.is_none()
    }

    /// True of exactly one among those that share all keys.
    pub fn is_first(self) -> bool {
        self.index == 0 && self.range.is_none_or(|range| range.first == 0)
    }

    pub fn halves(self) -> [Self; 2] {
        let count = self.count * 2;
        [self.index, self.index + self.count].map(|index| Self { index, count, ..self })
    }

    /// For each row, whether this holds its key.
    pub fn rows(self, index: &KeyIndex, key: &[ArrayRef]) -> Result<BooleanArray> {
        Ok(index.map_rows(key, |key| self.holds(key))?.into())
    }

    /// For each row, which of `all` holds its key. They are as [`Self::by_range`] gave them.
    pub fn holders(all: &[Self], index: &KeyIndex, key: &[ArrayRef]) -> Result<Vec<usize>> {
        index.map_rows(key, |key| match all[0].range {
            Some(KeyRange { shared_bytes, .. }) => {
                let rank = key.rank(shared_bytes);
                all.partition_point(|shard| shard.range.is_some_and(|range| range.last < rank))
            }
            None => (key.hash() % all[0].count) as usize,
        })
    }

    /// For each key number, whether this holds that key.
    pub fn keys(self, index: &KeyIndex) -> Vec<bool> {
        if self.is_whole() {
            vec![true; index.count()]
        } else {
            index.map_keys(|key| self.holds(key))
        }
    }

    fn holds(self, key: Key) -> bool {
        self.range.is_none_or(|it| (it.first..=it.last).contains(&key.rank(it.shared_bytes)))
            && (self.count == 1 || key.hash() % self.count == self.index)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Array, Int64Array, StringArray};
    use arrow::datatypes::DataType;

    use super::*;

    fn longs(values: &[i64]) -> ArrayRef {
        Arc::new(Int64Array::from(values.to_vec()))
    }

    #[test]
    fn every_key_is_in_one_shard_whether_asked_by_row_or_by_number() {
        let numbers: Vec<i64> = (0..100).collect();
        for columns in [vec![longs(&numbers)], vec![longs(&numbers), longs(&numbers)]] {
            let mut index = KeyIndex::new(vec![DataType::Int64; columns.len()]).unwrap();
            index.insert(&columns).unwrap();
            let mut total = 0;
            for shard in Shard::all(3).flat_map(Shard::halves) {
                let by_row = shard.rows(&index, &columns).unwrap();
                assert_eq!(by_row, BooleanArray::from(shard.keys(&index)));
                assert!(by_row.true_count() > 5);
                total += by_row.true_count();
            }
            assert_eq!(total, 100);
        }
    }

    #[test]
    fn ranges_are_even_and_in_order_and_hold_keys_that_the_sample_lacks() {
        let names = (0..1000).map(|number| format!("customer/2026/{number:04}"));
        let texts: ArrayRef = Arc::new(StringArray::from_iter_values(names));
        let other_texts = Arc::new(StringArray::from(vec![None, Some(""), Some("zebra")]));
        let other_longs = Arc::new(Int64Array::from(vec![None, Some(i64::MIN), Some(i64::MAX)]));
        let cases: [(ArrayRef, ArrayRef); 2] =
            [(longs(&Vec::from_iter(-500..500)), other_longs), (texts, other_texts)];
        for (keys, others) in cases {
            let mut index = KeyIndex::new(vec![keys.data_type().clone()]).unwrap();
            let sample = index.insert(&[keys]).unwrap();
            let (shards, others) = (Shard::splitting(&index, &sample, 4), [others]);
            let mut holders = [0; 3];
            let named = Shard::holders(&shards, &index, &others).unwrap();
            assert!((0..3).all(|row| shards[named[row]].rows(&index, &others).unwrap().value(row)));
            for (part, shard) in shards.iter().enumerate() {
                let expected = Vec::from_iter((0..1000).map(|number| number / 250 == part));
                assert_eq!((shard.keys(&index), shard.is_first()), (expected, part == 0));
                for half in shard.halves() {
                    let held = half.rows(&index, &others).unwrap();
                    (0..3).for_each(|row| holders[row] += i32::from(held.value(row)));
                }
            }
            assert_eq!(holders, [1; 3]);
        }
    }

    #[test]
    fn one_hot_key_is_split_by_hash() {
        let mut index = KeyIndex::new(vec![DataType::Int64]).unwrap();
        let sample = index.insert(&[longs(&[7; 100])]).unwrap();
        assert_eq!(Shard::splitting(&index, &sample, 4), Vec::from_iter(Shard::all(4)));
    }
}
