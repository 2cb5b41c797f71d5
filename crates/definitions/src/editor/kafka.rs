//! `CREATE CONNECTION`, and tables whose connector is Kafka.

use std::collections::BTreeMap;

use frazil_formats::FormatSettings;

use super::cluster::{check_cluster, read_cluster};
use super::options::{OptionReader, fold};
use crate::model::whole_name;
use crate::syntax::WrittenOption;
use crate::values::parse_time_ms;
use crate::{
    Cluster, Connection, Definitions, Isolation, KafkaSource, Options, ScriptResult, Start, Topics,
};

const SOURCE: &str = "a Kafka source";

const WITHOUT_EFFECT: &[&str] = &[
    "scan.topic-partition-discovery.interval",
    "scan.watermark.idle-timeout",
    "scan.parallelism",
    "event_time_field",
    "watermark_field",
    "idle_micros",
];

pub(super) fn read_connection(reader: &mut OptionReader) -> ScriptResult<Connection> {
    reader.choice(&["type", "connector"], &[("kafka", ())])?;
    let cluster = read_cluster(reader)?;
    let registry = take_format_options(reader, is_registry_option);
    let format_options = reader.delegate(&registry, |_| Ok(()))?;
    reader.finish("a connection")?;
    check_cluster(reader, &cluster, "a connection")?;
    Ok(Connection { cluster, format_options, options: reader.written.clone() })
}

fn is_registry_option(name: &str) -> bool {
    name.contains("registry") || name.contains("confluent.")
}

/// The options, renamed to the spelling that the decoder knows.
fn take_format_options(reader: &mut OptionReader, wanted: fn(&str) -> bool) -> Vec<WrittenOption> {
    let names: Vec<&str> =
        FormatSettings::OPTIONS.iter().copied().filter(|name| wanted(name)).collect();
    let mut options = reader.take_all(&names);
    for option in options.iter_mut().filter(|option| !names.contains(&option.name.as_str())) {
        if let Some(name) = names.iter().find(|name| fold(name) == fold(&option.name)) {
            option.name = (*name).to_owned();
        }
    }
    options
}

pub(super) fn read_kafka_source(
    reader: &mut OptionReader,
    definitions: &Definitions,
    upsert: bool,
) -> ScriptResult<KafkaSource> {
    reader.choice(&["type"], &[("source", ())])?;
    reader.ignore(WITHOUT_EFFECT);
    let connection = reader.take(&["connection"])?;
    let cluster = read_cluster(reader)?;
    let topics = read_topics(reader)?;
    let start = read_start(reader)?;
    let fallbacks = [("earliest", false), ("latest", true)];
    let falls_back_to_latest =
        reader.choice(&["properties.auto.offset.reset"], &fallbacks)? == Some(true);
    let levels = [
        ("read_committed", Isolation::ReadCommitted),
        ("read_uncommitted", Isolation::ReadUncommitted),
    ];
    let isolation = reader.choice(&["source.read_mode", "properties.isolation.level"], &levels)?;
    let group_id = reader.text(&["group_id", "source.group_id", "properties.group.id"])?;
    let excluded = reader.take(&["exclude_columns", "excluded_columns", "column.exclude.list"])?;
    let excluded_tables = reader.take(&["exclude_tables"])?;
    let format = take_format_options(reader, |_| true);
    reader.finish(SOURCE)?;
    let start = match start {
        None if falls_back_to_latest && group_id.is_some() => Start::GroupOffsets,
        None if falls_back_to_latest => Start::Latest,
        start => start.unwrap_or_default(),
    };

    let (connection, shared) = match connection {
        Some(option) => find_connection(definitions, &option, &cluster)
            .map(|(name, shared)| (Some(name), shared))?,
        None => check_cluster(reader, &cluster, SOURCE).map(|()| (None, Options::default()))?,
    };
    let format_options = reader.delegate(&format, |own| {
        let merged = shared.0.into_iter().chain(own.0.clone()).collect();
        let settings = FormatSettings::from_options(&merged)
            .map_err(|error| (error.option.clone(), error.to_string()))?;
        let is_keyed = upsert || settings.is_change_format();
        own.iter().try_for_each(|(name, value)| match why_unread(name, value, &merged, is_keyed) {
            Some(why) => Err((name.clone(), format!("option '{name}': {why}"))),
            None => Ok(()),
        })
    })?;
    Ok(KafkaSource {
        connection,
        cluster,
        topics: topics
            .ok_or_else(|| reader.missing(SOURCE, "topic = '…' or topic_pattern = '…'"))?,
        start,
        falls_back_to_latest,
        isolation: isolation.unwrap_or_default(),
        group_id,
        upsert,
        format_options,
        excluded_tables: excluded_tables
            .iter()
            .flat_map(WrittenOption::list)
            .map(String::from)
            .collect(),
        excluded_columns: excluded.iter().flat_map(WrittenOption::list).map(String::from).collect(),
    })
}

/// Why a format option would leave values out or misread, since this source never acts on it.
fn why_unread(
    name: &str,
    value: &str,
    all: &BTreeMap<String, String>,
    is_keyed: bool,
) -> Option<&'static str> {
    let is_set = |wanted: fn(&str) -> bool, holds: &dyn Fn(&str) -> bool| {
        all.iter().any(|(name, value)| wanted(name) && holds(value))
    };
    let is_format = |name: &str| name.trim_start_matches("value.") == "format";
    let is_registry = |name: &str| {
        !name.starts_with("key.") && (name.ends_with(".url") || name.ends_with(".endpoint"))
    };
    match name.trim_start_matches("value.") {
        "fields-include" if fold(value) == "all" => None,
        "fields-include" | "key.fields-prefix" if !is_keyed => Some(
            "a plain source takes no columns from the Kafka key, so they would be NULL. Use \
             connector = 'upsert-kafka', or a column with METADATA FROM 'key'.",
        ),
        "key.avro-confluent.url" if !is_set(is_registry, &|url| url == value) => {
            Some("keys and values share one registry. Give this address as 'schema_registry.url'.")
        }
        name if name.starts_with("debezium.") => {
            let is_debezium = is_set(is_format, &|format| fold(format).starts_with("debezium"));
            (!is_debezium).then_some("it needs format = 'debezium_json' or 'debezium_avro'.")
        }
        _ => None,
    }
}

/// The connection's name and its registry's options.
fn find_connection(
    definitions: &Definitions,
    option: &WrittenOption,
    own: &Cluster,
) -> ScriptResult<(String, Options)> {
    let is_exact = definitions.connections.contains_key(&option.value);
    let name = if is_exact { option.value.clone() } else { option.value.to_lowercase() };
    let connection = definitions.connection(&name).map_err(|error| option.place.blame(error))?;
    let is_access = |name: &String| {
        ["bootstrap.", "security.", "sasl.", "ssl.", "enable.ssl."]
            .iter()
            .any(|stem| name.starts_with(stem))
    };
    if own.properties.keys().any(is_access) {
        return Err(option.refuse(
            "the connection gives the cluster's address and credentials, so the source may not.",
        ));
    }
    Ok((name, connection.format_options.clone()))
}

fn read_topics(reader: &mut OptionReader) -> ScriptResult<Option<Topics>> {
    let Some(option) = reader.take(&["topic", "topic_pattern"])? else { return Ok(None) };
    let text = option.value.trim().to_owned();
    if fold(&option.name) != "topic" {
        whole_name(&text).map_err(|error| option.refuse(error))?;
        return Ok(Some(Topics::Pattern(text)));
    }
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if text.is_empty() || text.len() > 249 || !text.chars().all(is_legal) {
        return Err(option.refuse(
            "a topic's name has up to 249 letters, digits, '.', '_' and '-'. For several topics, \
             use topic_pattern.",
        ));
    }
    Ok(Some(Topics::One(text)))
}

pub(super) fn read_start(reader: &mut OptionReader) -> ScriptResult<Option<Start>> {
    let modes = [
        ("earliest", Some(Start::Earliest)),
        ("latest", Some(Start::Latest)),
        ("group", Some(Start::GroupOffsets)),
        ("timestamp", None),
        ("earliest-offset", Some(Start::Earliest)),
        ("latest-offset", Some(Start::Latest)),
        ("group-offsets", Some(Start::GroupOffsets)),
    ];
    let mode = reader.choice(&["source.offset", "scan.startup.mode"], &modes)?;
    let time = reader.parse(&["source.timestamp", "scan.startup.timestamp-millis"], |text| {
        // Fewer digits would be seconds, or a year.
        let milliseconds = text.parse().ok().filter(|ms: &i64| *ms == 0 || *ms >= 100_000_000_000);
        milliseconds.map_or_else(|| parse_time_ms(text), Ok)
    })?;
    match (mode, time) {
        (None, None) => Ok(None),
        (Some(Some(start)), None) => Ok(Some(start)),
        (None | Some(None), Some(time)) => Ok(Some(Start::TimestampMs(time))),
        _ => Err(reader.place.invalid(
            "to start at a time, give both 'source.offset' = 'timestamp' and 'source.timestamp'.",
        )),
    }
}
