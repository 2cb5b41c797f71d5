//! Views that store rows, tables that are filled once, overrides and functions.

use super::options::OptionReader;
use super::table::{columns_and_key, read_sink};
use super::{Action, Change, Editor, Manner, layout};
use crate::syntax::{
    Contents, Name, ObjectKind, OnExisting, Placed, QueryText, Table, WrittenOption,
};
use crate::{
    Assertion, Function, Layout, MaterializedView, Override, Schedule, ScriptResult, Sink, Target,
};

impl Editor {
    pub(super) fn create_materialized_view(
        &mut self,
        name: &Name,
        on_existing: OnExisting,
        clauses: &Table,
        query: &QueryText,
    ) -> ScriptResult<Change> {
        let mut reader = OptionReader::new(&clauses.options, name.place)?;
        let layout = layout::read_layout(clauses, &mut reader, &["compaction.schedule"])?;
        if layout.settings.retention_ms.is_some() {
            return Err(name.place.invalid(
                "a materialized view always equals its query, so it has no retention. Filter in \
                 the query, or give its input a retention.",
            ));
        }
        self.put_stored_view(name, on_existing, query, reader, (layout, None))
    }

    pub(super) fn create_assertion(
        &mut self,
        name: &Name,
        on_existing: OnExisting,
        options: &[WrittenOption],
        query: &QueryText,
    ) -> ScriptResult<Change> {
        let mut reader = OptionReader::new(options, name.place)?;
        let holds_back =
            reader.choice(&["on_failure"], &[("alarm", false), ("hold", true)])? == Some(true);
        self.put_stored_view(
            name,
            on_existing,
            query,
            reader,
            (Layout::default(), Some(Assertion { holds_back })),
        )
    }

    fn put_stored_view(
        &mut self,
        name: &Name,
        on_existing: OnExisting,
        query: &QueryText,
        mut reader: OptionReader,
        (layout, assertion): (Layout, Option<Assertion>),
    ) -> ScriptResult<Change> {
        let view = MaterializedView {
            table: self.resolve_new(name)?,
            query: query.stored_text(),
            scope: self.scope.clone(),
            schedule: (reader.schedule(&["schedule", "refresh.schedule"])?)
                .unwrap_or_else(Schedule::every_five_minutes),
            options: reader.written.clone(),
            layout,
            assertion,
        };
        reader.finish(if assertion.is_some() { "an assertion" } else { "a materialized view" })?;
        let (kind, key) =
            (view.kind(), Placed { value: view.table.to_string(), place: name.place });
        if let Some(other) =
            self.definitions.materialized_views.get(&key.value).filter(|it| it.kind() != kind)
        {
            return Err(name.place.invalid(format_args!(
                "the {} {} has that name.",
                other.kind(),
                key.value
            )));
        }
        let change = self.put(kind, key, on_existing, view, |all| &mut all.materialized_views)?;
        Ok(change.with_query(query).with_warnings(reader.warnings))
    }

    pub(super) fn create_static(
        &mut self,
        name: &Name,
        on_existing: OnExisting,
        table: &Table,
        contents: &Contents,
    ) -> ScriptResult<Change> {
        let (mut reader, target) =
            (OptionReader::new(&table.options, name.place)?, self.resolve_new(name)?);
        let layout = layout::read_layout(table, &mut reader, &["schedule", "compaction.schedule"])?;
        reader.finish("a table that is made from a query or a file")?;
        let (columns, key) = columns_and_key(table)?;
        let text = match contents {
            _ if !key.is_empty()
                || layout.settings.retention_ms.is_some()
                || name.last.contains('{') =>
            {
                return Err(name
                    .place
                    .invalid("such a table has one name, and no key or retention."));
            }
            Contents::Query(..) if !columns.is_empty() => {
                return Err(name.place.invalid(
                    "the query gives the columns. Name them with AS, and type them with CAST.",
                ));
            }
            Contents::Query(query, _) => format!("AS\n{}", query.stored_text()),
            Contents::File { written, .. } => format!("FROM '{}'", written.replace('\'', "''")),
        };
        let (key, options) =
            (Placed { value: target.to_string(), place: name.place }, reader.written);
        let sink = Sink {
            columns,
            layout,
            options,
            contents: Some(text),
            ..Sink::undeclared(Target::Table(target))
        };
        let mut change =
            self.put(ObjectKind::Table, key, on_existing, sink.clone(), |all| &mut all.sinks)?;
        let is_asked_again =
            (self.manner, on_existing) == (Manner::Interactive, OnExisting::Replace);
        if change.action == Action::Unchanged && is_asked_again {
            change.action = Action::Updated;
        }
        // IF NOT EXISTS may have kept another definition.
        change.contents = (self.definitions.sinks.get(&change.name) == Some(&sink)).then(|| {
            match contents.clone() {
                Contents::Query(query, _) => Contents::Query(query, self.scope.clone()),
                file => file,
            }
        });
        Ok(change)
    }

    pub(super) fn create_override(
        &mut self,
        name: &Name,
        on_existing: OnExisting,
        table: &Table,
        query: Option<&QueryText>,
    ) -> ScriptResult<Change> {
        let Some((pipeline, parts)) = name
            .parts()
            .split_first()
            .map(|(it, rest)| (*it, rest.join(".")))
            .filter(|it| !it.1.is_empty())
        else {
            return Err(name.place.invalid(
                "an override is named after its pipeline and its table, as in shop_in.customers.",
            ));
        };
        let pipeline =
            self.definitions.pipeline(pipeline).map_err(|error| name.place.blame(error))?;
        let (columns, primary_key) = columns_and_key(table)?;
        let mut reader = OptionReader::new(&table.options, name.place)?;
        // The columns are the source's, and the layout is about the query's.
        let layout = Table { partitioning: table.partitioning.clone(), ..Table::default() };
        let sink =
            read_sink(self.definitions.sink(&pipeline.sink)?.target.clone(), &layout, &mut reader)?;
        let text = |query: &QueryText| {
            query.require_stateless(query.deduplication()?.as_ref())?;
            query.with_source(&[&pipeline.source]).map(|(_, text)| text)
        };
        let own = Override {
            pipeline: pipeline.name.clone(),
            table: parts,
            query: query.map(text).transpose()?,
            columns,
            primary_key,
            sink,
        };
        let key = Placed { value: name.to_string(), place: name.place };
        let change =
            self.put(ObjectKind::Override, key, on_existing, own, |all| &mut all.overrides)?;
        Ok(Change { query: query.cloned(), ..change }.with_warnings(reader.warnings))
    }

    pub(super) fn create_function(
        &mut self,
        name: &Name,
        on_existing: OnExisting,
        function: &Function,
    ) -> ScriptResult<Change> {
        let names = Vec::from_iter(function.parameters.iter().map(|it| &it.name));
        if let Some((_, twin)) =
            names.iter().enumerate().find(|(index, it)| names[..*index].contains(it))
        {
            return Err(name.place.invalid(format_args!("'{twin}' is listed twice.")));
        }
        self.put(ObjectKind::Function, name.simple()?, on_existing, function.clone(), |all| {
            &mut all.functions
        })
    }
}
