//! Window functions that follow changes by the groups which they touch: the first N rows of each group,
//! and sessions.
//!
//! The stage keeps the window's rows. A group's new rows come from those and the changes. The input
//! is read again only for a group that loses one of its first N.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{DFSchema, TableReference, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Window,
    cast, lit,
};
use frazil_query::SESSION_END;

use super::build::{self, column, column_name};
use super::cutter::Cutter;
use super::grouping::exact_type;
use super::inputs;
use super::stage::Work;

const RANKINGS: [&str; 3] = ["row_number", "rank", "dense_rank"];

/// A stored row has the columns of `input`, and then the results of the window's functions.
#[derive(Clone)]
pub(crate) struct Windowing {
    /// Its columns are `leading`, and then `kept`.
    pub input: LogicalPlan,
    pub keys: usize,
    pub form: Form,
    /// The keys, and for sessions the time in microseconds.
    leading: Vec<Expr>,
    /// Those of the window's input that the query uses.
    kept: Vec<usize>,
    window: Window,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    First(u64),
    /// The last stored column is the session's end.
    Sessions,
}

fn call_of(expression: &Expr) -> Option<&WindowFunction> {
    match expression {
        Expr::Alias(alias) => call_of(&alias.expr),
        Expr::WindowFunction(call) => Some(call),
        _ => None,
    }
}

fn bare(expression: &Expr) -> &Expr {
    match expression {
        Expr::Alias(alias) => bare(&alias.expr),
        Expr::Cast(cast) if cast.field.data_type().is_numeric() => bare(&cast.expr),
        _ => expression,
    }
}

/// The highest number that a filter lets pass of a ranking just below it.
pub(super) fn limit_of(filter: &Filter) -> Option<u64> {
    let limit = |condition: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let (Expr::Column(ranking), Operator::Eq | Operator::LtEq | Operator::Lt) =
            (bare(left), op)
        else {
            return None;
        };
        let index = filter.input.schema().maybe_index_of_column(ranking)?;
        let bound = bare(right).as_literal().filter(|_| is_ranking(&filter.input, index))?;
        bound.cast_to(&DataType::UInt64).ok()?.try_into().ok()
    };
    split_conjunction(&filter.predicate).into_iter().filter_map(limit).min()
}

fn is_ranking(plan: &LogicalPlan, index: usize) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_ranking(&alias.input, index),
        LogicalPlan::Filter(filter) => is_ranking(&filter.input, index),
        LogicalPlan::Projection(projection) => {
            let below = bare(&projection.expr[index]).try_as_col();
            let below = below.and_then(|it| projection.input.schema().maybe_index_of_column(it));
            below.is_some_and(|index| is_ranking(&projection.input, index))
        }
        LogicalPlan::Window(window) => {
            let call = call_of(&window.window_expr[0]).filter(|_| window.window_expr.len() == 1);
            index == window.input.schema().fields().len()
                && call.is_some_and(|call| RANKINGS.contains(&call.fun.name()))
        }
        _ => false,
    }
}

fn storable(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let stored = exact_type(&value.get_type(schema)?)?;
    value.unalias().cast_to(&stored, schema)
}

impl Cutter<'_> {
    /// Adds the stage, and gives a plan that reads its rows, shaped as `schema`.
    pub(super) fn window(
        &mut self,
        window: Window,
        limit: Option<u64>,
        used: &BTreeSet<String>,
        schema: &DFSchema,
    ) -> Result<LogicalPlan> {
        let (call, form) = match (window.window_expr.last().and_then(call_of), limit) {
            (Some(call), Some(limit)) => (call, Form::First(limit)),
            (Some(call), None) if call.fun.name() == SESSION_END => (call, Form::Sessions),
            _ => {
                return plan_err!(
                    "it has a window function (OVER), and keeps more than the first rows of each group"
                );
            }
        };
        let (below, mut leading) =
            (window.input.schema().clone(), call.params.partition_by.clone());
        let is_inexact =
            |it: &Expr| !it.get_type(&below).is_ok_and(|it| !it.is_floating() && !it.is_nested());
        if leading.is_empty() || leading.iter().any(is_inexact) {
            return plan_err!(
                "it has a window with no PARTITION BY, or with a floating-point or nested value there"
            );
        }
        let keys = leading.len();
        leading.extend(
            (form == Form::Sessions).then(|| cast(call.params.args[0].clone(), DataType::Int64)),
        );
        let kept =
            (0..below.fields().len()).filter(|index| used.contains(below.field(*index).name()));
        let (kept, input) = (kept.collect(), (*window.input).clone());
        let mut windowing = Windowing { input, keys, form, leading, kept, window };
        windowing.input = windowing.stored(windowing.input.clone())?;

        let result = windowing.rows_of(windowing.input.clone())?;
        let fields = result
            .schema()
            .fields()
            .iter()
            .map(|it| Field::new(it.name(), it.data_type().clone(), true));
        let columns: Fields =
            build::stored_columns(fields).map_err(|it| plan_datafusion_err!("{it}"))?;
        let number =
            self.stages.iter().filter(|it| matches!(it.work, Work::Windows(_))).count() + 1;
        let target = self.helper(&format!("windows{number}"));
        let stored = inputs::helper_scan(TableReference::bare("windows"), &target, &columns)?;
        let mut outputs = windowing.inputs_as_stored()?;
        outputs.extend((windowing.width()..columns.len()).map(column));
        self.add(target, columns, Work::Windows(Box::new(windowing)));
        build::shaped(build::numbered(stored.clone(), build::columns_of(&stored))?, outputs, schema)
    }
}

impl Windowing {
    /// How many columns `input` has.
    pub fn width(&self) -> usize {
        self.leading.len() + self.kept.len()
    }

    /// From a plan that has the columns of the window's input, and perhaps then its results.
    fn stored(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let columns = build::columns_of(&plan);
        let kept = self.kept.iter().map(|index| columns[*index].clone());
        let results = columns[self.window.input.schema().fields().len()..].iter().cloned();
        let values = self.leading.iter().cloned().chain(kept).chain(results);
        let values = values.map(|value| storable(value, plan.schema())).collect::<Result<_>>()?;
        build::numbered(plan, values)
    }

    /// How to read each column of the window's input from a stored row.
    fn inputs_as_stored(&self) -> Result<Vec<Expr>> {
        let read = |(index, field): (usize, &Arc<Field>)| match self.kept.binary_search(&index) {
            Ok(place) => Ok(column(self.leading.len() + place)),
            Err(_) => build::null(field.data_type()),
        };
        self.window.input.schema().fields().iter().enumerate().map(read).collect()
    }

    /// The rows to store for whole groups of rows like those of `input`.
    pub fn rows_of(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let rows = build::shaped(rows, self.inputs_as_stored()?, self.window.input.schema())?;
        let plan =
            LogicalPlan::Window(Window::try_new(self.window.window_expr.clone(), Arc::new(rows))?);
        let is_first = match self.form {
            Form::First(limit) => {
                build::columns_of(&plan).pop().map(|ranking| ranking.lt_eq(lit(limit)))
            }
            Form::Sessions => None,
        };
        self.stored(build::filtered(plan, is_first.into_iter())?)
    }

    /// In an order that lets bounds find them later.
    pub fn clustered(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let first = if self.form == Form::Sessions { rows.schema().fields().len() - 1 } else { 0 };
        LogicalPlanBuilder::from(rows).sort([column(first).sort(true, true)])?.build()
    }

    pub fn key_names(&self) -> Vec<String> {
        (0..self.keys).map(column_name).collect()
    }
}
