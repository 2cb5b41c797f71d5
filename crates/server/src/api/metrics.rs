//! `/metrics` in Prometheus's text format.
//!
//! All but the request counts are read from the lake, so they cover every process that works on it.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use frazil_base::Context;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::error::Answer;
use super::state::Api;

/// Counts by route and status. Routes are patterns, so that clients cannot add series.
#[derive(Default)]
pub(super) struct Requests(Mutex<BTreeMap<(String, u16), u64>>);

enum Reading {
    Number,
    /// A time in milliseconds, given in seconds.
    Seconds,
    IsSet,
    Equals(&'static str),
}

/// A name, the member of the status that it reads and how, and its help text.
type Metric = (&'static str, &'static str, Reading, &'static str);

const PIPELINES: &[Metric] = &[
    ("records_total", "records", Reading::Number, "Records consumed."),
    ("lag_records", "lag_records", Reading::Number, "Records that wait in the source."),
    ("slot_held_bytes", "slot_held_bytes", Reading::Number, "Log that a database keeps for it."),
    ("dead_letters", "dead_letters", Reading::Number, "Dead letters that wait."),
    ("running", "state", Reading::Equals("running"), "0 after STOP PIPELINE."),
    ("failing", "last_error", Reading::IsSet, "1 if the last run failed."),
    ("last_commit_timestamp_seconds", "last_commit_ms", Reading::Seconds, "The last commit."),
];

/// Of each table of a pipeline.
const INPUTS: &[Metric] = &[
    ("lag_records", "lag_records", Reading::Number, "Records that wait for this table."),
    ("failing", "last_error", Reading::IsSet, "1 if the last run failed for this table."),
];
const TABLES: &[Metric] = &[
    ("rows", "rows", Reading::Number, "Rows."),
    ("files", "files", Reading::Number, "Data files."),
    ("bytes", "bytes", Reading::Number, "Size of the files."),
    ("unmerged_changes", "unmerged_changes", Reading::Number, "Changes that wait for a merge."),
    ("failing", "last_error", Reading::IsSet, "1 if the last compaction failed."),
    ("last_commit_timestamp_seconds", "last_commit_ms", Reading::Seconds, "The last commit."),
];

const VIEWS: &[Metric] = &[
    ("failing", "last_error", Reading::IsSet, "1 if the last refresh or check failed."),
    ("last_refresh_timestamp_seconds", "last_refresh_ms", Reading::Seconds, "The last refresh."),
];

pub(super) async fn count(
    State(requests): State<Arc<Requests>>,
    request: Request,
    next: Next,
) -> Response {
    let route = request.extensions().get::<MatchedPath>();
    let route = route.map_or("other", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    *requests.0.lock().entry((route, response.status().as_u16())).or_default() += 1;
    response
}

/// The rest of the page comes from a worker, which counts nothing.
pub(super) async fn add_counts(
    State(requests): State<Arc<Requests>>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let (mut head, body) = next.run(request).await.into_parts();
    if !head.status.is_success() {
        return Ok(Response::from_parts(head, body));
    }
    let of_lake = to_bytes(body, usize::MAX).await.or_internal("cannot read the metrics")?;
    let mut page = Page::default();
    page.begin("frazil_http_requests_total".into(), "Requests that this process answered.");
    for ((route, status), count) in requests.0.lock().iter() {
        page.sample(&[("route", route), ("status", &status.to_string())], count);
    }
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, Body::from([&of_lake[..], page.text.as_bytes()].concat())))
}

pub(super) async fn scrape(State(api): State<Api>) -> Answer<Response> {
    let status = json!(api.status().await?);
    let mut page = Page::default();
    for (subject, metrics) in [("pipeline", PIPELINES), ("table", TABLES), ("view", VIEWS)] {
        let items = status[format!("{subject}s")].as_array().map_or(&[][..], Vec::as_slice);
        for (name, member, reading, help) in metrics {
            page.begin(format!("frazil_{subject}_{name}"), help);
            for item in items {
                if let Some(value) = reading.of(&item[member]) {
                    page.sample(&[(subject, item["name"].as_str().unwrap_or_default())], value);
                }
            }
        }
    }
    for (name, member, reading, help) in INPUTS {
        page.begin(format!("frazil_pipeline_table_{name}"), help);
        for pipeline in status["pipelines"].as_array().into_iter().flatten() {
            for table in pipeline["tables"].as_array().into_iter().flatten() {
                let names = [("pipeline", &pipeline["name"]), ("table", &table["table"])];
                let labels = names.map(|(label, name)| (label, name.as_str().unwrap_or_default()));
                reading
                    .of(&table[member])
                    .into_iter()
                    .for_each(|value| page.sample(&labels, value));
            }
        }
    }
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.text).into_response())
}

impl Reading {
    fn of(&self, value: &Value) -> Option<f64> {
        match self {
            Self::Number => value.as_f64(),
            Self::Seconds => value.as_f64().map(|ms| ms / 1000.0),
            Self::IsSet => Some(u8::from(!value.is_null()).into()),
            Self::Equals(text) => Some(u8::from(value == text).into()),
        }
    }
}

#[derive(Default)]
struct Page {
    text: String,
    metric: String,
}

impl Page {
    fn begin(&mut self, metric: String, help: &str) {
        let kind = if metric.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.text, "# HELP {metric} {help}\n# TYPE {metric} {kind}");
        self.metric = metric;
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let label = |(name, text): &(&str, &str)| {
            let text = text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            format!("{name}=\"{text}\"")
        };
        let labels = labels.iter().map(label).collect::<Vec<_>>().join(",");
        let _ = writeln!(self.text, "{}{{{labels}}} {value}", self.metric);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_label() {
        let mut page = Page { metric: "m".into(), ..Page::default() };
        page.sample(&[("table", "a\"} 1\nb\\")], 2);
        assert_eq!(page.text, "m{table=\"a\\\"} 1\\nb\\\\\"} 2\n");
    }
}
