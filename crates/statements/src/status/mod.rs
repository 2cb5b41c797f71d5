//! How each pipeline, table and view is doing. One that cannot be read reports why, and hides no other.

mod pipelines;
mod survey;
mod tables;

use std::time::Duration;

use frazil_base::Result;
use frazil_definitions::{Definitions, Job, RunReport};
use frazil_lake::Lake;
use futures::FutureExt;
use serde::Serialize;

use crate::view_inputs::{AnyView, all_views, inputs};
pub use pipelines::{Health, PipelineStatus};
pub(crate) use survey::in_order;
pub use survey::{Failure, StatusOptions};
pub use tables::TableStatus;

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub now_ms: i64,
    pub pipelines: Vec<PipelineStatus>,
    pub tables: Vec<TableStatus>,
    pub views: Vec<ViewStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ViewStatus {
    pub name: String,
    pub materialized: bool,
    pub query: String,
    pub inputs: Vec<String>,
    pub schedule: Option<String>,
    pub last_refresh_ms: Option<i64>,
    pub last_error: Option<Failure>,
    pub notes: Vec<String>,
}

pub async fn status(
    lake: &Lake,
    definitions: &Definitions,
    options: &StatusOptions,
) -> Result<Status> {
    let views =
        all_views(definitions).map(|view| view_status(lake, definitions, view).boxed()).collect();
    let (pipelines, tables, mut views) = futures::join!(
        pipelines::all(lake, definitions, options),
        tables::all(lake, definitions),
        in_order(views),
    );
    let (pipelines, tables) = (pipelines?, tables?);
    for view in views.iter_mut().filter(|view| view.last_refresh_ms.is_some()) {
        // A report is only accurate to a minute.
        let table = tables.iter().find(|table| table.name == view.name);
        view.last_refresh_ms = view.last_refresh_ms.max(table.and_then(|it| it.last_commit_ms));
    }
    Ok(Status { now_ms: lake.env().now_ms(), pipelines, tables, views })
}

async fn view_status(lake: &Lake, all: &Definitions, view: AnyView<'_>) -> ViewStatus {
    let schedule = all.materialized_view(view.table).map(|view| view.schedule.to_string());
    let report = match schedule {
        Some(_) => RunReport::load(lake, &Job::Refresh(view.table.clone())).await,
        None => Ok(RunReport::default()),
    };
    let unreadable = report.as_ref().err().map(|error| Failure::now(lake, error));
    let report = report.unwrap_or_default();
    let inputs = inputs(all, view.query, view.scope).unwrap_or_default();
    ViewStatus {
        name: view.table.to_string(),
        materialized: schedule.is_some(),
        query: view.query.to_owned(),
        inputs: inputs.iter().map(ToString::to_string).collect(),
        schedule,
        last_refresh_ms: report.last_success_ms,
        last_error: unreadable.or(report.last_error.map(Failure::from)),
        notes: report.notes.into_values().collect(),
    }
}

impl Status {
    /// What a monitor should raise an alarm for. A stopped pipeline is none.
    pub fn problems(&self, max_lag: Option<Duration>, max_letter_age: Duration) -> Vec<String> {
        let old = |it: &PipelineStatus| it.old_dead_letters(self.now_ms, max_letter_age);
        let failed = |kind: &str, name: &str, failure: &Option<Failure>| {
            failure.as_ref().map(|failure| format!("{kind} {name} is failing: {}", failure.message))
        };
        (self.pipelines.iter().filter_map(|pipeline| pipeline.problem(self.now_ms, max_lag)))
            .chain(self.pipelines.iter().filter_map(old))
            .chain(self.tables.iter().filter_map(|it| failed("table", &it.name, &it.last_error)))
            .chain(self.pipelines.iter().flat_map(|it| it.faults.clone()))
            .chain(self.tables.iter().filter_map(|it| it.fault.clone()))
            .chain(self.views.iter().filter_map(|it| failed("view", &it.name, &it.last_error)))
            .collect()
    }
}
