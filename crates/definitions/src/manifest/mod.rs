//! What a deployment needs to know about a SQL file: the input of the Terraform module.
//!
//! Invariant: a manifest names secrets and never holds one, since it lands in Terraform's state.

mod scheduler;

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, SecondsFormat};
use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_lake::catalog::TableName;
use serde::{Deserialize, Serialize};

use crate::{Cluster, Definitions, IngestSpec, KafkaSource, Mode, Options, Start, Topics};

/// Each commit costs requests, so a trigger waits longer than `serve` does unless told otherwise.
const DEFAULT_WINDOW_SECONDS: u64 = 60;
const LONGEST_WINDOW_SECONDS: u64 = 300;

/// The values of `${env:…}` references.
type Variables = BTreeMap<String, String>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Those of the default catalog that the file writes to.
    namespaces: BTreeSet<String>,
    /// Every function may have to reach every catalog.
    catalog_secrets: BTreeSet<String>,
    pipelines: BTreeMap<String, DeployedPipeline>,
}

impl Stored for Manifest {
    const NAME: &'static str = "manifest";
    const FORMAT: u32 = 2;
}

#[derive(Debug, Serialize, Deserialize)]
struct DeployedPipeline {
    mode: Mode,
    /// The mode is the default one, and so says nothing of what the function can reach.
    is_default_mode: bool,
    table: String,
    paused: bool,
    batch_window_seconds: u64,
    /// In EventBridge Scheduler's dialect. Empty in push mode.
    schedules: Vec<String>,
    period_seconds: i64,
    shards: u32,
    /// It reads a PostgreSQL database.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_slot: bool,
    #[serde(flatten)]
    kafka: KafkaAccess,
}

/// A pipeline that reads no topic has at most `secrets`.
#[derive(Debug, Default, Serialize, Deserialize)]
struct KafkaAccess {
    /// None for a pattern.
    topic: Option<String>,
    bootstrap_servers: Vec<String>,
    msk_cluster_arn: Option<String>,
    /// `iam`, `mtls` or a SASL mechanism in lower case.
    auth: Option<String>,
    credentials_secret_arn: Option<String>,
    security_protocol: Option<String>,
    /// Whether the function is told which authority to trust.
    names_authority: bool,
    /// The options that name a file, which a function has only if its zip does.
    files: Vec<String>,
    /// The group whose offsets the source starts at, if it does.
    starting_group: Option<String>,
    starting_position: String,
    starting_timestamp: Option<String>,
    secrets: BTreeSet<String>,
    glue_registry: bool,
}

impl Definitions {
    /// Fails if an `${env:…}` reference of a pipeline or a catalog is not among `variables`.
    pub fn manifest(&self, variables: &Variables) -> Result<Manifest> {
        let written = (self.sinks.values().map(|sink| sink.target.table()))
            .chain(self.views.values().map(|view| &view.table))
            .chain(self.materialized_views.values().map(|view| &view.table));
        let namespaces = written.filter(|table| table.catalog.is_none());
        let stored = self.materialized_views.values().filter(|view| view.table.catalog.is_none());
        let of_helpers = stored.map(|view| TableName::helper_namespace(&view.table.name.namespace));
        let catalogs = (self.catalogs.values())
            .chain(self.sinks.values().filter_map(|sink| sink.own_catalog.as_ref()))
            .chain(self.sources.values().filter_map(|source| source.own_catalog.as_ref()));
        let pipelines = self.pipelines.keys().map(|name| {
            let pipeline = self.deployed(&self.ingest_spec(name)?, variables);
            Ok((name.clone(), pipeline.map_err(|e| e.during(format_args!("pipeline '{name}'")))?))
        });
        Ok(Manifest {
            namespaces: namespaces
                .map(|table| table.name.namespace.clone())
                .chain(of_helpers)
                .collect(),
            catalog_secrets: secrets_of(catalogs, variables)?,
            pipelines: pipelines.collect::<Result<_>>()?,
        })
    }

    fn deployed(&self, spec: &IngestSpec, variables: &Variables) -> Result<DeployedPipeline> {
        let (pipeline, settings) = (&spec.pipeline, &spec.pipeline.settings);
        let kafka = spec.kafka().map(|kafka| access(kafka, variables)).transpose()?;
        let database =
            spec.postgres().map(|it| secrets_of([&it.address], variables)).transpose()?;
        let kafka = kafka.or(database.map(|secrets| KafkaAccess { secrets, ..Default::default() }));
        let mut kafka = kafka.unwrap_or_default();
        if let Some(key) = &settings.hash_key {
            substitute(key, variables)?;
            kafka.secrets.extend(secret_ids(key));
        }
        let schedule = spec.schedule();
        Ok(DeployedPipeline {
            mode: spec.mode(),
            is_default_mode: settings.mode.is_none(),
            table: spec.table().to_string(),
            paused: !pipeline.is_running(),
            batch_window_seconds: match pipeline.declares("checkpoint") {
                true => (settings.checkpoint_interval_ms / 1000).min(LONGEST_WINDOW_SECONDS),
                false => DEFAULT_WINDOW_SECONDS,
            },
            schedules: schedule.as_ref().map_or(Ok(Vec::new()), scheduler::expressions)?,
            period_seconds: scheduler::shortest_period_seconds(
                schedule.as_ref().unwrap_or(&settings.schedule),
            ),
            shards: settings.parallelism.filter(|_| spec.postgres().is_none()).unwrap_or(1),
            has_slot: spec.postgres().is_some(),
            kafka,
        })
    }
}

fn access(kafka: &KafkaSource, variables: &Variables) -> Result<KafkaAccess> {
    let cluster = &kafka.cluster;
    let servers = substitute(cluster.bootstrap_servers().unwrap_or_default(), variables)?;
    let (starting_position, starting_time) = match kafka.start {
        Start::GroupOffsets if kafka.falls_back_to_latest => ("LATEST", None),
        // A group's committed offsets come before the starting position anyway.
        Start::Earliest | Start::GroupOffsets => ("TRIM_HORIZON", None),
        Start::Latest => ("LATEST", None),
        Start::TimestampMs(ms) => ("AT_TIMESTAMP", DateTime::from_timestamp_millis(ms)),
    };
    let group = kafka.group_id.as_deref().map(|id| substitute(id, variables)).transpose()?;
    let credentials = ["sasl.password", "ssl.key.pem"].map(|name| cluster.properties.get(name));
    let mut credentials = credentials.into_iter().flatten().flat_map(|text| secret_ids(text));
    let says_glue = |(name, value): (&String, &String)| {
        name.contains("registry") && value.eq_ignore_ascii_case("glue")
    };
    Ok(KafkaAccess {
        topic: match &kafka.topics {
            Topics::One(topic) => Some(topic.clone()),
            Topics::Pattern(_) => None,
        },
        bootstrap_servers: servers.split(',').map(|server| server.trim().to_owned()).collect(),
        msk_cluster_arn: (cluster.msk_cluster_arn.as_deref())
            .map(|arn| substitute(arn, variables))
            .transpose()?,
        auth: auth(cluster),
        credentials_secret_arn: credentials.find(|id| id.starts_with("arn:")),
        security_protocol: cluster.properties.get("security.protocol").cloned(),
        names_authority: cluster.properties.keys().any(|name| name.starts_with("ssl.ca.")),
        files: cluster
            .properties
            .keys()
            .filter(|name| name.ends_with(".location"))
            .cloned()
            .collect(),
        starting_group: group.filter(|_| kafka.start == Start::GroupOffsets),
        starting_position: starting_position.into(),
        starting_timestamp: starting_time.map(|at| at.to_rfc3339_opts(SecondsFormat::Secs, true)),
        secrets: secrets_of([&cluster.properties, &kafka.format_options], variables)?,
        glue_registry: kafka.format_options.iter().any(says_glue),
    })
}

fn auth(cluster: &Cluster) -> Option<String> {
    let has_client_key = cluster.properties.keys().any(|name| name.starts_with("ssl.key"));
    match cluster.properties.get("sasl.mechanism") {
        _ if cluster.msk_iam.is_some() => Some("iam".into()),
        Some(mechanism) => Some(mechanism.to_lowercase()),
        None => has_client_key.then(|| "mtls".into()),
    }
}

/// The secrets that the options refer to. It also checks that their variables are set.
fn secrets_of<'a>(
    all: impl IntoIterator<Item = &'a Options>,
    variables: &Variables,
) -> Result<BTreeSet<String>> {
    let mut secrets = BTreeSet::new();
    for value in all.into_iter().flat_map(|options| options.values()) {
        substitute(value, variables)?;
        secrets.extend(secret_ids(value));
    }
    Ok(secrets)
}

fn secret_ids(text: &str) -> impl Iterator<Item = String> {
    references(text, "${secret:").filter_map(|name| name.split('#').next().map(str::to_owned))
}

fn references<'a>(text: &'a str, opening: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(opening).skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

fn substitute(text: &str, variables: &Variables) -> Result<String> {
    references(text, "${env:").try_fold(text.to_owned(), |text, name| {
        let value = variables.get(name).ok_or_else(|| {
            Error::invalid(format_args!(
                "${{env:{name}}} has no value. Set it; in Terraform, in the module's `environment`."
            ))
        })?;
        Ok(text.replace(&format!("${{env:{name}}}"), value))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const MSK: &str = include_str!("../../../../infra/terraform/examples/msk/pipelines.sql");
    const SELF_MANAGED: &str =
        include_str!("../../../../infra/terraform/examples/self-managed/pipelines.sql");

    fn manifest(sql: &str, variables: &[(&str, &str)]) -> Result<Value> {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let manifest = Definitions::from_script(sql).unwrap().manifest(&variables.collect())?;
        Ok(serde_json::from_str(&manifest.to_json()?).unwrap())
    }

    #[test]
    fn the_msk_example_is_woken_with_iam_auth() {
        let variables = [("BROKERS", "b-1:9098, b-2:9098"), ("CLUSTER_ARN", "arn:aws:kafka:c")];
        let expected = json!({
            "format": 2, "namespaces": ["shop", "shop__frazil"], "catalog_secrets": [],
            "pipelines": {"orders_in": {
                "mode": "wake", "is_default_mode": true, "table": "shop.orders", "paused": false,
                "batch_window_seconds": 60, "schedules": ["cron(0/5 * * * ? *)"],
                "period_seconds": 300, "shards": 1, "topic": "shop.public.orders",
                "bootstrap_servers": ["b-1:9098", "b-2:9098"], "msk_cluster_arn": "arn:aws:kafka:c",
                "auth": "iam", "credentials_secret_arn": null, "security_protocol": "SASL_SSL",
                "names_authority": false, "files": [], "starting_group": null,
                "starting_position": "TRIM_HORIZON", "starting_timestamp": null, "secrets": [],
                "glue_registry": false,
            }},
        });
        assert_eq!(manifest(MSK, &variables).unwrap(), expected);
    }

    #[test]
    fn the_self_managed_example_has_a_trigger_and_a_schedule() {
        let manifest = manifest(SELF_MANAGED, &[]).unwrap();
        let secret = "arn:aws:secretsmanager:eu-west-1:111122223333:secret:kafka-AbCdEf";
        let clicks = &manifest["pipelines"]["clicks_in"];
        assert_eq!(clicks["auth"], "scram-sha-512");
        assert_eq!(clicks["credentials_secret_arn"], secret);
        assert_eq!(clicks["secrets"], json!([secret]));
        assert_eq!(clicks["batch_window_seconds"], 30);
        let payments = &manifest["pipelines"]["payments_in"];
        assert_eq!(payments["mode"], "pull");
        assert_eq!(payments["schedules"], json!(["cron(0/5 * * * ? *)"]));
        assert_eq!((&payments["shards"], &payments["period_seconds"]), (&json!(2), &json!(300)));
    }

    #[test]
    fn a_variable_without_a_value_is_named() {
        let error = manifest(MSK, &[("BROKERS", "b:9098")]).unwrap_err().to_string();
        assert!(error.contains("orders_in") && error.contains("${env:CLUSTER_ARN}"), "{error}");
    }

    #[test]
    fn a_password_from_the_environment_stays_out() {
        let reference =
            "${secret:arn:aws:secretsmanager:eu-west-1:111122223333:secret:kafka-AbCdEf#password}";
        let sql = SELF_MANAGED.replace(reference, "${env:PASSWORD}");
        let manifest = manifest(&sql, &[("PASSWORD", "hunter2")]).unwrap();
        assert!(!manifest.to_string().contains("hunter2"));
        assert_eq!(manifest["pipelines"]["clicks_in"]["credentials_secret_arn"], Value::Null);
    }

    #[test]
    fn a_declared_group_reaches_the_trigger_only_as_its_start() {
        let group = |options: &str| {
            let sql = SELF_MANAGED.replace("topic = 'clicks'", &format!("topic = 'c', {options}"));
            manifest(&sql, &[("G", "old")]).unwrap()["pipelines"]["clicks_in"]["starting_group"]
                .take()
        };
        assert_eq!(group("group_id = 'old'"), Value::Null);
        assert_eq!(group("group_id = '${env:G}', 'source.offset' = 'group'"), "old");
    }
}
