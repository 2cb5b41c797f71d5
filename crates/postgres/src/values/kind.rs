//! What each of PostgreSQL's types becomes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::pgoutput::Oid;

pub(super) const UTC: &str = "+00:00";
pub(super) const MONEY_DIGITS: u8 = 19;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// With its precision and scale.
    Decimal(u8, u8),
    /// With the scale of the database's currency.
    Money(u8),
    /// A number of any size, stored as its digits.
    Numeric,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    Bytea,
    /// Any value, as PostgreSQL writes it.
    Text,
    /// Text that is not UTF-8, which a `SQL_ASCII` database may hold.
    RawText,
    /// Of one dimension that begins at 1. With the delimiter of its elements.
    List(Box<Kind>, u8),
}

impl Kind {
    /// For a type that is neither a domain nor an array.
    pub fn of(type_oid: Oid, modifier: i32, money_scale: u8) -> Self {
        match type_oid {
            16 => Self::Boolean,
            17 => Self::Bytea,
            21 | 23 => Self::Int,
            // With `oid`, `xid` and `cid`.
            20 | 26 | 28 | 29 => Self::Long,
            700 => Self::Float,
            701 => Self::Double,
            790 => Self::Money(money_scale),
            1082 => Self::Date,
            1083 => Self::Time,
            1114 => Self::Timestamp,
            1184 => Self::TimestampTz,
            1700 if modifier < 4 => Self::Numeric,
            1700 => {
                let (precision, scale) = ((modifier - 4) >> 16, (modifier - 4) << 21 >> 21);
                match precision.max(scale) - scale.min(0) {
                    digits @ 1..=38 => Self::Decimal(digits as u8, scale.max(0) as u8),
                    _ => Self::Numeric,
                }
            }
            2950 => Self::Uuid,
            _ => Self::Text,
        }
    }

    /// What a column becomes at a value that this cannot hold, such as `NaN` in a decimal or an
    /// array of two dimensions.
    pub fn wider(&self) -> Self {
        match self {
            Self::Decimal(..) => Self::Numeric,
            Self::List(element, delimiter) if matches!(**element, Self::Decimal(..)) => {
                Self::List(Self::Numeric.into(), *delimiter)
            }
            Self::Text | Self::RawText => Self::RawText,
            _ => Self::Text,
        }
    }

    pub fn field(&self, name: &str) -> Field {
        let data_type = match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::Money(scale) => DataType::Decimal128(MONEY_DIGITS, *scale as i8),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Bytea | Self::RawText => DataType::LargeBinary,
            Self::Text | Self::Numeric => DataType::Utf8,
            Self::List(element, _) => DataType::List(Arc::new(element.field("element"))),
        };
        let note = match self {
            Self::Uuid => Some(("ARROW:extension:name".into(), "arrow.uuid".into())),
            Self::Numeric => Some(("doc".into(), "numeric".into())),
            _ => None,
        };
        Field::new(name, data_type, true).with_metadata(HashMap::from_iter(note))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numeric_is_a_decimal_where_38_digits_hold_it() {
        let of =
            |precision: i32, scale: i32| Kind::of(1700, (precision << 16 | scale & 0x7ff) + 4, 2);
        assert_eq!(of(12, 2), Kind::Decimal(12, 2));
        assert_eq!(of(2, -3), Kind::Decimal(5, 0));
        assert_eq!(of(3, 5), Kind::Decimal(5, 5));
        assert_eq!([of(39, 0), of(38, -1), Kind::of(1700, -1, 2)], [const { Kind::Numeric }; 3]);
    }
}
