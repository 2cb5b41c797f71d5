//! Sorts scalars by which inferred types hold them exactly. Inference and writing share this
//! table, so a value that inference has made room for always finds its column.

use super::logical::is_variable_decimal;
use super::number::{Digits, split_digits};
use super::{Dialect, Scalar, Tagged};
use crate::types::Type;

/// A set of the classes below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Classes(u16);

const BOOLEAN: u16 = 1;
/// An integer that a double holds too.
const SMALL: u16 = 1 << 1;
const LONG: u16 = 1 << 2;
/// An integer of up to 38 digits.
const HUGE: u16 = 1 << 3;
/// A small integer written as `2.0` or `1E+2`.
const WHOLE: u16 = 1 << 4;
const FRACTION: u16 = 1 << 5;
const QUOTED_INTEGER: u16 = 1 << 6;
const QUOTED_BOOLEAN: u16 = 1 << 7;
const TEXT: u16 = 1 << 8;
/// A number that neither a double nor 38 digits hold, or that its source calls a decimal.
const WIDE: u16 = 1 << 9;
const INSTANT: u16 = 1 << 10;
const BYTES: u16 = 1 << 11;

const HUGE_TYPE: Type = Type::Decimal { precision: 38, scale: 0 };

impl Classes {
    #[inline]
    pub fn of(scalar: &Scalar<'_>, dialect: Dialect) -> Self {
        Self(match *scalar {
            Scalar::Boolean(_) => BOOLEAN,
            Scalar::Number(number) => match classify_number(number) {
                // MongoDB tags its decimals, so this is a double, however many digits it shows.
                WIDE if dialect.is_mongo() => FRACTION,
                class => class,
            },
            Scalar::Json(json) if let Some(class) = Self::of_object(json.as_bytes(), dialect) => {
                class.0
            }
            Scalar::Text(_) if dialect.is_mongo() => TEXT,
            Scalar::Text("true" | "false") => QUOTED_BOOLEAN,
            Scalar::Text(text) if is_plain_integer(text) => QUOTED_INTEGER,
            Scalar::Text(_) | Scalar::Json(_) => TEXT,
        })
    }

    /// For an object at the start of `json` by which a connector writes one value.
    pub fn of_object(json: &[u8], dialect: Dialect) -> Option<Self> {
        Some(Self(match dialect {
            _ if dialect.is_mongo() => match Tagged::starting(json)? {
                Tagged::Date => INSTANT,
                Tagged::Binary => BYTES,
                Tagged::Decimal => WIDE,
            },
            Dialect::Postgres | Dialect::Oracle if is_variable_decimal(json) => WIDE,
            _ => return None,
        }))
    }

    /// What a column of this type may have been given.
    pub fn within(kind: &Type, is_small: bool) -> Self {
        Self(match kind {
            Type::Boolean => BOOLEAN,
            Type::Long if !is_small => LONG,
            Type::Int | Type::Long => SMALL,
            Type::Float | Type::Double => FRACTION,
            Type::Decimal { scale: 0, .. } => HUGE,
            Type::Decimal { .. } | Type::Numeric => WIDE,
            Type::Timestamp | Type::TimestampTz => INSTANT,
            Type::Binary => BYTES,
            _ => TEXT,
        })
    }

    pub fn has_large_integer(self) -> bool {
        self.0 & (LONG | QUOTED_INTEGER) != 0
    }

    pub fn held_by(kind: &Type) -> Self {
        Self(match kind {
            Type::Boolean => BOOLEAN | QUOTED_BOOLEAN,
            Type::Long => SMALL | LONG | WHOLE | QUOTED_INTEGER,
            Type::Double => SMALL | WHOLE | FRACTION,
            Type::Decimal { .. } => SMALL | LONG | HUGE | WHOLE | QUOTED_INTEGER,
            Type::Numeric => SMALL | LONG | HUGE | WHOLE | FRACTION | WIDE | QUOTED_INTEGER,
            Type::Timestamp | Type::TimestampTz => INSTANT,
            Type::Binary => BYTES,
            Type::String => u16::MAX,
            _ => 0,
        })
    }

    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The type of a new column for these values.
    pub fn best_type(self) -> Type {
        let candidates = if self.0 & (WHOLE | FRACTION) != 0 {
            [Type::Double, Type::Long, HUGE_TYPE]
        } else {
            [Type::Boolean, Type::Long, HUGE_TYPE]
        };
        let all_quoted = self.0 & !(QUOTED_INTEGER | QUOTED_BOOLEAN) == 0;
        let fits = |kind: &Type| !all_quoted && self.without(Self::held_by(kind)).is_empty();
        let others = [Type::Numeric, Type::TimestampTz, Type::Binary];
        candidates.into_iter().chain(others).find(fits).unwrap_or(Type::String)
    }
}

/// Not `007` or `+7`, whose spelling a number would lose.
fn is_plain_integer(text: &str) -> bool {
    let first_digit = text.strip_prefix('-').unwrap_or(text).bytes().next();
    text == "0" || matches!(first_digit, Some(b'1'..=b'9')) && text.parse::<i64>().is_ok()
}

fn classify_number(number: &[u8]) -> u16 {
    const EXACT_IN_DOUBLE: u128 = 1 << 53;
    // A double prints in at most this many digits, so a longer number never was one.
    const DOUBLE_DIGITS: usize = 17;
    if let Some(class) = classify_short_number(number) {
        return class;
    }
    if let Ok(integer) = lexical_core::parse::<i64>(number) {
        return if u128::from(integer.unsigned_abs()) <= EXACT_IN_DOUBLE { SMALL } else { LONG };
    }
    let Some(digits) = Digits::parse(number) else {
        return if number.last().is_some_and(u8::is_ascii_digit) { TEXT } else { FRACTION };
    };
    let wide = || if digits.plain().is_some() { WIDE } else { TEXT };
    let magnitude = digits.integer().map(i128::unsigned_abs);
    if digits.is_written_as_integer() {
        return if magnitude.is_some_and(|value| value < 10_u128.pow(38)) { HUGE } else { wide() };
    }
    if magnitude.is_some_and(|value| value <= EXACT_IN_DOUBLE) {
        return WHOLE;
    }
    let in_range = lexical_core::parse::<f64>(number).is_ok_and(|v| v.is_finite() && v != 0.0);
    // Before version 19, Java prints some large doubles with one digit more.
    let is_javas = number.windows(2).any(|pair| pair[0] == b'E' && pair[1].is_ascii_digit());
    if in_range && digits.significant() <= DOUBLE_DIGITS + usize::from(is_javas) {
        FRACTION
    } else {
        wide()
    }
}

/// A double holds any 15 digits, so the usual number needs no arithmetic.
fn classify_short_number(number: &[u8]) -> Option<u16> {
    let unsigned = number.strip_prefix(b"-").unwrap_or(number);
    match split_digits(unsigned).1 {
        _ if unsigned.len() > 15 => None,
        [] => Some(SMALL),
        [b'.', fraction @ ..] if fraction.iter().all(u8::is_ascii_digit) => {
            Some(if fraction.iter().all(|digit| *digit == b'0') { WHOLE } else { FRACTION })
        }
        _ => None,
    }
}
