//! What keeps a query from being refreshed incrementally.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan, TableScan, Volatility};
use frazil_lake::TableKind;
use frazil_query::scan::{LiveRows, TableRows};

use super::inputs;

/// The first obstacle, as a reason. Aggregate and window functions are judged where they are taken apart.
pub(super) fn find(query: &LogicalPlan) -> Option<String> {
    inputs::find(query, |node| in_expressions(node, changing_function))
        .map(|name| format!("it calls {name}(), whose value changes from run to run"))
        .or_else(|| inputs::find(query, of_node))
}

/// Whether the result can change while no table that the query reads does.
pub(super) fn is_volatile(query: &LogicalPlan) -> bool {
    let cause = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) if inputs::provider::<LiveRows>(scan).is_some() => None,
        LogicalPlan::TableScan(scan) => inputs::name(scan).is_none().then_some(()),
        _ => in_expressions(node, changing_function).map(drop),
    };
    inputs::find(query, cause).is_some()
}

fn of_node(node: &LogicalPlan) -> Option<String> {
    use LogicalPlan as Plan;
    let is_subquery = |part: &Expr| {
        use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
        matches!(part, Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_))
            .then_some(())
    };
    let feature = match node {
        _ if in_expressions(node, is_subquery).is_some() => "a subquery in an expression",
        Plan::TableScan(scan) => return of_scan(scan),
        Plan::Join(join) if !matches!(join.join_type, JoinType::Inner | JoinType::Left) => {
            "a join other than INNER and LEFT, or an INTERSECT or EXCEPT"
        }
        Plan::Aggregate(groups) if matches!(groups.group_expr[..], [Expr::GroupingSet(_)]) => {
            "ROLLUP, CUBE or GROUPING SETS"
        }

        Plan::Limit(_) => "LIMIT or OFFSET",
        Plan::Sort(sort) if sort.fetch.is_some() => "LIMIT or OFFSET",
        Plan::Distinct(Distinct::On(_)) => "DISTINCT ON",
        Plan::Projection(_)
        | Plan::Filter(_)
        | Plan::SubqueryAlias(_)
        | Plan::Unnest(_)
        | Plan::Union(_)
        | Plan::Join(_)
        | Plan::Aggregate(_)
        | Plan::Window(_)
        | Plan::Distinct(_)
        | Plan::Sort(_)
        | Plan::Values(_)
        | Plan::EmptyRelation(_) => return None,
        _ => "a recursive or lateral subquery",
    };
    Some(format!("it has {feature}"))
}

fn of_scan(scan: &TableScan) -> Option<String> {
    let name = &scan.table_name;
    if let Some(live) = inputs::provider::<LiveRows>(scan) {
        return Some(format!("it reads the live view {name}, and not the table {}", live.name));
    }
    match inputs::provider::<TableRows>(scan) {
        Some(rows) if rows.table.kind() == TableKind::Foreign => {
            Some(format!("it reads {name}, which another engine writes"))
        }
        _ if inputs::name(scan).is_some() => None,
        Some(_) => Some(format!("it reads {name} as of an earlier time")),
        None => Some(format!("it reads {name}, which is not a stored table")),
    }
}

fn changing_function(part: &Expr) -> Option<String> {
    let Expr::ScalarFunction(call) = part else { return None };
    (call.func.signature().volatility != Volatility::Immutable).then(|| call.name().to_owned())
}

fn in_expressions<T>(node: &LogicalPlan, test: impl Fn(&Expr) -> Option<T>) -> Option<T> {
    let mut found = None;
    let _ = node.apply_expressions(|expression| {
        expression.apply(|part| {
            found = test(part);
            Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })
    });
    found
}
