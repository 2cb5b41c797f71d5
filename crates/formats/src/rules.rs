//! A source's definition, in the form that decoding consults.

use std::sync::Arc;

use arrow::datatypes::Field;
use frazil_base::{Error, Result};

use crate::exclusions::Exclusions;
use crate::fault::Outcome;
use crate::json::{self, Members, same_name};
use crate::schema::WriterType;
use crate::settings::{FormatSettings, Syntax, Tool};
use crate::types::{Column, MOST_COLUMNS, Origin, Type};
use crate::values::Placeholder;

/// Starts the names of DMS's before-image columns.
pub(crate) const DMS_OLD_VALUE_PREFIX: &str = "BI_";

#[derive(Clone, Debug)]
pub struct SourceSpec {
    pub settings: FormatSettings,
    /// As declared, without METADATA columns. With none, the records supply them.
    pub columns: Vec<Field>,
    pub primary_key: Vec<String>,
    /// Each record replaces the row of its key, and a tombstone deletes it.
    pub upsert: bool,
    /// Fields, or paths to nested ones, that must reach neither the table nor its dead letters.
    pub excluded: Vec<String>,
    pub topic: Option<String>,
    /// The topic is one of a pattern's, so a name in `excluded` may be meant for another.
    pub is_one_of_many: bool,
}

pub(crate) struct Rules {
    pub settings: FormatSettings,
    pub declared: Vec<Column>,
    pub primary_key: Vec<String>,
    pub excluded: Exclusions,
    /// What a file says of all its rows.
    pub stated: Option<Arc<WriterType>>,
    /// Whether records are changes.
    pub is_keyed: bool,
    /// Whether new fields become columns.
    pub evolves: bool,
    /// Whether `payload` is a column, and not the wrapping of a record with a schema.
    pub reads_payload_field: bool,
    pub placeholder: Option<Placeholder>,
}

impl Rules {
    pub fn new(spec: SourceSpec) -> Result<Self> {
        let SourceSpec { settings, columns, primary_key, upsert, excluded, is_one_of_many, .. } =
            spec;
        let mut declared = columns.iter().map(Column::declared).collect::<Result<Vec<_>>>()?;
        if declared.len() > MOST_COLUMNS {
            return Err(Error::invalid(format_args!(
                "a source has at most {MOST_COLUMNS} columns. Declare only those that you need"
            )));
        }
        if matches!(settings.syntax, Syntax::Text | Syntax::Bytes) {
            add_raw_column(&mut declared, &primary_key, upsert, settings.syntax)?;
        }
        let is_debezium = settings.tool == Some(Tool::Debezium);
        let rules = Self {
            is_keyed: upsert || settings.is_change_format(),
            evolves: declared.is_empty() || settings.adds_columns,
            reads_payload_field: !is_debezium
                && declared.iter().any(|c| same_name(&c.name, "payload")),
            placeholder: is_debezium.then(|| Placeholder::new(settings.placeholder.as_deref())),
            settings,
            declared,
            primary_key,
            excluded: Exclusions::new(excluded, is_one_of_many),
            stated: None,
        };
        match rules.primary_key.iter().find(|name| rules.excluded.has_field(name)) {
            Some(name) => Err(excluded_key(name)),
            None => Ok(rules),
        }
    }

    /// Whether values choose the type `kind` of a column. Only MongoDB's can be times or bytes,
    /// so the rows of a file go into such a column as into a declared one.
    pub fn infers(&self, column: &Column, kind: &Type) -> bool {
        let is_tagged = matches!(kind, Type::Timestamp | Type::TimestampTz | Type::Binary);
        column.origin == Origin::Inferred && (!is_tagged || self.settings.tool.is_some())
    }

    /// Whether a top-level field is left out of inference on purpose.
    pub fn hides(&self, field: &str) -> bool {
        let is_added_by_tool = match self.settings.tool {
            Some(Tool::Debezium) => is_added_by_debezium(field),
            Some(Tool::Dms) => field.starts_with(DMS_OLD_VALUE_PREFIX),
            _ => false,
        };
        is_added_by_tool || self.excluded.has_field(field)
    }

    /// The shard that a Kafka key names.
    pub fn shard_in(&self, key: &[u8]) -> Option<String> {
        Members::of(key).ok()?.text(self.settings.shard_field.as_deref()?).map(String::from)
    }

    /// The row of a raw value.
    pub fn raw_row(&self, bytes: &[u8]) -> Outcome<Vec<u8>> {
        let is_key = |column: &&Column| self.is_keyed && self.primary_key.contains(&column.name);
        let column = self.declared.iter().find(|column| !is_key(column));
        let is_binary =
            column.is_some_and(|column| matches!(column.kind, Type::Binary | Type::Fixed(_)));
        json::wrap_raw(column.map_or("", |column| &column.field), bytes, is_binary)
    }
}

pub(crate) fn excluded_key(name: &str) -> Error {
    Error::invalid(format_args!("column `{name}` is part of the key, so it cannot be excluded"))
}

fn add_raw_column(
    declared: &mut Vec<Column>,
    key: &[String],
    upsert: bool,
    syntax: Syntax,
) -> Result<()> {
    match declared.iter().filter(|column| !upsert || !key.contains(&column.name)).count() {
        0 => {
            let kind = if syntax == Syntax::Bytes { Type::Binary } else { Type::String };
            declared.push(Column::new("value".into(), "value", kind, Origin::Declared));
            Ok(())
        }
        1 => Ok(()),
        _ => Err(Error::invalid("a raw format fills one column: declare one, or none")),
    }
}

/// What `add.fields` and the delete mode `rewrite` add to a flat row.
fn is_added_by_debezium(field: &str) -> bool {
    const NAMES: &[&str] = &[
        "deleted",
        "op",
        "ts_ms",
        "ts_us",
        "ts_ns",
        "lsn",
        "txId",
        "sequence",
        "snapshot",
        "db",
        "schema",
        "table",
        "name",
        "connector",
        "file",
        "pos",
        "row",
        "gtid",
        "scn",
        "server_id",
        "change_lsn",
        "commit_lsn",
        "event_serial_no",
        "collection",
        "ord",
    ];
    field.strip_prefix("__").is_some_and(|name| {
        NAMES.contains(&name) || name.starts_with("source_") || name.starts_with("transaction_")
    })
}
