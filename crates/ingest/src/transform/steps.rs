//! Turns a logical plan into filters and projections, and refuses one that needs state.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use frazil_base::{Context, Error, Result};
use frazil_query::OrQueryError;

use super::Rows;
use super::narrowing::{Narrowing, widen};
use super::unnest::Unnesting;

/// Which source columns a value is made from.
#[derive(Clone, Default)]
pub(super) struct Lineage {
    pub reads: BTreeSet<usize>,
    /// Set when the value is one source column, untouched.
    pub copy_of: Option<usize>,
}

impl Lineage {
    fn copy(column: usize) -> Self {
        Self { reads: [column].into(), copy_of: Some(column) }
    }
}

struct Step {
    input: DFSchemaRef,
    is_filter: bool,
    expressions: Vec<Expr>,
    /// Such a step has no expressions.
    unnesting: Option<Unnesting>,
}

impl Step {
    /// Begins the reason of a dead letter, so that it names the columns at fault.
    fn failure_of(&self, expression: &Expr) -> String {
        let read: BTreeSet<_> = expression.column_refs().into_iter().map(|it| it.name()).collect();
        let read = Vec::from_iter(read).join(", ");
        let (_, name) = expression.qualified_name();
        match self.is_filter {
            true if read.is_empty() => "cannot check WHERE".into(),
            true => format!("cannot check WHERE on {read}"),
            false if read.is_empty() || read == name => format!("cannot compute {name}"),
            false => format!("cannot compute {name} from {read}"),
        }
    }
}

pub(super) struct Steps {
    steps: Vec<Step>,
    options: Arc<ConfigOptions>,
    output: SchemaRef,
    lineage: Vec<Lineage>,
    /// The source columns that decide whether a row passes.
    pub filtered_by: BTreeSet<usize>,
    /// `None` where the query reads the clock, and must be compiled anew.
    compiled: Option<Arc<Evaluator>>,
    /// For a wide source, with the run of its columns that each of the query's stands for.
    narrowing: Option<(Narrowing, Vec<Option<Range<usize>>>)>,
}

impl Steps {
    pub(super) fn new(
        state: &SessionState,
        plan: LogicalPlan,
        input: &SchemaRef,
        now_ms: i64,
    ) -> Result<Self> {
        let options = state.config_options().clone();
        let plan =
            state.analyzer().execute_and_check(plan, &options, |_, _| {}).or_query_error()?;
        let mut steps = Self {
            steps: Vec::new(),
            options,
            output: plan.schema().inner().clone(),
            lineage: (0..input.fields().len()).map(Lineage::copy).collect(),
            filtered_by: BTreeSet::new(),
            compiled: None,
            narrowing: None,
        };
        steps.add(&plan)?;
        // Run on no rows, a query shows the errors that would make every record a dead letter.
        let evaluator = steps.evaluator(now_ms)?;
        evaluator.run(&RecordBatch::new_empty(input.clone()))?;
        let is_stable = |part: &Expr| {
            Ok(
                matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable),
            )
        };
        let reads_clock = steps
            .steps
            .iter()
            .flat_map(|step| &step.expressions)
            .any(|e| e.exists(is_stable).unwrap_or(true));
        steps.compiled = (!reads_clock).then_some(evaluator);
        Ok(steps)
    }

    /// Of steps that were planned on `narrowing` of `input`. `None` if they do more with a column
    /// that stands for others than pass it on.
    pub(super) fn widened(self, narrowing: Narrowing, input: &Schema) -> Option<Self> {
        if self.unnests() {
            return None;
        }
        let single = |index: &usize| {
            Some(&narrowing.runs[*index]).filter(|it| it.len() == 1).map(|it| it.start)
        };
        let (mut columns, mut runs) = (Vec::new(), Vec::new());
        for (field, own) in self.columns() {
            let copied = own.copy_of.map(|index| narrowing.runs[index].clone());
            let run = copied.clone().filter(|run| input.field(run.start).name() == field.name());
            let copy = |at: usize| (input.fields()[at].clone(), Lineage::copy(at));
            match run.clone() {
                Some(run) if run.len() > 1 => columns.extend(run.map(copy)),
                _ => {
                    let reads = own.reads.iter().map(single).collect::<Option<_>>()?;
                    columns.push((
                        field.clone(),
                        Lineage { reads, copy_of: copied.map(|run| run.start) },
                    ));
                }
            }
            runs.push(run.filter(|run| run.len() > 1));
        }
        let filtered_by = self.filtered_by.iter().map(single).collect::<Option<_>>()?;
        let (fields, lineage): (Vec<_>, _) = columns.into_iter().unzip();
        let (output, narrowing) = (Arc::new(Schema::new(fields)), Some((narrowing, runs)));
        Some(Self { output, lineage, filtered_by, narrowing, ..self })
    }

    pub(super) fn run(&self, evaluator: &Evaluator, input: &RecordBatch) -> Result<Rows> {
        const FAILED: &str = "cannot pass columns on";
        let Some((narrowing, runs)) = &self.narrowing else { return evaluator.run(input) };
        let rows = evaluator.run(&narrowing.narrow(input).or_internal(FAILED)?)?;
        let batch = widen(&rows.batch, runs, input, &rows.input_rows).or_internal(FAILED)?;
        Ok(Rows { batch, ..rows })
    }

    pub(super) fn unnests(&self) -> bool {
        self.steps.iter().any(|step| step.unnesting.is_some())
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = (&FieldRef, &Lineage)> {
        self.output.fields().iter().zip(&self.lineage)
    }

    fn add(&mut self, plan: &LogicalPlan) -> Result<()> {
        let (input, is_filter, expressions) = match plan {
            LogicalPlan::TableScan(_) => return Ok(()),
            LogicalPlan::SubqueryAlias(alias) => return self.add(&alias.input),
            LogicalPlan::Filter(filter) => (&filter.input, true, vec![filter.predicate.clone()]),
            LogicalPlan::Projection(projection) => {
                (&projection.input, false, projection.expr.clone())
            }
            LogicalPlan::Unnest(unnest) => {
                let unnesting = Unnesting::of(unnest).ok_or_else(|| {
                    Error::invalid("write that as FROM source CROSS JOIN UNNEST(list) AS item, once for each level.")
                })?;
                self.add(&unnest.input)?;
                unnesting.lists.iter().for_each(|index| self.lineage[*index].copy_of = None);
                let (input, unnesting) = (unnest.input.schema().clone(), Some(unnesting));
                self.steps.push(Step {
                    input,
                    is_filter: false,
                    expressions: Vec::new(),
                    unnesting,
                });
                return Ok(());
            }
            other => return Err(needs_state(describe(other))),
        };
        self.add(input)?;
        let is_subquery = |part: &Expr| {
            Ok(matches!(part, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)))
        };
        if expressions.iter().any(|expression| expression.exists(is_subquery).unwrap_or(true)) {
            return Err(needs_state("a subquery"));
        }
        let input = input.schema().clone();
        let lineage =
            expressions.iter().map(|e| self.lineage_of(e, &input)).collect::<Result<Vec<_>>>()?;
        match is_filter {
            true => self.filtered_by.extend(lineage.into_iter().flat_map(|lineage| lineage.reads)),
            false => self.lineage = lineage,
        }
        self.steps.push(Step { input, is_filter, expressions, unnesting: None });
        Ok(())
    }

    fn lineage_of(&self, expression: &Expr, input: &DFSchemaRef) -> Result<Lineage> {
        let of_column = |column| Ok(&self.lineage[input.index_of_column(column).or_query_error()?]);
        match expression {
            Expr::Alias(alias) => self.lineage_of(&alias.expr, input),
            Expr::Column(column) => of_column(column).cloned(),
            _ => {
                let parts = expression
                    .column_refs()
                    .into_iter()
                    .map(of_column)
                    .collect::<Result<Vec<_>>>()?;
                Ok(Lineage {
                    reads: parts.iter().flat_map(|part| &part.reads).copied().collect(),
                    copy_of: None,
                })
            }
        }
    }

    pub(super) fn evaluator(&self, now_ms: i64) -> Result<Arc<Evaluator>> {
        if let Some(compiled) = &self.compiled {
            return Ok(compiled.clone());
        }
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(self.options.clone());
        let compile = |step: &Step| {
            let context = SimplifyContext::builder()
                .with_schema(step.input.clone())
                .with_config_options(self.options.clone())
                .with_query_execution_start_time(chrono::DateTime::from_timestamp_millis(now_ms));
            let simplifier = ExprSimplifier::new(context.build());
            let physical = |e: &Expr| {
                create_physical_expr(&simplifier.simplify(e.clone())?, &step.input, &properties)
            };
            Ok(CompiledStep {
                is_filter: step.is_filter,
                unnesting: step.unnesting.clone(),
                expressions: step.expressions.iter().map(physical).collect::<Result<_, _>>()?,
                failures: step.expressions.iter().map(|e| step.failure_of(e)).collect(),
            })
        };
        let steps = self.steps.iter().map(compile).collect::<Result<_, DataFusionError>>();
        Ok(Arc::new(Evaluator(steps.or_query_error()?)))
    }
}

fn describe(plan: &LogicalPlan) -> &'static str {
    match plan {
        LogicalPlan::Aggregate(_) => "GROUP BY or an aggregate",
        LogicalPlan::Join(_) => "a join",
        LogicalPlan::Window(_) => "a window function",
        LogicalPlan::Sort(_) => "ORDER BY",
        LogicalPlan::Limit(_) => "LIMIT",
        LogicalPlan::Distinct(_) => "DISTINCT",
        LogicalPlan::Union(_) => "UNION",

        _ => "something other than SELECT and WHERE",
    }
}

fn needs_state(what: &str) -> Error {
    Error::invalid(format_args!(
        "the query uses {what}, and a pipeline handles each record on its own. \
         Ingest the plain rows, and put this query in CREATE MATERIALIZED VIEW."
    ))
}

pub(crate) struct Evaluator(Vec<CompiledStep>);

struct CompiledStep {
    is_filter: bool,
    expressions: Vec<Arc<dyn PhysicalExpr>>,
    /// What to say when each expression fails.
    failures: Vec<String>,
    unnesting: Option<Unnesting>,
}

impl Evaluator {
    fn run(&self, input: &RecordBatch) -> Result<Rows> {
        let mut rows =
            Rows { batch: input.clone(), input_rows: (0..input.num_rows() as u32).collect() };
        for CompiledStep { is_filter, expressions, failures, unnesting } in &self.0 {
            if let Some(unnesting) = unnesting {
                rows = unnesting.apply(rows)?;
                continue;
            }
            let (count, mut values) = (rows.batch.num_rows(), Vec::new());
            for (expression, failure) in expressions.iter().zip(failures) {
                let value = expression.evaluate(&rows.batch).and_then(|it| it.into_array(count));
                values.push(value.or_query_error().map_err(|error| error.during(failure))?);
            }
            rows = finish_step(rows, *is_filter, expressions, values).or_query_error()?;
        }
        Ok(rows)
    }
}

fn finish_step(
    rows: Rows,
    is_filter: bool,
    expressions: &[Arc<dyn PhysicalExpr>],
    values: Vec<ArrayRef>,
) -> Result<Rows, DataFusionError> {
    let Rows { batch, input_rows } = rows;
    let count = batch.num_rows();
    if is_filter {
        let passes = arrow::compute::cast(&values[0], &arrow::datatypes::DataType::Boolean)?;
        let passes = passes.as_boolean();
        let passed = input_rows.into_iter().zip(passes).filter(|(_, passes)| *passes == Some(true));
        return Ok(Rows {
            input_rows: passed.map(|(row, _)| row).collect(),
            batch: filter_record_batch(&batch, passes)?,
        });
    }
    let describe = |(expression, value): (&Arc<dyn PhysicalExpr>, &ArrayRef)| {
        let field: Field = (*expression.return_field(batch.schema_ref())?).clone();
        Ok(field.with_data_type(value.data_type().clone()).with_nullable(true))
    };
    let fields = expressions
        .iter()
        .zip(&values)
        .map(describe)
        .collect::<Result<Vec<_>, DataFusionError>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(Rows {
        batch: RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), values, &options)?,
        input_rows,
    })
}
