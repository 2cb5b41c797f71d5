//! The routes of `openapi.json`. `serve` and the API function run the same router.

mod console;
mod dashboards;
mod dead_letters;
mod error;
mod export;
mod graph;
mod guard;
mod iceberg;
mod metrics;
mod pipelines;
mod rows;
mod sql;
mod state;
mod streams;
mod tables;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, OriginalUri, Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use frazil_lake::Lake;
use serde_json::{Value, json};

use self::error::{Answer, ApiError, Text};
pub use self::guard::Access;
pub(crate) use self::state::Api;
pub use self::state::Limits;
use crate::workers::{Call, LakeAddress, Pool, Priority};

const OPENAPI: &str = include_str!("../../openapi.json");
const MAX_BODY_BYTES: usize = 1 << 20;

/// Requests run in workers, which open the lake at `address`. With none they run in this process,
/// where no limit interrupts a computation.
pub fn router(lake: Lake, address: Option<LakeAddress>, access: Access, limits: Limits) -> Router {
    front(Api::new(lake, limits, false), address, access)
}

/// What a worker answers.
pub(crate) fn handlers(api: Api) -> Router {
    let routes = light_routes().merge(reading_routes());
    Router::new()
        .nest("/v1", routes.method_not_allowed_fallback(error::wrong_method))
        .route("/metrics", get(metrics::scrape))
        .route(export::SPOOL_ROUTE, post(export::spool))
        .with_state(api)
}

pub(crate) fn pool(api: Api, address: Option<LakeAddress>, priority: Priority) -> Arc<Pool> {
    Arc::new(match address {
        Some(address) => Pool::of_processes(address, api.limits, api.is_served, priority),
        None => Pool::in_this_process(api.limits, handlers(api.clone())),
    })
}

/// Guards and counts requests, and hands those that can take long to the workers.
pub(crate) fn front(api: Api, address: Option<LakeAddress>, access: Access) -> Router {
    let (access, requests) = (Arc::new(access), Arc::new(metrics::Requests::default()));
    let authorized = from_fn_with_state(access.clone(), guard::authorized);
    let [light, heavy] = [Priority::Normal, Priority::Low]
        .map(|priority| pool(api.clone(), address.clone(), priority));
    let csv = post(export::download).fallback(error::wrong_method).with_state(heavy.clone());
    let [light, heavy] = [light, heavy].map(|workers| from_fn_with_state(workers, delegate));
    let v1 = light_routes().route_layer(light.clone()).merge(reading_routes().route_layer(heavy));
    let mut guarded = Router::new().nest("/v1", v1.route("/sql/csv", csv));
    if api.is_served {
        let counts = from_fn_with_state(requests.clone(), metrics::add_counts);
        guarded = guarded.route("/metrics", get(metrics::scrape).layer(light).layer(counts));
    }
    let catalog =
        iceberg::routes().layer(authorized.clone()).layer(from_fn(iceberg::restate_errors));
    guarded
        .route_layer(authorized)
        .nest("/iceberg/v1", catalog)
        .route("/health", get(health))
        .route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], OPENAPI)))
        .fallback(console::file)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(api.clone(), limit_time))
        .layer(from_fn_with_state(access, guard::same_site))
        .layer(from_fn_with_state(requests, metrics::count))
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
        .route("/pipelines/{pipeline}/verify", post(pipelines::verify))
        .route("/views/{view}/refresh", post(tables::refresh))
        .route("/tables/{table}/compact", post(tables::compact))
        .route("/tables/{table}/tail", get(streams::tail))
        .route("/tables/{table}/history", get(streams::history))
        .route("/tables/{table}/changes", get(streams::changes))
}

async fn health() -> Json<Value> {
    Json(json!({ "status": "ok", "version": env!("CARGO_PKG_VERSION") }))
}

/// The body has arrived whole before the request waits for its turn, so a slow client holds none.
async fn delegate(
    State(pool): State<Arc<Pool>>,
    method: Method,
    OriginalUri(uri): OriginalUri,
    Text(body): Text,
    _: Next,
) -> Answer<Response> {
    let call = Call { method: method.to_string(), uri: uri.to_string(), body };
    Ok(pool.answer(call).await?.into_response()?)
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
