//! Batches by their bytes, since a row may have ten or ten million.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, UInt64Type};
use frazil_base::{Error, Result};

use crate::columns::ROW_POSITION;

/// What a batch should hold at most, unless it is a single row.
pub const BATCH_BYTES: usize = 8 << 20;

/// The memory that a batch keeps alive.
pub fn bytes_held(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.get_array_memory_size()).sum()
}

/// The bytes of a column's own values, even if it is a slice of a larger one.
pub fn bytes_of(column: &dyn Array) -> usize {
    column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size())
}

/// About the bytes of each row.
pub fn row_bytes(batch: &RecordBatch) -> Vec<usize> {
    let mut sizes = vec![0; batch.num_rows()];
    batch.columns().iter().for_each(|column| add_sizes(column, &mut sizes));
    sizes
}

fn add_sizes(column: &dyn Array, sizes: &mut [usize]) {
    let mut add_spans = |offsets: &[i32], items: Option<&dyn Array>| {
        let mut item_sizes = vec![0; items.map_or(0, |items| items.len())];
        items.inspect(|items| add_sizes(*items, &mut item_sizes));
        for (size, ends) in sizes.iter_mut().zip(offsets.windows(2)) {
            let span = ends[0] as usize..ends[1] as usize;
            *size += 4 + if items.is_some() { item_sizes[span].iter().sum() } else { span.len() };
        }
    };
    match column.data_type() {
        DataType::Utf8 => add_spans(column.as_string::<i32>().value_offsets(), None),
        DataType::Binary => add_spans(column.as_binary::<i32>().value_offsets(), None),
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            add_spans(lists.value_offsets(), Some(lists.values().as_ref()));
        }
        DataType::Map(..) => {
            add_spans(column.as_map().value_offsets(), Some(column.as_map().entries()));
        }
        DataType::Struct(_) => {
            column.as_struct().columns().iter().for_each(|child| add_sizes(child, sizes));
        }
        _ => {
            let each = bytes_of(column) / column.len().max(1);
            sizes.iter_mut().for_each(|size| *size += each);
        }
    }
}

/// Cuts a list of sizes into runs of at most `limit` bytes, or else of one item.
pub fn runs_within(limit: usize, sizes: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
    let (mut runs, mut bytes) = (Vec::<Range<usize>>::new(), 0);
    for (index, size) in sizes.into_iter().enumerate() {
        bytes += size;
        match runs.last_mut() {
            Some(run) if bytes <= limit => run.end += 1,
            _ => {
                runs.push(index..index + 1);
                bytes = size;
            }
        }
    }
    runs
}

pub fn columns_of(batch: &RecordBatch, names: &[String]) -> Result<Vec<ArrayRef>> {
    let column = |name: &String| batch.column_by_name(name).cloned().ok_or_else(|| damaged(name));
    names.iter().map(column).collect()
}

/// A column that Frazil keeps, as the array that it must be.
pub fn typed<A: Array + Clone + 'static>(batch: &RecordBatch, name: &str) -> Result<A> {
    let column = batch.column_by_name(name).and_then(|column| column.as_any().downcast_ref());
    column.cloned().ok_or_else(|| damaged(name))
}

/// Of a batch that was read with them.
pub fn row_positions(batch: &RecordBatch) -> Result<&[u64]> {
    let positions = batch.columns().last().and_then(|last| last.as_primitive_opt::<UInt64Type>());
    Ok(positions.ok_or_else(|| damaged(ROW_POSITION))?.values())
}

fn damaged(column: &str) -> Error {
    Error::needs_repair(format_args!(
        "column {column} is missing or has another type than Frazil gave it. Restore it."
    ))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, ListBuilder, StringBuilder};

    use super::*;

    #[test]
    fn a_wide_row_among_narrow_ones_gets_a_run_of_its_own() {
        let mut lists = ListBuilder::new(StringBuilder::new());
        for length in [5, 1, 1, 1000, 1] {
            lists.append_value([Some("x".repeat(length)), None]);
        }
        let columns: [(_, ArrayRef); 2] =
            [("n", Arc::new(Int64Array::from(vec![0; 5]))), ("texts", Arc::new(lists.finish()))];
        let sizes = row_bytes(&RecordBatch::try_from_iter(columns).unwrap().slice(1, 4));
        assert_eq!(sizes, [21, 21, 1020, 21]);
        assert_eq!(runs_within(100, sizes), [0..2, 2..3, 3..4]);
    }
}
