//! The analyzer rule by which a result is exact, or an error. It stands in for DataFusion's type
//! coercion, which it calls for each expression once it has done its own.
//!
//! DataFusion lets integers wrap around, compares times in nanoseconds or in the coarser of two
//! units, and turns doubles into short decimals. The rule gives the same plan for its own result:
//! a refresh builds on an analyzed plan, and that is analyzed again.

mod arithmetic;
mod calls;
mod casts;
mod expressions;
mod extremes;
mod lists;
mod number;
mod numeric;
mod rounding;
mod times;
mod totals;
mod unify;
mod value;

use std::mem::take;
use std::sync::Arc;

pub use arithmetic::average;
use arrow::datatypes::{DataType, FieldRef};
use casts::convert;
pub use casts::for_column;
use datafusion::common::config::ConfigOptions;
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, Join, JoinConstraint, LogicalPlan, Projection, RecursiveQuery,
    Union, Unnest, Values,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use expressions::Scope;
use frazil_lake::schema::{is_numeric, numeric_metadata};
pub(super) use lists::list_functions;
pub(super) use numeric::disguised;
pub use numeric::{from_sortable, to_sortable};
pub use totals::sum;
use value::Value;
pub(super) use value::on_arrays;

use super::types::is_written;

/// Goes up when some query comes to give another result. Stored results are then computed again.
pub const EDITION: u32 = 1;

#[derive(Debug)]
pub(super) struct Exact;

impl AnalyzerRule for Exact {
    fn name(&self) -> &str {
        "exact_types"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        settle_plan(plan, &DFSchema::empty())
    }
}

fn settle_plan(plan: LogicalPlan, outer: &DFSchema) -> Result<LogicalPlan> {
    let check = |node| {
        if let LogicalPlan::RecursiveQuery(query) = &node {
            check_recursion(query)?;
        }
        Ok(Transformed::no(node))
    };
    Ok(plan.transform_down_up(check, |node| settle_node(node, outer).map(Transformed::yes))?.data)
}

fn scope_of<'a>(inputs: &[&LogicalPlan], outer: &'a DFSchema) -> Scope<'a> {
    let mut schema = merge_schema(inputs);
    schema.merge(outer);
    Scope { schema, outer, settle_plan }
}

fn settle_node(mut node: LogicalPlan, outer: &DFSchema) -> Result<LogicalPlan> {
    let scope = scope_of(&node.inputs(), outer);
    // The two sides of a join may have columns of the same name.
    let keys =
        if let LogicalPlan::Join(join) = &mut node { take(&mut join.on) } else { Vec::new() };
    let node = match node {
        LogicalPlan::TableScan(_) => return Ok(node),
        LogicalPlan::Projection(disguise) if numeric::is_disguise(&disguise) => {
            return Ok(Arc::unwrap_or_clone(disguise.input));
        }
        LogicalPlan::Values(rows) => return settle_values(rows, &scope),
        LogicalPlan::Union(union) => return settle_union(union),
        LogicalPlan::Unnest(_) => return Ok(mark_unnested(node.recompute_schema()?)),
        LogicalPlan::RecursiveQuery(query) => return settle_recursion(query),
        _ => node,
    };
    let names = NamePreserver::new(&node);
    let settle = |expr| named(expr, &names, &scope, &|expr| scope.settle(expr));
    let mut node = node.map_expressions(|expr| settle(expr).map(Transformed::yes))?.data;

    let as_key = |key: &mut Expr, change: fn(Value) -> Result<Value>| {
        *key = named(take(key), &names, &scope, &|key| Ok(change(scope.value(key)?)?.expr))?;
        Ok::<_, datafusion::error::DataFusionError>(())
    };
    let orders = |orders: &mut [datafusion::logical_expr::SortExpr]| {
        let keys = orders.iter_mut().map(|order| &mut order.expr);
        scope.change_each(keys, |key| {
            match unify::sortable(scope.value(key.expr.clone().unalias())?)? {
                same if same.expr == key.expr.clone().unalias() => Ok(key),
                sortable => Ok(sortable),
            }
        })
    };
    match &mut node {
        LogicalPlan::Filter(filter) => {
            filter.predicate =
                take(&mut filter.predicate).cast_to(&DataType::Boolean, &scope.schema)?;
        }
        LogicalPlan::Join(join) => settle_keys(join, keys, outer)?,
        LogicalPlan::Sort(sort) => drop(orders(&mut sort.expr)?),
        LogicalPlan::Aggregate(groups) => {
            groups.group_expr.iter_mut().try_for_each(|key| as_key(key, unify::groupable))?;
        }
        LogicalPlan::Distinct(Distinct::All(rows)) => {
            let columns = columns_of(rows)?.into_iter().map(unify::groupable);
            *rows = with_columns(rows.clone(), columns.collect::<Result<_>>()?)?;
        }
        LogicalPlan::Distinct(Distinct::On(first)) => {
            scope.change_each(&mut first.on_expr, unify::sortable)?;
            first.sort_expr.as_deref_mut().map(orders).transpose()?;
        }
        _ => {}
    }
    TypeCoercionRewriter::new(&scope.schema).coerce_plan(node)?.recompute_schema()
}

/// `change` of `expr`, under the name by which the plan above knows it.
fn named(
    expr: Expr,
    names: &NamePreserver,
    scope: &Scope,
    change: &dyn Fn(Expr) -> Result<Expr>,
) -> Result<Expr> {
    let name = names.save(&expr);
    let (inner, alias) = match expr {
        Expr::GroupingSet(_) => {
            let each = |key| named(key, names, scope, change).map(Transformed::yes);
            return Ok(expr.map_children(each)?.data);
        }
        Expr::Alias(mut alias) => (take(&mut *alias.expr), Some(alias)),
        plain => (plain, None),
    };
    let inner = change(inner)?;
    let mark = scope.picks_numeric(&inner)?.then(|| FieldMetadata::from(numeric_metadata()));
    let restored = match alias {
        Some(alias) => Expr::Alias(Alias { expr: Box::new(inner), ..alias }),
        None => name.restore(inner),
    };
    Ok(match (restored, mark) {
        (restored, None) => restored,
        (Expr::Alias(alias), metadata) => Expr::Alias(Alias { metadata, ..alias }),
        (call, metadata) => {
            let name = call.schema_name().to_string();
            call.alias_with_metadata(name, metadata)
        }
    })
}

fn columns_of(plan: &LogicalPlan) -> Result<Vec<Value>> {
    let columns = plan.schema().columns().into_iter();
    columns.map(|column| Value::of(Expr::Column(column), plan.schema())).collect()
}

/// `plan` with `values` in place of its columns.
fn with_columns(plan: Arc<LogicalPlan>, values: Vec<Value>) -> Result<Arc<LogicalPlan>> {
    if values.iter().all(|value| matches!(value.expr, Expr::Column(_))) {
        return Ok(plan);
    }
    let named =
        values.into_iter().zip(plan.schema().columns()).map(|(value, own)| match value.expr {
            same @ Expr::Column(_) => same,
            changed => changed.alias_qualified(own.relation, own.name),
        });
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(named.collect(), plan)?)))
}

fn settle_keys(join: &mut Join, keys: Vec<(Expr, Expr)>, outer: &DFSchema) -> Result<()> {
    let (left, right) = (scope_of(&[&join.left], outer), scope_of(&[&join.right], outer));
    for (own, others) in keys {
        let pair = vec![left.value(left.settle(own)?)?, right.value(right.settle(others)?)?];
        let mut pair = unify::compared(pair)?.into_iter().map(|side| side.expr);
        join.on.extend(pair.next().zip(pair.next()));
    }
    if join.on.iter().any(|pair| !matches!(pair, (Expr::Column(_), Expr::Column(_)))) {
        join.join_constraint = JoinConstraint::On;
    }
    Ok(())
}

/// `change` of each column of `rows`.
fn by_column(
    mut rows: Vec<Vec<Value>>,
    change: impl Fn(Vec<Value>) -> Vec<Value>,
) -> Vec<Vec<Value>> {
    for index in 0..rows.iter().map(Vec::len).min().unwrap_or(0) {
        let column = change(rows.iter().map(|row| row[index].clone()).collect());
        rows.iter_mut().zip(column).for_each(|(row, value)| row[index] = value);
    }
    rows
}

fn settle_union(union: Union) -> Result<LogicalPlan> {
    let rows = union.inputs.iter().map(|input| columns_of(input)).collect::<Result<_>>()?;
    let rows = by_column(rows, unify::alternatives);
    let schema = with_fields(&union.schema, rows[0].iter().map(|value| value.field.clone()))?;
    let inputs = union.inputs.into_iter().zip(rows).map(|(input, row)| with_columns(input, row));
    TypeCoercionRewriter::coerce_union(Union { inputs: inputs.collect::<Result<_>>()?, schema })
}

/// The names of `schema`, with the types and metadata of `fields`.
fn with_fields(schema: &DFSchema, fields: impl Iterator<Item = FieldRef>) -> Result<Arc<DFSchema>> {
    let fields = schema.iter().zip(fields).map(|((qualifier, named), typed)| {
        let typed = (*typed).clone().with_name(named.name()).with_nullable(named.is_nullable());
        (qualifier.cloned(), Arc::new(typed))
    });
    Ok(Arc::new(DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())?))
}

/// What the planner cast to a decimal, a double or a timestamp of its own choice.
fn before_planner_cast(expr: &Expr) -> Option<&Expr> {
    let Expr::Cast(cast) = expr else { return None };
    let is_lossy = matches!(
        cast.field.data_type(),
        DataType::Decimal128(..) | DataType::Float64 | DataType::Timestamp(..)
    );
    (is_lossy && !is_written(&cast.field)).then_some(&cast.expr)
}

fn settle_values(rows: Values, scope: &Scope) -> Result<LogicalPlan> {
    let cell =
        |cell: &Expr| scope.value(scope.settle(before_planner_cast(cell).unwrap_or(cell).clone())?);
    let cells = rows.values.iter().map(|row| row.iter().map(cell).collect());
    let cells = by_column(cells.collect::<Result<_>>()?, unify::in_one_type);
    let schema = with_fields(&rows.schema, cells[0].iter().map(|value| value.field.clone()))?;
    let values = cells.into_iter().map(|row| row.into_iter().map(|it| it.expr).collect()).collect();
    Ok(LogicalPlan::Values(Values { schema, values }))
}

/// The items of a list of numerics are numeric.
fn mark_unnested(node: LogicalPlan) -> LogicalPlan {
    let LogicalPlan::Unnest(unnest) = node else { return node };
    let sources = unnest.dependency_indices.iter().map(|index| unnest.input.schema().field(*index));
    let fields = unnest.schema.fields().iter().zip(sources).map(|(own, source)| {
        let is_item = matches!(source.data_type(), DataType::List(item) if is_numeric(item));
        match is_numeric(source) || is_item {
            true => Arc::new((**own).clone().with_metadata(numeric_metadata())),
            false => own.clone(),
        }
    });
    let schema = with_fields(&unnest.schema, fields).unwrap_or_else(|_| unnest.schema.clone());
    LogicalPlan::Unnest(Unnest { schema, ..unnest })
}

/// Later rows take the types of the first, and must not be rounded for it unasked.
fn check_recursion(query: &RecursiveQuery) -> Result<()> {
    let LogicalPlan::Projection(later) = &*query.recursive_term else { return Ok(()) };
    for (column, first) in later.expr.iter().zip(query.static_term.schema().fields()) {
        let column = column.clone().unalias();
        let own = before_planner_cast(&column).map(|it| it.get_type(later.input.schema()));
        let is_rounded = match (own.transpose()?, first.data_type()) {
            (Some(DataType::Decimal128(_, more)), DataType::Decimal128(_, scale)) => more > *scale,
            (Some(own), first) => own.is_floating() && !first.is_floating(),
            (None, _) => false,
        };
        if is_rounded {
            return plan_err!(
                "the first part of {} gives {} fewer digits than the second. \
                 CAST both to one type, such as DOUBLE.",
                query.name,
                first.name()
            );
        }
    }
    Ok(())
}

/// The table that the recursive part reads has the types that the planner saw.
fn settle_recursion(query: RecursiveQuery) -> Result<LogicalPlan> {
    let as_planned = |part: Arc<LogicalPlan>| {
        let columns = columns_of(&part)?;
        if columns.iter().any(|column| numeric::holds_numeric(&column.field)) {
            return plan_err!("a recursive query cannot carry a numeric. CAST it to a DECIMAL.");
        }
        let columns = columns.into_iter().zip(query.schema.fields());
        with_columns(part, columns.map(|(it, own)| convert(it, own.data_type())).collect())
    };
    let static_term = as_planned(query.static_term.clone())?;
    let recursive_term = as_planned(query.recursive_term.clone())?;
    LogicalPlan::RecursiveQuery(RecursiveQuery { static_term, recursive_term, ..query })
        .recompute_schema()
}
