//! How a writer encodes a logical type.

use serde::{Deserialize, Serialize};

use super::time::Unit;
use crate::settings::{DecimalHandling, FormatSettings, Tool};
use crate::types::{Column, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encoding {
    Plain,
    /// Base64 of the unscaled integer.
    Decimal {
        scale: i64,
    },
    /// Any form of Debezium's decimals, with the scale taken from the declared type.
    UnmarkedDecimal {
        scale: i64,
        handling: Option<DecimalHandling>,
    },
    /// `{"scale": 2, "value": "base64"}`.
    VariableDecimal,
    Days,
    TimeOfDay(Unit),
    Epoch(Unit),
    /// An object of calendar parts.
    Calendar,
    /// Text in which `0000-00-00` stands for NULL.
    MysqlDate,
    /// One character a byte.
    Latin1,
    /// A label of an enum, in which the binlog's reader escapes commas.
    Label,
    /// An unsigned integer of 64 bits, as the signed one with the same bits.
    Unsigned,
    /// Plain, or tagged as in MongoDB's extended JSON.
    Extended,
}

/// The database behind a Debezium record, where its units differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Dialect {
    /// Not named, or none of the others.
    #[default]
    Standard,
    Postgres,
    /// MariaDB too.
    Mysql,
    SqlServer,
    Oracle,
    Mongo,
    /// After `ExtractNewDocumentState`.
    FlatMongo,
}

impl Dialect {
    pub fn is_mongo(self) -> bool {
        matches!(self, Self::Mongo | Self::FlatMongo)
    }

    /// The smallest step of the database's timestamps.
    pub(super) fn finest_nanos(self) -> i128 {
        match self {
            Self::SqlServer => 100,
            Self::Postgres | Self::Mysql => 1000,
            _ => 1,
        }
    }

    pub(super) fn ends_in_9999(self) -> bool {
        matches!(self, Self::SqlServer)
    }
}

/// How a connector writes the values that no schema describes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Habits {
    pub dialect: Dialect,
    /// As its other records showed.
    pub decimals: Option<DecimalHandling>,
}

impl Encoding {
    /// What the options say about a column.
    pub fn configured(kind: &Type, column: &Column, settings: &FormatSettings) -> Self {
        let is_timestamp = matches!(kind, Type::Timestamp | Type::TimestampTz);
        let unit = is_timestamp.then(|| settings.timestamp_unit(&column.name)).flatten();
        unit.map_or(Self::Plain, Self::Epoch)
    }

    /// What a column's type implies where a record has no schema. Debezium picks its unit
    /// by the precision of the database's column, so the declared precision gives it back.
    pub fn implied(
        kind: &Type,
        column: &Column,
        settings: &FormatSettings,
        Habits { dialect, decimals }: Habits,
    ) -> Self {
        let configured = Self::configured(kind, column, settings);
        match settings.tool {
            Some(Tool::Debezium) if configured == Self::Plain => {}
            Some(Tool::Maxwell | Tool::Dms) if configured == Self::Plain => {
                let is_date = matches!(kind, Type::Date | Type::Timestamp | Type::TimestampTz);
                return if is_date { Self::MysqlDate } else { Self::Plain };
            }
            _ => return configured,
        }
        let unit = match column.precision {
            Some(0..=3) => Unit::Millis,
            Some(7..) => Unit::Nanos,
            _ => Unit::Micros,
        };
        // These have types of several units that would all be declared without a precision.
        let lacks_unit = column.precision.is_none()
            && matches!(dialect, Dialect::Mysql | Dialect::SqlServer | Dialect::Oracle);
        let handling = settings.decimal_handling.or(decimals);
        match kind {
            Type::Date | Type::Timestamp | Type::TimestampTz if dialect.is_mongo() => {
                Self::Epoch(Unit::Millis)
            }
            _ if dialect.is_mongo() => Self::Extended,
            Type::Date if dialect == Dialect::Oracle => Self::Epoch(Unit::Millis),
            Type::Date => Self::Days,
            Type::Time if dialect == Dialect::Mysql => Self::TimeOfDay(Unit::Micros),
            Type::Time | Type::Timestamp | Type::TimestampTz if lacks_unit => Self::Plain,
            Type::Time => Self::TimeOfDay(unit),
            Type::Timestamp | Type::TimestampTz => Self::Epoch(unit),
            &Type::Decimal { scale, .. } => Self::UnmarkedDecimal { scale: scale.into(), handling },
            Type::Numeric if let Some(scale) = column.precision => {
                Self::UnmarkedDecimal { scale: scale.into(), handling }
            }
            // Oracle's integers of over 18 digits are decimals.
            Type::Int | Type::Long if dialect == Dialect::Oracle => {
                Self::UnmarkedDecimal { scale: 0, handling }
            }
            Type::String | Type::Numeric | Type::Float | Type::Double | Type::Int | Type::Long => {
                Self::VariableDecimal
            }
            _ => Self::Plain,
        }
    }
}
