//! Brings catalogs in line with changed definitions. Every step may be repeated.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Fields;
use frazil_base::{Context, Error, ErrorKind, Result};
use frazil_definitions::syntax::ObjectKind;
use frazil_definitions::{
    Action, Change, Column, ColumnChange, Connector, Definitions, IngestSpec, PipelineState,
    Remains, ScriptError, ScriptResult, Sink, TableRef, Target,
};
use frazil_ingest::pattern_writing;
use frazil_keyed::{Live, history_of, keyed_table_of};
use frazil_lake::catalog::{NewTable, TableName};
use frazil_lake::columns::{CHANGELOG_SUFFIX, HISTORY_SUFFIX, LIVE_SUFFIX};
use frazil_lake::registry::{Owner, job_segment};
use frazil_lake::settings::{DECLARED, HISTORY};
use frazil_lake::storage::is_damage;
use frazil_lake::{Alteration, Lake, Table, TableKind, schema};
use frazil_refresh::Refresher;

use crate::early_checks::{check_function, check_pipeline_functions};
use crate::static_tables::Running;
use crate::view_inputs::will_exist;

pub(crate) struct Reconciler {
    pub lake: Lake,
    pub before: Arc<Definitions>,
    pub after: Arc<Definitions>,
    /// Pipelines whose tables a rebuild is about to replace.
    rebuilt: BTreeSet<String>,
}

impl Reconciler {
    pub fn new(
        lake: &Lake,
        before: &Definitions,
        after: &Definitions,
        rebuilt: BTreeSet<String>,
    ) -> Self {
        Self {
            lake: lake.clone(),
            before: Arc::new(before.clone()),
            after: Arc::new(after.clone()),
            rebuilt,
        }
    }

    /// What must be done before the definitions are stored. It adds warnings to `changes`.
    pub async fn prepare(&self, changes: &mut [Change], running: Running) -> ScriptResult<()> {
        self.refuse_dropping_inputs(changes)?;
        for change in changes.iter() {
            check_function(&self.lake, &self.after, change).await?;
        }
        for change in changes.iter_mut() {
            self.clear_the_way(change).await.map_err(|error| change.place.blame(error))?;
        }
        for name in self.after.pipelines.keys() {
            let cause =
                changes.iter().rfind(|it| it.name == *name || it.kind == ObjectKind::Function);
            if let (Err(error), Some(cause)) = (self.after.ingest_spec(name), cause) {
                return Err(cause.place.blame(error.during(format_args!("pipeline {name}"))));
            }
        }
        for spec in self.pipelines_to_prepare(changes) {
            self.prepare_pipeline(&spec)
                .await
                .map_err(|error| blame_pipeline(&spec, changes, error))?;
        }
        for change in changes.iter_mut() {
            self.prepare_sink(change).await.map_err(|error| change.place.blame(error))?;
        }
        Box::pin(self.fill_all(changes, running)).await?;
        Box::pin(self.prepare_views(changes)).await
    }

    /// What may be done only once the definitions are stored.
    pub async fn clean_up(&self) -> Result<()> {
        for (name, view) in &self.before.views {
            if !self.after.views.contains_key(name) {
                let lake = self.before.lake_for(&self.lake, view.table.catalog.as_deref()).await?;
                lake.catalog().drop_view(&view.table.name).await?;
            }
        }
        let refresher = Refresher::new(self.lake.clone(), self.before.clone());
        for (name, view) in &self.before.materialized_views {
            if !self.after.materialized_views.contains_key(name) {
                refresher.drop_tables(&view.table).await?;
            }
        }
        let dropped =
            self.before.pipelines.keys().filter(|it| !self.after.pipelines.contains_key(*it));
        let dropped = BTreeSet::from_iter(dropped.map(|name| job_segment(name)));
        if !dropped.is_empty() {
            self.lake.remove_owned(Owner::Job, |object| dropped.contains(&object.owner)).await?;
        }
        Ok(())
    }

    /// The same, but it reaches databases, and so has no rehearsal.
    pub async fn release_slots(&self, changes: &mut [Change]) -> Result<()> {
        for (pipeline, warning) in
            frazil_ingest::release_slots(&self.lake, &self.before, &self.after).await?
        {
            let own = changes.iter().rposition(|change| change.name == pipeline).unwrap_or(0);
            changes
                .get_mut(own)
                .into_iter()
                .for_each(|change| change.warnings.push(warning.clone()));
        }
        Ok(())
    }

    pub async fn lake_of(&self, table: &TableRef) -> Result<Lake> {
        self.after.lake_for(&self.lake, table.catalog.as_deref()).await
    }

    async fn clear_the_way(&self, change: &mut Change) -> Result<()> {
        if let Some(scope) = &change.namespace {
            let lake = self.after.lake_for(&self.lake, scope.catalog.as_deref()).await?;
            match lake.catalog().list_namespaces().await?.contains(&scope.namespace) {
                true => change.action = Action::Unchanged,
                false => lake.catalog().create_namespace(&scope.namespace).await?,
            }
        }
        if let Some(names) = change.renamed.clone() {
            return Box::pin(self.rename(&names, change)).await;
        }
        if let Some(altered) = change.altered_column.clone() {
            return self.alter_column(&altered, change).await;
        }
        let Some(table) = &change.dropped_table else { return Ok(()) };
        let is_known = self.drop_table(table, &change.remains).await?
            || self.before.sinks.contains_key(&change.name);
        match (is_known, change.action) {
            (true, _) => change.action = Action::Dropped,
            (false, Action::Absent) => {}
            (false, _) => return Err(Error::not_found(format_args!("there is no table {table}."))),
        }
        Ok(())
    }

    async fn alter_column(&self, altered: &ColumnChange, change: &mut Change) -> Result<()> {
        let lake = self.lake_of(&altered.table).await?;
        let has_table = async |name| Result::<_>::Ok(lake.table(&name).await?.is_some());
        let name = &altered.table.name;
        // A file that renames a column must also apply to a lake that has no table yet.
        let is_there = !altered.if_exists
            || has_table(name.clone()).await?
            || has_table(name.with_suffix(CHANGELOG_SUFFIX)).await?;
        if !is_there || !frazil_ingest::alter_column(&lake, altered).await? {
            change.action = Action::Unchanged;
        } else if altered.new_name.is_none()
            && let Some(pipeline) =
                frazil_ingest::pipeline_writing(&self.lake, &self.after, altered).await?
        {
            change.warnings.push(format!(
                "pipeline {pipeline} still gives {}, so its next run adds the column again. Take it out \
                 of the query, or name it in exclude_columns.",
                altered.column
            ));
        }
        Ok(())
    }

    /// Returns whether the table existed. A keyed table goes with its changelog and its live view.
    async fn drop_table(&self, name: &TableRef, remains: &Remains) -> Result<bool> {
        let lake = self.lake_of(name).await?;
        let changelog = name.name.with_suffix(CHANGELOG_SUFFIX);
        let table = match lake.table(&name.name).await {
            Err(error) if is_damage(&error) => match mended(&lake, &name.name).await? {
                None => return Ok(true),
                table => table,
            },
            table => table?,
        };
        let Some(table) = table else { return Ok(false) };
        if let Some((pipeline, topic)) = pattern_writing(&lake, &self.after, name).await? {
            return Err(Error::invalid(format_args!(
                "table {name} is still used by pipeline {pipeline}, which would make it again from \
                 what is left of topic {topic}. First narrow the pattern, or drop the pipeline."
            )));
        }
        match table.kind() {
            TableKind::View | TableKind::ViewState if self.may_belong_to_view(name) => {
                return Err(Error::invalid(format_args!(
                    "{name} belongs to a materialized view. Use DROP MATERIALIZED VIEW."
                )));
            }
            TableKind::Changelog => {
                if let Some(keyed) = keyed_table_of(&table).await? {
                    let keyed = keyed.name();
                    return Err(Error::invalid(format_args!(
                        "{name} is a part of {keyed}. Drop that, and both go."
                    )));
                }
            }
            TableKind::Keyed => {
                lake.catalog().drop_view(&name.name.with_suffix(LIVE_SUFFIX)).await?;
                if lake.table(&changelog).await.is_err_and(|error| is_damage(&error)) {
                    mended(&lake, &changelog).await?;
                }
                lake.drop_table(&changelog, None).await?;
                if let Some(history) = history_of(&table).await? {
                    lake.drop_table(history.name(), None).await?;
                }
            }
            TableKind::History => {
                let keyed = name.name.name.strip_suffix(HISTORY_SUFFIX).unwrap_or_default();
                let keyed = lake.table(&TableName::new(&name.name.namespace, keyed)).await?;
                if keyed.is_some_and(|keyed| keyed.property(HISTORY).is_some()) {
                    return Err(Error::invalid(format_args!(
                        "the next merge would make {name} again. Take history = 'true' off its sink first."
                    )));
                }
            }
            _ => {}
        }
        frazil_ingest::drop_shadow(&lake, &name.name).await?;
        let remains = serde_json::to_value(remains).or_internal("cannot encode definitions")?;
        lake.drop_table(&name.name, Some(remains)).await.map(|()| true)
    }

    /// The names of a view's helper tables start with its own.
    fn may_belong_to_view(&self, table: &TableRef) -> bool {
        let owns_it = |view: &TableRef| {
            view.name.namespace == table.name.user_namespace()
                && table.name.name.starts_with(&view.name.name)
        };
        self.after.materialized_views.values().any(|view| owns_it(&view.table))
    }

    /// Those that a statement defines, and those whose source or sink changed.
    fn pipelines_to_prepare(&self, changes: &[Change]) -> Vec<IngestSpec> {
        let running = |all: &Definitions, name: &str| {
            let mut spec = all.ingest_spec(name).ok()?;
            spec.pipeline.state = PipelineState::Running;
            Some(spec)
        };
        let defining = changes
            .iter()
            .filter(|change| change.kind == ObjectKind::Pipeline && change.query.is_some());
        let touched = self
            .after
            .pipelines
            .keys()
            .filter(|name| running(&self.before, name) != running(&self.after, name));
        let mut seen = BTreeSet::new();
        let names =
            defining.map(|change| &change.name).chain(touched).filter(|name| seen.insert(*name));
        let mut specs: Vec<_> =
            names.filter_map(|name| self.after.ingest_spec(name).ok()).collect();
        // A pipeline that reads a table comes after those that may create it.
        specs.sort_by_key(|spec| spec.reads_table());
        specs
    }

    async fn prepare_pipeline(&self, spec: &IngestSpec) -> Result<()> {
        check_pipeline_functions(&self.lake, spec)?;
        if let Connector::Iceberg(source) = &spec.source.connector
            && self.lake_of(&source.table).await?.table(&source.table.name).await?.is_none()
        {
            return match will_exist(&self.after, &source.table) {
                true => Ok(()),
                false => Err(Error::not_found(format_args!(
                    "its source table {} does not exist.",
                    source.table
                ))),
            };
        }
        if self.rebuilt.contains(&spec.pipeline.name) {
            return frazil_ingest::check_query(&self.lake, &self.after, &spec.pipeline.name).await;
        }
        if !spec.has_topic_pattern() {
            self.drop_if_only_declared(spec.table()).await?;
        }
        frazil_ingest::prepare_tables(&self.lake, &self.before, &self.after, &spec.pipeline.name)
            .await?;
        if !spec.is_keyed() || spec.has_topic_pattern() {
            return Ok(());
        }
        let lake = self.lake_of(spec.table()).await?;
        if let Some(keyed) =
            lake.table(&spec.table().name).await?.filter(|table| table.kind() == TableKind::Keyed)
        {
            Live::open(keyed).await?.publish().await?;
        }
        Ok(())
    }

    async fn prepare_sink(&self, change: &Change) -> Result<()> {
        let is_defined =
            matches!(change.action, Action::Created | Action::Updated | Action::Unchanged)
                && matches!(change.kind, ObjectKind::Sink | ObjectKind::Table)
                && change.altered_column.is_none();
        match self.after.sinks.get(&change.name).filter(|_| is_defined) {
            Some(sink) => self.create_declared(sink, change.action).await,
            None => Ok(()),
        }
    }

    /// Creates the table of a sink that has columns and no pipeline.
    async fn create_declared(&self, sink: &Sink, action: Action) -> Result<()> {
        let Target::Table(name) = &sink.target else { return Ok(()) };
        let layout = &sink.layout;
        let needs_ingest = sink.columns.is_empty()
            || sink.contents.is_some()
            || layout.partitioning.iter().any(|field| field.column.starts_with('_'))
            || layout.sort_order.iter().any(|field| field.column.starts_with('_'));
        if needs_ingest || self.is_written(name) {
            return Ok(());
        }
        if action == Action::Updated {
            self.drop_if_only_declared(name).await?;
        }
        let columns: Fields = sink.columns.iter().map(Column::to_field).collect();
        let schema = schema::from_arrow(&columns)?;
        let mut properties = layout.properties();
        properties.insert(DECLARED.into(), "true".into());
        let (partition_spec, sort_order) =
            (layout.partition_spec(&schema)?, layout.iceberg_sort_order(&schema)?);
        let new = NewTable { schema, partition_spec, sort_order, properties };
        let table = self.lake_of(name).await?.create_table(&name.name, new).await?;
        let properties = layout.wanted_properties();
        let alteration = Alteration { columns, properties, ..Alteration::default() };
        table.alter(|_| Ok(alteration.clone())).await.map(drop)
    }

    /// A table that never held a row makes way, since only a pipeline knows what kind it must be.
    async fn drop_if_only_declared(&self, name: &TableRef) -> Result<()> {
        let lake = self.lake_of(name).await?;
        let is_only_declared = lake.table(&name.name).await?.is_some_and(|table| {
            table.property(DECLARED).is_some()
                && table.kind() == TableKind::Foreign
                && table.metadata().last_sequence_number() == 0
        });
        if is_only_declared { lake.drop_table(&name.name, None).await } else { Ok(()) }
    }

    fn is_written(&self, table: &TableRef) -> bool {
        let mut sinks = self.after.sinks.iter().filter(|(_, sink)| sink.target.table() == table);
        sinks.any(|(sink, _)| self.after.pipelines.values().any(|it| it.sink == *sink))
    }
}

/// A table that cannot be loaded must still be dropped. `None` if no version of it was left.
async fn mended(lake: &Lake, name: &TableName) -> Result<Option<Table>> {
    if lake.repair(Some(name)).await?.iter().any(Result::is_err) {
        lake.accept(name).await?;
    }
    lake.table(name).await
}

/// Points into the pipeline's query, or else at the statement that changed its source or sink.
fn blame_pipeline(spec: &IngestSpec, changes: &[Change], error: Error) -> ScriptError {
    let pipeline = &spec.pipeline;
    let own = changes
        .iter()
        .rfind(|change| change.kind == ObjectKind::Pipeline && change.name == pipeline.name);
    let names_it = |it: &&Change| {
        let table = it.name.strip_prefix(&format!("{}.", pipeline.name));
        it.kind == ObjectKind::Override
            && table
                .is_some_and(|table| error.to_string().starts_with(&format!("override {table}:")))
    };
    let own = changes.iter().rfind(names_it).or(own);
    let is_users = matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound);
    if let Some(query) = own.and_then(|change| change.query.as_ref()).filter(|_| is_users) {
        return query.locate(error);
    }
    let related = changes.iter().rfind(|change| {
        [&pipeline.source, &pipeline.sink].contains(&&change.name)
            || change.action != Action::Unchanged
                && matches!(change.kind, ObjectKind::Function | ObjectKind::Override)
    });
    let error = error.during(format_args!("pipeline {}", pipeline.name));
    ScriptError { error, place: own.or(related).map(|change| change.place) }
}
