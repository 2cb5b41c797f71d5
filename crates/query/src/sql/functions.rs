//! The scalar functions that Frazil adds to DataFusion's, or replaces.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, Int64Builder};
use arrow::array::{ListBuilder, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, create_udf,
};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::calendar::{date_bin, date_trunc};
use super::types::UUID;

/// How many windows of a `HOP` one row may fall into.
const MAX_HOPS: i64 = 2000;

pub(super) fn all() -> [Arc<ScalarUDF>; 4] {
    [hop_starts(), json_value(), date_bin(), date_trunc()]
}

fn function<const N: usize>(
    name: &str,
    inputs: [DataType; N],
    output: DataType,
    body: impl Fn([ArrayRef; N]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Arc<ScalarUDF> {
    let call = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?.try_into();
        let result = body(arrays.map_err(|_| exec_datafusion_err!("expected {N} arguments"))?)?;
        match arguments.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            true => ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar),
            false => Ok(ColumnarValue::Array(result)),
        }
    };
    Arc::new(create_udf(name, inputs.into(), output, Volatility::Immutable, Arc::new(call)))
}

pub(super) fn uuid_text() -> Arc<ScalarUDF> {
    function("uuid_text", [UUID], DataType::Utf8, |[uuids]| {
        let uuids = uuids.as_fixed_size_binary().iter();
        let texts = uuids.map(|bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string()));
        Ok(Arc::new(texts.collect::<StringArray>()))
    })
}

pub(super) fn to_uuid() -> Arc<ScalarUDF> {
    function("to_uuid", [DataType::Utf8], UUID, |[texts]| {
        let uuids = parse_uuids(&texts)?;
        match (0..texts.len()).find(|row| texts.is_valid(*row) && uuids.is_null(*row)) {
            Some(row) => exec_err!("'{}' is not a UUID", texts.as_string::<i32>().value(row)),
            None => Ok(uuids),
        }
    })
}

pub(super) fn try_to_uuid() -> Arc<ScalarUDF> {
    function("try_to_uuid", [DataType::Utf8], UUID, |[texts]| parse_uuids(&texts))
}

fn parse_uuids(texts: &ArrayRef) -> Result<ArrayRef> {
    let uuids = texts.as_string::<i32>().iter().map(|text| Uuid::parse_str(text?).ok());
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?))
}

/// `json_value(text, '$.items[0].name')`: the value there as text, or NULL if there is none.
fn json_value() -> Arc<ScalarUDF> {
    function("json_value", [DataType::Utf8, DataType::Utf8], DataType::Utf8, |[json, paths]| {
        let pairs = json.as_string::<i32>().iter().zip(paths.as_string::<i32>());
        let values = pairs.map(|pair| match pair {
            (Some(json), Some(path)) => match path.strip_prefix('$') {
                Some(steps) => Ok(json_at(json, steps)),
                None => exec_err!("'{path}' is not a JSON path such as '$.items[0].name'"),
            },
            _ => Ok(None),
        });
        Ok(Arc::new(values.collect::<Result<StringArray>>()?))
    })
}

/// Works on raw text, so that a number keeps all its digits.
fn json_at(json: &str, steps: &str) -> Option<String> {
    type Object<'a> = std::collections::BTreeMap<String, &'a RawValue>;
    let mut value = serde_json::from_str::<&RawValue>(json).ok()?.get();
    for step in steps.split(['.', '[']).filter(|step| !step.is_empty()) {
        let step = step.trim_end_matches(']').trim_matches(['"', '\'']);
        let child = match value.starts_with('[') {
            true => *serde_json::from_str::<Vec<&RawValue>>(value)
                .ok()?
                .get(step.parse::<usize>().ok()?)?,
            false => *serde_json::from_str::<Object>(value).ok()?.get(step)?,
        };
        value = child.get();
    }
    serde_json::from_str::<Option<String>>(value).unwrap_or_else(|_| Some(value.to_owned()))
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
        let times = cast(&times.to_array(call.number_rows)?, &DataType::Int64)?;
        let mut starts = ListBuilder::new(Int64Builder::new());
        for time in times.as_primitive::<Int64Type>() {
            let Some(time) = time else {
                // As with TUMBLE, a row with no time falls into one NULL window.
                starts.append_value([None]);
                continue;
            };
            let ages = (time.rem_euclid(slide)..size).step_by(slide as usize);
            starts.append_value(ages.map(|age| time.checked_sub(age)));
        }
        Ok(ColumnarValue::Array(cast(&starts.finish(), call.return_type())?))
    }
}

fn microseconds(interval: &ColumnarValue) -> Result<i64> {
    if let ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(length))) = interval
        && length.months == 0
        && let Some(days) = i64::from(length.days).checked_mul(86_400_000_000)
        && let Some(total @ 1..) = days.checked_add(length.nanoseconds / 1000)
    {
        return Ok(total);
    }
    exec_err!("the slide and size of a HOP must be positive, constant, and not in months or years")
}
