//! `/v1/dashboards`

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::error::{Answer, Body, Path};
use super::state::{Api, message};
use crate::dashboards::{self, Dashboard};

pub(super) async fn list(State(api): State<Api>) -> Answer<Json<Value>> {
    Ok(Json(json!({ "dashboards": dashboards::list(&api.lake).await? })))
}

pub(super) async fn load(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Answer<Json<Dashboard>> {
    Ok(Json(dashboards::load(&api.lake, &name).await?))
}

pub(super) async fn save(
    State(api): State<Api>,
    Path(name): Path<String>,
    Body(dashboard): Body<Dashboard>,
) -> Answer<Json<Dashboard>> {
    Ok(Json(dashboards::save(&api.lake, &name, dashboard).await?))
}

pub(super) async fn delete(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    dashboards::delete(&api.lake, &name).await?;
    Ok(message(format_args!("Dashboard {name} is deleted.")))
}
