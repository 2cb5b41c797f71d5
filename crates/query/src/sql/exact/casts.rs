//! Conversions from one type to another.
//!
//! DataFusion's optimizer moves a cast to the other side of a comparison, and prunes files through
//! it, as if no cast lost anything. So a cast stays one only where that is sound, and is otherwise
//! a function that the optimizer cannot see into.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::array::{DurationMicrosecondArray, TimestampMicrosecondArray};
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, TimeUnit};
use arrow::datatypes::{IntervalMonthDayNanoType, IntervalUnit};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{Cast, Expr, Operator, TryCast};
use frazil_lake::schema::is_numeric;

use super::number::{self, Misfit, Number};
use super::value::{Value, field};
use crate::sql::types::is_written;
use crate::sql::uuids::{UUID, to_uuid, try_to_uuid, uuid_text};
use crate::sql::zones::{self, DAY_MICROS, local_zone};

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// `value` as type `to`.
pub(super) fn convert(value: Value, to: &DataType) -> Value {
    match value.data_type() == to && !value.is_numeric() {
        true => value,
        false => cast(value, Arc::new(field(to.clone())), Misfit::Fails),
    }
}

pub(super) fn cast(mut value: Value, mut target: FieldRef, misfit: Misfit) -> Value {
    // `CAST(t AT TIME ZONE 'Asia/Tokyo' AS TIMESTAMPTZ)` is still in Tokyo.
    if let DataType::Timestamp(unit, Some(_)) = target.data_type()
        && let Some(zone) = local_zone(value.data_type()).filter(|_| is_written(&target))
    {
        target = Arc::new(field(DataType::Timestamp(*unit, Some(zone.clone()))));
    }
    let (from, to) = (value.data_type().clone(), target.data_type().clone());
    let output = field(to.clone());
    let typed = |expr, output: Field| Value { expr, field: Arc::new(output) };
    match (&from, &to) {
        // DataFusion has no TRY_CAST to an extension type, not even from that type.
        (_, &UUID) if from.is_string() && misfit == Misfit::IsNull => {
            return typed(try_to_uuid().call(vec![value.expr]), output);
        }
        (_, &UUID) if from.is_string() => value.expr = to_uuid().call(vec![value.expr]),
        (&UUID, _) if to.is_string() => value.expr = uuid_text().call(vec![value.expr]),
        _ if value.is_numeric() || !stays_a_cast(&value, &to, misfit) => {
            let is_numeric = value.is_numeric();
            let name = if misfit == Misfit::Fails { "cast" } else { "try_cast" };
            let name = format!("{name}{} as {to}", if is_numeric { " numeric" } else { "" });
            return value.map(name, output, move |all, to| cast_array(all, to, is_numeric, misfit));
        }
        _ => {}
    }
    let expr = Box::new(value.expr);
    match misfit {
        Misfit::Fails => typed(Expr::Cast(Cast { expr, field: target }), output),
        Misfit::IsNull => typed(Expr::TryCast(TryCast { expr, field: target }), output),
    }
}

/// `values` as `column` holds them, by the rules of `CAST`.
pub fn for_column(values: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    let (from, to) = (values.data_type(), column.data_type());
    let is_plain = |text: &str| {
        let digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
        text.strip_prefix('-').unwrap_or(text).splitn(2, '.').all(digits)
    };
    let are_plain = || values.as_string_opt::<i32>().map(|it| it.iter().flatten().all(is_plain));
    if is_numeric(column) && are_plain() != Some(true) {
        number::map(values, to, Ok)
    } else if from == to || from.is_numeric() && to.is_temporal() {
        // A column takes a number for a count of its own unit.
        Ok(cast_with_options(values, to, &Misfit::Fails.options())?)
    } else {
        cast_array(values, to, false, Misfit::Fails)
    }
}

fn stays_a_cast(value: &Value, to: &DataType, misfit: Misfit) -> bool {
    use DataType::*;
    let from = value.data_type();
    let is_utc = local_zone(from).or(local_zone(to)).is_none();
    match (from, to) {
        _ if from.is_nested() || to.is_nested() || *to == UUID => true,
        _ if misfit == Misfit::IsNull || value.expr.as_literal().is_some() => false,
        _ if from == to => true,
        (Decimal128(_, scale), Decimal128(_, more) | Decimal256(_, more)) => more >= scale,
        (Timestamp(unit, zone), Timestamp(same, other)) => {
            unit == same && (is_utc || zone.is_some() && other.is_some())
        }
        (Date32, Timestamp(TimeUnit::Microsecond, _)) | (Timestamp(..), Date32) => is_utc,
        (Float32, Float64) => true,
        _ => from.is_integer() && to.is_numeric() || from.is_string() && to.is_string(),
    }
}

fn cast_array(
    values: &ArrayRef,
    to: &DataType,
    is_numeric: bool,
    misfit: Misfit,
) -> Result<ArrayRef> {
    use DataType::*;
    let by_digits = || number::write(number::read(values, misfit)?, to, misfit);
    let plain = |values: &ArrayRef| Ok(cast_with_options(values, to, &misfit.options())?);
    let from = values.data_type();
    match (from, to) {
        // Arrow's own go through a power of ten in a double, or read '' as zero.
        (_, Decimal128(..)) if from.is_floating() || from.is_string() => by_digits(),
        (Decimal128(_, scale), Float64) => match short_doubles(values, *scale) {
            Some(doubles) => Ok(Arc::new(doubles)),
            None => by_digits(),
        },
        (Decimal128(..) | Float64, Float32) => by_digits(),
        _ if is_numeric && to.is_numeric() => by_digits(),
        (_, Timestamp(TimeUnit::Microsecond, _)) if from.is_numeric() || is_numeric => {
            let million = Number::parse("1000000")?;
            let to_micros = |seconds: Number| seconds.apply(Operator::Multiply, &million);
            let seconds = number::read(values, misfit)?.into_iter();
            let micros = seconds.map(|it| it.map(to_micros).transpose()).collect::<Result<_>>()?;
            let micros = number::write(micros, &Decimal128(38, 0), misfit)?;
            plain(&cast_with_options(&micros, &Int64, &misfit.options())?)
        }
        (Timestamp(..), _) if to.is_string() => plain(&zones::texts(values)?),
        (Timestamp(_, None) | Date32, Timestamp(_, Some(zone))) => {
            plain(&floored(&zones::instants(values, zone)?, to)?)
        }
        (Timestamp(..), Timestamp(_, Some(_))) => plain(&floored(values, to)?),
        (Timestamp(..) | Date32, Timestamp(..) | Date32 | Time64(_)) => {
            plain(&floored(&zones::clocks(values)?, to)?)
        }
        (Interval(_), Duration(_)) => plain(&lengths(values)?),
        (_, Duration(_)) if from.is_string() => plain(&lengths(values)?),
        _ => plain(values),
    }
}

/// One division rounds correctly where both its operands are exact doubles.
fn short_doubles(decimals: &ArrayRef, scale: i8) -> Option<Float64Array> {
    let decimals = decimals.as_primitive::<Decimal128Type>();
    let is_short = decimals.values().iter().all(|digits| digits.unsigned_abs() < 1 << 53);
    let unit = 10_u128.pow(scale.unsigned_abs().into()) as f64;
    (is_short && (0..=22).contains(&scale)).then(|| decimals.unary(|it| it as i64 as f64 / unit))
}

/// `times` without the digits that type `to` lacks. Arrow would round those before 1970 up.
fn floored(times: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let tick = match to {
        DataType::Timestamp(TimeUnit::Second, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1000,
        _ => return Ok(times.clone()),
    };
    let times = zones::micros(times)?;
    let floors: TimestampMicrosecondArray =
        times.unary(|it| it.saturating_sub(it.rem_euclid(tick)));
    Ok(Arc::new(floors.with_data_type(times.data_type().clone())))
}

/// How long intervals are, with 30 days to a month, as PostgreSQL compares them.
pub(super) fn lengths(intervals: &ArrayRef) -> Result<ArrayRef> {
    let intervals = cast_with_options(intervals, &INTERVAL, &Misfit::Fails.options())?;
    let lengths: DurationMicrosecondArray =
        intervals.as_primitive::<IntervalMonthDayNanoType>().try_unary(|length| {
            let days = 30 * i64::from(length.months) + i64::from(length.days);
            let micros = days.checked_mul(DAY_MICROS);
            let micros = micros.and_then(|it| it.checked_add(length.nanoseconds / 1000));
            micros.ok_or_else(|| exec_datafusion_err!("an interval is too long"))
        })?;
    Ok(Arc::new(lengths))
}
