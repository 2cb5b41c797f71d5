//! What views and queries read.

use frazil_base::Result;
use frazil_definitions::{Definitions, Scope, TableRef};
use frazil_lake::Lake;
use frazil_lake::columns::{CHANGELOG_SUFFIX, LIVE_SUFFIX};
use frazil_query::{TableUse, parse_query};

/// A plain or a materialized view.
#[derive(Clone, Copy)]
pub(crate) struct AnyView<'a> {
    pub table: &'a TableRef,
    pub query: &'a str,
    pub scope: &'a Scope,
}

pub(crate) fn all_views(all: &Definitions) -> impl Iterator<Item = AnyView<'_>> {
    let plain = all.views.values().map(|view| (&view.table, &view.query, &view.scope));
    let materialized =
        all.materialized_views.values().map(|view| (&view.table, &view.query, &view.scope));
    plain.chain(materialized).map(|(table, query, scope)| AnyView { table, query, scope })
}

pub(crate) fn resolve_use(all: &Definitions, scope: &Scope, used: &TableUse) -> Result<TableRef> {
    all.resolve(scope, &used.folded_name())
}

/// The tables and views that a query names, each once.
pub(crate) fn inputs(all: &Definitions, query: &str, scope: &Scope) -> Result<Vec<TableRef>> {
    let parsed = parse_query(query)?;
    let named = parsed.tables().iter().map(|used| resolve_use(all, scope, used));
    let mut inputs = named.collect::<Result<Vec<_>>>()?;
    inputs.sort();
    inputs.dedup();
    Ok(inputs)
}

/// What a query reads, through any views. Each is listed once, so a circle ends.
pub(crate) fn reached(all: &Definitions, query: &str, scope: &Scope) -> Result<Vec<TableRef>> {
    let mut reached = inputs(all, query, scope)?;
    let mut next = 0;
    while let Some(table) = reached.get(next) {
        if let Some(view) = all_views(all).find(|view| view.table == table) {
            let further = inputs(all, view.query, view.scope)?;
            reached.extend(
                further.into_iter().filter(|input| !reached.contains(input)).collect::<Vec<_>>(),
            );
        }
        next += 1;
    }
    Ok(reached)
}

/// The tables that keep a query from being planned only because no record has shown their columns.
/// There are none if it also reads one that will never exist.
pub(crate) async fn awaited_inputs(
    lake: &Lake,
    all: &Definitions,
    query: &str,
    scope: &Scope,
) -> Result<Vec<TableRef>> {
    let mut awaited = Vec::new();
    for input in reached(all, query, scope)? {
        let mut whole = input.clone();
        whole.name.name = input.name.name.split('$').next().unwrap_or_default().to_owned();
        let mut stored = whole.name.clone();
        stored.name = stored.name.trim_end_matches(LIVE_SUFFIX).to_owned();
        let is_view = all_views(all).any(|view| *view.table == input);
        if is_view
            || all.lake_for(lake, input.catalog.as_deref()).await?.table(&stored).await?.is_some()
        {
            continue;
        } else if !will_exist(all, &whole) {
            return Ok(Vec::new());
        }
        awaited.push(input);
    }
    Ok(awaited)
}

/// Whether a sink or a view will give this name a table, once there are records to learn from.
pub(crate) fn will_exist(all: &Definitions, table: &TableRef) -> bool {
    let names_it = |made: &TableRef| {
        ["", CHANGELOG_SUFFIX, LIVE_SUFFIX].iter().any(|suffix| made.with_suffix(suffix) == *table)
    };
    all.defined_tables().any(names_it) || !all.writers_of(table).is_empty()
}
