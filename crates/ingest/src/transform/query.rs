//! The planned query, and what follows for its columns from the fields that they are made of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, SchemaRef};
use datafusion::datasource::empty::EmptyTable;
use frazil_base::{Env, Error, Result};
use frazil_definitions::IngestSpec;
use frazil_formats::{AddedKey, Replacement, Shape};
use frazil_lake::columns;
use frazil_query::{HashKey, base_context, parse_query};

use super::narrowing::Narrowing;
use super::outputs::{Output, kept_key, outputs, sink_key};
use super::rows::{Rows, batch_of};
use super::steps::{Evaluator, Steps};

pub(crate) struct Transform {
    pub(super) steps: Steps,
    pub(super) outputs: Vec<Output>,
    /// The query's columns, as the table names and types them.
    pub columns: Fields,
    /// For a keyed pipeline that has one: some of `columns`, and then `added_key`.
    pub key: Vec<String>,
    pub added_key: Option<&'static str>,
    /// While there is one, no record may pass.
    pub questions: Vec<Question>,
    input: SchemaRef,
}

/// The query reads a field that went as another came, and does not say what became of it.
pub(crate) struct Question {
    pub replacement: Replacement,
    /// The table's column, where the query passes the field on under its own name.
    pub column: Option<String>,
}

impl Transform {
    pub(crate) async fn plan(
        env: &Env,
        hash_key: &HashKey,
        spec: &IngestSpec,
        input: &SchemaRef,
        shape: &Shape,
        renamed: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let about = |error: Error| error.during(format_args!("pipeline {}", spec.pipeline.name));
        let query = &parse_query(&spec.pipeline.query).map_err(about)?;
        let steps_over = |input: SchemaRef| async move {
            let source = Arc::new(EmptyTable::new(input.clone()));
            let context = base_context(env);
            if spec.pipeline.settings.hash_key.is_some() {
                hash_key.register(&context);
            }
            let (state, plan) = query.plan_over(&context, source).await?.into_parts();
            Steps::new(&state, plan, &input, env.now_ms())
        };
        let mut widened = None;
        if let Some(narrowing) = Narrowing::of(input, &spec.pipeline.query) {
            widened = steps_over(narrowing.schema.clone())
                .await
                .ok()
                .and_then(|it| it.widened(narrowing, input));
        }
        let steps = match widened {
            Some(steps) => steps,
            None => steps_over(input.clone()).await.map_err(about)?,
        };
        if spec.is_keyed() && steps.unnests() {
            return Err(about(Error::invalid(
                "UNNEST makes several rows of one, and a keyed table has one row a key. Put it in a \
                 materialized view over that table.",
            )));
        }
        let mut outputs = outputs(spec, &steps).map_err(about)?;
        let (mut key, added_key) = match spec.is_keyed() {
            true if spec.is_keyed_by_sink() => (sink_key(spec, &mut outputs).map_err(about)?, None),
            true => {
                (kept_key(spec, input, shape.key(), &outputs).map_err(about)?, shape.added_key())
            }
            false => (Vec::new(), None),
        };
        let given = BTreeSet::from_iter(outputs.iter().map(|output| output.field.name().clone()));
        for output in &mut outputs {
            if let Some(name) = renamed.get(output.field.name()).filter(|it| !given.contains(*it)) {
                key.iter_mut()
                    .filter(|it| *it == output.field.name())
                    .for_each(|it| it.clone_from(name));
                output.field = Arc::new((*output.field).clone().with_name(name));
            }
        }
        let added_key = added_key.map(|added| match added {
            AddedKey::Shard => columns::SHARD,
            AddedKey::RowHash => columns::ROW_HASH,
        });
        key.extend(added_key.map(str::to_owned));
        let columns = outputs.iter().map(|output| output.field.clone()).collect();
        let (questions, input) = (Vec::new(), input.clone());
        let transform = Self { steps, outputs, columns, key, added_key, questions, input };
        Ok(Self { questions: transform.questions_about(shape), ..transform })
    }

    /// `now_ms` is what the query sees as the time.
    pub(crate) fn evaluator(&self, now_ms: i64) -> Result<Arc<Evaluator>> {
        self.steps.evaluator(now_ms)
    }

    pub(crate) fn apply(&self, evaluator: &Evaluator, input: &RecordBatch) -> Result<Rows> {
        let Rows { batch, input_rows } = self.steps.run(evaluator, input)?;
        let columns = self.outputs.iter().map(|output| output.typed(batch.column(output.selected)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let named = self
            .outputs
            .iter()
            .zip(&columns)
            .map(|(output, column)| (output.field.name().as_str(), column.clone()));
        Ok(Rows { batch: batch_of(named, batch.num_rows())?, input_rows })
    }

    fn fields_read<'a>(
        &'a self,
        reads: &'a BTreeSet<usize>,
    ) -> impl Iterator<Item = &'a String> + Clone {
        reads.iter().map(|index| self.input.field(*index).name())
    }

    fn field_copied(&self, output: &Output) -> Option<&String> {
        output.lineage.copy_of.map(|index| self.input.field(index).name())
    }

    pub(crate) fn passes_on(&self, column: &str) -> bool {
        let is_it = |it: &Output| {
            it.field.name() == column && self.field_copied(it).is_some_and(|from| from == column)
        };
        self.outputs.iter().any(is_it)
    }

    fn questions_about(&self, shape: &Shape) -> Vec<Question> {
        let asked = |replacement: Replacement| {
            let misses_successor = |reads: &BTreeSet<usize>| {
                let mut fields = self.fields_read(reads);
                fields.clone().any(|field| *field == replacement.gone)
                    && !fields.any(|field| replacement.by.contains(field))
            };
            let reader = self.outputs.iter().find(|it| misses_successor(&it.lineage.reads));
            let is_passed_on = |output: &&Output| {
                let selected = self.steps.columns().nth(output.selected);
                self.field_copied(output)
                    .is_some_and(|field| selected.is_some_and(|it| it.0.name() == field))
            };
            let column = reader.filter(is_passed_on).map(|output| output.field.name().clone());
            (reader.is_some() || misses_successor(&self.steps.filtered_by))
                .then_some(Question { replacement, column })
        };
        // Whoever declared both has said that they are two columns.
        let is_declared = |name: &String| shape.is_declared(name);
        let is_open = |it: &Replacement| !is_declared(&it.gone) || !it.by.iter().all(is_declared);
        shape.replacements().into_iter().filter(is_open).filter_map(asked).collect()
    }

    /// Whether a column may be an old one under a new name, and so must not be added yet.
    pub(crate) fn awaits_answer(&self, column: &str) -> bool {
        let is_successor =
            |field| self.questions.iter().any(|it| it.replacement.by.contains(field));
        let mut outputs = self.outputs.iter().filter(|output| output.field.name() == column);
        !self.questions.is_empty()
            && outputs.any(|it| self.fields_read(&it.lineage.reads).any(is_successor))
    }

    /// The columns that read a field which `is_it`.
    pub(crate) fn columns_reading(&self, is_it: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let reads = |output: &&Output| self.fields_read(&output.lineage.reads).any(|it| is_it(it));
        self.outputs.iter().filter(reads).map(|output| output.field.name().clone()).collect()
    }

    /// For each column that is a field with a default, that default.
    pub(crate) fn defaults(&self, shape: &Shape) -> BTreeMap<String, String> {
        let defaults = shape.defaults();
        let default = |output: &Output| {
            let default = *defaults.get(self.field_copied(output)?.as_str())?;
            Some((output.field.name().clone(), default.to_owned()))
        };
        self.outputs.iter().filter_map(default).collect()
    }
}
