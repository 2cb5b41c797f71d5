//! Sorts a stream of batches in bounded memory, with DataFusion's spilling sort.

use std::sync::Arc;

use arrow::compute::SortOptions;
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
use frazil_base::{Error, Result};
use frazil_lake::BatchStream;
use frazil_query::{OrQueryError, query_error};
use futures::{StreamExt, TryStreamExt, stream};

pub(crate) const MEMORY_BYTES: usize = 256 << 20;
/// Small, so that merging spills of wide rows stays within the limit.
const BATCH_ROWS: usize = 1024;

/// Orders `rows` by the columns at `indexes`, rising. Nothing is read until the result is polled.
pub(crate) fn sorted(mut rows: BatchStream, indexes: Vec<usize>) -> BatchStream {
    let start = async move {
        let Some(first) = rows.try_next().await? else { return Ok(stream::empty().boxed()) };
        let schema = first.schema();
        let rows = stream::iter([Ok(first)]).chain(rows);
        let rows = rows.map_err(|error| DataFusionError::External(Box::new(error)));
        let rows = Box::pin(RecordBatchStreamAdapter::new(schema.clone(), rows));
        let input = Input { schema, rows: Some(rows as SendableRecordBatchStream).into() };
        Ok::<_, Error>(sort(input, &indexes)?.map_err(query_error).boxed())
    };
    stream::once(start).try_flatten().boxed()
}

fn sort(input: Input, indexes: &[usize]) -> Result<SendableRecordBatchStream> {
    let schema = input.schema.clone();
    let ordering = LexOrdering::new(indexes.iter().map(|index| {
        let column = Column::new(schema.field(*index).name(), *index);
        PhysicalSortExpr::new(Arc::new(column), SortOptions::default())
    }));
    let ordering = ordering.ok_or_else(|| Error::internal("a sort needs a column"))?;
    let input = StreamingTableExec::try_new(schema, vec![Arc::new(input)], None, [], false, None);
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(MEMORY_BYTES, 1.0).build_arc();
    let context = TaskContext::default()
        .with_session_config(SessionConfig::new().with_batch_size(BATCH_ROWS))
        .with_runtime(runtime.or_query_error()?);
    let plan = SortExec::new(ordering, Arc::new(input.or_query_error()?));
    plan.execute(0, Arc::new(context)).or_query_error()
}

/// A stream that the plan takes once.
struct Input {
    schema: arrow::datatypes::SchemaRef,
    rows: parking_lot::Mutex<Option<SendableRecordBatchStream>>,
}

impl std::fmt::Debug for Input {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("changes")
    }
}

impl PartitionStream for Input {
    fn schema(&self) -> &arrow::datatypes::SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.rows.lock().take().unwrap_or_else(|| {
            let twice = DataFusionError::Internal("changes were read twice".into());
            Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::iter([Err(twice)])))
        })
    }
}
