//! Rows that arrive as Arrow, from a table or a Parquet file.
//!
//! Invariant: a row comes out as the decoder would give it from its JSON. Where that is not plain
//! from the types, as for a value out of range or text in a number's column, the decoder reads it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
    new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, interleave_record_batch};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type, TimeUnit};
use arrow::row::{RowConverter, SortField};
use frazil_base::{Context, Result};

use crate::fault::excerpt;
use crate::name_index::NameIndex;
use crate::rules::Rules;
use crate::types::{
    Column, Origin, Type, arrow_fields, count_columns, map_entries, map_entry_fields,
};
use crate::values::{DAY, FIRST_INSTANT, LAST_INSTANT};
use crate::{Decoded, Shape};

pub struct TypedRows {
    rows: RecordBatch,
    doubtful: Vec<u32>,
    ignored_fields: BTreeSet<String>,
}

impl TypedRows {
    /// `None` if the decoder must read every row.
    pub(crate) fn of(rules: &Rules, shape: &Shape, given: &RecordBatch) -> Option<Self> {
        if rules.is_keyed || !rules.excluded.is_empty() {
            return None;
        }
        let mut taker = Taker { rules, ignored_fields: BTreeSet::new() };
        let (columns, doubtful) = taker.columns(&given.clone().into(), &shape.columns, "")?;
        // Only their JSON can tell whether large rows are past the limit.
        let sizes = columns.iter().map(|it| it.to_data().get_slice_memory_size().ok());
        let longest_json = 8 * sizes.sum::<Option<usize>>()? + 300 * count_columns(&shape.columns);
        let options = RecordBatchOptions::new().with_row_count(Some(given.num_rows()));
        let rows = RecordBatch::try_new_with_options(shape.schema(), columns, &options).ok()?;
        let (doubtful, ignored_fields) = (Vec::from_iter(doubtful), taker.ignored_fields);
        (longest_json <= rules.settings.max_record_bytes).then_some(Self {
            rows,
            doubtful,
            ignored_fields,
        })
    }

    /// The rows that the decoder must read.
    pub fn doubtful(&self) -> &[u32] {
        &self.doubtful
    }
}

impl Decoded {
    /// All the rows, if these were decoded from the doubtful ones of `typed`.
    pub fn joined_with(mut self, typed: Option<TypedRows>) -> Result<Self> {
        let Some(TypedRows { rows, doubtful, ignored_fields }) = typed else { return Ok(self) };
        self.ignored_fields.extend(ignored_fields);
        self.rejected.iter_mut().for_each(|(record, _)| *record = doubtful[*record as usize]);
        let decoded = std::mem::take(&mut self.record_of_row);
        let mut picks = Vec::with_capacity(rows.num_rows());
        for row in 0..rows.num_rows() as u32 {
            let pick = match doubtful.binary_search(&row) {
                Ok(index) => decoded.binary_search(&(index as u32)).ok().map(|at| (1, at)),
                Err(_) => Some((0, row as usize)),
            };
            picks.extend(pick);
            self.record_of_row.extend(pick.map(|_| row));
        }
        self.rows = match doubtful.is_empty() {
            true => rows,
            false => {
                interleave_record_batch(&[&rows, &self.rows], &picks).or_internal("joining rows")?
            }
        };
        Ok(self)
    }
}

struct Taker<'r> {
    rules: &'r Rules,
    ignored_fields: BTreeSet<String>,
}

impl Taker<'_> {
    /// With the rows in which a value is doubtful.
    fn columns(
        &mut self,
        given: &StructArray,
        wanted: &[Column],
        prefix: &str,
    ) -> Option<(Vec<ArrayRef>, BTreeSet<u32>)> {
        let names = NameIndex::of(given.fields().iter().map(|field| field.name()));
        let (mut columns, mut doubtful) = (Vec::new(), BTreeSet::new());
        let mut is_read = vec![false; given.num_columns()];
        for column in wanted {
            let index = match Vec::from_iter(names.loose(&column.field))[..] {
                [] if !column.required && column.default.is_none() => {
                    columns.push(new_null_array(&column.kind.arrow_type(), given.len()));
                    continue;
                }
                [index] if column.origin != Origin::Inferred && !is_read[index] => index,
                _ => return None,
            };
            let (values, path) = (given.column(index), format!("{prefix}{}.", column.name));
            let taken = self.values(values, &given.fields()[index], &column.kind, &path)?;
            if taken.null_count() > if column.required { 0 } else { values.logical_null_count() } {
                let nulls = values.logical_nulls();
                let is_due =
                    |row| column.required || nulls.as_ref().is_none_or(|it| it.is_valid(row));
                let lost = (0..given.len())
                    .filter(|&it| given.is_valid(it) && taken.is_null(it) && is_due(it));
                doubtful.extend(lost.map(|row| row as u32));
            }
            is_read[index] = true;
            columns.push(taken);
        }
        for (field, _) in given.fields().iter().zip(is_read).filter(|(_, is_read)| !is_read) {
            (!self.rules.evolves).then_some(())?;
            self.ignored_fields.insert(format!("{prefix}{}", excerpt(field.name())));
        }
        Some((columns, doubtful))
    }

    /// A doubtful value becomes NULL. One inside a nested value makes it `None`.
    fn values(
        &mut self,
        given: &ArrayRef,
        field: &Field,
        kind: &Type,
        path: &str,
    ) -> Option<ArrayRef> {
        let nulls = given.nulls().cloned();
        Some(match (given.data_type(), kind) {
            (DataType::Dictionary(_, plain), _) => {
                self.values(&cast(given, plain).ok()?, field, kind, path)?
            }
            (DataType::Struct(_), Type::Struct(wanted)) => {
                let (columns, doubtful) = self.columns(given.as_struct(), wanted, path)?;
                doubtful.is_empty().then_some(())?;
                Arc::new(StructArray::try_new(arrow_fields(wanted), columns, nulls).ok()?)
            }
            (DataType::LargeList(item), Type::List(_)) => {
                self.values(&cast(given, &DataType::List(item.clone())).ok()?, field, kind, path)?
            }
            (DataType::List(_), Type::List(item)) => {
                let list = given.as_list::<i32>();
                let items = self.elements(list.values(), list.offsets(), field, item, path)?;
                let element = Arc::new(item.arrow_field("element"));
                Arc::new(ListArray::try_new(element, from_zero(list.offsets()), items, nulls).ok()?)
            }
            (DataType::Map(..), Type::Map(key, value)) => {
                let (map, fields) = (given.as_map(), map_entry_fields(key, value));
                let keys = self.elements(map.keys(), map.offsets(), field, key, path)?;
                let values = self.elements(map.values(), map.offsets(), field, value, path)?;
                let ends = from_zero(map.offsets());
                has_distinct_keys(&keys, &ends)?.then_some(())?;
                let entries =
                    StructArray::try_new(fields.clone(), vec![keys, values], None).ok()?;
                Arc::new(MapArray::try_new(map_entries(fields), ends, entries, nulls, false).ok()?)
            }
            _ => scalars(given, field, kind)?,
        })
    }

    fn elements(
        &mut self,
        all: &ArrayRef,
        ends: &OffsetBuffer<i32>,
        field: &Field,
        kind: &Type,
        path: &str,
    ) -> Option<ArrayRef> {
        let given = all.slice(ends[0] as usize, (ends[ends.len() - 1] - ends[0]) as usize);
        let taken = self.values(&given, field, kind, path)?;
        (taken.logical_null_count() == given.logical_null_count()).then_some(taken)
    }
}

fn from_zero(ends: &OffsetBuffer<i32>) -> OffsetBuffer<i32> {
    OffsetBuffer::from_lengths(ends.lengths())
}

fn has_distinct_keys(keys: &ArrayRef, ends: &OffsetBuffer<i32>) -> Option<bool> {
    let converter = RowConverter::new(vec![SortField::new(keys.data_type().clone())]).ok()?;
    let keys = converter.convert_columns(std::slice::from_ref(keys)).ok()?;
    Some(ends.windows(2).all(|map| {
        let own = map[0] as usize..map[1] as usize;
        BTreeSet::from_iter(own.clone().map(|entry| keys.row(entry))).len() == own.len()
    }))
}

fn scalars(given: &ArrayRef, field: &Field, kind: &Type) -> Option<ArrayRef> {
    use DataType::*;
    let (have, wanted) = (given.data_type(), kind.arrow_type());
    // Times go by their count of microseconds, which must be whole and in range.
    let counted = |micros: &dyn Fn(i64) -> Option<i64>, range: std::ops::RangeInclusive<i64>| {
        let counts = cast(given, &Int64).ok()?;
        let micros = |count| micros(count).filter(|micros| range.contains(micros));
        cast(&counts.as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(micros), &wanted).ok()
    };
    let in_micros = |unit: &TimeUnit, count: i64| match unit {
        TimeUnit::Second => count.checked_mul(1_000_000),
        TimeUnit::Millisecond => count.checked_mul(1000),
        TimeUnit::Microsecond => Some(count),
        TimeUnit::Nanosecond => (count % 1000 == 0).then_some(count / 1000),
    };
    let is_exact = match (have, kind) {
        (Timestamp(unit, None), Type::Timestamp)
        | (Timestamp(unit, Some(_)), Type::TimestampTz) => {
            return counted(&|count| in_micros(unit, count), FIRST_INSTANT..=LAST_INSTANT);
        }
        (Time32(unit) | Time64(unit), Type::Time) => {
            return counted(&|it| in_micros(unit, it), 0..=DAY - 1);
        }
        (Date32, Type::Date) => return counted(&Some, FIRST_INSTANT / DAY..=LAST_INSTANT / DAY),
        (Decimal128(_, own), &Type::Decimal { precision, scale })
            if (0..=scale as i8).contains(own) =>
        {
            let scaled = cast(given, &wanted).ok()?;
            let scaled = scaled.as_primitive::<Decimal128Type>();
            return Some(Arc::new(
                scaled.null_if_overflow_precision(precision).with_data_type(wanted),
            ));
        }
        (_, Type::Unknown) if given.logical_null_count() == given.len() => {
            return Some(new_null_array(&wanted, given.len()));
        }
        (_, Type::Int | Type::Long | Type::Decimal { .. }) => have.is_integer(),
        (Utf8 | LargeUtf8 | Utf8View, Type::String) => true,
        (Binary | LargeBinary | BinaryView, Type::Binary) => true,
        (FixedSizeBinary(width), Type::Binary) => *width != 16,
        // Only what was stored as such a number is known to be in its plain notation.
        (Utf8, Type::Numeric) => field.metadata().get("doc").is_some_and(|doc| doc == "numeric"),
        _ => *have == wanted && !have.is_nested(),
    };
    is_exact.then(|| cast(given, &wanted).ok())?
}
