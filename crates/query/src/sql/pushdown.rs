//! Keeps a filter from growing without bound as the optimizer moves it towards the tables.
//!
//! Below a step that computes a column, each use of that column becomes a copy of its expression.
//! Through a chain of steps that each use a column three times, as a CASE does, a filter triples
//! at every step. So a condition stops where it would copy too much.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// How many nodes of expressions one condition may repeat at one step.
const MAX_REPEATED_NODES: usize = 32;

pub(super) fn bound_pushdown(state: &mut SessionStateBuilder) {
    for rule in &mut state.optimizer().get_or_insert_default().rules {
        if rule.name() == BoundedPushdown.name() {
            *rule = Arc::new(BoundedPushdown);
        }
    }
    // These would copy as much again, for nothing: scans get their filters in the logical plan.
    let physical = state.physical_optimizers().get_or_insert_default();
    physical.rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
}

#[derive(Debug)]
struct BoundedPushdown;

impl OptimizerRule for BoundedPushdown {
    fn name(&self) -> &str {
        "push_down_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        // DataFusion moves a stack of filters as one, the lowest first.
        let (mut conditions, mut input) = (Vec::new(), &plan);
        while let LogicalPlan::Filter(filter) = input {
            conditions.splice(0..0, split_conjunction(&filter.predicate));
            input = &filter.input;
        }
        let (moving, staying): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|it| repeated_nodes(it, input) <= MAX_REPEATED_NODES);
        let Some(staying) = conjunction(staying.into_iter().cloned()) else {
            return PushDownFilter::new().rewrite(plan, config);
        };
        let Some(moving) = conjunction(moving.into_iter().cloned()) else {
            return Ok(Transformed::no(plan));
        };
        let filter =
            |condition, input| Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter);
        let moved = PushDownFilter::new().rewrite(filter(moving, input.clone())?, config)?;
        match moved.transformed {
            true => moved.map_data(|below| filter(staying, below)),
            false => Ok(Transformed::no(plan)),
        }
    }
}

/// What `condition` would gain below `step`, beyond one copy of each expression that it uses.
fn repeated_nodes(condition: &Expr, step: &LogicalPlan) -> usize {
    let computed = match step {
        LogicalPlan::Projection(projection) => &projection.expr,
        LogicalPlan::Aggregate(groups) => &groups.group_expr,
        _ => return 0,
    };
    let uses = condition.column_refs_counts();
    let repeats = uses.into_iter().filter(|(_, count)| *count > 1).filter_map(|(column, count)| {
        let expr = computed.get(step.schema().maybe_index_of_column(column)?)?;
        Some((count - 1) * nodes(expr).saturating_sub(1))
    });
    repeats.sum()
}

fn nodes(expr: &Expr) -> usize {
    let mut count = 0;
    let _ = expr.apply(|node| {
        count += usize::from(!matches!(node, Expr::Alias(_)));
        Ok(TreeNodeRecursion::Continue)
    });
    count
}
