//! The functions behind `date_format`, `to_char`, `to_timestamp` and `to_date` with a pattern.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{Date32, Utf8};
use chrono::format::{ParseResult, Parsed, StrftimeItems, parse};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::ScalarUDF;

use super::kernels::{function, on_text};
use super::patterns::{Letters, strftime};
use super::types::UTC;
use super::zones::timestamp;

pub(super) fn all() -> [Arc<ScalarUDF>; 4] {
    [
        // For patterns that are not constants.
        on_text("date_format_pattern", |pattern| strftime(pattern, Letters::Java)),
        on_text("to_char_pattern", |pattern| strftime(pattern, Letters::Postgres)),
        function("parse_timestamp", [Utf8, Utf8], timestamp(Some(UTC.into())), |arguments| {
            Ok(Arc::new(parse_each(&arguments, true)?.with_timezone(UTC)))
        }),
        function("parse_date", [Utf8, Utf8], Date32, |arguments| {
            Ok(cast(&parse_each(&arguments, false)?, &Date32)?)
        }),
    ]
}

/// Instants, or else the clock as it is written.
fn parse_each(
    [texts, patterns]: &[ArrayRef; 2],
    uses_offset: bool,
) -> Result<TimestampMicrosecondArray> {
    let one = |(text, pattern): (&str, &str)| {
        let pattern = strftime(pattern, Letters::Either)?;
        parse_micros(text, &pattern, uses_offset)
            .map_err(|cause| exec_datafusion_err!("'{text}' is no time like '{pattern}': {cause}"))
    };
    let pairs = texts.as_string::<i32>().iter().zip(patterns.as_string::<i32>());
    pairs.map(|(text, pattern)| text.zip(pattern).map(one).transpose()).collect()
}

fn parse_micros(text: &str, pattern: &str, uses_offset: bool) -> ParseResult<i64> {
    let mut parts = Parsed::new();
    parse(&mut parts, text, StrftimeItems::new(pattern))?;
    // What the pattern lacks is the first of its kind. A part that is set refuses another value.
    if parts.timestamp().is_none() {
        if parts.to_naive_date().is_err() {
            let _ = (parts.set_month(1), parts.set_day(1));
        }
        if parts.hour_mod_12().is_none() {
            parts.set_hour(0)?;
        }
        let _ = parts.set_minute(0);
    }
    let offset = parts.offset().unwrap_or(0);
    let clock = parts.to_naive_datetime_with_offset(offset)?.and_utc().timestamp_micros();
    Ok(clock - if uses_offset { i64::from(offset) * 1_000_000 } else { 0 })
}
