//! The plans that keep one row a group up to date.
//!
//! Counts and sums follow added and removed rows exactly. An extreme does not survive the removal
//! of its own row, and a floating-point sum loses digits when much is taken from it. Such a group
//! is marked stale, and is computed again from the input.

use std::fmt;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::abs;
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit, when,
};
use frazil_query::exact::sum;

use super::build::{self, column, column_name, place_of};
use super::inputs;

/// A sum from which this many times its size was removed has lost 10 of its 53 bits.
const MAX_CHURN: f64 = 1024.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Measure {
    Count,
    Sum,
    Min,
    Max,
    /// The sizes of all values removed from the floating-point sum in this column.
    Churn(usize),
}

impl Measure {
    fn of(self, value: Expr, data_type: &DataType) -> Expr {
        match self {
            Self::Count => count(value),
            Self::Sum => sum(value, data_type),
            Self::Min => min(value),
            Self::Max => max(value),
            Self::Churn(_) => sum(abs(value), data_type),
        }
    }

    fn is_extreme(self) -> bool {
        matches!(self, Self::Min | Self::Max)
    }
}

/// Column `i` of the input is a key, or else the value that column `i` of a group measures.
#[derive(Clone)]
pub(crate) struct Grouping {
    pub input: LogicalPlan,
    pub keys: usize,
    /// The name of each column of a group in its table.
    pub names: Vec<String>,
    measures: Vec<Measure>,
    types: Vec<DataType>,
    /// The column that counts a group's rows, if the input can lose any.
    rows: Option<usize>,
}

impl Grouping {
    /// Also gives how to read each of `keys` and `needs` from a stored group.
    pub(super) fn new(
        input: LogicalPlan,
        keys: Vec<Expr>,
        needs: Vec<(Measure, Expr)>,
    ) -> Result<(Self, Vec<Expr>)> {
        let loses_rows = inputs::loses_rows(&input);
        let schema = input.schema().clone();
        let mut kept: Vec<(Measure, Expr)> = Vec::new();
        let mut keep =
            |measure, value: &Expr| keys.len() + place_of(&mut kept, (measure, value.clone()));
        // How a value is stored, and how it is read back from column `index`.
        let storable = |value: &Expr| {
            let own = value.get_type(&schema)?;
            let stored = value.clone().unalias().cast_to(&exact_type(&own)?, &schema)?;
            let is_same = stored.get_type(&schema)? == own;
            Ok::<_, datafusion::error::DataFusionError>((stored, move |index| match is_same {
                true => column(index),
                false => cast(column(index), own),
            }))
        };

        let (mut values, mut outputs) = (Vec::new(), Vec::new());
        for (index, key) in keys.iter().enumerate() {
            let (stored, read) = storable(key)?;
            values.push(stored);
            outputs.push(read(index));
        }
        for (measure, value) in &needs {
            outputs.push(match measure {
                Measure::Count => column(keep(*measure, &presence(value, &schema)?)),
                Measure::Sum => {
                    let (stored, _) = storable(value)?;
                    let total = keep(*measure, &stored);
                    if loses_rows && stored.get_type(&schema)?.is_floating() {
                        keep(Measure::Churn(total), &stored);
                    }
                    match loses_rows {
                        true => {
                            let count = column(keep(Measure::Count, &presence(value, &schema)?));
                            when(count.gt(lit(0_i64)), column(total)).end()?
                        }
                        false => column(total),
                    }
                }
                _ => {
                    let (stored, read) = storable(value)?;
                    read(keep(*measure, &stored))
                }
            });
        }
        let rows = loses_rows.then(|| keep(Measure::Count, &lit(1_i64)));

        let (measures, measured): (Vec<_>, Vec<_>) = kept.into_iter().unzip();
        values.extend(measured);
        let names = (0..values.len()).map(column_name).collect();
        let input = build::numbered(input, values)?;
        let mut grouping =
            Self { input, keys: keys.len(), names, measures, types: Vec::new(), rows };
        let totals = grouping.totals(grouping.input.clone())?;
        grouping.types = totals.schema().fields().iter().map(|it| it.data_type().clone()).collect();
        Ok((grouping, outputs))
    }

    pub(super) fn stored_columns(&self) -> Result<Fields> {
        let columns = self.names.iter().zip(&self.types);
        build::stored_columns(columns.map(|(name, own)| Field::new(name, own.clone(), true)))
            .map_err(|it| plan_datafusion_err!("{it}"))
    }

    pub fn may_reread(&self) -> bool {
        let can_go_stale = |it: &Measure| it.is_extreme() || matches!(it, Measure::Churn(_));
        self.rows.is_some() && self.measures.iter().any(can_go_stale)
    }

    /// Each measure with its column.
    fn measured(&self) -> impl Iterator<Item = (Measure, usize)> {
        self.measures.iter().copied().zip(self.keys..)
    }

    /// A change has one more column for each of these: the extreme among the removed rows.
    fn extremes(&self) -> impl Iterator<Item = (Measure, usize)> {
        self.measured().filter(|(measure, _)| self.rows.is_some() && measure.is_extreme())
    }

    fn grouped(&self, rows: LogicalPlan, calls: impl Iterator<Item = Expr>) -> Result<LogicalPlan> {
        let calls = calls.zip(self.keys..).map(|(call, index)| call.alias(column_name(index)));
        LogicalPlanBuilder::from(rows).aggregate((0..self.keys).map(column), calls)?.build()
    }

    fn totals(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let type_of = |index| self.input.schema().field(index).data_type();
        self.grouped(rows, self.measured().map(|(it, index)| it.of(column(index), type_of(index))))
    }

    /// The keys, then each measure as `value` gives it, then `more`.
    fn select(
        &self,
        groups: LogicalPlan,
        value: impl Fn(Measure, usize) -> Result<Expr>,
        more: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let typed = |(measure, index): (Measure, usize)| {
            value(measure, index)?.cast_to(&self.types[index], groups.schema())
        };
        let values = (0..self.keys).map(|key| Ok(column(key))).chain(self.measured().map(typed));
        let values = values.chain(more.into_iter().map(Ok)).collect::<Result<_>>()?;
        build::numbered(groups, values)
    }

    /// The groups of `rows`, which are rows of the input.
    pub fn groups_of(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let value = |measure, index| match measure {
            Measure::Churn(_) => Ok(lit(0.0)),
            _ => Ok(column(index)),
        };
        self.select(self.totals(rows)?, value, Vec::new())
    }

    /// `groups` in order of time and then of their other keys, so that bounds find them later.
    pub fn clustered(&self, groups: LogicalPlan) -> Result<LogicalPlan> {
        let mut keys: Vec<_> = (0..self.keys).filter(|key| !self.types[*key].is_nested()).collect();
        if keys.is_empty() {
            return Ok(groups);
        }
        keys.sort_by_key(|key| !self.types[*key].is_temporal());
        let order = keys.into_iter().map(|key| column(key).sort(true, true));
        LogicalPlanBuilder::from(groups).sort(order)?.build()
    }

    /// Groups, stored ones or those of added rows, as a change.
    pub fn adding(&self, groups: LogicalPlan) -> Result<LogicalPlan> {
        let none_lost = self.extremes().map(|(_, index)| build::null(&self.types[index]));
        self.select(groups, |_, index| Ok(column(index)), none_lost.collect::<Result<_>>()?)
    }

    /// Removed rows of the input, as a change.
    pub fn removing(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let value = |measure, index: usize| match measure {
            Measure::Count | Measure::Sum => Ok(-column(index)),
            Measure::Min | Measure::Max => build::null(&self.types[index]),
            Measure::Churn(_) => Ok(column(index)),
        };
        let lost = self.extremes().map(|(_, index)| column(index)).collect();
        self.select(self.totals(rows)?, value, lost)
    }

    /// Each extreme's measure and column, and the column of the extreme among the removed rows.
    fn lost(&self) -> impl Iterator<Item = ((Measure, usize), usize)> {
        self.extremes().zip(self.types.len()..)
    }

    fn added_up(&self, changes: LogicalPlan) -> Result<LogicalPlan> {
        let merge = |(measure, index): (Measure, usize)| match measure.is_extreme() {
            true => measure.of(column(index), &DataType::Null),
            false => sum(column(index), &self.types[index]),
        };
        let lost = self.lost().map(|((measure, _), index)| (measure, index));
        self.grouped(changes, self.measured().chain(lost).map(merge))
    }

    /// One change in place of several. An extreme that was removed and added again is not lost.
    pub fn netted(&self, changes: LogicalPlan) -> Result<LogicalPlan> {
        if self.lost().next().is_none() {
            return Ok(changes);
        }
        let lost = self.lost().map(|((_, own), lost)| {
            when(column(lost).eq(column(own)).is_not_true(), column(lost)).end()
        });
        let lost = lost.collect::<Result<_>>()?;
        self.select(self.added_up(changes)?, |_, index| Ok(column(index)), lost)
    }

    /// The groups that `changes` add up to, with a last column that says whether each is stale.
    pub fn merged(&self, changes: LogicalPlan) -> Result<LogicalPlan> {
        let mut groups = LogicalPlanBuilder::from(self.added_up(changes)?);
        if let Some(rows) = self.rows.filter(|_| self.keys > 0) {
            groups = groups.filter(column(rows).gt(lit(0_i64)))?;
        }

        let lost_extreme = self.lost().map(|((measure, own), lost)| match measure {
            Measure::Min => column(lost).lt_eq(column(own)),
            _ => column(lost).gt_eq(column(own)),
        });
        let lost_digits = self.measured().filter_map(|(measure, churn)| {
            let Measure::Churn(total) = measure else { return None };
            let size = abs(column(total));
            // NaN compares above infinity.
            let is_worn = column(churn).gt(size.clone() * lit(MAX_CHURN));
            Some(column(churn).gt(lit(0.0)).and(is_worn.or(size.gt_eq(lit(f64::INFINITY)))))
        });
        // Nothing that is subtracted takes NaN or an infinity out of a numeric sum.
        let lost_special = self.measured().filter_map(|(measure, total)| {
            let specials = ["NaN", "Infinity", "-Infinity"].map(lit).into();
            (measure == Measure::Sum && self.rows.is_some() && self.types[total].is_string())
                .then(|| column(total).in_list(specials, false))
        });
        let is_stale = disjunction(lost_extreme.chain(lost_digits).chain(lost_special));
        let is_stale = is_stale.unwrap_or(lit(false)).is_true();
        self.select(groups.build()?, |_, index| Ok(column(index)), vec![is_stale])
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} keys, {:?} as {:?}", self.keys, self.measures, self.names)
    }
}

/// What to count in place of `value`. A change of the value alone then changes nothing.
fn presence(value: &Expr, schema: &datafusion::common::DFSchema) -> Result<Expr> {
    match value.nullable(schema)? {
        true => when(value.clone().is_not_null(), lit(1_i64)).end(),
        false => Ok(lit(1_i64)),
    }
}

/// A type that a table gives back unchanged, and that holds every value of `own`.
pub(super) fn exact_type(own: &DataType) -> Result<DataType> {
    use DataType::*;
    let stored = match own {
        Timestamp(TimeUnit::Nanosecond, _) | Time64(TimeUnit::Nanosecond) | Duration(_) => Int64,
        UInt64 => Decimal128(20, 0),
        Null | Decimal256(..) => return plan_err!("it groups values of type {own}"),
        _ => match build::stored_columns([Field::new("value", own.clone(), true)].into_iter()) {
            Ok(fields) if !own.is_nested() || fields[0].data_type() == own => {
                fields[0].data_type().clone()
            }
            _ => return plan_err!("it groups values of type {own}"),
        },
    };
    Ok(stored)
}
