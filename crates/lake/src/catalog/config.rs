//! What users write to name a catalog, checked and brought to one spelling.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use frazil_base::aws::{AwsKeys, AwsSettings};
use frazil_base::{Error, Result, Secret, resolve_references};
use serde::{Deserialize, Serialize};

use crate::storage::S3Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CatalogKind {
    Sql,
    Rest,
    Glue,
}

/// Values may hold `${env:…}` and `${secret:…}` references, which are resolved on connecting.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CatalogConfig {
    kind: CatalogKind,
    options: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptionError {
    /// As the user spelt it, or in its main spelling if it is missing.
    pub option: String,
    pub message: String,
}

impl From<OptionError> for Error {
    fn from(error: OptionError) -> Self {
        Self::invalid(error.message)
    }
}

/// Other engines' names for our options.
const ALIASES: &[(&str, &str)] = &[
    ("catalog-type", "type"),
    ("url", "uri"),
    ("jdbc.user", "user"),
    ("jdbc.password", "password"),
    ("client.region", "region"),
    ("glue.region", "region"),
    ("rest.signing-region", "region"),
    ("rest.signing-name", "signing-name"),
    ("rest.sigv4-enabled", "sigv4"),
    ("glue.endpoint", "uri"),
    ("s3.aws-access-key", "s3.access-key-id"),
    ("s3.aws-secret-key", "s3.secret-access-key"),
];
/// They choose Java classes and caches, of which Frazil has none.
const IGNORED: &[&str] = &["io-impl", "property-version", "cache-enabled"];
const FLAGS: &[&str] = &["sigv4", "s3.path-style-access"];
const SECRETS: &[&str] =
    &["token", "credential", "password", "s3.secret-access-key", "s3.session-token"];

impl CatalogConfig {
    /// Set on a catalog that a remote client defined. It gets no local files, and this process's
    /// AWS identity goes to no address that it names.
    pub const CONFINED: &str = "confined";

    /// Every option in its main spelling. Each may also start with `catalog.`, and use `_` for `-`.
    pub const OPTIONS: &[&str] = &[
        "type",
        "uri",
        "warehouse",
        "prefix",
        "catalog-name",
        "user",
        "password",
        "token",
        "credential",
        "oauth2-server-uri",
        "scope",
        "sigv4",
        "signing-name",
        "region",
        "glue.id",
        Self::CONFINED,
        "s3.endpoint",
        "s3.region",
        "s3.path-style-access",
        "s3.access-key-id",
        "s3.secret-access-key",
        "s3.session-token",
    ];

    /// Whether the value of `option`, in any spelling, must not be shown. A `uri` may hold a
    /// password as well.
    pub fn is_secret(option: &str) -> bool {
        let option = main_spelling(option);
        SECRETS.contains(&option.as_str()) || option.starts_with("header.")
    }

    /// Takes `glue`, a `postgres://` or `sqlite:` URL, the URL of a REST catalog, or the ARN of an
    /// S3 table bucket. Options follow as `?name=value&…`.
    pub fn from_url(url: &str) -> Result<Self> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let mut options = BTreeMap::new();
        let mut driver_options = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            // A `+` in a key or token is itself, not a space.
            let literal = pair.replace('+', "%2B");
            for (option, value) in url::form_urlencoded::parse(literal.as_bytes()).into_owned() {
                if is_known(&main_spelling(&option))
                    || kind_of_uri(address) != Some(CatalogKind::Sql)
                {
                    options.insert(option, value);
                } else {
                    driver_options.push(pair);
                }
            }
        }
        let (option, value) = match address {
            "glue" => ("type", address.to_owned()),
            _ if table_bucket_region(address).is_some() => ("warehouse", address.to_owned()),
            _ if kind_of_uri(address).is_none() => {
                return Err(Error::invalid(
                    "the catalog must be `glue`, a postgres://, sqlite:, http:// or https:// URL, \
                     or the ARN of an S3 table bucket",
                ));
            }
            _ if driver_options.is_empty() => ("uri", address.to_owned()),
            _ => ("uri", format!("{address}?{}", driver_options.join("&"))),
        };
        options.insert(option.to_owned(), value);
        Ok(Self::from_options(&options)?)
    }

    /// Takes the options of `CREATE CATALOG`, or the `catalog.*` and `s3.*` options of a sink.
    pub fn from_options(given: &BTreeMap<String, String>) -> Result<Self, OptionError> {
        let mut options = BTreeMap::new();
        let mut kind = None;
        for (spelt, value) in given {
            let refuse = |message| OptionError { option: spelt.clone(), message };
            let option = main_spelling(spelt);
            check_option(&option, spelt, value).map_err(refuse)?;
            if option == "type" {
                kind = parse_kind(value).map_err(refuse)?.or(kind);
            } else if !IGNORED.contains(&option.as_str())
                && options.insert(option.clone(), value.clone()).is_some_and(|old| old != *value)
            {
                return Err(refuse(format!("'{spelt}' repeats '{option}' with another value")));
            }
        }
        if let Some(region) = options.get("warehouse").and_then(|arn| table_bucket_region(arn)) {
            let uri = format!("https://s3tables.{region}.amazonaws.com/iceberg");
            options.entry("uri".to_owned()).or_insert(uri);
        }
        let kind =
            kind.or_else(|| kind_of_uri(options.get("uri")?)).ok_or_else(|| OptionError {
                option: "catalog-type".to_owned(),
                message: "a catalog needs 'catalog-type': 'rest', 'glue' or 'sql'".to_owned(),
            })?;
        let config = Self { kind, options };
        config.check_together().map(|()| config)
    }

    pub(crate) fn sqlite(file: &Path) -> Self {
        let options = [("uri".to_owned(), format!("sqlite:{}", file.display()))].into();
        Self { kind: CatalogKind::Sql, options }
    }

    pub fn kind(&self) -> CatalogKind {
        self.kind
    }

    /// The value of an option, by its main spelling.
    pub fn option(&self, option: &str) -> Option<&str> {
        self.options.get(option).map(String::as_str)
    }

    pub(crate) fn is_confined(&self) -> bool {
        self.option(Self::CONFINED) == Some("true")
    }

    pub(super) fn options(&self) -> &BTreeMap<String, String> {
        &self.options
    }

    pub(crate) async fn resolved(&self) -> Result<Self> {
        let mut resolved = self.clone();
        for value in resolved.options.values_mut() {
            *value = resolve_references(value).await?;
        }
        Ok(resolved)
    }

    pub(crate) fn s3_settings(&self) -> S3Settings {
        s3_settings(&self.options)
    }

    fn check_together(&self) -> Result<(), OptionError> {
        let refuse = |option: &str, message: &str| {
            Err(OptionError { option: option.to_owned(), message: message.to_owned() })
        };
        let uri = self.option("uri");
        let fits =
            |kind| uri.is_some_and(|uri| uri.starts_with("${") || kind_of_uri(uri) == Some(kind));
        let has = |option| self.options.contains_key(option);
        match self.kind {
            CatalogKind::Rest if !fits(CatalogKind::Rest) => {
                refuse("uri", "a REST catalog needs a 'uri' that starts with http:// or https://")
            }
            CatalogKind::Sql if !fits(CatalogKind::Sql) => {
                refuse("uri", "a SQL catalog needs a 'uri' that starts with postgres:// or sqlite:")
            }
            _ if has("s3.access-key-id") != has("s3.secret-access-key") => refuse(
                "s3.access-key-id",
                "'s3.access-key-id' and 's3.secret-access-key' go together: give both or neither",
            ),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for CatalogConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("CatalogConfig")
            .field(&self.kind)
            .field(&self.options.keys())
            .finish()
    }
}

/// Reads Iceberg's standard `s3.*` properties, which REST catalogs send too.
pub(super) fn s3_settings(options: &BTreeMap<String, String>) -> S3Settings {
    let get = |option: &str| options.get(option).filter(|value| !value.is_empty()).cloned();
    let keys =
        get("s3.access-key-id").zip(get("s3.secret-access-key")).map(|(id, secret)| AwsKeys {
            access_key_id: id,
            secret_access_key: Secret::new(secret),
            session_token: get("s3.session-token").map(Secret::new),
        });
    let region = get("s3.region").or_else(|| get("region")).or_else(|| get("client.region"));
    S3Settings {
        aws: AwsSettings { region, endpoint: get("s3.endpoint"), keys },
        path_style: get("s3.path-style-access").map(|flag| flag.eq_ignore_ascii_case("true")),
    }
}

fn main_spelling(option: &str) -> String {
    let option = option.strip_prefix("catalog.").unwrap_or(option);
    if option.starts_with("header.") {
        return option.to_owned();
    }
    let option = option.to_ascii_lowercase().replace('_', "-");
    ALIASES
        .iter()
        .find(|(alias, _)| *alias == option)
        .map_or(option, |(_, main)| (*main).to_owned())
}

fn is_known(option: &str) -> bool {
    CatalogConfig::OPTIONS.contains(&option)
        || IGNORED.contains(&option)
        || option.starts_with("header.")
}

fn check_option(option: &str, spelt: &str, value: &str) -> Result<(), String> {
    if !is_known(option) {
        let names = CatalogConfig::OPTIONS.iter().chain(ALIASES.iter().map(|(alias, _)| alias));
        let nearest = names.map(|name| (strsim::damerau_levenshtein(name, option), name)).min();
        let prefix = if spelt.starts_with("catalog.") { "catalog." } else { "" };
        return Err(match nearest {
            Some((..=3, name)) => {
                format!("a catalog has no option '{spelt}'. Did you mean '{prefix}{name}'?")
            }
            _ => format!(
                "a catalog has no option '{spelt}'. It has: {}.",
                CatalogConfig::OPTIONS.join(", ")
            ),
        });
    }
    let is_flag = ["true", "false"].iter().any(|flag| value.eq_ignore_ascii_case(flag));
    if FLAGS.contains(&option) && !is_flag {
        return Err(format!("'{spelt}' must be 'true' or 'false'"));
    }
    let is_http = value.starts_with("${") || kind_of_uri(value) == Some(CatalogKind::Rest);
    if ["s3.endpoint", "oauth2-server-uri"].contains(&option) && !is_http {
        return Err(format!("'{spelt}' must start with http:// or https://"));
    }
    Ok(())
}

/// Flink writes `'type' = 'iceberg'`, and the kind in `catalog-type`.
fn parse_kind(value: &str) -> Result<Option<CatalogKind>, String> {
    match value.to_ascii_lowercase().as_str() {
        "iceberg" => Ok(None),
        "rest" | "s3tables" => Ok(Some(CatalogKind::Rest)),
        "glue" => Ok(Some(CatalogKind::Glue)),
        "sql" | "jdbc" | "postgres" | "sqlite" => Ok(Some(CatalogKind::Sql)),
        _ => Err(format!("there is no catalog type '{value}'. Use 'rest', 'glue' or 'sql'.")),
    }
}

fn kind_of_uri(uri: &str) -> Option<CatalogKind> {
    let (scheme, _) = uri.strip_prefix("jdbc:").unwrap_or(uri).split_once(':')?;
    // SQLAlchemy adds a driver, as in `postgresql+psycopg2`.
    match scheme.split('+').next()? {
        "http" | "https" => Some(CatalogKind::Rest),
        "postgres" | "postgresql" | "sqlite" => Some(CatalogKind::Sql),
        _ => None,
    }
}

fn table_bucket_region(arn: &str) -> Option<&str> {
    arn.strip_prefix("arn:aws:s3tables:")?.split(':').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<CatalogConfig, OptionError> {
        CatalogConfig::from_options(&pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect())
    }

    #[test]
    fn both_spellings_and_a_url_name_the_same_catalog() {
        let sink =
            [("catalog.type", "rest"), ("catalog.url", "http://c/x"), ("catalog.token", "a+b")];
        let flink = [
            ("type", "iceberg"),
            ("catalog-type", "rest"),
            ("uri", "http://c/x"),
            ("token", "a+b"),
            ("io-impl", "org.apache.iceberg.aws.s3.S3FileIO"),
        ];
        assert_eq!(parse(&sink).unwrap(), parse(&flink).unwrap());
        assert_eq!(parse(&sink).unwrap(), CatalogConfig::from_url("http://c/x?token=a+b").unwrap());
    }

    #[test]
    fn a_postgres_url_keeps_the_drivers_options_and_hides_its_password() {
        let url = "postgres://u:hunter2@db/x?sslmode=require&catalog-name=prod";
        let config = CatalogConfig::from_url(url).unwrap();
        assert_eq!(config.option("uri"), Some("postgres://u:hunter2@db/x?sslmode=require"));
        assert_eq!(config.option("catalog-name"), Some("prod"));
        assert!(!format!("{config:?}").contains("hunter2"));
        let error = CatalogConfig::from_url("mysql://u:hunter2@db/x").unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }

    #[test]
    fn a_table_bucket_leads_to_the_endpoint_of_its_region() {
        let config = CatalogConfig::from_url("arn:aws:s3tables:eu-west-1:123:bucket/b").unwrap();
        assert_eq!(config.option("uri"), Some("https://s3tables.eu-west-1.amazonaws.com/iceberg"));
    }

    #[test]
    fn mistakes_name_their_option() {
        let error = parse(&[("type", "glue"), ("catalog.warehous", "x")]).unwrap_err();
        assert_eq!(error.option, "catalog.warehous");
        assert!(error.message.ends_with("Did you mean 'catalog.warehouse'?"), "{error:?}");
        assert_eq!(parse(&[("type", "rest")]).unwrap_err().option, "uri");
        assert_eq!(parse(&[("catalog-type", "hive")]).unwrap_err().option, "catalog-type");
        assert_eq!(parse(&[("uri", "http://a"), ("url", "http://b")]).unwrap_err().option, "url");
    }
}
