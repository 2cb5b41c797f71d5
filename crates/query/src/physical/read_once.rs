//! A nested loop join that runs out of memory reads its left side again, to spill it. But a plan
//! cannot run twice: it panics, or lacks the rows that it has given. So the query fails instead.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

#[derive(Debug)]
pub(super) struct ReadLeftSidesOnce;

impl PhysicalOptimizerRule for ReadLeftSidesOnce {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let guarded = plan.transform_up(|node| {
            let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else {
                return Ok(Transformed::no(node));
            };
            let sides = vec![OnceExec::over(join.left().clone()), join.right().clone()];
            node.with_new_children(sides).map(Transformed::yes)
        })?;
        Ok(guarded.data)
    }

    fn name(&self) -> &str {
        "read_left_sides_once"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Over an input of one partition.
#[derive(Debug)]
struct OnceExec {
    input: Arc<dyn ExecutionPlan>,
    has_run: AtomicBool,
}

impl OnceExec {
    fn over(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { input, has_run: AtomicBool::new(false) })
    }
}

impl ExecutionPlan for OnceExec {
    fn name(&self) -> &str {
        "Once"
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
        Ok(Self::over(children[0].clone()))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        match self.has_run.swap(true, Ordering::Relaxed) {
            true => Err(DataFusionError::ResourcesExhausted("a join's left side".into())),
            false => self.input.execute(partition, task),
        }
    }
}

impl DisplayAs for OnceExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
