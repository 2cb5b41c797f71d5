//! The rules by which a scalar becomes a value of each type, for all formats.

use std::fmt::{self, Display};

use jiter::{Jiter, Peek};

use super::encoding::{Dialect, Encoding};
use super::number::Digits;
use super::time::{self, DAY, FIRST_DAY, FIRST_INSTANT, LAST_DAY, LAST_INSTANT, Micros, Unit};
use crate::fault::{Fault, Outcome, excerpt};
use crate::json;
use crate::types::Type;

/// It is passed by reference: copying one that was just built stalls the processor.
pub(crate) enum Scalar<'a> {
    Boolean(bool),
    /// As it is written.
    Number(&'a [u8]),
    Text(&'a str),
    /// An object or array, where a column wants a scalar.
    Json(&'a str),
}

impl<'a> Scalar<'a> {
    /// Reads the value that was just peeked at, which is not null.
    #[inline]
    pub fn read(parser: &'a mut Jiter<'_>, peek: Peek) -> Outcome<Self> {
        Ok(match peek {
            Peek::String => Self::Text(parser.known_str()?),
            Peek::True | Peek::False => Self::Boolean(parser.known_bool(peek)?),
            Peek::Object | Peek::Array => Self::Json(json::utf8(json::span(parser, peek)?)?),
            _ => Self::Number(parser.known_number_bytes(peek)?),
        })
    }

    #[inline]
    pub(crate) fn as_written(&self) -> &'a [u8] {
        match *self {
            Self::Boolean(true) => b"true",
            Self::Boolean(false) => b"false",
            Self::Number(number) => number,
            Self::Text(text) | Self::Json(text) => text.as_bytes(),
        }
    }

    #[inline]
    fn trimmed(&self) -> &'a [u8] {
        self.as_written().trim_ascii()
    }
}

impl Display for Scalar<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = excerpt(&String::from_utf8_lossy(self.as_written()));
        match self {
            Self::Text(_) => write!(formatter, "\"{shown}\""),
            _ => formatter.write_str(&shown),
        }
    }
}

/// What the rules need to know about a column.
pub(crate) struct Target {
    pub kind: Type,
    pub encoding: Encoding,
    /// Rounding a key would merge two rows.
    pub is_key: bool,
    /// A database has values that Iceberg lacks, and refusing one would leave its row stale.
    pub from_database: bool,
    pub dialect: Dialect,
}

impl Target {
    #[cold]
    pub fn refuse(&self, scalar: &Scalar<'_>, advice: &str) -> Fault {
        Fault::new(format_args!("{scalar} is not a valid {}{advice}", self.kind))
    }

    fn unrounded<T>(&self, scalar: &Scalar<'_>, value: T, exact: bool) -> Outcome<T> {
        if self.is_key && !exact {
            return Err(self.refuse(scalar, ": a key is never rounded"));
        }
        Ok(value)
    }
}

pub(crate) fn is_non_finite(text: &str) -> bool {
    let word = text.trim_start_matches(['-', '+']);
    ["nan", "inf", "infinity", "positive_infinity", "negative_infinity"]
        .iter()
        .any(|name| word.eq_ignore_ascii_case(name))
}

#[inline]
pub(crate) fn boolean(scalar: &Scalar<'_>, target: &Target) -> Outcome<bool> {
    if let Scalar::Boolean(value) = *scalar {
        return Ok(value);
    }
    match scalar.trimmed().to_ascii_lowercase().as_slice() {
        b"true" | b"1" => Ok(true),
        b"false" | b"0" => Ok(false),
        _ => Err(target.refuse(scalar, "")),
    }
}

#[inline]
pub(crate) fn integer<T>(scalar: &Scalar<'_>, target: &Target) -> Outcome<T>
where
    T: lexical_core::FromLexical + TryFrom<i128>,
{
    if let Ok(value) = lexical_core::parse(scalar.as_written()) {
        return Ok(value);
    }
    let digits = Digits::parse(scalar.trimmed()).ok_or_else(|| target.refuse(scalar, ""))?;
    match digits.scaled(0) {
        Some(scaled) if !scaled.exact => Err(target.refuse(scalar, ": it has a fraction")),
        scaled => scaled
            .and_then(|scaled| T::try_from(scaled.value).ok())
            .ok_or_else(|| target.refuse(scalar, ": it is out of range")),
    }
}

#[inline]
pub(crate) fn float<T>(scalar: &Scalar<'_>, target: &Target) -> Outcome<T>
where
    T: lexical_core::FromLexical + Into<f64> + Copy,
{
    let text = match scalar.trimmed() {
        b"POSITIVE_INFINITY" => b"inf",
        b"NEGATIVE_INFINITY" => &b"-inf"[..],
        text => text,
    };
    let value: T = lexical_core::parse(text).map_err(|_| target.refuse(scalar, ""))?;
    if value.into().is_infinite() && text.iter().any(u8::is_ascii_digit) {
        return Err(target.refuse(scalar, ": it is out of range"));
    }
    Ok(value)
}

pub(crate) fn numeric(scalar: &Scalar<'_>, target: &Target) -> Outcome<Vec<u8>> {
    if let Some(digits) = Digits::parse(scalar.trimmed()) {
        return digits.plain().ok_or_else(|| target.refuse(scalar, ": it is out of range"));
    }
    Ok(match float::<f64>(scalar, target)? {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ => "NaN".into(),
    })
}

pub(crate) fn decimal(
    scalar: &Scalar<'_>,
    target: &Target,
    precision: u8,
    scale: u8,
) -> Outcome<i128> {
    let digits = Digits::parse(scalar.trimmed());
    let limit = 10_u128.saturating_pow(precision.into());
    match digits.as_ref().and_then(|digits| digits.scaled(scale.into())) {
        Some(scaled) if scaled.value.unsigned_abs() < limit => {
            target.unrounded(scalar, scaled.value, scaled.exact)
        }
        _ if target.from_database && is_past_any_decimal(scalar.trimmed()) => Err(target
            .refuse(scalar, "")
            .stopping("Declare the column as NUMERIC, which holds it; nothing is lost meanwhile")),
        _ => Err(target.refuse(scalar, if digits.is_some() { ": it is out of range" } else { "" })),
    }
}

pub(crate) fn date(scalar: &Scalar<'_>, target: &Target) -> Outcome<i32> {
    // 4713 BC, where PostgreSQL's calendar starts.
    const EARLIEST: i32 = -2_440_588;
    const LATEST: i32 = 95_000_000;
    match (scalar, target.encoding) {
        (Scalar::Number(_), Encoding::Days) => match integer(scalar, target)? {
            days @ EARLIEST..=LATEST => Ok(days),
            _ if !target.from_database => Err(target.refuse(scalar, ": it is out of range")),
            // What Debezium's arithmetic makes of infinite dates, in a snapshot and in the stream.
            -622_191_234 | -2_147_472_692 => Ok(LAST_DAY),
            -625_821_272 | -2_147_472_691 => Ok(FIRST_DAY),
            days => Ok(days),
        },
        (Scalar::Number(_), Encoding::Epoch(_)) => match timestamp(scalar, target)? {
            micros if micros % DAY == 0 => Ok((micros / DAY) as i32),
            _ => Err(target.refuse(scalar, ": it has a time of day. Declare it as TIMESTAMP(0)")),
        },
        _ => time::parse_date(scalar.trimmed())
            .ok_or_else(|| target.refuse(scalar, ": write the year first, as in 2024-02-29")),
    }
}

const NEEDS_PRECISION: &str = ": a number needs its unit. Declare the precision that the column has \
    in the database, such as (0) or (6), or set `timestamp_unit` to s, ms, us or ns";

pub(crate) fn time(scalar: &Scalar<'_>, target: &Target) -> Outcome<i64> {
    let counted = || match target.encoding {
        Encoding::TimeOfDay(unit) => unit.micros(scalar.trimmed()),
        _ => None,
    };
    match time::parse_time(scalar.trimmed()).or_else(counted) {
        Some(Micros { value, .. })
            if target.dialect == Dialect::Mysql && !(0..DAY).contains(&value) =>
        {
            Err(target.refuse(scalar, ": MySQL's TIME is a duration").stopping(
                "Declare the column as BIGINT, for microseconds; nothing is lost meanwhile",
            ))
        }
        None if target.from_database && Digits::parse(scalar.trimmed()).is_some() => {
            Err(target.refuse(scalar, NEEDS_PRECISION))
        }
        // Iceberg has no 24:00:00.
        Some(Micros { value: DAY, .. }) => target.unrounded(scalar, DAY - 1, false),
        Some(Micros { value: value @ 0..DAY, exact }) => target.unrounded(scalar, value, exact),
        _ => Err(target.refuse(scalar, ": expected a time of day, as in 13:14:15")),
    }
}

#[inline]
pub(crate) fn timestamp(scalar: &Scalar<'_>, target: &Target) -> Outcome<i64> {
    let micros = match scalar {
        Scalar::Text(_) if let Some(micros) = time::parse_timestamp(scalar.trimmed()) => micros,
        _ => counted_timestamp(scalar, target)?,
    };
    target.unrounded(scalar, micros.value, micros.exact)
}

fn counted_timestamp(scalar: &Scalar<'_>, target: &Target) -> Outcome<Micros> {
    // Beyond the year 250,000 lie only the markers for infinity.
    const INFINITE: i64 = 8_000_000_000_000_000_000;
    const MINUS_INFINITY: i64 = -9_223_372_036_832_400_000;
    let count = scalar.trimmed();
    let micros = match target.encoding {
        _ if target.from_database && count == b"9223372036825200000" => {
            Some(Micros::exact(i64::MAX))
        }
        _ if target.from_database && count == b"-9223372036832400000" => {
            Some(Micros::exact(i64::MIN))
        }
        // In an array, PostgreSQL's -infinity is a year BC that has lost its era.
        _ if target.from_database && count.starts_with(b"+292269055-") => {
            Some(Micros::exact(i64::MIN))
        }
        _ if target.from_database && count.starts_with(b"+292278994-") => {
            Some(Micros::exact(i64::MAX))
        }
        _ if target.from_database && matches!(count, [b'+', b'2', _, _, _, _, _, b'-', ..]) => {
            Some(Micros::exact(i64::MAX))
        }
        Encoding::Epoch(Unit::Nanos)
            if target.from_database
                && let Ok(nanos) = lexical_core::parse(count) =>
        {
            Some(time::unwrap_nanos(nanos, target.dialect.finest_nanos()))
        }
        Encoding::Epoch(unit) => unit.micros(count),
        Encoding::Days => Some(Micros::exact(i64::from(date(scalar, target)?).saturating_mul(DAY))),
        _ if target.from_database && Digits::parse(count).is_some() => {
            return Err(target.refuse(scalar, NEEDS_PRECISION));
        }
        _ if Digits::parse(count).is_some() => {
            let advice = ": a number needs its unit. Set `timestamp_unit` to s, ms, us or ns";
            return Err(target.refuse(scalar, advice));
        }
        _ => None,
    };
    let advice = ": write the year first, as in 2024-02-29 13:14:15";
    let micros = micros.ok_or_else(|| target.refuse(scalar, advice))?;
    match micros.value {
        FIRST_INSTANT..=LAST_INSTANT => Ok(micros),
        _ if !target.from_database || target.dialect.ends_in_9999() => {
            Err(target.refuse(scalar, ": it is outside the years 1 to 9999. Is the unit right?"))
        }
        INFINITE.. => Ok(Micros::exact(LAST_INSTANT)),
        MINUS_INFINITY | i64::MIN => Ok(Micros::exact(FIRST_INSTANT)),
        // PostgreSQL's last years wrap around.
        value if value <= -INFINITE => Ok(Micros::exact(LAST_INSTANT)),
        _ => Ok(micros),
    }
}

pub(crate) fn uuid(scalar: &Scalar<'_>, target: &Target) -> Outcome<[u8; 16]> {
    let parsed = uuid::Uuid::try_parse_ascii(scalar.trimmed()).map(uuid::Uuid::into_bytes).ok();
    let from_bytes = || binary(scalar, target).ok()?.try_into().ok();
    parsed.or_else(from_bytes).ok_or_else(|| target.refuse(scalar, ""))
}

pub(crate) fn binary(scalar: &Scalar<'_>, target: &Target) -> Outcome<Vec<u8>> {
    let bytes = match (scalar, target.encoding) {
        (Scalar::Text(text), Encoding::Latin1) => {
            text.chars().map(|character| u8::try_from(character).ok()).collect()
        }
        (Scalar::Text(text), _) => base64_simd::forgiving_decode_to_vec(text.as_bytes())
            .or_else(|_| base64_simd::URL_SAFE.decode_to_vec(text))
            .ok(),
        _ => None,
    };
    bytes.ok_or_else(|| target.refuse(scalar, ": expected base64"))
}

/// Whether no Iceberg decimal of any precision could hold the number.
fn is_past_any_decimal(text: &[u8]) -> bool {
    match Digits::parse(text) {
        Some(digits) => digits.written() > 38,
        None => str::from_utf8(text).is_ok_and(is_non_finite),
    }
}
