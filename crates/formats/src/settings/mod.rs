//! A source's format options, checked.

mod names;

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use frazil_base::Secret;
use regex::Regex;
use serde::{Deserialize, Serialize};

pub use names::{OPTIONS, SECRET_OPTIONS};

use crate::fault::excerpt;
use crate::json::same_name;
use crate::types::MOST_COLUMNS;
use crate::values::Unit;

/// How a key or value is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Json,
    Avro,
    Protobuf,
    Text,
    Bytes,
}

/// The tool whose envelope wraps the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tool {
    Debezium,
    Canal,
    Maxwell,
    Dms,
}

const FORMATS: &[(&str, (Syntax, Option<Tool>))] = &[
    ("json", (Syntax::Json, None)),
    ("avro", (Syntax::Avro, None)),
    ("avro_confluent", (Syntax::Avro, None)),
    ("protobuf", (Syntax::Protobuf, None)),
    ("debezium_json", (Syntax::Json, Some(Tool::Debezium))),
    ("debezium_avro", (Syntax::Avro, Some(Tool::Debezium))),
    ("debezium_avro_confluent", (Syntax::Avro, Some(Tool::Debezium))),
    ("canal_json", (Syntax::Json, Some(Tool::Canal))),
    ("maxwell_json", (Syntax::Json, Some(Tool::Maxwell))),
    ("dms_json", (Syntax::Json, Some(Tool::Dms))),
    ("raw", (Syntax::Text, None)),
    ("raw_string", (Syntax::Text, None)),
    ("raw_bytes", (Syntax::Bytes, None)),
];

const UNITS: &[(&str, Unit)] = &[
    ("s", Unit::Seconds),
    ("ms", Unit::Millis),
    ("us", Unit::Micros),
    ("ns", Unit::Nanos),
    ("seconds", Unit::Seconds),
    ("milliseconds", Unit::Millis),
    ("microseconds", Unit::Micros),
    ("nanoseconds", Unit::Nanos),
];

/// What Debezium's topic routing adds to keys, to tell the shards of a table apart.
pub(crate) const SHARD_FIELD: &str = "__dbz__physicalTableIdentifier";

const BOOLEANS: &[(&str, bool)] = &[("true", true), ("false", false)];

/// How Debezium writes a decimal as a string, where no schema says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DecimalHandling {
    Base64,
    Digits,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RegistrySettings {
    /// The address is a secret too, since it may hold a password.
    Confluent {
        url: Secret,
        credentials: Option<Credentials>,
    },
    Glue,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Credentials {
    Basic { user: String, password: Secret },
    Bearer(Secret),
}

/// A regular expression that must match a whole name.
#[derive(Clone, Debug)]
pub(crate) struct NameFilter(pub Regex);

impl PartialEq for NameFilter {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FormatSettings {
    pub(crate) syntax: Syntax,
    pub(crate) tool: Option<Tool>,
    /// `None` follows the value's syntax, and takes a key that is not in it as text.
    pub(crate) key_syntax: Option<Syntax>,
    pub(crate) key_prefix: String,
    pub(crate) adds_columns: bool,
    pub(crate) max_record_bytes: usize,
    pub(crate) max_columns: usize,
    /// By column name, or for all columns under the empty name.
    timestamp_units: Vec<(String, Unit)>,
    pub(crate) fail_on_missing: bool,
    pub(crate) placeholder: Option<Vec<u8>>,
    pub(crate) decimal_handling: Option<DecimalHandling>,
    /// `None` where keys are unique across shards.
    pub(crate) shard_field: Option<String>,
    pub(crate) database_filter: Option<NameFilter>,
    pub(crate) table_filter: Option<NameFilter>,
    pub(crate) schema: Option<String>,
    pub(crate) schema_file: Option<String>,
    pub(crate) key_schema: Option<String>,
    pub(crate) message: Option<String>,
    pub(crate) registry: Option<RegistrySettings>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptionError {
    pub option: String,
    pub message: String,
}

impl Display for OptionError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "option `{}`: {}", self.option, self.message)
    }
}

impl std::error::Error for OptionError {}

type Checked<T> = Result<T, OptionError>;

impl FormatSettings {
    pub const OPTIONS: &[&str] = OPTIONS;

    /// Reads the options in [`OPTIONS`] and passes over all others. It opens no file or connection.
    pub fn from_options(options: &BTreeMap<String, String>) -> Result<Self, OptionError> {
        let options = Options(options);
        options.check_those_without_effect()?;
        let (syntax, tool) = options
            .choice(names::FORMAT, FORMATS)?
            .ok_or_else(|| error("format", "a source needs one, such as format = 'json'"))?;
        let evolution = [("add", true), ("none", false)];
        let decimals = [
            ("precise", DecimalHandling::Base64),
            ("string", DecimalHandling::Digits),
            ("double", DecimalHandling::Digits),
        ];
        let settings = Self {
            syntax,
            tool,
            key_syntax: options.choice(&[names::KEY_FORMAT], FORMATS)?.map(|(syntax, _)| syntax),
            key_prefix: options.text(&[names::KEY_PREFIX]).unwrap_or_default(),
            adds_columns: options.choice(names::EVOLUTION, &evolution)?.unwrap_or(false),
            max_record_bytes: options
                .count(names::MAX_RECORD_BYTES, 256 << 20)?
                .unwrap_or(16 << 20),
            max_columns: options.count(names::MAX_COLUMNS, MOST_COLUMNS)?.unwrap_or(1_000),
            timestamp_units: options.timestamp_units()?,
            fail_on_missing: options.choice(names::FAIL_ON_MISSING, BOOLEANS)?.unwrap_or(false),
            placeholder: options.placeholder()?,
            decimal_handling: options.choice(names::DECIMAL_HANDLING, &decimals)?,
            shard_field: Some(options.text(names::SHARD_FIELD).unwrap_or(SHARD_FIELD.into()))
                .filter(|field| tool == Some(Tool::Debezium) && field != "none"),
            database_filter: options.filter(names::DATABASE_FILTER)?,
            table_filter: options.filter(names::TABLE_FILTER)?,
            schema: options.text(names::SCHEMA),
            schema_file: options.text(names::SCHEMA_FILE),
            key_schema: options.text(&[names::KEY_SCHEMA]),
            message: options.text(names::MESSAGE),
            registry: options.registry(),
        };
        settings.check_schema_source()?;
        let filter = options.get(names::TABLE_FILTER).or(options.get(names::DATABASE_FILTER));
        if let (Some((option, _)), None | Some(Tool::Debezium)) = (filter, tool) {
            return Err(error(option, "it applies only to canal_json, maxwell_json and dms_json"));
        }
        Ok(settings)
    }

    /// Whether records are inserts, updates and deletes, and not plain rows.
    pub fn is_change_format(&self) -> bool {
        self.tool.is_some()
    }

    pub(crate) fn timestamp_unit(&self, column: &str) -> Option<Unit> {
        let named = |name: &str| self.timestamp_units.iter().find(|pair| same_name(&pair.0, name));
        named(column).or_else(|| named("")).map(|(_, unit)| *unit)
    }

    fn check_schema_source(&self) -> Checked<()> {
        if self.schema.is_some() && self.schema_file.is_some() {
            return Err(error("schema_file", "give either `schema` or `schema_file`"));
        }
        let has_schema =
            self.registry.is_some() || self.schema.is_some() || self.schema_file.is_some();
        if matches!(self.syntax, Syntax::Avro | Syntax::Protobuf) && !has_schema {
            let message = "Avro and Protobuf cannot be read without the writer's schema. \
                 Set `schema_registry.url` (an address, or 'glue'), `schema` or `schema_file`.";
            return Err(error("format", message));
        }
        Ok(())
    }
}

fn error(option: &str, message: impl Display) -> OptionError {
    OptionError { option: option.to_owned(), message: message.to_string() }
}

fn choose<T: Copy>(option: &str, value: &str, choices: &[(&str, T)]) -> Checked<T> {
    let wanted = value.trim().to_lowercase().replace('-', "_");
    let found = choices.iter().find(|(name, _)| *name == wanted);
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        error(option, format_args!("'{}' is not one of {}", excerpt(value), names.join(", ")))
    })
}

struct Options<'a>(&'a BTreeMap<String, String>);

impl Options<'_> {
    /// The spelling that was used, and its value.
    fn get(&self, spellings: &[&str]) -> Option<(&String, &String)> {
        spellings.iter().find_map(|name| self.0.get_key_value(*name))
    }

    fn text(&self, spellings: &[&str]) -> Option<String> {
        self.get(spellings).map(|(_, value)| value.clone())
    }

    fn choice<T: Copy>(&self, spellings: &[&str], choices: &[(&str, T)]) -> Checked<Option<T>> {
        self.get(spellings).map(|(option, value)| choose(option, value, choices)).transpose()
    }

    fn count(&self, spellings: &[&str], most: usize) -> Checked<Option<usize>> {
        let Some((option, value)) = self.get(spellings) else { return Ok(None) };
        match value.trim().parse() {
            Ok(count) if (1..=most).contains(&count) => Ok(Some(count)),
            _ => Err(error(option, format_args!("expected a whole number from 1 to {most}"))),
        }
    }

    fn filter(&self, spellings: &[&str]) -> Checked<Option<NameFilter>> {
        let Some((option, pattern)) = self.get(spellings) else { return Ok(None) };
        let regex =
            Regex::new(&format!("^(?:{pattern})$")).map_err(|cause| error(option, cause))?;
        Ok(Some(NameFilter(regex)))
    }

    fn check_those_without_effect(&self) -> Checked<()> {
        for name in names::WITHOUT_EFFECT {
            self.choice(&[name], BOOLEANS)?;
        }
        self.choice(names::FIELDS_INCLUDE, &[("all", ()), ("except_key", ())])?;
        self.choice(
            names::CREDENTIALS_SOURCE,
            &[("user_info", ()), ("static_token", ()), ("url", ())],
        )?;
        Ok(())
    }

    /// Reads a list such as `ms, created_at=us`.
    fn timestamp_units(&self) -> Checked<Vec<(String, Unit)>> {
        let mut units = Vec::new();
        if let Some((option, list)) = self.get(names::TIMESTAMP_UNIT) {
            for entry in list.split(',') {
                let (column, unit) = entry.rsplit_once('=').unwrap_or(("", entry));
                units.push((column.trim().to_owned(), choose(option, unit, UNITS)?));
            }
        }
        let formats = [
            ("sql", None),
            ("iso_8601", None),
            ("rfc3339", None),
            ("unix_millis", Some(Unit::Millis)),
        ];
        let implied = self.choice(names::TIMESTAMP_FORMAT, &formats)?.flatten();
        units.extend(implied.map(|unit| (String::new(), unit)));
        Ok(units)
    }

    fn placeholder(&self) -> Checked<Option<Vec<u8>>> {
        let Some((option, value)) = self.get(names::PLACEHOLDER) else { return Ok(None) };
        let bytes = match value.strip_prefix("hex:") {
            Some(digits) => hex::decode(digits).map_err(|cause| error(option, cause))?,
            None => value.clone().into_bytes(),
        };
        if bytes.is_empty() { Err(error(option, "it cannot be empty")) } else { Ok(Some(bytes)) }
    }

    fn registry(&self) -> Option<RegistrySettings> {
        let url = self.text(names::REGISTRY_URL)?;
        if url.eq_ignore_ascii_case("glue") {
            return Some(RegistrySettings::Glue);
        }
        let basic = |user: &str, password: &str| Credentials::Basic {
            user: user.to_owned(),
            password: Secret::new(password),
        };
        let password = self.text(names::REGISTRY_PASSWORD).unwrap_or_default();
        let user_info = self.text(names::REGISTRY_USER_INFO).map(|info| {
            let (user, password) = info.split_once(':').unwrap_or((&info, ""));
            basic(user, password)
        });
        let token = self.text(names::REGISTRY_TOKEN).map(Secret::new).map(Credentials::Bearer);
        let user = self.text(names::REGISTRY_USER).map(|user| basic(&user, &password));
        let credentials = user.or(user_info).or(token);
        Some(RegistrySettings::Confluent { url: Secret::new(url), credentials })
    }
}
