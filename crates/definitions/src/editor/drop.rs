//! `DROP`, and `ALTER TABLE`. Dropping a pipeline, a source or a sink keeps its rows and its position.

use frazil_base::{Error, Result};

use super::{Action, Change, ColumnChange, Editor, Manner};
use crate::syntax::{Name, ObjectKind, Placed};
use crate::{Definitions, MaterializedView, Remains, ScriptResult, TableRef, did_you_mean};

pub(super) fn rows_stay(table: &str) -> String {
    format!("a file never drops rows. To drop those of {table}, run DROP TABLE with `frazil sql`.")
}

impl Editor {
    /// What a DROP means: its kind, the name that it is kept under, and its table.
    pub(super) fn to_drop(
        &self,
        kind: ObjectKind,
        name: &Name,
    ) -> ScriptResult<(ObjectKind, String, Option<TableRef>)> {
        let kind = match kind {
            ObjectKind::Table if self.is_named(ObjectKind::Source, name) => ObjectKind::Source,
            ObjectKind::Table if self.is_named(ObjectKind::Sink, name) => ObjectKind::Sink,
            ObjectKind::Namespace => {
                return Err(name.place.invalid("namespaces cannot be dropped. Drop their tables."));
            }
            kind => kind,
        };
        let is_in_namespace = matches!(
            kind,
            ObjectKind::Table
                | ObjectKind::View
                | ObjectKind::MaterializedView
                | ObjectKind::Assertion
        );
        let table = is_in_namespace.then(|| self.resolve_new(name)).transpose()?;
        let key = table.as_ref().map_or_else(|| name.to_string(), ToString::to_string);
        let stored = self.definitions.materialized_views.get(&key).map(MaterializedView::kind);
        match stored.filter(|it| is_in_namespace && kind != ObjectKind::Table && *it != kind) {
            None => Ok((kind, key, table)),
            Some(stored) => Err(name.place.invalid(format_args!(
                "{key} is no {kind}. Use DROP {}.",
                stored.to_string().to_uppercase()
            ))),
        }
    }

    pub(super) fn drop_object(
        &mut self,
        kind: ObjectKind,
        name: &Name,
        if_exists: bool,
    ) -> ScriptResult<Change> {
        let (kind, key, table) = self.to_drop(kind, name)?;
        self.created.remove(&(kind, key.clone()));
        let sink = self.definitions.sinks.get(&key).cloned();
        let action =
            if self.definitions.remove(kind, &key) { Action::Dropped } else { Action::Absent };
        let mut change = Change::new(kind, Placed { value: key, place: name.place }, action);
        match (kind, self.manner) {
            (ObjectKind::Table, Manner::Interactive) => {
                // Only the catalog knows whether the table exists.
                change.action = if if_exists { action } else { Action::Dropped };
                (change.dropped_table, change.remains.sink) = (table, sink);
            }
            (ObjectKind::Table, Manner::Apply) => change.warnings.push(rows_stay(&change.name)),
            (_, Manner::Interactive) if action == Action::Absent && !if_exists => {
                let hint = did_you_mean(&change.name, self.definitions.names(kind));
                let message = format!("there is no {kind} named '{}'.{hint}", change.name);
                return Err(name.place.blame(Error::not_found(message)));
            }
            _ => {}
        }
        Ok(change)
    }

    pub(super) fn alter_column(
        &self,
        name: &Name,
        column: &str,
        new_name: Option<String>,
        if_exists: bool,
    ) -> ScriptResult<Change> {
        let is_in_file = self.manner == Manner::Apply;
        if is_in_file && new_name.is_none() {
            return Err(name
                .place
                .invalid("a file never drops values. Run DROP COLUMN with `frazil sql`."));
        }
        let sink = self.definitions.sinks.get(&name.last).filter(|_| name.qualifiers.is_empty());
        let table =
            sink.map_or_else(|| self.resolve_new(name), |it| Ok(it.target.table().clone()))?;
        let placed = Placed { value: table.to_string(), place: name.place };
        let (column, if_exists) = (column.to_owned(), if_exists || is_in_file);
        let altered_column = Some(ColumnChange { table, column, new_name, if_exists });
        Ok(Change { altered_column, ..Change::new(ObjectKind::Table, placed, Action::Updated) })
    }

    fn is_named(&self, kind: ObjectKind, name: &Name) -> bool {
        name.qualifiers.is_empty() && self.definitions.names(kind).contains(&&name.last)
    }
}

impl Definitions {
    /// The names that objects of a kind are kept under.
    pub fn names(&self, kind: ObjectKind) -> Vec<&String> {
        match kind {
            ObjectKind::Catalog => self.catalogs.keys().collect(),
            ObjectKind::Connection => self.connections.keys().collect(),
            ObjectKind::Source => self.sources.keys().collect(),
            ObjectKind::Sink | ObjectKind::Table => self.sinks.keys().collect(),
            ObjectKind::Pipeline => self.pipelines.keys().collect(),
            ObjectKind::View => self.views.keys().collect(),
            ObjectKind::MaterializedView | ObjectKind::Assertion => self
                .materialized_views
                .iter()
                .filter(|(_, it)| it.kind() == kind)
                .map(|(name, _)| name)
                .collect(),
            ObjectKind::Override => self.overrides.keys().collect(),
            ObjectKind::Function => self.functions.keys().collect(),
            ObjectKind::Namespace | ObjectKind::Setting => Vec::new(),
        }
    }

    /// These, with what they knew of a table before it was dropped.
    pub fn with_remains(&self, table: &TableRef, remains: &Remains) -> Result<Self> {
        let writes_it = |name: &&String| self.ingest_spec(name).is_ok_and(|it| it.table() == table);
        if let Some(pipeline) = self.pipelines.keys().find(writes_it) {
            return Err(Error::invalid(format_args!(
                "pipeline {pipeline} is to write {table} anew. Drop the pipeline, and create it \
                 again once the table is back."
            )));
        }
        let mut all = self.clone();
        if let Some(sink) = &remains.sink {
            all.sinks.entry(table.to_string()).or_insert_with(|| sink.clone());
        }
        // Any that it has now were left in a table that took the name meanwhile.
        all.vacancies.retain(|vacancy| vacancy.route.table != *table);
        all.vacancies.extend(remains.vacancies.iter().cloned());
        Ok(all)
    }

    pub(super) fn remove(&mut self, kind: ObjectKind, name: &str) -> bool {
        match kind {
            ObjectKind::Catalog => self.catalogs.remove(name).is_some(),
            ObjectKind::Connection => self.connections.remove(name).is_some(),
            ObjectKind::Source => self.sources.remove(name).is_some(),
            ObjectKind::Sink | ObjectKind::Table => self.sinks.remove(name).is_some(),
            ObjectKind::View => self.views.remove(name).is_some(),
            ObjectKind::MaterializedView | ObjectKind::Assertion => {
                self.materialized_views.remove(name).is_some()
            }
            ObjectKind::Override => self.overrides.remove(name).is_some(),
            ObjectKind::Function => self.functions.remove(name).is_some(),
            ObjectKind::Namespace | ObjectKind::Setting => false,
            ObjectKind::Pipeline => {
                let Some(pipeline) = self.pipelines.remove(name) else { return false };
                self.dropped_resets.extend(pipeline.reset.map(|reset| (pipeline.name, reset)));
                let is_used = self.pipelines.values().any(|other| other.sink == pipeline.sink);
                self.sinks.retain(|name, sink| {
                    *name != pipeline.sink || is_used || !sink.is_undeclared()
                });
                true
            }
        }
    }
}
