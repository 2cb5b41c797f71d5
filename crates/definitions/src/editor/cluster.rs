//! A Kafka cluster's options, from Flink's and Java's spellings to librdkafka's.
//!
//! Only listed properties pass: librdkafka has others that load libraries or run commands.

use super::options::{OptionReader, fold};
use crate::syntax::WrittenOption;
use crate::{Cluster, MskIam, Options, ScriptResult, jaas};

/// librdkafka's name, then other names. Each may also start with `properties.`.
const PROPERTIES: &[&[&str]] = &[
    &["bootstrap_servers"],
    &["sasl.username", "auth.username", "username"],
    &["sasl.password", "auth.password", "password"],
    &["ssl.ca.location"],
    &["ssl.ca.pem", "ssl.truststore.certificates"],
    &["ssl.certificate.location"],
    &["ssl.certificate.pem", "ssl.keystore.certificate.chain"],
    &["ssl.key.location"],
    &["ssl.key.pem", "ssl.keystore.key"],
    &["ssl.key.password"],
    &["ssl.keystore.password"],
    &["ssl.endpoint.identification.algorithm"],
    &["enable.ssl.certificate.verification"],
    &["client.id"],
    &["client.rack"],
    &["client.dns.lookup"],
    &["broker.address.family"],
    &["check.crcs"],
    &["connections.max.idle.ms"],
    &["fetch.max.bytes"],
    &["fetch.min.bytes"],
    &["fetch.wait.max.ms", "fetch.max.wait.ms"],
    &["max.partition.fetch.bytes"],
    &["metadata.max.age.ms"],
    &["queued.max.messages.kbytes"],
    &["receive.message.max.bytes"],
    &["reconnect.backoff.ms"],
    &["reconnect.backoff.max.ms"],
    &["socket.keepalive.enable"],
    &["socket.timeout.ms", "request.timeout.ms"],
];

/// They tune group membership and offset commits, which ingest does not rely on, or name classes.
const WITHOUT_EFFECT: &[&str] = &[
    "properties.allow.auto.create.topics",
    "properties.auto.commit.interval.ms",
    "properties.enable.auto.commit",
    "properties.heartbeat.interval.ms",
    "properties.max.poll.interval.ms",
    "properties.max.poll.records",
    "properties.partition.assignment.strategy",
    "properties.sasl.client.callback.handler.class",
    "properties.session.timeout.ms",
    "properties.ssl.truststore.password",
];

const PLAIN: &str = "PLAIN";
const MSK_IAM: &str = "OAUTHBEARER";

fn take(reader: &mut OptionReader, names: &[&str]) -> ScriptResult<Option<WrittenOption>> {
    let spellings =
        names.iter().flat_map(|name| [name.to_string(), format!("properties.{}", fold(name))]);
    reader.take(&spellings.collect::<Vec<_>>())
}

pub(super) fn read_cluster(reader: &mut OptionReader) -> ScriptResult<Cluster> {
    let mut properties = Options::default();
    for names in PROPERTIES {
        if let Some(option) = take(reader, names)? {
            properties.insert(fold(names[0]), option.value);
        }
    }
    reader.ignore(WITHOUT_EFFECT);
    read_stores(reader, &mut properties)?;
    let mechanism = read_mechanism(reader, &mut properties)?;
    read_protocol(reader, &mut properties, mechanism)?;
    let region = reader.text(&["auth.region", "msk.region"])?;
    Ok(Cluster {
        properties,
        msk_iam: (mechanism == Some(MSK_IAM)).then_some(MskIam { region }),
        msk_cluster_arn: reader.text(&["msk.cluster_arn"])?,
    })
}

/// What can only be judged once every option is known to be spelt right.
pub(super) fn check_cluster(
    reader: &OptionReader,
    cluster: &Cluster,
    what: &str,
) -> ScriptResult<()> {
    let has =
        |name: &str| cluster.properties.get(name).is_some_and(|value| !value.trim().is_empty());
    let has_either = |stem: &str| has(&format!("{stem}.pem")) || has(&format!("{stem}.location"));
    let logs_in = has("sasl.mechanism") && cluster.msk_iam.is_none();
    let uses_sasl =
        cluster.properties.get("security.protocol").is_some_and(|p| p.starts_with("SASL"));
    let missing = if !has("bootstrap.servers") {
        "bootstrap_servers = 'host:9092'"
    } else if (logs_in && !(has("sasl.username") && has("sasl.password")))
        || (uses_sasl && !has("sasl.mechanism"))
    {
        "'sasl.username' and 'sasl.password' for SASL"
    } else if has_either("ssl.certificate") != has_either("ssl.key") {
        "both a certificate and its key for mTLS"
    } else {
        return Ok(());
    };
    Err(reader.missing(what, missing))
}

/// Java's key stores work if they are PEM or PKCS#12 files.
fn read_stores(reader: &mut OptionReader, properties: &mut Options) -> ScriptResult<()> {
    let mut store = |name: &str| -> ScriptResult<_> {
        let declared = take(reader, &[&format!("ssl.{name}.type")])?;
        let Some(file) = take(reader, &[&format!("ssl.{name}.location")])? else { return Ok(None) };
        let extension = || file.value.rsplit('.').next().unwrap_or_default().to_owned();
        let kind = declared.map_or_else(extension, |declared| declared.value).to_lowercase();
        match (name, kind.as_str()) {
            (_, "pem" | "crt") => Ok(Some((true, file.value))),
            ("keystore", "pkcs12" | "p12" | "pfx") => Ok(Some((false, file.value))),
            _ => Err(file.refuse(
                "Java's key stores cannot be read. Export it as PEM, and use 'ssl.ca.location', \
                 'ssl.certificate.location' and 'ssl.key.location'.",
            )),
        }
    };
    let mut set = |names: &[&str], file: String| {
        properties.extend(names.iter().map(|name| (format!("ssl.{name}.location"), file.clone())));
    };
    if let Some((_, file)) = store("truststore")? {
        set(&["ca"], file);
    }
    match store("keystore")? {
        Some((true, file)) => set(&["certificate", "key"], file),
        Some((false, file)) => set(&["keystore"], file),
        None => {}
    }
    if let Some(algorithm) = properties.get_mut("ssl.endpoint.identification.algorithm") {
        *algorithm = if algorithm.is_empty() { "none".into() } else { algorithm.to_lowercase() };
    }
    Ok(())
}

fn read_mechanism(
    reader: &mut OptionReader,
    properties: &mut Options,
) -> ScriptResult<Option<&'static str>> {
    let kinds = [
        ("none", None),
        ("sasl", None),
        ("msk_iam", Some(MSK_IAM)),
        ("aws_msk_iam", Some(MSK_IAM)),
    ];
    let mut implied = reader.choice(&["auth.type", "auth"], &kinds)?.flatten();
    if let Some(config) = take(reader, &["sasl.jaas.config"])? {
        let login =
            jaas::field(&config.value, "username").zip(jaas::field(&config.value, "password"));
        match login {
            _ if config.value.contains("IAMLoginModule") => implied = Some(MSK_IAM),
            Some((user, password)) => {
                properties
                    .extend([("sasl.username".into(), user), ("sasl.password".into(), password)]);
            }
            None => {
                return Err(config.refuse(
                    "expected PlainLoginModule or ScramLoginModule with username=\"…\" and \
                     password=\"…\", or IAMLoginModule. A reference may stand for the password, \
                     but not for the whole line.",
                ));
            }
        }
    }
    let mechanisms = [
        (PLAIN, PLAIN),
        ("SCRAM-SHA-256", "SCRAM-SHA-256"),
        ("SCRAM-SHA-512", "SCRAM-SHA-512"),
        ("AWS_MSK_IAM", MSK_IAM),
    ];
    let declared = take(reader, &["sasl.mechanism", "sasl.mechanisms", "auth.mechanism"])?;
    let has_login = properties.keys().any(|name| name.starts_with("sasl."));
    let mechanism = (declared.map(|option| option.choice(&mechanisms)).transpose()?)
        .or(implied)
        .or(has_login.then_some(PLAIN));
    properties.extend(mechanism.map(|mechanism| ("sasl.mechanism".into(), mechanism.into())));
    Ok(mechanism)
}

/// A password travels over TLS unless the user says otherwise.
fn read_protocol(
    reader: &mut OptionReader,
    properties: &mut Options,
    mechanism: Option<&str>,
) -> ScriptResult<()> {
    let has_tls = properties.keys().any(|name| name.starts_with("ssl."));
    let protocol = match take(reader, &["security.protocol", "auth.protocol"])? {
        Some(option) => {
            let protocols = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
            let protocol = option.choice(&protocols.map(|protocol| (protocol, protocol)))?;
            if mechanism.is_some() && !protocol.starts_with("SASL") {
                return Err(option.refuse("logging in needs SASL_SSL or SASL_PLAINTEXT."));
            }
            protocol
        }
        None if mechanism.is_some() => "SASL_SSL",
        None if has_tls => "SSL",
        None => return Ok(()),
    };
    properties.insert("security.protocol".into(), protocol.into());
    Ok(())
}
