//! Splits a batch by the table's partition values.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{partition, take_record_batch};
use arrow::row::{RowConverter, SortField};
use frazil_base::{Context, Error, Result};
use iceberg::arrow::{PartitionValueCalculator, arrow_struct_to_literal};
use iceberg::spec::{Literal, Struct};

use crate::Table;

const FAILED: &str = "cannot compute a row's partition";

impl Table {
    /// The rows as a writer would store them, or the error that it would give.
    pub fn fit(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let batch = crate::schema::conform_batch(batch, self.schema())?;
        let spec = self.metadata().default_partition_spec();
        if !spec.is_unpartitioned() {
            let calculator = PartitionValueCalculator::try_new(spec, self.schema());
            calculator.and_then(|calculator| calculator.calculate(&batch)).or_invalid(FAILED)?;
        }
        Ok(batch)
    }
}

pub(super) fn split(table: &Table, batch: RecordBatch) -> Result<Vec<(Struct, RecordBatch)>> {
    let spec = table.metadata().default_partition_spec();
    if spec.is_unpartitioned() {
        return Ok(vec![(spec.fields().iter().map(|_| None).collect(), batch)]);
    }
    let calculator = PartitionValueCalculator::try_new(spec, table.schema()).or_invalid(FAILED)?;
    let values = calculator.calculate(&batch).or_invalid(FAILED)?;
    let value_of = |row: usize| {
        let literals = arrow_struct_to_literal(&values.slice(row, 1), calculator.partition_type());
        match literals.or_invalid(FAILED)?.pop().flatten() {
            Some(Literal::Struct(value)) => Ok(value),
            _ => Err(Error::internal(FAILED)),
        }
    };
    let columns = values.as_struct().columns();
    if partition(columns).or_internal(FAILED)?.len() == 1 {
        return Ok(vec![(value_of(0)?, batch)]);
    }

    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    let keys = RowConverter::new(fields).and_then(|converter| converter.convert_columns(columns));
    let keys = keys.or_internal(FAILED)?;
    let mut groups: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    for (row, key) in (0..).zip(keys.iter()) {
        groups.entry(key).or_default().push(row);
    }
    let take = |rows: Vec<u32>| {
        let value = value_of(rows[0] as usize)?;
        Ok((value, take_record_batch(&batch, &UInt32Array::from(rows)).or_internal(FAILED)?))
    };
    groups.into_values().map(take).collect()
}
