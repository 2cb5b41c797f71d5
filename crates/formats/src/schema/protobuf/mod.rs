//! Protobuf schemas.

mod built_in;
mod imports;
mod known;
mod read;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use frazil_base::Result;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use self::known::Known;
use super::{MAX_DEPTH, SchemaText, WriterType};
use crate::fault::{Fault, Outcome, excerpt};
use crate::types::Type;

/// How a record or an option says which of a file's messages is meant.
pub(crate) enum Selector<'a> {
    /// With no name, the first.
    Named(Option<&'a str>),
    /// Confluent's: an index at each level of nesting.
    Path(Vec<usize>),
    /// Glue's: an index among all messages, the entry types of maps too, sorted by full name.
    Sorted(usize),
}

pub(crate) struct File {
    /// Nested ones too, sorted by full name.
    messages: Vec<Message>,
}

pub(crate) struct Message {
    descriptor: MessageDescriptor,
    path: Vec<usize>,
    source: OnceLock<Arc<WriterType>>,
}

impl File {
    pub(super) fn parse(schema: &SchemaText) -> Result<Self> {
        // Confluent's serializers count a map's entry type only where the schema spells it out.
        let is_descriptor = !schema.text.contains(char::is_whitespace);
        let counts_entries = is_descriptor || schema.text.contains("map_entry");
        let top_level = imports::compile(schema)?.messages().collect();
        let mut messages = list_messages(top_level, &[], counts_entries);
        messages.sort_by(|left, right| left.name().cmp(right.name()));
        Ok(Self { messages })
    }

    pub fn message(&self, selector: &Selector<'_>) -> Outcome<&Message> {
        let at = |path: &[usize]| self.messages.iter().find(|message| message.path == path);
        let found = match selector {
            Selector::Named(Some(name)) => return self.named(name),
            Selector::Named(None) => at(&[0]),
            Selector::Path(path) => at(path),
            Selector::Sorted(index) => self.messages.get(*index),
        };
        found.ok_or_else(|| Fault::new("the Protobuf schema has no message at the given index"))
    }

    /// Takes a full name, a short one, or the name of a generated Java class.
    fn named(&self, name: &str) -> Outcome<&Message> {
        let short_name = name.rsplit(['.', '$']).next().unwrap_or(name);
        let similar =
            self.messages.iter().filter(|message| message.descriptor.name() == short_name);
        let similar: Vec<_> = similar.collect();
        match (self.messages.iter().find(|message| message.name() == name), &similar[..]) {
            (Some(message), _) | (None, &[message]) => Ok(message),
            _ => {
                let names: Vec<_> = self.messages.iter().map(Message::name).take(20).collect();
                let (name, names) = (excerpt(name), names.join(", "));
                Err(Fault::new(format_args!("the message `{name}` is not one of {names}")))
            }
        }
    }
}

fn list_messages(
    level: Vec<MessageDescriptor>,
    parent: &[usize],
    counts_entries: bool,
) -> Vec<Message> {
    let (mut messages, mut index) = (Vec::new(), 0);
    for descriptor in level {
        let mut path = Vec::new();
        if counts_entries || !descriptor.is_map_entry() {
            path = [parent, &[index]].concat();
            index += 1;
        }
        let nested = descriptor.child_messages().collect();
        messages.extend(list_messages(nested, &path, counts_entries));
        messages.push(Message { descriptor, path, source: OnceLock::new() });
    }
    messages
}

impl Message {
    pub fn name(&self) -> &str {
        self.descriptor.full_name()
    }

    pub fn source(&self) -> &Arc<WriterType> {
        self.source.get_or_init(|| Sources::default().of_message(&self.descriptor, 0))
    }
}

/// By full name. A message is text while it is being described, which ends recursion.
#[derive(Default)]
struct Sources(BTreeMap<String, Arc<WriterType>>);

impl Sources {
    fn of_message(&mut self, message: &MessageDescriptor, depth: usize) -> Arc<WriterType> {
        if let Some(source) = self.0.get(message.full_name()) {
            return source.clone();
        }
        self.0.insert(message.full_name().into(), WriterType::TEXT.into());
        let source = match (Known::of(message), message.get_field(1)) {
            _ if depth > MAX_DEPTH => WriterType::TEXT.into(),
            (Some(Known::Wrapper), Some(value)) => self.of_field(&value, depth),
            (Some(known), _) => known.source().into(),
            (None, _) => {
                let fields = message.fields().map(|f| (f.name().into(), self.of_field(&f, depth)));
                Arc::new(WriterType::Struct(fields.collect()))
            }
        };
        self.0.insert(message.full_name().into(), source.clone());
        source
    }

    fn of_field(&mut self, field: &FieldDescriptor, depth: usize) -> Arc<WriterType> {
        let item = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let parts = [entry.map_entry_key_field(), entry.map_entry_value_field()];
                let [key, value] = parts.map(|part| self.of_field(&part, depth + 1));
                return WriterType::Map(key, value).into();
            }
            Kind::Message(message) => self.of_message(&message, depth + 1),
            kind => WriterType::plain(scalar_type(&kind)).into(),
        };
        if field.is_list() { WriterType::List(item).into() } else { item }
    }
}

fn scalar_type(kind: &Kind) -> Type {
    match kind {
        Kind::Bool => Type::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Int,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Type::Long,
        Kind::Uint64 | Kind::Fixed64 => Type::UNSIGNED_LONG,
        Kind::Float => Type::Float,
        Kind::Double => Type::Double,
        Kind::Bytes => Type::Binary,
        Kind::String | Kind::Enum(_) | Kind::Message(_) => Type::String,
    }
}
