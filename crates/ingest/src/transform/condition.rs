//! A WHERE that is asked of a table's stored rows, in the same SQL as a pipeline's.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::catalog::TableProvider;
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::scalar::ScalarValue;
use frazil_base::{Context, Error, Result};
use frazil_definitions::TableRef;
use frazil_keyed::Pruning;
use frazil_lake::batches::columns_of;
use frazil_lake::{OpenFile, ScanFile, Table};
use frazil_query::scan::{Pruner, TableRows};
use frazil_query::{OrQueryError, base_context, parse_query};

use super::mentions::Mentions;
use super::steps::{Evaluator, Steps};

const MOST_NAMED_ROWS: usize = 100_000;

pub struct Condition {
    /// Those that it reads.
    pub columns: Vec<String>,
    input: arrow::datatypes::SchemaRef,
    steps: Steps,
    evaluator: Arc<Evaluator>,
    pruner: Pruner,
    mentions: Option<Mentions>,
    filters: Vec<Expr>,
}

impl Condition {
    pub async fn plan(table: &Table, text: &str) -> Result<Self> {
        let name = table.name().name.replace('"', "\"\"");
        let query = parse_query(&format!("SELECT 1 FROM \"{name}\" WHERE (\n{text}\n)"))?;
        if query.tables().len() > 1 {
            return Err(Error::invalid(
                "the condition can read no other table. List the values with IN (…).",
            ));
        }
        let (context, now_ms) = (base_context(table.env()), table.env().now_ms());
        let (query, context) = (&query, &context);
        let steps_over = |input: arrow::datatypes::SchemaRef| async move {
            let source = Arc::new(EmptyTable::new(input.clone()));
            let (state, plan) = query.plan_over(context, source).await?.into_parts();
            Steps::new(&state, plan, &input, now_ms)
        };
        let read = Vec::from_iter(steps_over(table.arrow_schema().clone()).await?.filtered_by);
        let input =
            Arc::new(table.arrow_schema().project(&read).or_internal("a condition's columns")?);
        let steps = steps_over(input.clone()).await?;

        let own = TableRef { catalog: None, name: table.name().clone() };
        let rows: Arc<dyn TableProvider> = Arc::new(TableRows::current(own, table.clone()));
        let (state, plan) = query.plan_over(context, rows).await?.into_parts();
        let filters = filters_of(&state.optimize(&plan).or_query_error()?);
        Ok(Self {
            columns: input.fields().iter().map(|field| field.name().clone()).collect(),
            evaluator: steps.evaluator(now_ms)?,
            pruner: Pruner::new(table, &filters, &state),
            mentions: Mentions::of_all(&filters),
            input,
            steps,
            filters,
        })
    }

    /// `rows` have at least its columns.
    pub fn test(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        let input = RecordBatch::try_new_with_options(
            self.input.clone(),
            columns_of(rows, &self.columns)?,
            &options,
        );
        let mut passes = vec![false; rows.num_rows()];
        let passed = self.steps.run(&self.evaluator, &input.or_internal("cannot test rows")?)?;
        passed.input_rows.into_iter().for_each(|row| passes[row as usize] = true);
        Ok(passes.into())
    }

    /// The rows that pass among those which can be made of the values that it names, in its columns.
    /// They are known though the table may have none of them now.
    pub fn named_rows(&self) -> Result<RecordBatch> {
        const FAILED: &str = "cannot list a condition's values";
        let named =
            |name: &String| Vec::from_iter(self.filters.iter().flat_map(|it| values_for(name, it)));
        let values = Vec::from_iter(self.columns.iter().map(named));
        let count = values.iter().map(Vec::len).try_fold(1, usize::checked_mul);
        let Some(count) =
            count.filter(|it| !values.is_empty() && (1..=MOST_NAMED_ROWS).contains(it))
        else {
            return Ok(RecordBatch::new_empty(self.input.clone()));
        };
        let (mut columns, mut period) = (Vec::new(), 1);
        for (field, values) in self.input.fields().iter().zip(&values) {
            let value = |row: usize| values[row / period % values.len()].cast_to(field.data_type());
            let column = (0..count).map(value).collect::<Result<Vec<_>, _>>();
            let Ok(column) = column.and_then(ScalarValue::iter_to_array) else {
                return Ok(RecordBatch::new_empty(self.input.clone()));
            };
            columns.push(column);
            period *= values.len();
        }
        let rows = RecordBatch::try_new(self.input.clone(), columns).or_internal(FAILED)?;
        filter_record_batch(&rows, &self.test(&rows)?).or_internal(FAILED)
    }

    /// Whether the parts of a record hold the values that it looks for. `None` if that cannot be told.
    pub(crate) fn is_mentioned_in(&self, parts: &[&[u8]]) -> Option<bool> {
        self.mentions.as_ref()?.are_in(parts)
    }
}

impl Pruning for Condition {
    fn keeps(&self, file: &ScanFile) -> bool {
        let mut files = vec![file];
        self.pruner.retain_files(&mut files, |file| file);
        !files.is_empty()
    }

    fn row_groups(&self, file: &ScanFile, open: &OpenFile) -> Vec<usize> {
        self.pruner.row_groups(file, open)
    }

    fn keeps_keys(&self, _: &[ArrayRef]) -> Option<BooleanArray> {
        None
    }
}

fn filters_of(plan: &LogicalPlan) -> Vec<Expr> {
    match plan {
        LogicalPlan::TableScan(scan) => scan.filters.clone(),
        _ => plan.inputs().into_iter().flat_map(filters_of).collect(),
    }
}

/// The values that `condition` compares with what it reads of one column.
fn values_for<'a>(column: &str, condition: &'a Expr) -> Vec<&'a ScalarValue> {
    let reads_it = |expr: &Expr| expr.column_refs().iter().any(|it| it.name == column);
    let values = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            return [values_for(column, left), values_for(column, right)].concat();
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if reads_it(condition) => {
            vec![&**left, &**right]
        }
        Expr::InList(list) if reads_it(&list.expr) => list.list.iter().collect(),
        _ => Vec::new(),
    };
    values.into_iter().filter_map(Expr::as_literal).filter(|it| !it.is_null()).collect()
}
