//! Debezium's envelope, and the flat rows that `ExtractNewRecordState` makes of it.

use super::message::{Event, Message, bare_row, required, required_text, unknown_operation};
use super::source_block::SourceBlock;
use crate::fault::Outcome;
use crate::json::{self, Members};
use crate::payload::Payload;
use crate::values::Dialect;
use crate::{Op, mongo};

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

pub(super) fn read<'a>(payload: &'a Payload<'_>, members: &Members<'a>) -> Outcome<Message<'a>> {
    if !is_envelope(members) {
        return read_flat(payload, members);
    }
    let Some(op) = operation(&required_text(members, "op", TOOL)?)? else {
        return Ok(Message::default());
    };
    let source = members.get("source").and_then(|source| Members::of(source).ok());
    let block = SourceBlock(|name: &str| source.as_ref()?.get(name));
    let mut message = Message {
        event_time_ms: block.integer("ts_ms").or_else(|| members.integer("ts_ms")),
        sent_ms: members.integer("ts_ms"),
        begins_snapshot: block.begins_snapshot(),
        ..located(&block, Message::default())
    };
    let (before, after) = (members.get("before"), members.get("after"));
    if message.dialect == Dialect::Mongo || after.is_some_and(|after| after.starts_with(b"\"")) {
        message.dialect = Dialect::Mongo;
        let row = after.filter(|_| op != Op::Delete).map(mongo::document).transpose()?;
        message.events.push(Event { op, row: row.map(Into::into), old: None });
        return Ok(message);
    }
    message.events.push(match op {
        Op::Truncate => Event::new(op, None),
        Op::Delete => Event::new(op, before),
        _ => Event::new(op, Some(required(members, "after", TOOL)?)).with_old(before),
    });
    message.schema = payload.schema.as_ref().and_then(|schema| schema.field("after")).cloned();
    message.is_complete = payload.is_complete && message.schema.is_some();
    Ok(message)
}

fn located<'a>(
    block: &SourceBlock<impl Fn(&str) -> Option<&'a [u8]>>,
    message: Message<'a>,
) -> Message<'a> {
    Message { dialect: block.dialect(), place: block.place(), table: block.table(), ..message }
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
    let block = SourceBlock(|name: &str| added("__source_", name).or_else(|| added("__", name)));
    let mut message = located(&block, bare_row(op, payload));
    if message.dialect == Dialect::Mongo {
        message.dialect = Dialect::FlatMongo;
    }
    Ok(Message { event_time_ms: block.integer("ts_ms"), ..message })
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
