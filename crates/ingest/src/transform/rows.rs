//! What each step of a query gives.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use frazil_base::{Context, Result};

pub(crate) const UTC: &str = "+00:00";

/// Rows that passed the query, each with the input row that it came from.
pub(crate) struct Rows {
    pub batch: RecordBatch,
    pub input_rows: Vec<u32>,
}

/// A batch whose columns may all hold NULL.
pub(super) fn batch_of<'a>(
    columns: impl IntoIterator<Item = (&'a str, arrow::array::ArrayRef)>,
    rows: usize,
) -> Result<RecordBatch> {
    let described = columns
        .into_iter()
        .map(|(name, column)| (Field::new(name, column.data_type().clone(), true), column));
    let (fields, columns): (Vec<_>, Vec<_>) = described.unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
        .or_internal("cannot assemble rows")
}
