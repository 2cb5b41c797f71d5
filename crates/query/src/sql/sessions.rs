//! The window functions behind `SESSION`. Rows come in order of time, and one that follows the last
//! within the gap, or just at its end, is of the same session.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    ColumnarValue, PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl,
};

use super::functions::microseconds;

pub const SESSION_END: &str = "session_window_end";

/// Each takes the time and the gap.
pub(super) fn bounds() -> [Arc<WindowUDF>; 2] {
    let signature = Signature::user_defined(Volatility::Immutable);
    [false, true].map(|is_end| Arc::new(Bound { is_end, signature: signature.clone() }.into()))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Bound {
    is_end: bool,
    signature: Signature,
}

impl WindowUDFImpl for Bound {
    fn name(&self) -> &str {
        if self.is_end { SESSION_END } else { "session_window_start" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let [DataType::Timestamp(_, zone), _] = arguments else {
            return plan_err!("SESSION takes a timestamp and a gap");
        };
        let time = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
        Ok(vec![time, DataType::Interval(IntervalUnit::MonthDayNano)])
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        let types = Vec::from_iter(call.input_fields().iter().map(|it| it.data_type().clone()));
        Ok(Field::new(call.name(), self.coerce_types(&types)?.swap_remove(0), true).into())
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }
}

impl PartitionEvaluator for Bound {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let (times, gaps) = (&arguments[0], &arguments[1]);
        if times.is_empty() {
            return Ok(times.clone());
        }
        let gap = microseconds(&ColumnarValue::Scalar(ScalarValue::try_from_array(gaps, 0)?))?;
        let micros = cast(times, &DataType::Int64)?;
        let micros = Vec::from_iter(micros.as_primitive::<Int64Type>());
        let is_joined = |a: &Option<i64>, b: &Option<i64>| {
            a.zip(*b).is_some_and(|(earlier, later)| later <= earlier.saturating_add(gap))
        };
        let bounds = micros.chunk_by(is_joined).flat_map(|session| {
            let end = session[session.len() - 1].map(|last| last.saturating_add(gap));
            std::iter::repeat_n(if self.is_end { end } else { session[0] }, session.len())
        });
        Ok(cast(&Int64Array::from_iter(bounds), times.data_type())?)
    }
}
