//! The messages of AWS Database Migration Service.

use std::borrow::Cow;

use super::message::{
    Event, Message, is_included, required, required_text, truncate, unknown_operation,
};
use crate::Op;
use crate::fault::Outcome;
use crate::json::{Members, Writer};
use crate::rules::DMS_OLD_VALUE_PREFIX;
use crate::settings::FormatSettings;
use crate::values::parse_timestamp;

const TOOL: &str = "DMS";

pub(super) fn read<'a>(members: &Members<'a>, settings: &FormatSettings) -> Outcome<Message<'a>> {
    let metadata = Members::of(required(members, "metadata", TOOL)?)?;
    let operation = required_text(&metadata, "operation", TOOL)?;
    let time = metadata.text("timestamp").and_then(|text| parse_timestamp(text.as_bytes()));
    let event_time_ms = time.map(|micros| micros.value.div_euclid(1000));
    let mut message = Message { event_time_ms, ..Message::default() };
    let op = match &*operation {
        _ if !is_included(&metadata, ["schema-name", "table-name"], settings) => {
            return Ok(message);
        }
        "load" => Op::Read,
        "insert" => Op::Create,
        "update" => Op::Update,
        "delete" => Op::Delete,
        "truncate-table" => {
            message.events.push(truncate(metadata.text("table-name"), settings)?);
            return Ok(message);
        }
        _ if metadata.text("record-type").as_deref() == Some("control") => return Ok(message),
        _ => return Err(unknown_operation(&operation, TOOL)),
    };
    let row = required(members, "data", TOOL)?;
    let mut event = Event::new(op, Some(row)).with_old(members.get("before-image"));
    if op == Op::Update && event.old.is_none() {
        event.old = old_values(row)?.map(Cow::Owned);
    }
    message.events.push(event);
    Ok(message)
}

fn old_values(row: &[u8]) -> Outcome<Option<Vec<u8>>> {
    let members = Members::of(row)?.0;
    let old =
        members.iter().filter_map(|(name, v)| Some((name.strip_prefix(DMS_OLD_VALUE_PREFIX)?, *v)));
    let old: Vec<_> = old.collect();
    Ok((!old.is_empty()).then(|| Writer::object_of(old)))
}
