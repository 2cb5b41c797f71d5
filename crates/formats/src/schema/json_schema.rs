//! The types that a JSON Schema states. Its constraints are the producer's to check.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::{Context, Error, Result};
use serde_json::Value;

use super::{MAX_DEPTH, SchemaText, WriterType, connect};
use crate::types::Type;

pub(super) fn parse(schema: &SchemaText) -> Result<Arc<WriterType>> {
    let json = |text: &str| serde_json::from_str::<Value>(text).or_invalid("it is not JSON");
    let references = schema.references.iter().map(|(name, text)| Ok((name.as_str(), json(text)?)));
    let mut documents: Vec<_> = references.collect::<Result<_>>()?;
    documents.insert(0, ("", json(&schema.text)?));
    if !documents[0].1.is_object() {
        return Err(Error::invalid("a JSON Schema must be an object"));
    }
    Ok(Resolver { documents: &documents, targets: BTreeMap::new() }.follow(0, "#", 0))
}

struct Resolver<'a> {
    documents: &'a [(&'a str, Value)],
    /// By document and pointer. A target is text while it is being read, which ends recursion.
    targets: BTreeMap<(usize, &'a str), Arc<WriterType>>,
}

impl<'a> Resolver<'a> {
    fn follow(&mut self, from: usize, reference: &'a str, depth: usize) -> Arc<WriterType> {
        let (address, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let documents = self.documents;
        let is_addressed =
            |(name, root): &(&str, Value)| *name == address || root["$id"] == address;
        let document =
            if address.is_empty() { Some(from) } else { documents.iter().position(is_addressed) };
        let found = document.and_then(|index| Some((index, documents[index].1.pointer(pointer)?)));
        let Some((document, target)) = found else { return WriterType::Any.into() };
        if let Some(known) = self.targets.get(&(document, pointer)) {
            return known.clone();
        }
        self.targets.insert((document, pointer), WriterType::TEXT.into());
        let source = self.read(document, target, depth + 1);
        self.targets.insert((document, pointer), source.clone());
        source
    }

    fn read(&mut self, document: usize, schema: &'a Value, depth: usize) -> Arc<WriterType> {
        if depth > MAX_DEPTH {
            return WriterType::TEXT.into();
        }
        if let Some(reference) = schema["$ref"].as_str() {
            return self.follow(document, reference, depth);
        }
        let title = schema["title"].as_str().unwrap_or_default();
        if let Some(logical) = connect::logical_type(title, &schema["connect.parameters"]) {
            return logical.into();
        }
        let parts = ["allOf", "oneOf", "anyOf"].iter().filter_map(|name| schema[name].as_array());
        let parts = parts.flatten().filter(|part| part["type"] != "null");
        let mut parts: Vec<_> = parts.map(|part| self.read(document, part, depth + 1)).collect();
        parts.push(self.read_type(document, schema, depth).into());
        parts.retain(|part| !matches!(**part, WriterType::Any));
        combine(parts)
    }

    fn read_type(&mut self, document: usize, schema: &'a Value, depth: usize) -> WriterType {
        let mut inner = |schema| self.read(document, schema, depth + 1);
        if let Some(properties) = schema["properties"].as_object() {
            return WriterType::Struct(
                properties.iter().map(|(k, v)| (k.clone(), inner(v))).collect(),
            );
        }
        let listed = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), |v| v);
        let names: Vec<_> =
            listed.iter().filter_map(Value::as_str).filter(|n| *n != "null").collect();
        let stated = schema["connect.type"].as_str().and_then(connect::primitive);
        WriterType::plain(match (&names[..], schema["format"].as_str()) {
            _ if let Some(kind) = stated => kind,
            (["array"], _) => return WriterType::List(inner(&schema["items"])),
            (["object"], _) if schema["additionalProperties"].is_object() => {
                return WriterType::Map(
                    WriterType::TEXT.into(),
                    inner(&schema["additionalProperties"]),
                );
            }
            (["boolean"], _) => Type::Boolean,
            (["integer"], _) => Type::Long,
            (["number"] | ["integer", "number"] | ["number", "integer"], _) => Type::Double,
            (["string"], Some("date-time")) => Type::TimestampTz,
            (["string"], Some("date")) => Type::Date,
            (["string"], Some("time")) => Type::Time,
            (["string"], Some("uuid")) => Type::Uuid,
            ([] | ["object"], _) => return WriterType::Any,
            _ => Type::String,
        })
    }
}

/// Objects unite their fields. Any other mixture is left to the values.
fn combine(mut parts: Vec<Arc<WriterType>>) -> Arc<WriterType> {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    if parts.is_empty() || !parts.iter().all(|part| matches!(**part, WriterType::Struct(_))) {
        return WriterType::Any.into();
    }
    let mut fields: Vec<(String, Arc<WriterType>)> = Vec::new();
    let mut places = BTreeMap::new();
    for (name, source) in parts.iter().flat_map(|part| part.fields()) {
        let place = *places.entry(name).or_insert(fields.len());
        match fields.get_mut(place) {
            Some((_, known)) => match (&**known, &**source) {
                (WriterType::Scalar(left, _), WriterType::Scalar(right, _)) if left == right => {}
                _ => *known = WriterType::Any.into(),
            },
            None => fields.push((name.clone(), source.clone())),
        }
    }
    WriterType::Struct(fields.into_iter().collect()).into()
}
