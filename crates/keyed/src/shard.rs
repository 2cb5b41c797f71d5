//! Splits keys among tasks, and among the passes of a fold that does not fit in memory.

use arrow::array::{ArrayRef, BooleanArray};
use frazil_base::Result;
use frazil_lake::KeyIndex;
use serde::{Deserialize, Serialize};

/// One of `count` parts of all keys, split by hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub index: u64,
    pub count: u64,
}

impl Shard {
    pub fn all(count: u64) -> impl DoubleEndedIterator<Item = Self> {
        (0..count).map(move |index| Self { index, count })
    }

    pub fn halves(self) -> [Self; 2] {
        [self.index, self.index + self.count].map(|index| Self { index, count: self.count * 2 })
    }

    /// For each row, whether this holds its key.
    pub fn rows(self, index: &KeyIndex, key: &[ArrayRef]) -> Result<BooleanArray> {
        Ok(self.holds(index.hashes(key)?).into())
    }

    /// For each key number, whether this holds that key.
    pub fn keys(self, index: &KeyIndex) -> Vec<bool> {
        if self.count == 1 {
            vec![true; index.count()]
        } else {
            self.holds(index.hashes_by_number())
        }
    }

    fn holds(self, hashes: Vec<u64>) -> Vec<bool> {
        hashes.into_iter().map(|hash| hash % self.count == self.index).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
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
}
