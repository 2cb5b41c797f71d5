//! Every known version of each row of a keyed table, with the time span in which it was valid.
//!
//! The row at time `t` is the key's highest `_version` whose `_event_time` is not after `t`. So the
//! spans of one key never overlap, even where clocks stepped back.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
    UInt32Array, new_null_array,
};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::TimestampMicrosecondType;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as PlanResult;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, ident, lit};
use datafusion::physical_plan::ExecutionPlan;
use frazil_base::{Context, Result};
use frazil_definitions::TableRef;
use frazil_lake::columns::{self, EVENT_TIME, LOG_POSITION, OP, OTHER_KEY, UNCHANGED, VERSION};
use frazil_lake::schema::conform_batch;
use frazil_lake::{Read, Table};
use futures::TryStreamExt;

use crate::OrQueryError;
use crate::error::external;
use crate::sql::{VALID_FROM, VALID_TO};

/// The changelog's columns without its origin, plus `_valid_from` and `_valid_to`.
#[derive(Clone)]
pub struct Versions {
    pub name: TableRef,
    pub keyed: Table,
    /// Loaded after `keyed`, so that it is not behind it.
    pub changelog: Table,
    schema: SchemaRef,
}

impl Versions {
    pub(crate) fn new(name: TableRef, keyed: Table, changelog: Table) -> Self {
        Self { name, keyed, schema: Self::with_span(changelog.arrow_schema()), changelog }
    }

    fn with_span(changes: &Schema) -> SchemaRef {
        let stored = changes.fields().iter();
        let stored = stored.filter(|field| !columns::ORIGIN.contains(&field.name().as_str()));
        let time = DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()));
        let span = [VALID_FROM, VALID_TO].map(|name| Field::new(name, time.clone(), true));
        let fields = stored.map(|field| (**field).clone().with_nullable(true)).chain(span);
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// What a temporal join sees of a scan of versions: rows, and not deletes.
    pub(crate) fn rows_of(scan: LogicalPlan) -> Result<LogicalPlan> {
        let mut shown = scan.schema().columns();
        shown.retain(|column| column.name == VERSION || !columns::is_bookkeeping(&column.name));
        let rows = LogicalPlanBuilder::from(scan)
            .filter(ident(OP).in_list(vec![lit("d"), lit("t")], true))
            .and_then(|rows| rows.project(shown.into_iter().map(Expr::Column)));
        rows.and_then(LogicalPlanBuilder::build).or_query_error()
    }

    /// The table's rows, then all that its changelog holds. `meter` may refuse a batch's size.
    pub async fn all_changes(
        &self,
        mut meter: impl FnMut(usize) -> Result<()> + Send,
    ) -> Result<Vec<RecordBatch>> {
        let mut changes = Vec::new();
        for table in [&self.keyed, &self.changelog] {
            for file in table.files().await? {
                let mut batches = table.read(&file, Read::default());
                while let Some(batch) = batches.try_next().await? {
                    meter(batch.get_array_memory_size())?;
                    let is_rows = batch.column_by_name(OP).is_none();
                    changes.push(if is_rows { self.as_changes(&batch)? } else { batch });
                }
            }
        }
        Ok(changes)
    }

    /// A stored row stands for its change, which may have expired.
    fn as_changes(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let added = [(OP, Arc::new(StringArray::new_repeated("r", rows.num_rows())) as ArrayRef)];
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        super::metadata::batch(names.zip(rows.columns().iter().cloned()).chain(added))
    }

    /// Turns changes, or versions worked out earlier, into versions. For each key that occurs, all
    /// of its changes must be there, and every truncation. Of two with one `_version` the later stays.
    pub fn work_out(&self, changes: &[RecordBatch]) -> Result<RecordBatch> {
        let stored = frazil_lake::schema::from_arrow(self.schema.fields())?;
        let changes = changes.iter().map(|batch| conform_batch(batch, &stored));
        let changes = changes.collect::<Result<Vec<_>>>()?;
        concat_batches(&self.schema, &changes)
            .and_then(|changes| versions(&changes, &self.keyed.key()))
            .or_internal(format_args!("cannot work out the history of {}", self.name))
    }
}

fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef, ArrowError> {
    Ok(batch.column(batch.schema_ref().index_of(name)?))
}

fn integers<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a Int64Array, ArrowError> {
    let found = column(batch, name)?.as_primitive_opt::<Int64Type>();
    found.ok_or_else(|| ArrowError::SchemaError(format!("{name} is not a long")))
}

/// The changes of a batch, in order of version, and how they follow one another.
struct Lineage {
    order: Vec<usize>,
    /// The change of the same key just before.
    previous: Vec<Option<usize>>,
    /// The change whose values an unchanged column keeps.
    donor: Vec<Option<usize>>,
}

impl Lineage {
    fn of(changes: &RecordBatch, key: &[String]) -> Result<Self, ArrowError> {
        let (versions, ops) =
            (integers(changes, VERSION)?, column(changes, OP)?.as_string::<i32>());
        let own: Vec<_> =
            key.iter().map(|name| column(changes, name).cloned()).collect::<Result<_, _>>()?;
        let moved = column(changes, OTHER_KEY).ok().and_then(|keys| keys.as_struct_opt());
        let other = key.iter().zip(&own).map(|(name, own)| {
            match moved.and_then(|keys| keys.column_by_name(name)) {
                Some(other) => arrow::compute::cast(other, own.data_type()),
                None => Ok(new_null_array(own.data_type(), own.len())),
            }
        });
        let other = other.collect::<Result<Vec<_>, _>>()?;
        let converter = RowConverter::new(
            own.iter().map(|it| SortField::new(it.data_type().clone())).collect(),
        )?;
        let (own, other) = (converter.convert_columns(&own)?, converter.convert_columns(&other)?);

        let mut order: Vec<usize> = (0..changes.num_rows()).collect();
        order.sort_by_key(|row| versions.value(*row));
        let (mut previous, mut donor) = (vec![None; order.len()], vec![None; order.len()]);
        let (mut newest, mut newest_row) = (BTreeMap::new(), BTreeMap::new());
        for &row in &order {
            previous[row] = newest.insert(own.row(row), row);
            let is_repeat =
                previous[row].is_some_and(|it| versions.value(it) == versions.value(row));
            let arrives = ops.value(row) != "d" && moved.is_some_and(|keys| keys.is_valid(row));
            donor[row] = match arrives && !is_repeat {
                true => newest_row.get(&other.row(row)).copied(),
                false => previous[row],
            };
            if ops.value(row) != "d" {
                newest_row.insert(own.row(row), row);
            }
        }
        Ok(Self { order, previous, donor })
    }
}

fn versions(changes: &RecordBatch, key: &[String]) -> Result<RecordBatch, ArrowError> {
    let lineage = Lineage::of(changes, key)?;
    let versions = integers(changes, VERSION)?;
    let times = &change_times(changes)?;
    let mut ends = truncation_times(changes, times)?;
    let mut is_kept = vec![true; changes.num_rows()];
    for &row in lineage.order.iter().rev() {
        let Some(previous) = lineage.previous[row] else { continue };
        let is_repeat = versions.value(previous) == versions.value(row);
        is_kept[previous] = !is_repeat;
        let start = (!is_repeat).then(|| times.value(row));
        ends[previous] = [ends[previous], ends[row], start].into_iter().flatten().min();
    }
    let kept: Vec<usize> = lineage.order.iter().copied().filter(|row| is_kept[*row]).collect();

    let unchanged = unchanged_columns(changes)?;
    let ends = TimestampMicrosecondArray::from(ends).with_timezone_utc();
    let output = |(field, values): (&Arc<Field>, &ArrayRef)| {
        let mut source: Vec<u32> = (0..changes.num_rows() as u32).collect();
        if let Some(rows) = unchanged.get(field.name().as_str()) {
            for &row in lineage.order.iter().filter(|row| rows.contains(row)) {
                source[row] = source[lineage.donor[row].unwrap_or(row)];
            }
        }
        let values: &dyn Array = match field.name().as_str() {
            VALID_FROM => times,
            VALID_TO => &ends,
            _ => values,
        };
        take(values, &UInt32Array::from_iter_values(kept.iter().map(|row| source[*row])), None)
    };
    let columns = changes.schema_ref().fields().iter().zip(changes.columns()).map(output);
    RecordBatch::try_new(changes.schema(), columns.collect::<Result<_, _>>()?)
}

/// Where the source gave no time, the version tells about when the change was recorded.
fn change_times(changes: &RecordBatch) -> Result<TimestampMicrosecondArray, ArrowError> {
    let stated = column(changes, EVENT_TIME)?.as_primitive::<TimestampMicrosecondType>();
    let times = stated.iter().zip(integers(changes, VERSION)?.values());
    let times = times.map(|(stated, nanoseconds)| stated.unwrap_or(nanoseconds / 1000));
    Ok(TimestampMicrosecondArray::from_iter_values(times).with_timezone_utc())
}

/// For each change, the time of the first `TRUNCATE` that follows it in the source's log.
fn truncation_times(
    changes: &RecordBatch,
    times: &TimestampMicrosecondArray,
) -> Result<Vec<Option<i64>>, ArrowError> {
    let (versions, places) = (integers(changes, VERSION)?, integers(changes, LOG_POSITION)?);
    let ops = column(changes, OP)?.as_string::<i32>();
    let truncations: Vec<_> = (0..ops.len()).filter(|row| ops.value(*row) == "t").collect();
    let precedes = |row, other| match places.is_valid(row) && places.is_valid(other) {
        true if places.value(row) != places.value(other) => places.value(row) < places.value(other),
        _ => versions.value(row) < versions.value(other),
    };
    let first_after =
        |row| truncations.iter().filter(|it| precedes(row, **it)).map(|it| times.value(*it)).min();
    Ok((0..ops.len()).map(first_after).collect())
}

/// The rows that leave each column unchanged.
fn unchanged_columns(changes: &RecordBatch) -> Result<BTreeMap<&str, BTreeSet<usize>>, ArrowError> {
    let lists = column(changes, UNCHANGED)?.as_list::<i32>();
    let names = lists.values().as_string::<i32>();
    let mut rows: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for (row, span) in
        lists.offsets().windows(2).enumerate().filter(|(row, _)| lists.is_valid(*row))
    {
        for index in span[0]..span[1] {
            rows.entry(names.value(index as usize)).or_default().insert(row);
        }
    }
    Ok(rows)
}

#[async_trait]
impl TableProvider for Versions {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let memory = MemoryConsumer::new("versions").register(&session.runtime_env().memory_pool);
        // The changes, their concatenation and the versions are in memory together.
        let changes = self.all_changes(|bytes| memory.try_grow(3 * bytes).or_query_error()).await;
        let rows = changes.and_then(|changes| super::in_memory(self.work_out(&changes)?));
        rows.map_err(external)?.scan(session, projection, filters, limit).await
    }
}

impl fmt::Debug for Versions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Versions({})", self.name)
    }
}
