//! What Frazil changes in DataFusion's physical plans.

mod batch_size;
mod read_once;
mod span_index;
mod span_join;
mod span_rule;

use std::sync::Arc;

use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

pub(crate) fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    // By then a join has its smaller side on the left, and nothing is fused into it yet.
    let selection = rules.iter().position(|rule| rule.name() == JoinSelection::new().name());
    rules.insert(selection.map_or(0, |at| at + 1), Arc::new(span_rule::JoinBySpans));
    rules.push(Arc::new(read_once::ReadLeftSidesOnce));
    rules.push(Arc::new(batch_size::FitBatchesToRows));
    rules
}
