//! Sorts scalars by which inferred types hold them exactly. Inference and writing share this
//! table, so a value that inference has made room for always finds its column.

use super::Scalar;
use super::number::{Digits, split_digits};
use crate::shape::Type;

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

const HUGE_TYPE: Type = Type::Decimal { precision: 38, scale: 0 };

impl Classes {
    pub fn of(scalar: &Scalar<'_>) -> Self {
        Self(match *scalar {
            Scalar::Boolean(_) => BOOLEAN,
            Scalar::Number(number) => classify_number(number),
            Scalar::Text("true" | "false") => QUOTED_BOOLEAN,
            Scalar::Text(text) if is_plain_integer(text) => QUOTED_INTEGER,
            Scalar::Text(_) | Scalar::Json(_) => TEXT,
        })
    }

    pub fn held_by(kind: &Type) -> Self {
        Self(match kind {
            Type::Boolean => BOOLEAN | QUOTED_BOOLEAN,
            Type::Long => SMALL | LONG | WHOLE | QUOTED_INTEGER,
            Type::Double => SMALL | WHOLE | FRACTION,
            Type::Decimal { .. } => SMALL | LONG | HUGE | WHOLE | QUOTED_INTEGER,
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
        candidates.into_iter().find(fits).unwrap_or(Type::String)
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
    let magnitude = digits.integer().map(i128::unsigned_abs);
    if digits.is_written_as_integer() {
        return if magnitude.is_some_and(|value| value < 10_u128.pow(38)) { HUGE } else { TEXT };
    }
    if magnitude.is_some_and(|value| value <= EXACT_IN_DOUBLE) {
        return WHOLE;
    }
    let in_range = lexical_core::parse::<f64>(number).is_ok_and(|v| v.is_finite() && v != 0.0);
    if in_range && digits.significant() <= DOUBLE_DIGITS { FRACTION } else { TEXT }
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
