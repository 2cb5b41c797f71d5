//! Gives each key a small number, so that no one else need look at a key's columns. NULL equals NULL.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, FixedSizeBinaryArray, Int32Array, Int64Array,
    ListArray, StringArray, StructArray, new_empty_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::fast::RandomState;
use foldhash::quality;
use frazil_base::{Context, Result};
use iceberg::spec::{Datum, PrimitiveLiteral};

use super::Bounds;

/// Keys are numbered from 0, in the order first seen.
pub type KeyId = u32;

/// Walking two sorted lists side by side pays unless one is this many times the shorter.
const SPARSE: usize = 8;

pub struct KeyIndex {
    types: Vec<DataType>,
    converter: RowConverter,
    ids: Ids,
}

/// A lone integer column, the usual key, skips the row encoding.
enum Ids {
    Integers(HashMap<Option<i64>, KeyId, RandomState>),
    Rows(HashMap<Box<[u8]>, KeyId, RandomState>),
}

/// A key, as every process sees it.
#[derive(Clone, Copy)]
pub enum Key<'a> {
    Integer(Option<i64>),
    Encoded(&'a [u8]),
}

impl Key<'_> {
    pub fn hash(self) -> u64 {
        let hasher = quality::FixedState::with_seed(1);
        match self {
            Self::Integer(key) => hasher.hash_one(key),
            Self::Encoded(key) => hasher.hash_one(key),
        }
    }

    /// A number that never falls as keys rise, among those that start with the same `shared_bytes`.
    pub fn rank(self, shared_bytes: usize) -> u64 {
        match self {
            Self::Integer(key) => key.map_or(0, |key| key.abs_diff(i64::MIN)),
            Self::Encoded(key) => {
                let byte = |at| key.get(shared_bytes + at).copied().unwrap_or(0);
                u64::from_be_bytes(std::array::from_fn(byte))
            }
        }
    }
}

impl KeyIndex {
    pub fn new(types: Vec<DataType>) -> Result<Self> {
        let ids = match types.as_slice() {
            [DataType::Int32 | DataType::Int64] => Ids::Integers(HashMap::default()),
            _ => Ids::Rows(HashMap::default()),
        };
        let types =
            types.iter().map(|it| Ok(comparable(&new_empty_array(it))?.data_type().clone()));
        let types = types.collect::<Result<Vec<_>, ArrowError>>().or_internal("reading a key")?;
        Ok(Self { converter: converter(&types)?, types, ids })
    }

    pub fn count(&self) -> usize {
        match &self.ids {
            Ids::Integers(ids) => ids.len(),
            Ids::Rows(ids) => ids.len(),
        }
    }

    /// The number of each row's key. New keys get the next ones.
    pub fn insert(&mut self, columns: &[ArrayRef]) -> Result<Vec<KeyId>> {
        Ok(match &mut self.ids {
            Ids::Integers(ids) => {
                let number = |key| {
                    let next = ids.len() as KeyId;
                    *ids.entry(key).or_insert(next)
                };
                integers(&columns[0])?.iter().map(number).collect()
            }
            Ids::Rows(ids) => {
                let number = |key: arrow::row::Row| {
                    let next = ids.len() as KeyId;
                    *ids.entry(key.data().into()).or_insert(next)
                };
                encode(&self.converter, &self.types, columns)?.iter().map(number).collect()
            }
        })
    }

    /// The rows whose key is known, each with its key's number.
    pub fn find(&self, columns: &[ArrayRef]) -> Result<Vec<(usize, KeyId)>> {
        Ok(match &self.ids {
            Ids::Integers(ids) => integers(&columns[0])?
                .iter()
                .enumerate()
                .filter_map(|(row, key)| Some((row, *ids.get(&key)?)))
                .collect(),
            Ids::Rows(ids) => encode(&self.converter, &self.types, columns)?
                .iter()
                .enumerate()
                .filter_map(|(row, key)| Some((row, *ids.get(key.data())?)))
                .collect(),
        })
    }

    /// What `judge` makes of each row's key.
    pub fn map_rows<T>(&self, columns: &[ArrayRef], judge: impl Fn(Key) -> T) -> Result<Vec<T>> {
        Ok(match &self.ids {
            Ids::Integers(_) => {
                integers(&columns[0])?.iter().map(Key::Integer).map(judge).collect()
            }
            Ids::Rows(_) => {
                let keys = encode(&self.converter, &self.types, columns)?;
                keys.iter().map(|key| judge(Key::Encoded(key.data()))).collect()
            }
        })
    }

    /// The same by the number of the key.
    pub fn map_keys<T: Clone + Default>(&self, judge: impl Fn(Key) -> T) -> Vec<T> {
        let mut all = vec![T::default(); self.count()];
        match &self.ids {
            Ids::Integers(ids) => {
                ids.iter().for_each(|(key, &id)| all[id as usize] = judge(Key::Integer(*key)))
            }
            Ids::Rows(ids) => {
                ids.iter().for_each(|(key, &id)| all[id as usize] = judge(Key::Encoded(key)))
            }
        }
        all
    }

    /// How many leading bytes all its keys have in common.
    pub fn shared_bytes(&self) -> usize {
        let Ids::Rows(ids) = &self.ids else { return 0 };
        let ends = ids.keys().min().zip(ids.keys().max());
        ends.map_or(0, |(first, last)| first.iter().zip(last).take_while(|(a, b)| a == b).count())
    }

    /// The keys that `wanted` accepts, in ascending order.
    pub fn sorted(&self, wanted: impl Fn(KeyId) -> bool) -> Result<SortedKeys> {
        fn in_order<K: Ord + Clone, S>(
            ids: &HashMap<K, KeyId, S>,
            wanted: impl Fn(KeyId) -> bool,
        ) -> (Vec<K>, Vec<KeyId>) {
            let pairs = ids.iter().filter(|(_, id)| wanted(**id));
            let mut pairs: Vec<_> = pairs.map(|(key, &id)| (key.clone(), id)).collect();
            pairs.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            pairs.into_iter().unzip()
        }
        let (values, ids) = match &self.ids {
            Ids::Integers(ids) => {
                let (keys, ids) = in_order(ids, wanted);
                (Values::Integers(keys), ids)
            }
            Ids::Rows(ids) => {
                let (keys, ids) = in_order(ids, wanted);
                let first = self.types[..1].to_vec();
                (Values::Rows { keys, converter: converter(&first)?, first }, ids)
            }
        };
        Ok(SortedKeys { values, ids })
    }
}

pub struct SortedKeys {
    values: Values,
    pub ids: Vec<KeyId>,
}

enum Values {
    Integers(Vec<Option<i64>>),
    /// A key's encoding starts with the encoding of its first column.
    Rows {
        keys: Vec<Box<[u8]>>,
        first: Vec<DataType>,
        converter: RowConverter,
    },
}

impl SortedKeys {
    /// Like [`KeyIndex::find`] for a lone integer key that rises, as it does in the files that
    /// merges write. Unlike hashing, it reads memory in order. `None` for any other batch.
    pub(super) fn find_in_ascending(&self, columns: &[ArrayRef]) -> Option<Vec<(usize, KeyId)>> {
        let Values::Integers(keys) = &self.values else { return None };
        let column = integers(&columns[0]).ok().filter(|column| column.null_count() == 0)?;
        let rows = column.values();
        // No early exit, so that the compiler uses vector instructions.
        if !rows.iter().zip(rows.get(1..)?).fold(true, |rises, (a, b)| rises & (a < b)) {
            return None;
        }
        let first = keys.partition_point(|key| key.as_ref() < rows.first());
        let end = keys.partition_point(|key| key.as_ref() <= rows.last());
        let (keys, ids) = (&keys[first..end], &self.ids[first..end]);
        if keys.len() <= rows.len() / SPARSE {
            let found = |at: usize| Some((rows.binary_search(&keys[at]?).ok()?, ids[at]));
            return Some((0..keys.len()).filter_map(found).collect());
        } else if rows.len() < keys.len() / SPARSE {
            return None;
        }
        let (mut found, mut row, mut at) = (Vec::new(), 0, 0);
        while let (Some(stored), Some(Some(sought))) = (rows.get(row), keys.get(at)) {
            if stored == sought {
                found.push((row, ids[at]));
            }
            // Sums and not branches, since no predictor can guess which side is lower.
            (row, at) = (row + usize::from(stored <= sought), at + usize::from(sought <= stored));
        }
        Some(found)
    }

    /// Whether a file or a row group may hold one of the keys, by the bounds of their first column.
    pub(super) fn may_be_within(&self, bounds: &Bounds) -> bool {
        let has_null = match &self.values {
            Values::Integers(keys) => keys.first() == Some(&None),
            Values::Rows { keys, .. } => keys.first().is_some_and(|key| key.starts_with(&[0])),
        };
        if has_null && bounds.nulls != Some(0) {
            return true;
        } else if self.ids.is_empty() || bounds.nulls == Some(bounds.rows) {
            return false;
        }
        let is_within = || match &self.values {
            Values::Integers(keys) => {
                let (lower, upper) = bounds.integers()?;
                let next = keys.get(keys.partition_point(|key| *key < Some(lower)));
                Some(next.is_some_and(|key| *key <= Some(upper)))
            }
            Values::Rows { keys, first, converter } => {
                let encoded = |bound: &Option<Datum>| {
                    let value = as_array(bound.as_ref()?, &first[0])?;
                    Some(encode(converter, first, &[value]).ok()?.row(0).data().to_vec())
                };
                let (lower, upper) = (encoded(&bounds.lower)?, encoded(&bounds.upper)?);
                let next = keys.get(keys.partition_point(|key| **key < *lower));
                Some(next.is_some_and(|key| **key <= *upper || key.starts_with(&upper)))
            }
        };
        is_within().unwrap_or(true)
    }
}

/// `None` for the types whose bounds are not used.
fn as_array(bound: &Datum, data_type: &DataType) -> Option<ArrayRef> {
    let array: ArrayRef = match (bound.literal(), data_type) {
        (PrimitiveLiteral::Int(value), _) => Arc::new(Int32Array::from(vec![*value])),
        (PrimitiveLiteral::Long(value), _) => Arc::new(Int64Array::from(vec![*value])),
        (PrimitiveLiteral::String(text), _) => Arc::new(StringArray::from(vec![text.as_str()])),
        (PrimitiveLiteral::UInt128(uuid), _) => {
            Arc::new(FixedSizeBinaryArray::try_from_iter([uuid.to_be_bytes()].iter()).ok()?)
        }
        (PrimitiveLiteral::Int128(units), DataType::Decimal128(..)) => {
            Arc::new(Decimal128Array::from(vec![*units]).with_data_type(data_type.clone()))
        }
        _ => return None,
    };
    cast(&array, data_type).ok().filter(|array| array.is_valid(0))
}

fn converter(types: &[DataType]) -> Result<RowConverter> {
    RowConverter::new(types.iter().cloned().map(SortField::new).collect())
        .or_invalid("the key has a type that cannot be compared")
}

fn integers(column: &ArrayRef) -> Result<Int64Array> {
    let column = cast(column, &DataType::Int64).or_internal("reading a key")?;
    Ok(column.as_primitive::<Int64Type>().clone())
}

/// Casts first, since the table's key may be narrower than the changelog's.
fn encode(converter: &RowConverter, types: &[DataType], columns: &[ArrayRef]) -> Result<Rows> {
    let columns = columns.iter().zip(types).map(|(column, to)| cast(&comparable(column)?, to));
    let columns: Result<Vec<_>, _> = columns.collect();
    columns.and_then(|columns| converter.convert_columns(&columns)).or_internal("reading a key")
}

/// Rows as bytes that are equal exactly where the values are, among columns of the same types.
pub fn encode_rows(columns: &[ArrayRef]) -> Result<Rows, ArrowError> {
    let columns = columns.iter().map(comparable).collect::<Result<Vec<_>, _>>()?;
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    RowConverter::new(fields)?.convert_columns(&columns)
}

/// Arrow's row format has no maps, so they become lists of pairs.
fn comparable(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let nulls = column.nulls().cloned();
    let (offsets, items): (_, ArrayRef) = match column.data_type() {
        DataType::Map(..) => {
            (column.as_map().offsets(), Arc::new(column.as_map().entries().clone()))
        }
        DataType::List(_) => (column.as_list().offsets(), column.as_list::<i32>().values().clone()),
        DataType::Struct(_) => {
            let children = column
                .as_struct()
                .columns()
                .iter()
                .map(comparable)
                .collect::<Result<Vec<_>, _>>()?;
            let fields = children
                .iter()
                .map(|child| Field::new("", child.data_type().clone(), true))
                .collect();
            return Ok(Arc::new(StructArray::try_new_with_length(
                fields,
                children,
                nulls,
                column.len(),
            )?));
        }
        _ => return Ok(column.clone()),
    };
    let items = comparable(&items)?;
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets.clone(), items, nulls)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn longs(values: &[i64]) -> ArrayRef {
        Arc::new(Int64Array::from(values.to_vec()))
    }

    fn texts(values: &[&str]) -> ArrayRef {
        Arc::new(StringArray::from(values.to_vec()))
    }

    #[test]
    fn a_key_is_found_in_a_column_that_was_written_before_it_widened() {
        let mut index = KeyIndex::new(vec![DataType::Int64]).unwrap();
        assert_eq!(index.insert(&[longs(&[7, 9, 7])]).unwrap(), [0, 1, 0]);
        let narrow: ArrayRef = Arc::new(Int32Array::from(vec![1, 9]));
        assert_eq!(index.find(&[narrow]).unwrap(), [(1, 1)]);
    }

    #[test]
    fn the_search_in_ascending_rows_finds_what_the_index_finds() {
        let mut index = KeyIndex::new(vec![DataType::Int64]).unwrap();
        index.insert(&[longs(&[198, -4, 0, 7, 50, 200])]).unwrap();
        let keys = index.sorted(|_| true).unwrap();
        let even = [longs(&Vec::from_iter((0..200).step_by(2)))];
        assert_eq!(keys.find_in_ascending(&even), Some(vec![(0, 2), (25, 4), (99, 0)]));
        assert_eq!(index.find(&even).unwrap(), [(0, 2), (25, 4), (99, 0)]);
        for rows in [&[-9, -4, 1, 7, 49, 200][..], &[0, 50, 198, 199, 201], &[1, 2], &[200]] {
            let rows = [longs(rows)];
            assert_eq!(keys.find_in_ascending(&rows), Some(index.find(&rows).unwrap()));
        }
        for rows in [&[3, 2, 1, 0][..], &[0, 0, 1, 2], &[]] {
            assert_eq!(keys.find_in_ascending(&[longs(rows)]), None);
        }
    }

    #[test]
    fn bounds_of_the_first_column_include_both_ends() {
        let mut index = KeyIndex::new(vec![DataType::Utf8, DataType::Int64]).unwrap();
        index.insert(&[texts(&["m", "d"]), longs(&[1, 2])]).unwrap();
        let keys = index.sorted(|_| true).unwrap();
        assert_eq!(keys.ids, [1, 0]);
        let between = |lower, upper| {
            let (lower, upper) = (Some(Datum::string(lower)), Some(Datum::string(upper)));
            keys.may_be_within(&Bounds { lower, upper, nulls: Some(0), rows: 2 })
        };
        assert!(between("a", "d") && between("m", "z") && between("d", "d"));
        assert!(!between("da", "l") && !between("", "c") && !between("ma", "z"));
    }
}
