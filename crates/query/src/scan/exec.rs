//! The leaf of every physical plan: a fixed number of batch streams that run side by side.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use frazil_lake::{BatchStream, Read, ScanFile, Table};
use futures::TryStreamExt;
use parking_lot::Mutex;

use crate::error::external;

/// What a scan that folds changes may use in a query with no memory limit.
const DEFAULT_WORKING_BYTES: usize = 1 << 30;

/// The memory for a scan's own work, which DataFusion does not account for.
pub(super) fn working_memory(session: &dyn Session) -> usize {
    match session.runtime_env().memory_pool.memory_limit() {
        MemoryLimit::Finite(bytes) => bytes / 2,
        _ => DEFAULT_WORKING_BYTES,
    }
}

/// How many rows of `columns` a batch may have, if those of some files are wide.
pub(super) async fn rows_per_batch(
    files: &[(&Table, &[ScanFile])],
    columns: &SchemaRef,
) -> Result<Option<usize>> {
    let mut limits = Vec::new();
    for (table, files) in files {
        let names = columns.fields().iter().map(|field| field.name());
        let read = Read::columns(names.filter(|name| table.column(name).is_ok()));
        limits.extend(table.rows_per_batch(files, &read).await.map_err(external)?);
    }
    Ok(limits.into_iter().min())
}

pub(crate) struct ScanExec {
    pub batch_rows: Option<usize>,
    description: String,
    rows: Precision<usize>,
    properties: Arc<PlanProperties>,
    open: Box<dyn Fn() -> Vec<BatchStream> + Send + Sync>,
    /// The streams that nobody has taken yet. A recursive query takes them more than once.
    waiting: Mutex<Vec<Option<BatchStream>>>,
}

impl ScanExec {
    /// `open` must do no work before its streams are polled, and always give as many.
    pub(super) fn plan(
        description: String,
        schema: SchemaRef,
        rows: Precision<usize>,
        batch_rows: Option<usize>,
        open: impl Fn() -> Vec<BatchStream> + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        let waiting: Vec<_> = open().into_iter().map(Some).collect();
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(waiting.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        let (open, waiting) = (Box::new(open), Mutex::new(waiting));
        Arc::new(Self { batch_rows, description, rows, properties, open, waiting })
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "LakeScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut waiting = self.waiting.lock();
        if matches!(waiting.get(partition), Some(None)) {
            *waiting = (self.open)().into_iter().map(Some).collect();
        }
        let batches = waiting.get_mut(partition).and_then(Option::take);
        let batches =
            batches.ok_or_else(|| internal_datafusion_err!("no partition {partition}"))?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(external))))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        if partition.is_none() || self.properties.partitioning.partition_count() == 1 {
            statistics.num_rows = self.rows;
        }
        Ok(Arc::new(statistics))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.name(), self.description)
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, formatter)
    }
}
