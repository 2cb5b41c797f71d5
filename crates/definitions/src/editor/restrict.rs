//! What a statement from a remote client may define.
//!
//! Invariant: it can name no local file, and no value of this process's environment, its AWS
//! identity or another definition travels to an address that the statement chose.

use frazil_lake::catalog::{CatalogConfig, CatalogKind};

use super::options::fold;
use super::{Action, Change, Editor};
use crate::syntax::{Contents, ObjectKind};
use crate::{Cluster, Connector, Definitions, KafkaSource, Options, ScriptResult};

impl Editor {
    /// Marks a remote client's catalog, unless it only repeats a stored one.
    pub(super) fn confined(&self, name: &str, mut catalog: Options) -> Options {
        if self.is_restricted && self.definitions.catalog_options(name) != Some(&catalog) {
            catalog.retain(|option, _| !fold(option).ends_with(CatalogConfig::CONFINED));
            catalog.insert(CatalogConfig::CONFINED.into(), "true".into());
        }
        catalog
    }
}

pub(super) fn check(
    before: &Definitions,
    after: &Definitions,
    changes: &[Change],
) -> ScriptResult<()> {
    for change in changes.iter().filter(|change| {
        matches!(change.action, Action::Created | Action::Updated) || change.contents.is_some()
    }) {
        if let Some(why) = objection(before, after, change) {
            return Err(change.place.blame(frazil_base::Error::denied(format_args!(
                "over HTTP, a statement cannot {why}. Run it with `frazil apply`, or use a \
                 connection or catalog that was defined there."
            ))));
        }
    }
    Ok(())
}

fn objection(before: &Definitions, after: &Definitions, change: &Change) -> Option<String> {
    let name = &change.name;
    let catalog = || {
        let options =
            after.catalog_options(name).filter(|new| before.catalog_options(name) != Some(new));
        options.and_then(catalog_objection)
    };
    match change.kind {
        _ if matches!(change.contents, Some(Contents::File { .. })) => Some("read a file".into()),
        ObjectKind::Catalog | ObjectKind::Sink => catalog(),
        // Its table would let a client test guesses against the secret.
        ObjectKind::Pipeline => after
            .pipelines
            .get(name)?
            .settings
            .hash_key
            .as_ref()
            .map(|_| "use 'hmac.secret'".into()),
        ObjectKind::Override => {
            let pipeline = after.pipelines.get(&after.overrides.get(name)?.pipeline)?;
            pipeline
                .settings
                .hash_key
                .as_ref()
                .map(|_| "change a pipeline that has 'hmac.secret'".into())
        }
        ObjectKind::Connection => {
            let connection = after.connections.get(name)?;
            own_objection(&connection.cluster, &connection.options).or_else(|| {
                let mut kept = before.sources.iter().filter(|(name, old)| after.sources.get(*name) == Some(old));
                let (user, _) = kept.find(|(_, source)| {
                    matches!(&source.connector, Connector::Kafka(kafka) if kafka.connection.as_ref() == Some(name))
                        && source.options.with_references().chain(source.options.literal_secrets()).next().is_some()
                })?;
                Some(format!("move a connection that would get the secrets of source {user}"))
            })
        }
        ObjectKind::Source => {
            let source = after.sources.get(name)?;
            let kafka = match &source.connector {
                Connector::Kafka(kafka) => kafka,
                Connector::Iceberg(_) => return catalog(),
                // It would be sent this process's PGPASSWORD.
                Connector::Postgres(_) => return Some("define a PostgreSQL source".into()),
            };
            own_objection(&kafka.cluster, &source.options)
                .or_else(|| registry_objection(after, kafka))
        }
        _ => None,
    }
}

fn reference_objection(options: &Options) -> Option<String> {
    let option = options.with_references().next()?;
    Some(format!("use an environment variable or a stored secret, as '{option}' does"))
}

fn own_objection(cluster: &Cluster, options: &Options) -> Option<String> {
    let names_file =
        |option: &&String| [".location", ".file"].iter().any(|end| fold(option).ends_with(end));
    (reference_objection(options))
        // A JAAS line can hide a reference behind escapes.
        .or_else(|| reference_objection(&cluster.properties))
        .or_else(|| {
            options.keys().find(names_file).map(|option| format!("name a file, as '{option}' does"))
        })
        .or_else(|| {
            cluster
                .msk_iam
                .as_ref()
                .map(|_| "sign in to a broker with this server's AWS identity".into())
        })
}

/// A source's own registry would be sent the credentials of its connection's.
fn registry_objection(all: &Definitions, kafka: &KafkaSource) -> Option<String> {
    let shared = &all.connections.get(kafka.connection.as_ref()?)?.format_options;
    let is_address = |option: &String| option.ends_with(".url") || option.ends_with(".endpoint");
    (!shared.is_empty() && kafka.format_options.keys().any(is_address))
        .then(|| "give a connection's source another schema registry".into())
}

fn catalog_objection(options: &Options) -> Option<String> {
    let config = options.catalog_config().ok()?;
    let has = |option| config.option(option).is_some_and(|value| !value.is_empty());
    let why = match config.kind() {
        CatalogKind::Sql | CatalogKind::Glue => "define a catalog other than a REST one",
        _ if has("sigv4") || has("signing-name") => "sign requests with this server's AWS identity",
        _ if has("s3.endpoint") && !(has("s3.access-key-id") && has("s3.secret-access-key")) => {
            "send this server's AWS identity to its own 's3.endpoint'"
        }
        _ => return reference_objection(options),
    };
    Some(why.into())
}
