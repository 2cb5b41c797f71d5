//! Finds the changes in the envelopes of CDC tools.

mod canal;
mod debezium;
mod dms;
mod maxwell;

use std::borrow::Cow;
use std::sync::Arc;

pub(crate) use debezium::{NEW_KEY_HEADER, OLD_KEY_HEADER, is_envelope};
pub(crate) use maxwell::KEY_PREFIX as MAXWELL_KEY_PREFIX;

use crate::Op;
use crate::cells::Dialect;
use crate::fault::{Fault, Outcome, excerpt};
use crate::json::{self, Members};
use crate::payload::Payload;
use crate::schema::Source;
use crate::settings::{FormatSettings, NameFilter, Tool};

/// What one record says.
#[derive(Default)]
pub(crate) struct Message<'a> {
    pub events: Vec<Event<'a>>,
    /// The schema of the rows.
    pub schema: Option<Arc<Source>>,
    /// Whether the schema names every field that a row can have.
    pub is_complete: bool,
    pub dialect: Dialect,
    pub event_time_ms: Option<i64>,
    pub log_position: Option<i64>,
    /// Whether key columns may stand in the Kafka key alone.
    pub may_lack_key: bool,
    /// A JSON array of the key's fields, where the envelope names them.
    pub key_fields: Option<&'a [u8]>,
}

pub(crate) struct Event<'a> {
    pub op: Op,
    /// The new row, or for a delete the old one.
    pub row: Option<&'a [u8]>,
    /// Values from before an update: all, or only those that changed.
    pub old: Option<Cow<'a, [u8]>>,
}

impl<'a> Event<'a> {
    pub fn new(op: Op, row: Option<&'a [u8]>) -> Self {
        Self { op, row, old: None }
    }

    fn with_old(self, old: Option<&'a [u8]>) -> Self {
        Self { old: old.filter(|old| json::is_object(old)).map(Cow::Borrowed), ..self }
    }
}

/// Reads the envelopes of one batch.
pub(crate) struct Envelopes<'s> {
    settings: &'s FormatSettings,
    canal_types: canal::Types,
}

impl<'s> Envelopes<'s> {
    pub fn new(settings: &'s FormatSettings) -> Self {
        Self { settings, canal_types: canal::Types::default() }
    }

    /// A value without an envelope is one row, which replaces that of its key.
    pub fn read<'a>(&mut self, payload: &'a Payload<'_>) -> Outcome<Message<'a>> {
        let members = || Members::of(&payload.json);
        match self.settings.tool {
            None => Ok(Message { may_lack_key: true, ..bare_row(Op::Update, payload) }),
            Some(Tool::Debezium) => debezium::read(payload, &members()?),
            Some(Tool::Canal) => canal::read(&members()?, self.settings, &mut self.canal_types),
            Some(Tool::Maxwell) => maxwell::read(&members()?, self.settings),
            Some(Tool::Dms) => dms::read(&members()?, self.settings),
        }
    }
}

/// Whether the tool itself put this field among the columns of a row.
pub(crate) fn is_bookkeeping(tool: Option<Tool>, field: &str) -> bool {
    match tool {
        Some(Tool::Debezium) => debezium::is_added_field(field),
        Some(Tool::Dms) => field.starts_with(dms::OLD_VALUE_PREFIX),
        _ => false,
    }
}

fn bare_row<'a>(op: Op, payload: &'a Payload<'_>) -> Message<'a> {
    Message {
        events: vec![Event::new(op, Some(&payload.json))],
        schema: payload.schema.clone(),
        is_complete: payload.is_complete,
        ..Message::default()
    }
}

/// Whether the record is of a table that the source takes. `names` are the envelope's members
/// for the database and the table.
fn is_included(members: &Members<'_>, names: [&str; 2], settings: &FormatSettings) -> bool {
    let passes = |filter: &Option<NameFilter>, name| {
        filter.as_ref().is_none_or(|NameFilter(pattern)| {
            members.text(name).is_some_and(|name| pattern.is_match(&name))
        })
    };
    passes(&settings.database_filter, names[0]) && passes(&settings.table_filter, names[1])
}

/// Canal and DMS send the DDL of other tables to a topic too.
fn truncate<'a>(table: Option<Cow<'_, str>>, settings: &FormatSettings) -> Outcome<Event<'a>> {
    if settings.table_filter.is_some() {
        return Ok(Event::new(Op::Truncate, None));
    }
    let table = excerpt(&table.unwrap_or_default());
    Err(Fault::new(format_args!("it truncates `{table}`, which may be another table"))
        .stopping("Set `include_table` to the table that this source reads"))
}

fn required<'a>(members: &Members<'a>, name: &str, tool: &str) -> Outcome<&'a [u8]> {
    members.get(name).ok_or_else(|| {
        Fault::new(format_args!("it has no `{name}`, which a change from {tool} needs"))
    })
}

fn required_text<'a>(members: &Members<'a>, name: &str, tool: &str) -> Outcome<Cow<'a, str>> {
    required(members, name, tool).map(|json| json::text(json).unwrap_or_default())
}

fn unknown_operation(operation: &str, tool: &str) -> Fault {
    Fault::new(format_args!("`{}` is not an operation of {tool}", excerpt(operation)))
}
