//! Keeps the functions that make a large value out of a small number within a memory limit.
//!
//! DataFusion accounts for sorts, groups and joins, but not for what a function returns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, FieldRef, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use datafusion::common::{Result, resources_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::prelude::SessionContext;

const GROWING: [&str; 7] =
    ["repeat", "array_repeat", "lpad", "rpad", "array_resize", "range", "generate_series"];

pub(crate) fn limit_growth(context: &SessionContext, limit_bytes: usize) {
    let state = context.state();
    for inner in GROWING.iter().filter_map(|name| state.scalar_functions().get(*name)) {
        context.register_udf(Limited { inner: inner.clone(), limit_bytes }.into());
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Limited {
    inner: Arc<ScalarUDF>,
    limit_bytes: usize,
}

impl ScalarUDFImpl for Limited {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        let bytes = result_bytes(self.name(), &arguments.collect::<Result<Vec<_>>>()?);
        match bytes.is_some_and(|bytes| bytes > self.limit_bytes as f64) {
            true => resources_err!("the result of {}()", self.name()),
            false => self.inner.invoke_with_args(call),
        }
    }
}

/// Integers as they are, and times and intervals in seconds. NULL is 0.
fn magnitudes(array: &ArrayRef) -> Option<Vec<f64>> {
    if let Some(intervals) = array.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let seconds = |length: IntervalMonthDayNano| {
            let days = 30.0 * f64::from(length.months) + f64::from(length.days);
            86_400.0 * days + length.nanoseconds as f64 / 1e9
        };
        return Some(intervals.iter().map(|length| length.map_or(0.0, seconds)).collect());
    }
    let whole = match array.data_type().is_temporal() {
        true => cast(array, &DataType::Timestamp(TimeUnit::Second, None)).ok()?,
        false => array.clone(),
    };
    let whole = cast(&whole, &DataType::Int64).ok()?;
    Some(whole.as_primitive::<Int64Type>().iter().map(|it| it.unwrap_or(0) as f64).collect())
}

/// About how large the result is.
fn result_bytes(function: &str, arguments: &[ArrayRef]) -> Option<f64> {
    let rows = arguments.first()?.len();
    let numbers = |index: usize, default: f64| match arguments.get(index) {
        Some(array) => magnitudes(array),
        None => Some(vec![default; rows]),
    };
    let total = |counts: Vec<f64>| counts.into_iter().map(|count| count.max(0.0)).sum::<f64>();
    Some(match function {
        "lpad" | "rpad" => total(numbers(1, 0.0)?),
        "array_resize" => 8.0 * total(numbers(1, 0.0)?),
        "repeat" | "array_repeat" => {
            let bytes = arguments[0].to_data().get_slice_memory_size().ok()?;
            total(numbers(1, 0.0)?) * bytes as f64 / rows.max(1) as f64
        }
        _ => {
            let (starts, ends, steps) = (numbers(0, 0.0)?, numbers(1, 0.0)?, numbers(2, 1.0)?);
            let length = |row: usize| match arguments.len() {
                1 => starts[row],
                _ if steps[row] == 0.0 => 0.0,
                _ => (ends[row] - starts[row]) / steps[row],
            };
            8.0 * total((0..rows).map(length).collect())
        }
    })
}
