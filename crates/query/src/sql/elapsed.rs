//! `timestampdiff` and `date_diff`: how many whole units lie between two times.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use chrono::{DateTime, Datelike, Months};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarUDF;

use super::kernels::function;
use super::types::UTC;
use super::zones::DAY_MICROS;

pub(super) fn whole_units() -> Arc<ScalarUDF> {
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()));
    function(
        "whole_units",
        [DataType::Utf8, time.clone(), time],
        DataType::Int64,
        |[units, from, to]| {
            let [from, to] = [&from, &to].map(|it| it.as_primitive::<TimestampMicrosecondType>());
            let counts =
                units.as_string::<i32>().iter().zip(from.iter().zip(to)).map(|row| match row {
                    (Some(unit), (Some(from), Some(to))) => between(unit, from, to).map(Some),
                    _ => Ok(None),
                });
            Ok(Arc::new(counts.collect::<Result<Int64Array>>()?))
        },
    )
}

fn between(unit: &str, from: i64, to: i64) -> Result<i64> {
    let too_far = || exec_datafusion_err!("the times are too far apart to count their {unit}s");
    let months = |length: i64| {
        let count = whole_months(from.min(to), from.max(to)).ok_or_else(too_far)? / length;
        Ok(if to < from { -count } else { count })
    };
    let micros = match unit.to_lowercase().trim_end_matches('s') {
        "microsecond" => 1,
        "millisecond" => 1000,
        "second" => 1_000_000,
        "minute" => 60_000_000,
        "hour" => 3_600_000_000,
        "day" => DAY_MICROS,
        "week" => 7 * DAY_MICROS,
        "month" => return months(1),
        "quarter" => return months(3),
        "year" => return months(12),
        _ => return exec_err!("'{unit}' is no unit of time. Use one from microsecond to year"),
    };
    Ok(to.checked_sub(from).ok_or_else(too_far)? / micros)
}

/// A month after 31 January is the last of February.
fn whole_months(earlier: i64, later: i64) -> Option<i64> {
    let (from, to) =
        (DateTime::from_timestamp_micros(earlier)?, DateTime::from_timestamp_micros(later)?);
    let most = (to.year() - from.year()) * 12 + to.month() as i32 - from.month() as i32;
    let is_past = from.checked_add_months(Months::new(most as u32))? > to;
    Some(i64::from(most) - i64::from(is_past))
}
