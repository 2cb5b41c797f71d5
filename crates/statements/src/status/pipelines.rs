//! A pipeline's progress, and what it says about its health.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use frazil_base::{Deadline, Error, ErrorKind, Result};
use frazil_definitions::{Definitions, IngestSpec, Job, Mode, Override, RunReport, table_word};
use frazil_ingest::{Ingestor, PartitionProgress};
use frazil_lake::Lake;
use futures::FutureExt;
use serde::Serialize;

use super::{Failure, StatusOptions, in_order};
use crate::deployment::Deployment;
use crate::read::what_is_read;

/// How much later than expected a run or a commit may be.
const SLACK_MS: i64 = 300_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Flowing,
    /// There is nothing to read.
    #[default]
    Idle,
    /// Records wait, and nothing commits.
    Stuck,
    Failing,
    Stopped,
    /// Nothing runs the pipeline.
    Unattended,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct PipelineStatus {
    pub name: String,
    pub state: &'static str,
    pub health: Health,
    pub source: String,
    pub table: String,
    pub keyed: bool,
    pub records: u64,
    pub partitions: Vec<PartitionProgress>,
    /// `None` where the broker was not reached.
    pub lag_records: Option<u64>,
    /// The time of the oldest unread record.
    pub waiting_since_ms: Option<i64>,
    /// The log that a database keeps for the pipeline's slot.
    pub slot_held_bytes: Option<u64>,
    pub last_commit_ms: Option<i64>,
    pub last_error: Option<Failure>,
    pub dead_letters: u64,
    /// When the oldest of those first failed. `None` also without the right to list them.
    pub oldest_dead_letter_ms: Option<i64>,
    pub notes: Vec<String>,
    /// Each that it has written or tried to.
    pub tables: Vec<PipelineTable>,
    /// Those of `notes` that say a table is not whole.
    #[serde(skip)]
    pub(super) faults: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct PipelineTable {
    pub table: String,
    /// The topic, or the database's table.
    pub source: String,
    pub records: u64,
    /// `None` where that is not known for this table alone.
    pub lag_records: Option<u64>,
    pub dead_letters: u64,
    pub last_commit_ms: Option<i64>,
    pub last_error: Option<Failure>,
    /// A database's rows are still being copied.
    pub copying: bool,
}

pub(super) async fn all(
    lake: &Lake,
    all: &Definitions,
    options: &StatusOptions,
) -> Result<Vec<PipelineStatus>> {
    let deployment = Deployment::load(lake).await?;
    let specs =
        all.pipelines.keys().map(|name| all.ingest_spec(name)).collect::<Result<Vec<_>>>()?;
    let clusters = specs.iter().filter_map(cluster_of);
    let silences = clusters.map(|cluster| (cluster.to_owned(), OnceLock::new())).collect();
    let survey = Survey { lake, all, options, deployment, silences };
    let work = specs.iter().map(|spec| survey.pipeline(spec).boxed()).collect();
    Ok(in_order(work).await)
}

struct Survey<'a> {
    lake: &'a Lake,
    all: &'a Definitions,
    options: &'a StatusOptions,
    deployment: Option<Deployment>,
    /// By cluster, the error of one that did not answer in time. It is not asked again.
    silences: BTreeMap<String, OnceLock<Error>>,
}

fn cluster_of(spec: &IngestSpec) -> Option<&str> {
    spec.kafka()?.cluster.bootstrap_servers()
}

impl Survey<'_> {
    async fn pipeline(&self, spec: &IngestSpec) -> PipelineStatus {
        let mut status = PipelineStatus {
            name: spec.pipeline.name.clone(),
            state: if spec.pipeline.is_running() { "running" } else { "stopped" },
            source: what_is_read(&spec.source),
            table: spec.table().to_string(),
            keyed: spec.is_keyed(),
            ..PipelineStatus::default()
        };
        let last_run_ms = self.measure(spec, &mut status).await.unwrap_or_else(|error| {
            status.last_error = Some(Failure::now(self.lake, &error));
            None
        });
        status.health = self.health(spec, &status, last_run_ms.max(status.last_commit_ms));
        if status.health == Health::Unattended {
            status.notes.push(match self.deployment {
                Some(_) => "nothing runs it. Add it to the deployment's SQL file, and run `terraform apply`.".into(),
                None => format!("nothing runs it. Start `frazil serve`, or run `frazil ingest {}`.", status.name),
            });
        }
        status
    }

    /// Returns when a run last succeeded.
    async fn measure(&self, spec: &IngestSpec, status: &mut PipelineStatus) -> Result<Option<i64>> {
        let ingestor = Ingestor::open(self.lake, self.all, &status.name).await?;
        let own = RunReport::load(self.lake, &Job::Ingest(status.name.clone())).await?;
        let (mut reports, mut dropped) = (vec![(String::new(), own)], 0);
        for table in ingestor.progress().await? {
            status.tables.push(PipelineTable {
                table: table.table.to_string(),
                source: table.source.clone(),
                records: table.records,
                lag_records: None,
                dead_letters: table.dead_letters,
                last_commit_ms: table.last_commit_ms,
                last_error: table.report.last_error.clone().map(Failure::from),
                copying: table.is_copying,
            });
            if !table.is_branch {
                status.records += table.records;
                status.partitions.extend(table.partitions);
            }
            status.dead_letters += table.dead_letters;
            status.oldest_dead_letter_ms =
                status.oldest_dead_letter_ms.into_iter().chain(table.oldest_dead_letter_ms).min();
            status.last_commit_ms = status.last_commit_ms.max(table.last_commit_ms);
            dropped += table.dropped;
            status.notes.extend(table.doubts.iter().map(|it| format!("{}: {it}", table.table)));
            status.notes.extend(table.fault.clone());
            status.faults.extend(table.fault);
            reports.extend(
                spec.has_topic_pattern().then(|| (format!("{}: ", table.table), table.report)),
            );
        }
        let mut last_run_ms = None;
        for (subject, report) in reports {
            last_run_ms = last_run_ms.max(report.last_success_ms);
            status.notes.extend(report.notes.values().map(|note| format!("{subject}{note}")));
            let failure = report.last_error.map(|error| Failure {
                at_ms: error.at_ms,
                message: format!("{subject}{}", error.message),
            });
            status.last_error = status.last_error.take().or(failure);
        }
        status.notes.extend(unused_overrides(spec, &status.tables));
        status.notes.extend(
            (dropped > 0).then(|| format!("bad_data = 'drop' has dropped {dropped} records.")),
        );
        // A stopped pipeline's broker may be gone for good, and a command must not wait for it.
        let is_running = spec.pipeline.is_running();
        let is_asked = is_running || self.options.is_served;
        if let Some(timeout) = self.options.broker_timeout.filter(|_| spec.postgres().is_some()) {
            // A stopped pipeline's slot matters most.
            match tokio::time::timeout(timeout, ingestor.slot()).await {
                Ok(Ok(None)) => {}
                Ok(Ok(Some(slot))) => {
                    status.slot_held_bytes = Some(slot.held_bytes);
                    status.waiting_since_ms = last_run_ms.filter(|_| slot.behind_bytes > 0);
                    status.notes.push(slot.to_string());
                }
                Ok(Err(error)) if error.kind() == ErrorKind::NeedsRepair => return Err(error),
                Ok(Err(error)) => status.notes.push(format!("its slot cannot be seen: {error}")),
                Err(_) => status.notes.push("its slot cannot be seen: no answer in time.".into()),
            }
        } else if let Some(timeout) = self.options.broker_timeout.filter(|_| is_asked) {
            match self.lag(spec, &ingestor, timeout).await {
                Ok(lags) => {
                    status.lag_records = Some(lags.values().sum());
                    for table in status.tables.iter_mut().filter(|_| spec.routing.is_none()) {
                        table.lag_records = Some(lags.get(&table.source).copied().unwrap_or(0));
                    }
                }
                Err(error) if is_running => {
                    status.notes.push(format!("the lag is unknown: {error}"))
                }
                Err(_) => {}
            }
            if is_running && status.lag_records > Some(0) {
                status.waiting_since_ms = ingestor.waiting_since(timeout).await.ok().flatten();
            }
        }
        Ok(last_run_ms)
    }

    async fn lag(
        &self,
        spec: &IngestSpec,
        ingestor: &Ingestor,
        timeout: Duration,
    ) -> Result<BTreeMap<String, u64>> {
        let silence = cluster_of(spec).and_then(|cluster| self.silences.get(cluster));
        if let Some(error) = silence.and_then(OnceLock::get) {
            return Err(error.clone());
        }
        // A quick refusal may concern one topic only.
        let quick = Deadline::after(timeout / 2);
        let lag = ingestor.lags(timeout).await;
        if let (Err(error), Some(silence)) = (&lag, silence)
            && quick.has_passed()
        {
            silence.get_or_init(|| error.clone());
        }
        lag
    }

    fn health(
        &self,
        spec: &IngestSpec,
        status: &PipelineStatus,
        last_run_ms: Option<i64>,
    ) -> Health {
        let (settings, now_ms) = (&spec.pipeline.settings, self.lake.env().now_ms());
        let deployed = self.deployment.as_ref().and_then(|it| it.pipelines.get(&status.name));
        let next_commit_after = |then_ms: i64| match deployed.map(|it| it.mode) {
            Some(Mode::Pull) => settings.schedule.next_after(then_ms).unwrap_or(i64::MAX),
            _ => then_ms.saturating_add_unsigned(settings.checkpoint_interval_ms),
        };
        let is_recent = |then_ms: Option<i64>, slack_ms: i64| {
            then_ms.is_some_and(|then_ms| now_ms - slack_ms <= next_commit_after(then_ms))
        };
        let is_attended =
            self.options.is_served || deployed.is_some() || is_recent(last_run_ms, SLACK_MS);
        let has_backlog = status.lag_records > Some(0);
        let moved_ms = status.waiting_since_ms.or(last_run_ms).max(status.last_commit_ms);
        match () {
            () if !spec.pipeline.is_running() => Health::Stopped,
            () if status.last_error.is_some() => Health::Failing,
            () if !is_attended => Health::Unattended,
            () if has_backlog && !is_recent(moved_ms, SLACK_MS) => Health::Stuck,
            () if has_backlog || is_recent(status.last_commit_ms, SLACK_MS / 10) => Health::Flowing,
            () => Health::Idle,
        }
    }
}

fn unused_overrides(spec: &IngestSpec, tables: &[PipelineTable]) -> Vec<String> {
    let is_used = |own: &&Override| match &spec.routing {
        Some(routing) => tables
            .iter()
            .any(|it| it.table == routing.table_for(&table_word(&own.table)).to_string()),
        None => {
            tables.is_empty() || tables.iter().any(|it| spec.override_of(&it.source) == Some(own))
        }
    };
    let unused = spec.overrides.iter().filter(|own| !is_used(own));
    unused.map(|own| format!("the override of {} has matched no table yet.", own.table)).collect()
}

impl PipelineStatus {
    /// Those that fail, where it has several.
    pub fn failing_tables(&self) -> impl Iterator<Item = (&PipelineTable, &Failure)> {
        let each = self.tables.iter().filter(|it| it.table != self.table);
        each.filter_map(|it| Some((it, it.last_error.as_ref()?)))
    }

    /// Forgets its other tables and their failures. Returns whether any is left.
    pub(super) fn narrow(&mut self, tables: &[String]) -> bool {
        let others = Vec::from_iter(self.tables.extract_if(.., |it| !tables.contains(&it.table)));
        let is_of_another = |own: &mut Failure| {
            others.iter().any(|it| own.message.starts_with(&format!("{}: ", it.table)))
        };
        if self.last_error.take_if(is_of_another).is_some() && self.health == Health::Failing {
            self.health = Health::Idle;
        }
        self.faults.retain(|fault| {
            !others.iter().any(|it| fault.starts_with(&format!("table {} ", it.table)))
        });
        if !others.is_empty() {
            self.lag_records = self
                .tables
                .iter()
                .map(|it| it.lag_records)
                .sum::<Option<u64>>()
                .or(self.lag_records);
        }
        !self.tables.is_empty()
    }

    pub(super) fn problems(&self, now_ms: i64, max_lag: Option<Duration>) -> Vec<String> {
        let of_table = |(table, failure): (&PipelineTable, &Failure)| {
            let lag =
                table.lag_records.map(|it| format!(", {it} records behind")).unwrap_or_default();
            format!(
                "pipeline {} is failing for {}{lag}: {}",
                self.name, table.table, failure.message
            )
        };
        let mut all = Vec::from_iter(
            self.failing_tables().filter(|_| self.health != Health::Stopped).map(of_table),
        );
        let is_said = |own: &Failure| {
            self.failing_tables().any(|(it, _)| own.message.starts_with(&format!("{}: ", it.table)))
        };
        if !self.last_error.as_ref().is_some_and(is_said) {
            all.extend(self.problem(now_ms, max_lag));
        }
        all
    }

    fn problem(&self, now_ms: i64, max_lag: Option<Duration>) -> Option<String> {
        let problem = match (self.health, &self.last_error) {
            (Health::Stopped, _) => return None,
            (_, Some(failure)) => format!("is failing: {}", failure.message),
            (Health::Unattended, _) => "has nothing to run it".into(),
            (Health::Stuck, _) => "is stuck: records wait, and nothing commits".into(),
            _ => self.excess_lag(now_ms, max_lag?)?,
        };
        Some(format!("pipeline {} {problem}", self.name))
    }

    /// Dead letters are records that the table lacks, so they must not be forgotten.
    pub(super) fn old_dead_letters(&self, now_ms: i64, max_age: Duration) -> Option<String> {
        let age =
            self.oldest_dead_letter_ms.map(|then_ms| (now_ms - then_ms).max(0).unsigned_abs());
        let age = match age.map(Duration::from_millis) {
            Some(age) if age > max_age => format!("the oldest for {} h", age.as_secs() / 3_600),
            None if self.dead_letters > 0 => "and their age cannot be read".into(),
            _ => return None,
        };
        Some(format!(
            "pipeline {} has dead letters: {} wait, {age}. Replay or discard them with `frazil dlq`",
            self.name, self.dead_letters
        ))
    }

    /// A lag that cannot be measured is a problem too: a monitor must not be silent for that.
    fn excess_lag(&self, now_ms: i64, max_lag: Duration) -> Option<String> {
        let since_ms = self.waiting_since_ms.or(self.last_commit_ms);
        let waited =
            since_ms.map(|then_ms| Duration::from_millis((now_ms - then_ms).max(0).unsigned_abs()));
        match (self.lag_records, waited) {
            (Some(0), _) => None,
            (None, waited) if self.slot_held_bytes.is_some() => {
                let waited =
                    waited.filter(|it| self.waiting_since_ms.is_some() && *it > max_lag)?;
                Some(format!("has not read its database for {} s", waited.as_secs()))
            }
            (Some(records), Some(waited)) => (waited > max_lag)
                .then(|| format!("is {} s and {records} records behind", waited.as_secs())),
            _ => Some("has a lag that cannot be measured".into()),
        }
    }
}
