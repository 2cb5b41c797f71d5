//! Checks views, creates their tables, and keeps what they read from being dropped.

use frazil_base::{Error, ErrorKind, Result};
use frazil_definitions::syntax::ObjectKind;
use frazil_definitions::{Action, Change, Definitions, ScriptResult};

use frazil_lake::columns::{CHANGELOG_SUFFIX, LIVE_SUFFIX};
use frazil_query::QueryEngine;
use frazil_refresh::Refresher;

use crate::publish::publish;
use crate::reconcile::Reconciler;
use crate::view_inputs::{AnyView, all_views, awaited_input, inputs, reached};

impl Reconciler {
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
