//! `ALTER … RENAME TO`. In a file it may stay: once the new name is there, it does nothing.

use std::collections::BTreeMap;

use frazil_base::Error;

use super::options::fold;
use super::{Action, Change, Editor, Manner};
use crate::syntax::{Name, ObjectKind, Placed};
use crate::{Connector, Definitions, ScriptResult, TableRef, Target, did_you_mean};

fn move_entry<T>(
    shelf: &mut BTreeMap<String, T>,
    from: &str,
    to: &str,
    change: impl FnOnce(&mut T),
) -> bool {
    let Some(mut entry) = shelf.remove(from) else { return false };
    change(&mut entry);
    shelf.insert(to.to_owned(), entry);
    true
}

impl Editor {
    pub(super) fn rename(
        &mut self,
        kind: ObjectKind,
        name: &Name,
        new_name: &Name,
        if_exists: bool,
    ) -> ScriptResult<Change> {
        let tables = match kind {
            ObjectKind::Pipeline => None,
            ObjectKind::Table
            | ObjectKind::View
            | ObjectKind::MaterializedView
            | ObjectKind::Assertion => Some(self.both_names(name, new_name)?),
            _ => {
                return Err(name.place.invalid(format_args!(
                    "a {kind} holds nothing. Create it under the new name, and drop it."
                )));
            }
        };
        let (from, to) = match &tables {
            Some((from, to)) => (from.to_string(), to.to_string()),
            None => (name.to_string(), new_name.simple()?.value),
        };
        let all = &mut self.definitions;
        let is_taken = match &tables {
            Some((_, to)) => all.defined_tables().any(|it| it == to),
            None => all.pipelines.contains_key(&to),
        };
        let change =
            |action| Change::new(kind, Placed { value: from.clone(), place: name.place }, action);
        let is_in_file = self.manner == Manner::Apply;
        if is_taken {
            let taken = || Err(new_name.place.invalid(format_args!("the name {to} is taken.")));
            return if is_in_file { Ok(change(Action::Unchanged)) } else { taken() };
        }
        let is_found = match (&tables, kind) {
            (None, _) => all.rename_pipeline(&from, &to),
            (Some((old, new)), ObjectKind::Table) => {
                all.retarget(old, new).map_err(|why| name.place.invalid(why))?;
                // Only the catalog knows whether the table exists.
                let action = if if_exists || is_in_file { Action::Absent } else { Action::Renamed };
                return Ok(Change { renamed: tables, ..change(action) });
            }
            (Some((_, new)), ObjectKind::View) => {
                move_entry(&mut all.views, &from, &to, |it| it.table = new.clone())
            }
            (Some((_, new)), _) => {
                move_entry(&mut all.materialized_views, &from, &to, |it| it.table = new.clone())
            }
        };
        match is_found {
            true => Ok(Change { renamed: tables, ..change(Action::Renamed) }),
            false if if_exists || is_in_file => Ok(change(Action::Absent)),
            false => {
                let hint = did_you_mean(&from, all.names(kind));
                Err(name.place.blame(Error::not_found(format_args!(
                    "there is no {kind} named '{from}'.{hint}"
                ))))
            }
        }
    }

    /// A short new name stays in the old one's namespace.
    fn both_names(&self, name: &Name, new_name: &Name) -> ScriptResult<(TableRef, TableRef)> {
        let (from, mut to) = (self.resolve_new(name)?, self.resolve_new(new_name)?);
        if new_name.qualifiers.is_empty() {
            to.name.namespace.clone_from(&from.name.namespace);
        }
        if new_name.qualifiers.len() < 2 {
            to.catalog.clone_from(&from.catalog);
        }
        match to.catalog == from.catalog && !format!("{from}{to}").contains('{') {
            true => Ok((from, to)),
            false => {
                Err(new_name.place.invalid("a rename takes one table, which stays in its catalog."))
            }
        }
    }
}

impl Definitions {
    fn rename_pipeline(&mut self, from: &str, to: &str) -> bool {
        for own in std::mem::take(&mut self.overrides).into_values() {
            let pipeline = if own.pipeline == from { to.to_owned() } else { own.pipeline.clone() };
            self.overrides
                .insert(format!("{pipeline}.{}", own.table), crate::Override { pipeline, ..own });
        }
        move_entry(&mut self.pipelines, from, to, |pipeline| {
            let position = pipeline.position_name().to_owned();
            to.clone_into(&mut pipeline.name);
            pipeline.set_position_name(&position);
        })
    }

    /// Has the sinks of a table name it anew. An `Err` is a message for the user.
    fn retarget(&mut self, from: &TableRef, to: &TableRef) -> Result<(), String> {
        let (old_key, new_key) = (from.to_string(), to.to_string());
        let is_its = |table: &TableRef| [from, &from.with_suffix("_changelog")].contains(&table);
        if self.views.contains_key(&old_key) || self.materialized_views.contains_key(&old_key) {
            return Err(format!("{from} is a view. Use ALTER VIEW or ALTER MATERIALIZED VIEW."));
        }
        let reads_it = |it: &Connector| matches!(it, Connector::Iceberg(it) if is_its(&it.table));
        if let Some((name, _)) = self.sources.iter().find(|(_, it)| reads_it(&it.connector)) {
            return Err(format!(
                "source {name} reads {from}, and its pipelines keep their positions under that name."
            ));
        }
        let is_named = self.sinks.values().any(|sink| sink.target.table() == from);
        for spec in self
            .writers_of(from)
            .iter()
            .filter(|it| !is_named || self.sinks[&it.pipeline.sink].target.table() == from)
        {
            let name = &spec.pipeline.name;
            if !is_named {
                return Err(format!(
                    "pipeline {name} names its tables after its source, and would make {from} again."
                ));
            } else if spec.pipeline.is_running() {
                return Err(format!(
                    "a run of pipeline {name} would make {from} again. Run STOP PIPELINE {name} first."
                ));
            }
        }
        for (name, sink) in self.sinks.iter_mut().filter(|(_, sink)| sink.target.table() == from) {
            sink.target = Target::Table(to.clone());
            if *name != old_key {
                let places = [
                    "namespace",
                    "database",
                    "catalog.database",
                    "table",
                    "table.name",
                    "catalog.table",
                ];
                sink.options.retain(|option, _| !places.contains(&fold(option).as_str()));
                sink.options.insert("namespace".into(), to.name.namespace.clone());
                sink.options.insert("table".into(), to.name.name.clone());
            }
        }
        move_entry(&mut self.sinks, &old_key, &new_key, |_| {});
        self.pipelines
            .values_mut()
            .filter(|it| it.sink == old_key)
            .for_each(|it| it.sink.clone_from(&new_key));
        self.vacancies
            .iter_mut()
            .filter(|it| it.route.table == *from)
            .for_each(|it| it.route.table = to.clone());
        Ok(())
    }
}
