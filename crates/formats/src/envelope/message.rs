//! What the envelopes of all tools have in common.

use std::borrow::Cow;
use std::sync::Arc;

use crate::fault::{Fault, Outcome, excerpt};
use crate::json::{self, Members};
use crate::payload::Payload;
use crate::schema::WriterType;
use crate::settings::{FormatSettings, NameFilter};
use crate::values::Dialect;
use crate::{LogPlace, Op};

/// What one record says.
#[derive(Default)]
pub(crate) struct Message<'a> {
    pub events: Vec<Event<'a>>,
    /// The schema of the rows.
    pub schema: Option<Arc<WriterType>>,
    /// Whether the schema names every field that a row can have.
    pub is_complete: bool,
    pub dialect: Dialect,
    pub event_time_ms: Option<i64>,
    pub sent_ms: Option<i64>,
    pub place: Option<LogPlace>,
    /// The source's table, where the tool names it in every record.
    pub table: Option<String>,
    /// Whether it is a table's first row in a snapshot.
    pub begins_snapshot: bool,
    /// Whether it is a row with no envelope, which may not tell an insert from an update.
    pub is_flat: bool,
    /// Whether key columns may stand in the Kafka key alone.
    pub may_lack_key: bool,
    /// A JSON array of the key's fields, where the envelope names them.
    pub key_fields: Option<&'a [u8]>,
}

pub(crate) struct Event<'a> {
    pub op: Op,
    /// The new row, or for a delete the old one.
    pub row: Option<Cow<'a, [u8]>>,
    /// Values from before an update: all, or only those that changed.
    pub old: Option<Cow<'a, [u8]>>,
}

impl<'a> Event<'a> {
    pub fn new(op: Op, row: Option<&'a [u8]>) -> Self {
        Self { op, row: row.map(Cow::Borrowed), old: None }
    }

    pub(super) fn with_old(self, old: Option<&'a [u8]>) -> Self {
        Self { old: old.filter(|old| json::is_object(old)).map(Cow::Borrowed), ..self }
    }
}

impl Message<'_> {
    pub(super) fn rewrite(
        &mut self,
        change: impl Fn(&[u8]) -> Outcome<Option<Vec<u8>>>,
    ) -> Outcome {
        let events = self.events.iter_mut();
        for row in events.flat_map(|event| [&mut event.row, &mut event.old]).flatten() {
            if let Some(changed) = change(row)? {
                *row = changed.into();
            }
        }
        Ok(())
    }
}

pub(super) fn bare_row<'a>(op: Op, payload: &'a Payload<'_>) -> Message<'a> {
    Message {
        events: vec![Event::new(op, Some(&payload.json))],
        schema: payload.schema.clone(),
        is_complete: payload.is_complete,
        is_flat: true,
        ..Message::default()
    }
}

/// Whether the record is of a table that the source takes. `names` are the envelope's members
/// for the database and the table.
pub(super) fn is_included(
    members: &Members<'_>,
    names: [&str; 2],
    settings: &FormatSettings,
) -> bool {
    let passes = |filter: &Option<NameFilter>, name| {
        filter.as_ref().is_none_or(|NameFilter(pattern)| {
            members.text(name).is_some_and(|name| pattern.is_match(&name))
        })
    };
    passes(&settings.database_filter, names[0]) && passes(&settings.table_filter, names[1])
}

/// Canal and DMS send the DDL of other tables to a topic too.
pub(super) fn truncate<'a>(
    table: Option<Cow<'_, str>>,
    settings: &FormatSettings,
) -> Outcome<Event<'a>> {
    if settings.table_filter.is_some() {
        return Ok(Event::new(Op::Truncate, None));
    }
    let table = excerpt(&table.unwrap_or_default());
    Err(Fault::new(format_args!("it truncates `{table}`, which may be another table"))
        .stopping("Set `include_table` to the table that this source reads"))
}

pub(super) fn required<'a>(members: &Members<'a>, name: &str, tool: &str) -> Outcome<&'a [u8]> {
    members.get(name).ok_or_else(|| {
        Fault::new(format_args!("it has no `{name}`, which a change from {tool} needs"))
    })
}

pub(super) fn required_text<'a>(
    members: &Members<'a>,
    name: &str,
    tool: &str,
) -> Outcome<Cow<'a, str>> {
    required(members, name, tool).map(|json| json::text(json).unwrap_or_default())
}

pub(super) fn unknown_operation(operation: &str, tool: &str) -> Fault {
    Fault::new(format_args!("`{}` is not an operation of {tool}", excerpt(operation)))
}
