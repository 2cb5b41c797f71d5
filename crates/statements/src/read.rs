//! Statements that give rows: queries and `SHOW`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use frazil_base::{Context, Error, Result};
use frazil_definitions::syntax::{Name, ObjectKind, Read};
use frazil_definitions::{Connector, Definitions, Scope, ScriptResult, SourceTable, did_you_mean};
use frazil_lake::Lake;
use frazil_query::{Limits, QueryEngine, Rows, function_names};

use crate::early_checks::check_if_awaiting;

const DOCUMENTS: &str = "frazil.documents";

pub(crate) struct ReadContext<'a> {
    pub lake: &'a Lake,
    pub definitions: &'a Definitions,
    pub scope: &'a Scope,
    pub limits: Limits,
}

/// A result whose columns are all text.
pub(crate) fn text_rows<const N: usize>(
    names: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<Rows> {
    text_batch(names, rows).map(Rows::from)
}

/// A result whose last column holds SQL or JSON of several lines.
pub(crate) fn documents<const N: usize>(
    names: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<Rows> {
    let mut batch = text_batch(names, rows)?;
    batch.schema_metadata_mut().insert(DOCUMENTS.into(), String::new());
    Ok(batch.into())
}

/// Whether the last column holds statements, JSON or plans, which a grid would make hard to read.
pub fn holds_documents(rows: &Rows) -> bool {
    let is_plan = rows.schema().fields().iter().map(|field| field.name()).eq(["plan_type", "plan"]);
    is_plan || rows.schema().metadata().contains_key(DOCUMENTS)
}

fn text_batch<const N: usize>(
    names: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<RecordBatch> {
    let rows: Vec<_> = rows.into_iter().collect();
    let column = |index: usize| {
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[index]))) as ArrayRef
    };
    let batch = RecordBatch::try_from_iter(names.into_iter().zip((0..N).map(column)));
    batch.or_internal("cannot lay out a result")
}

/// A table's kind as statements name it. The stored word for a materialized view is `view`.
pub fn kind_in_words(kind: &str) -> &str {
    match kind {
        "view" => "materialized view",
        "plain_view" => "view",
        "live" => "live view",
        other => other,
    }
}

/// The topic, the pattern or the table.
pub(crate) fn what_is_read(source: &SourceTable) -> String {
    match &source.connector {
        Connector::Kafka(kafka) => kafka.topics.as_str().to_owned(),
        Connector::Iceberg(iceberg) => iceberg.table.to_string(),
        Connector::Postgres(postgres) => postgres.tables_text(),
    }
}

impl ReadContext<'_> {
    pub fn engine(&self) -> QueryEngine {
        QueryEngine::new(self.lake.clone(), Arc::new(self.definitions.clone()))
            .with_limits(self.limits)
    }

    /// Finds the statement's mistakes, and reads no rows.
    pub async fn check(&self, read: &Read) -> ScriptResult<()> {
        let Read::Query(query) = read else { return self.run(read).await.map(drop) };
        let checked = async {
            let all = Arc::new(self.definitions.clone());
            if check_if_awaiting(self.lake, &all, (&query.text, self.scope), &Default::default())
                .await?
                .is_none()
            {
                self.engine().plan(&query.text, self.scope).await?;
            }
            Ok(())
        };
        checked.await.map_err(|error| query.locate(error))
    }

    pub async fn run(&self, read: &Read) -> ScriptResult<Rows> {
        match read {
            Read::Query(query) => self
                .engine()
                .query(&query.text, self.scope)
                .await
                .map_err(|error| query.locate(error)),
            Read::Show { kind, within } => Ok(self.show(*kind, within.as_ref()).await?),
            Read::Describe { kind, name } => {
                self.describe(*kind, name).await.map_err(|error| name.place.blame(error))
            }
            Read::ShowCreate { kind, name } => {
                self.show_create(*kind, name).await.map_err(|error| name.place.blame(error))
            }
        }
    }

    async fn show(&self, kind: ObjectKind, within: Option<&Name>) -> Result<Rows> {
        let all = self.definitions;
        match kind {
            ObjectKind::Table => self.show_tables(within).await,
            ObjectKind::Namespace => {
                let named =
                    within.map(|name| all.resolve_catalog(&name.to_string())).transpose()?;
                let lake = all
                    .lake_for(self.lake, named.as_ref().unwrap_or(&self.scope.catalog).as_deref())
                    .await?;
                text_rows(
                    ["namespace"],
                    lake.user_namespaces().await?.into_iter().map(|name| [name]),
                )
            }
            ObjectKind::Catalog => text_rows(
                ["catalog"],
                ["frazil"].into_iter().chain(all.catalog_names()).map(|name| [name.to_owned()]),
            ),
            ObjectKind::Connection => {
                let rows = all.connections.iter().map(|(name, connection)| {
                    [
                        name.clone(),
                        connection.cluster.bootstrap_servers().unwrap_or_default().to_owned(),
                    ]
                });
                text_rows(["name", "bootstrap_servers"], rows)
            }
            ObjectKind::Source => text_rows(
                ["name", "reads"],
                all.sources.iter().map(|(name, source)| [name.clone(), what_is_read(source)]),
            ),
            ObjectKind::Sink => {
                let rows = all
                    .sinks
                    .iter()
                    .map(|(name, sink)| [name.clone(), sink.target.table().to_string()]);
                text_rows(["name", "table"], rows)
            }
            ObjectKind::Pipeline => self.show_pipelines(),
            ObjectKind::View => text_rows(
                ["name", "query"],
                all.views.iter().map(|(name, view)| [name.clone(), view.query.clone()]),
            ),
            ObjectKind::Override => text_rows(
                ["pipeline", "table"],
                all.overrides.values().map(|it| [it.pipeline.clone(), it.table.clone()]),
            ),
            ObjectKind::Function => {
                let mut kinds = function_names(self.lake.env());
                kinds.extend(all.functions.keys().map(|name| (name.clone(), "defined")));
                text_rows(
                    ["name", "kind"],
                    kinds.into_iter().map(|(name, kind)| [name, kind.to_owned()]),
                )
            }
            ObjectKind::Assertion => {
                let rows = all.materialized_views.iter().filter_map(|(name, view)| {
                    let on_failure = if view.assertion?.holds_back { "hold" } else { "alarm" };
                    Some([name.clone(), view.schedule.to_string(), on_failure.to_owned()])
                });
                text_rows(["name", "schedule", "on_failure"], rows)
            }
            ObjectKind::MaterializedView => {
                let rows = all
                    .materialized_views
                    .iter()
                    .filter(|(_, view)| view.kind() == kind)
                    .map(|(name, view)| [name.clone(), view.schedule.to_string()]);
                text_rows(["name", "schedule"], rows)
            }
            ObjectKind::Setting => text_rows(["name"], []),
        }
    }

    fn show_pipelines(&self) -> Result<Rows> {
        let row = |name: &String| {
            let spec = self.definitions.ingest_spec(name)?;
            Ok([
                name.clone(),
                format!("{:?}", spec.pipeline.state),
                what_is_read(&spec.source),
                spec.table().to_string(),
            ])
        };
        let rows = self.definitions.pipelines.keys().map(row).collect::<Result<Vec<_>>>()?;
        text_rows(["name", "state", "source", "table"], rows)
    }

    /// Every namespace of the catalog in use, unless one is named.
    async fn show_tables(&self, within: Option<&Name>) -> Result<Rows> {
        let resolve = |name: &Name| {
            self.definitions.resolve_exactly(self.scope, &[name.parts(), vec![""]].concat())
        };
        let within = within.map(resolve).transpose()?;
        let catalog = within.as_ref().map_or(&self.scope.catalog, |within| &within.catalog);
        let relations = self.engine().relations(catalog.as_deref()).await?.into_iter();
        if let Some(namespace) = within.as_ref().map(|within| &within.name.namespace) {
            let lake = self.definitions.lake_for(self.lake, catalog.as_deref()).await?;
            let mut known = lake.catalog().list_namespaces().await?;
            known.extend(
                self.definitions.defined_tables().map(|table| table.name.namespace.clone()),
            );
            if !known.contains(namespace) {
                let hint = did_you_mean(namespace, &known);
                return Err(Error::not_found(format_args!(
                    "there is no namespace '{namespace}'.{hint}"
                )));
            }
        }
        let rows = relations
            .map(|relation| {
                [
                    relation.name.name.namespace,
                    relation.name.name.name,
                    kind_in_words(relation.kind.as_str()).to_owned(),
                ]
            })
            .filter(|[namespace, ..]| {
                within.as_ref().is_none_or(|within| within.name.namespace == *namespace)
            });
        text_rows(["namespace", "name", "kind"], rows)
    }
}
