//! Finds the joins whose condition has `from <= time AND (to IS NULL OR time < to)`, as a temporal
//! join's does. A hash join would test every time of a key against every span of it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, IsNullExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;

use super::span_join::{Condition, Side, SpanJoinExec};

#[derive(Debug)]
pub(super) struct JoinBySpans;

impl PhysicalOptimizerRule for JoinBySpans {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let replaced = plan.transform_up(|node| {
            let by_spans = node.downcast_ref::<HashJoinExec>().and_then(|join| {
                Some(SpanJoinExec::plan(join.left.clone(), join.right.clone(), condition_of(join)?))
            });
            Ok(by_spans.map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(replaced?.data)
    }

    fn name(&self) -> &str {
        "join_by_spans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn condition_of(join: &HashJoinExec) -> Option<Arc<Condition>> {
    use JoinType::{Inner, Left, LeftSemi, Right, RightSemi};
    let is_plain = matches!(join.join_type, Inner | Left | Right | LeftSemi | RightSemi)
        && join.null_equality == NullEquality::NullEqualsNothing
        && join.projection.is_none()
        && join.fetch().is_none();
    let filter = join.filter.as_ref().filter(|_| is_plain)?;
    let parts = split_conjunction(filter.expression());
    let mut starts = parts.iter().filter_map(|part| operands(part, Operator::LtEq));
    let ((time_side, time), from, to) = starts.find_map(|(from, time)| {
        let (_, to) = parts.iter().filter_map(|part| before_end(part)).find(|end| end.0 == time)?;
        let (time, from, to) =
            (of_side(time, filter)?, of_side(from, filter)?, of_side(to, filter)?);
        (from.0 == to.0 && from.0 != time.0).then_some((time, from.1, to.1))
    })?;
    let (left, right) = join.on.iter().cloned().unzip();
    let (mut left_span, mut right_span) = ((time, None), (from, Some(to)));
    if time_side == JoinSide::Right {
        std::mem::swap(&mut left_span, &mut right_span);
    }
    let side = |key, (first, end)| Side { key, first, end };
    let (left, right) = (side(left, left_span), side(right, right_span));
    Some(Arc::new(Condition { left, right, filter: filter.clone(), join_type: join.join_type }))
}

fn operands(part: &PhysicalExprRef, op: Operator) -> Option<(&PhysicalExprRef, &PhysicalExprRef)> {
    let binary = part.downcast_ref::<BinaryExpr>()?;
    let swapped = (Some(*binary.op()) == op.swap()).then(|| (binary.right(), binary.left()));
    (*binary.op() == op).then(|| (binary.left(), binary.right())).or(swapped)
}

/// The time and the end in `end IS NULL OR time < end`.
fn before_end(part: &PhysicalExprRef) -> Option<(&PhysicalExprRef, &PhysicalExprRef)> {
    let (is_open, is_before) = operands(part, Operator::Or)?;
    let open = is_open.downcast_ref::<IsNullExpr>()?.arg();
    operands(is_before, Operator::Lt).filter(|(_, end)| *end == open)
}

/// A timestamp that one side of the join gives, as an expression over that side.
fn of_side(time: &PhysicalExprRef, filter: &JoinFilter) -> Option<(JoinSide, PhysicalExprRef)> {
    let source = |column: &Column| &filter.column_indices()[column.index()];
    let columns = collect_columns(time);
    let side = source(columns.iter().next()?).side;
    let is_usable = columns.iter().all(|column| source(column).side == side)
        && matches!(time.data_type(filter.schema()), Ok(DataType::Timestamp(..)))
        && !is_volatile(time);
    let moved = time.clone().transform_up(|part| {
        let column =
            part.downcast_ref::<Column>().map(|it| Column::new(it.name(), source(it).index));
        Ok(column.map_or(Transformed::no(part), |column| Transformed::yes(Arc::new(column) as _)))
    });
    Some((side, moved.ok().filter(|_| is_usable)?.data))
}
