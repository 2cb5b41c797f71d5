//! A Protobuf record as JSON.

use std::collections::BTreeMap;

use prost_reflect::{DynamicMessage, Kind, MapKey, ReflectMessage, Value};

use super::Message;
use super::known::Known;
use crate::fault::{Fault, Outcome};
use crate::schema::Output;

impl Message {
    pub fn to_json(&self, body: &[u8], limit: usize) -> Outcome<Vec<u8>> {
        let message = DynamicMessage::decode(self.descriptor.clone(), body).map_err(|cause| {
            Fault::new(format_args!("it is not a valid `{}`: {cause}", self.name()))
        })?;
        let mut output = Output::new(body, limit);
        write_message(&message, &mut output, 0)?;
        Ok(output.json.0)
    }
}

fn write_message(message: &DynamicMessage, output: &mut Output, depth: usize) -> Outcome {
    let descriptor = message.descriptor();
    let inner = match Known::of(&descriptor) {
        None => return write_fields(message, output, depth),
        Some(Known::Scalar(compound)) => return compound.write(message, &mut output.json),
        Some(Known::Wrapper | Known::JsonContainer) => descriptor.get_field(1),
        // Its first field is the one for null.
        Some(Known::JsonValue) => message.fields().map(|pair| pair.0).find(|f| f.number() > 1),
    };
    match inner {
        Some(field) => write_value(&message.get_field(&field), &field.kind(), output, depth + 1)?,
        None => output.json.raw(b"null"),
    }
    Ok(())
}

/// A field that cannot tell unset from zero is zero. One that can is null, whatever its default.
fn write_fields(message: &DynamicMessage, output: &mut Output, depth: usize) -> Outcome {
    output.json.raw(b"{");
    for field in message.descriptor().fields() {
        output.json.name(field.name());
        if field.supports_presence() && !message.has_field(&field) {
            output.json.raw(b"null");
        } else {
            write_value(&message.get_field(&field), &field.kind(), output, depth + 1)?;
        }
    }
    output.json.close(b'}');
    Ok(())
}

fn write_value(value: &Value, kind: &Kind, output: &mut Output, depth: usize) -> Outcome {
    output.check(depth)?;
    let json = &mut output.json;
    match value {
        Value::Bool(value) => json.value(value),
        Value::I32(value) => json.value(value),
        Value::I64(value) => json.value(value),
        Value::U32(value) => json.value(value),
        Value::U64(value) => json.value(value),
        Value::F32(value) => json.float(*value),
        Value::F64(value) => json.float(*value),
        Value::String(value) => json.value(value),
        Value::Bytes(value) => json.base64(value),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|e| e.get_value(*number)) {
            Some(symbol) => json.value(symbol.name()),
            None => json.value(number),
        },
        Value::Message(message) => write_message(message, output, depth)?,
        Value::List(items) => {
            json.raw(b"[");
            items.iter().try_for_each(|item| write_value(item, kind, output, depth + 1))?;
            output.json.close(b']');
        }
        Value::Map(entries) => {
            let value_kind = kind.as_message().map(|entry| entry.map_entry_value_field().kind());
            json.raw(b"{");
            for (key, value) in entries.iter().collect::<BTreeMap<_, _>>() {
                output.json.name(&key_text(key));
                write_value(value, value_kind.as_ref().unwrap_or(kind), output, depth + 1)?;
            }
            output.json.close(b'}');
        }
    }
    Ok(())
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
