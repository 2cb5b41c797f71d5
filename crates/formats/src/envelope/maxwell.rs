//! Maxwell's messages.

use super::message::{Event, Message, is_included, required, required_text, unknown_operation};
use crate::Op;
use crate::fault::Outcome;
use crate::json::Members;
use crate::settings::FormatSettings;

const TOOL: &str = "Maxwell";

/// Marks the key's fields in a Kafka key, such as `{"database":"d","table":"t","pk.id":1}`.
pub(crate) const KEY_PREFIX: &str = "pk.";

pub(super) fn read<'a>(members: &Members<'a>, settings: &FormatSettings) -> Outcome<Message<'a>> {
    let operation = required_text(members, "type", TOOL)?;
    let is_notice = ["bootstrap-", "table-", "database-"].iter().any(|p| operation.starts_with(p));
    let op = match &*operation {
        _ if !is_included(members, ["database", "table"], settings) => {
            return Ok(Message::default());
        }
        "insert" => Op::Create,
        "update" => Op::Update,
        "delete" => Op::Delete,
        "bootstrap-insert" => Op::Read,
        _ if is_notice => return Ok(Message::default()),
        _ => return Err(unknown_operation(&operation, TOOL)),
    };
    let row = required(members, "data", TOOL)?;
    Ok(Message {
        events: vec![Event::new(op, Some(row)).with_old(members.get("old"))],
        event_time_ms: members.integer("ts").and_then(|seconds| seconds.checked_mul(1000)),
        key_fields: members.get("primary_key_columns"),
        ..Message::default()
    })
}
