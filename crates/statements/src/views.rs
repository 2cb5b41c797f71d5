//! Checks views, creates their tables, and keeps what they read from being dropped.

use frazil_base::{Error, ErrorKind, Result};
use frazil_definitions::syntax::ObjectKind;
use frazil_definitions::{Action, Change, Definitions, Scope, ScriptResult, TableRef};
use frazil_lake::Lake;
use frazil_lake::columns::{CHANGELOG_SUFFIX, LIVE_SUFFIX};
use frazil_query::{QueryEngine, TableUse, parse_query};
use frazil_refresh::Refresher;

use crate::effects::{Effects, will_exist};
use crate::publish::publish;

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
fn reached(all: &Definitions, query: &str, scope: &Scope) -> Result<Vec<TableRef>> {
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

/// A table that keeps a query from being planned only because no record has shown its columns.
pub(crate) async fn awaited_input(
    lake: &Lake,
    all: &Definitions,
    query: &str,
    scope: &Scope,
) -> Result<Option<TableRef>> {
    let mut awaited = None;
    for input in reached(all, query, scope)? {
        let mut stored = input.clone();
        stored.name.name = input
            .name
            .name
            .trim_end_matches("$files")
            .trim_end_matches("$snapshots")
            .trim_end_matches(LIVE_SUFFIX)
            .to_owned();
        let is_view = all_views(all).any(|view| *view.table == input);
        if is_view
            || all
                .lake_for(lake, input.catalog.as_deref())
                .await?
                .table(&stored.name)
                .await?
                .is_some()
        {
            continue;
        }
        if !will_exist(all, &input) {
            return Ok(None);
        }
        awaited = Some(input);
    }
    Ok(awaited)
}

impl Effects {
    pub(crate) async fn prepare_view(&self, change: &mut Change) -> ScriptResult<()> {
        let Definitions { views, materialized_views, .. } = &*self.after;
        let table = (views.get(&change.name).map(|view| &view.table))
            .or(materialized_views.get(&change.name).map(|view| &view.table));
        let view = all_views(&self.after).find(|view| Some(view.table) == table);
        let (Some(view), Some(written)) = (view, &change.query) else { return Ok(()) };
        let warning = self.prepare_or_defer(view).await.map_err(|error| written.locate(error))?;
        change.warnings.extend(warning);
        Ok(())
    }

    /// Gives a warning, if there is one.
    pub(crate) async fn prepare_or_defer(&self, view: AnyView<'_>) -> Result<Option<String>> {
        let AnyView { table, query, scope } = view;
        if reached(&self.after, query, scope)?.contains(table) {
            return Err(Error::invalid(format_args!("{table} would read itself.")));
        }
        if let Some(input) = awaited_input(&self.lake, &self.after, query, scope).await? {
            return Ok(Some(format!(
                "the query of {table} is not checked yet, since {input} gets its columns from its \
                 first records."
            )));
        }
        if self.after.materialized_view(table).is_some() {
            return Refresher::new(self.lake.clone(), self.after.clone())
                .prepare(table)
                .await
                .map(|()| None);
        }
        let lake = self.lake_of(table).await?;
        if lake.table(&table.name).await?.is_some() {
            return Err(Error::invalid(format_args!("{table} is already the name of a table.")));
        }
        let columns =
            QueryEngine::new(self.lake.clone(), self.after.clone()).columns(query, scope).await?;
        match publish(&lake, &self.after, view, &columns).await {
            Err(error) if error.kind() != ErrorKind::Unavailable => {
                Ok(Some(format!("other engines will not see the view {table}: {error}")))
            }
            published => published.map(|()| None),
        }
    }

    pub(crate) fn refuse_dropping_inputs(&self, changes: &[Change]) -> ScriptResult<()> {
        let is_gone = |change: &&Change| {
            let is_view = matches!(change.kind, ObjectKind::View | ObjectKind::MaterializedView);
            (change.dropped_table.is_some() || (is_view && change.action == Action::Dropped))
                && !self.after.defined_tables().any(|table| table.to_string() == change.name)
        };
        for change in changes.iter().filter(is_gone) {
            let names = ["", LIVE_SUFFIX, CHANGELOG_SUFFIX]
                .map(|suffix| format!("{}{suffix}", change.name));
            let reads_it = |view: &AnyView| {
                let inputs = inputs(&self.after, view.query, view.scope).unwrap_or_default();
                inputs.iter().any(|input| names.contains(&input.to_string()))
            };
            if let Some(AnyView { table, .. }) = all_views(&self.after).find(reads_it) {
                let name = &change.name;
                return Err(change.place.invalid(format_args!(
                    "{name} is still read by the view {table}. Drop that first."
                )));
            }
        }
        Ok(())
    }
}
