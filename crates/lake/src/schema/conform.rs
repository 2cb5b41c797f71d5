//! Gives arrays the exact types of a table's columns. A value that does not fit is an error.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
    new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields};
use frazil_base::{Context, Error, Result};
use iceberg::spec::{NestedFieldRef, Schema, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::convert::without_values;
use super::{arrow_type, to_arrow};

/// How a field finds its values: rows about to be written go by name, stored ones by field id.
#[derive(Clone, Copy)]
pub(crate) enum Matching {
    Name,
    Id,
}

impl Matching {
    /// For each of `wanted`, its place in `among`.
    pub(crate) fn places(self, among: &Fields, wanted: &[NestedFieldRef]) -> Vec<Option<usize>> {
        // In reverse, so that the first of equal ones stays.
        let among = || among.iter().enumerate().rev();
        if matches!(self, Self::Id) {
            let ids: HashMap<_, _> =
                among().filter_map(|(at, it)| Some((field_id(it)?, at))).collect();
            if !ids.is_empty() {
                return wanted.iter().map(|field| ids.get(&field.id).copied()).collect();
            }
        }
        let exact: HashMap<_, _> = among().map(|(at, field)| (field.name(), at)).collect();
        let folded = LazyCell::new(|| -> HashMap<_, _> {
            among().map(|(at, field)| (field.name().to_lowercase(), at)).collect()
        });
        let place =
            |name: &String| exact.get(name).or_else(|| folded.get(&name.to_lowercase())).copied();
        wanted.iter().map(|field| place(&field.name)).collect()
    }
}

/// Of a column as a Parquet file gives it.
pub(crate) fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// The batch in the order and types of `schema`, by name. Columns that it lacks are NULL.
pub fn conform_batch(batch: &RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    let (rows, wanted) = (batch.num_rows(), schema.as_struct().fields());
    let columns = conform_columns(
        batch.schema_ref().fields(),
        batch.columns(),
        rows,
        wanted,
        Matching::Name,
    )?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(to_arrow(schema)?, columns, &options)
        .or_invalid("the rows do not fit the table")
}

pub(crate) fn conform_columns(
    fields: &Fields,
    columns: &[ArrayRef],
    rows: usize,
    wanted: &[NestedFieldRef],
    matching: Matching,
) -> Result<Vec<ArrayRef>> {
    let conform_one = |(field, place): (&NestedFieldRef, Option<usize>)| match place {
        Some(index) => conform(&columns[index], &field.field_type, matching)
            .map_err(|error| error.during(format_args!("column {}", field.name))),
        None => Ok(new_null_array(&arrow_type(&field.field_type)?, rows)),
    };
    wanted.iter().zip(matching.places(fields, wanted)).map(conform_one).collect()
}

fn conform(array: &ArrayRef, wanted: &Type, matching: Matching) -> Result<ArrayRef> {
    const MISFIT: &str = "a value does not fit";
    let target = arrow_type(wanted)?;
    if *array.data_type() == target {
        return Ok(array.clone());
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), wanted, &target) {
        _ if let Some(empty) = without_values(array, &target) => empty.or_invalid(MISFIT)?,
        (DataType::Struct(have), Type::Struct(parent), DataType::Struct(fields)) => {
            let (children, rows) = (array.as_struct().columns(), array.len());
            let children = conform_columns(have, children, rows, parent.fields(), matching)?;
            let parent = StructArray::try_new_with_length(fields.clone(), children, nulls, rows);
            Arc::new(parent.or_invalid(MISFIT)?)
        }
        (DataType::List(_), Type::List(list), DataType::List(element)) => {
            let have = array.as_list::<i32>();
            let values = conform(have.values(), &list.element_field.field_type, matching)?;
            let list = ListArray::try_new(element.clone(), have.offsets().clone(), values, nulls);
            Arc::new(list.or_invalid(MISFIT)?)
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), Type::List(_), _) => {
            let list = cast_with_options(array, &DataType::List(item.clone()), &strict);
            conform(&list.or_invalid(MISFIT)?, wanted, matching)?
        }
        (DataType::Map(..), Type::Map(map), DataType::Map(entry, _)) => {
            let DataType::Struct(pair) = entry.data_type() else {
                return Err(Error::internal("a map's entries are not pairs"));
            };
            let have = array.as_map();
            let keys = conform(have.keys(), &map.key_field.field_type, matching)?;
            let values = conform(have.values(), &map.value_field.field_type, matching)?;
            let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None);
            let (pairs, offsets) = (pairs.or_invalid(MISFIT)?, have.offsets().clone());
            let map = MapArray::try_new(entry.clone(), offsets, pairs, nulls, false);
            Arc::new(map.or_invalid(MISFIT)?)
        }
        _ => cast_with_options(array, &target, &strict).or_invalid(MISFIT)?,
    })
}
