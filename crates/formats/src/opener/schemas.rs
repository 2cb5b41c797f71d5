//! Finds the writer's schema for a key or value: in a registry, or in the source's options.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use frazil_base::{Context, Error, Result};

use super::embedded;
use crate::fault::{Fault, Outcome};
use crate::registry::Registry;
use crate::schema::protobuf::Selector;
use crate::schema::{SchemaText, WriterSchema};
use crate::settings::{FormatSettings, Syntax};
use crate::wire::{Frame, Indexes, SchemaId};
use crate::{Record, SchemaHint, files, json};

/// Starts the `data_format` of a dead letter that was rewritten as JSON to leave columns out.
/// A Protobuf message's name follows.
pub(super) const REDACTED: &str = "REDACTED:";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Value,
    Key,
}

/// A record's key or value, with all that says how to read it.
pub(super) struct Part<'a> {
    pub side: Side,
    pub bytes: &'a [u8],
    pub syntax: Syntax,
    hint: Option<&'a SchemaHint>,
    record: &'a Record,
}

impl<'a> Part<'a> {
    pub fn redacted_message(&self) -> Option<&'a str> {
        self.hint?.data_format.as_deref()?.strip_prefix(REDACTED)
    }

    /// Lambda can turn Avro and Protobuf into JSON, and still names the format that they had.
    pub fn was_converted(&self) -> bool {
        self.hint.is_some()
            && self.syntax != Syntax::Json
            && self.redacted_message().is_none()
            && json::is_object(self.bytes)
            && json::is_valid(self.bytes)
    }
}

pub(crate) struct Schemas {
    /// These four are by `Side`.
    pub(super) registry: Option<[Registry; 2]>,
    pub(super) embedded: [embedded::Cache; 2],
    local: [Option<Arc<WriterSchema>>; 2],
    syntaxes: [Syntax; 2],
    pub(super) has_any: bool,
}

impl Schemas {
    pub fn new(settings: &FormatSettings, topic: Option<&str>) -> Result<Self> {
        let syntaxes = [settings.syntax, settings.key_syntax.unwrap_or(settings.syntax)];
        let value = match &settings.schema_file {
            Some(path) => Some(read_schema_file(Path::new(path), settings.syntax)?),
            None => inline_schema("schema", settings.schema.as_deref(), settings.syntax)?,
        };
        if let Some(WriterSchema::Protobuf(file)) = &value {
            let message = file.message(&Selector::Named(settings.message.as_deref()));
            message.map_err(|fault| Error::invalid(fault).during("the Protobuf schema"))?;
        }
        let key = inline_schema("key.schema", settings.key_schema.as_deref(), syntaxes[1])?;
        let registry = settings.registry.as_ref().map(|registry| {
            let subject = |side| topic.map(|topic| format!("{topic}-{side}"));
            ["value", "key"].map(|side| Registry::new(registry, subject(side)))
        });
        let has_any = registry.is_some() || value.is_some() || key.is_some();
        let local = [value.map(Arc::new), key.map(Arc::new)];
        Ok(Self { registry, embedded: Default::default(), local, syntaxes, has_any })
    }

    pub async fn fetch(&self, records: &[Record], with_keys: bool) -> Result<()> {
        let Some(registry) = &self.registry else { return Ok(()) };
        let sides = if with_keys { &[Side::Value, Side::Key][..] } else { &[Side::Value] };
        let mut ids = [BTreeSet::new(), BTreeSet::new()];
        for record in records {
            for part in sides.iter().filter_map(|side| self.part(record, *side)) {
                if !matches!(part.syntax, Syntax::Text | Syntax::Bytes) && !part.was_converted() {
                    ids[part.side as usize].extend(self.frame(&part).id);
                }
            }
        }
        for (registry, ids) in registry.iter().zip(ids) {
            registry.fetch(ids).await?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn part<'a>(&self, record: &'a Record, side: Side) -> Option<Part<'a>> {
        let (bytes, hint) = match side {
            Side::Value => (record.value.as_deref()?, record.value_schema.as_ref()),
            Side::Key => (record.key.as_deref()?, record.key_schema.as_ref()),
        };
        Some(Part { side, bytes, syntax: self.syntaxes[side as usize], hint, record })
    }

    pub(super) fn frame<'a>(&self, part: &Part<'a>) -> Frame<'a> {
        if let Some(hint) = part.hint {
            let id = hint.schema_id.as_deref().and_then(SchemaId::parse);
            let is_confluent = self.registry.as_ref().is_some_and(|[it, _]| it.is_confluent());
            let indexes = match id {
                None => Indexes::Absent,
                Some(SchemaId::Uuid(_)) if !is_confluent => Indexes::Glue,
                Some(_) => Indexes::Confluent,
            };
            return Frame::new(id, indexes, part.bytes);
        }
        let header = if part.side == Side::Key { "__key_schema_id" } else { "__value_schema_id" };
        (part.record.header(header).and_then(|header| Frame::with_header(header, part.bytes)))
            .or_else(|| Frame::prefixed(part.bytes))
            .unwrap_or_else(|| Frame::bare(part.bytes))
    }

    /// Whether `find` has somewhere to look.
    pub(super) fn describes(&self, part: &Part<'_>) -> bool {
        self.local[part.side as usize].is_some()
            || self.registry.is_some() && self.frame(part).id.is_some()
    }

    /// `None` for JSON without a schema.
    pub(super) fn find(
        &self,
        part: &Part<'_>,
        frame: &Frame<'_>,
    ) -> Outcome<Option<Arc<WriterSchema>>> {
        match (&self.registry, frame.id, &self.local[part.side as usize]) {
            (Some(registry), Some(id), _) => registry[part.side as usize].get(id).map(Some),
            (_, _, Some(local)) => Ok(Some(local.clone())),
            _ if part.syntax == Syntax::Json || part.redacted_message().is_some() => Ok(None),
            _ => Err(Fault::new(
                "it has no schema id in Confluent's or Glue's framing. \
                 For bare records, set `schema` (for keys, `key.schema` or `key.format`)",
            )),
        }
    }
}

fn inline_schema(option: &str, text: Option<&str>, syntax: Syntax) -> Result<Option<WriterSchema>> {
    let parse = |text: &str| {
        let schema = SchemaText { syntax, text: text.into(), references: Vec::new(), folder: None };
        WriterSchema::parse(&schema)
            .map_err(|error| error.during(format_args!("option `{option}`")))
    };
    text.map(parse).transpose()
}

fn read_schema_file(path: &Path, syntax: Syntax) -> Result<WriterSchema> {
    let read = || {
        let text = files::decode_text(&std::fs::read(path).or_invalid("it cannot be read")?)?;
        let folder = path.parent().map(Path::to_owned);
        WriterSchema::parse(&SchemaText { syntax, text, references: Vec::new(), folder })
    };
    read().map_err(|error| error.during(format_args!("the schema file {}", path.display())))
}
