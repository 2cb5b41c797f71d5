//! Checks views against what a script will make, creates their tables, and keeps what they read from
//! being dropped.

use std::sync::Arc;

use arrow::datatypes::Schema;
use frazil_base::{Error, ErrorKind, Result};
use frazil_definitions::syntax::ObjectKind;
use frazil_definitions::{Action, Change, ScriptResult, TableRef};
use frazil_lake::columns::{CHANGELOG_SUFFIX, HISTORY_SUFFIX, LIVE_SUFFIX};
use frazil_query::{Foreseen, QueryEngine};
use frazil_refresh::Refresher;

use crate::early_checks::{check_if_awaiting, check_if_growing, lacks_column, without_place};
use crate::publish::publish;
use crate::reconcile::Reconciler;
use crate::view_inputs::{AnyView, all_views, inputs, reached};

pub(crate) fn is_view(kind: ObjectKind) -> bool {
    matches!(kind, ObjectKind::View | ObjectKind::MaterializedView | ObjectKind::Assertion)
}

/// Whether `table` is the one of that name, or a part of it.
pub(crate) fn is_part_of(table: &TableRef, name: &str) -> bool {
    let rest = table.to_string().strip_prefix(name).map(str::to_owned);
    rest.is_some_and(|rest| {
        ["", LIVE_SUFFIX, CHANGELOG_SUFFIX, HISTORY_SUFFIX].contains(&rest.as_str())
    })
}

/// Why a view is looked at, with the index of the statement.
#[derive(Clone, Copy)]
enum Cause {
    Stated(usize),
    Upstream(usize),
}

impl Reconciler {
    /// Each view that a statement defines or bears on, after those that it reads.
    pub(crate) async fn prepare_views(&self, changes: &mut [Change]) -> ScriptResult<()> {
        let with_reach =
            |view: AnyView<'_>| reached(&self.after, view.query, view.scope).unwrap_or_default();
        let mut views = Vec::from_iter(all_views(&self.after).map(|view| (view, with_reach(view))));
        views.sort_by_key(|(_, reached)| reached.len());
        let causes =
            Vec::from_iter(views.iter().map(|(view, reached)| self.cause(*view, reached, changes)));
        let is_needed = |table: &TableRef| {
            views.iter().zip(&causes).any(|(it, cause)| cause.is_some() && it.1.contains(table))
        };
        let mut foreseen = Foreseen::new();
        for (&(view, _), cause) in views.iter().zip(&causes) {
            match *cause {
                Some(Cause::Stated(index)) => {
                    let outcome = self.prepare_or_defer(view, &foreseen).await;
                    let change = &mut changes[index];
                    let locate = |error: Error| {
                        change
                            .query
                            .as_ref()
                            .map_or(change.place.blame(error.clone()), |it| it.locate(error))
                    };
                    let warning = outcome.map_err(locate)?;
                    change.warnings.extend(warning);
                }
                Some(Cause::Upstream(index)) => {
                    self.check_downstream(view, &foreseen, &mut changes[index]).await?
                }
                None => {}
            }
            if is_needed(view.table)
                && let Ok(columns) = self.refresher(&foreseen).columns(view.table).await
            {
                foreseen.insert(view.table.clone(), Arc::new(Schema::new(columns)));
            }
        }
        Ok(())
    }

    fn refresher(&self, foreseen: &Foreseen) -> Refresher {
        Refresher::new(self.lake.clone(), self.after.clone()).foreseeing(foreseen.clone())
    }

    fn cause(&self, view: AnyView, reached: &[TableRef], changes: &[Change]) -> Option<Cause> {
        let states = |it: &Change| match &it.renamed {
            Some((_, to)) => to == view.table,
            None => it.query.is_some() && it.name == view.table.to_string(),
        };
        if let Some(index) = changes.iter().rposition(|it| is_view(it.kind) && states(it)) {
            return Some(Cause::Stated(index));
        }
        let read = all_views(&self.after)
            .filter(|it| it.table == view.table || reached.contains(it.table));
        let calls_anew = read
            .into_iter()
            .any(|it| self.before.expanded(it.query).ok() != self.after.expanded(it.query).ok());
        let bears_on_it = |change: &Change| match change.kind {
            _ if change.contents.is_none()
                && !matches!(
                    change.action,
                    Action::Created | Action::Updated | Action::Dropped
                ) =>
            {
                false
            }
            ObjectKind::Function => calls_anew,
            ObjectKind::Pipeline | ObjectKind::Override if change.action != Action::Dropped => {
                let pipeline = change.name.split('.').next().unwrap_or_default();
                reached
                    .iter()
                    .flat_map(|it| self.after.writers_of(it))
                    .any(|it| it.pipeline.name == pipeline)
            }
            kind => {
                (is_view(kind) || kind == ObjectKind::Table)
                    && reached.iter().any(|it| is_part_of(it, &change.name))
            }
        };
        let strict = changes.iter().position(|it| must_not_break(it) && bears_on_it(it));
        strict.or_else(|| changes.iter().position(bears_on_it)).map(Cause::Upstream)
    }

    /// A view that was broken before holds nothing up.
    async fn check_downstream(
        &self,
        view: AnyView<'_>,
        foreseen: &Foreseen,
        cause: &mut Change,
    ) -> ScriptResult<()> {
        let error = match self.prepare_or_defer(view, foreseen).await {
            Ok(_) => return Ok(()),
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound) => error,
            Err(error) => return Err(cause.place.blame(error)),
        };
        let message = format!("this breaks the view {}: {}", view.table, without_place(&error));
        let before = QueryEngine::new(self.lake.clone(), self.before.clone());
        let was_broken =
            cause.contents.is_none() && before.columns(view.query, view.scope).await.is_err();
        if was_broken || !must_not_break(cause) {
            cause.warnings.push(message);
            return Ok(());
        }
        Err(cause.place.invalid(format_args!("{message} Change or drop that view too.")))
    }

    /// Gives a warning, if there is one.
    pub(crate) async fn prepare_or_defer(
        &self,
        view: AnyView<'_>,
        foreseen: &Foreseen,
    ) -> Result<Option<String>> {
        let AnyView { table, query, scope } = view;
        if reached(&self.after, query, scope)?.contains(table) {
            return Err(Error::invalid(format_args!("{table} would read itself.")));
        }
        if let Some(input) =
            check_if_awaiting(&self.lake, &self.after, (query, scope), foreseen).await?
        {
            return Ok(Some(format!(
                "the query of {table} is not checked yet in full, since {input} gets its columns from \
                 its first records."
            )));
        }
        match self.prepare_now(view, foreseen).await {
            Err(error) if lacks_column(&error) => {
                let input = check_if_growing(&self.lake, &self.after, (query, scope)).await?;
                let input = input.ok_or(error)?;
                Ok(Some(format!(
                    "the query of {table} is not checked yet in full, since {input} gets a column \
                     that it reads with its next records."
                )))
            }
            outcome => outcome,
        }
    }

    async fn prepare_now(&self, view: AnyView<'_>, foreseen: &Foreseen) -> Result<Option<String>> {
        let AnyView { table, query, scope } = view;
        if self.after.materialized_view(table).is_some() {
            return self.refresher(foreseen).prepare(table).await.map(|()| None);
        }
        let lake = self.lake_of(table).await?;
        if lake.table(&table.name).await?.is_some() {
            return Err(Error::invalid(format_args!("{table} is already the name of a table.")));
        }
        let engine =
            QueryEngine::new(self.lake.clone(), self.after.clone()).foreseeing(foreseen.clone());
        match publish(&lake, &self.after, view, &*engine.columns(query, scope).await?).await {
            Err(error) if error.kind() != ErrorKind::Unavailable => {
                Ok(Some(format!("other engines will not see the view {table}: {error}")))
            }
            published => published.map(|()| None),
        }
    }

    pub(crate) fn refuse_dropping_inputs(&self, changes: &[Change]) -> ScriptResult<()> {
        let is_gone = |change: &&Change| {
            let is_dropped = change.dropped_table.is_some()
                || (is_view(change.kind) && change.action == Action::Dropped);
            (is_dropped || change.renamed.is_some())
                && !self.after.defined_tables().any(|table| table.to_string() == change.name)
        };
        for change in changes.iter().filter(is_gone) {
            let reads_it = |view: &AnyView| {
                let inputs = inputs(&self.after, view.query, view.scope).unwrap_or_default();
                inputs.iter().any(|input| {
                    is_part_of(input, &change.name)
                        && !self.after.defined_tables().any(|it| it == input)
                })
            };
            if let Some(AnyView { table, .. }) = all_views(&self.after).find(reads_it) {
                let (name, remedy) = match change.renamed {
                    Some(_) => (&change.name, "Change that view in the same script"),
                    None => (&change.name, "Drop that first, or add CASCADE"),
                };
                return Err(change
                    .place
                    .invalid(format_args!("{name} is still read by the view {table}. {remedy}.")));
            }
        }
        Ok(())
    }
}

/// A table's columns follow its source, which no view can hold up.
fn must_not_break(change: &Change) -> bool {
    is_view(change.kind) || change.kind == ObjectKind::Function || change.contents.is_some()
}
