//! The routes of `openapi.json`. `serve` and the API function run the same router.

mod console;
mod dashboards;
mod dead_letters;
mod error;
mod graph;
mod guard;
mod iceberg;
mod metrics;
mod pipelines;
mod rows;
mod sql;
mod streams;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use frazil_base::{Deadline, Result};
use frazil_definitions::{Definitions, Scope, TableRef};
use frazil_lake::{Lake, Table};
use frazil_query::QueryEngine;
use frazil_statements::{Session, Status, StatusOptions};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use self::error::{Answer, ApiError};
pub use self::guard::Access;

const OPENAPI: &str = include_str!("../../openapi.json");
/// A broker that is down must not hold up a page that refreshes itself.
const BROKER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For a whole request, with any wait for its turn.
    pub time: Duration,
    /// For each request that reads rows.
    pub memory_bytes: usize,
    /// How many of those run at once.
    pub readers: usize,
    /// For the rows of one response. Lambda allows 6 MB, after escaping them once more.
    pub result_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            time: Duration::from_secs(60),
            memory_bytes: 256 << 20,
            readers: 4,
            result_bytes: 2 << 20,
        }
    }
}

#[derive(Clone)]
struct Api {
    lake: Lake,
    limits: Limits,
    is_served: bool,
    readers: Arc<Semaphore>,
    definitions: Arc<Mutex<Arc<Definitions>>>,
}

pub fn router(lake: Lake, access: Access, limits: Limits) -> Router {
    assemble(Router::new(), Api::new(lake, limits), access)
}

/// For a process that runs the pipelines, and lasts long enough for counters to mean something.
pub(crate) fn serving_router(lake: Lake, access: Access) -> Router {
    let requests = Arc::new(metrics::Requests::default());
    let scrape = get(metrics::scrape).layer(axum::Extension(requests.clone()));
    let api = Api { is_served: true, ..Api::new(lake, Limits::default()) };
    let router = assemble(Router::new().route("/metrics", scrape), api, access);
    router.layer(from_fn_with_state(requests, metrics::count))
}

fn assemble(extra: Router<Api>, api: Api, access: Access) -> Router {
    let access = Arc::new(access);
    let authorized = from_fn_with_state(access.clone(), guard::authorized);
    let reading = reading_routes().route_layer(from_fn_with_state(api.clone(), take_turn));
    let catalog =
        iceberg::routes().layer(authorized.clone()).layer(from_fn(iceberg::restate_errors));
    Router::new()
        .nest("/v1", light_routes().merge(reading).method_not_allowed_fallback(error::wrong_method))
        .merge(extra)
        .route_layer(authorized)
        .nest("/iceberg/v1", catalog)
        .route("/health", get(health))
        .route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], OPENAPI)))
        .fallback(console::file)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(api.clone(), limit_time))
        .layer(from_fn_with_state(access, guard::same_site))
        .with_state(api)
}

fn light_routes() -> Router<Api> {
    Router::new()
        .route("/status", get(pipelines::status))
        .route("/graph", get(graph::graph))
        .route("/pipelines", get(pipelines::list).post(pipelines::create))
        .route("/pipelines/{pipeline}", get(pipelines::describe).delete(pipelines::delete))
        .route("/pipelines/{pipeline}/start", post(pipelines::start))
        .route("/pipelines/{pipeline}/stop", post(pipelines::stop))
        .route("/views", get(pipelines::views))
        .route("/tables", get(tables::list))
        .route("/tables/{table}", get(tables::describe))
        .route("/tables/{table}/consumers", get(streams::consumers))
        .route("/dashboards", get(dashboards::list))
        .route(
            "/dashboards/{dashboard}",
            get(dashboards::load).put(dashboards::save).delete(dashboards::delete),
        )
}

/// The routes that read rows, and so take memory.
fn reading_routes() -> Router<Api> {
    Router::new()
        .route("/sql", post(sql::run))
        .route(
            "/pipelines/{pipeline}/dead-letters",
            get(dead_letters::list).delete(dead_letters::discard),
        )
        .route("/pipelines/{pipeline}/dead-letters/replay", post(dead_letters::replay))
        .route("/views/{view}/refresh", post(tables::refresh))
        .route("/tables/{table}/compact", post(tables::compact))
        .route("/tables/{table}/tail", get(streams::tail))
        .route("/tables/{table}/history", get(streams::history))
        .route("/tables/{table}/changes", get(streams::changes))
}

async fn health() -> Json<Value> {
    Json(json!({ "status": "ok", "version": env!("CARGO_PKG_VERSION") }))
}

async fn take_turn(State(api): State<Api>, request: Request, next: Next) -> Response {
    let _turn = api.readers.acquire().await;
    next.run(request).await
}

async fn limit_time(State(api): State<Api>, request: Request, next: Next) -> Answer<Response> {
    let time = api.limits.time;
    tokio::time::timeout(time, next.run(request)).await.map_err(|_| {
        let message = format!(
            "the request took more than {time:?} and was stopped. What it had committed stays. \
             Ask for less, or use the command line, which has no time limit."
        );
        ApiError::limit(StatusCode::GATEWAY_TIMEOUT, message)
    })
}

fn message(text: impl ToString) -> Json<Value> {
    Json(json!({ "message": text.to_string() }))
}

/// Always in quotes, since a column or a table may be named like a keyword.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Api {
    fn new(lake: Lake, limits: Limits) -> Self {
        let readers = Arc::new(Semaphore::new(limits.readers));
        Self { lake, limits, is_served: false, readers, definitions: Arc::default() }
    }

    async fn status(&self) -> Result<Status> {
        self.status_with(Some(BROKER_TIMEOUT)).await
    }

    async fn status_with(&self, broker_timeout: Option<Duration>) -> Result<Status> {
        let options = StatusOptions { broker_timeout, is_served: self.is_served };
        frazil_statements::status(&self.lake, &*self.definitions().await?, &options).await
    }

    /// The newest version, for one GET while it stays the same.
    async fn definitions(&self) -> Result<Arc<Definitions>> {
        let known = self.definitions.lock().clone();
        let Some(newer) = known.newer(&self.lake).await?.map(Arc::new) else { return Ok(known) };
        *self.definitions.lock() = newer.clone();
        Ok(newer)
    }

    async fn engine(&self) -> Result<QueryEngine> {
        let engine = QueryEngine::new(self.lake.clone(), self.definitions().await?);
        Ok(engine.with_limits(self.query_limits()))
    }

    fn session(&self) -> Session {
        Session::new(self.lake.clone()).restricted().with_limits(self.query_limits())
    }

    /// Time and rows are limited for the request as a whole.
    fn query_limits(&self) -> frazil_query::Limits {
        frazil_query::Limits { memory_bytes: Some(self.limits.memory_bytes), ..Default::default() }
    }

    /// Finds a table by the name in a URL.
    async fn table(&self, name: &str) -> Result<(TableRef, Table)> {
        let definitions = self.definitions().await?;
        let name = definitions.resolve_text(&Scope::default(), name)?;
        let lake = definitions.lake_for(&self.lake, name.catalog.as_deref()).await?;
        let table = lake.existing_table(&name.name).await?;
        Ok((name, table))
    }

    /// Leaves a job the time to commit within the request.
    fn job_deadline(&self) -> Deadline {
        Deadline::after(self.limits.time / 2)
    }
}
