//! Canal's flat messages: many rows in one record, and every value a string.

use std::sync::Arc;

use super::message::{
    Event, Message, is_included, required, required_text, truncate, unknown_operation,
};
use crate::Op;
use crate::fault::Outcome;
use crate::json::{self, Members};
use crate::schema::WriterType;
use crate::settings::FormatSettings;
use crate::types::Type;
use crate::values::Encoding;

const TOOL: &str = "Canal";

pub(super) fn read<'a>(
    members: &Members<'a>,
    settings: &FormatSettings,
    types: &mut Types,
) -> Outcome<Message<'a>> {
    let operation = required_text(members, "type", TOOL)?;
    let mut message = Message { event_time_ms: members.integer("es"), ..Message::default() };
    let op = match &*operation {
        _ if !is_included(members, ["database", "table"], settings) => return Ok(message),
        "INSERT" => Op::Create,
        "UPDATE" => Op::Update,
        "DELETE" => Op::Delete,
        "INIT" => Op::Read,
        "TRUNCATE" => {
            message.events.push(truncate(members.text("table"), settings)?);
            return Ok(message);
        }
        "QUERY" | "CREATE" | "ALTER" | "TIDB_WATERMARK" => return Ok(message),
        _ if members.raw("isDdl") == Some(b"true") => return Ok(message),
        _ => return Err(unknown_operation(&operation, TOOL)),
    };
    let old = members.get("old").map(json::elements).transpose()?.unwrap_or_default();
    for (index, row) in json::elements(required(members, "data", TOOL)?)?.into_iter().enumerate() {
        message.events.push(Event::new(op, Some(row)).with_old(old.get(index).copied()));
    }
    message.schema = members.get("mysqlType").and_then(|json| types.schema(json));
    message.is_complete = message.schema.is_some();
    message.key_fields = members.get("pkNames");
    Ok(message)
}

/// The `mysqlType` that was read last, and the schema that it gave.
#[derive(Default)]
pub(super) struct Types(Option<(Box<[u8]>, Arc<WriterType>)>);

impl Types {
    fn schema(&mut self, json: &[u8]) -> Option<Arc<WriterType>> {
        if self.0.as_ref().is_none_or(|(text, _)| **text != *json) {
            let fields = Members::of(json).ok()?.0.into_iter().map(|(name, kind)| {
                let kind = json::text(kind).unwrap_or_default().to_lowercase();
                (name.into_owned(), Arc::new(mysql_type(&kind)))
            });
            self.0 = Some((json.into(), Arc::new(WriterType::Struct(fields.collect()))));
        }
        self.0.as_ref().map(|(_, schema)| schema.clone())
    }
}

/// `time` stays text, since MySQL's runs from -838 to 838 hours.
fn mysql_type(declaration: &str) -> WriterType {
    let mut words = declaration.split(['(', ',', ')', ' ']).filter(|word| !word.is_empty());
    let name = words.next().unwrap_or_default();
    let mut argument = || words.next().and_then(|word| word.parse::<i64>().ok());
    let is_unsigned = declaration.contains("unsigned");
    match name {
        "int" | "integer" if is_unsigned => WriterType::plain(Type::Long),
        "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "year" => {
            WriterType::plain(Type::Int)
        }
        "bigint" if !is_unsigned => WriterType::plain(Type::Long),
        "bigint" | "bit" => WriterType::plain(Type::UNSIGNED_LONG),
        "float" => WriterType::plain(Type::Float),
        "double" | "real" => WriterType::plain(Type::Double),
        "decimal" | "numeric" if let Some(precision) = argument() => {
            WriterType::plain(Type::decimal(precision, argument().unwrap_or(0)))
        }
        "date" => WriterType::Scalar(Type::Date, Encoding::MysqlDate),
        "datetime" | "timestamp" => WriterType::Scalar(Type::Timestamp, Encoding::MysqlDate),
        _ if name.ends_with("blob") || name.ends_with("binary") => {
            WriterType::Scalar(Type::Binary, Encoding::Latin1)
        }
        _ => WriterType::TEXT,
    }
}
