//! Rows that a reader got before a column of numbers or of empty lists was replaced by one of
//! another type, or before a column came with a default.
//!
//! Invariant: a row is retracted with the values that were sent, or the reader gets an error.

use arrow::array::{Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::Field;
use frazil_base::{Context, Error, Result};
use frazil_lake::schema::{conform_batch, is_numeric, refines};
use frazil_lake::{BatchStream, Cursor, Read, Slice, Table};
use futures::{StreamExt, stream};

/// The table as it was at `since`, if it had such a column. Fails if it had another that is gone.
pub(crate) fn earlier_version(table: &Table, since: &Cursor) -> Result<Option<Table>> {
    let Some(id) = since.snapshot else { return Ok(None) };
    let (old, mut is_retyped) = (table.at_snapshot(id)?, false);
    let is_number = |table: &Table, name: &str| {
        let is_number = |field: &Field| field.data_type().is_numeric() || is_numeric(field);
        table.arrow_schema().field_with_name(name).is_ok_and(is_number)
    };
    for field in old.schema().as_struct().fields() {
        if table.schema().field_by_id(field.id).is_none() {
            let are_numbers = is_number(&old, &field.name) && is_number(table, &field.name);
            if !are_numbers && !is_refined(&old, table, &field.name) {
                return Err(lost(table, &field.name, "was dropped or replaced"));
            }
            is_retyped = true;
        }
    }
    let is_new = |name: &String| {
        table.column(name).is_ok_and(|it| old.schema().field_by_id(it.id).is_none())
    };
    Ok((is_retyped || table.defaults().keys().any(is_new)).then_some(old))
}

/// A column of the same type, and another id, was dropped and added again.
fn is_refined(old: &Table, table: &Table, column: &str) -> bool {
    let [before, now] = [old, table].map(|it| it.arrow_schema().field_with_name(column).ok());
    let fields = old.column(column).ok().zip(table.column(column).ok());
    before != now && fields.is_some_and(|(old, new)| refines(new, old))
}

/// `slices` of `old`, in the columns of `table`.
pub(crate) fn read(old: Table, slices: Vec<Slice>, table: Table) -> BatchStream {
    let version = old.clone();
    let open =
        move |slice: Slice| version.read(&slice.file, Read { only: slice.rows, ..Read::default() });
    stream::iter(slices).flat_map(open).map(move |rows| convert(&rows?, &old, &table)).boxed()
}

fn convert(rows: &RecordBatch, old: &Table, table: &Table) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (field, values) in old.schema().as_struct().fields().iter().zip(rows.columns()) {
        if let Some(kept) = table.schema().field_by_id(field.id) {
            columns.push((&kept.name, values.clone()));
            continue;
        }
        if is_refined(old, table, &field.name) {
            columns.push((&field.name, values.clone()));
            continue;
        }
        let to = table.arrow_schema().field_with_name(&field.name).or_internal(table.name())?;
        let is_same = |new: &dyn Array| {
            cast(new, values.data_type()).is_ok_and(|back| back == values.clone())
        };
        let converted = cast(values, to.data_type()).ok().filter(|new| is_same(new.as_ref()));
        let misfit = "cannot hold a value that it had. Start the reader over, \
                      as with frazil consumers reset";
        columns.push((&field.name, converted.ok_or_else(|| lost(table, &field.name, misfit))?));
    }
    conform_batch(&RecordBatch::try_from_iter(columns).or_internal(table.name())?, table.schema())
}

fn lost(table: &Table, column: &str, cause: &str) -> Error {
    Error::history_lost(format_args!(
        "cannot go on reading table {}: its column {column} {cause}",
        table.name()
    ))
}
