//! Debezium's envelope, and the flat rows that `ExtractNewRecordState` makes of it.

use super::{Event, Message, bare_row, required, required_text, unknown_operation};
use crate::Op;
use crate::cells::Dialect;
use crate::fault::Outcome;
use crate::json::{self, Members};
use crate::payload::Payload;

const TOOL: &str = "Debezium";

pub(crate) const NEW_KEY_HEADER: &str = "__debezium.newkey";
pub(crate) const OLD_KEY_HEADER: &str = "__debezium.oldkey";

/// A flat row may have columns with some of these names, but hardly with these values.
pub(crate) fn is_envelope(members: &Members<'_>) -> bool {
    let is_object = |name| members.raw(name).is_some_and(json::is_object);
    let is_null = |name| members.raw(name) == Some(b"null");
    let has_op = members.raw("op").is_some_and(|op| matches!(op, [b'"', _, b'"']));
    let has_image = is_object("after") || is_object("before");
    if has_op {
        has_image || is_object("source") || is_null("after") && is_null("before")
    } else {
        has_image && members.raw("before").is_some() && members.raw("after").is_some()
    }
}

/// What `add.fields` and the delete mode `rewrite` add to a flat row.
pub(super) fn is_added_field(field: &str) -> bool {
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
    ];
    field.strip_prefix("__").is_some_and(|name| {
        NAMES.contains(&name) || name.starts_with("source_") || name.starts_with("transaction_")
    })
}

pub(super) fn read<'a>(payload: &'a Payload<'_>, members: &Members<'a>) -> Outcome<Message<'a>> {
    if !is_envelope(members) {
        return read_flat(payload, members);
    }
    let Some(op) = operation(&required_text(members, "op", TOOL)?)? else {
        return Ok(Message::default());
    };
    let event = match op {
        Op::Truncate => Event::new(op, None),
        Op::Delete => Event::new(op, members.get("before")),
        _ => {
            Event::new(op, Some(required(members, "after", TOOL)?)).with_old(members.get("before"))
        }
    };
    let source = members.get("source").and_then(|source| Members::of(source).ok());
    let origin = Origin(|name: &str| source.as_ref()?.get(name));
    let schema = payload.schema.as_ref().and_then(|schema| schema.field("after")).cloned();
    Ok(Message {
        events: vec![event],
        is_complete: payload.is_complete && schema.is_some(),
        schema,
        dialect: origin.dialect(),
        event_time_ms: origin.integer("ts_ms").or_else(|| members.integer("ts_ms")),
        log_position: origin.log_position(),
        ..Message::default()
    })
}

/// Without `__op` a row counts as an update, which is right for an insert too.
fn read_flat<'a>(payload: &'a Payload<'_>, members: &Members<'a>) -> Outcome<Message<'a>> {
    let op = match (members.text("__deleted").as_deref(), members.text("__op")) {
        (Some("true"), _) => Some(Op::Delete),
        (_, Some(letter)) => operation(&letter)?,
        _ => Some(Op::Update),
    };
    let Some(op) = op else { return Ok(Message::default()) };
    let added = |prefix: &str, name: &str| {
        let found = members.0.iter().rfind(|(field, _)| field.strip_prefix(prefix) == Some(name));
        found.map(|(_, value)| *value)
    };
    let origin = Origin(|name: &str| added("__source_", name).or_else(|| added("__", name)));
    Ok(Message {
        dialect: origin.dialect(),
        event_time_ms: origin.integer("ts_ms"),
        log_position: origin.log_position(),
        ..bare_row(op, payload)
    })
}

/// `None` for a message that an application wrote to the log.
fn operation(letter: &str) -> Outcome<Option<Op>> {
    Ok(Some(match letter {
        "c" => Op::Create,
        "u" => Op::Update,
        "r" => Op::Read,
        "d" => Op::Delete,
        "t" => Op::Truncate,
        "m" => return Ok(None),
        _ => return Err(unknown_operation(letter, TOOL)),
    }))
}

/// Looks up the members of `source`.
struct Origin<F>(F);

impl<'a, F: Fn(&str) -> Option<&'a [u8]>> Origin<F> {
    fn integer(&self, name: &str) -> Option<i64> {
        let json = self.0(name)?;
        lexical_core::parse(json).ok().or_else(|| json::text(json)?.parse().ok())
    }

    fn dialect(&self) -> Dialect {
        match self.0("connector") {
            Some(b"\"mysql\"" | b"\"mariadb\"") => Dialect::Mysql,
            _ => Dialect::Standard,
        }
    }

    /// Transactions interleave in a log, but not around a truncate, which locks its table.
    fn log_position(&self) -> Option<i64> {
        (self.integer("lsn").or_else(|| self.last_in_sequence()))
            .or_else(|| self.place_in_binlog())
            .or_else(|| self.integer("scn"))
    }

    /// The rows of PostgreSQL's incremental snapshots have no LSN of their own.
    fn last_in_sequence(&self) -> Option<i64> {
        let sequence = json::text(self.0("sequence")?)?;
        let numbers = json::elements(sequence.as_bytes()).ok()?;
        numbers.into_iter().filter_map(|number| json::text(number)?.parse().ok()).max()
    }

    fn place_in_binlog(&self) -> Option<i64> {
        const FILE_SIZE: i64 = 1 << 36;
        let file: i64 = json::text(self.0("file")?)?.rsplit_once('.')?.1.parse().ok()?;
        file.checked_mul(FILE_SIZE)?.checked_add(self.integer("pos")?)
    }
}
