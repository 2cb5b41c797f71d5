//! What the last runs of a pipeline or job did. Steps write reports, and `status` reads them.
//!
//! A report is advice for people. The last writer wins, and nothing else depends on it.

use std::collections::BTreeMap;

use frazil_base::stored::Stored;
use frazil_base::{Error, ErrorKind, Result};
use frazil_lake::registry::job_segment;
use frazil_lake::{Kind, Lake};
use serde::{Deserialize, Serialize};

use crate::TableRef;

/// A success that changes nothing else is written at most this often.
const QUIET_MS: i64 = 60_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Ingest(String),
    /// One topic of a pipeline that has a topic pattern.
    IngestTopic {
        pipeline: String,
        topic: String,
    },
    Compact(TableRef),
    Refresh(TableRef),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunReport {
    /// Accurate to a minute, unless only changes are recorded.
    pub last_success_ms: Option<i64>,
    /// Cleared by the next success.
    pub last_error: Option<RunError>,
    /// Findings with their remedy, such as ignored fields, by subject. They stay until replaced.
    pub notes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunError {
    pub at_ms: i64,
    pub message: String,
    /// No retry will help: a person must act.
    pub needs_repair: bool,
}

impl Stored for RunReport {
    const NAME: &'static str = "run report";
    const FORMAT: u32 = Kind::Report.format();
}

impl Job {
    fn uri(&self, lake: &Lake) -> String {
        let (kind, name) = match self {
            Self::Ingest(pipeline) => ("ingest", job_segment(pipeline)),
            Self::IngestTopic { pipeline, topic } => {
                ("ingest", format!("{}/{}", job_segment(pipeline), job_segment(topic)))
            }
            Self::Compact(table) => ("compact", job_segment(&table.to_string())),
            Self::Refresh(view) => ("refresh", job_segment(&view.to_string())),
        };
        lake.path(Kind::Report, format_args!("{kind}/{name}.json"))
    }
}

impl RunReport {
    /// An empty report if the job never ran.
    pub async fn load(lake: &Lake, job: &Job) -> Result<Self> {
        Ok(lake.load(&job.uri(lake)).await?.unwrap_or_default())
    }

    /// The topics for which a pipeline with a topic pattern has reported.
    pub async fn topics(lake: &Lake, pipeline: &str) -> Result<Vec<String>> {
        let folder = lake.path(Kind::Report, format_args!("ingest/{}/", job_segment(pipeline)));
        let objects = lake.storage().list(&folder).await?;
        let names = objects.iter().filter_map(|object| object.uri.rsplit('/').next());
        Ok(names.filter_map(|name| name.strip_suffix(".json")).map(String::from).collect())
    }

    /// Records how a run ended, and merges in its notes. An empty note removes that subject.
    pub async fn record(
        lake: &Lake,
        job: &Job,
        failure: Option<&Error>,
        notes: BTreeMap<String, String>,
    ) -> Result<()> {
        Self::record_within(QUIET_MS, lake, job, failure, notes).await
    }

    /// The same where something else shows that the job runs, so that its time alone is no news.
    pub async fn record_change(
        lake: &Lake,
        job: &Job,
        failure: Option<&Error>,
        notes: BTreeMap<String, String>,
    ) -> Result<()> {
        Self::record_within(i64::MAX, lake, job, failure, notes).await
    }

    async fn record_within(
        quiet_ms: i64,
        lake: &Lake,
        job: &Job,
        failure: Option<&Error>,
        notes: BTreeMap<String, String>,
    ) -> Result<()> {
        let before = Self::load(lake, job).await?;
        let report = before.after_run(lake.env().now_ms(), quiet_ms, failure, notes);
        if report == before {
            return Ok(());
        }
        lake.store(&job.uri(lake), &report).await
    }

    /// For a job whose definition has changed since it failed.
    pub async fn forget_error(lake: &Lake, job: &Job) -> Result<()> {
        let mut report = Self::load(lake, job).await?;
        if report.last_error.take().is_none() {
            return Ok(());
        }
        lake.store(&job.uri(lake), &report).await
    }

    fn after_run(
        &self,
        now_ms: i64,
        quiet_ms: i64,
        failure: Option<&Error>,
        notes: BTreeMap<String, String>,
    ) -> Self {
        let mut report = self.clone();
        report.notes.extend(notes);
        report.notes.retain(|_, note| !note.is_empty());
        report.last_error = failure.map(|error| RunError {
            at_ms: now_ms,
            message: error.to_string(),
            needs_repair: error.kind() != ErrorKind::Unavailable,
        });
        let is_recent = self.last_success_ms.is_some_and(|then| (now_ms - then).abs() < quiet_ms);
        if failure.is_none() && !(is_recent && report == *self) {
            report.last_success_ms = Some(now_ms);
        }
        report
    }
}
