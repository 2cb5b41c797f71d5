//! Takes a `GROUP BY` apart into counts, sums and extremes, and puts its result together from them.
//!
//! `DISTINCT` in a function takes two stages: the first has a group for each distinct value, and
//! the second counts those groups.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, TableReference, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, lit, when};
use frazil_lake::schema::is_numeric;
use frazil_query::exact::{average, from_sortable, to_sortable};

use super::build::{self, column, place_of};
use super::cutter::Cutter;
use super::grouping::{Grouping, Measure};
use super::inputs;
use super::stage::Work;

#[derive(Clone, PartialEq)]
struct Need {
    measure: Measure,
    value: Expr,
    is_distinct: bool,
}

impl Cutter<'_> {
    /// Adds the stages, and gives a plan that reads the result, shaped as `schema`, from the last.
    pub(super) fn aggregate(
        &mut self,
        input: &LogicalPlan,
        keys: &[Expr],
        calls: &[Expr],
        schema: &DFSchema,
    ) -> Result<LogicalPlan> {
        let mut needs = Vec::new();
        let mut outputs: Vec<Expr> = (0..keys.len()).map(column).collect();
        for call in calls {
            let mut need = |need| column(keys.len() + place_of(&mut needs, need));
            outputs.push(take_apart(call, input.schema(), &mut need)?);
        }
        let groups = match needs.iter().any(|need| need.is_distinct) {
            true => self.distinct_groups(input, keys, &needs)?,
            false => self.groups(input.clone(), keys.to_vec(), needs)?,
        };
        build::shaped(groups, outputs, schema)
    }

    /// A plan whose columns are the keys and then the needs.
    fn groups(
        &mut self,
        input: LogicalPlan,
        keys: Vec<Expr>,
        needs: Vec<Need>,
    ) -> Result<LogicalPlan> {
        let needs = needs.into_iter().map(|need| (need.measure, need.value)).collect();
        let (grouping, outputs) = Grouping::new(input, keys, needs)?;
        let number = self.stages.iter().filter(|it| matches!(it.work, Work::Groups(_))).count() + 1;
        let target = self.helper(&format!("groups{number}"));
        let columns = grouping.stored_columns()?;
        let stored = inputs::helper_scan(TableReference::bare("groups"), &target, &columns)?;
        self.add(target, columns, Work::Groups(Box::new(grouping)));
        let outputs = outputs
            .into_iter()
            .map(|output| datafusion::logical_expr::expr_rewriter::normalize_col(output, &stored));
        build::numbered(stored.clone(), outputs.collect::<Result<_>>()?)
    }

    fn distinct_groups(
        &mut self,
        input: &LogicalPlan,
        keys: &[Expr],
        needs: &[Need],
    ) -> Result<LogicalPlan> {
        let (mut distinct, mut plain) = (Vec::new(), Vec::new());
        let places: Vec<usize> = needs
            .iter()
            .map(|need| match need.is_distinct {
                true => place_of(&mut distinct, &need.value),
                false => place_of(&mut plain, need),
            })
            .collect();

        // Each distinct value gets its own copy of the rows. The first copy serves the rest too.
        let only_if = |wanted: bool, value: &Expr| match wanted {
            true => Ok(value.clone()),
            false => build::null(&value.get_type(input.schema())?),
        };
        let copy = |number: usize| {
            let distinct = distinct.iter().enumerate().map(|(own, it)| only_if(own == number, it));
            let plain = plain.iter().map(|need| only_if(number == 0, &need.value));
            let values = keys.iter().cloned().map(Ok).chain(distinct).chain(plain);
            build::numbered(input.clone(), values.collect::<Result<_>>()?)
        };
        let copies = build::union((0..distinct.len()).map(copy).collect::<Result<Vec<_>>>()?)?;
        let copies = copies.ok_or_else(|| plan_datafusion_err!("no distinct value"))?;

        let width = keys.len() + distinct.len();
        let of = |measure, index| Need { measure, value: column(index), is_distinct: false };
        let first = plain.iter().zip(width..).map(|(need, index)| of(need.measure, index));
        let by_value = self.groups(copies, (0..width).map(column).collect(), first.collect())?;
        let second = needs.iter().zip(places).map(|(need, place)| match need.measure {
            measure if need.is_distinct => of(measure, keys.len() + place),
            Measure::Count => of(Measure::Sum, width + place),
            measure => of(measure, width + place),
        });
        let totals =
            self.groups(by_value, (0..keys.len()).map(column).collect(), second.collect())?;

        // With no GROUP BY and no rows, the sum of no counts is NULL.
        let mut outputs = build::columns_of(&totals);
        for (output, need) in outputs[keys.len()..].iter_mut().zip(needs) {
            if need.measure == Measure::Count && !need.is_distinct {
                *output = coalesce(vec![output.clone(), lit(0_i64)]);
            }
        }
        build::numbered(totals, outputs)
    }
}

/// The value of `call`, from the columns that `need` gives.
fn take_apart(call: &Expr, input: &DFSchema, need: &mut impl FnMut(Need) -> Expr) -> Result<Expr> {
    let result = call.to_field(input)?.1;
    let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
        return plan_err!("it has the aggregate {call}");
    };
    let name = call.func.name();
    let unsupported =
        || plan_err!("it calls {name}(), and only count, sum, avg, min and max follow changes");
    let [value] = call.params.args.as_slice() else { return unsupported() };
    let value_type = value.get_type(input)?;
    let value = match name {
        // The sum behind an average may pass BIGINT.
        "avg" if value_type.is_integer() => cast(value.clone(), DataType::Decimal128(20, 0)),
        "min" | "max" if is_numeric(&result) => to_sortable(value.clone()),
        _ => value.clone(),
    };
    let value = match &call.params.filter {
        Some(filter) => when((**filter).clone(), value).end()?,
        None => value,
    };
    let mut of = |measure| {
        let is_distinct = call.params.distinct && matches!(measure, Measure::Count | Measure::Sum);
        need(Need { measure, value: value.clone(), is_distinct })
    };
    Ok(match name {
        "count" => of(Measure::Count),
        "min" if is_numeric(&result) => from_sortable(of(Measure::Min)),
        "max" if is_numeric(&result) => from_sortable(of(Measure::Max)),
        "min" | "bool_and" => of(Measure::Min),
        "max" | "bool_or" => of(Measure::Max),
        "sum" | "avg" if !value_type.is_numeric() && !is_numeric(&result) => {
            return plan_err!("it adds up values of type {value_type}");
        }
        "sum" => of(Measure::Sum),
        "avg" => {
            let (sum, count) = (of(Measure::Sum), of(Measure::Count));
            when(count.clone().gt(lit(0_i64)), average(sum, count, result.data_type())).end()?
        }
        _ => return unsupported(),
    })
}
