//! Applies statements to a copy of the definitions, with no I/O.
//!
//! Invariant: applying a statement twice gives what applying it once gives, except for
//! `RESET SOURCE`. After an error the editor is of no more use, so nothing partial is stored.

mod cascade;
mod change;
mod cluster;
mod drop;
mod kafka;
mod layout;
mod objects;
mod options;
mod pipeline;
mod postgres;
mod rename;
mod restrict;
mod secrets;
mod settings;
mod state;
mod succession;
mod table;
mod verify;

use std::collections::BTreeMap;

pub use change::{Action, Change, ColumnChange};
use frazil_lake::columns::{FORMER_PARTITION, PARTITION};
use options::OptionReader;
pub use state::{Editor, Manner};
use table::Declared;

use crate::syntax::{
    Body, Definition, Name, Object, ObjectKind, OnExisting, Placed, Statement, Table, Use,
    WrittenOption, parse_script,
};
use crate::{Definitions, PipelineState, Scope, ScriptResult, View};

impl Definitions {
    /// What applying a script to an empty lake defines. Queries are not planned.
    pub fn from_script(script: &str) -> ScriptResult<Self> {
        Self::from_statements(&parse_script(script)?)
    }

    pub fn from_statements(statements: &[Statement]) -> ScriptResult<Self> {
        let mut editor = Editor::new(Self::default(), Scope::default(), Manner::Apply, 0);
        editor.apply(statements)?;
        Ok(editor.definitions)
    }
}

impl Editor {
    /// Applies statements, and then checks that everything still fits together. Gives a change
    /// for each statement that is no query and no refresh.
    pub fn apply(&mut self, statements: &[Statement]) -> ScriptResult<Vec<Change>> {
        let before = self.definitions.clone();
        let mut changes = Vec::new();
        for statement in statements {
            let change = match &statement.body {
                Body::Define(definition) => self.define(definition, &mut changes)?,
                Body::Use(Use::Nothing) => {
                    (self.scope, self.presets) = Default::default();
                    self.created_elsewhere.clone_from(&self.created);
                    continue;
                }
                Body::DropUnstated => {
                    changes.extend(self.drop_each(self.unstated(), statement.place));
                    continue;
                }
                Body::Use(choice) => self.use_scope(choice)?,
                Body::Set(setting) => self.set(setting)?,
                Body::Amend { .. } if self.manner == Manner::Apply => {
                    return Err(statement.place.invalid(
                        "this changes rows each time that it runs, so it cannot stand in a file that \
                         may be applied again. Run it once with `frazil sql`.",
                    ));
                }
                Body::Read(_)
                | Body::Refresh { .. }
                | Body::Undrop(_)
                | Body::Amend { .. }
                | Body::Copy { .. } => continue,
            };
            changes.push(change);
        }
        if self.is_restricted {
            restrict::check(&before, &self.definitions, &changes)?;
        }
        verify::verify(&self.definitions, &changes)?;
        self.hand_over_positions(&before, &mut changes)?;
        Ok(changes)
    }

    /// What a CASCADE takes first goes to `changes`.
    fn define(
        &mut self,
        definition: &Definition,
        changes: &mut Vec<Change>,
    ) -> ScriptResult<Change> {
        match definition {
            Definition::Create { name, on_existing, object } => {
                // A misspelt option is reported first.
                let secrets = self.judge_secrets(name, object);
                Ok(self.create(name, *on_existing, object)?.with_warnings(secrets?))
            }
            Definition::Insert(insert) => self.insert(insert),
            Definition::Drop { kind, name, if_exists, cascades } => {
                if *cascades {
                    let (kind, key, _) = self.to_drop(*kind, name)?;
                    changes.extend(self.drop_each(self.dependents((kind, key)), name.place));
                }
                self.drop_object(*kind, name, *if_exists)
            }
            Definition::Rename { kind, name, new_name, if_exists } => {
                self.rename(*kind, name, new_name, *if_exists)
            }
            Definition::AlterColumn { table, column, new_name, if_exists } => {
                self.alter_column(table, column, new_name.clone(), *if_exists)
            }
            Definition::Start(name) => self.set_state(name, PipelineState::Running),
            Definition::Stop(name) => self.set_state(name, PipelineState::Stopped),
            Definition::ResetSource { pipeline, start } => self.reset_source(pipeline, *start),
        }
    }

    fn create(
        &mut self,
        name: &Name,
        on_existing: OnExisting,
        object: &Object,
    ) -> ScriptResult<Change> {
        match object {
            Object::Catalog(options) => {
                let mut reader = OptionReader::new(options, name.place)?;
                let catalog = self.confined(&name.last, table::read_catalog(&mut reader)?);
                let change =
                    self.put(ObjectKind::Catalog, name.simple()?, on_existing, catalog, |all| {
                        &mut all.catalogs
                    })?;
                Ok(change.with_warnings(reader.warnings))
            }
            Object::Connection(options) => {
                let mut reader = OptionReader::new(options, name.place)?;
                let connection = kafka::read_connection(&mut reader)?;
                let change = self.put(
                    ObjectKind::Connection,
                    name.simple()?,
                    on_existing,
                    connection,
                    |all| &mut all.connections,
                )?;
                Ok(change.with_warnings(reader.warnings))
            }
            Object::Namespace => {
                let scope = self.scope_named(name)?;
                let name = Placed { value: name.to_string(), place: name.place };
                Ok(Change {
                    namespace: Some(scope),
                    ..Change::new(ObjectKind::Namespace, name, Action::Created)
                })
            }
            Object::Table(table) => self.create_table(name, on_existing, table),
            Object::Pipeline { options, paused, insert } => {
                self.create_pipeline(name, on_existing, options, *paused, insert)
            }
            Object::View(query) => {
                let table = self.resolve_new(name)?;
                let key = Placed { value: table.to_string(), place: name.place };
                let view = View { table, query: query.stored_text(), scope: self.scope.clone() };
                Ok(self
                    .put(ObjectKind::View, key, on_existing, view, |all| &mut all.views)?
                    .with_query(query))
            }
            Object::MaterializedView { table, query } => {
                self.create_materialized_view(name, on_existing, table, query)
            }
            Object::Assertion { options, query } => {
                self.create_assertion(name, on_existing, options, query)
            }
            Object::Static { table, contents } => {
                self.create_static(name, on_existing, table, contents)
            }
            Object::Override { table, query } => {
                self.create_override(name, on_existing, table, query.as_ref())
            }
            Object::Function(function) => self.create_function(name, on_existing, function),
        }
    }

    fn create_table(
        &mut self,
        name: &Name,
        on_existing: OnExisting,
        table: &Table,
    ) -> ScriptResult<Change> {
        let mut reader = OptionReader::new(&table.options, name.place)?;
        let placed = |value| Placed { value, place: name.place };
        let change = match self.read_table(name, table, &mut reader)? {
            Declared::Source(key, source) => {
                self.put(ObjectKind::Source, placed(key), on_existing, *source, |all| {
                    &mut all.sources
                })
            }
            Declared::Sink(key, sink) => {
                let kind = if key == name.last { ObjectKind::Sink } else { ObjectKind::Table };
                self.put(kind, placed(key), on_existing, *sink, |all| &mut all.sinks)
            }
        };
        Ok(change?.with_warnings(reader.warnings))
    }

    fn put<T: PartialEq + Clone>(
        &mut self,
        kind: ObjectKind,
        name: Placed<String>,
        on_existing: OnExisting,
        object: T,
        shelf: fn(&mut Definitions) -> &mut BTreeMap<String, T>,
    ) -> ScriptResult<Change> {
        let is_first_mention = self.created.insert((kind, name.value.clone()));
        let may_update = self.manner == Manner::Apply && is_first_mention;
        if self.was_migrated(&name.value, &object, shelf) {
            let warning = format!(
                "{FORMER_PARTITION} is now {PARTITION}. Write that in {kind} {}.",
                name.value
            );
            return Ok(Change::new(kind, name, Action::Unchanged).with_warnings(vec![warning]));
        }
        let is_elsewhere = self.created_elsewhere.contains(&(kind, name.value.clone()));
        let shelf = shelf(&mut self.definitions);
        let action = match (shelf.get(&name.value), on_existing) {
            (None, _) => Action::Created,
            (Some(old), _) if *old == object => Action::Unchanged,
            (Some(_), _) if is_elsewhere => {
                return Err(name.place.invalid(format_args!(
                    "another file defines {kind} {} too. Keep one of the two.",
                    name.value
                )));
            }
            (Some(_), OnExisting::Keep) => {
                let warning = format!(
                    "{kind} {} differs from this statement, and IF NOT EXISTS keeps it.",
                    name.value
                );
                return Ok(Change::new(kind, name, Action::Unchanged).with_warnings(vec![warning]));
            }
            (Some(_), OnExisting::Unstated) if !may_update => {
                let create = if kind == ObjectKind::Pipeline { " STREAMING PIPELINE" } else { "" };
                return Err(name.place.invalid(format_args!(
                    "{kind} {} already exists with another definition. Use another name, or \
                     CREATE OR REPLACE{create}.",
                    name.value
                )));
            }
            (Some(_), _) => Action::Updated,
        };
        shelf.insert(name.value.clone(), object);
        Ok(Change::new(kind, name, action))
    }

    /// Whether the stored object differs from `object` only by its migration.
    fn was_migrated<T: PartialEq + Clone>(
        &mut self,
        name: &str,
        object: &T,
        shelf: fn(&mut Definitions) -> &mut BTreeMap<String, T>,
    ) -> bool {
        if shelf(&mut self.definitions).get(name).is_none_or(|stored| stored == object) {
            return false;
        }
        let mut trial = self.definitions.clone();
        shelf(&mut trial).insert(name.to_owned(), object.clone());
        shelf(&mut trial.with_partition_renamed()).get(name)
            == shelf(&mut self.definitions).get(name)
    }

    fn use_scope(&mut self, choice: &Use) -> ScriptResult<Change> {
        let (kind, name) = match choice {
            Use::Nothing => {
                return Err(frazil_base::Error::internal("a file's start is no statement").into());
            }
            Use::Catalog(name) => {
                let catalog = self.definitions.resolve_catalog(&name.value);
                let catalog = catalog.map_err(|error| name.place.blame(error))?;
                let namespace = self.definitions.default_namespace(catalog.as_deref()).to_owned();
                self.scope = Scope { catalog, namespace };
                (ObjectKind::Catalog, name.clone())
            }
            Use::Namespace(name) => {
                self.scope = self.scope_named(name)?;
                (ObjectKind::Namespace, Placed { value: name.to_string(), place: name.place })
            }
        };
        Ok(Change::new(kind, name, Action::Using))
    }

    fn set(&mut self, setting: &WrittenOption) -> ScriptResult<Change> {
        let name = Placed { value: setting.name.clone(), place: setting.place };
        let warning = (!self.presets.set(setting)).then(|| settings::pass_over(setting));
        Ok(Change::new(ObjectKind::Setting, name, Action::Using)
            .with_warnings(Vec::from_iter(warning.transpose()?)))
    }

    /// Resolves `namespace` or `catalog.namespace`.
    fn scope_named(&self, name: &Name) -> ScriptResult<Scope> {
        let qualifiers = name.parts().into_iter().map(String::from).collect();
        let table =
            self.resolve_new(&Name { qualifiers, last: "table".into(), place: name.place })?;
        Ok(Scope { catalog: table.catalog, namespace: table.name.namespace })
    }
}
