//! `DESCRIBE` and `SHOW CREATE`.

use std::sync::Arc;

use arrow::datatypes::Field;
use frazil_base::{Context, Error, Result};
use frazil_definitions::syntax::{Name, ObjectKind};
use frazil_definitions::{
    Column, Definitions, Job, MaterializedView, RunReport, Scope, ScriptResult, TableRef,
    did_you_mean, quote_identifier,
};
use frazil_keyed::{Dialect, Live};
use frazil_lake::columns::LIVE_SUFFIX;
use frazil_lake::{Lake, TableKind};
use frazil_query::Rows;
use frazil_query::output::column_type;
use frazil_refresh::Refresher;
use serde_json::{Value, json};

use crate::read::{ReadContext, documents, text_rows, what_is_read};

/// What `DESCRIBE PIPELINE` gives. It contacts no broker.
pub async fn describe_pipeline(
    lake: &Lake,
    definitions: &Definitions,
    name: &str,
) -> Result<Value> {
    let spec = definitions.ingest_spec(name)?;
    let (pipeline, settings) = (&spec.pipeline, &spec.pipeline.settings);
    let last_error = RunReport::load(lake, &Job::Ingest(name.into())).await?.last_error;
    let has_failed =
        pipeline.is_running() && last_error.as_ref().is_some_and(|error| error.needs_repair);
    Ok(json!({
        "name": name,
        "state": if has_failed { json!("Failed") } else { json!(pipeline.state) },
        "source": pipeline.source,
        "reads": what_is_read(&spec.source),
        "sink": pipeline.sink,
        "table": spec.table().to_string(),
        "keyed": spec.is_keyed(),
        "query": pipeline.query,
        "checkpoint_interval_micros": settings.checkpoint_interval_ms.saturating_mul(1_000),
        "parallelism": settings.parallelism,
        "bad_data": settings.bad_data,
        "mode": spec.mode(),
        "generation": pipeline.generation(),
        "last_error": last_error,
    }))
}

/// A bare name that the scope lacks will do if only one namespace has it.
pub(crate) fn materialized_view<'a>(
    all: &'a Definitions,
    scope: &Scope,
    name: &Name,
) -> ScriptResult<&'a MaterializedView> {
    let in_scope =
        all.resolve(scope, &name.parts()).ok().and_then(|table| all.materialized_view(&table));
    in_scope
        .map_or_else(|| all.find_materialized_view(&name.to_string()), Ok)
        .map_err(|error| name.place.blame(error))
}

fn json_result(value: &Value) -> Result<Rows> {
    documents(["result"], [[value.to_string()]])
}

fn column_rows<'a>(columns: impl Iterator<Item = &'a Field>, key: &[String]) -> Result<Rows> {
    let answer = |yes: bool| if yes { "YES" } else { "NO" }.to_owned();
    let row = |field: &Field| {
        [
            field.name().clone(),
            column_type(field),
            answer(field.is_nullable()),
            answer(key.contains(field.name())),
        ]
    };
    text_rows(["column_name", "data_type", "is_nullable", "is_key"], columns.map(row))
}

impl ReadContext<'_> {
    pub async fn describe(&self, kind: Option<ObjectKind>, name: &Name) -> Result<Rows> {
        let (all, text) = (self.definitions, name.to_string());
        let declared = |columns: &[Column], key| {
            column_rows(columns.iter().map(Column::to_field).collect::<Vec<_>>().iter(), key)
        };
        match kind {
            Some(ObjectKind::Pipeline) => {
                json_result(&describe_pipeline(self.lake, all, &text).await?)
            }
            Some(ObjectKind::MaterializedView | ObjectKind::Assertion) => {
                self.describe_materialized_view(name).await
            }
            Some(
                kind @ (ObjectKind::Catalog
                | ObjectKind::Connection
                | ObjectKind::Function
                | ObjectKind::Override),
            ) => self.show_create(kind, name).await,
            _ if kind == Some(ObjectKind::Source) || all.sources.contains_key(&text) => {
                let source = all.source(&text)?;
                declared(&source.columns, &source.primary_key)
            }
            None if all.pipelines.contains_key(&text) && self.columns_of(name).await.is_err() => {
                json_result(&describe_pipeline(self.lake, all, &text).await?)
            }
            _ => self.columns_of(name).await,
        }
    }

    /// A sink's name stands for its table.
    async fn columns_of(&self, name: &Name) -> Result<Rows> {
        let table =
            match self.definitions.sinks.get(&name.last).filter(|_| name.qualifiers.is_empty()) {
                Some(sink) => sink.target.table().clone(),
                None => self.definitions.resolve(self.scope, &name.parts())?,
            };
        let relation = self.engine().relation(&table).await?;
        column_rows(relation.schema.fields().iter().map(AsRef::as_ref), &relation.key)
    }

    async fn describe_materialized_view(&self, name: &Name) -> Result<Rows> {
        let view =
            materialized_view(self.definitions, self.scope, name).map_err(|error| error.error)?;
        let refresher = Refresher::new(self.lake.clone(), Arc::new(self.definitions.clone()));
        json_result(
            &serde_json::to_value(refresher.describe(&view.table).await?)
                .or_internal("cannot describe a view")?,
        )
    }

    pub async fn show_create(&self, kind: ObjectKind, name: &Name) -> Result<Rows> {
        let (all, text) = (self.definitions, name.to_string());
        if let Some(statement) =
            all.show_create(kind, &text).filter(|_| kind == ObjectKind::Override)
        {
            return documents(["statement"], [[statement]]);
        }
        let table = all.resolve(self.scope, &name.parts())?;
        let qualified = table.to_string();
        let candidates = match kind {
            ObjectKind::Table => {
                vec![
                    (ObjectKind::Source, &text),
                    (kind, &text),
                    (kind, &qualified),
                    (ObjectKind::MaterializedView, &qualified),
                ]
            }
            ObjectKind::View | ObjectKind::MaterializedView | ObjectKind::Assertion => {
                vec![(ObjectKind::View, &qualified), (ObjectKind::MaterializedView, &qualified)]
            }
            _ => vec![(kind, &text)],
        };
        let is_undeclared =
            |name: &String| all.sinks.get(name).is_some_and(|sink| sink.is_undeclared());
        let mut declared = candidates.into_iter().filter(|(_, name)| !is_undeclared(name));
        if let Some(statement) = declared.find_map(|(kind, name)| all.show_create(kind, name)) {
            return documents(["statement"], [[statement]]);
        }
        match kind {
            ObjectKind::Table => self.show_stored_table(&table).await,
            ObjectKind::View if table.name.name.ends_with(LIVE_SUFFIX) => {
                self.show_live_view(&table).await
            }
            _ => {
                let hint = did_you_mean(&text, all.names(kind));
                Err(Error::not_found(format_args!("there is no {kind} named '{text}'.{hint}")))
            }
        }
    }

    async fn show_stored_table(&self, table: &TableRef) -> Result<Rows> {
        let relation = self.engine().relation(table).await?;
        let column = |field: &Arc<Field>| {
            let required = if field.is_nullable() { "" } else { " NOT NULL" };
            format!("{} {}{required}", quote_identifier(field.name()), column_type(field))
        };
        let key: Vec<String> = relation.key.iter().map(|name| quote_identifier(name)).collect();
        let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", ")));
        let lines: Vec<String> = relation.schema.fields().iter().map(column).chain(key).collect();
        documents(
            ["statement"],
            [[format!("CREATE TABLE {} (\n  {}\n)", table.to_sql(), lines.join(",\n  "))]],
        )
    }

    /// One row for each engine.
    async fn show_live_view(&self, view: &TableRef) -> Result<Rows> {
        let lake = self.definitions.lake_for(self.lake, view.catalog.as_deref()).await?;
        let mut name = view.name.clone();
        name.name.truncate(name.name.len() - LIVE_SUFFIX.len());
        let keyed = lake.table(&name).await?.filter(|table| table.kind() == TableKind::Keyed);
        let keyed = keyed.ok_or_else(|| {
            Error::not_found(format_args!("there is no keyed table {name}, so no view {view}."))
        })?;
        let live = Live::open(keyed).await?;
        let row = |dialect: Dialect| {
            let name = format!(
                "{}.{}",
                dialect.quote(&view.name.namespace),
                dialect.quote(&view.name.name)
            );
            Ok([
                dialect.name().to_owned(),
                format!("CREATE OR REPLACE VIEW {name} AS\n{}", live.sql(dialect, None)?),
            ])
        };
        documents(
            ["dialect", "statement"],
            Dialect::ALL.into_iter().map(row).collect::<Result<Vec<_>>>()?,
        )
    }
}
