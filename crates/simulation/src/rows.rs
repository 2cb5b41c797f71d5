//! Arrow batches as the model's rows.

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type};
use frazil_base::Offset;
use frazil_keyed::{Live, LiveScan};
use frazil_lake::columns::{OFFSET, PARTITION, SOURCE};
use futures::{StreamExt, TryStreamExt, stream};

use crate::entry::{Kind, Row};
use crate::topic::Topic;

pub fn integer(batch: &RecordBatch, column: &str, row: usize) -> Option<i64> {
    let values = batch.column_by_name(column)?.as_primitive_opt::<Int64Type>()?;
    values.is_valid(row).then(|| values.value(row))
}

pub async fn live_rows(live: &Live) -> Result<Vec<RecordBatch>> {
    let columns = (0..live.schema().fields().len()).collect();
    let scan = LiveScan { columns, partitions: 1, memory_bytes: 1 << 30, keep: None };
    Ok(stream::iter(live.scan(scan)).flatten().try_collect().await?)
}

pub fn rows_in(batches: &[RecordBatch], topic: &Topic) -> Result<Vec<Row>> {
    let places = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |at| (batch, at)));
    places.map(|(batch, index)| row_at(batch, index, topic)).collect()
}

fn row_at(batch: &RecordBatch, index: usize, topic: &Topic) -> Result<Row> {
    let serial = match integer(batch, "serial", index) {
        Some(serial) => serial as usize,
        // A delete has only its key, and a truncate nothing.
        None => {
            let offset = integer(batch, OFFSET, index).context("a row has lost its values")?;
            let source = batch[SOURCE].as_string::<i32>().value(index);
            let partition = batch[PARTITION].as_primitive::<Int32Type>().value(index);
            topic.find(source, partition, Offset(offset))?.row.serial
        }
    };
    let mut extra = None;
    for name in batch.schema_ref().fields().iter().map(|field| field.name()) {
        if let Some(value) = integer(batch, name, index).filter(|_| name.starts_with("extra")) {
            ensure!(value == serial as i64 && extra.is_none(), "row {serial} has {name} = {value}");
            extra = Some(name.clone());
        }
    }
    let large = batch.column_by_name("large").map(|column| column.as_string::<i32>());
    let large = large.filter(|column| column.is_valid(index)).map(|column| column.value(index));
    let large = large.map(|text| text.parse().context(text.to_owned())).transpose()?;
    let entry = topic.entries.get(serial).context("a row was never produced")?;
    let id = integer(batch, "id", index).or((entry.kind == Kind::Truncate).then_some(entry.row.id));
    Ok(Row { id: id.context("a row has lost its key")?, serial, extra, large })
}
