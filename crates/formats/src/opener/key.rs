//! Kafka keys, as objects of key columns whatever their form.

use std::sync::Arc;

use super::Opener;
use super::schemas::{Part, Side};
use crate::fault::{Fault, Outcome};
use crate::json::{self, Members, Writer, wrap_raw};
use crate::payload::Payload;
use crate::profile::IntegerKeys;
use crate::schema::WriterType;
use crate::settings::Syntax;
use crate::types::Type;
use crate::{Record, Shape, mongo};

impl Opener<'_> {
    /// `None` if there is no key, or it is a lone value and the shape has no lone key column.
    pub fn key<'a>(&mut self, record: &'a Record, shape: &Shape) -> Outcome<Option<Payload<'a>>> {
        let Some(key) = self.written_key(record, shape)? else { return Ok(None) };
        if let Some(json) = mongo::key(&key, &shape.profile)? {
            return Ok(Some(Payload::schemaless(json)));
        }
        shape.with_present_names(key).map(Some)
    }

    /// What a record proves of how integer keys are written. `row` is its value.
    pub fn integer_keys(
        &self,
        record: &Record,
        row: Option<&Members<'_>>,
        shape: &Shape,
    ) -> Option<IntegerKeys> {
        let (field, bytes) = self.integer_key(&self.schemas.part(record, Side::Key)?, shape)?;
        match (binary_integer(bytes), printed_integer(bytes)) {
            (Some(binary), Some(printed)) => {
                let stated: i64 = json::text(row?.find(field)?)?.parse().ok()?;
                let readings = [(binary, IntegerKeys::Binary), (printed, IntegerKeys::Printed)];
                readings.into_iter().find(|(number, _)| *number == stated).map(|(_, how)| how)
            }
            (Some(_), None) => Some(IntegerKeys::Binary),
            (None, printed) => printed.map(|_| IntegerKeys::Printed),
        }
    }

    /// The field and the bytes of a key that is a lone integer with no schema.
    fn integer_key<'s, 'a>(
        &'s self,
        part: &Part<'a>,
        shape: &'s Shape,
    ) -> Option<(&'s str, &'a [u8])> {
        let is_bare =
            || matches!(part.syntax, Syntax::Text | Syntax::Bytes) || !self.schemas.describes(part);
        match self.lone_key(shape)? {
            (field, Some(Type::Int | Type::Long)) if is_bare() => Some((field, part.bytes)),
            _ => None,
        }
    }

    /// `None` for a key that is printed.
    fn binary_key(&self, bytes: &[u8], shape: &Shape) -> Outcome<Option<i64>> {
        let Some(binary) = binary_integer(bytes) else { return Ok(None) };
        let Some(printed) = printed_integer(bytes) else { return Ok(Some(binary)) };
        let how = match self.rules.settings.key_syntax {
            Some(Syntax::Bytes) => Some(IntegerKeys::Binary),
            Some(Syntax::Json) => Some(IntegerKeys::Printed),
            _ => shape.profile.integer_keys.agreed(),
        };
        match how {
            Some(how) => Ok((how == IntegerKeys::Binary).then_some(binary)),
            None if json::is_object(bytes) => Ok(None),
            None => Err(Fault::new(format_args!(
                "its key is {printed} as text and {binary} as a binary integer. Set `key.format` to \
                 'json' for text, or to 'raw_bytes' for Kafka's integer serializers"
            ))),
        }
    }

    fn written_key<'a>(
        &mut self,
        record: &'a Record,
        shape: &Shape,
    ) -> Outcome<Option<Payload<'a>>> {
        let Some(part) = self.schemas.part(record, Side::Key) else { return Ok(None) };
        if let Some((field, bytes)) = self.integer_key(&part, shape)
            && let Some(number) = self.binary_key(bytes, shape)?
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
                let wrap = |schema| {
                    Arc::new(WriterType::Struct([(field.to_owned(), schema)].into_iter().collect()))
                };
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
        let renamed =
            |schema: &Arc<WriterType>| schema.renamed(|name| Some(format!("{prefix}{name}")));
        let schema = key.schema.as_ref().map(|schema| renamed(schema).into());
        Ok(Payload { json, schema, is_complete: key.is_complete })
    }
}

fn binary_integer(bytes: &[u8]) -> Option<i64> {
    let short = || bytes.try_into().map(i32::from_be_bytes).map(i64::from).ok();
    bytes.try_into().map(i64::from_be_bytes).ok().or_else(short)
}

/// Bare, quoted, or as the only member of an object.
fn printed_integer(bytes: &[u8]) -> Option<i64> {
    let member = json::is_object(bytes).then(|| Members::of(bytes).ok()?.0.pop()).flatten();
    json::text(member.map_or(bytes.trim_ascii(), |(_, value)| value))?.parse().ok()
}
