//! Small pieces of logical plans. Columns that Frazil makes up are named by place: `c0`, `c1`, …

use std::slice;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Column, DFSchema, NullEquality, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{
    Accumulator, Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, ident,
    lit,
};

const FEW_VALUES: usize = 16;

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

/// The rows of `input` whose first `count` columns equal those of a row of `wanted`.
pub(crate) fn matching(
    input: LogicalPlan,
    wanted: LogicalPlan,
    count: usize,
) -> Result<LogicalPlan> {
    if count == 0 {
        return Ok(input);
    }
    let side = |name: &str, rows| LogicalPlanBuilder::from(rows).alias(name);
    let keys = |name: &str| {
        Vec::from_iter((0..count).map(|key| Column::new(Some(name), column_name(key))))
    };
    let rows = side("input", input)?.join_detailed(
        side("wanted", wanted)?.build()?,
        JoinType::LeftSemi,
        (keys("input"), keys("wanted")),
        None,
        NullEquality::NullEqualsNull,
    );
    let rows = rows?.build()?;
    numbered(rows.clone(), columns_of(&rows))
}

/// The place of `item` in `items`, to which it is added if it is new.
pub(super) fn place_of<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// A condition on column `name` that every one of the values meets, and few others.
pub(crate) fn covering(name: &str, pieces: &[&ArrayRef]) -> Option<Expr> {
    let data_type = pieces.first()?.data_type();
    if data_type.is_floating() || data_type.is_nested() {
        return None;
    }
    let extreme = |mut extreme: Box<dyn Accumulator>| {
        pieces.iter().try_for_each(|piece| extreme.update_batch(slice::from_ref(*piece))).ok()?;
        extreme.evaluate().ok().map(lit)
    };
    let mut conditions: Vec<Expr> = match few_values(pieces) {
        Some(values) => values.into_iter().map(|value| ident(name).eq(lit(value))).collect(),
        None => {
            let lowest = extreme(Box::new(MinAccumulator::try_new(data_type).ok()?))?;
            let highest = extreme(Box::new(MaxAccumulator::try_new(data_type).ok()?))?;
            vec![ident(name).gt_eq(lowest).and(ident(name).lt_eq(highest))]
        }
    };
    if pieces.iter().any(|piece| piece.null_count() > 0) {
        conditions.push(ident(name).is_null());
    }
    conditions.into_iter().reduce(Expr::or)
}

/// The distinct values besides NULL, if they are few. One late row then does not widen a range.
fn few_values(pieces: &[&ArrayRef]) -> Option<Vec<ScalarValue>> {
    let mut values = Vec::new();
    for piece in pieces {
        for row in (0..piece.len()).filter(|row| piece.is_valid(*row)) {
            let value = ScalarValue::try_from_array(piece, row).ok()?;
            match values.contains(&value) {
                true => {}
                false if values.len() < FEW_VALUES => values.push(value),
                false => return None,
            }
        }
    }
    Some(values)
}

/// Columns as a table gives them back: of Iceberg's types, and all nullable.
pub(crate) fn stored_columns(columns: impl Iterator<Item = Field>) -> frazil_base::Result<Fields> {
    let field = |column: Field| {
        let is_uuid = *column.data_type() == DataType::FixedSizeBinary(16);
        let uuid = is_uuid.then(|| ("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned()));
        let metadata = column.metadata().clone().into_iter().chain(uuid).collect();
        column.with_nullable(true).with_metadata(metadata)
    };
    let schema = frazil_lake::schema::from_arrow(&columns.map(field).collect())?;
    Ok(frazil_lake::schema::to_arrow(&schema)?.fields().clone())
}
