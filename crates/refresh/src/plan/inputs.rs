//! The tables at the leaves of a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, JoinType, LogicalPlan, LogicalPlanBuilder, TableScan, TableSource,
};
use frazil_definitions::TableRef;
use frazil_lake::Table;
use frazil_query::scan::TableRows;

/// Stands for the table of an earlier stage, which may not exist yet.
struct Helper {
    name: TableRef,
    schema: SchemaRef,
}

impl TableSource for Helper {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

pub(super) fn helper_scan(
    qualifier: TableReference,
    name: &TableRef,
    columns: &Fields,
) -> Result<LogicalPlan> {
    let schema = Arc::new(Schema::new(columns.clone()));
    let helper = Helper { name: name.clone(), schema };
    LogicalPlanBuilder::scan(qualifier, Arc::new(helper), None)?.build()
}

fn helper(scan: &TableScan) -> Option<&Helper> {
    scan.source.as_ref().downcast_ref()
}

pub(crate) fn provider<T: TableProvider + Clone>(scan: &TableScan) -> Option<T> {
    source_as_provider(&scan.source).ok()?.downcast_ref::<T>().cloned()
}

/// The table whose present rows `scan` reads.
pub(crate) fn name(scan: &TableScan) -> Option<TableRef> {
    let stored = || provider::<TableRows>(scan).filter(TableRows::is_current).map(|rows| rows.name);
    helper(scan).map(|helper| helper.name.clone()).or_else(stored)
}

/// Visits every node, those of subqueries too, until `visit` gives something.
pub(crate) fn find<T>(
    plan: &LogicalPlan,
    mut visit: impl FnMut(&LogicalPlan) -> Option<T>,
) -> Option<T> {
    let mut found = None;
    let _ = plan.apply_with_subqueries(|node| {
        found = visit(node);
        Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found
}

/// The table of each scan, with repeats.
pub(crate) fn scanned(plan: &LogicalPlan) -> Vec<TableRef> {
    let mut names = Vec::new();
    find::<()>(plan, |node| {
        if let LogicalPlan::TableScan(scan) = node {
            names.extend(name(scan));
        }
        None
    });
    names
}

pub(crate) fn names(plan: &LogicalPlan) -> Vec<TableRef> {
    BTreeSet::from_iter(scanned(plan)).into_iter().collect()
}

/// The inputs on the right of a join, whose old rows meet the changes of the left.
pub(crate) fn joined(plan: &LogicalPlan) -> BTreeSet<TableRef> {
    let mut joined = BTreeSet::new();
    find::<()>(plan, |node| {
        if let LogicalPlan::Join(join) = node {
            joined.extend(names(&join.right));
        }
        None
    });
    joined
}

/// The name of every column that an expression of the plan uses.
pub(super) fn used_columns(plan: &LogicalPlan) -> BTreeSet<String> {
    let mut used = BTreeSet::new();
    find::<()>(plan, |node| {
        let expressions = node.expressions();
        used.extend(expressions.iter().flat_map(Expr::column_refs).map(|it| it.name.clone()));
        None
    });
    used.extend(plan.schema().fields().iter().map(|field| field.name().clone()));
    used
}

/// Whether new input can take a row out of the plan's result.
pub(super) fn loses_rows(plan: &LogicalPlan) -> bool {
    let found = find(plan, |node| {
        let loses = match node {
            LogicalPlan::Join(join) => join.join_type != JoinType::Inner,
            LogicalPlan::TableScan(scan) => {
                provider::<TableRows>(scan).is_none_or(|rows| !rows.table.kind().is_log())
            }
            _ => false,
        };
        loses.then_some(())
    });
    found.is_some()
}

pub(crate) fn reading(scan: &TableScan, rows: TableRows) -> LogicalPlan {
    LogicalPlan::TableScan(TableScan { source: provider_as_source(Arc::new(rows)), ..scan.clone() })
}

/// `plan`, with each of its inputs that `rows_of` knows read from there.
pub(crate) fn bind(
    plan: &LogicalPlan,
    rows_of: impl Fn(&TableRef) -> Option<TableRows>,
) -> Result<LogicalPlan> {
    let bound = plan.clone().transform_up_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        Ok(match name(scan).and_then(|name| rows_of(&name)) {
            Some(rows) => Transformed::yes(reading(scan, rows)),
            None => Transformed::no(node),
        })
    });
    Ok(bound?.data)
}

pub(crate) fn bind_current(
    plan: &LogicalPlan,
    known: &BTreeMap<TableRef, Table>,
) -> Result<LogicalPlan> {
    bind(plan, |name| known.get(name).map(|it| TableRows::current(name.clone(), it.clone())))
}

/// If `plan` only renames and reorders columns of `table`: the place of each in the table.
pub(super) fn plain_columns(plan: &LogicalPlan, table: &TableRef) -> Option<Vec<usize>> {
    match plan {
        LogicalPlan::TableScan(scan) if name(scan).as_ref() == Some(table) => {
            Some((0..plan.schema().fields().len()).collect())
        }
        LogicalPlan::SubqueryAlias(alias) => plain_columns(&alias.input, table),
        LogicalPlan::Projection(projection) => {
            let below = plain_columns(&projection.input, table)?;
            let place = |value: &Expr| match value.clone().unalias_nested().data {
                Expr::Column(column) => {
                    below.get(projection.input.schema().maybe_index_of_column(&column)?).copied()
                }
                _ => None,
            };
            projection.expr.iter().map(place).collect()
        }
        _ => None,
    }
}
