//! Settles the types of one expression, from its leaves up.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{
    BinaryExpr, Case, Cast, Expr, Like, LogicalPlan, Operator, Projection, Subquery, TryCast,
    binary_expr,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::casts::{cast, convert};
use super::number::Misfit;
use super::value::{Value, call, field};
use super::{arithmetic, numeric, unify};
use crate::sql::patterns::similar_to_regex;
use crate::sql::types::is_written_numeric;
use crate::sql::uuids::UUID;

const BEYOND_BIGINT: u64 = 1 << 63;

/// The columns that an expression can name.
pub(super) struct Scope<'a> {
    pub schema: DFSchema,
    /// Those of the queries around a subquery.
    pub outer: &'a DFSchema,
    /// Settles a subquery's plan, given the columns around it.
    pub settle_plan: fn(LogicalPlan, &DFSchema) -> Result<LogicalPlan>,
}

impl Scope<'_> {
    pub fn value(&self, expr: Expr) -> Result<Value> {
        Value::of(expr, &self.schema)
    }

    pub fn settle(&self, expr: Expr) -> Result<Expr> {
        Ok(expr.transform_up(|node| self.settle_node(node).map(Transformed::yes))?.data)
    }

    fn settle_node(&self, node: Expr) -> Result<Expr> {
        let (node, is_numeric) = self.prepare(node)?;
        let node = TypeCoercionRewriter::new(&self.schema).f_up(node)?.data;
        // Those that DataFusion has just added.
        let node = node.map_children(|child| self.settle_cast(child).map(Transformed::yes))?.data;
        if is_numeric { Ok(numeric::marked(self.value(node)?).expr) } else { Ok(node) }
    }

    fn settle_cast(&self, node: Expr) -> Result<Expr> {
        let (expr, target, misfit) = match node {
            Expr::Cast(Cast { expr, field }) => (expr, field, Misfit::Fails),
            Expr::TryCast(TryCast { expr, field }) => (expr, field, Misfit::IsNull),
            other => return Ok(other),
        };
        let value = self.value(*expr)?;
        Ok(match is_written_numeric(&target) {
            true => numeric::cast_to_numeric(value, misfit).expr,
            false => cast(value, target, misfit).expr,
        })
    }

    /// Replaces each of `parts` with what `change` makes of them. Says whether they are now numeric.
    pub fn change<'a>(
        &self,
        parts: impl IntoIterator<Item = &'a mut Expr>,
        change: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<bool> {
        let mut parts: Vec<_> = parts.into_iter().collect();
        let values = parts.iter_mut().map(|part| self.value(take(&mut **part)));
        let values = change(values.collect::<Result<_>>()?)?;
        let is_numeric = values.iter().any(Value::is_numeric);
        parts.into_iter().zip(values).for_each(|(part, value)| *part = value.expr);
        Ok(is_numeric)
    }

    pub fn change_each<'a>(
        &self,
        parts: impl IntoIterator<Item = &'a mut Expr>,
        change: impl Fn(Value) -> Result<Value>,
    ) -> Result<bool> {
        self.change(parts, |values| values.into_iter().map(change).collect())
    }

    /// All that must be done before DataFusion coerces the node, and whether its result is numeric
    /// text that is not marked so.
    fn prepare(&self, mut node: Expr) -> Result<(Expr, bool)> {
        match &mut node {
            Expr::Literal(huge @ ScalarValue::UInt64(Some(BEYOND_BIGINT..)), _) => {
                *huge = huge.cast_to(&DataType::Decimal128(20, 0))?;
            }
            Expr::OuterReferenceColumn(own, column) => {
                if let Ok((_, settled)) = self.outer.qualified_field_from_column(column) {
                    *own = settled.clone();
                }
            }
            Expr::Cast(_) | Expr::TryCast(_) => node = self.settle_cast(node)?,
            Expr::Negative(operand) => node = arithmetic::negate(self.value(take(operand))?),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
                node = arithmetic::operate(self.value(take(left))?, *op, self.value(take(right))?)?;
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if compares(*op) => {
                self.change([&mut **left, &mut **right], unify::compared)?;
            }
            Expr::Between(test) => {
                self.change([&mut *test.expr, &mut *test.low, &mut *test.high], unify::compared)?;
            }
            Expr::InList(test) => {
                self.change([&mut *test.expr].into_iter().chain(&mut test.list), |values| {
                    match *values[0].data_type() == UUID {
                        true => Ok(values.into_iter().map(|it| convert(it, &UUID)).collect()),
                        false => unify::compared(values),
                    }
                })?;
                self.change_each(&mut test.list, |item| Ok(per_row(item)))?;
            }
            Expr::Case(case) => {
                let is_numeric = self.prepare_case(case)?;
                return Ok((node, is_numeric));
            }
            Expr::SimilarTo(test) => node = self.similar_to(test)?,
            Expr::Exists(test) => self.settle_subquery(&mut test.subquery)?,
            Expr::ScalarSubquery(subquery) => self.settle_subquery(subquery)?,
            Expr::InSubquery(InSubquery { expr, subquery, .. })
            | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
                self.compare_with_subquery(expr, subquery)?;
            }
            Expr::ScalarFunction(call) => return self.prepare_call(call.clone()),
            Expr::AggregateFunction(call) => self.prepare_aggregate(call)?,
            Expr::WindowFunction(call) => self.prepare_window(call)?,
            _ => {}
        }
        Ok((node, false))
    }

    fn prepare_case(&self, case: &mut Case) -> Result<bool> {
        if let Some(tested) = &mut case.expr {
            let options = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
            self.change([&mut **tested].into_iter().chain(options), unify::compared)?;
        }
        let results = case.when_then_expr.iter_mut().map(|(_, then)| &mut **then);
        self.change(results.chain(case.else_expr.as_deref_mut()), |it| Ok(unify::alternatives(it)))
    }

    /// DataFusion takes the pattern for a regular expression.
    fn similar_to(&self, test: &mut Like) -> Result<Expr> {
        if test.case_insensitive {
            return not_impl_err!("SIMILAR TO that ignores case");
        }
        let escape = test.escape_char.unwrap_or('\\');
        let pattern = convert(self.value(take(&mut test.pattern))?, &DataType::Utf8);
        let name = format!("similar_to_regex{escape}");
        let regex = pattern.map(name, field(DataType::Utf8), move |patterns, _| {
            let patterns = patterns.as_string::<i32>().iter();
            let regexes = patterns.map(|pattern| Some(similar_to_regex(pattern?, escape)));
            Ok(Arc::new(regexes.collect::<StringArray>()))
        });
        let operator = if test.negated { Operator::RegexNotMatch } else { Operator::RegexMatch };
        Ok(binary_expr(take(&mut test.expr), operator, regex.expr))
    }

    fn settle_subquery(&self, subquery: &mut Subquery) -> Result<()> {
        let plan = (self.settle_plan)((*subquery.subquery).clone(), &self.schema)?;
        for column in &mut subquery.outer_ref_columns {
            let within = Scope { schema: DFSchema::empty(), outer: &self.schema, ..*self };
            *column = within.prepare(take(column))?.0;
        }
        subquery.subquery = Arc::new(plan);
        Ok(())
    }

    fn compare_with_subquery(&self, tested: &mut Expr, subquery: &mut Subquery) -> Result<()> {
        self.settle_subquery(subquery)?;
        let rows = subquery.subquery.clone();
        let column = Expr::Column(Column::from(rows.schema().qualified_field(0)));
        let sides = vec![self.value(take(tested))?, Value::of(column.clone(), rows.schema())?];
        let mut sides = unify::compared(sides)?.into_iter().map(|side| side.expr);
        *tested = sides.next().unwrap_or_default();
        if let Some(converted) = sides.next().filter(|converted| *converted != column) {
            let converted = Projection::try_new(vec![converted.alias("__compared")], rows)?;
            subquery.subquery = Arc::new(LogicalPlan::Projection(converted));
        }
        Ok(())
    }
}

/// DataFusion takes an item of `IN` for a constant if it is one over no rows, as a `CASE` can be.
fn per_row(item: Value) -> Value {
    const NAME: &str = "per_row";
    let column = item.expr.column_refs().into_iter().min().cloned().map(Expr::Column);
    match column.filter(|column| *column != item.expr && !item.is_call_of(NAME)) {
        Some(column) => {
            let output = field(item.data_type().clone());
            call(NAME, output, vec![item.expr, column], |both, _| Ok(both[0].clone()))
        }
        None => item,
    }
}

fn compares(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}
