//! Pipelines: one source, one query, one sink.

use serde::{Deserialize, Serialize};

use super::{BadData, DeadLetterPolicy, Options, Schedule, Start};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    pub name: String,
    /// The name that its positions are kept under, where that is not its own.
    pub kept_as: Option<String>,
    pub source: String,
    pub sink: String,
    /// The SELECT. It names the source by its bare name.
    pub query: String,
    /// The column list of the INSERT, or none.
    pub insert_columns: Vec<String>,
    pub state: PipelineState,
    pub reset: Option<Reset>,
    /// When it was created running, or first started: the moment that `latest` means. `None` until
    /// then, and 0 where the time is not known.
    #[serde(default = "started_at_an_unknown_time")]
    pub started_ms: Option<i64>,
    /// In an ingest spec, the source's and the sink's dead letter policy is merged in.
    pub settings: PipelineSettings,
    /// In an ingest spec, the source's and the sink's retention is merged in.
    pub dead_letters: DeadLetterPolicy,
    /// As written, for `SHOW CREATE`.
    pub options: Options,
}

fn started_at_an_unknown_time() -> Option<i64> {
    Some(0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PipelineState {
    Running,
    Stopped,
}

/// The last `ALTER PIPELINE … RESET SOURCE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reset {
    /// 1 for the first reset. Each generation has positions of its own.
    pub generation: u32,
    pub start: Start,
    pub at_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipelineSettings {
    /// The longest wait before a commit.
    pub checkpoint_interval_ms: u64,
    /// The most readers at once.
    pub parallelism: Option<u32>,
    pub bad_data: BadData,
    /// How the pipeline runs on AWS, if declared. `IngestSpec::mode` knows the default.
    pub mode: Option<Mode>,
    /// When it runs on AWS in pull mode. `IngestSpec::schedule` knows the other modes.
    pub schedule: Schedule,
    /// How many tables a field may route to, if declared.
    #[serde(default)]
    pub max_tables: Option<u32>,
    /// A reference to the key of `hmac(value)`.
    #[serde(default)]
    pub hash_key: Option<String>,
}

impl Default for PipelineSettings {
    fn default() -> Self {
        Self {
            checkpoint_interval_ms: 10_000,
            parallelism: None,
            bad_data: BadData::DeadLetter,
            mode: None,
            schedule: Schedule::every_minute(),
            max_tables: None,
            hash_key: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// An event of Lambda's Kafka trigger starts a run that reads from the broker. A schedule
    /// sweeps up what no event announces.
    Wake,
    /// The records of the trigger's event are taken as they come.
    Push,
    /// A schedule starts a run that reads for itself. The default for `read_committed` sources,
    /// topic patterns and Iceberg sources.
    Pull,
}

impl Pipeline {
    /// It outlives a change of name, and begins each of the pipeline's `_source`s.
    pub fn position_name(&self) -> &str {
        self.kept_as.as_ref().unwrap_or(&self.name)
    }

    pub(crate) fn set_position_name(&mut self, name: &str) {
        self.kept_as = (name != self.name).then(|| name.to_owned());
    }

    pub fn generation(&self) -> u32 {
        self.reset.map_or(0, |reset| reset.generation)
    }

    /// The moment that `latest` means, if it is known.
    pub fn start_moment_ms(&self) -> Option<i64> {
        self.reset.map(|reset| reset.at_ms).or(self.started_ms).filter(|moment| *moment > 0)
    }

    /// Whether its statement has an option with this word in its name.
    pub(crate) fn declares(&self, word: &str) -> bool {
        self.options.keys().any(|name| name.to_lowercase().contains(word))
    }

    pub fn is_running(&self) -> bool {
        self.state == PipelineState::Running
    }
}
