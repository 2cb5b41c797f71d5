//! `POST /v1/sql`. Every statement that comes over HTTP runs in a restricted session.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use frazil_definitions::syntax::{self, Read, parse_script};
use frazil_definitions::{Change, Scope, ScriptResult};
use frazil_statements::{Output, Session};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::error::{ApiError, Body};
use super::rows::{MAX_ROWS, Rows};
use super::state::Api;

const DEFAULT_ROWS: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SqlRequest {
    sql: String,
    max_rows: Option<usize>,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    dry_run: bool,
    catalog: Option<String>,
    namespace: Option<String>,
}

#[derive(Serialize)]
pub(super) struct SqlResponse {
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ApiError>,
    results: Vec<StatementResult>,
    #[serde(flatten)]
    scope: Scope,
}

#[derive(Serialize)]
struct StatementResult {
    message: Option<String>,
    #[serde(flatten)]
    rows: Rows,
    elapsed_ms: u64,
    query: Option<ScopedQuery>,
}

/// What asks for a result again, without the rest of its script.
#[derive(Serialize)]
struct ScopedQuery {
    sql: String,
    #[serde(flatten)]
    scope: Scope,
}

pub(super) async fn run(
    State(api): State<Api>,
    Body(request): Body<SqlRequest>,
) -> (StatusCode, Json<SqlResponse>) {
    let namespace = request.namespace.unwrap_or_else(|| Scope::default().namespace);
    let mut session = api.session().with_scope(Scope { catalog: request.catalog, namespace });
    if request.read_only {
        session = session.read_only();
    }
    if request.dry_run {
        session = session.dry_run();
    }
    let max_rows = request.max_rows.unwrap_or(DEFAULT_ROWS).min(MAX_ROWS);
    let mut results = Vec::new();
    let outcome = run_script(&api, &mut session, &request.sql, max_rows, &mut results).await;
    let error = outcome.err().map(ApiError::from);
    let status = error.as_ref().map_or(StatusCode::OK, |error| error.status);
    (status, Json(SqlResponse { error, results, scope: session.scope().clone() }))
}

async fn run_script(
    api: &Api,
    session: &mut Session,
    sql: &str,
    max_rows: usize,
    results: &mut Vec<StatementResult>,
) -> ScriptResult<()> {
    let (mut started, mut bytes_left) = (Instant::now(), api.limits.result_bytes);
    let mut script = session.start(sql).await?;
    let mut reads = texts_of_reads(sql)?.into_iter();
    while let Some(output) = script.next().await? {
        let text = if matches!(output, Output::Rows(_)) { reads.next().flatten() } else { None };
        let query = text.map(|sql| ScopedQuery { sql, scope: script.scope().clone() });
        let (message, rows) = match output {
            Output::Change(change) => (Some(with_warnings(&change)), Rows::default()),
            Output::Message(message) => (Some(message), Rows::default()),
            Output::Rows(rows) => (None, Rows::collect(rows, max_rows, &mut bytes_left).await?),
        };
        let elapsed_ms = started.elapsed().as_millis() as u64;
        results.push(StatementResult { message, rows, elapsed_ms, query });
        started = Instant::now();
    }
    Ok(())
}

/// One for each statement that gives rows: its text if it is a query.
fn texts_of_reads(sql: &str) -> ScriptResult<Vec<Option<String>>> {
    let texts = parse_script(sql)?.into_iter().filter_map(|statement| match statement.body {
        syntax::Body::Read(Read::Query(query)) => Some(Some(query.text)),
        syntax::Body::Read(_) => Some(None),
        _ => None,
    });
    Ok(texts.collect())
}

pub(super) fn with_warnings(change: &Change) -> String {
    let warnings = change.warnings.iter().map(|warning| format!("\nWarning: {warning}"));
    std::iter::once(change.to_string()).chain(warnings).collect()
}
