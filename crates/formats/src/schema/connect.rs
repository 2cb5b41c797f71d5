//! Kafka Connect's schemas, and the logical types of Connect and Debezium.

use std::sync::Arc;

use serde_json::Value;

use super::{Fields, Traits, WriterType};
use crate::types::Type;
use crate::values::{Encoding, Unit};

/// The parameter that `column.propagate.source.type` adds.
const SOURCE_TYPE: &str = "__debezium.source.column.type";

/// `None` if the JSON is not such a schema.
pub(crate) fn parse(json: &[u8]) -> Option<WriterType> {
    source(&serde_json::from_slice(json).ok()?)
}

fn source(schema: &Value) -> Option<WriterType> {
    let kind = schema["type"].as_str()?;
    let name = schema["name"].as_str().unwrap_or_default();
    if let Some(logical) = logical_type(name, &schema["parameters"]) {
        return Some(logical);
    }
    let inner = |name| source(&schema[name]).map(Arc::new);
    Some(match kind {
        "struct" => {
            let field =
                |field: &Value| Some((field["field"].as_str()?.into(), source(field)?.into()));
            let listed = schema["fields"].as_array()?;
            let traits = |field: &Value| {
                traits(field["optional"] == true, &field["default"], &field["parameters"])
            };
            WriterType::Struct(Fields {
                traits: listed.iter().map(traits).collect(),
                is_relational: name.ends_with(".Value"),
                ..listed.iter().map(field).collect::<Option<_>>()?
            })
        }
        "array" => WriterType::List(inner("items")?),
        "map" => WriterType::Map(inner("keys")?, inner("values")?),
        _ => WriterType::plain(primitive(kind)?),
    })
}

pub(super) fn traits(is_optional: bool, default: &Value, parameters: &Value) -> Traits {
    let default = (!default.is_null()).then(|| default.to_string());
    Traits { is_optional, default, has_source_type: parameters[SOURCE_TYPE].is_string() }
}

pub(super) fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" => Type::Boolean,
        "int8" | "int16" | "int32" => Type::Int,
        "int64" => Type::Long,
        "float" | "float32" => Type::Float,
        "double" | "float64" => Type::Double,
        "string" => Type::String,
        "bytes" => Type::Binary,
        _ => return None,
    })
}

/// `None` where the underlying type says all, as for JSON, intervals, bits and geometry.
pub(super) fn logical_type(name: &str, parameters: &Value) -> Option<WriterType> {
    let source_type = parameters[SOURCE_TYPE].as_str().unwrap_or_default();
    if name.is_empty() && source_type.to_uppercase().starts_with("BIGINT UNSIGNED") {
        return Some(WriterType::Scalar(Type::UNSIGNED_LONG, Encoding::Unsigned));
    }
    let name = (name.strip_prefix("org.apache.kafka.connect.data."))
        .or_else(|| name.strip_prefix("io.debezium.time."))
        .or_else(|| name.strip_prefix("io.debezium.data."))?;
    let (kind, encoding) = match name {
        "Decimal" => return decimal(parameters),
        "VariableScaleDecimal" => (Type::Numeric, Encoding::VariableDecimal),
        "Date" => (Type::Date, Encoding::Days),
        "Time" => (Type::Time, Encoding::TimeOfDay(Unit::Millis)),
        "MicroTime" => (Type::Time, Encoding::TimeOfDay(Unit::Micros)),
        "NanoTime" => (Type::Time, Encoding::TimeOfDay(Unit::Nanos)),
        "Timestamp" => (Type::Timestamp, Encoding::Epoch(Unit::Millis)),
        "MicroTimestamp" => (Type::Timestamp, Encoding::Epoch(Unit::Micros)),
        "NanoTimestamp" => (Type::Timestamp, Encoding::Epoch(Unit::Nanos)),
        "IsoDate" => (Type::Date, Encoding::Plain),
        "IsoTime" | "ZonedTime" => (Type::Time, Encoding::Plain),
        "IsoTimestamp" => (Type::Timestamp, Encoding::Plain),
        "ZonedTimestamp" => (Type::TimestampTz, Encoding::Plain),
        "StructuredDate" => (Type::Date, Encoding::Calendar),
        "StructuredTime" | "StructuredZonedTime" => (Type::Time, Encoding::Calendar),
        "StructuredTimestamp" => (Type::Timestamp, Encoding::Calendar),
        "StructuredZonedTimestamp" => (Type::TimestampTz, Encoding::Calendar),
        "Enum" => (Type::String, Encoding::Label),
        "Uuid" => (Type::Uuid, Encoding::Plain),
        _ => return None,
    };
    Some(WriterType::Scalar(kind, encoding))
}

fn decimal(parameters: &Value) -> Option<WriterType> {
    let number = |name: &str| {
        let value = &parameters[name];
        value.as_i64().or_else(|| value.as_str()?.parse().ok())
    };
    let scale = number("scale")?;
    let precision = number("connect.decimal.precision").unwrap_or(38);
    Some(WriterType::Scalar(Type::decimal(precision, scale), Encoding::Decimal { scale }))
}
