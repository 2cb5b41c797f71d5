//! Changes of append tables and changelogs, which are read by position.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type, TimestampMicrosecondType};
use frazil_base::{Context, Error, Offset, Result};
use frazil_lake::columns::{INGESTED_AT, OFFSET, OP, ORIGIN, PARTITION, SOURCE, VERSION};
use frazil_lake::{Appended, BatchStream, Cursor, Offsets, Read, Table, TableKind};
use futures::{StreamExt, TryStreamExt};

use crate::change::{Op, all_as, sorted, with_ops};

/// Files are partitioned, packed and sorted by other columns, so the order is restored here.
pub(crate) fn changes(appended: &Appended) -> Result<BatchStream> {
    let table = appended.table();
    let in_order_of = |names: &[&str]| {
        let index = |name: &&str| table.arrow_schema().index_of(name).or_internal(table.name());
        let indexes = names.iter().map(index).collect::<Result<Vec<_>>>()?;
        let (rows, files) = (appended.read(Read::default()), appended.files.clone());
        Ok::<_, Error>(sorted(rows, (table, files), table.arrow_schema(), &indexes))
    };
    Ok(match table.kind() {
        TableKind::Changelog => {
            in_order_of(&[VERSION, SOURCE, PARTITION, OFFSET])?.map(|rows| name_ops(rows?)).boxed()
        }
        _ => all_as(Op::Insert, in_order_of(&[INGESTED_AT, SOURCE, PARTITION, OFFSET])?),
    })
}

fn name_ops(mut rows: RecordBatch) -> Result<RecordBatch> {
    let letters = rows.remove_column(rows.schema().index_of(OP).or_internal("not a changelog")?);
    let name = |letter| match letter {
        Some("c" | "r") => Ok(Op::Insert),
        Some("u") => Ok(Op::Update),
        Some("d") => Ok(Op::Delete),
        Some("t") => Ok(Op::Truncate),
        _ => Err(Error::internal(format_args!("the changelog has the operation {letter:?}"))),
    };
    let letters = letters.as_string_opt::<i32>().ok_or_else(damaged)?;
    let ops = letters.iter().map(name).collect::<Result<Vec<_>>>()?;
    with_ops(&rows, ops.into_iter())
}

/// The place before every row ingested at or after `time_ms`. One offset a partition says it,
/// since the time of ingest never falls within a partition.
pub(crate) async fn cursor_at(table: &Table, time_ms: i64) -> Result<Cursor> {
    let micros = time_ms.saturating_mul(1000);
    let mut appended = table.appended_since(&table.earliest_cursor()).await?;
    let ingested_at = table.column(INGESTED_AT)?;
    appended.files.retain(|file| {
        file.bounds(ingested_at).integers().is_none_or(|(_, newest)| newest >= micros)
    });
    let mut offsets = table.position().offsets();
    let mut batches = appended.read(Read::columns(ORIGIN));
    while let Some(batch) = batches.try_next().await? {
        lower_to_first_since(micros, &batch, &mut offsets).ok_or_else(damaged)?;
    }
    Ok(Cursor { offsets, ..table.earliest_cursor() })
}

fn lower_to_first_since(micros: i64, origins: &RecordBatch, offsets: &mut Offsets) -> Option<()> {
    let sources = origins.column_by_name(SOURCE)?.as_string_opt::<i32>()?;
    let partitions = origins.column_by_name(PARTITION)?.as_primitive_opt::<Int32Type>()?;
    let row_offsets = origins.column_by_name(OFFSET)?.as_primitive_opt::<Int64Type>()?;
    let times =
        origins.column_by_name(INGESTED_AT)?.as_primitive_opt::<TimestampMicrosecondType>()?;
    for row in (0..times.len()).filter(|row| times.value(*row) >= micros) {
        let next = offsets.get_mut(sources.value(row))?.get_mut(&partitions.value(row))?;
        *next = Offset(row_offsets.value(row)).min(*next);
    }
    Some(())
}

fn damaged() -> Error {
    Error::internal("the table's own columns do not agree with its position")
}
