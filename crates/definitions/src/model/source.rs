//! Sources, and the connections that they share.

use serde::{Deserialize, Serialize};

use super::postgres::PostgresSource;
use super::{Column, Options, TableRef};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceTable {
    /// In declared order, `METADATA` columns among them.
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    pub connector: Connector,
    pub dead_letters: DeadLetterPolicy,
    /// From `catalog.*` options.
    pub own_catalog: Option<Options>,
    /// As written, for `SHOW CREATE`.
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Connector {
    Kafka(KafkaSource),
    Iceberg(IcebergSource),
    Postgres(PostgresSource),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KafkaSource {
    pub connection: Option<String>,
    /// In an ingest spec, the connection's settings are merged in.
    pub cluster: Cluster,
    pub topics: Topics,
    /// In an ingest spec, the point of the last reset takes its place.
    pub start: Start,
    /// With `GroupOffsets`, a partition that the group has no offset for starts at `latest`.
    #[serde(default)]
    pub falls_back_to_latest: bool,
    pub isolation: Isolation,
    /// An ingest spec always has one: `frazil-PIPELINE` by default.
    pub group_id: Option<String>,
    /// The connector is `upsert-kafka`.
    pub upsert: bool,
    /// What `FormatSettings::from_options` reads. In an ingest spec, the connection's registry is
    /// merged in.
    pub format_options: Options,
    /// `column`, or for a topic pattern also `table.column`.
    pub excluded_columns: Vec<String>,
    /// Among those of a topic pattern, or of a field that routes.
    #[serde(default)]
    pub excluded_tables: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IcebergSource {
    pub table: TableRef,
    /// Never `GroupOffsets`.
    pub start: Start,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topics {
    One(String),
    /// A regular expression for the whole name. Each topic gets a table of its own.
    Pattern(String),
}

/// Where a partition is read from while the table has no position for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    GroupOffsets,
    TimestampMs(i64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// Not declared: committed records are read, and push mode is allowed.
    #[default]
    Unspecified,
    /// Declared, so push mode is refused.
    ReadCommitted,
    ReadUncommitted,
}

/// How to reach a Kafka cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    /// librdkafka's: `bootstrap.servers`, `security.protocol`, `sasl.mechanism`, `sasl.username`,
    /// `sasl.password`, `ssl.*` and any other that the user passed on. None of them concerns
    /// groups, offsets or isolation.
    pub properties: Options,
    /// The properties then say `SASL_SSL` and `OAUTHBEARER`, and the client supplies tokens.
    pub msk_iam: Option<MskIam>,
    /// For Lambda's trigger on MSK.
    pub msk_cluster_arn: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MskIam {
    /// `None` is the region of the process.
    pub region: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    pub cluster: Cluster,
    /// The schema registry, as format options.
    pub format_options: Options,
    /// As written, for `SHOW CREATE`.
    pub options: Options,
}

impl KafkaSource {
    pub fn may_start_at_latest(&self) -> bool {
        self.start == Start::Latest
            || (self.start == Start::GroupOffsets && self.falls_back_to_latest)
    }
}

impl Cluster {
    pub fn bootstrap_servers(&self) -> Option<&str> {
        self.properties.get("bootstrap.servers").map(String::as_str)
    }
}

impl Isolation {
    /// The value of `isolation.level`.
    pub fn level(self) -> &'static str {
        match self {
            Self::Unspecified | Self::ReadCommitted => "read_committed",
            Self::ReadUncommitted => "read_uncommitted",
        }
    }
}

/// Every catalog accepts lower-case letters, digits and underscores.
pub fn table_word(text: &str) -> String {
    text.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

impl Topics {
    /// The table that one topic of a pattern goes to.
    pub(crate) fn table_of(&self, topic: &str, template: &TableRef) -> TableRef {
        let mut table = template.clone();
        table.name.name =
            (template.name.name.replace("{table}", &table_word(self.table_part(topic))))
                .replace("{topic}", &table_word(topic));
        table
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::One(text) | Self::Pattern(text) => text,
        }
    }

    /// Those of `topics` that this source reads. A pattern never matches Kafka's own topics.
    pub fn select<T: AsRef<str>>(&self, topics: impl IntoIterator<Item = T>) -> Vec<T> {
        let topics = topics.into_iter();
        match self {
            Self::One(name) => topics.filter(|topic| topic.as_ref() == name).collect(),
            Self::Pattern(pattern) => {
                let Ok(pattern) = whole_name(pattern) else { return Vec::new() };
                let wanted = |topic: &str| !topic.starts_with("__") && pattern.is_match(topic);
                topics.filter(|topic| wanted(topic.as_ref())).collect()
            }
        }
    }

    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::One(topic), rest) | (rest, Self::One(topic)) => !rest.select([topic]).is_empty(),
            _ => true,
        }
    }

    /// The part of a topic's name that names its table: the pattern's group `table`, or else
    /// what follows the last dot.
    pub(crate) fn table_part<'a>(&self, topic: &'a str) -> &'a str {
        let captured = || match self {
            Self::Pattern(pattern) => whole_name(pattern).ok()?.captures(topic)?.name("table"),
            Self::One(_) => None,
        };
        captured().map(|part| part.as_str()).or(topic.rsplit('.').next()).unwrap_or(topic)
    }
}

pub(crate) fn whole_name(pattern: &str) -> Result<regex::Regex, regex::Error> {
    regex::Regex::new(pattern)?;
    regex::Regex::new(&format!("^(?:{pattern})$"))
}

/// What becomes of a record that cannot become a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BadData {
    DeadLetter,
    Fail,
    Drop,
}

/// What one statement declares. The pipeline's word counts first, then the source's, then the sink's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterPolicy {
    pub bad_data: Option<BadData>,
    /// Without it, letters wait until they are replayed or discarded.
    pub retention_ms: Option<u64>,
}
