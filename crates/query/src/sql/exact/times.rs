//! Sums and differences of dates, times and intervals, in microseconds and so for any year.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::array::{IntervalMonthDayNanoArray, TimestampMicrosecondArray};
use arrow::compute::kernels::numeric::{add, neg, sub};
use arrow::compute::{binary, cast, cast_with_options};
use arrow::datatypes::TimeUnit::Microsecond;
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, Operator, binary_expr};

use super::casts::{INTERVAL, convert, lengths};
use super::number::Misfit;
use super::value::{Value, call, field};
use crate::sql::zones::{self, DAY_MICROS, local_zone, timestamp};

pub(super) const DURATION: DataType = DataType::Duration(Microsecond);
const TIME: DataType = DataType::Time64(Microsecond);
const NORMALIZE: &str = "justify_hours";

/// The type in which `values` can meet, if one of them is a timestamp.
pub(super) fn common_timestamp(values: &[Value]) -> Option<DataType> {
    let types = || values.iter().map(Value::data_type);
    let stamps = || {
        types().filter_map(|own| match own {
            DataType::Timestamp(unit, zone) => Some((*unit, zone.clone())),
            _ => None,
        })
    };
    let coarsest = stamps().map(|(unit, _)| unit).min()?;
    // Nanoseconds end in 2262.
    let unit =
        if stamps().count() == values.len() { coarsest.max(Microsecond) } else { Microsecond };
    let zone = types().find_map(local_zone).cloned().or_else(|| stamps().find_map(|it| it.1));
    Some(DataType::Timestamp(unit, zone))
}

/// `left + right` or `left - right`, where one is a date, a time or an interval.
pub(super) fn arithmetic(left: Value, operator: Operator, right: Value) -> Result<Expr> {
    use DataType::*;
    let rank = |value: &Value| match value.data_type() {
        Timestamp(..) | Date32 => 2,
        Time32(_) | Time64(_) => 1,
        _ => 0,
    };
    if operator == Operator::Plus && rank(&left) < rank(&right) {
        return arithmetic(right, operator, left);
    }
    let nanoseconds = match right.expr.as_literal() {
        Some(ScalarValue::IntervalMonthDayNano(Some(length))) => Some(length.nanoseconds),
        _ => None,
    };
    let stamp = common_timestamp(&[left.clone(), right.clone()]).unwrap_or(timestamp(None));
    let (own, others) = match (left.data_type(), right.data_type()) {
        (Date32, Date32) => (Date32, Date32),
        (Date32, Interval(_)) if nanoseconds == Some(0) => (Date32, INTERVAL),
        (Date32, Interval(_)) if nanoseconds.is_some_and(|it| it / 1000 % DAY_MICROS != 0) => {
            return plan_err!(
                "engines disagree on whether a date and a part of a day give a date. \
                 CAST the date to TIMESTAMP first."
            );
        }
        (Date32, days) if days.is_integer() => return Ok(on_ticks(left, operator, right, Date32)),
        (Timestamp(..) | Date32, Timestamp(..) | Date32) => (stamp.clone(), stamp),
        (Timestamp(..), Interval(_)) if local_zone(&stamp).is_some() => {
            return Ok(in_zone(left, operator, convert(right, &INTERVAL)));
        }
        (Timestamp(..) | Date32, Interval(_)) => (stamp, INTERVAL),
        (Timestamp(..) | Date32, Duration(_) | Time32(_) | Time64(_)) => {
            let stamp = timestamp(if let Timestamp(_, zone) = stamp { zone } else { None });
            return Ok(on_ticks(convert(left, &stamp), operator, in_micros(right), stamp));
        }
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) if operator == Operator::Minus => {
            return Ok(on_ticks(in_micros(left), operator, in_micros(right), DURATION));
        }
        (Time32(_) | Time64(_), Interval(_) | Duration(_)) => {
            return Ok(on_ticks(in_micros(left), operator, in_micros(right), TIME));
        }
        (Duration(_), Duration(_) | Interval(_)) | (Interval(_), Duration(_)) => {
            (DURATION, DURATION)
        }
        (own, others) => (own.clone(), others.clone()),
    };
    Ok(binary_expr(convert(left, &own).expr, operator, convert(right, &others).expr))
}

fn in_micros(value: Value) -> Value {
    let is_time = matches!(value.data_type(), DataType::Time32(_) | DataType::Time64(_));
    convert(value, if is_time { &TIME } else { &DURATION })
}

/// Adds or subtracts what both count: days, or microseconds. A time of day wraps at midnight.
fn on_ticks(left: Value, operator: Operator, right: Value, output: DataType) -> Expr {
    let body = move |sides: &[ArrayRef], to: &DataType| {
        let strict = Misfit::Fails.options();
        let ticks = |side| cast_with_options(side, &DataType::Int64, &strict);
        let apply = if operator == Operator::Plus { add } else { sub };
        let mut ticks = apply(&ticks(&sides[0])?, &ticks(&sides[1])?)?;
        if *to == TIME {
            let within_day = |micros: i64| micros.rem_euclid(DAY_MICROS);
            ticks = Arc::new(ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(within_day));
        } else if *to == DataType::Date32 {
            ticks = cast_with_options(&ticks, &DataType::Int32, &strict)?;
        }
        Ok(cast(&ticks, to)?)
    };
    call(format!("time{operator}"), field(output), vec![left.expr, right.expr], body).expr
}

/// Months and days move the zone's clock, and the rest of an interval is time that passes.
fn in_zone(time: Value, operator: Operator, interval: Value) -> Expr {
    let zone = local_zone(time.data_type()).cloned().unwrap_or_default();
    let output = field(timestamp(Some(zone.clone())));
    let body = move |sides: &[ArrayRef], to: &DataType| {
        let steps = if operator == Operator::Plus { sides[1].clone() } else { neg(&sides[1])? };
        let steps = steps.as_primitive::<IntervalMonthDayNanoType>();
        let days: IntervalMonthDayNanoArray =
            steps.unary(|step| IntervalMonthDayNano { nanoseconds: 0, ..step });
        let clocks = zones::clocks(&sides[0])?;
        let (moved, zone) = (zones::micros(&add(&clocks, &days)?)?, zone.parse::<Tz>()?);
        let (times, clocks) = (zones::micros(&sides[0])?, zones::micros(&clocks)?);
        let end = |row: usize| {
            let start = match moved.value(row) == clocks.value(row) {
                true => times.value(row),
                false => zones::instant(&zone, moved.value(row))?,
            };
            Ok(start + steps.value(row).nanoseconds / 1000)
        };
        let ends = (0..moved.len()).map(|row| moved.is_valid(row).then(|| end(row)).transpose());
        let ends = ends.collect::<Result<TimestampMicrosecondArray>>()?;
        Ok(Arc::new(ends.with_data_type(to.clone())) as ArrayRef)
    };
    call(format!("zoned{operator}"), output, vec![time.expr, interval.expr], body).expr
}

/// An interval with fewer than 24 hours besides its days, from which `extract` takes the parts.
pub(super) fn normalized(interval: Value) -> Value {
    if interval.is_call_of(NORMALIZE) {
        return interval;
    }
    interval.map(NORMALIZE, field(INTERVAL), |intervals, _| {
        let (months, rest): (Int64Array, _) = match intervals.data_type() {
            DataType::Duration(_) => (vec![0; intervals.len()].into(), intervals.clone()),
            _ => {
                let all = cast(intervals, &INTERVAL)?;
                let all = all.as_primitive::<IntervalMonthDayNanoType>();
                let rest: IntervalMonthDayNanoArray =
                    all.unary(|it| IntervalMonthDayNano { months: 0, ..it });
                (all.unary(|it| it.months.into()), lengths(&(Arc::new(rest) as ArrayRef))?)
            }
        };
        let rest = cast(&cast(&rest, &DURATION)?, &DataType::Int64)?;
        let whole: IntervalMonthDayNanoArray =
            binary(&months, rest.as_primitive::<Int64Type>(), |months, micros| {
                let (days, nanos) = (micros / DAY_MICROS, micros % DAY_MICROS * 1000);
                IntervalMonthDayNano::new(months as i32, days as i32, nanos)
            })?;
        Ok(Arc::new(whole))
    })
}
