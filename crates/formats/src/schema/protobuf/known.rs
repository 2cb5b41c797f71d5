//! The messages of Google and Confluent that stand for single values.

use prost_reflect::{DynamicMessage, MessageDescriptor};

use crate::fault::Outcome;
use crate::json::Writer;
use crate::schema::WriterType;
use crate::types::Type;
use crate::values::{Encoding, Unit, unscaled_to_text};

#[derive(Clone, Copy)]
pub(super) enum Known {
    /// Stands for its first field.
    Wrapper,
    /// `Struct` and `ListValue`: free JSON in their first field.
    JsonContainer,
    /// `Value`: free JSON in whichever field is set.
    JsonValue,
    Scalar(Compound),
}

/// A scalar that is written in several fields.
#[derive(Clone, Copy)]
pub(super) enum Compound {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    Decimal,
    Digits,
}

impl Known {
    pub fn of(message: &MessageDescriptor) -> Option<Self> {
        Some(match (message.package_name(), message.name()) {
            ("google.protobuf", "Struct" | "ListValue") => Self::JsonContainer,
            ("google.protobuf", "Value") => Self::JsonValue,
            ("google.protobuf", "Timestamp") => Self::Scalar(Compound::Timestamp),
            ("google.protobuf", "Duration") => Self::Scalar(Compound::Duration),
            (
                "google.protobuf",
                "BoolValue" | "BytesValue" | "DoubleValue" | "FloatValue" | "Int32Value"
                | "Int64Value" | "StringValue" | "UInt32Value" | "UInt64Value",
            ) => Self::Wrapper,
            ("google.type", "Decimal") => Self::Scalar(Compound::Digits),
            ("google.type", "Date") => Self::Scalar(Compound::Date),
            ("google.type", "TimeOfDay") => Self::Scalar(Compound::TimeOfDay),
            ("confluent.type", "Decimal") => Self::Scalar(Compound::Decimal),
            _ => return None,
        })
    }

    pub fn source(self) -> WriterType {
        match self {
            Self::Scalar(Compound::Timestamp) => {
                WriterType::Scalar(Type::TimestampTz, Encoding::Epoch(Unit::Nanos))
            }
            Self::Scalar(Compound::Duration) => WriterType::plain(Type::decimal(21, 9)),
            Self::Scalar(Compound::Date) => WriterType::Scalar(Type::Date, Encoding::MysqlDate),
            Self::Scalar(Compound::TimeOfDay) => WriterType::plain(Type::Time),
            Self::Scalar(Compound::Decimal | Compound::Digits) => WriterType::plain(Type::Numeric),
            _ => WriterType::TEXT,
        }
    }
}

impl Compound {
    pub fn write(self, message: &DynamicMessage, json: &mut Writer) -> Outcome {
        let part = |number| {
            let value = message.get_field_by_number(number);
            value.and_then(|v| v.as_i64().or(v.as_i32().map(i64::from))).unwrap_or(0)
        };
        let nanos = || i128::from(part(1)) * 1_000_000_000 + i128::from(part(2));
        match self {
            Self::Timestamp => json.value(nanos()),
            Self::Duration => json.value(unscaled_to_text(&nanos().to_be_bytes(), 9)?),
            Self::Date => json.value(format!("{:04}-{:02}-{:02}", part(1), part(2), part(3))),
            Self::TimeOfDay => {
                json.value(format!("{:02}:{:02}:{:02}.{:09}", part(1), part(2), part(3), part(4)));
            }
            Self::Digits => {
                let value = message.get_field_by_number(1);
                let digits = value.as_deref().and_then(|value| value.as_str()).unwrap_or_default();
                json.value(if digits.is_empty() { "0" } else { digits });
            }
            Self::Decimal => {
                let value = message.get_field_by_number(1);
                let unscaled = value.as_deref().and_then(|value| value.as_bytes());
                json.value(unscaled_to_text(unscaled.map_or(&[][..], |bytes| bytes), part(3))?);
            }
        }
        Ok(())
    }
}
