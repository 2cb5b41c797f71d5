//! DataFusion fills batches up to a number of rows. Where rows are wide, that number must fall.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::scan::ScanExec;

#[derive(Debug)]
pub(super) struct FitBatchesToRows;

impl PhysicalOptimizerRule for FitBatchesToRows {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut limits = Vec::new();
        plan.apply(|node| {
            limits.extend(node.downcast_ref::<ScanExec>().and_then(|scan| scan.batch_rows));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(rows) = limits.into_iter().min() else { return Ok(plan) };
        let resized = plan.transform_up(|node| match node.downcast_ref::<FilterExec>() {
            Some(filter) => Ok(Transformed::yes(Arc::new(filter.with_batch_size(rows)?) as _)),
            None => Ok(Transformed::no(node)),
        })?;
        Ok(Arc::new(BatchSizeExec { input: resized.data, rows }))
    }

    fn name(&self) -> &str {
        "fit_batches_to_rows"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Runs its input with another batch size than the session's.
#[derive(Debug)]
struct BatchSizeExec {
    input: Arc<dyn ExecutionPlan>,
    rows: usize,
}

impl ExecutionPlan for BatchSizeExec {
    fn name(&self) -> &str {
        "BatchSize"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children[0].clone(), rows: self.rows }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let config = task.session_config().clone().with_batch_size(self.rows);
        let task =
            TaskContext::default().with_session_config(config).with_runtime(task.runtime_env());
        self.input.execute(partition, Arc::new(task))
    }
}

impl DisplayAs for BatchSizeExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {} rows", self.name(), self.rows)
    }
}
