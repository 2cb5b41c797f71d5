//! What the last runs of a pipeline or job did. Steps write reports, and `status` reads them.
//!
//! A report is advice for people. The last writer wins, and nothing else depends on it.

use std::collections::BTreeMap;

use frazil_base::stored::Stored;
use frazil_base::{Error, ErrorKind, Result};
use frazil_lake::Lake;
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
    /// Accurate to a minute.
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
    const FORMAT: u32 = 1;
}

impl Job {
    fn uri(&self, lake: &Lake) -> String {
        let (kind, name) = match self {
            Self::Ingest(pipeline) => ("ingest", file_name(pipeline)),
            Self::IngestTopic { pipeline, topic } => {
                ("ingest", format!("{}/{}", file_name(pipeline), file_name(topic)))
            }
            Self::Compact(table) => ("compact", file_name(&table.to_string())),
            Self::Refresh(view) => ("refresh", file_name(&view.to_string())),
        };
        lake.internal(&format!("reports/{kind}/{name}.json"))
    }
}

impl RunReport {
    /// An empty report if the job never ran.
    pub async fn load(lake: &Lake, job: &Job) -> Result<Self> {
        let stored = lake.storage().get(&job.uri(lake)).await?;
        stored.map_or_else(|| Ok(Self::default()), |json| Self::from_json(&json))
    }

    /// The topics for which a pipeline with a topic pattern has reported.
    pub async fn topics(lake: &Lake, pipeline: &str) -> Result<Vec<String>> {
        let folder = lake.internal(&format!("reports/ingest/{}", file_name(pipeline))) + "/";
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
        let before = Self::load(lake, job).await?;
        let report = before.after_run(lake.env().now_ms(), failure, notes);
        if report == before {
            return Ok(());
        }
        lake.storage().put(&job.uri(lake), report.to_json()?.into()).await
    }

    fn after_run(
        &self,
        now_ms: i64,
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
        let is_recent = self.last_success_ms.is_some_and(|then| (now_ms - then).abs() < QUIET_MS);
        if failure.is_none() && !(is_recent && report == *self) {
            report.last_success_ms = Some(now_ms);
        }
        report
    }
}

/// Keeps the characters of a Kafka topic's name, and escapes the others.
fn file_name(name: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("~{byte:02x}"),
    };
    name.bytes().map(escape).collect()
}
