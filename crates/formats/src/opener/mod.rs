//! Turns a record's value or key into a `Payload`, whatever its format and framing.

mod embedded;
mod key;
mod schemas;

use std::borrow::Cow;
use std::sync::Arc;

use embedded::Unwrapper;
pub(crate) use schemas::Schemas;
use schemas::{Part, REDACTED, Side};

use crate::fault::{Fault, Outcome};
use crate::json;
use crate::payload::Payload;
use crate::rules::Rules;
use crate::schema::protobuf::Selector;
use crate::schema::{WriterSchema, WriterType};
use crate::settings::Syntax;
use crate::wire::{Bytes, Frame, SchemaId};
use crate::{Record, SchemaHint};

/// How much longer than a binary record its JSON may be.
const JSON_GROWTH: usize = 8;

pub(crate) enum SchemaIdentity {
    Embedded(Arc<WriterType>),
    Registered(SchemaId),
}

impl PartialEq for SchemaIdentity {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Embedded(left), Self::Embedded(right)) => Arc::ptr_eq(left, right),
            (Self::Registered(left), Self::Registered(right)) => left == right,
            _ => false,
        }
    }
}

/// Opens the records of one batch.
pub(crate) struct Opener<'d> {
    rules: &'d Rules,
    schemas: &'d Schemas,
    values: Unwrapper<'d>,
    keys: Unwrapper<'d>,
    /// The Protobuf message that was opened last.
    message: String,
}

impl<'d> Opener<'d> {
    pub fn new(rules: &'d Rules, schemas: &'d Schemas) -> Self {
        let [values, keys] = schemas.embedded.each_ref().map(Unwrapper::new);
        Self { rules, schemas, values, keys, message: String::new() }
    }

    /// `None` for a tombstone.
    #[inline]
    pub fn value<'a>(&mut self, record: &'a Record) -> Outcome<Option<Payload<'a>>> {
        let Some(part) = self.schemas.part(record, Side::Value) else { return Ok(None) };
        let mut payload = self.open(&part)?;
        if let Cow::Owned(mended) = json::without_lone_surrogates(&payload.json) {
            payload.json = mended.into();
        }
        Ok((*payload.json != *b"null").then_some(payload))
    }

    /// Identifies the schema that describes a whole value, where that takes no parsing.
    pub fn complete_schema(&self, record: &Record) -> Option<SchemaIdentity> {
        let part = self.schemas.part(record, Side::Value)?;
        match part.syntax {
            Syntax::Json if !self.rules.reads_payload_field => {
                self.values.by_prefix(part.bytes)?.schema.map(SchemaIdentity::Embedded)
            }
            Syntax::Avro if !part.was_converted() && self.schemas.registry.is_some() => {
                self.schemas.frame(&part).id.map(SchemaIdentity::Registered)
            }
            _ => None,
        }
    }

    /// What lets the JSON of the value that was just opened stand in for its bytes.
    pub fn hint_for_json(&self, record: &Record) -> Option<SchemaHint> {
        let part = self.schemas.part(record, Side::Value)?;
        Some(SchemaHint {
            data_format: Some(format!("{REDACTED}{}", self.message)),
            schema_id: self.schemas.frame(&part).id.map(|id| id.to_string()),
        })
    }

    #[inline]
    fn open<'a>(&mut self, part: &Part<'a>) -> Outcome<Payload<'a>> {
        let limit = self.rules.settings.max_record_bytes;
        if part.bytes.len() > limit {
            let size = part.bytes.len();
            return Err(Fault::new(format_args!(
                "it has {size} bytes, and `max_record_bytes` is {limit}"
            )));
        }
        match part.syntax {
            Syntax::Text | Syntax::Bytes => self.rules.raw_row(part.bytes).map(Payload::schemaless),
            Syntax::Json if !self.schemas.has_any && part.bytes.starts_with(b"{") => {
                Ok(self.open_json(part.side, part.bytes))
            }
            _ => self.open_framed(part),
        }
    }

    #[inline]
    fn open_json<'a>(&mut self, side: Side, json: &'a [u8]) -> Payload<'a> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json).trim_ascii();
        let unwrapped = match side {
            Side::Value if self.rules.reads_payload_field => None,
            Side::Value => self.values.unwrap(json),
            Side::Key => self.keys.unwrap(json),
        };
        match unwrapped {
            Some(inner) => Payload {
                json: inner.payload.into(),
                is_complete: inner.schema.is_some(),
                schema: inner.schema,
            },
            None => Payload::schemaless(json),
        }
    }

    fn open_framed<'a>(&mut self, part: &Part<'a>) -> Outcome<Payload<'a>> {
        if part.was_converted() {
            return Ok(Payload::schemaless(part.bytes));
        }
        let frame = self.schemas.frame(part);
        let Some(schema) = self.schemas.find(part, &frame)? else {
            return Ok(match frame.body(self.rules.settings.max_record_bytes)? {
                Cow::Borrowed(json) => self.open_json(part.side, json),
                Cow::Owned(json) => Payload::schemaless(json),
            });
        };
        if let Some(message) = part.redacted_message() {
            return match &*schema {
                WriterSchema::Avro(avro) => Ok(Payload::described(part.bytes, &avro.source)),
                WriterSchema::Json(source) => Ok(open_ended(part.bytes.into(), source)),
                WriterSchema::Protobuf(file) => {
                    let message = file.message(&Selector::Named(Some(message)))?;
                    message.name().clone_into(&mut self.message);
                    Ok(Payload::described(part.bytes, message.source()))
                }
            };
        }
        // Bare Avro may start like a prefix, and with no registry bare is the likelier.
        if frame.id.is_some()
            && self.schemas.registry.is_none()
            && matches!(*schema, WriterSchema::Avro(_))
            && let Ok(payload) = self.transcode(&schema, &Frame::bare(part.bytes))
        {
            return Ok(payload);
        }
        self.transcode(&schema, &frame)
    }

    fn transcode<'a>(&mut self, schema: &WriterSchema, frame: &Frame<'a>) -> Outcome<Payload<'a>> {
        let settings = &self.rules.settings;
        let body = frame.body(settings.max_record_bytes)?;
        let limit = settings.max_record_bytes * JSON_GROWTH;
        match schema {
            WriterSchema::Json(source) => Ok(open_ended(body, source)),
            WriterSchema::Avro(avro) => {
                Ok(Payload::described(avro.to_json(&body, limit)?, &avro.source))
            }
            WriterSchema::Protobuf(file) => {
                let (mut rest, name) = (Bytes(&body), settings.message.as_deref());
                let indexed = frame.indexes.read(&mut rest, name).and_then(|at| file.message(&at));
                let (message, body) = match indexed {
                    // Lambda may name a schema for a body that has no indexes before it.
                    Err(_) if self.schemas.registry.is_none() && starts_with_field(&body) => {
                        (file.message(&Selector::Named(name))?, &body[..])
                    }
                    indexed => (indexed?, rest.0),
                };
                message.name().clone_into(&mut self.message);
                Ok(Payload::described(message.to_json(body, limit)?, message.source()))
            }
        }
    }
}

/// A smaller first byte would be the field number 0, which Protobuf forbids.
fn starts_with_field(body: &[u8]) -> bool {
    body.first().is_some_and(|tag| *tag >= 8)
}

/// A JSON Schema allows fields that it does not name.
fn open_ended<'a>(json: Cow<'a, [u8]>, source: &Arc<WriterType>) -> Payload<'a> {
    Payload { is_complete: false, ..Payload::described(json, source) }
}
