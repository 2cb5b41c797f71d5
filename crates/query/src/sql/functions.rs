//! The scalar functions that Frazil adds to DataFusion's, or replaces.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Builder, ListArray, ListBuilder, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::calendar::{date_bin, date_trunc};
use super::elapsed::whole_units;
use super::exact::list_functions;
use super::hashes::hmac;
use super::kernels::{function, on_text};
use super::patterns::{java_regex, literal_replacement};
use super::zones::{self, at_time_zone};
use super::{json, time_text};

/// How many windows of a `HOP` one row may fall into.
const MAX_HOPS: i64 = 2000;

pub(super) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let own = [
        hop_starts(),
        date_bin(),
        date_trunc(),
        at_time_zone(),
        whole_units(),
        hmac(),
        regexp_group(),
        on_text("java_regex", |pattern| Ok(java_regex(pattern))),
        on_text("literal_replacement", |text| Ok(literal_replacement(text))),
    ];
    own.into_iter().chain(time_text::all()).chain(json::all()).chain(list_functions())
}

/// `regexp_group(text, pattern, number)`: that group of the first match, or NULL. 0 is all of it.
fn regexp_group() -> Arc<ScalarUDF> {
    use DataType::{Int64, Utf8};
    function("regexp_group", [Utf8, Utf8, Int64], Utf8, |[texts, patterns, groups]| {
        let (mut compiled, mut found) = (None::<regex::Regex>, Vec::new());
        let pairs = texts.as_string::<i32>().iter().zip(patterns.as_string::<i32>());
        for row in pairs.zip(groups.as_primitive::<Int64Type>()) {
            let ((Some(text), Some(pattern)), Some(group)) = row else {
                found.push(None);
                continue;
            };
            let regex = match compiled.take().filter(|it| it.as_str() == pattern) {
                Some(regex) => regex,
                None => regex::Regex::new(pattern).map_err(|it| exec_datafusion_err!("{it}"))?,
            };
            let Some(group) = usize::try_from(group).ok().filter(|it| *it < regex.captures_len())
            else {
                return exec_err!("the pattern of regexp_extract has no group {group}");
            };
            found.push(regex.captures(text).and_then(|it| it.get(group)).map(|it| it.as_str()));
            compiled = Some(regex);
        }
        Ok(Arc::new(StringArray::from(found)))
    })
}

/// `hop_starts(time, slide, size)`: the start of every window that holds `time`.
pub(super) fn hop_starts() -> Arc<ScalarUDF> {
    Arc::new(HopStarts(Signature::user_defined(Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct HopStarts(Signature);

impl ScalarUDFImpl for HopStarts {
    fn name(&self) -> &str {
        "hop_starts"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let [DataType::Timestamp(_, zone), _, _] = arguments else {
            return plan_err!("HOP takes a timestamp, a slide and a size");
        };
        let interval = DataType::Interval(IntervalUnit::MonthDayNano);
        Ok(vec![
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            interval.clone(),
            interval,
        ])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(self.coerce_types(arguments)?.swap_remove(0), true))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [times, slide, size] = call.args.as_slice() else {
            return exec_err!("HOP takes three arguments");
        };
        let (slide, size) = (microseconds(slide)?, microseconds(size)?);
        if size / slide > MAX_HOPS {
            return exec_err!("the size of a HOP may be at most {MAX_HOPS} times its slide");
        }
        let times = times.to_array(call.number_rows)?;
        let clocks = zones::micros(&zones::clocks(&times)?)?;
        let mut starts = ListBuilder::new(Int64Builder::new());
        for clock in &clocks {
            let Some(clock) = clock else {
                // As with TUMBLE, a row with no time falls into one NULL window.
                starts.append_value([None]);
                continue;
            };
            let ages = (clock.rem_euclid(slide)..size).step_by(slide as usize);
            starts.append_value(ages.map(|age| clock.checked_sub(age)));
        }
        let (item, offsets, mut starts, nulls) = starts.finish().into_parts();
        if let Some(zone) = zones::local_zone(times.data_type()) {
            starts = cast(&zones::instants(&starts, zone)?, &DataType::Int64)?;
        }
        let starts = ListArray::try_new(item, offsets, starts, nulls)?;
        Ok(ColumnarValue::Array(cast(&starts, call.return_type())?))
    }
}

pub(super) fn microseconds(interval: &ColumnarValue) -> Result<i64> {
    if let ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(length))) = interval
        && length.months == 0
        && let Some(days) = i64::from(length.days).checked_mul(86_400_000_000)
        && let Some(total @ 1..) = days.checked_add(length.nanoseconds / 1000)
    {
        return Ok(total);
    }
    exec_err!("the lengths of a window must be positive, constant, and not in months or years")
}
