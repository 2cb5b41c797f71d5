//! The query's columns as the sink names, types and keys them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use frazil_base::{Error, Result};
use frazil_definitions::IngestSpec;
use frazil_lake::columns;
use frazil_query::{exact, query_error};

use super::steps::{Lineage, Steps};

pub(super) struct Output {
    /// Which of the query's columns it is.
    pub selected: usize,
    pub field: FieldRef,
    pub lineage: Lineage,
}

impl Output {
    /// Nested columns are left for the table to match, field by field.
    pub fn typed(&self, column: &arrow::array::ArrayRef) -> Result<arrow::array::ArrayRef> {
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
pub(super) fn outputs(spec: &IngestSpec, steps: &Steps) -> Result<Vec<Output>> {
    let is_chained = spec.reads_table();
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
pub(super) fn sink_key(spec: &IngestSpec, outputs: &mut [Output]) -> Result<Vec<String>> {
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
pub(super) fn kept_key(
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
