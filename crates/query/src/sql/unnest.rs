//! `CROSS JOIN UNNEST` and `LEFT JOIN UNNEST … ON TRUE`, as Flink and Trino mean them.
//!
//! The join is first put in brackets with all that stands before it, so that the planner gets both sides.

use arrow::datatypes::DataType;
use datafusion::common::{
    Column, RecursionUnnestOption, Result as PlanResult, UnnestOptions, plan_err,
};
use datafusion::functions::core::expr_fn::{get_field, greatest};
use datafusion::functions_nested::expr_fn::{array_length, gen_series, map_entries};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when,
};
use datafusion::sql::sqlparser::ast::{
    self, Join, JoinConstraint, JoinOperator, Select, TableAlias, TableFactor, TableWithJoins,
};
use frazil_base::{Error, Result};

fn is_unnest(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::UNNEST { .. })
}

fn bracketed(relation: TableFactor, joins: Vec<Join>) -> TableFactor {
    match joins.is_empty() {
        true => relation,
        false => TableFactor::NestedJoin {
            table_with_joins: Box::new(TableWithJoins { relation, joins }),
            alias: None,
        },
    }
}

fn crossed(relation: TableFactor) -> Join {
    Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) }
}

pub(super) fn bracket(select: &mut Select) -> Result<()> {
    // After a comma, it may read any table before it.
    if let Some(last) = select.from.iter().rposition(|it| is_unnest(&it.relation)) {
        for TableWithJoins { relation, joins } in Vec::from_iter(select.from.drain(1..=last)) {
            select.from[0].joins.extend([crossed(relation)].into_iter().chain(joins));
        }
    }
    for from in &mut select.from {
        for join in std::mem::take(&mut from.joins) {
            let closes = is_unnest(&join.relation);
            if closes && keeps_empty(&join.join_operator).is_none() {
                return Err(Error::invalid(
                    "write CROSS JOIN UNNEST(…), or LEFT JOIN UNNEST(…) ON TRUE, and put any condition in WHERE.",
                ));
            }
            from.joins.push(join);
            if closes {
                from.relation = bracketed(from.relation.clone(), std::mem::take(&mut from.joins));
            }
        }
    }
    Ok(())
}

/// Whether a row with no items stays. `None` for a join that has a condition.
fn keeps_empty(operator: &JoinOperator) -> Option<bool> {
    let is_always = |constraint: &JoinConstraint| match constraint {
        JoinConstraint::On(on) => on.to_string().eq_ignore_ascii_case("true"),
        other => *other == JoinConstraint::None,
    };
    match operator {
        JoinOperator::CrossJoin(on) | JoinOperator::Join(on) | JoinOperator::Inner(on) => {
            is_always(on).then_some(false)
        }
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => is_always(on).then_some(true),
        _ => None,
    }
}

/// `None` unless the last join is with an `UNNEST`.
pub(super) fn plan(
    TableWithJoins { relation, joins }: &TableWithJoins,
    context: &mut dyn RelationPlannerContext,
) -> PlanResult<Option<LogicalPlan>> {
    let Some((last, before)) = joins.split_last() else { return Ok(None) };
    let (
        TableFactor::UNNEST { alias, array_exprs, with_ordinality, with_offset: false, .. },
        Some(keeps_empty),
    ) = (&last.relation, keeps_empty(&last.join_operator))
    else {
        return Ok(None);
    };
    let input = context.plan(bracketed(relation.clone(), before.to_vec()))?;
    let list = |written: &ast::Expr| {
        let value = context.sql_to_expr(written.clone(), input.schema())?;
        match value.get_type(input.schema())? {
            DataType::List(_) => Ok(value),
            DataType::Map(..) => Ok(map_entries(value)),
            _ => plan_err!("UNNEST takes an ARRAY or a MAP, and {written} is neither"),
        }
    };
    let mut lists = array_exprs.iter().map(list).collect::<PlanResult<Vec<_>>>()?;
    let length = |list: &Expr| cast(array_length(list.clone()), DataType::Int64);
    if *with_ordinality {
        let longest = greatest(lists.iter().map(length).collect());
        lists.push(gen_series(lit(1_i64), longest, lit(1_i64)));
    }
    let names = Vec::from_iter((0..lists.len()).map(|index| format!("_item{index}")));
    // Under one name, the optimizer would take an item's field from its list.
    let list_of = |name: &String| Column::new_unqualified(format!("{name}_list"));
    let own = Vec::from_iter(input.schema().columns().into_iter().map(Expr::Column));
    let mut values = own.clone();
    for (list, name) in lists.into_iter().zip(&names) {
        // A row is kept for NULL, and not for an empty list.
        let list = if keeps_empty { when(length(&list).gt(lit(0_i64)), list).end()? } else { list };
        values.push(list.alias(list_of(name).name));
    }
    let recursions = Vec::from_iter(names.iter().map(|name| RecursionUnnestOption {
        input_column: list_of(name),
        output_column: Column::new_unqualified(name),
        depth: 1,
    }));
    let options = UnnestOptions { preserve_nulls: keeps_empty, recursions };
    let items = LogicalPlanBuilder::from(input)
        .project(values)?
        .unnest_columns_with_options(names.iter().map(list_of).collect(), options)?;
    let outputs = outputs(items.plan(), &names, *with_ordinality, alias.as_ref())?;
    items.project(own.into_iter().chain(outputs))?.build().map(Some)
}

/// A ROW gives a column for each field, unless the alias has just one name for each list.
fn outputs(
    items: &LogicalPlan,
    names: &[String],
    has_ordinality: bool,
    alias: Option<&TableAlias>,
) -> PlanResult<Vec<Expr>> {
    let table = alias.map(|alias| alias.name.value.as_str());
    let (mut whole, mut spread) = (Vec::new(), Vec::new());
    for (index, name) in names.iter().enumerate() {
        let is_ordinality = has_ordinality && index + 1 == names.len();
        let own_name = if is_ordinality { "ordinality" } else { table.unwrap_or("unnest") };
        whole.push((own_name.to_owned(), ident(name)));
        match ident(name).get_type(items.schema())? {
            DataType::Struct(fields) => spread.extend(
                fields
                    .iter()
                    .map(|it| (it.name().clone(), get_field(ident(name), it.name().as_str()))),
            ),
            _ => spread.push((own_name.to_owned(), ident(name))),
        }
    }
    let given = Vec::from_iter(alias.iter().flat_map(|it| &it.columns).map(|it| &it.name.value));
    let mut columns = match given.len() {
        count if count == 0 || count == spread.len() => spread,
        count if count == whole.len() => whole,
        count => {
            return plan_err!("UNNEST gives {} columns, and its alias names {count}", spread.len());
        }
    };
    columns.iter_mut().zip(given).for_each(|((name, _), given)| name.clone_from(given));
    let qualifier = table.map(datafusion::common::TableReference::bare);
    Ok(columns.into_iter().map(|(name, it)| it.alias_qualified(qualifier.clone(), name)).collect())
}
