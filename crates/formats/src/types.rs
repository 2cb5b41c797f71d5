//! Columns and their types, which are Iceberg's.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use frazil_base::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::name_index::NameIndex;

/// Field metadata that holds the `p` of a declared `TIMESTAMP(p)` or `TIME(p)`, or the scale of a
/// `NUMERIC`. That of an array is for its elements.
pub const PRECISION_KEY: &str = "frazil.precision";

const EXTENSION_KEY: &str = "ARROW:extension:name";
const UUID_EXTENSION: &str = "arrow.uuid";
/// The field metadata that makes text a number.
const NUMERIC: (&str, &str) = ("doc", "numeric");

/// The highest that `max_columns` can be, and the most that a source may declare.
pub(crate) const MOST_COLUMNS: usize = 10_000;

/// Below this depth, values are kept as JSON text. Deeper schemas overflow other tools' parsers.
pub(crate) const MAX_COLUMN_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    /// The name in the records.
    pub field: String,
    #[serde(rename = "type")]
    pub kind: Type,
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<u8>,
    /// For an inferred column: a double holds every integer that it was given.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_small: bool,
    /// The value, as text, of a row that lacks the field because the source added it later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Declared,
    /// From a writer's schema.
    Schema,
    /// From values alone. Such a column takes only what it can hold exactly, and widens for the rest.
    Inferred,
}

/// Iceberg's types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Type {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// A number of any size, stored as its digits.
    Numeric,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    String,
    Uuid,
    Binary,
    Fixed(u16),
    Struct(Vec<Column>),
    List(Box<Type>),
    Map(Box<Type>, Box<Type>),
    /// In a list or map that has held nothing but NULL. The first value replaces it.
    Unknown,
}

impl Column {
    pub fn new(name: String, field: &str, kind: Type, origin: Origin) -> Self {
        let (required, precision, is_small, default) = Default::default();
        Self { name, field: field.to_owned(), kind, origin, required, precision, is_small, default }
    }

    pub fn declared(field: &Field) -> Result<Self> {
        Ok(Self {
            required: !field.is_nullable(),
            precision: field.metadata().get(PRECISION_KEY).and_then(|digits| digits.parse().ok()),
            ..Self::new(
                field.name().clone(),
                field.name(),
                Type::declared(field)?,
                Origin::Declared,
            )
        })
    }
}

/// The lake stores [`Type::Unknown`] as text, and says so in the doc of the field around it.
pub(crate) fn is_unknown(field: &Field) -> bool {
    field.data_type().is_null() || field.metadata().get("doc").is_some_and(|doc| doc == "unknown")
}

pub(crate) fn by_field(columns: &[Column]) -> NameIndex {
    NameIndex::of(columns.iter().map(|column| &column.field))
}

/// Counts nested columns too.
pub(crate) fn count_columns(columns: &[Column]) -> usize {
    columns.iter().map(|column| 1 + column.kind.nested_columns()).sum()
}

pub(crate) fn arrow_fields(columns: &[Column]) -> Fields {
    columns.iter().map(|column| column.kind.arrow_field(&column.name)).collect()
}

pub(crate) fn map_entry_fields(key: &Type, value: &Type) -> Fields {
    vec![key.arrow_field("key").with_nullable(false), value.arrow_field("value")].into()
}

pub(crate) fn map_entries(fields: Fields) -> FieldRef {
    Arc::new(Field::new("key_value", DataType::Struct(fields), false))
}

impl Type {
    pub const UNSIGNED_LONG: Self = Self::Decimal { precision: 20, scale: 0 };

    /// For an object none of whose members has had a value, since Parquet has no empty struct.
    pub fn empty_object() -> Self {
        Self::Map(Self::String.into(), Self::Unknown.into())
    }

    pub fn is_empty_object(&self) -> bool {
        matches!(self, Self::Map(_, value) if **value == Self::Unknown)
    }

    /// `Numeric` where Iceberg's 38 digits are too few.
    pub fn decimal(precision: i64, scale: i64) -> Self {
        match (precision.max(scale).saturating_sub(scale.min(0)), scale.max(0)) {
            (precision @ 1..=38, scale) => {
                Self::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            _ => Self::Numeric,
        }
    }

    fn unknown_within(stored: &DataType) -> Self {
        match stored {
            DataType::List(item) => Self::List(Self::unknown_within(item.data_type()).into()),
            DataType::Map(..) => Self::empty_object(),
            _ => Self::Unknown,
        }
    }

    fn declared(field: &Field) -> Result<Self> {
        let unsupported = || {
            let (name, kind) = (field.name(), field.data_type());
            Error::invalid(format_args!("column `{name}` has type {kind}, which Iceberg lacks"))
        };
        let inner = |field: &FieldRef| Self::declared(field).map(Box::new);
        let is_uuid =
            field.metadata().get(EXTENSION_KEY).is_some_and(|name| name == UUID_EXTENSION);
        let is_numeric = field.metadata().get(NUMERIC.0).is_some_and(|doc| doc == NUMERIC.1);
        Ok(match field.data_type() {
            stored if is_unknown(field) => Self::unknown_within(stored),
            DataType::Utf8 if is_numeric => Self::Numeric,
            DataType::List(_) if is_numeric => Self::List(Self::Numeric.into()),
            DataType::Boolean => Self::Boolean,
            DataType::Int8 | DataType::Int16 | DataType::Int32 => Self::Int,
            DataType::Int64 => Self::Long,
            DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            &DataType::Decimal128(precision @ 1..=38, scale @ 0..=38) => {
                Self::Decimal { precision, scale: scale.unsigned_abs() }
            }
            DataType::Date32 => Self::Date,
            DataType::Time64(_) => Self::Time,
            DataType::Timestamp(_, None) => Self::Timestamp,
            DataType::Timestamp(_, Some(_)) => Self::TimestampTz,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::String,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Self::Binary,
            DataType::FixedSizeBinary(16) if is_uuid => Self::Uuid,
            &DataType::FixedSizeBinary(width @ 1..=0xffff) => Self::Fixed(width as u16),
            DataType::Struct(fields) if !fields.is_empty() => {
                Self::Struct(fields.iter().map(|f| Column::declared(f)).collect::<Result<_>>()?)
            }
            DataType::List(element) => Self::List(inner(element)?),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) if let [key, value] = &pair[..] => {
                    Self::Map(inner(key)?, inner(value)?)
                }
                _ => return Err(unsupported()),
            },
            _ => return Err(unsupported()),
        })
    }

    pub fn arrow_field(&self, name: &str) -> Field {
        let field = Field::new(name, self.arrow_type(), true);
        let (key, value) = match self {
            Self::Uuid => (EXTENSION_KEY, UUID_EXTENSION),
            Self::Numeric => NUMERIC,
            _ => return field,
        };
        field.with_metadata(HashMap::from([(key.into(), value.into())]))
    }

    pub fn arrow_type(&self) -> DataType {
        match self {
            Self::Unknown => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::String | Self::Numeric => DataType::Utf8,
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Binary => DataType::LargeBinary,
            Self::Fixed(width) => DataType::FixedSizeBinary(i32::from(*width)),
            Self::Struct(columns) => DataType::Struct(arrow_fields(columns)),
            Self::List(element) => DataType::List(Arc::new(element.arrow_field("element"))),
            Self::Map(key, value) => {
                DataType::Map(map_entries(map_entry_fields(key, value)), false)
            }
        }
    }

    /// Of a struct, or of the structs in a list or a map.
    pub fn columns(&self) -> &[Column] {
        match self {
            Self::Struct(columns) => columns,
            Self::List(inner) | Self::Map(_, inner) => inner.columns(),
            _ => &[],
        }
    }

    pub fn columns_mut(&mut self) -> Option<&mut Vec<Column>> {
        match self {
            Self::Struct(columns) => Some(columns),
            Self::List(inner) | Self::Map(_, inner) => inner.columns_mut(),
            _ => None,
        }
    }

    pub fn nested_columns(&self) -> usize {
        match self {
            Self::Struct(columns) => count_columns(columns),
            Self::List(element) => element.nested_columns(),
            Self::Map(key, value) => key.nested_columns() + value.nested_columns(),
            _ => 0,
        }
    }

    /// Whether every value of the scalar type `other` is a value of this one.
    pub fn holds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Long, Self::Int)
            | (Self::Double, Self::Float | Self::Int)
            | (Self::String, Self::Uuid)
            | (Self::Numeric, Self::Int | Self::Long | Self::Decimal { .. }) => true,
            (Self::Decimal { precision, scale }, Self::Decimal { precision: p, scale: s }) => {
                scale >= s && precision.saturating_sub(*scale) >= p.saturating_sub(*s)
            }
            _ => self == other,
        }
    }

    /// A type for the same kind of value that holds the scalar type `other` too.
    pub fn widened_for(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            _ if self.holds(other) => Some(self.clone()),
            (Self::Int, Self::Long) | (Self::Float, Self::Double) => Some(other.clone()),
            (&Self::Decimal { precision, scale }, &Self::Decimal { precision: p, scale: s }) => {
                let whole = precision.saturating_sub(scale).max(p.saturating_sub(s));
                Some(Self::decimal((whole + scale.max(s)).into(), scale.max(s).into()))
            }
            (Self::Int | Self::Long, &Self::UNSIGNED_LONG)
            | (Self::Int | Self::Long | Self::Decimal { .. } | Self::String, Self::Numeric) => {
                Some(other.clone())
            }
            _ => None,
        }
    }
}

/// The type's name in SQL.
impl Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Int => "INT",
            Self::Long => "BIGINT",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Decimal { precision, scale } => {
                return write!(formatter, "DECIMAL({precision},{scale})");
            }
            Self::Numeric => "NUMERIC",
            Self::Date => "DATE",
            Self::Time => "TIME",
            Self::Timestamp => "TIMESTAMP",
            Self::TimestampTz => "TIMESTAMPTZ",
            Self::String => "TEXT",
            Self::Uuid => "UUID",
            Self::Binary => "BYTES",
            Self::Fixed(width) => return write!(formatter, "BINARY({width})"),
            Self::Struct(_) => "ROW",
            Self::List(_) => "ARRAY",
            Self::Map(..) => "MAP",
            Self::Unknown => "UNKNOWN",
        })
    }
}
