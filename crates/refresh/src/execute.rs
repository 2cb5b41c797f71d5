//! Runs logical plans within a refresh's memory limit.

use arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use frazil_base::{Error, Result};
use frazil_lake::BatchStream;
use frazil_query::{OrQueryError, query_error};
use futures::{StreamExt, TryStreamExt};

/// How much of a change may be held in memory when a refresh has no limit.
const DEFAULT_HELD_BYTES: usize = 256 << 20;

pub(crate) struct Executor {
    pub state: SessionState,
    pub held_bytes: usize,
}

impl Executor {
    pub fn new(state: SessionState, memory_bytes: Option<usize>) -> Self {
        // Added, removed and stored rows are held together, each with an index.
        Self { state, held_bytes: memory_bytes.map_or(DEFAULT_HELD_BYTES, |bytes| bytes / 6) }
    }

    /// Settles the type of every expression.
    pub fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let options = self.state.config_options();
        self.state.analyzer().execute_and_check(plan, options, |_, _| {}).or_query_error()
    }

    pub async fn stream(&self, plan: &LogicalPlan) -> Result<BatchStream> {
        let physical = self.state.create_physical_plan(plan).await.or_query_error()?;
        let batches = execute_stream(physical, self.state.task_ctx()).or_query_error()?;
        Ok(batches.map_err(query_error).boxed())
    }

    pub async fn collect(&self, plan: &LogicalPlan) -> Result<Vec<RecordBatch>> {
        self.hold(self.stream(plan).await?).await
    }

    /// Fails if the rows do not fit, and the stage is then computed in full, which can spill.
    pub async fn hold(&self, mut batches: BatchStream) -> Result<Vec<RecordBatch>> {
        let (mut held, mut meter) = (Vec::new(), self.meter());
        while let Some(batch) = batches.try_next().await? {
            let columns = batch.columns().iter();
            meter(columns.filter_map(|it| it.to_data().get_slice_memory_size().ok()).sum())?;
            held.push(batch);
        }
        Ok(held)
    }

    pub fn meter(&self) -> impl FnMut(usize) -> Result<()> + Send + use<> {
        let mut room = self.held_bytes;
        move |bytes| {
            let too_large = || Error::invalid("the changes do not fit in the memory limit");
            room = room.checked_sub(bytes).ok_or_else(too_large)?;
            Ok(())
        }
    }
}
