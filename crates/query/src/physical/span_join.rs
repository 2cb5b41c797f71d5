//! Joins rows of equal keys whose spans of time overlap. It holds the left side, and streams the right.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::compute::{cast, concat_batches, take};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DataFusionError, JoinSide, JoinType, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use frazil_lake::batches::bytes_of;
use frazil_lake::{KeyId, KeyIndex};
use futures::future::{BoxFuture, Shared};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};

use super::span_index::{Span, SpanIndex};
use crate::error::external;

/// For a row's span, its key and its place in the index.
const INDEX_BYTES_PER_ROW: usize = 64;

#[derive(Debug)]
pub(super) struct Condition {
    pub left: Side,
    pub right: Side,
    /// All of the condition besides the keys. The spans only spare it most pairs.
    pub filter: JoinFilter,
    pub join_type: JoinType,
}

#[derive(Debug)]
pub(super) struct Side {
    pub key: Vec<PhysicalExprRef>,
    pub first: PhysicalExprRef,
    /// Not itself in the span, which is open where it is NULL. `None` makes the span an instant.
    pub end: Option<PhysicalExprRef>,
}

fn values(expression: &PhysicalExprRef, rows: &RecordBatch) -> Result<ArrayRef> {
    expression.evaluate(rows)?.into_array(rows.num_rows())
}

impl Side {
    fn keys(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.key.iter().map(|part| values(part, rows)).collect()
    }

    /// Of those `numbered` rows that can match any.
    fn spans(
        &self,
        rows: &RecordBatch,
        keys: &[ArrayRef],
        numbered: impl IntoIterator<Item = (usize, KeyId)>,
    ) -> Result<Vec<Span>> {
        let numbers = |time| -> Result<_> {
            Ok(cast(&values(time, rows)?, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
        };
        let (firsts, ends) = (numbers(&self.first)?, self.end.as_ref().map(numbers).transpose()?);
        let nulls = keys.iter().filter_map(|it| it.logical_nulls()).chain(firsts.nulls().cloned());
        let nulls = Vec::from_iter(nulls);
        let span = |(row, key): (usize, KeyId)| {
            let first = firsts.value(row);
            let last = match &ends {
                Some(ends) if ends.is_null(row) => i64::MAX,
                Some(ends) => ends.value(row).checked_sub(1)?,
                None => first,
            };
            let can_match = first <= last && nulls.iter().all(|nulls| nulls.is_valid(row));
            can_match.then_some(Span { key, first, last, row: row as u32 })
        };
        Ok(numbered.into_iter().filter_map(span).collect())
    }
}

type Building = Shared<BoxFuture<'static, Result<Arc<Built>, Arc<DataFusionError>>>>;

pub(super) struct SpanJoinExec {
    left: Arc<dyn ExecutionPlan>,
    right: Arc<dyn ExecutionPlan>,
    condition: Arc<Condition>,
    columns: Vec<ColumnIndex>,
    properties: Arc<PlanProperties>,
    built: OnceLock<Building>,
}

impl SpanJoinExec {
    pub fn plan(
        left: Arc<dyn ExecutionPlan>,
        right: Arc<dyn ExecutionPlan>,
        condition: Arc<Condition>,
    ) -> Arc<dyn ExecutionPlan> {
        let (schema, columns) =
            build_join_schema(&left.schema(), &right.schema(), &condition.join_type);
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(Arc::new(schema)),
            Partitioning::UnknownPartitioning(right.output_partitioning().partition_count()),
            EmissionType::Both,
            Boundedness::Bounded,
        ));
        Arc::new(Self { left, right, condition, columns, properties, built: OnceLock::new() })
    }

    fn build(&self, task: Arc<TaskContext>) -> impl Future<Output = Result<Arc<Built>>> + use<> {
        let (left, condition) = (self.left.clone(), self.condition.clone());
        let (schema, columns) = (self.schema(), self.columns.clone());
        let unfinished = self.properties.partitioning.partition_count().into();
        async move {
            let memory = MemoryConsumer::new("SpanJoinInput").register(task.memory_pool());
            let (mut input, mut batches) = (left.execute(0, task.clone())?, Vec::new());
            while let Some(batch) = input.try_next().await? {
                let bytes: usize = batch.columns().iter().map(|column| bytes_of(column)).sum();
                memory.try_grow(bytes + batch.num_rows() * INDEX_BYTES_PER_ROW)?;
                batches.push(batch);
            }
            let rows = concat_batches(&left.schema(), &std::mem::take(&mut batches))?;
            let key = condition.left.keys(&rows)?;
            let types = key.iter().map(|column| column.data_type().clone()).collect();
            let mut keys = KeyIndex::new(types).map_err(external)?;
            let numbered = keys.insert(&key).map_err(external)?.into_iter().enumerate();
            Ok(Arc::new(Built {
                spans: SpanIndex::new(keys.count(), condition.left.spans(&rows, &key, numbered)?),
                matched: (0..rows.num_rows()).map(|_| false.into()).collect(),
                batch_rows: task.session_config().batch_size(),
                _memory: memory,
                condition,
                schema,
                columns,
                rows,
                keys,
                unfinished,
            }))
        }
    }
}

/// The left side, which all partitions share.
struct Built {
    condition: Arc<Condition>,
    schema: SchemaRef,
    columns: Vec<ColumnIndex>,
    batch_rows: usize,
    rows: RecordBatch,
    keys: KeyIndex,
    spans: SpanIndex,
    matched: Vec<AtomicBool>,
    /// The partitions that may still match a row.
    unfinished: AtomicUsize,
    _memory: MemoryReservation,
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

impl Built {
    fn join(self: Arc<Self>, right: RecordBatch) -> Result<Batches> {
        let key = self.condition.right.keys(&right)?;
        let numbered = self.keys.find(&key).map_err(external)?;
        let mut spans = self.condition.right.spans(&right, &key, numbered)?.into_iter();
        let (mut pairs, mut matched) = (Vec::new(), Some(vec![false; right.num_rows()]));
        let next = move || {
            while pairs.len() < self.batch_rows
                && let Some(span) = spans.next()
            {
                self.spans.overlapping(span, &mut |left| pairs.push((left, span.row)));
            }
            Some(match pairs.split_off(pairs.len().saturating_sub(self.batch_rows)) {
                some if some.is_empty() => self.alone(JoinSide::Right, &right, matched.take()?),
                some => stream::iter([self.paired(&right, some, matched.as_mut()?)]).boxed(),
            })
        };
        Ok(stream::iter(std::iter::from_fn(next)).flatten().boxed())
    }

    fn paired(
        &self,
        right: &RecordBatch,
        mut pairs: Vec<(u32, u32)>,
        matched: &mut [bool],
    ) -> Result<RecordBatch> {
        let gather = |schema: &SchemaRef, columns: &[ColumnIndex], pairs: &[(u32, u32)]| {
            let lefts = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0));
            let rights = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.1));
            let columns = columns.iter().map(|column| match column.side {
                JoinSide::Left => take(self.rows.column(column.index), &lefts, None),
                _ => take(right.column(column.index), &rights, None),
            });
            batch(schema, columns.collect::<Result<_, _>>()?, pairs.len())
        };
        let Condition { filter, join_type, .. } = &*self.condition;
        let passes = values(
            filter.expression(),
            &gather(filter.schema(), filter.column_indices(), &pairs)?,
        )?;
        let mut passes = as_boolean_array(&passes)?.iter();
        pairs.retain(|_| passes.next() == Some(Some(true)));
        for &(left, right) in &pairs {
            self.matched[left as usize].store(true, Ordering::Relaxed);
            matched[right as usize] = true;
        }
        match join_type {
            JoinType::LeftSemi | JoinType::RightSemi => {
                Ok(RecordBatch::new_empty(self.schema.clone()))
            }
            _ => gather(&self.schema, &self.columns, &pairs),
        }
    }

    /// The rows of one side that the join gives without a partner.
    fn alone(&self, side: JoinSide, rows: &RecordBatch, matched: Vec<bool>) -> Batches {
        let wanted = match (self.condition.join_type, side) {
            (JoinType::Left, JoinSide::Left) | (JoinType::Right, JoinSide::Right) => false,
            (JoinType::LeftSemi, JoinSide::Left) | (JoinType::RightSemi, JoinSide::Right) => true,
            _ => return stream::empty().boxed(),
        };
        let (schema, columns, rows) = (self.schema.clone(), self.columns.clone(), rows.clone());
        let gather = move |some: Vec<u32>| {
            let some = UInt32Array::from(some);
            let columns = columns.iter().zip(schema.fields()).map(|(column, field)| {
                match column.side == side {
                    true => take(rows.column(column.index), &some, None),
                    false => Ok(new_null_array(field.data_type(), some.len())),
                }
            });
            batch(&schema, columns.collect::<Result<_, _>>()?, some.len())
        };
        let wanted = (0..).zip(matched).filter_map(move |(row, is)| (is == wanted).then_some(row));
        stream::iter(wanted).chunks(self.batch_rows).map(gather).boxed()
    }

    /// The partition that ends last knows which left rows found no partner.
    fn finish(&self) -> Batches {
        if self.unfinished.fetch_sub(1, Ordering::AcqRel) > 1 {
            return stream::empty().boxed();
        }
        let matched = self.matched.iter().map(|is| is.load(Ordering::Relaxed));
        self.alone(JoinSide::Left, &self.rows, matched.collect())
    }
}

fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

impl ExecutionPlan for SpanJoinExec {
    fn name(&self) -> &str {
        "SpanJoin"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        vec![Distribution::SinglePartition, Distribution::UnspecifiedDistribution]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.left, &self.right]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::plan(children[0].clone(), children[1].clone(), self.condition.clone()))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let right = self.right.execute(partition, task.clone())?;
        let built = self.built.get_or_init(|| self.build(task).map_err(Arc::new).boxed().shared());
        let joined = built.clone().map_err(DataFusionError::Shared).map_ok(|built| {
            let last = built.clone();
            let joined = right.map(move |rows| built.clone().join(rows?)).try_flatten();
            joined.chain(stream::once(async move { last.finish() }).flatten())
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), joined.try_flatten_stream())))
    }
}

impl DisplayAs for SpanJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Condition { join_type, filter, .. } = &*self.condition;
        write!(formatter, "{}: {join_type}, {}", self.name(), filter.expression())
    }
}

impl fmt::Debug for SpanJoinExec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, formatter)
    }
}
