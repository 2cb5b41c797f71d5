//! How each pipeline, table and view is doing. One that cannot be read reports why, and hides no other.

mod pipelines;
mod survey;
mod tables;

use std::time::Duration;

use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, Job, RunReport, did_you_mean};
use frazil_lake::Lake;
use frazil_lake::columns::{CHANGELOG_SUFFIX, LIVE_SUFFIX};
use futures::FutureExt;
use serde::Serialize;

use crate::view_inputs::{AnyView, all_views, inputs};
pub use pipelines::{Health, PipelineStatus, PipelineTable};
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
    /// For an assertion: `alarm`, or `hold` if it holds views back.
    pub assertion: Option<&'static str>,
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
        assertion: all
            .materialized_view(view.table)
            .and_then(|it| it.assertion)
            .map(|it| if it.holds_back { "hold" } else { "alarm" }),
        query: view.query.to_owned(),
        inputs: inputs.iter().map(ToString::to_string).collect(),
        schedule,
        last_refresh_ms: report.last_success_ms,
        last_error: unreadable.or(report.last_error.map(Failure::from)),
        notes: report.notes.into_values().collect(),
    }
}

impl Status {
    /// Keeps the pipelines, tables and views with these names, and what the named tables and views are
    /// made from. A table's or a view's name needs no namespace.
    pub fn narrow(&mut self, names: &[String]) -> Result<()> {
        let of_pipelines = self
            .pipelines
            .iter()
            .flat_map(|it| it.tables.iter().map(|it| &it.table).chain([&it.name]));
        let known = of_pipelines
            .chain(self.tables.iter().map(|it| &it.name))
            .chain(self.views.iter().map(|it| &it.name));
        let (known, mut wanted) = (Vec::from_iter(known), Vec::new());
        for name in names {
            let found = known.iter().filter(|it| **it == name || it.ends_with(&format!(".{name}")));
            let count = wanted.len();
            wanted.extend(found.map(|it| (*it).clone()));
            if wanted.len() == count {
                let hint = did_you_mean(name, &known);
                return Err(Error::not_found(format_args!(
                    "there is no pipeline, table or view named '{name}'.{hint}"
                )));
            }
        }
        let mut next = 0;
        while let Some(name) = wanted.get(next) {
            let inputs = self.views.iter().filter(|it| it.name == *name).flat_map(|it| &it.inputs);
            let written =
                self.pipelines.iter().filter(|it| it.name == *name).flat_map(|it| &it.tables);
            let more = inputs
                .map(|it| it.trim_end_matches(LIVE_SUFFIX))
                .chain(written.map(|it| it.table.as_str()));
            wanted.extend(Vec::from_iter(
                more.filter(|it| !wanted.iter().any(|known| known == it)).map(String::from),
            ));
            next += 1;
        }
        self.pipelines.retain_mut(|it| wanted.contains(&it.name) || it.narrow(&wanted));
        self.tables.retain(|it| {
            wanted
                .iter()
                .any(|name| [name.clone(), format!("{name}{CHANGELOG_SUFFIX}")].contains(&it.name))
        });
        self.views.retain(|it| wanted.contains(&it.name));
        Ok(())
    }

    /// What a monitor should raise an alarm for. A stopped pipeline is none.
    pub fn problems(&self, max_lag: Option<Duration>, max_letter_age: Duration) -> Vec<String> {
        let old = |it: &PipelineStatus| it.old_dead_letters(self.now_ms, max_letter_age);
        let failed = |kind: &str, name: &str, failure: &Option<Failure>| {
            failure.as_ref().map(|failure| format!("{kind} {name} is failing: {}", failure.message))
        };
        (self.pipelines.iter().flat_map(|pipeline| pipeline.problems(self.now_ms, max_lag)))
            .chain(self.pipelines.iter().filter_map(old))
            .chain(self.tables.iter().filter_map(|it| failed("table", &it.name, &it.last_error)))
            .chain(self.pipelines.iter().flat_map(|it| it.faults.clone()))
            .chain(self.tables.iter().filter_map(|it| it.fault.clone()))
            .chain(self.views.iter().filter_map(|it| match it.assertion {
                Some(_) => it.last_error.as_ref().map(|failure| failure.message.clone()),
                None => failed("view", &it.name, &it.last_error),
            }))
            .collect()
    }
}
