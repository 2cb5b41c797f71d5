//! Avro schemas. Records are read here and not by a library, because those build a tree for each
//! record, or cannot take back one that fails in the middle of a batch.

mod read;

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::{Context, Error, Result};
use serde_json::Value;

use super::{Fields, MAX_DEPTH, SchemaText, Traits, WriterType, connect};
use crate::fault::excerpt;
use crate::types::Type;
use crate::values::{Encoding, Unit};

/// Nodes refer to each other by index, so a type can contain itself.
pub(crate) struct Schema {
    nodes: Vec<Node>,
    root: usize,
    pub source: Arc<WriterType>,
}

enum Node {
    Null,
    Boolean,
    Integer,
    Float,
    Double,
    String,
    /// With a size if it is fixed.
    Bytes(Option<usize>, Meaning),
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Record(Vec<(String, usize)>),
    /// A branch has a name, and becomes a field, where there are several besides null.
    Union(Vec<(Option<String>, usize)>),
}

#[derive(Clone, Copy)]
enum Meaning {
    Opaque,
    Decimal { scale: i64 },
    BigDecimal,
    Uuid,
    Duration,
}

const DURATION_PARTS: [&str; 3] = ["months", "days", "milliseconds"];

impl Schema {
    pub(super) fn parse(schema: &SchemaText) -> Result<Self> {
        let mut parser = Parser::default();
        let mut document = |text: &str| {
            let json: Value =
                serde_json::from_str(text).or_invalid("an Avro schema must be JSON")?;
            parser.parse(&json, "", 0)
        };
        for (_, text) in &schema.references {
            document(text)?;
        }
        let root = document(&schema.text)?;
        Ok(Self { source: parser.sources[root].clone(), nodes: parser.nodes, root })
    }
}

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    /// One for each node. A record's is text while it is being parsed, which ends recursion.
    sources: Vec<Arc<WriterType>>,
    named: BTreeMap<String, usize>,
}

impl Parser {
    fn add(&mut self, node: Node, source: impl Into<Arc<WriterType>>) -> usize {
        self.nodes.push(node);
        self.sources.push(source.into());
        self.nodes.len() - 1
    }

    fn parse(&mut self, schema: &Value, namespace: &str, depth: usize) -> Result<usize> {
        if depth > MAX_DEPTH {
            return Err(invalid("it is nested too deeply"));
        }
        let kind = match schema {
            Value::String(name) => name,
            Value::Array(branches) => return self.union(branches, namespace, depth),
            _ => match &schema["type"] {
                Value::String(name) => name,
                Value::Null => return Err(invalid("a type is missing")),
                inner => return self.parse(inner, namespace, depth + 1),
            },
        };
        let (node, source) = match kind.as_str() {
            "record" | "error" | "enum" | "fixed" if schema.is_object() => {
                return self.define(kind, schema, namespace, depth);
            }
            "array" => {
                let item = self.parse(&schema["items"], namespace, depth + 1)?;
                (Node::Array(item), WriterType::List(self.sources[item].clone()))
            }
            "map" => {
                let value = self.parse(&schema["values"], namespace, depth + 1)?;
                (
                    Node::Map(value),
                    WriterType::Map(WriterType::TEXT.into(), self.sources[value].clone()),
                )
            }
            "bytes" => bytes(schema, None),
            _ if let Some((node, kind)) = primitive(kind) => {
                (node, logical_type(schema, &kind).unwrap_or(WriterType::plain(kind)))
            }
            name => {
                let known = self.named.get(&format!("{namespace}.{name}")).or(self.named.get(name));
                let unknown = || invalid(&format!("the type `{}` is not defined", excerpt(name)));
                return known.copied().ok_or_else(unknown);
            }
        };
        Ok(self.add(node, source))
    }

    fn define(&mut self, kind: &str, schema: &Value, outer: &str, depth: usize) -> Result<usize> {
        let name = name_of(schema)?;
        let stated = schema["namespace"].as_str().unwrap_or(outer);
        let (namespace, name) = name.rsplit_once('.').unwrap_or((stated, name));
        let index = self.add(Node::Null, WriterType::TEXT);
        let full_name =
            if namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") };
        self.named.insert(full_name, index);
        let list =
            |name| schema[name].as_array().ok_or_else(|| invalid(&format!("`{name}` is missing")));
        let (node, source) = match kind {
            "enum" => {
                let symbols =
                    list("symbols")?.iter().map(|s| s.as_str().unwrap_or_default().into());
                (Node::Enum(symbols.collect()), WriterType::TEXT)
            }
            "fixed" => {
                let size = schema["size"].as_u64().ok_or_else(|| invalid("`size` is missing"))?;
                bytes(schema, Some(size as usize))
            }
            _ => {
                let mut fields = Vec::new();
                for field in list("fields")? {
                    let node = self.parse(&field["type"], namespace, depth + 1)?;
                    fields.push((name_of(field)?.to_owned(), node));
                }
                let sources =
                    fields.iter().map(|(name, i)| (name.clone(), self.sources[*i].clone()));
                let traits = list("fields")?.iter().map(traits).collect();
                let row = Fields { traits, is_relational: name == "Value", ..sources.collect() };
                let source = connect_type(schema).unwrap_or(WriterType::Struct(row));
                (Node::Record(fields), source)
            }
        };
        (self.nodes[index], self.sources[index]) = (node, source.into());
        Ok(index)
    }

    fn union(&mut self, schemas: &[Value], namespace: &str, depth: usize) -> Result<usize> {
        let (mut branches, mut fields) = (Vec::new(), Vec::new());
        for schema in schemas {
            let node = self.parse(schema, namespace, depth + 1)?;
            let name =
                [&schema["name"], &schema["type"], schema].into_iter().find_map(Value::as_str);
            let full_name = name.unwrap_or("union");
            let short_name = full_name.rsplit('.').next().unwrap_or(full_name);
            let name = match fields.iter().any(|(known, _)| known == short_name) {
                true => format!("{short_name}_{}", branches.len()),
                false => short_name.to_owned(),
            };
            let name = (full_name != "null").then_some(name);
            fields.extend(name.clone().map(|name| (name, self.sources[node].clone())));
            branches.push((name, node));
        }
        if let [(_, only)] = &fields[..] {
            let unnamed = branches.into_iter().map(|(_, node)| (None, node));
            return Ok(self.add(Node::Union(unnamed.collect()), only.clone()));
        }
        let union = Fields { is_union: true, ..fields.into_iter().collect() };
        Ok(self.add(Node::Union(branches), WriterType::Struct(union)))
    }
}

fn invalid(problem: &str) -> Error {
    Error::invalid(format_args!("this is not a valid Avro schema: {problem}"))
}

fn name_of(schema: &Value) -> Result<&str> {
    schema["name"].as_str().ok_or_else(|| invalid("`name` is missing"))
}

fn primitive(name: &str) -> Option<(Node, Type)> {
    Some(match name {
        "null" => (Node::Null, Type::String),
        "boolean" => (Node::Boolean, Type::Boolean),
        "int" => (Node::Integer, Type::Int),
        "long" => (Node::Integer, Type::Long),
        "float" => (Node::Float, Type::Float),
        "double" => (Node::Double, Type::Double),
        "string" => (Node::String, Type::String),
        _ => return None,
    })
}

fn connect_type(schema: &Value) -> Option<WriterType> {
    let name = schema["connect.name"].as_str().unwrap_or_default();
    connect::logical_type(name, &schema["connect.parameters"])
}

/// Avro writes the default of bytes with a character for each, and our JSON has base64.
fn traits(field: &Value) -> Traits {
    let branches = field["type"].as_array().map_or(std::slice::from_ref(&field["type"]), |all| all);
    let kind = branches.iter().find(|branch| *branch != "null").unwrap_or(&Value::Null);
    let default = match field["default"].as_str() {
        Some(text) if kind == "bytes" || kind["type"] == "bytes" => {
            let bytes: Vec<u8> = text.chars().map(|character| character as u8).collect();
            base64_simd::STANDARD.encode_to_string(bytes).into()
        }
        _ => field["default"].clone(),
    };
    connect::traits(branches.contains(&"null".into()), &default, &kind["connect.parameters"])
}

/// Connect's name comes first, so that a table has the same types in Avro as in JSON. A logical
/// type on the wrong base type is ignored, as the specification asks.
fn logical_type(schema: &Value, base: &Type) -> Option<WriterType> {
    if let Some(source) = connect_type(schema) {
        return Some(source);
    }
    let name = schema["logicalType"].as_str()?;
    let (name, unit) = match name.rsplit_once('-') {
        Some((name, "millis")) => (name, Unit::Millis),
        Some((name, "micros")) => (name, Unit::Micros),
        Some((name, "nanos")) => (name, Unit::Nanos),
        _ if name == "date" && *base == Type::Int => {
            return Some(WriterType::Scalar(Type::Date, Encoding::Days));
        }
        _ => {
            return (name == "uuid" && *base == Type::String)
                .then_some(WriterType::plain(Type::Uuid));
        }
    };
    Some(match (name, base) {
        ("time", Type::Int | Type::Long) => {
            WriterType::Scalar(Type::Time, Encoding::TimeOfDay(unit))
        }
        ("timestamp", Type::Long) => WriterType::Scalar(Type::TimestampTz, Encoding::Epoch(unit)),
        ("local-timestamp", Type::Long) => {
            WriterType::Scalar(Type::Timestamp, Encoding::Epoch(unit))
        }
        _ => return None,
    })
}

fn bytes(schema: &Value, size: Option<usize>) -> (Node, WriterType) {
    let (meaning, source) = match (schema["logicalType"].as_str(), size) {
        _ if let Some(source) = connect_type(schema) => (Meaning::Opaque, source),
        (Some("decimal"), _) if let Some(precision) = schema["precision"].as_i64() => {
            let scale = schema["scale"].as_i64().unwrap_or(0);
            (Meaning::Decimal { scale }, WriterType::plain(Type::decimal(precision, scale)))
        }
        (Some("big-decimal"), None) => (Meaning::BigDecimal, WriterType::plain(Type::Numeric)),
        (Some("uuid"), Some(16)) => (Meaning::Uuid, WriterType::plain(Type::Uuid)),
        (Some("duration"), Some(12)) => {
            let parts =
                DURATION_PARTS.map(|name| (name.into(), WriterType::plain(Type::Long).into()));
            (Meaning::Duration, WriterType::Struct(parts.into_iter().collect()))
        }
        // Not Iceberg's fixed type, which several engines cannot read.
        _ => (Meaning::Opaque, WriterType::plain(Type::Binary)),
    };
    (Node::Bytes(size, meaning), source)
}
