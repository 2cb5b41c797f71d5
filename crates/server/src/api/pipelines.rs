//! `/v1/status`, `/v1/views` and `/v1/pipelines`. Each change is one statement, so it is checked
//! and restricted as any other.

use axum::Json;
use axum::extract::State;
use frazil_base::Error;
use frazil_definitions::syntax::{self, Statement, parse_script};
use frazil_definitions::{LineColumn, ScriptError};
use frazil_ingest::{Ingestor, Verified};
use frazil_statements::{Status, describe_pipeline};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Answer, Body, Path, Query};
use super::sql::with_warnings;
use super::state::{Api, message, quoted};

const KEYS_SHOWN: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewPipeline {
    name: String,
    sql: String,
    #[serde(default)]
    paused: bool,
}

#[derive(Deserialize)]
pub(super) struct StatusQuery {
    lag: Option<bool>,
}

pub(super) async fn status(
    State(api): State<Api>,
    Query(StatusQuery { lag }): Query<StatusQuery>,
) -> Answer<Json<Status>> {
    Ok(Json(match lag {
        Some(false) => api.status_with(None).await?,
        _ => api.status().await?,
    }))
}

pub(super) async fn list(State(api): State<Api>) -> Answer<Json<Value>> {
    Ok(Json(json!({ "pipelines": api.status().await?.pipelines })))
}

pub(super) async fn views(State(api): State<Api>) -> Answer<Json<Value>> {
    Ok(Json(json!({ "views": api.status_with(None).await?.views })))
}

pub(super) async fn describe(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    Ok(Json(describe_pipeline(&api.lake, &*api.definitions().await?, &name).await?))
}

/// Compares a database's tables with their mirrors, and changes nothing.
pub(super) async fn verify(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    let ingestor = Ingestor::open(&api.lake, &*api.definitions().await?, &name).await?;
    let described = |it: Verified| {
        let shown = &it.differing[..it.differing.len().min(KEYS_SHOWN)];
        json!({
            "table": it.table.to_string(), "source": it.source, "rows": it.rows, "key": it.key,
            "differing": it.differing.len(), "is_cut_short": it.is_cut_short, "keys": shown,
            "changing": it.changing,
        })
    };
    Ok(Json(
        json!({ "tables": Vec::from_iter(ingestor.verify(&[]).await?.into_iter().map(described)) }),
    ))
}

pub(super) async fn create(
    State(api): State<Api>,
    Body(NewPipeline { name, sql, paused }): Body<NewPipeline>,
) -> Answer<Json<Value>> {
    if !matches!(parse_script(&sql)?[..], [Statement { body: syntax::Body::Define(_), .. }]) {
        return Err(Error::invalid("`sql` must be one INSERT INTO … SELECT … statement.").into());
    }
    let paused = if paused { " PAUSED" } else { "" };
    let head = format!("CREATE OR REPLACE STREAMING PIPELINE {}{paused} AS", quoted(&name));
    define(&api, &head, &sql).await
}

pub(super) async fn start(State(api): State<Api>, Path(name): Path<String>) -> Answer<Json<Value>> {
    define(&api, &format!("START PIPELINE {}", quoted(&name)), "").await
}

pub(super) async fn stop(State(api): State<Api>, Path(name): Path<String>) -> Answer<Json<Value>> {
    define(&api, &format!("STOP PIPELINE {}", quoted(&name)), "").await
}

pub(super) async fn delete(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    define(&api, &format!("DROP PIPELINE IF EXISTS {}", quoted(&name)), "").await
}

/// An error has a place only if it is in `clients_sql`, which follows `head`.
async fn define(api: &Api, head: &str, clients_sql: &str) -> Answer<Json<Value>> {
    let head_lines = head.lines().count() as u64;
    let in_clients_sql = |ScriptError { error, place }| {
        let place = place.filter(|place: &LineColumn| place.line > head_lines);
        let place = place.map(|place| LineColumn { line: place.line - head_lines, ..place });
        ScriptError { error, place }
    };
    let statement = format!("{head}\n{clients_sql}");
    let changes = api.session().run(&statement).await.map_err(in_clients_sql)?;
    Ok(message(changes.iter().map(with_warnings).collect::<Vec<_>>().join("\n")))
}
