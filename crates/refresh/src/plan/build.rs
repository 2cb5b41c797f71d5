//! Small pieces of logical plans. Columns that Frazil makes up are named by place: `c0`, `c1`, …

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, ident, lit,
};

pub(crate) fn column_name(index: usize) -> String {
    format!("c{index}")
}

pub(crate) fn column(index: usize) -> Expr {
    ident(column_name(index))
}

pub(crate) fn null(data_type: &DataType) -> Result<Expr> {
    Ok(lit(ScalarValue::try_from(data_type)?))
}

pub(crate) fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn project(plan: LogicalPlan, values: impl Iterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(values.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

/// `values` as the columns `c0`, `c1`, …
pub(crate) fn numbered(plan: LogicalPlan, values: Vec<Expr>) -> Result<LogicalPlan> {
    let named = values.into_iter().enumerate();
    project(plan, named.map(|(index, value)| value.unalias().alias(column_name(index))))
}

/// `values` with the qualifiers, names and types of `schema`.
pub(crate) fn shaped(
    plan: LogicalPlan,
    values: Vec<Expr>,
    schema: &DFSchema,
) -> Result<LogicalPlan> {
    let shaped = values.into_iter().zip(schema.iter()).map(|(value, (qualifier, field))| {
        let typed = value.cast_to(field.data_type(), plan.schema())?;
        Ok(typed.alias_qualified(qualifier.cloned(), field.name()))
    });
    let shaped = shaped.collect::<Result<Vec<_>>>()?;
    project(plan, shaped.into_iter())
}

pub(crate) fn filtered(
    plan: LogicalPlan,
    conditions: impl Iterator<Item = Expr>,
) -> Result<LogicalPlan> {
    match conditions.reduce(Expr::and) {
        Some(condition) => LogicalPlanBuilder::from(plan).filter(condition)?.build(),
        None => Ok(plan),
    }
}

/// All rows of `parts`, under the names of the first. `None` if there are no parts.
pub(crate) fn union(parts: impl IntoIterator<Item = LogicalPlan>) -> Result<Option<LogicalPlan>> {
    let plain = |part: LogicalPlan| numbered(part.clone(), columns_of(&part));
    let mut all: Option<LogicalPlan> = None;
    for part in parts {
        all = Some(match all {
            None => part,
            Some(first) => {
                let schema = first.schema().clone();
                let both = LogicalPlanBuilder::from(plain(first)?).union(plain(part)?)?.build()?;
                shaped(both.clone(), columns_of(&both), &schema)?
            }
        });
    }
    Ok(all)
}

/// Rows in memory, as the columns `c0`, `c1`, … `None` if there are none.
pub(crate) fn rows(name: &str, batches: &[RecordBatch]) -> Result<Option<LogicalPlan>> {
    let batches = batches.iter().filter(|batch| batch.num_rows() > 0).map(|batch| {
        let columns = batch.columns().iter().enumerate();
        let columns = columns.map(|(index, values)| (column_name(index), values.clone(), true));
        RecordBatch::try_from_iter_with_nullable(columns)
    });
    let batches = batches.collect::<Result<Vec<_>, _>>()?;
    let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(None) };
    let source = provider_as_source(Arc::new(MemTable::try_new(schema, vec![batches])?));
    let scan = LogicalPlanBuilder::scan(name, source, None)?.build()?;
    numbered(scan.clone(), columns_of(&scan)).map(Some)
}
