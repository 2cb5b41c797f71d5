//! Sorts a stream of batches in bounded memory. What does not fit goes to the temporary folder.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionConfig;
use frazil_base::{Context, Result};
use frazil_lake::BatchStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

const FAILED: &str = "cannot sort rows";
/// Small, so that merging spills stays within the limit.
const BATCH_ROWS: usize = 2048;

/// Orders `rows` by the columns at the given indexes. With none, they stay as they are.
/// `batch_rows` is what [`frazil_lake::Table::rows_per_batch`] says of them.
pub fn sorted(
    rows: BatchStream,
    schema: &SchemaRef,
    by: &[(usize, SortOptions)],
    memory_bytes: usize,
    batch_rows: Option<usize>,
) -> Result<BatchStream> {
    let column = |&(index, options): &(usize, SortOptions)| {
        PhysicalSortExpr::new(Arc::new(Column::new(schema.field(index).name(), index)), options)
    };
    let Some(ordering) = LexOrdering::new(by.iter().map(column)) else { return Ok(rows) };
    let input = Arc::new(Input { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    let input = StreamingTableExec::try_new(schema.clone(), vec![input], None, [], false, None);
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(memory_bytes, 1.0).build_arc();
    let config = SessionConfig::new()
        .with_batch_size(batch_rows.unwrap_or(BATCH_ROWS))
        .with_sort_spill_reservation_bytes(memory_bytes / 4);
    let context = TaskContext::default()
        .with_session_config(config)
        .with_runtime(runtime.or_internal(FAILED)?);
    let plan = SortExec::new(ordering, Arc::new(input.or_internal(FAILED)?));
    let rows = plan.execute(0, Arc::new(context)).or_internal(FAILED)?;
    Ok(rows.map(|batch| batch.or_internal(FAILED)).boxed())
}

/// A stream that the plan takes once.
struct Input {
    schema: SchemaRef,
    rows: Mutex<Option<BatchStream>>,
}

impl std::fmt::Debug for Input {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("rows")
    }
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let twice = || stream::iter([Err(frazil_base::Error::internal("rows were read twice"))]);
        let rows = self.rows.lock().take().unwrap_or_else(|| twice().boxed());
        let rows = rows.map_err(|error| DataFusionError::External(Box::new(error)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows))
    }
}
