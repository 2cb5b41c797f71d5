//! Kafka keys, as objects of key columns whatever their form.

use std::sync::Arc;

use super::schemas::{Part, Side};
use super::{Opener, Payload, wrap_raw};
use crate::Record;
use crate::fault::{Fault, Outcome};
use crate::json::{self, Members, Writer};
use crate::schema::Source;
use crate::settings::Syntax;
use crate::shape::{Shape, Type};

impl Opener<'_> {
    /// `None` if there is no key, or it is a lone value and the shape has no lone key column.
    pub fn key<'a>(&mut self, record: &'a Record, shape: &Shape) -> Outcome<Option<Payload<'a>>> {
        let Some(part) = self.schemas.part(record, Side::Key) else { return Ok(None) };
        if let Some((field, Some(Type::Int | Type::Long))) = self.lone_key(shape)
            && let Some(number) = binary_integer(part.bytes)
            && (matches!(part.syntax, Syntax::Text | Syntax::Bytes)
                || !self.schemas.describes(&part))
        {
            let json = Writer::object_of([(field, number.to_string().as_bytes())]);
            return Ok(Some(Payload::schemaless(json)));
        }
        let opened = self.structured_key(part).map_err(|fault| {
            Fault::new(format_args!("the key: {fault}. Is `key.format` right?"))
        })?;
        match (opened, self.lone_key(shape)) {
            (Some(key), _) if json::is_object(&key.json) => self.with_prefix(key).map(Some),
            (Some(key), Some((field, _))) => {
                let wrap = |schema| Arc::new(Source::Struct(vec![(field.to_owned(), schema)]));
                let json = Writer::object_of([(field, &*key.json)]).into();
                Ok(Some(Payload { json, schema: key.schema.map(wrap), ..key }))
            }
            (None, Some((field, kind))) => {
                let is_binary = matches!(kind, Some(Type::Binary | Type::Fixed(_)));
                let json = wrap_raw(field, record.key.as_deref().unwrap_or_default(), is_binary)?;
                Ok(Some(Payload::schemaless(json)))
            }
            (_, None) => Ok(None),
        }
    }

    /// The other key of a key change, which Debezium puts in a header.
    pub fn header_key<'a>(&mut self, header: &'a [u8]) -> Payload<'a> {
        self.open_json(Side::Key, header)
    }

    fn lone_key<'s>(&'s self, shape: &'s Shape) -> Option<(&'s str, Option<&'s Type>)> {
        match (shape.key(), &self.rules.primary_key[..]) {
            ([_], _) if let Some(column) = shape.key_columns().next() => {
                Some((&column.field, Some(&column.kind)))
            }
            (_, [name]) => Some((name, None)),
            _ => None,
        }
    }

    /// `None` for a key that is plain text or bytes.
    fn structured_key<'a>(&mut self, mut part: Part<'a>) -> Outcome<Option<Payload<'a>>> {
        if matches!(part.syntax, Syntax::Text | Syntax::Bytes) {
            return Ok(None);
        }
        let is_stated = self.rules.settings.key_syntax.is_some_and(|syntax| syntax != Syntax::Json);
        if !is_stated && !self.schemas.describes(&part) {
            part.syntax = Syntax::Json;
        }
        let key = self.open(&part)?;
        // A bare number or word stays text: `007` and `null` are keys like any other.
        let is_json = key.schema.is_some()
            || matches!(key.json.first(), Some(b'{' | b'"')) && json::is_valid(&key.json);
        Ok(is_json.then_some(key))
    }

    fn with_prefix<'a>(&self, key: Payload<'a>) -> Outcome<Payload<'a>> {
        let prefix = &self.rules.settings.key_prefix;
        if prefix.is_empty() {
            return Ok(key);
        }
        let members = Members::of(&key.json)?.0;
        let renamed: Vec<_> =
            members.iter().map(|(name, value)| (format!("{prefix}{name}"), *value)).collect();
        let json =
            Writer::object_of(renamed.iter().map(|(name, value)| (name.as_str(), *value))).into();
        let schema = key.schema.as_ref().map(|schema| {
            let rename =
                |(name, field): &(String, Arc<Source>)| (format!("{prefix}{name}"), field.clone());
            Arc::new(Source::Struct(schema.fields().iter().map(rename).collect()))
        });
        Ok(Payload { json, schema, is_complete: key.is_complete })
    }
}

/// Kafka's own serializers write integers in big-endian binary, which no printed number resembles.
fn binary_integer(bytes: &[u8]) -> Option<i64> {
    let is_printed = bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    let short = || bytes.try_into().map(i32::from_be_bytes).map(i64::from).ok();
    bytes.try_into().map(i64::from_be_bytes).ok().or_else(short).filter(|_| !is_printed)
}
