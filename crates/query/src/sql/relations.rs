//! Plans what stands after `FROM`: numbered tables, joins with `UNNEST`, and the windows `TUMBLE`, `HOP`
//! and `SESSION`.

use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, col,
};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArguments, TableFactor};

use super::calendar::date_bin;
use super::functions::hop_starts;
use super::rewrite::TABLE_NUMBER;
use super::synonyms::unnamed;
use super::unnest;

const BOUNDS: [&str; 2] = ["window_start", "window_end"];

const USAGE: &str = "write TUMBLE(TABLE t, DESCRIPTOR(time), size [, offset]) \
                     or HOP(TABLE t, DESCRIPTOR(time), slide, size [, offset])";

#[derive(Debug)]
pub(super) struct Relations(pub Vec<LogicalPlan>);

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::NestedJoin { table_with_joins, alias } = &relation
            && let Some(plan) = unnest::plan(table_with_joins, context)?
        {
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                plan,
                alias.clone(),
            ))));
        }
        let TableFactor::Table { name, alias, args, .. } = &relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let name = name.0.first().and_then(|part| part.as_ident()).map_or("", |name| &name.value);
        let number = name.strip_prefix(TABLE_NUMBER).and_then(|text| text.parse::<usize>().ok());
        let plan = match (number.and_then(|number| self.0.get(number)), args) {
            (Some(table), None) => table.clone(),
            (_, Some(call)) if name.eq_ignore_ascii_case("tumble") => {
                windows(&call.args, false, context)?
            }
            (_, Some(call)) if name.eq_ignore_ascii_case("hop") => {
                windows(&call.args, true, context)?
            }
            (_, Some(call)) if name.eq_ignore_ascii_case("session") => {
                sessions(&call.args, context)?
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}

/// The input's rows with `window_start` and `window_end`, once for each window that holds the row.
fn windows(
    arguments: &[FunctionArg],
    hops: bool,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let arguments: Option<Vec<_>> = arguments.iter().map(unnamed).collect();
    let Some([ast::Expr::Subquery(input), time, intervals @ ..]) = arguments.as_deref() else {
        return plan_err!("{USAGE}");
    };
    let (input, time) = timed(input, time, context)?;
    let intervals = intervals
        .iter()
        .map(|interval| context.sql_to_expr((*interval).clone(), &DFSchema::empty()))
        .collect::<Result<Vec<_>>>()?;
    let (slide, size, offset) = match (hops, intervals.as_slice()) {
        (false, [size, offset @ ..]) if offset.len() < 2 => (size, size, offset.first()),
        (true, [slide, size, offset @ ..]) if offset.len() < 2 => (slide, size, offset.first()),
        _ => return plan_err!("{USAGE}"),
    };

    let time = offset.into_iter().fold(time, |time, offset| time - offset.clone());
    let start = match hops {
        true => hop_starts().call(vec![time, slide.clone(), size.clone()]),
        false => date_bin().call(vec![size.clone(), time]),
    };

    let columns = without_bounds(&input);
    let with = |added: Vec<Expr>| columns.iter().cloned().chain(added);
    let mut plan = LogicalPlanBuilder::from(input).project(with(vec![start.alias("_window")]))?;
    if hops {
        plan = plan.unnest_column("_window")?;
    }
    let start = offset.into_iter().fold(col("_window"), |start, offset| start + offset.clone());
    let end = start.clone() + size.clone();
    plan.project(with(vec![start.alias("window_start"), end.alias("window_end")]))?.build()
}

/// The input's rows, each with the bounds of its session.
fn sessions(
    arguments: &[FunctionArg],
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let arguments: Option<Vec<_>> = arguments.iter().map(unnamed).collect();
    let Some([ast::Expr::Subquery(input), keys @ .., time, gap]) = arguments.as_deref() else {
        return plan_err!("write SESSION(TABLE t PARTITION BY key, DESCRIPTOR(time), gap)");
    };
    let (input, time) = timed(input, time, context)?;
    let gap = context.sql_to_expr((*gap).clone(), &DFSchema::empty())?;
    let keys = keys.iter().flat_map(|key| match key {
        ast::Expr::Tuple(parts) => parts.clone(),
        single => vec![(*single).clone()],
    });
    let keys =
        keys.map(|key| context.sql_to_expr(key, input.schema())).collect::<Result<Vec<_>>>()?;
    let mut calls = Vec::new();
    for bound in super::sessions::bounds() {
        let call = bound.call(vec![time.clone(), gap.clone()]).partition_by(keys.clone());
        calls.push(call.order_by(vec![time.clone().sort(true, false)]).build()?);
    }
    let (mut columns, width) = (without_bounds(&input), input.schema().fields().len());
    let plan = LogicalPlanBuilder::from(input).window(calls)?;
    let bounds = plan.schema().columns().into_iter().skip(width).zip(BOUNDS);
    columns.extend(bounds.map(|(column, name)| Expr::Column(column).alias(name)));
    plan.project(columns)?.build()
}

fn timed(
    input: &ast::Query,
    time: &ast::Expr,
    context: &mut dyn RelationPlannerContext,
) -> Result<(LogicalPlan, Expr)> {
    let subquery = Box::new(input.clone());
    let input = context.plan(TableFactor::Derived {
        lateral: false,
        subquery,
        alias: None,
        sample: None,
    })?;
    let time = context.sql_to_expr(without_descriptor(time).clone(), input.schema())?;
    match time.get_type(input.schema())? {
        arrow::datatypes::DataType::Timestamp(..) => Ok((input, time)),
        other => plan_err!("a window needs a timestamp, and {time} is {other}"),
    }
}

/// In windows of windows, the new bounds replace the old.
fn without_bounds(input: &LogicalPlan) -> Vec<Expr> {
    let kept = |column: &Column| !BOUNDS.contains(&column.name());
    input.schema().columns().into_iter().filter(kept).map(Expr::Column).collect()
}

fn without_descriptor(time: &ast::Expr) -> &ast::Expr {
    if let ast::Expr::Function(call) = time
        && call.name.to_string().eq_ignore_ascii_case("descriptor")
        && let FunctionArguments::List(list) = &call.args
        && let [column] = list.args.as_slice()
    {
        return unnamed(column).unwrap_or(time);
    }
    time
}
