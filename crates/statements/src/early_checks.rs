//! What can be told of a query before its tables have their columns: whether its functions exist, and
//! whether it names columns that their pipelines do not give.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use frazil_base::{Error, Result};
use frazil_definitions::syntax::{ObjectKind, possible_columns};
use frazil_definitions::{
    Action, Change, Column, Definitions, IngestSpec, MaterializedView, Scope, ScriptResult,
    TableRef, View, quote_identifier,
};
use frazil_lake::Lake;
use frazil_lake::columns::{CHANGE, DELETED_AT, ORIGIN, ROW_HASH, SHARD, VALID_FROM, VALID_TO};
use frazil_query::{Foreseen, QueryEngine, function_names, parse_query};

use crate::view_inputs::{all_views, awaited_inputs, reached};

/// Gives a table that the query waits for, if there is one. It has then checked what it can.
pub(crate) async fn check_if_awaiting(
    lake: &Lake,
    all: &Arc<Definitions>,
    (query, scope): (&str, &Scope),
    foreseen: &Foreseen,
) -> Result<Option<TableRef>> {
    let awaited = awaited_inputs(lake, all, query, scope).await?;
    let Some(last) = awaited.last().cloned() else { return Ok(None) };
    parse_query(&all.expanded(query)?)?.check_functions(lake.env(), false)?;
    let mut named = foreseen.clone();
    named.extend(growing_inputs(lake, all, query, scope).await?);
    for table in awaited {
        let names = all.writers_of(&table).iter().map(column_names).collect::<Option<Vec<_>>>();
        let names = match names.filter(|it| !it.is_empty() && !table.name.name.contains('$')) {
            Some(names) => names.concat(),
            None => any_named_by(all, query, scope)?,
        };
        let own = ORIGIN
            .into_iter()
            .chain(CHANGE)
            .chain([DELETED_AT, VALID_FROM, VALID_TO, SHARD, ROW_HASH]);
        let names = BTreeSet::from_iter(names.into_iter().chain(own.map(String::from)));
        let columns = names.into_iter().map(|name| Field::new(name, DataType::Null, true));
        named.insert(table, Arc::new(Schema::new(Vec::from_iter(columns))));
    }
    check_names(lake, all, (query, scope), named).await.map(|()| Some(last))
}

/// For a query that lacks a column. Gives a table to which a pipeline is about to add it.
pub(crate) async fn check_if_growing(
    lake: &Lake,
    all: &Arc<Definitions>,
    (query, scope): (&str, &Scope),
) -> Result<Option<TableRef>> {
    let growing = growing_inputs(lake, all, query, scope).await?;
    let Some(table) = growing.keys().next().cloned() else { return Ok(None) };
    check_names(lake, all, (query, scope), growing).await.map(|()| Some(table))
}

/// The stored tables whose pipelines name further columns, with those.
async fn growing_inputs(
    lake: &Lake,
    all: &Arc<Definitions>,
    query: &str,
    scope: &Scope,
) -> Result<Foreseen> {
    let (engine, mut growing) = (QueryEngine::new(lake.clone(), all.clone()), Foreseen::new());
    for table in reached(all, query, scope)? {
        let named = BTreeSet::from_iter(all.writers_of(&table).iter().flat_map(named_columns));
        if !named.is_empty()
            && let Ok(stored) = engine.relation(&table).await
        {
            let mut fields = stored.schema.fields().to_vec();
            let is_stored = |name: &str| {
                stored.schema.fields().iter().any(|it| it.name().eq_ignore_ascii_case(name))
            };
            let new = named.into_iter().filter(|name| !is_stored(name));
            fields.extend(new.map(|name| Field::new(name, DataType::Null, true).into()));
            if fields.len() > stored.schema.fields().len() {
                growing.insert(table, Arc::new(Schema::new(fields)));
            }
        }
    }
    Ok(growing)
}

pub(crate) fn lacks_column(error: &Error) -> bool {
    error.to_string().contains("there is no column named")
}

async fn check_names(
    lake: &Lake,
    all: &Definitions,
    (query, scope): (&str, &Scope),
    named: Foreseen,
) -> Result<()> {
    // What a materialized view has stored says nothing of a query that has yet to be planned.
    let mut plain = all.clone();
    for view in all.materialized_views.values().filter(|it| !named.contains_key(&it.table)).cloned()
    {
        let MaterializedView { table, query, scope, .. } = view;
        plain.views.insert(table.to_string(), View { table, query, scope });
    }
    // With no types, any other error may be of the check's own making.
    match QueryEngine::new(lake.clone(), plain.into()).foreseeing(named).plan(query, scope).await {
        Err(error) if lacks_column(&error) => Err(error),
        _ => Ok(()),
    }
}

/// Stand in for unknown columns, so that those of the other tables are still checked.
fn any_named_by(all: &Definitions, query: &str, scope: &Scope) -> Result<Vec<String>> {
    let reached = reached(all, query, scope)?;
    let below = all_views(all).filter(|it| reached.contains(it.table)).map(|it| it.query);
    let texts = below.chain([query]).map(|it| all.expanded(it)).collect::<Result<Vec<_>>>()?;
    Ok(texts.iter().flat_map(|it| possible_columns(it)).collect())
}

/// Also those that stand beside a `*`.
fn named_columns(spec: &IngestSpec) -> Vec<String> {
    column_names(spec).unwrap_or_else(|| {
        let names = parse_query(&spec.pipeline.query).and_then(|it| it.output_names());
        names.into_iter().flatten().flatten().collect()
    })
}

/// `None` where only records can tell.
fn column_names(spec: &IngestSpec) -> Option<Vec<String>> {
    let names_of = |columns: &[Column]| Vec::from_iter(columns.iter().map(|it| it.name.clone()));
    if !spec.sink.columns.is_empty() {
        return Some(names_of(&spec.sink.columns));
    } else if !spec.pipeline.insert_columns.is_empty() {
        return Some(spec.pipeline.insert_columns.clone());
    }
    let query = parse_query(&spec.pipeline.query).ok()?;
    let may_grow =
        spec.source.options.keys().any(|name| name.to_lowercase().ends_with("evolution"));
    match query.output_names().ok()?.into_iter().collect() {
        Some(names) => Some(names),
        None if may_grow || spec.value_fields().is_empty() => None,
        None => {
            let words =
                Vec::from_iter(spec.pipeline.query.split_whitespace().map(str::to_uppercase));
            matches!(&words[..], [_, star, from, _] if star == "*" && from == "FROM")
                .then(|| names_of(&spec.source.columns))
        }
    }
}

/// Of the pipeline's own query, and of its overrides'.
pub(crate) fn check_pipeline_functions(lake: &Lake, spec: &IngestSpec) -> Result<()> {
    let has_key = spec.pipeline.settings.hash_key.is_some();
    parse_query(&spec.pipeline.query)?.check_functions(lake.env(), has_key)?;
    for own in &spec.overrides {
        let check = |query: &String| parse_query(query)?.check_functions(lake.env(), has_key);
        own.query
            .iter()
            .try_for_each(check)
            .map_err(|it| it.during(format_args!("override {}", own.table)))?;
    }
    Ok(())
}

/// A function must not hide one of ours, and reads nothing but its parameters.
pub(crate) async fn check_function(
    lake: &Lake,
    all: &Arc<Definitions>,
    change: &Change,
) -> ScriptResult<()> {
    let is_stated = change.kind == ObjectKind::Function && change.action != Action::Dropped;
    let Some(function) = all.functions.get(&change.name).filter(|_| is_stated) else {
        return Ok(());
    };
    let check = async {
        if function_names(lake.env()).contains_key(&change.name) {
            return Err(Error::invalid("that is the name of a built-in function. Choose another."));
        }
        let (name, arguments) =
            (quote_identifier(&change.name), vec!["NULL"; function.parameters.len()]);
        let call = format!("SELECT {name}({})", arguments.join(", "));
        let parsed = parse_query(&all.expanded(&call)?)?;
        parsed.check_functions(lake.env(), true)?;
        if !parsed.tables().is_empty() {
            return Err(Error::invalid(
                "a function is an expression of its parameters, and reads no table.",
            ));
        }
        match QueryEngine::new(lake.clone(), all.clone()).plan(&call, &Scope::default()).await {
            Err(error) if lacks_column(&error) => Err(error),
            _ => Ok(()),
        }
    };
    check.await.map_err(|error| {
        change.place.invalid(format_args!("function {}: {}", change.name, without_place(&error)))
    })
}

/// A place in a text that the user did not write would mislead.
pub(crate) fn without_place(error: &Error) -> String {
    let text = error.to_string();
    match text.strip_prefix("line ").and_then(|rest| rest.split_once(": ")) {
        Some((_, rest)) => rest.to_owned(),
        None => text,
    }
}
