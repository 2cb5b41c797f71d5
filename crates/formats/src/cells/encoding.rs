//! How a writer encodes a logical type, and how to undo that.

use chrono::{DateTime, NaiveTime};

use super::coerce::{self, Scalar, Target};
use super::number::{Digits, unscaled_to_text};
use super::time::{DAY, Unit};
use crate::fault::{Fault, Outcome};
use crate::json::Members;
use crate::settings::{DecimalHandling, FormatSettings, Tool};
use crate::shape::{Column, Type};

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
}

/// The database behind a Debezium record, where its units differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Dialect {
    #[default]
    Standard,
    Mysql,
}

/// A value that was rewritten into a plain one.
pub(super) enum Plain {
    Unchanged,
    Null,
    Number(String),
    Text(String),
}

impl Encoding {
    /// What the options say about a column.
    pub(super) fn configured(kind: &Type, column: &Column, settings: &FormatSettings) -> Self {
        let is_timestamp = matches!(kind, Type::Timestamp | Type::TimestampTz);
        let unit = is_timestamp.then(|| settings.timestamp_unit(&column.name)).flatten();
        unit.map_or(Self::Plain, Self::Epoch)
    }

    /// What a column's type implies where a record has no schema. Debezium picks its unit
    /// by the precision of the database's column, so the declared precision gives it back.
    pub(super) fn implied(
        kind: &Type,
        column: &Column,
        settings: &FormatSettings,
        dialect: Dialect,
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
        let is_mysql = dialect == Dialect::Mysql;
        match kind {
            Type::Date => Self::Days,
            Type::Time => Self::TimeOfDay(if is_mysql { Unit::Micros } else { unit }),
            // A bare DATETIME is in milliseconds and a bare TIMESTAMP declares microseconds.
            Type::Timestamp | Type::TimestampTz if is_mysql && column.precision.is_none() => {
                Self::Plain
            }
            Type::Timestamp | Type::TimestampTz => Self::Epoch(unit),
            &Type::Decimal { scale, .. } => {
                Self::UnmarkedDecimal { scale: scale.into(), handling: settings.decimal_handling }
            }
            Type::String | Type::Float | Type::Double | Type::Long => Self::VariableDecimal,
            _ => Self::Plain,
        }
    }
}

/// Undoes the encodings that `coerce` does not read itself.
pub(super) fn decode(scalar: &Scalar<'_>, target: &Target) -> Outcome<Plain> {
    Ok(match (target.encoding, scalar) {
        (Encoding::Decimal { scale }, Scalar::Text(text)) => base64_decimal(text, scale)?,
        (Encoding::UnmarkedDecimal { scale, handling }, Scalar::Text(text)) => {
            unmarked_decimal(text, scale, handling)?
        }
        (Encoding::UnmarkedDecimal { .. } | Encoding::VariableDecimal, Scalar::Json(json)) => {
            variable_decimal(json)?
        }
        (
            Encoding::Calendar | Encoding::Days | Encoding::TimeOfDay(_) | Encoding::Epoch(_),
            Scalar::Json(json),
        ) => calendar(&Members::of(json.as_bytes())?),
        (Encoding::MysqlDate, Scalar::Text(text)) if text.starts_with("0000-00-00") => Plain::Null,
        (_, Scalar::Number(_)) if target.kind == Type::String => temporal_text(scalar, target)?,
        _ => Plain::Unchanged,
    })
}

fn base64_decimal(text: &str, scale: i64) -> Outcome<Plain> {
    let unscaled = base64_simd::STANDARD.decode_to_vec(text).ok().filter(|bytes| !bytes.is_empty());
    let Some(unscaled) = unscaled else { return Ok(Plain::Unchanged) };
    unscaled_to_text(&unscaled, scale).map(Plain::Number)
}

/// Digits with a point or a minus are never base64, and Debezium writes the point
/// whenever there is a scale. Only `"1234"` at scale 0 can be read both ways.
fn unmarked_decimal(text: &str, scale: i64, handling: Option<DecimalHandling>) -> Outcome<Plain> {
    let reads_both_ways =
        || scale == 0 && text.len().is_multiple_of(4) && text.bytes().all(|b| b.is_ascii_digit());
    match handling {
        Some(DecimalHandling::Digits) => Ok(Plain::Unchanged),
        _ if coerce::is_non_finite(text) => Ok(Plain::Unchanged),
        None if reads_both_ways() => Err(Fault::new(format_args!(
            "{} can be digits or base64. Set `debezium.decimal_handling` to the connector's \
             decimal.handling.mode",
            Scalar::Text(text)
        ))),
        _ => base64_decimal(text, scale),
    }
}

fn variable_decimal(json: &str) -> Outcome<Plain> {
    let Ok(parts) = Members::of(json.as_bytes()) else { return Ok(Plain::Unchanged) };
    match (parts.0.len(), parts.integer("scale"), parts.text("value")) {
        (2, Some(scale), Some(value)) => base64_decimal(&value, scale),
        _ => Ok(Plain::Unchanged),
    }
}

fn calendar(parts: &Members<'_>) -> Plain {
    if let Some(special) = parts.text("specialValue") {
        let sign = if special.to_lowercase().starts_with(['n', '-']) { "-" } else { "" };
        return Plain::Text(format!("{sign}infinity"));
    }
    let part = |name| parts.integer(name).unwrap_or(0);
    let date = parts.integer("year").map(|y| format!("{y:+05}-{}-{}", part("month"), part("day")));
    if date.as_deref() == Some("+0000-0-0") {
        return Plain::Null;
    }
    let time = parts.integer("hour").map(|hour| {
        let nanos = parts.integer("nanos").unwrap_or(part("picoseconds") / 1000);
        let sign = if part("offsetSeconds") < 0 { '-' } else { '+' };
        let offset = part("offsetSeconds").unsigned_abs();
        let zone = format!("{sign}{:02}:{:02}:{:02}", offset / 3600, offset / 60 % 60, offset % 60);
        format!("{hour}:{:02}:{:02}.{nanos:09}{zone}", part("minute"), part("second"))
    });
    match (date, time) {
        (Some(date), Some(time)) => Plain::Text(format!("{date}T{time}")),
        (Some(text), None) | (None, Some(text)) => Plain::Text(text),
        (None, None) => Plain::Unchanged,
    }
}

/// A date or time that is declared as text is shown in ISO 8601, not as its count.
fn temporal_text(scalar: &Scalar<'_>, target: &Target) -> Outcome<Plain> {
    let instant = |micros| DateTime::from_timestamp_micros(micros).map(|at| at.naive_utc());
    let text = match target.encoding {
        Encoding::Days => coerce::date(scalar, target)?
            .and_then(|days| instant(i64::from(days).saturating_mul(DAY)))
            .map(|at| at.date().to_string()),
        Encoding::TimeOfDay(_) => {
            let since_midnight = chrono::Duration::microseconds(coerce::time(scalar, target)?);
            Some((NaiveTime::MIN + since_midnight).to_string())
        }
        Encoding::Epoch(_) => instant(coerce::timestamp(scalar, target)?)
            .map(|at| at.format("%Y-%m-%dT%H:%M:%S%.f").to_string()),
        _ => None,
    };
    Ok(text.map_or(Plain::Unchanged, Plain::Text))
}

/// Whether no Iceberg decimal of any precision could hold the number.
pub(super) fn is_past_any_decimal(text: &[u8]) -> bool {
    match Digits::parse(text) {
        Some(digits) => digits.written() > 38,
        None => str::from_utf8(text).is_ok_and(coerce::is_non_finite),
    }
}
