//! A pipeline's query, planned once for one shape of its source.
//!
//! It is a chain of filters and projections, evaluated directly, so that each output row can be
//! traced to its record and one row's error stays that row's.

mod changes;
mod metadata;
mod narrowing;
mod origins;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::datasource::empty::EmptyTable;
use frazil_base::{Context, Env, Error, Result};
use frazil_definitions::IngestSpec;
use frazil_formats::{AddedKey, Shape};
use frazil_lake::columns;
use frazil_query::{base_context, exact, parse_query, query_error};

pub(crate) use self::changes::Events;
pub(crate) use self::metadata::{Envelope, SourceLayout};
use self::narrowing::Narrowing;
use self::origins::Question;
pub(crate) use self::steps::Evaluator;
use self::steps::{Lineage, Steps};

pub(crate) struct Transform {
    steps: Steps,
    outputs: Vec<Output>,
    /// The query's columns, as the table names and types them.
    pub columns: Fields,
    /// For a keyed pipeline that has one: some of `columns`, and then `added_key`.
    pub key: Vec<String>,
    pub added_key: Option<&'static str>,
    /// While there is one, no record may pass.
    pub questions: Vec<Question>,
    input: SchemaRef,
}

struct Output {
    /// Which of the query's columns it is.
    selected: usize,
    field: FieldRef,
    lineage: Lineage,
}

/// Rows that passed the query, each with the input row that it came from.
pub(crate) struct Rows {
    pub batch: RecordBatch,
    pub input_rows: Vec<u32>,
}

impl Transform {
    pub(crate) async fn plan(
        env: &Env,
        spec: &IngestSpec,
        input: &SchemaRef,
        shape: &Shape,
        renamed: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let about = |error: Error| error.during(format_args!("pipeline {}", spec.pipeline.name));
        let query = &parse_query(&spec.pipeline.query).map_err(about)?;
        let steps_over = |input: SchemaRef| async move {
            let source = Arc::new(EmptyTable::new(input.clone()));
            let (state, plan) = query.plan_over(&base_context(env), source).await?.into_parts();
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
}

/// A batch whose columns may all hold NULL.
pub(crate) fn batch_of<'a>(
    columns: impl IntoIterator<Item = (&'a str, arrow::array::ArrayRef)>,
    rows: usize,
) -> Result<RecordBatch> {
    let described = columns
        .into_iter()
        .map(|(name, column)| (Field::new(name, column.data_type().clone(), true), column));
    let (fields, columns): (Vec<_>, Vec<_>) = described.unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
        .or_internal("cannot assemble rows")
}

impl Output {
    /// Nested columns are left for the table to match, field by field.
    fn typed(&self, column: &arrow::array::ArrayRef) -> Result<arrow::array::ArrayRef> {
        if self.field.data_type().is_nested() {
            return Ok(column.clone());
        }
        exact::for_column(column, &self.field).map_err(|error| {
            query_error(error).during(format_args!("column {}", self.field.name()))
        })
    }
}

/// Names the query's columns as the sink does: by name where all its names are the sink's, and
/// else by place.
fn outputs(spec: &IngestSpec, steps: &Steps) -> Result<Vec<Output>> {
    let is_chained = spec.kafka().is_none();
    let selected = steps.columns().enumerate();
    let selected: Vec<_> = selected
        .filter(|(_, (field, _))| !(is_chained && columns::ORIGIN.contains(&field.name().as_str())))
        .collect();
    let declared = spec.sink_fields();
    let by_name =
        BTreeMap::from_iter(declared.iter().map(|it| (it.name().to_ascii_lowercase(), it)));
    let find = |name: &str| by_name.get(&name.to_ascii_lowercase()).copied();
    let own_names = || selected.iter().map(|(_, (field, _))| field.name().clone());
    let names: Vec<String> = match &spec.pipeline.insert_columns {
        listed if !listed.is_empty() => listed.clone(),
        _ if declared.is_empty() || own_names().all(|name| find(&name).is_some()) => {
            own_names().collect()
        }
        _ => declared.iter().map(|field| field.name().clone()).collect(),
    };
    if names.len() != selected.len() {
        return Err(Error::invalid(format_args!(
            "the query gives {} columns ({}), and the sink takes {} ({}). Make them agree.",
            selected.len(),
            own_names().collect::<Vec<_>>().join(", "),
            names.len(),
            names.join(", ")
        )));
    }
    let given = BTreeSet::from_iter(names.iter().map(|name| name.to_ascii_lowercase()));
    if let Some(unfilled) = declared
        .iter()
        .find(|f| !f.is_nullable() && !given.contains(&f.name().to_ascii_lowercase()))
    {
        return Err(Error::invalid(format_args!(
            "the query gives nothing for {}, which is NOT NULL in the sink",
            unfilled.name()
        )));
    }

    let output = |((index, (field, lineage)), name): ((usize, (&FieldRef, &Lineage)), String)| {
        let reserved = if spec.is_keyed() {
            columns::is_bookkeeping(&name)
        } else {
            columns::ORIGIN.contains(&name.as_str())
        };
        if reserved {
            return Err(Error::invalid(format_args!(
                "Frazil writes a column {name} of its own. Rename yours with AS."
            )));
        }
        let field = match find(&name) {
            Some(column) if can_become(field.data_type(), column.data_type()) => column.clone(),
            Some(column) => {
                return Err(Error::invalid(format_args!(
                    "the query gives {name} as {}, and the sink declares {}. Make them agree.",
                    frazil_query::output::type_name(field.data_type()),
                    frazil_query::output::type_name(column.data_type())
                )));
            }
            None if declared.is_empty() => (**field).clone().with_name(name).with_nullable(true),
            None => return Err(Error::invalid(format_args!("the sink has no column {name}"))),
        };
        Ok(Output { selected: index, field: Arc::new(field), lineage: lineage.clone() })
    };
    selected.iter().copied().zip(names).map(output).collect()
}

/// Whether a value may be stored as `wanted` with no CAST. Dropping a fraction needs one.
fn can_become(given: &DataType, wanted: &DataType) -> bool {
    let has_fraction = given.is_floating() || matches!(given, DataType::Decimal128(_, 1..));
    match (given.is_nested(), wanted.is_nested()) {
        (true, true) => true,
        (true, false) => false,
        _ => {
            arrow::compute::can_cast_types(given, wanted) && !(has_fraction && wanted.is_integer())
        }
    }
}

/// The outputs that the sink's PRIMARY KEY names, which may be computed. They become NOT NULL.
fn sink_key(spec: &IngestSpec, outputs: &mut [Output]) -> Result<Vec<String>> {
    let found = |name: &String| {
        let output = outputs.iter_mut().find(|it| it.field.name().eq_ignore_ascii_case(name));
        let output = output.filter(|it| !it.field.data_type().is_nested()).ok_or_else(|| {
            Error::invalid(format_args!(
                "the query must give {name}, of the sink's PRIMARY KEY, and not as a ROW, ARRAY or MAP."
            ))
        })?;
        Arc::make_mut(&mut output.field).set_nullable(false);
        Ok(output.field.name().clone())
    };
    spec.sink.primary_key.iter().map(found).collect()
}

/// The outputs that are the source's key, unchanged. A delete carries nothing else.
fn kept_key(
    spec: &IngestSpec,
    input: &SchemaRef,
    source_key: &[String],
    outputs: &[Output],
) -> Result<Vec<String>> {
    let declared = &spec.sink.primary_key;
    let is_declared = |name: &str| declared.iter().any(|key| key.eq_ignore_ascii_case(name));
    let kept = |key: &String| {
        let index = input.index_of(key).ok();
        let mut copies =
            outputs.iter().filter(|output| index.is_some() && output.lineage.copy_of == index);
        let output = copies
            .clone()
            .find(|output| is_declared(output.field.name()))
            .or_else(|| copies.next());
        output.map(|output| output.field.name().clone()).ok_or_else(|| {
            Error::invalid(format_args!(
                "the query loses the key column {key}, so updates and deletes could not find their \
                 rows. Select it as it is; it may be renamed with AS."
            ))
        })
    };
    let key = source_key.iter().map(kept).collect::<Result<Vec<_>>>()?;
    let names =
        |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect::<BTreeSet<_>>();
    if !declared.is_empty() && !key.is_empty() && names(declared) != names(&key) {
        return Err(Error::invalid(format_args!(
            "the sink's PRIMARY KEY is ({}), and the source's changes are keyed by ({}). Make them agree.",
            declared.join(", "),
            key.join(", ")
        )));
    }
    Ok(key)
}
