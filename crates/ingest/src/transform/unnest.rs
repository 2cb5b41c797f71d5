//! Makes a row of each item of some lists.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::logical_expr::Unnest;
use frazil_base::{Context, Error, Result};

use super::rows::{Rows, batch_of};

/// Each row repeats the other values of its record, so few bytes of input could fill any memory.
const MOST_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(super) struct Unnesting {
    /// The columns that are lists. Several go side by side, and the shorter end in NULLs.
    pub lists: Vec<usize>,
    /// Whether NULL in them all gives a row.
    keeps_null: bool,
}

impl Unnesting {
    /// `None` unless each of its columns is a list, taken one level down.
    pub fn of(plan: &Unnest) -> Option<Self> {
        let lists = Vec::from_iter(plan.list_type_columns.iter().map(|(index, _)| *index));
        let is_list = |index: &usize| {
            matches!(plan.input.schema().field(*index).data_type(), DataType::List(_))
        };
        let is_plain = plan.struct_type_columns.is_empty()
            && plan.list_type_columns.iter().all(|(index, list)| list.depth == 1 && is_list(index))
            && plan.schema.fields().len() == plan.input.schema().fields().len();
        is_plain.then_some(Self { lists, keeps_null: plan.options.preserve_nulls })
    }

    pub fn apply(&self, Rows { batch, input_rows }: Rows) -> Result<Rows> {
        let lists =
            Vec::from_iter(self.lists.iter().map(|index| batch.column(*index).as_list::<i32>()));
        let length = |row: usize| {
            let lengths = lists.iter().map(|it| match it.is_valid(row) {
                true => it.value_length(row) as usize,
                false => usize::from(self.keeps_null),
            });
            lengths.max().unwrap_or(0)
        };
        let count: usize = (0..batch.num_rows()).map(length).sum();
        let repeated = (0..batch.num_columns()).filter(|index| !self.lists.contains(index));
        let bytes =
            repeated.filter_map(|index| batch.column(index).to_data().get_slice_memory_size().ok());
        if count.saturating_mul(bytes.sum::<usize>() / batch.num_rows().max(1) + 8) > MOST_BYTES {
            return Err(Error::invalid(
                "UNNEST would make over 256 MB of the record. Select fewer columns before it",
            ));
        }
        let places = Vec::from_iter(
            (0..batch.num_rows()).flat_map(|row| (0..length(row)).map(move |item| (row, item))),
        );
        let rows = UInt32Array::from_iter_values(places.iter().map(|(row, _)| *row as u32));
        let column = |(index, values): (usize, &ArrayRef)| {
            let Some(list) = self.lists.contains(&index).then(|| values.as_list::<i32>()) else {
                return take(values, &rows, None);
            };
            let item = |&(row, item): &(usize, usize)| {
                let is_there = list.is_valid(row) && item < list.value_length(row) as usize;
                is_there.then(|| list.value_offsets()[row] as u32 + item as u32)
            };
            take(list.values(), &UInt32Array::from_iter(places.iter().map(item)), None)
        };
        let columns = batch.columns().iter().enumerate().map(column).collect::<Result<Vec<_>, _>>();
        let input_rows = places.iter().map(|(row, _)| input_rows[*row]).collect();
        Ok(Rows {
            batch: named_as(&batch, columns.or_invalid("cannot UNNEST")?, count)?,
            input_rows,
        })
    }
}

fn named_as(batch: &RecordBatch, columns: Vec<ArrayRef>, count: usize) -> Result<RecordBatch> {
    batch_of(batch.schema_ref().fields().iter().map(|it| it.name().as_str()).zip(columns), count)
}
