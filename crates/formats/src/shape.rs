//! The columns and key of a source, as far as they are known.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use serde::{Deserialize, Serialize};

/// Field metadata that holds the `p` of a declared `TIMESTAMP(p)` or `TIME(p)`.
pub const PRECISION_KEY: &str = "frazil.precision";

const EXTENSION_KEY: &str = "ARROW:extension:name";
const UUID_EXTENSION: &str = "arrow.uuid";

/// Below this depth, values are kept as JSON text. Deeper schemas overflow other tools' parsers.
pub(crate) const MAX_COLUMN_DEPTH: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub(crate) columns: Vec<Column>,
    pub(crate) key: Vec<String>,
}

impl Stored for Shape {
    const NAME: &'static str = "shape of a source";
    const FORMAT: u32 = 1;
}

impl Shape {
    /// Every field is nullable, since a delete holds only its key.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(arrow_fields(&self.columns)))
    }

    /// Column names. Empty where no key is known.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    pub(crate) fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().filter_map(|name| self.columns.iter().find(|column| column.name == *name))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    /// The name in the records. Of several columns with one field, the first that fits takes a value.
    pub field: String,
    #[serde(rename = "type")]
    pub kind: Type,
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Declared,
    /// From a writer's schema.
    Schema,
    /// From values alone. Such a column takes only what it can hold exactly.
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
    Decimal { precision: u8, scale: u8 },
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
}

impl Column {
    pub fn new(name: String, field: &str, kind: Type, origin: Origin) -> Self {
        Self { name, field: field.to_owned(), kind, origin, required: false, precision: None }
    }

    pub fn declared(field: &Field) -> Result<Self> {
        // The precision of `ARRAY<TIMESTAMP(3)>` stands on the element.
        let typed = if let DataType::List(element) = field.data_type() { element } else { field };
        Ok(Self {
            name: field.name().clone(),
            field: field.name().clone(),
            kind: Type::declared(field)?,
            origin: Origin::Declared,
            required: !field.is_nullable(),
            precision: typed.metadata().get(PRECISION_KEY).and_then(|digits| digits.parse().ok()),
        })
    }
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

    /// Text where Iceberg's 38 digits are too few.
    pub fn decimal_or_text(precision: i64, scale: i64) -> Self {
        match (precision.max(scale).saturating_sub(scale.min(0)), scale.max(0)) {
            (precision @ 1..=38, scale) => {
                Self::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            _ => Self::String,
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
        Ok(match field.data_type() {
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
        match self {
            Self::Uuid => {
                field.with_metadata(HashMap::from([(EXTENSION_KEY.into(), UUID_EXTENSION.into())]))
            }
            _ => field,
        }
    }

    pub fn arrow_type(&self) -> DataType {
        match self {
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
            Self::String => DataType::Utf8,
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
            | (Self::String, Self::Uuid) => true,
            (Self::Decimal { precision, scale }, Self::Decimal { precision: p, scale: s }) => {
                scale >= s && precision.saturating_sub(*scale) >= p.saturating_sub(*s)
            }
            _ => self == other,
        }
    }

    /// The type that Iceberg can change this one to, so that it holds the scalar type `other` too.
    pub fn widened_for(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            _ if self.holds(other) => Some(self.clone()),
            (Self::Int, Self::Long) | (Self::Float, Self::Double) => Some(other.clone()),
            (&Self::Decimal { scale, .. }, &Self::Decimal { precision: p, scale: s })
                if scale >= s =>
            {
                let precision = p.saturating_sub(s) + scale;
                (precision <= 38).then_some(Self::Decimal { precision, scale })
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
        })
    }
}
