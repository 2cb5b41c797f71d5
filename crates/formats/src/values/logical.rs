//! Undoes a writer's encoding of a logical type.

use chrono::{DateTime, NaiveTime};

use super::coerce::{self, Scalar, Target};
use super::number::{Digits, unscaled_to_text};
use super::{DAY, Dialect, Encoding, Tagged};
use crate::fault::{Fault, Outcome};
use crate::json::{self, Members};
use crate::settings::DecimalHandling;
use crate::types::Type;

/// A value that was rewritten into a plain one.
pub(crate) enum Plain {
    Unchanged,
    Null,
    Number(String),
    Text(String),
}

/// Undoes the encodings that `coerce` does not read itself.
pub(crate) fn decode(scalar: &Scalar<'_>, target: &Target) -> Outcome<Plain> {
    let may_have_wrapped = target.dialect == Dialect::Mysql && target.kind == Type::UNSIGNED_LONG;
    Ok(match (target.encoding, scalar) {
        (_, Scalar::Json(json)) if target.dialect.is_mongo() => match Tagged::content(json) {
            Some(content) => Plain::Text(content.to_owned()),
            None => Plain::Unchanged,
        },
        (Encoding::Label, Scalar::Text(text))
            if target.dialect == Dialect::Mysql && text.contains("\\,") =>
        {
            Plain::Text(text.replace("\\,", ","))
        }
        (Encoding::Unsigned, Scalar::Number(number)) => unsigned(number),
        (Encoding::UnmarkedDecimal { .. }, Scalar::Number(number)) if may_have_wrapped => {
            unsigned(number)
        }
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

fn unsigned(number: &[u8]) -> Plain {
    let bits = lexical_core::parse::<i64>(number).map(i64::cast_unsigned);
    bits.map_or(Plain::Unchanged, |number| Plain::Number(number.to_string()))
}

/// How a decimal's text was written. `None` for one such as `1200`, which can be read both ways.
pub(crate) fn decimal_handling(text: &str) -> Option<DecimalHandling> {
    let is_base64 = base64_simd::STANDARD.check(text.as_bytes()).is_ok();
    let is_number = Digits::parse(text.as_bytes()).is_some();
    match (is_base64 && !coerce::is_non_finite(text), is_number) {
        (true, true) => None,
        (true, false) => Some(DecimalHandling::Base64),
        (false, _) => Some(DecimalHandling::Digits),
    }
}

fn unmarked_decimal(text: &str, scale: i64, handling: Option<DecimalHandling>) -> Outcome<Plain> {
    match decimal_handling(text).or(handling) {
        Some(DecimalHandling::Digits) => Ok(Plain::Unchanged),
        Some(DecimalHandling::Base64) => base64_decimal(text, scale),
        None => Err(Fault::new(format_args!(
            "{} can be digits or base64. Set `debezium.decimal_handling` to the connector's \
             decimal.handling.mode",
            Scalar::Text(text)
        ))),
    }
}

/// Whether the value at the start of `json` is a `VariableScaleDecimal`.
pub(super) fn is_variable_decimal(json: &[u8]) -> bool {
    let whole = || json::span(&mut json::parser(json), jiter::Peek::Object).ok();
    let is_decimal = |object| matches!(variable_decimal(object), Ok(Plain::Number(_)));
    json.strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\"scale\""))
        && whole().and_then(|object| str::from_utf8(object).ok()).is_some_and(is_decimal)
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
    const HOUR: u64 = 3_600_000_000;
    let instant = |micros| DateTime::from_timestamp_micros(micros).map(|at| at.naive_utc());
    let text = match target.encoding {
        Encoding::Days => instant(i64::from(coerce::date(scalar, target)?).saturating_mul(DAY))
            .map(|at| at.date().to_string()),
        Encoding::TimeOfDay(unit)
            if target.dialect == Dialect::Mysql
                && let Some(micros) = unit.micros(scalar.as_written()) =>
        {
            let (sign, micros) = (if micros.value < 0 { "-" } else { "" }, micros.value);
            let (hours, rest) = (micros.unsigned_abs() / HOUR, micros.unsigned_abs() % HOUR);
            let rest = NaiveTime::MIN + chrono::Duration::microseconds(rest as i64);
            Some(format!("{sign}{hours:02}{}", rest.format(":%M:%S%.f")))
        }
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
