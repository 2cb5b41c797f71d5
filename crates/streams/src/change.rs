//! The shape of a batch of changes: `_op`, then the columns of the table that was read.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use frazil_base::{Context, Error, Result};
use frazil_lake::columns::OP;
use frazil_lake::{BatchStream, Read, ScanFile, Table};
use futures::{StreamExt, TryFutureExt};

/// For sorting or folding one step.
pub(crate) const MEMORY_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    /// Always followed, in the same batch, by its `UpdateAfter`.
    UpdateBefore,
    UpdateAfter,
    Delete,
    Truncate,
}

impl Op {
    const ALL: [Self; 6] = [
        Self::Insert,
        Self::Update,
        Self::UpdateBefore,
        Self::UpdateAfter,
        Self::Delete,
        Self::Truncate,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::UpdateBefore => "update_before",
            Self::UpdateAfter => "update_after",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        }
    }

    /// The operation of each row in a batch of changes.
    pub fn of_each(changes: &RecordBatch) -> Result<Vec<Self>> {
        let damaged = || Error::internal("a batch of changes does not begin with its operations");
        let names = changes.columns().first().and_then(|column| column.as_string_opt::<i32>());
        let parse = |name| Self::ALL.into_iter().find(|op| Some(op.as_str()) == name);
        names.ok_or_else(damaged)?.iter().map(|name| parse(name).ok_or_else(damaged)).collect()
    }
}

/// Where a step's rows come from, which decides how to read them.
#[derive(Clone)]
pub struct Origin {
    /// In a changelog, a delete has only its key, a truncate has no values, and the columns that
    /// `_unchanged` names are not NULL but as they were.
    pub table: Table,
    /// The rows are the table's contents, not changes to it.
    pub is_snapshot: bool,
}

/// The columns of a batch of changes to such rows.
pub(crate) fn schema_with_ops(rows: &Schema) -> SchemaRef {
    let mut fields = vec![Arc::new(Field::new(OP, DataType::Utf8, false))];
    fields.extend(rows.fields().iter().cloned());
    Arc::new(Schema::new(fields))
}

pub(crate) fn with_ops(rows: &RecordBatch, ops: impl Iterator<Item = Op>) -> Result<RecordBatch> {
    let ops: ArrayRef = Arc::new(StringArray::from_iter_values(ops.map(Op::as_str)));
    let columns = std::iter::once(ops).chain(rows.columns().iter().cloned()).collect();
    RecordBatch::try_new(schema_with_ops(&rows.schema()), columns)
        .or_internal("cannot mark changes")
}

/// Orders `rows`, which come from `files`, by the columns at `indexes`, rising.
pub(crate) fn sorted(
    rows: BatchStream,
    (table, files): (&Table, Vec<ScanFile>),
    schema: &SchemaRef,
    indexes: &[usize],
) -> BatchStream {
    let by: Vec<_> = indexes.iter().map(|index| (*index, SortOptions::default())).collect();
    let (table, schema) = (table.clone(), schema.clone());
    let sorted = async move {
        let batch_rows = table.rows_per_batch(&files, &Read::default()).await?;
        frazil_query::sorted(rows, &schema, &by, MEMORY_BYTES, batch_rows)
    };
    sorted.try_flatten_stream().boxed()
}

pub(crate) fn all_as(op: Op, rows: BatchStream) -> BatchStream {
    rows.map(move |rows| {
        let rows = rows?;
        with_ops(&rows, std::iter::repeat_n(op, rows.num_rows()))
    })
    .boxed()
}
