//! Lets each join of changes read only the rows of its other side that have one of their keys.
//!
//! It takes out only rows that can match nothing, so a plan gives the same rows with it and without.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, TableScan,
};
use frazil_base::{ErrorKind, Result};
use frazil_lake::schema::is_numeric;
use frazil_query::OrQueryError;
use frazil_query::scan::TableRows;

use crate::execute::Executor;
use crate::plan::{build, inputs};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A column of a scan.
struct Origin<'a> {
    /// Which input to take at each node, from the scan upward.
    path: Vec<usize>,
    scan: &'a TableScan,
    column: usize,
}

pub(crate) async fn narrowed(plan: LogicalPlan, executor: &Executor) -> Result<LogicalPlan> {
    if inputs::find(&plan, |node| matches!(node, LogicalPlan::Join(_)).then_some(())).is_none() {
        return Ok(plan);
    }
    let mut children = Vec::new();
    for child in plan.inputs() {
        children.push(Box::pin(narrowed(child.clone(), executor)).await?);
    }
    let plan = with_inputs(&plan, |index, _| Ok(children[index].clone())).or_query_error()?;
    let LogicalPlan::Join(join) = &plan else { return Ok(plan) };
    let (changed, other) = match join.join_type {
        JoinType::Inner | JoinType::Left if reads_changes(&join.left) => (LEFT, RIGHT),
        JoinType::Inner | JoinType::LeftSemi if reads_changes(&join.right) => (RIGHT, LEFT),
        _ => return Ok(plan),
    };
    let sides = [&*join.left, &*join.right];
    let traced = |pair: [usize; 2]| Some((pair[changed], origin(sides[other], pair[other])?));
    let mut pairs = Vec::from_iter(equal_columns(join).into_iter().filter_map(traced));
    let Some((path, scan)) = pairs.first().map(|(_, it)| (it.path.clone(), it.scan)) else {
        return Ok(plan);
    };
    let Some(rows) = inputs::provider::<TableRows>(scan).filter(TableRows::is_whole) else {
        return Ok(plan);
    };
    pairs.retain(|(_, it)| it.path == path);

    let columns = build::columns_of(sides[changed]);
    let values = pairs.iter().map(|(column, _)| columns[*column].clone()).collect();
    let keys = build::numbered(sides[changed].clone(), values);
    let keys = keys.and_then(|keys| LogicalPlanBuilder::from(keys).distinct()?.build());
    let keys = match executor.collect(&keys.or_query_error()?).await {
        // They are too many to hold, and the join can stream them.
        Err(error) if error.kind() == ErrorKind::Invalid => return Ok(plan),
        keys => Vec::from_iter(keys?.iter().map(|batch| batch.columns().to_vec())),
    };
    let name = |(_, it): &(usize, Origin)| scan.projected_schema.field(it.column).name().clone();
    let (key, most) =
        (Vec::from_iter(pairs.iter().map(name)), executor.held_bytes / size_of::<u64>());
    let Some(matching) = rows.with_keys(&key, &keys, most).await? else { return Ok(plan) };
    replaced(&plan, &[path, vec![other]].concat(), &inputs::reading(scan, matching))
        .or_query_error()
}

fn reads_changes(plan: &LogicalPlan) -> bool {
    let found = inputs::find(plan, |node| match node {
        LogicalPlan::TableScan(scan) => {
            inputs::provider::<TableRows>(scan).filter(|it| !it.is_whole())
        }
        _ => None,
    });
    found.is_some()
}

/// The places in each side of the columns that match only where their stored values are the same.
fn equal_columns(join: &Join) -> Vec<[usize; 2]> {
    let conditions = join.filter.iter().flat_map(split_conjunction);
    let stated = conditions.filter_map(|condition| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((&**left, &**right)),
        _ => None,
    });
    let (left, right) = (join.left.schema(), join.right.schema());
    let places = |(one, other): (&Expr, &Expr)| {
        let one = left.maybe_index_of_column(one.try_as_col()?)?;
        let other = right.maybe_index_of_column(other.try_as_col()?)?;
        let (fields, data_type) =
            ([left.field(one), right.field(other)], left.field(one).data_type());
        let is_plain = !data_type.is_floating() && !data_type.is_nested();
        let are_alike = fields.iter().all(|it| it.data_type() == data_type && !is_numeric(it));
        (is_plain && are_alike).then_some([one, other])
    };
    let all = join.on.iter().map(|(one, other)| (one, other)).chain(stated);
    all.filter_map(|(one, other)| places((one, other)).or_else(|| places((other, one)))).collect()
}

/// Where each row of `plan` has this column from, unchanged.
fn origin(plan: &LogicalPlan, column: usize) -> Option<Origin<'_>> {
    let (input, column) = match plan {
        LogicalPlan::TableScan(scan) => return Some(Origin { path: Vec::new(), scan, column }),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => (0, column),
        LogicalPlan::Projection(it) => {
            let value = it.expr[column].clone().unalias_nested().data;
            (0, it.input.schema().maybe_index_of_column(value.try_as_col()?)?)
        }
        LogicalPlan::Join(it) => {
            match (it.join_type, column.checked_sub(it.left.schema().fields().len())) {
                (JoinType::Inner | JoinType::Left | JoinType::LeftSemi, None) => (LEFT, column),
                (JoinType::Inner, Some(column)) => (RIGHT, column),
                _ => return None,
            }
        }
        _ => return None,
    };
    let mut found = origin(plan.inputs()[input], column)?;
    found.path.push(input);
    Some(found)
}

fn replaced(plan: &LogicalPlan, path: &[usize], by: &LogicalPlan) -> PlanResult<LogicalPlan> {
    let Some((next, below)) = path.split_last() else { return Ok(by.clone()) };
    with_inputs(
        plan,
        |index, input| if index == *next { replaced(&input, below, by) } else { Ok(input) },
    )
}

fn with_inputs(
    plan: &LogicalPlan,
    make: impl Fn(usize, LogicalPlan) -> PlanResult<LogicalPlan>,
) -> PlanResult<LogicalPlan> {
    let mut next = 0;
    let each = |input| {
        next += 1;
        make(next - 1, input).map(Transformed::yes)
    };
    Ok(plan.clone().map_children(each)?.data)
}
