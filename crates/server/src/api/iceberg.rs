//! A read-only Iceberg REST catalog over the lake's catalogs. `warehouse` chooses a named one.
//!
//! It hands out metadata and never credentials: an engine reads the files with its own.

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64_simd::URL_SAFE_NO_PAD;
use frazil_base::{Error, Result};
use frazil_keyed::Live;
use frazil_lake::catalog::{PublishedView, TableName};
use frazil_lake::columns::{CHANGELOG_SUFFIX, LIVE_SUFFIX};
use frazil_lake::{Lake, Table, TableKind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Answer, ApiError, Path, Query};
use super::state::Api;

const ENDPOINTS: [&str; 9] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "GET /v1/{prefix}/namespaces/{namespace}/views",
    "GET /v1/{prefix}/namespaces/{namespace}/views/{view}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/views/{view}",
];

/// The prefix is a catalog's name in base64, which no client re-encodes. The default has none.
#[derive(Deserialize)]
struct Address {
    prefix: Option<String>,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    warehouse: Option<String>,
    parent: Option<String>,
    page_token: Option<String>,
    page_size: Option<usize>,
}

pub(super) fn routes() -> Router<Api> {
    let namespaces = Router::new()
        .route("/", get(list_namespaces))
        .route("/{namespace}", get(load_namespace))
        .route("/{namespace}/tables", get(list_tables))
        .route("/{namespace}/tables/{name}", get(load_table))
        // Older clients report every scan, and log a refusal as a failure.
        .route("/{namespace}/tables/{name}/metrics", post(StatusCode::NO_CONTENT))
        .route("/{namespace}/views", get(list_views))
        .route("/{namespace}/views/{name}", get(load_view));
    Router::new()
        .route("/config", get(config))
        .nest("/namespaces", namespaces.clone())
        .nest("/{prefix}/namespaces", namespaces)
        .method_not_allowed_fallback(unsupported)
        .fallback(unsupported)
}

/// Gives every error under `/iceberg` the shape that Iceberg's clients expect.
pub(super) async fn restate_errors(request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    let Some(error) = response.extensions().get::<ApiError>() else { return response };
    let exception = match error.status {
        _ if error.kind.ends_with("Exception") => error.kind,
        StatusCode::BAD_REQUEST => "BadRequestException",
        StatusCode::UNAUTHORIZED => "NotAuthorizedException",
        StatusCode::FORBIDDEN => "ForbiddenException",
        StatusCode::NOT_FOUND => "NotFoundException",
        StatusCode::SERVICE_UNAVAILABLE => "ServiceUnavailableException",
        _ => "ServiceFailureException",
    };
    let model =
        json!({ "message": error.message, "type": exception, "code": error.status.as_u16() });
    (error.status, Json(json!({ "error": model }))).into_response()
}

async fn unsupported(method: Method) -> ApiError {
    match method.is_safe() {
        true => Error::not_found("this catalog has no such route").into(),
        false => {
            Error::denied("this catalog is read-only. Write through the lake's own catalog.").into()
        }
    }
}

async fn config(
    State(api): State<Api>,
    Query(parameters): Query<Parameters>,
) -> Answer<Json<Value>> {
    let catalog = match parameters.warehouse.filter(|name| !name.is_empty()) {
        Some(name) => api.definitions().await?.resolve_catalog(&name)?,
        None => None,
    };
    let overrides = catalog.map_or_else(
        || json!({}),
        |name| json!({ "prefix": URL_SAFE_NO_PAD.encode_to_string(name) }),
    );
    Ok(Json(json!({ "defaults": {}, "overrides": overrides, "endpoints": ENDPOINTS })))
}

impl Address {
    async fn lake(&self, api: &Api) -> Result<Lake> {
        let Some(prefix) = &self.prefix else { return Ok(api.lake.clone()) };
        let name = URL_SAFE_NO_PAD.decode_to_vec(prefix).unwrap_or_default();
        api.definitions().await?.lake_for(&api.lake, Some(&String::from_utf8_lossy(&name))).await
    }

    async fn tables(&self, lake: &Lake) -> Answer<Vec<String>> {
        let catalog = lake.catalog();
        let tables = catalog.list_tables(&self.namespace).await?;
        if tables.is_empty() && !catalog.list_namespaces().await?.contains(&self.namespace) {
            return Err(missing("NoSuchNamespaceException", "namespace", &self.namespace));
        }
        Ok(tables.into_iter().map(|table| table.name).collect())
    }

    fn identifiers(&self, names: Vec<String>, parameters: &Parameters) -> Json<Value> {
        let identifier = |name| json!({ "namespace": [&self.namespace], "name": name });
        page("identifiers", names, parameters, identifier)
    }
}

fn missing(exception: &'static str, what: &str, name: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, exception, format!("{what} {name} does not exist"))
}

/// The token is the last name sent, so that names added meanwhile shift nothing.
fn page(
    member: &str,
    mut names: Vec<String>,
    parameters: &Parameters,
    describe: impl Fn(String) -> Value,
) -> Json<Value> {
    names.sort_unstable();
    names.retain(|name| Some(name) > parameters.page_token.as_ref());
    let size = parameters.page_size.unwrap_or(usize::MAX).max(1);
    let token = (names.len() > size).then(|| names[size - 1].clone());
    let entries: Vec<_> = names.into_iter().take(size).map(describe).collect();
    Json(json!({ member: entries, "next-page-token": token }))
}

async fn list_namespaces(
    State(api): State<Api>,
    Path(address): Path<Address>,
    Query(parameters): Query<Parameters>,
) -> Answer<Json<Value>> {
    let mut names = address.lake(&api).await?.user_namespaces().await?;
    // Namespaces have one level.
    if let Some(parent) = parameters.parent.as_ref().filter(|parent| !parent.is_empty()) {
        if !names.contains(parent) {
            return Err(missing("NoSuchNamespaceException", "namespace", parent));
        }
        names.clear();
    }
    Ok(page("namespaces", names, &parameters, |name| json!([name])))
}

/// A HEAD asks only whether something exists.
fn found(method: &Method, body: Value) -> Response {
    match *method {
        Method::HEAD => StatusCode::NO_CONTENT.into_response(),
        _ => Json(body).into_response(),
    }
}

async fn load_namespace(
    State(api): State<Api>,
    method: Method,
    Path(address): Path<Address>,
) -> Answer<Response> {
    address.tables(&address.lake(&api).await?).await?;
    Ok(found(&method, json!({ "namespace": [address.namespace], "properties": {} })))
}

async fn list_tables(
    State(api): State<Api>,
    Path(address): Path<Address>,
    Query(parameters): Query<Parameters>,
) -> Answer<Json<Value>> {
    let names = address.tables(&address.lake(&api).await?).await?;
    Ok(address.identifiers(names, &parameters))
}

async fn load_table(
    State(api): State<Api>,
    method: Method,
    Path(address): Path<Address>,
) -> Answer<Response> {
    let name = TableName::new(&address.namespace, &address.name);
    let table = address.lake(&api).await?.catalog().load_table(&name).await?;
    let table = table.ok_or_else(|| missing("NoSuchTableException", "table", &name))?;
    let (location, metadata) = (table.metadata_location, table.metadata);
    Ok(found(&method, json!({ "metadata-location": location, "metadata": metadata, "config": {} })))
}

async fn list_views(
    State(api): State<Api>,
    Path(address): Path<Address>,
    Query(parameters): Query<Parameters>,
) -> Answer<Json<Value>> {
    let tables = address.tables(&address.lake(&api).await?).await?;
    let has = |name: &str, suffix: &str| tables.contains(&format!("{name}{suffix}"));
    let keyed = tables.iter().filter(|name| has(name, CHANGELOG_SUFFIX) && !has(name, LIVE_SUFFIX));
    Ok(address.identifiers(keyed.map(|name| format!("{name}{LIVE_SUFFIX}")).collect(), &parameters))
}

async fn load_view(
    State(api): State<Api>,
    method: Method,
    Path(address): Path<Address>,
) -> Answer<Response> {
    let lake = address.lake(&api).await?;
    let table = match address.name.strip_suffix(LIVE_SUFFIX) {
        Some(keyed) => lake.table(&TableName::new(&address.namespace, keyed)).await?,
        None => None,
    };
    let table = table.filter(|table| table.kind() == TableKind::Keyed);
    let table = table.ok_or_else(|| missing("NoSuchViewException", "view", &address.name))?;
    let view = Live::open(table.clone()).await?.published()?;
    Ok(found(&method, view_result(&table, &view)))
}

/// The view is made for each request, so it has one version, and no file at its location.
fn view_result(table: &Table, view: &PublishedView) -> Value {
    let location = format!("{}{LIVE_SUFFIX}", table.metadata().location().trim_end_matches('/'));
    let time_ms = table.metadata().last_updated_ms();
    let representation =
        |(dialect, sql): &_| json!({ "type": "sql", "sql": sql, "dialect": dialect });
    json!({
        "metadata-location": format!("{location}/metadata/view.metadata.json"),
        "metadata": {
            "view-uuid": uuid::Uuid::from_u128(table.uuid().as_u128() ^ 1),
            "format-version": 1,
            "location": location,
            "current-version-id": 1,
            "versions": [{
                "version-id": 1,
                "timestamp-ms": time_ms,
                "schema-id": view.schema.schema_id(),
                "summary": { "engine-name": "frazil" },
                "default-namespace": [&table.name().namespace],
                "representations": view.sql.iter().map(representation).collect::<Vec<_>>(),
            }],
            "version-log": [{ "version-id": 1, "timestamp-ms": time_ms }],
            "schemas": [view.schema],
            "properties": {},
        },
        "config": {},
    })
}
